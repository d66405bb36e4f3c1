"""OME-NGFF `multiscales`, versions 0.1 to 0.6, in one lenient parser."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from napari_ome_regions.formats.fields import Attributes, Fields, as_list, shown
from napari_ome_regions.formats.geometry import PyramidGeometry, Shape, StoredAxis, implied_axes, name_axes
from napari_ome_regions.formats.layout import ArrayLayout
from napari_ome_regions.formats.matrices import decompose
from napari_ome_regions.formats.ordering import runs_backwards, stated_scale, voxel_volumes
from napari_ome_regions.formats.systems import Declaration, declared_systems, own_system, parse_axes, route
from napari_ome_regions.formats.transforms import Transform, UnusableTransformError, compose, kind_of
from napari_ome_regions.geometry.grid import Grid

MAX_LEVELS = 64


def multiscales_of(attributes: Attributes, fields: Fields) -> list[Attributes]:
    return fields.objects(fields.ome(attributes, "multiscales"))


def check_version(attributes: Attributes, multiscale: Attributes, is_zarr3: bool, fields: Fields) -> None:
    version = fields.text(attributes, "ome", "version") or fields.text(multiscale, "version")
    if version is None:
        fields.note("version", "The OME-NGFF version is missing.")
    elif not re.match(r"0\.[1-6](?![0-9])", version):
        fields.note("version", f"The OME-NGFF version {shown(version)} is unknown.")
    elif version[2] in "123" and any(
        "coordinateTransformations" in item for item in fields.objects(multiscale.get("datasets"))
    ):
        fields.note("version", f"Version {version} has no `coordinateTransformations`; they were applied all the same.")
    if (fields.get(attributes, "ome", "multiscales") is not None) != is_zarr3:
        fields.note(
            "ome-key",
            f"`multiscales` belongs {'inside' if is_zarr3 else 'outside'} `ome` in this zarr format.",
        )


def datasets_of(multiscale: Attributes, fields: Fields) -> dict[str, Attributes]:
    """Each level's entry, by its path."""
    datasets: dict[str, Attributes] = {}
    for item in as_list(fields.get(multiscale, "datasets")):
        path = str(item) if isinstance(item, str | int) else fields.text(item, "path")
        if path is None:
            raise fields.error("datasets", f"has an entry without a `path`: {shown(item)}.")
        dataset = item if isinstance(item, dict) else {}
        if path in datasets and datasets[path] != dataset:
            raise fields.error("datasets", f"lists {shown(path)} twice, with different geometry.")
        if path in datasets:
            fields.note("repeated-level", f"The level {shown(path)} is listed twice.")
        datasets[path] = dataset
    if not 0 < len(datasets) <= MAX_LEVELS:
        raise fields.error("datasets", f"must list 1 to {MAX_LEVELS} levels, but lists {len(datasets)}.")
    return datasets


def finest_dataset(datasets: Mapping[str, Attributes]) -> str | None:
    """The path of the first level, if all declare their voxels and its are the smallest."""
    volumes = voxel_volumes(list(datasets.values()))
    is_listed_first = volumes and all(map(stated_scale, datasets.values())) and min(volumes) == volumes[0]
    return next(iter(datasets)) if is_listed_first else None


def states_geometry(multiscale: Attributes, fields: Fields) -> bool:
    """False where the arrays have the say: in COSEM's dialect, and before version 0.3."""
    holders = (multiscale, *fields.objects(fields.get(multiscale, "datasets")))
    keys = ("axes", "coordinateSystems", "coordinateTransformations")
    return any(fields.get(holder, key) for holder in holders for key in keys)


def multiscale_geometry(
    own: Declaration,
    around: Sequence[Declaration],
    datasets: Sequence[Attributes],
    layouts: Sequence[ArrayLayout],
    fields: Fields,
) -> PyramidGeometry:
    """The geometry of levels that are sorted from the finest."""
    shapes = [layout.shape for layout in layouts]
    systems = declared_systems(own.content, fields)
    axes = systems.get(own_system(own.content, fields)) or _axes(own.content, layouts[0], fields)
    names, stored = [axis.name for axis in axes], list(layouts[0].dimension_names or ())
    if len(axes) < len(stored) == len(set(stored)) and set(names) < set(stored):
        # webKnossos has listed c, x, y, z whatever the arrays have.
        fields.note("axes-from-arrays", f"`axes` lacks some; the arrays' `dimension_names` rule: {shown(stored)}.")
        order = [stored.index(name) for name in names]
    elif len(axes) != len(shapes[0]):
        raise fields.error("axes", f"names {len(axes)} axes, but the arrays have {len(shapes[0])}.")
    elif layouts[0].flavour == "n5" and _follows_n5(names, datasets, shapes, fields):
        order = list(reversed(range(len(axes))))
    else:
        return _listed_geometry(own, around, axes, datasets, shapes, fields)
    listed = [tuple(shape[i] for i in order) for shape in shapes]
    return _in_array_order(_listed_geometry(own, around, axes, datasets, listed, fields), order, shapes, stored, fields)


def _follows_n5(names: Sequence[str], datasets: Sequence[Attributes], shapes: Sequence[Shape], fields: Fields) -> bool:
    """Fiji lists axes and vectors in N5 like `dimensions`, x first. Other writers keep the order of zarr."""
    if (backwards := runs_backwards(list(map(stated_scale, datasets)), shapes)) is not None:
        return backwards
    first, last = names[0].casefold(), names[-1].casefold()
    if "x" not in (first, last):
        fields.note(
            "axis-order",
            f"In N5, writers differ on the order of `axes`, and nothing tells here. {shown(names)} was read as in "
            "zarr, which is the reverse of `dimensions`. Check the shape.",
        )
    return first == "x"


