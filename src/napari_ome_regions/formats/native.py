"""Geometry kept on arrays rather than in `multiscales`: whose it is, and COSEM's, funlib's, ilastik's and MIB's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_ome_regions.formats.array_axes import axis_names, named_axes, tagged_axes
from napari_ome_regions.formats.fields import OWN_KEY, Attributes, Fields, as_list, optional_number, shown
from napari_ome_regions.formats.geometry import PyramidGeometry, StoredAxis, make_geometry
from napari_ome_regions.formats.imagej import imagej_geometry, is_imagej
from napari_ome_regions.formats.layout import ArrayLayout
from napari_ome_regions.formats.n5_viewer import lists_x_first, n5_viewer_geometry
from napari_ome_regions.formats.stated_transforms import note_unapplied
from napari_ome_regions.geometry import units
from napari_ome_regions.geometry.grid import Grid, centre_from_edge
from napari_ome_regions.geometry.region import SPACE

Placement = tuple[list[float], list[float]]


def native_geometry(
    group: Attributes, arrays: Sequence[Attributes], layouts: Sequence[ArrayLayout], fields: Fields
) -> PyramidGeometry:
    """The geometry of levels that are sorted from the finest, from their attributes and those of their group."""
    if isinstance(fields.get(arrays[0], "transform", "scale"), list):
        return _cosem(arrays, layouts, fields)
    top = {**group, **arrays[0]}
    for key in ("transform", "spatialTransform"):
        if top.get(key) and isinstance(top[key], list | dict):
            note_unapplied(key, "is of a kind that is not read", fields)
    has_size = _voxel_size(top) is not None or "pixelResolution" in top
    if not has_size and is_imagej(top):
        return imagej_geometry(top, [layout.shape for layout in layouts], fields)
    if not has_size and (tagged := tagged_axes(top, fields)):
        return _ilastik(tagged, layouts, fields)
    if lists_x_first(group, arrays, layouts, fields):
        return n5_viewer_geometry(group, arrays, layouts, fields)
    if top.get("affineTransform"):
        note_unapplied("affineTransform", "is N5 Viewer's, but the other attributes are not", fields)
    if _voxel_size(top) is not None:
        geometry = _funlib(group, arrays, layouts, fields)
        return _with_exact_geometry(geometry, arrays[0], fields) if len(layouts) == 1 else geometry
    layout = layouts[0]
    axes = _typed(axis_names(arrays[0], layout, fields), top, layout, fields)
    placements: list[Placement | None] = [None] * len(layouts)
    sizes = [
        re.fullmatch(r"\s*([-+.\de]*\d)?\s*(\w*)\s*", str(text or ""))
        for text in as_list(arrays[0].get("dimension_units"))
    ]
    if len(matches := [size for size in sizes if size]) == len(sizes) == len(axes):  # Neuroglancer's ["4 nm", ...]
        axes = [replace(axis, unit=size[2]) for axis, size in zip(axes, matches, strict=True)]
        placements[0] = (
            fields.numbers([size[1] or 1 for size in matches], "dimension_units"),
            [0.0] * len(axes),
        )
    return make_geometry(axes, [layout.shape for layout in layouts], placements, fields)


def _ilastik(
    tagged: Sequence[tuple[StoredAxis, float]], layouts: Sequence[ArrayLayout], fields: Fields
) -> PyramidGeometry:
    axes = named_axes([axis.name for axis, _ in tagged], [axis.unit for axis, _ in tagged], layouts[0], fields)
    placements: list[Placement | None] = [None] * len(layouts)
    if all(size for axis, size in tagged if axis.name in SPACE):
        placements[0] = [size or 1.0 for _, size in tagged], [0.0] * len(axes)
    return make_geometry(axes, [layout.shape for layout in layouts], placements, fields)


def _cosem(arrays: Sequence[Attributes], layouts: Sequence[ArrayLayout], fields: Fields) -> PyramidGeometry:
    """`transform` lists z, y, x, in C order, even in N5; one that lists x first follows N5's own order."""
    transforms = [fields.get(attributes, "transform") for attributes in arrays]
    names = as_list(fields.get(transforms[0], "axes"))
    order = fields.text(transforms[0], "order")
    step = -1 if order == "F" or (not order and layouts[0].flavour == "n5" and names[:1] == ["x"]) else 1
    ndim = len(layouts[0].shape)
    placements = [
        (
            fields.vector(as_list(fields.get(transform, "scale"))[::step], "scale", ndim, 1.0),
            fields.vector(as_list(fields.get(transform, "translate") or [0] * ndim)[::step], "translate", ndim, 0.0),
        )
        if fields.get(transform, "scale")
        else None
        for transform in transforms
    ]
    unit = fields.get(transforms[0], "units")
    axes = named_axes(names[::step], unit[::step] if isinstance(unit, list) else unit, layouts[0], fields)
    return make_geometry(axes, [layout.shape for layout in layouts], placements, fields)


