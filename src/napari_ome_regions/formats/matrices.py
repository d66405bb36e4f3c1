"""From the matrix that places each level to grids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_ome_regions.formats.fields import Fields
from napari_ome_regions.formats.geometry import PyramidGeometry, Shape, StoredAxis, make_geometry, name_axes
from napari_ome_regions.formats.transforms import Transform, UnusableTransformError
from napari_ome_regions.geometry.region import SPACE


def decompose(
    levels: Sequence[Transform | None],
    world: list[StoredAxis],
    own: list[StoredAxis],
    shapes: Sequence[Shape],
    fields: Fields,
) -> PyramidGeometry:
    """Split voxel-to-world matrices into a grid each and, if space is rotated or sheared, one affine for all."""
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
