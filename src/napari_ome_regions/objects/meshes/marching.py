"""Marching cubes over runs: the work grows with an object's surface, and blocks leave no seam.

Cube (z, y, x) has the voxels from (z - 1, y - 1, x - 1) to (z, y, x) as its corners. Along a row of cubes the case
changes only where a run starts or stops in one of the four rows of voxels around it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.objects.meshes.cases import cases
from napari_ome_regions.objects.runs import Runs


class Surfaces(NamedTuple):
    """Those of several objects, one after another, so that numpy is called once for many small ones."""

    vertices: NDArray[np.float64]
    """A row for each axis, in voxels."""
    faces: NDArray[np.int32]
    """Anticlockwise from outside, if z, y, x is taken as right-handed."""
    vertex_borders: NDArray[np.intp]
    """Where each object's vertices begin, and their number."""
    face_borders: NDArray[np.intp]


class _Stack:
    """Objects stacked along z in one array of cubes. A cube is known by its key, its place in that array's C order."""

    def __init__(self, objects: Sequence[Runs]) -> None:
        sizes = np.array(list(map(len, objects)))
        runs, firsts = np.concatenate(objects), np.cumsum(sizes) - sizes
        lows = np.minimum.reduceat(runs, firsts)[:, :3]
        extents = np.maximum.reduceat(runs, firsts)[:, [0, 1, 3]] + 2 - lows
        self.row = int(extents[:, 2].max())
        self.plane = self.row * int(extents[:, 1].max())
        floors = np.append(0, np.cumsum(extents[:, 0]))
        self.borders = floors * self.plane
        """The first key of each object, and the end of the last."""
        self.origins = lows - np.outer(floors[:-1], (1, 0, 0))
        """For each object, what turns a place in the stack into one in the volume."""
        rows = runs[:, 0] * self.plane + runs[:, 1] * self.row
        rows -= np.repeat(self.origins @ (self.plane, self.row, 1), sizes)
        self._ends = np.concatenate([rows + runs[:, 2], rows + runs[:, 3]])

    def stretches(self) -> tuple[NDArray[np.int64], NDArray[np.uint8], NDArray[np.int64]]:
        """Stretches of cubes with one case: the first key, the case, and how many of them the surface goes through."""
        dtype: Any = np.int32 if self.borders[-1] < 2**29 else np.int64  # the smaller is sorted faster
        # The two low bits say which of the cube's four rows of voxels it is that changes.
        shifts = [4 * ((1 - z) * self.plane + (1 - y) * self.row) + 2 * z + y for z, y in np.ndindex(2, 2)]
        changes = (4 * self._ends.astype(dtype) + np.array(shifts, dtype)[:, None]).ravel()
        changes.sort()
        inside = np.bitwise_xor.accumulate(np.uint8(1) << (changes.astype(np.uint8) & 3))
        changes >>= 2
        lasts = np.flatnonzero(np.append(changes[1:] != changes[:-1], True))
        at, after = changes[lasts], inside[lasts]
        # Each change makes one cube, and then nothing differs along x until the next.
        keys, case = np.empty(2 * len(at), np.int64), np.empty(2 * len(at), np.uint8)
        keys[0::2], keys[1::2] = at, at + 1
        case[0::2], case[1::2] = np.roll(after, 1) | after << 4, after * 17
        return keys, case, np.diff(keys, append=keys[-1]) * ((case != 0) & (case != 255))


def count_triangles(objects: Sequence[Runs]) -> NDArray[np.intp]:
    """For each object, without making them."""
    stack = _Stack(objects)
    keys, case, lengths = stack.stretches()
    return np.add.reduceat(cases().counts.take(case) * lengths, np.searchsorted(keys, stack.borders[:-1]))


def march(objects: Sequence[Runs]) -> Surfaces:
    """Each vertex lies half way between the centres of a voxel inside and one outside."""
    stack, table = _Stack(objects), cases()
    keys, case, lengths = stack.stretches()
    stretch, keys = _spread(keys, lengths)
    case_of = case.take(stretch).astype(np.intp)

    # A cube owns the vertices on the three edges at its first corner.
    owned = np.flatnonzero(table.crossed[::4].T.take(case_of, axis=0))
    owner = owned // 3
    axis_of = owned - 3 * owner
    vertex_keys = keys.take(owner)
    vertex_borders = np.searchsorted(vertex_keys, stack.borders)
    vertices = np.repeat(stack.origins.T - 1.0, np.diff(vertex_borders), axis=1)
    on_edge = np.empty((12, len(keys)), np.int32)
    for axis, stride in enumerate((stack.plane, stack.row, 1)):
        index = vertex_keys // stride
        vertex_keys -= index * stride
        numbers = np.flatnonzero(axis_of == axis)
        vertices[axis] += index
        vertices[axis][numbers] += 0.5
        # Four cubes share a vertex, each at a fixed step from its owner. So the cubes in which any one edge is
        # crossed come in the order of the vertices along its axis, and nothing has to be looked up.
        for edge in range(4 * axis, 4 * axis + 4):
            on_edge[edge][np.flatnonzero(table.crossed[edge].take(case_of))] = numbers

    counts = table.counts.take(case_of)
    cube, triangle = _spread(table.firsts.take(case_of) // 3, counts)
    faces = np.empty((len(cube), 3), np.int32)
    for corner in range(3):
        faces[:, corner] = on_edge.take((table.corners[corner::3] * len(keys)).take(triangle) + cube)
    return Surfaces(vertices, faces, vertex_borders, np.searchsorted(cube, np.searchsorted(keys, stack.borders)))


def _spread(firsts: NDArray[np.int64], counts: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """`counts[i]` numbers from each `firsts[i]` on, in one array: the `i` of each, and the numbers."""
    ends = np.cumsum(counts)
    which = np.cumsum(np.bincount(ends)[:-1])
    return which, np.arange(len(which)) + (firsts + counts - ends).take(which)
