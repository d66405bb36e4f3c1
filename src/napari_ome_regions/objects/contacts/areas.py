"""The share of an object's surface area that lies in each cell.

`intercepts` counts the steps along its lines that leave the object. Here each step is walked from face to face, and
counts for the first face at which it leaves. So the cells of a whole object add up to its `surface_um2`.
"""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.objects.contacts.cells import Cells, faces_of
from napari_ome_regions.objects.contacts.sides import Held, Indexes
from napari_ome_regions.objects.intercepts import Lines


def rim_for(lines: Lines) -> tuple[int, ...]:
    """How many voxels a step can reach along each axis."""
    return tuple(np.abs(list(lines.weights)).max(axis=0).tolist())


@functools.cache
def _walk(step: tuple[int, ...]) -> Indexes:
    """The voxels on the way along a step, as rows, from 0 to `step`."""
    moves = sorted(((n + 0.5) / abs(length), axis) for axis, length in enumerate(step) for n in range(abs(length)))
    return np.cumsum([(0, 0, 0), *(np.diag(np.sign(step))[axis] for _, axis in moves)], axis=0)


def areas_in(held: Held, cells: Cells, lines: Lines) -> NDArray[np.int64]:
    """In the unit of `lines`."""
    areas, strides = np.zeros(len(cells.ids), np.int64), held.strides
    for which, voxels, out in faces_of(cells):
        places, ids, way = held.places(voxels), cells.ids[which], out[:, 0]
        total = np.zeros(len(which), np.int64)
        for step, weight in lines.weights.items():
            if not (sign := int(np.sign(way @ step))):
                continue
            walk = _walk(tuple(sign * length for length in step))
            for at in np.flatnonzero(np.diff(walk, axis=0) @ way).tolist():
                offsets = (walk - walk[at]) @ strides
                end = held.values(places + offsets[-1])
                leaves = end != ids
                if held.side.unknown is not None:
                    leaves &= end != held.side.unknown
                for offset in offsets[:at]:
                    leaves &= held.values(places + offset) == ids
                total += weight * leaves
        areas[which] += total
    return areas
