"""A recipe as JSON, and back. Local paths count from the folder of the file that holds it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from napari_ome_regions.errors import SourceError
from napari_ome_regions.formats.entries import Entry
from napari_ome_regions.geometry.region import Matrix
from napari_ome_regions.pyramids.recipe import (
    AsKind,
    Crop,
    FitToImage,
    Loaded,
    Move,
    NameAxes,
    OnGridsOf,
    Recipe,
    Source,
    Step,
    TakeChannel,
    WithVoxelSize,
)
from napari_ome_regions.storage.address import Address, parse_address

NOT_STORED = "its voxels are only in memory. Save them with the Region dock, and open that instead"

_MAX_STEPS = 64
_STEP_KEYS = {
    "as_image": (),
    "as_labels": (),
    "voxel_size": ("size",),
    "fit_to_image": (),
    "move": ("voxel_size", "origin", "affine"),
    "name_axes": ("names",),
    "channel": ("number",),
    "crop": ("region", "level"),
    "on_grid_of": ("source", "steps"),
    "load": (),
}


def source_text(address: Address, folder: Path | None) -> str:
    """Relative to `folder`, unless the two share no more than the root of a drive. It holds no secret."""
    if not address.is_local or folder is None:
        return str(address)
    given = Path(str(address))
    # `folder` is a real path. The source may have been reached through a link to it, or be a link that lies in it.
    for above in given.parents:
        if Path(os.path.realpath(above)) == folder:
            return f"./{given.relative_to(above).as_posix()}"
    real = Path(os.path.realpath(given))
    if real.parts[:2] != folder.parts[:2]:
        return str(given)
    relative = Path(os.path.relpath(real, folder)).as_posix()
    return relative if relative.startswith("../") else f"./{relative}"


def source_address(text: str, folder: Path) -> Address:
    if "://" in text or "\0" in text or not (text := text.strip()):
        return parse_address(text)
    return parse_address(os.path.join(folder, os.path.expanduser(text)))


def recipe_fields(recipe: Recipe, folder: Path | None) -> dict[str, Any]:
    """Raises SourceError, with a clause that says why, if the recipe cannot be followed again."""
    if (address := recipe.source.address) is None:
        raise SourceError(NOT_STORED)
    if address.is_brought:
        raise SourceError("it came from a zarr store without an address")
    steps = [_step_fields(step, folder) for step in recipe.steps]
    return {"source": source_text(address, folder), **({"steps": steps} if steps else {})}


def _step_fields(step: Step, folder: Path | None) -> dict[str, Any]:
    match step:
        case AsKind(kind):
            return {"do": "as_image" if kind == "image" else "as_labels"}
        case WithVoxelSize(size):
            return {"do": "voxel_size", "size": size}
        case FitToImage():
            return {"do": "fit_to_image"}
        case Move():
            return {"do": "move", **move_fields(step)}
        case NameAxes(names):
            return {"do": "name_axes", "names": "".join(names)}
        case TakeChannel(number):
            return {"do": "channel", "number": number}
        case Crop(region, level):
            return {"do": "crop", "region": region.spans, "level": level}
        case OnGridsOf(image):
            return {"do": "on_grid_of", **recipe_fields(image, folder)}
        case Loaded():
            return {"do": "load"}
    raise SourceError(NOT_STORED)


def move_fields(move: Move) -> dict[str, Any]:
    turn = {"affine": [number for row in move.affine[:3] for number in row]} if move.affine else {}
    return {"voxel_size": move.scale, "origin": move.translation, **turn}


def parse_recipe(entry: Entry, folder: Path) -> Recipe:
    address = source_address(entry.text("source"), folder)
    return Recipe(Source(address), tuple(_parse_step(step, folder) for step in entry.entries("steps", _MAX_STEPS)))


def _parse_step(entry: Entry, folder: Path) -> Step:
    name = entry.choice("do", _STEP_KEYS)
    entry.expect("do", *_STEP_KEYS[name])
    match name:
        case "as_image" | "as_labels":
            return AsKind("image" if name == "as_image" else "labels")
        case "voxel_size":
            return WithVoxelSize(_sizes(entry, "size"))
        case "fit_to_image":
            return FitToImage()
        case "move":
            return parse_move(entry)
        case "name_axes":
            return NameAxes(tuple(entry.text("names")))
        case "channel":
            return TakeChannel(entry.integer("number"))
        case "crop":
            return Crop(entry.region("region"), entry.integer("level") if "level" in entry else 0, "")
        case "on_grid_of":
            return OnGridsOf(parse_recipe(entry, folder))
    return Loaded()


def parse_move(entry: Entry) -> Move:
    scale = _sizes(entry, "voxel_size")
    return Move(scale, entry.numbers("origin", [len(scale)]), parse_affine(entry) if "affine" in entry else None)


def _sizes(entry: Entry, key: str) -> tuple[float, ...]:
    sizes = entry.numbers(key, range(1, 4))
    if not all(1e-9 <= abs(size) <= 1e9 for size in sizes):
        raise entry.error(key, "sizes from 1e-9 to 1e9 µm")
    return sizes


def parse_affine(entry: Entry) -> Matrix:
    matrix = np.reshape([*entry.numbers("affine", [12]), 0, 0, 0, 1], (4, 4))
    if not all(1e-9 < stretch < 1e9 for stretch in np.linalg.svd(matrix[:3, :3], compute_uv=False)):
        raise entry.error("affine", "a transform that can be undone")
    return tuple(map(tuple, matrix.tolist()))