def _voxel_size(attributes: Attributes) -> list[Any] | None:
    value = attributes.get("voxel_size") or attributes.get("resolution")
    return value if isinstance(value, list) else None


def _spread(values: list[Any], spatial: list[bool], field: str, neutral: Any, fields: Fields) -> list[Any]:
    """funlib's vectors skip the axes that are neither space nor time. Without `types`, their names end in `^`."""
    if len(values) == len(spatial):
        return values
    if len(values) != sum(spatial):
        raise fields.error(field, f"has {len(values)} entries for {sum(spatial)} space axes.")
    items = iter(values)
    return [next(items) if yes else neutral for yes in spatial]


def _typed(
    names: Any, attributes: Attributes, layout: ArrayLayout, fields: Fields, implied: list[str] | None = None
) -> list[StoredAxis]:
    """Axes with the kinds that funlib's `types` gives them."""
    types = [str(kind).strip().casefold() for kind in as_list(attributes.get("types"))]
    if "space" not in types:
        return named_axes(names or implied, None, layout, fields)
    if len(types) != len(layout.shape):
        raise fields.error("types", f"names {len(types)} axes, but the array has {len(layout.shape)}.")
    axes = named_axes(names or [f"d{n}" for n in range(len(types))], None, layout, fields)
    # Where it is given only names, funlib calls every axis without a `^` space, be it t or c.
    return [
        axis if axis.name in ("t", "c") and kind == "space" else replace(axis, kind=kind)
        for axis, kind in zip(axes, types, strict=True)
    ]


def _funlib(
    group: Attributes, arrays: Sequence[Attributes], layouts: Sequence[ArrayLayout], fields: Fields
) -> PyramidGeometry:
    top, layout = {**group, **arrays[0]}, layouts[0]
    count, ndim = len(_voxel_size(top) or ()), len(layout.shape)
    implied = [*(f"c{n or ''}^" for n in range(ndim - count)), *"tzyx"[-count:]] if count <= min(4, ndim) else None
    axes = _typed(axis_names(top, layout, fields), top, layout, fields, implied)
    spatial = [
        axis.kind in ("space", "time") if axis.kind else not axis.name.endswith("^") and axis.name != "c"
        for axis in axes
    ]
    unit = top.get("units") or top.get("unit") or "nm"
    listed = _spread(unit, spatial, "units", None, fields) if isinstance(unit, list) else [unit] * ndim
    axes = [replace(axis, unit=str(item or "nm")) for axis, item in zip(axes, listed, strict=True)]
    placements: list[Placement | None] = []
    for attributes in (top, *arrays[1:]):
        if (size := _voxel_size(attributes)) is None:
            placements.append(None)
            continue
        scale = _spread(fields.numbers(size, "voxel_size"), spatial, "voxel_size", 1.0, fields)
        offset = attributes.get("offset") or top.get("offset") or [0] * ndim
        edges = _spread(fields.numbers(offset, "offset"), spatial, "offset", 0.0, fields)
        centres = [centre_from_edge(e, s) if yes else 0.0 for e, s, yes in zip(edges, scale, spatial, strict=True)]
        placements.append((scale, centres))
    return make_geometry(axes, [layout.shape for layout in layouts], placements, fields, "edge")


