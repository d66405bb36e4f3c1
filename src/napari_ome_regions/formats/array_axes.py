"""The axes of an array without `multiscales`, from the names that one tool or another keeps on it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from napari_ome_regions.formats.fields import Attributes, Fields, as_list, parse_document
from napari_ome_regions.formats.geometry import StoredAxis, implied_axes
from napari_ome_regions.formats.layout import ArrayLayout


def axis_names(attributes: Attributes, layout: ArrayLayout, fields: Fields) -> Any:
    """In C order, if any are stated."""
    tagged = [axis.name for axis, _ in tagged_axes(attributes, fields)]
    return attributes.get("axis_names") or layout.dimension_names or attributes.get("_ARRAY_DIMENSIONS") or tagged


def named_axes(names: Any, unit: Any, layout: ArrayLayout, fields: Fields) -> list[StoredAxis]:
    """Axes from a list of names, and one unit or a list of them, which belongs to the last axes."""
    ndim = len(layout.shape)
    names = list(names) if isinstance(names, list | tuple | str) else []
    if names and len(names) != ndim:
        raise fields.error("axes", f"names {len(names)} axes, but the array has {ndim}.")
    axes = [StoredAxis(str(name)) for name in names] or implied_axes(layout.shape, fields)
    listed = [*[None] * ndim, *unit][-ndim:] if isinstance(unit, list) else [unit] * ndim
    return [replace(axis, unit=None if item is None else str(item)) for axis, item in zip(axes, listed, strict=True)]


def tagged_axes(attributes: Attributes, fields: Fields) -> list[tuple[StoredAxis, float]]:
    """ilastik's `axistags`, in C order in every container, each with its voxel size or else 0."""
    tags, units = (_embedded(attributes, key, fields) for key in ("axistags", "axis_units"))
    axes = []
    for tag in as_list(fields.get(tags, "axes")):
        if not (key := fields.text(tag, "key")):
            raise fields.error("axistags", "has an axis without a `key`.")
        size = fields.number(fields.get(tag, "resolution") or 0, "resolution")
        axes.append((StoredAxis(key, unit=fields.text(units, key)), size))
    return axes


def _embedded(attributes: Attributes, key: str, fields: Fields) -> object:
    """An object that may be kept as text, as HDF5 has no other way."""
    value = attributes.get(key)
    if isinstance(value, str) and value:
        return parse_document(value.encode(errors="replace"), f"{fields.place}: `{key}`")
    return value
