"""OME-NGFF `multiscales`, versions 0.1 to 0.6, in one lenient parser."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from napari_ome_regions.formats.fields import Attributes, Fields, as_list, optional_number, shown
from napari_ome_regions.formats.geometry import PyramidGeometry, StoredAxis, implied_axes, make_geometry, name_axes
from napari_ome_regions.formats.layout import ArrayLayout
from napari_ome_regions.formats.systems import Declaration, declared_systems, own_system, parse_axes, route
from napari_ome_regions.formats.transforms import Transform, UnusableTransformError, compose, kind_of
from napari_ome_regions.geometry.region import SPACE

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
    """The path of the level with the smallest declared voxels, if all declare theirs."""
    fields = Fields()
    volumes = {}
    for path, dataset in datasets.items():
        steps = fields.objects(fields.get(dataset, "coordinateTransformations"))
        sizes = [optional_number(size) for step in steps for size in as_list(fields.get(step, "scale"))]
        volumes[path] = math.prod(abs(size or 1) for size in sizes) if sizes else 0
    clear = all(volumes.values()) and len(set(volumes.values())) == len(volumes)
    return min(volumes, key=volumes.__getitem__) if clear else None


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
    ndim = len(shapes[0])
    systems = declared_systems(own.content, fields)
    axes = systems.get(own_system(own.content, fields)) or _axes(own.content, layouts[0], fields)
    if len(axes) != ndim:
        raise fields.error("axes", f"names {len(axes)} axes, but the arrays have {ndim}.")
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
        return _decompose(moved, world or axes, axes, layouts, fields)
    except UnusableTransformError as reason:
        fields.note("transform-not-applied", f"The transformation {reason}. The image is in its own coordinates.")
    try:
        return _decompose(levels, axes, axes, layouts, fields)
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


def _decompose(
    levels: Sequence[Transform | None],
    world: list[StoredAxis],
    own: list[StoredAxis],
    layouts: Sequence[ArrayLayout],
    fields: Fields,
) -> PyramidGeometry:
    """Split voxel-to-world matrices into a grid each and, if space is rotated or sheared, one affine for all."""
    shapes = [layout.shape for layout in layouts]
    first = next((level for level in levels if level is not None), None)
    if first is None:
        return make_geometry(own, shapes, [None] * len(shapes), fields)
    if len(first) != len(world) + 1:
        raise UnusableTransformError("gives another number of axes than its system names")
    used = np.abs(first[:-1, :-1]) > 1e-9 * np.abs(first[:-1, :-1]).max(axis=0)
    if used.sum(axis=0).max() <= 1 and used.sum(axis=1).max() <= 1:
        # Each array axis runs along one world axis, and takes its name. An axis with scale 0 keeps its own.
        rows = [int(column.argmax()) if column.any() else None for column in used.T]
        if len(world) == len(own):
            rows = [j if row is None and world[j].name == own[j].name else row for j, row in enumerate(rows)]
        placements = [
            None
            if level is None
            else (
                [1.0 if row is None else level[row, j] for j, row in enumerate(rows)],
                [0.0 if row is None else level[row, -1] for row in rows],
            )
            for level in levels
        ]
        return make_geometry(
            [own[j] if row is None else world[row] for j, row in enumerate(rows)], shapes, placements, fields
        )

    named, factors = name_axes(world, fields)
    space = [i for i, axis in enumerate(named) if axis.kind == "space"]
    mixed = {int(i) for pair in np.argwhere(used) if pair[0] != pair[1] for i in pair}
    if len(world) != len(own) or not mixed <= set(space) or abs(np.linalg.det(first[:-1, :-1])) < 1e-300:
        raise UnusableTransformError("mixes space with other axes, or flattens it")
    to_micrometres = np.diag([*map(float, factors), 1.0])
    turn = to_micrometres @ first
    turn[:-1, :-1] /= np.linalg.norm(turn[:-1, :-1], axis=0)
    turn[:-1, -1] = 0  # origins stay in the grids, so that images which are turned alike share one affine
    others = [i for i in range(len(world)) if i not in space]
    turn[others] = np.eye(len(turn))[others]
    straight = [None if level is None else np.linalg.solve(turn, to_micrometres @ level) for level in levels]
    for level in straight:
        if level is not None and not np.allclose(level[:-1, :-1] / np.diag(level)[:-1], np.eye(len(world)), atol=1e-6):
            raise UnusableTransformError("turns each level differently")
    in_micrometres = [
        replace(a, unit="um") if n.kind == "space" and n.unit else a for a, n in zip(world, named, strict=True)
    ]
    geometry = make_geometry(
        in_micrometres,
        shapes,
        [None if m is None else (np.diag(m)[:-1].tolist(), m[:-1, -1].tolist()) for m in straight],
        fields,
    )
    affine = np.eye(4)
    slots = [*(SPACE.index(named[i].name) for i in space), 3]
    affine[np.ix_(slots, slots)] = turn[np.ix_([*space, -1], [*space, -1])]
    return replace(geometry, affine=tuple(map(tuple, affine.tolist())))