def _with_exact_geometry(geometry: PyramidGeometry, attributes: Attributes, fields: Fields) -> PyramidGeometry:
    """Our funlib exports keep the geometry that they had before it was rounded to whole nanometres."""
    exact, rounded = fields.get(attributes, OWN_KEY, "geometry"), geometry.grids[0]
    if exact is None:
        return geometry
    # Tools that copy all attributes onto a crop or a downsampled copy leave ours outdated.
    if any(fields.get(exact, key) != attributes.get(key) for key in ("voxel_size", "offset")):
        fields.note("outdated-geometry", f"`{OWN_KEY}` describes another array than this one, and was ignored.")
        return geometry
    ndim = len(rounded.axes)
    placement = (
        fields.vector(fields.get(exact, "scale"), "scale", ndim, 1.0),
        fields.vector(fields.get(exact, "translation"), "translation", ndim, 0.0),
    )
    axes = [StoredAxis(axis.name, axis.kind, axis.unit) for axis in geometry.axes]
    unrounded = make_geometry(axes, [rounded.shape], [placement], fields)
    return replace(unrounded, conventions=replace(unrounded.conventions, rounded=rounded))


def check_agreement(grid: Grid, attributes: Attributes, fields: Fields) -> None:
    """Refuse an OME level whose array also has funlib attributes that put it somewhere else."""
    space = sorted(grid.space.values())
    unit = next((str(item) for item in reversed(as_list(attributes.get("units"))) if item), "nm")
    to_nm = float((units.micrometres_per(unit) or 0) * 1000) or 1.0
    centres = [grid.translation[i] * 1000 for i in space]
    for field, value, readings in (
        ("voxel_size", _voxel_size(attributes), [[grid.scale[i] * 1000 for i in space]]),
        ("offset", attributes.get("offset"), [centres, [grid.edge(i) * 1000 for i in space]]),
    ):
        if not isinstance(value, list) or len(value) < len(space):
            continue
        listed = [value[i] for i in space] if len(value) == len(grid.axes) else value[-len(space) :]
        stated = [number * to_nm for number in fields.numbers(listed, field)]
        if not any(all(map(_agrees, stated, reading)) for reading in readings):
            expected = shown([round(number, 6) for number in readings[0]])
            name = "scale" if field == "voxel_size" else "translation"
            raise fields.error(
                field,
                f"is {shown(value)} {unit}, but the OME {name} is {expected} nm. Correct or remove one of them.",
            )


def _agrees(stated: float, exact: float) -> bool:
    return abs(stated - exact) <= (0.5 + 1e-6 if abs(stated - round(stated)) < 1e-9 else 1e-3)


def with_saved_rotation(geometry: PyramidGeometry, attributes: Attributes, fields: Fields) -> PyramidGeometry:
    """The versions that we write have no field for a rotation."""
    rows = [fields.numbers(row, "affine") for row in as_list(fields.get(attributes, OWN_KEY, "affine"))]
    if rows and ([len(row) for row in rows] != [4] * 4 or not 1e-9 < abs(np.linalg.det(rows)) < 1e9):
        raise fields.error("affine", "must be an invertible 4 × 4 matrix.")
    return replace(geometry, affine=tuple(map(tuple, rows))) if rows else geometry


def with_mib_position(geometry: PyramidGeometry, attributes: Attributes, fields: Fields) -> PyramidGeometry:
    """MIB's `mibBoundingBox` holds xmin, xmax, ymin, ymax, zmin, zmax of the voxel centres, and overrides the rest."""
    box = [optional_number(value) for value in as_list(attributes.get("mibBoundingBox"))]
    numbers = [value for value in box if value is not None]
    if len(numbers) != 6 or geometry.affine:
        if box:
            fields.note("mib-box", "`mibBoundingBox` is not six numbers, and was ignored.")
        return geometry
    finest = geometry.grids[0]
    spans = {axis: numbers[2 * n : 2 * n + 2] for n, axis in enumerate("xyz")}
    width = finest.voxel_size.get("x", 1) * (finest.shape[finest.space.get("x", -1)] - 1)
    # The box is in the unit of the axes, unless its width shows that MIB has converted it to µm.
    in_micrometres = abs(spans["x"][1] - spans["x"][0] - width) <= 0.01 * width
    shift = [
        spans[axis][0] * (1 if in_micrometres else geometry.conventions.units.get(axis, 1)) - at if axis in spans else 0
        for axis, at in zip(finest.axes, finest.translation, strict=True)
    ]
    grids = (
        replace(g, translation=tuple(t + s for t, s in zip(g.translation, shift, strict=True))) for g in geometry.grids
    )
    return replace(geometry, grids=tuple(grids))
