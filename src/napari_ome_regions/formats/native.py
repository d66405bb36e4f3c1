"""Geometry kept on arrays rather than in `multiscales`: COSEM, N5 Viewer, funlib, MIB, and our funlib exports."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_ome_regions.formats.fields import OWN_KEY, Attributes, Fields, as_list, optional_number, shown
from napari_ome_regions.formats.geometry import PyramidGeometry, StoredAxis, implied_axes, level_factors, make_geometry
from napari_ome_regions.formats.layout import ArrayLayout
from napari_ome_regions.geometry import units
from napari_ome_regions.geometry.grid import Grid, centre_from_edge

Placement = tuple[list[float], list[float]]


def native_geometry(
    group: Attributes, arrays: Sequence[Attributes], layouts: Sequence[ArrayLayout], fields: Fields
) -> PyramidGeometry:
    """The geometry of levels that are sorted from the finest, from their attributes and those of their group."""
    if isinstance(fields.get(arrays[0], "transform", "scale"), list):
        return _cosem(arrays, layouts, fields)
    if layouts[0].flavour == "n5":
        return _n5(group, arrays, layouts, fields)
    if _voxel_size({**group, **arrays[0]}) is not None:
        geometry = _funlib(group, arrays, layouts, fields)
        return _with_exact_geometry(geometry, arrays[0], fields) if len(layouts) == 1 else geometry
    layout = layouts[0]
    axes = _axes(_names(arrays[0], layout), None, layout, fields)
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


def _names(attributes: Attributes, layout: ArrayLayout) -> Any:
    return attributes.get("axis_names") or layout.dimension_names or attributes.get("_ARRAY_DIMENSIONS")


def _axes(names: Any, unit: Any, layout: ArrayLayout, fields: Fields) -> list[StoredAxis]:
    """Axes from a list of names, and one unit or a list of them, which belongs to the last axes."""
    ndim = len(layout.shape)
    names = list(names) if isinstance(names, list | tuple | str) else []
    if names and len(names) != ndim:
        raise fields.error("axes", f"names {len(names)} axes, but the array has {ndim}.")
    axes = [StoredAxis(str(name)) for name in names] or implied_axes(layout.shape, fields)
    listed = [*[None] * ndim, *unit][-ndim:] if isinstance(unit, list) else [unit] * ndim
    return [replace(axis, unit=None if item is None else str(item)) for axis, item in zip(axes, listed, strict=True)]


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
    axes = _axes(names[::step], unit[::step] if isinstance(unit, list) else unit, layouts[0], fields)
    return make_geometry(axes, [layout.shape for layout in layouts], placements, fields)


def _n5(
    group: Attributes, arrays: Sequence[Attributes], layouts: Sequence[ArrayLayout], fields: Fields
) -> PyramidGeometry:
    """N5 Viewer's conventions: vectors list x first, and all levels share the outer edge of the full resolution."""
    ndim = len(layouts[0].shape)

    def vector(attributes: Attributes, neutral: float, *keys: str) -> list[float] | None:
        key = next((key for key in keys if attributes.get(key) is not None), None)
        if key is None:
            return None
        value = as_list(fields.get(attributes[key], "dimensions") or attributes[key])
        # A short vector lists x, y, z of an array that has further axes after them.
        return fields.vector(value[::-1], key, ndim, neutral)

    size_keys = "pixelResolution", "resolution", "res", "voxel_size"
    top = {**group, **arrays[0]}
    base, origin = vector(top, 1, *size_keys), vector(top, 0, "offset", "off") or [0.0] * ndim
    listed = as_list(group.get("scales") or group.get("downsamplingFactors"))
    placements: list[Placement | None] = []
    for attributes, layout in zip(arrays, layouts, strict=True):
        size = vector(attributes, 1, *size_keys) or base or [1.0] * ndim
        factors = vector(attributes, 1, "downsamplingFactors")
        if factors is None and size == (base or size) and len(listed) >= len(arrays) > len(placements):
            factors = vector({"scales": listed[len(placements)]}, 1, "scales")
        if factors is None and size == (base or size):
            factors = level_factors(layouts[0].shape, layout.shape)
        scale = [s * f for s, f in zip(size, factors or [1.0] * ndim, strict=True)]
        offset = vector(attributes, 0, "offset", "off") or origin
        if offset == origin:
            edges = (centre_from_edge(at, -s) for at, s in zip(origin, base or [1.0] * ndim, strict=True))
            offset = list(map(centre_from_edge, edges, scale))
        placements.append((scale, offset))
    unit = fields.get(top, "pixelResolution", "unit") or top.get("units") or top.get("unit")
    axes = _axes(as_list(top.get("axes"))[::-1], unit[::-1] if isinstance(unit, list) else unit, layouts[0], fields)
    geometry = make_geometry(axes, [layout.shape for layout in layouts], placements, fields)
    return geometry if base else replace(geometry, anchor="missing")


def _voxel_size(attributes: Attributes) -> list[Any] | None:
    value = attributes.get("voxel_size") or attributes.get("resolution")
    return value if isinstance(value, list) else None


def _spread(values: list[Any], spatial: list[bool], field: str, neutral: Any, fields: Fields) -> list[Any]:
    """funlib's vectors skip the axes whose names end in `^`."""
    if len(values) == len(spatial):
        return values
    if len(values) != sum(spatial):
        raise fields.error(field, f"has {len(values)} entries for {sum(spatial)} space axes.")
    items = iter(values)
    return [next(items) if yes else neutral for yes in spatial]


def _funlib(
    group: Attributes, arrays: Sequence[Attributes], layouts: Sequence[ArrayLayout], fields: Fields
) -> PyramidGeometry:
    top, layout = {**group, **arrays[0]}, layouts[0]
    count, ndim = len(_voxel_size(top) or ()), len(layout.shape)
    implied = [*(f"c{n or ''}^" for n in range(ndim - count)), *"tzyx"[-count:]] if count <= min(4, ndim) else None
    axes = _axes(_names(top, layout) or implied, None, layout, fields)
    spatial = [not axis.name.endswith("^") and axis.name != "c" for axis in axes]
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