def _in_array_order(
    geometry: PyramidGeometry, order: Sequence[int], shapes: Sequence[Shape], names: Sequence[str], fields: Fields
) -> PyramidGeometry:
    """`order` says which axis of the arrays each of the geometry's is. Any other has its name, and steps of 1."""
    axes = list(name_axes([StoredAxis(name) for name in names], Fields())[0] if names else geometry.axes)
    for axis, i in zip(geometry.axes, order, strict=True):
        axes[i] = axis
    if len({axis.name for axis in axes}) < len(axes):
        raise fields.error("dimension_names", f"{shown(names)} do not fit `axes`.")
    grids = []
    for grid, shape in zip(geometry.grids, shapes, strict=True):
        for i in set(range(len(axes))) - set(order):
            grid = grid.with_axis(0, Grid((axes[i].name,), (shape[i],), (1.0,), (0.0,)))
        grids.append(grid.pick([axis.name for axis in axes]))
    return replace(geometry, axes=tuple(axes), grids=tuple(grids))


def _listed_geometry(
    own: Declaration,
    around: Sequence[Declaration],
    axes: list[StoredAxis],
    datasets: Sequence[Attributes],
    shapes: Sequence[Shape],
    fields: Fields,
) -> PyramidGeometry:
    """For shapes in the order of `axes`."""
    ndim, systems = len(axes), declared_systems(own.content, fields)
    try:
        levels = [_listed(dataset, ndim, own, fields) for dataset in datasets]
    except UnusableTransformError as reason:
        fields.note(
            "transform-not-applied",
            f"A level's transformation {reason}. The image is in its own coordinates.",
        )
        levels = [None] * len(datasets)
    if any(level is not None and level.shape != (ndim + 1, ndim + 1) for level in levels):
        raise fields.error("coordinateTransformations", "of a level changes the number of axes.")
    try:
        outer, world = route(own, around, ndim, fields) if systems else _outer(own, axes, fields)
        if all(level is None for level in levels) and not np.array_equal(outer, np.eye(ndim + 1)):
            levels[0] = np.eye(ndim + 1)
        moved = [None if level is None else outer @ level for level in levels]
        return decompose(moved, world or axes, axes, shapes, fields)
    except UnusableTransformError as reason:
        fields.note("transform-not-applied", f"The transformation {reason}. The image is in its own coordinates.")
    try:
        return decompose(levels, axes, axes, shapes, fields)
    except UnusableTransformError as reason:
        raise fields.error("coordinateTransformations", f"of the levels {reason}.") from None


def _axes(multiscale: Attributes, layout: ArrayLayout, fields: Fields) -> list[StoredAxis]:
    if not (value := fields.get(multiscale, "axes")):
        return parse_axes(list(layout.dimension_names or ()), fields) or implied_axes(layout.shape, fields)
    axes = parse_axes(value, fields)
    if not all(axis.kind for axis in axes):
        fields.note("untyped-axes", "Axes without a type were recognised by their names.")
    return axes


def _listed(holder: Attributes, ndim: int, own: Declaration, fields: Fields) -> Transform | None:
    """The transform of a `coordinateTransformations` list: a scale, then perhaps a translation."""
    steps = fields.objects(fields.get(holder, "coordinateTransformations"))
    kinds = [kind_of(step, fields) for step in steps]
    if kinds == ["translation", "scale"]:
        fields.note("swapped-transforms", "A translation is listed before its scale; the scale was applied first.")
        steps.reverse()
    elif len(kinds) > 1 and kinds != ["scale", "translation"]:
        fields.note("unusual-transforms", f"The transformations {shown(kinds)} were applied in that order.")
    elif kinds == ["translation"] and holder is not own.content and "output" not in steps[0]:
        fields.note("unusual-transforms", "A level has a translation but no scale.")
    return compose(steps, ndim, fields, own.parameters) if steps else None


def _outer(own: Declaration, axes: list[StoredAxis], fields: Fields) -> tuple[Transform, list[StoredAxis]]:
    """The multiscale's own transform. SpatialData lists one per named system, each over axes of its choice."""
    ndim = len(axes)
    steps = fields.objects(fields.get(own.content, "coordinateTransformations"))
    named = {fields.text(step, "output", "name"): step for step in steps if fields.get(step, "output", "axes")}
    if not named:
        listed = _listed(own.content, ndim, own, fields)
        return np.eye(ndim + 1) if listed is None else listed, axes
    step = named.get("global") or next(iter(named.values()))
    if len(named) > 1:
        fields.note(
            "several-systems",
            f"The image is shown in the system {shown(fields.get(step, 'output', 'name'))}.",
        )
    names = [axis.name for axis in axes]
    inputs, outputs = (
        [a.name for a in parse_axes(fields.get(step, end, "axes"), fields)] for end in ("input", "output")
    )
    matrix = compose([step], len(inputs), fields, own.parameters)
    if len(matrix) != len(outputs) + 1:
        raise fields.error("coordinateTransformations", "does not give as many axes as its `output` names.")
    outer = np.eye(ndim + 1)
    for name, row in zip(outputs, matrix, strict=False):
        if name in names:
            outer[names.index(name)] = [*(row[inputs.index(n)] if n in inputs else 0 for n in names), row[-1]]
    return outer, axes
