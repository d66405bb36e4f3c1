"""`edits.json`: what the edits lie over. Addresses hold no secrets, so neither does this."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from napari_ome_regions.errors import MetadataError, ReadError
from napari_ome_regions.formats.entries import Entry
from napari_ome_regions.formats.fields import parse_document
from napari_ome_regions.geometry.grid import Axis, Grid
from napari_ome_regions.geometry.region import Matrix
from napari_ome_regions.overlay.folder import HEADER
from napari_ome_regions.pyramids.recipe import Recipe
from napari_ome_regions.pyramids.recipe_json import parse_affine, parse_recipe, recipe_fields
from napari_ome_regions.storage.address import Address, parse_address

VERSION = 1

_MARK = "napari_ome_regions_edits"
_TYPES = [f"{sign}int{bits}" for sign in ("u", "") for bits in (8, 16, 32, 64)]


@dataclass(frozen=True)
class Reference:
    """A pyramid elsewhere. Its recipe leads there from where the folder is now."""

    recipe: Recipe
    absolute: Address | None = None
    """Where a local one was, for when the folder is moved without it."""

    def recipes(self) -> list[Recipe]:
        """For each place where it may be."""
        addresses = dict.fromkeys(filter(None, (self.recipe.source.address, self.absolute)))
        return [replace(self.recipe, source=replace(self.recipe.source, address=address)) for address in addresses]


@dataclass(frozen=True)
class Header:
    identity: str
    name: str
    axes: tuple[Axis, ...]
    grids: Sequence[Grid]
    """Level 0 of the source or, for new labels, every level."""
    affine: Matrix | None
    dtype: np.dtype[Any]
    first_new_id: int
    source_dtype: np.dtype[Any] | None
    """None for new labels."""
    source: Reference | None = None
    """None for new labels, and for a source that has no address."""
    image: Reference | None = None
    """What new labels were drawn on."""

    @property
    def ids(self) -> range:
        return range(int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max) + 1)


def header_bytes(header: Header, folder: Path) -> bytes:
    """`folder` is the real path at which it will be read."""
    fields = {
        _MARK: VERSION,
        "identity": header.identity,
        "name": header.name,
        "labels": _reference_fields(header.source, folder),
        "image": _reference_fields(header.image, folder),
        "source_dtype": header.source_dtype and header.source_dtype.name,
        "dtype": header.dtype.name,
        "first_new_id": str(header.first_new_id),
        "axes": [{"name": axis.name, "type": axis.kind, "unit": axis.unit} for axis in header.axes],
        "levels": [{"shape": g.shape, "scale": g.scale, "translation": g.translation} for g in header.grids],
        "affine": header.affine and [number for row in header.affine[:3] for number in row],
    }
    return json.dumps({key: value for key, value in fields.items() if value is not None}, indent=1).encode()


def _reference_fields(reference: Reference | None, folder: Path) -> dict[str, Any] | None:
    if reference is None:
        return None
    address = reference.recipe.source.address
    absolute = {"absolute": os.path.realpath(str(address))} if address and address.is_local else {}
    return recipe_fields(reference.recipe, folder) | absolute


def read_header(folder: Path) -> Header:
    path = folder / HEADER
    try:
        entry = Entry(parse_document(path.read_bytes(), str(path)), "", [])
    except OSError as error:
        raise ReadError(f"Could not read {path}: {error.strerror}.") from None
    try:
        if (version := entry.integer(_MARK, 1)) > VERSION:
            raise MetadataError(f"it has version {version} of the format, and this release reads {VERSION}. Upgrade.")
        return _parse(entry, folder.resolve())
    except MetadataError as error:
        raise MetadataError(f"{path}: {error}") from None


def _parse(entry: Entry, folder: Path) -> Header:
    axes = tuple(map(_axis, entry.entries("axes", 8)))
    if len({axis.name for axis in axes}) < max(len(axes), 2):
        raise entry.error("axes", "two or more with different names")
    if not (grids := [_grid(level, axes) for level in entry.entries("levels", 64)]):
        raise entry.error("levels", "a list of at least one")
    dtype = np.dtype(entry.choice("dtype", _TYPES))
    source_dtype = np.dtype(entry.choice("source_dtype", [*_TYPES, "bool"])) if "source_dtype" in entry else None
    if source_dtype is None and "labels" in entry:
        raise entry.error("source_dtype", "the type of the labels")
    if not np.can_cast(source_dtype or np.uint8, dtype):
        raise entry.error("dtype", "a type that holds the source's ids")
    return Header(
        entry.text("identity"),
        entry.text("name"),
        axes,
        grids,
        parse_affine(entry) if "affine" in entry else None,
        dtype,
        entry.integer("first_new_id", 1, int(np.iinfo(dtype).max)),
        source_dtype,
        _reference(entry, "labels", folder),
        _reference(entry, "image", folder),
    )


def _axis(entry: Entry) -> Axis:
    kind = cast(Any, entry.choice("type", ("space", "time", "channel", "other")))
    return Axis(entry.text("name"), kind, entry.text("unit") if "unit" in entry else None)


def _grid(entry: Entry, axes: Sequence[Axis]) -> Grid:
    shape, scale, translation = (entry.numbers(key, [len(axes)]) for key in ("shape", "scale", "translation"))
    if not all(size.is_integer() and 0 < size < 2**26 for size in shape):
        raise entry.error("shape", "whole numbers from 1 to 2²⁶")
    if not all(abs(size) > 1e-15 for size in scale):
        raise entry.error("scale", "sizes that are not 0")
    return Grid(tuple(axis.name for axis in axes), tuple(map(int, shape)), scale, translation)


def _reference(entry: Entry, key: str, folder: Path) -> Reference | None:
    if key not in entry:
        return None
    inner = entry.entry(key)
    absolute = parse_address(inner.text("absolute")) if "absolute" in inner else None
    return Reference(parse_recipe(inner, folder), absolute if absolute and absolute.is_local else None)
