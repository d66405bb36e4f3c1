"""Taking the voxel staircase out of surfaces, without making objects smaller or thin parts vanish.

Everything is in voxels, with a row for each axis. trimesh's filters shrink a thin tube to a line, and leave the
terraces of thick sections.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.objects.meshes.marching import Surfaces
from napari_ome_regions.storage.loop import Cancel

Rows = NDArray[np.float32]

_DEGREE, _CUT_OFF = 20, 0.42
"""Of the filter. Ripples shorter than about eight voxels go."""
_LEEWAY = 0.45
"""How far the filter may move a vertex along each axis. At 0.5 it would reach the centre of its voxel."""
_MOST_OFFSET = 0.4
_NEIGHBOURHOOD = 12
"""How often a value is averaged with its neighbours, to tell a trend from the staircase."""
_THICK, _THICKEST = 1.5, 32
"""Between these ratios to the shortest side of a voxel, the filter for terraces grows longer."""


def smoothed(
    surfaces: Surfaces, voxel: Sequence[float], volumes: Sequence[float], bounds: NDArray[np.float64], cancel: Cancel
) -> NDArray[np.float64]:
    """New vertices, with which each object encloses its volume. `bounds` has the lowest and highest place per axis."""
    firsts, sizes = surfaces.vertex_borders[:-1], np.diff(surfaces.vertex_borders)
    origins = np.repeat(surfaces.vertices[:, firsts], sizes, axis=1)
    start = (surfaces.vertices - origins).astype(np.float32)
    corners = np.ascontiguousarray(surfaces.faces.T, np.intp)
    vertices, normals = _without_steps(start, corners, voxel, cancel)
    lowest, highest = ((bounds[:, [end]] - origins).astype(np.float32) for end in (0, 1))

    def grown(offsets: NDArray[np.float64]) -> Rows:
        return np.asarray(np.clip(vertices + np.repeat(offsets.astype(np.float32), sizes) * normals, lowest, highest))

    def for_each_object(products: Rows) -> NDArray[np.float64]:
        return np.add.reduceat(products.sum(axis=0), firsts, dtype=np.float64)

    offsets = np.zeros(len(sizes))
    for _ in range(3):  # Newton's method, for one offset along the normals of each object
        cancel.check()
        now = grown(offsets)
        gradients = _gradients(now, corners)
        lacking = np.subtract(volumes, for_each_object(gradients * now) / 3)
        offsets += lacking / np.maximum(for_each_object(gradients * normals), 1e-3)
        offsets = np.clip(offsets, -_MOST_OFFSET, _MOST_OFFSET)
    return np.asarray(grown(offsets) + origins)


def _without_steps(start: Rows, corners: NDArray[np.intp], voxel: Sequence[float], cancel: Cancel) -> tuple[Rows, Rows]:
    """The new vertices, and for each the way outward."""
    average = _averaging(corners, start.shape[1])
    moves = np.stack([_filter_moves(row, average, 1, cancel) for row in start])
    normals = _gradients(start + moves, corners)
    normals /= np.maximum(np.linalg.norm(normals, axis=0), 1e-12)
    # What a whole neighbourhood has moved inward is not staircase but shrinking, as of a thin tube, and is put back.
    shrinking = _trend(-(moves * normals).sum(axis=0), average)
    vertices = start + moves + np.maximum(shrinking, 0) * normals
    # Thick sections make wide terraces. Those take a longer filter, where the surface lies almost along them.
    for row, facing, size in zip(vertices, normals, voxel, strict=True):
        if (ratio := size / min(voxel)) > _THICK:
            stretch = math.sqrt(min(ratio, _THICKEST))
            row += _filter_moves(row, average, stretch, cancel) * _trend(facing, average) ** 8
    # Joining voxels swells an object by a cube, and so most where it slants. A thin part has no room for more.
    swelling = np.abs(normals).sum(axis=0) - 1
    return vertices, normals * (1 + swelling * np.clip(1 - 2 * shrinking / _LEEWAY, 0, 1))


def _averaging(corners: NDArray[np.intp], count: int) -> Any:
    """The matrix that gives each vertex the mean of its neighbours. A closed surface has each edge once each way."""
    from scipy.sparse import csr_array

    starts, ends = corners.ravel(), np.roll(corners, 1, axis=0).ravel()
    weights = (1 / np.bincount(starts)).astype(np.float32).take(starts)
    return csr_array((weights, (starts.astype(np.int32), ends.astype(np.int32))), (count, count))


def _trend(values: Rows, average: Any) -> Rows:
    for _ in range(_NEIGHBOURHOOD):
        values = average @ values
    return values


def _filter_moves(row: Rows, average: Any, stretch: float, cancel: Cancel) -> Rows:
    """How far a low-pass filter moves each vertex: a windowed sinc, in Chebyshev polynomials of `average`."""
    degree = round(_DEGREE * stretch)
    weights = np.sinc(np.arange(degree + 1) * _CUT_OFF / stretch / np.pi) * np.hamming(2 * degree + 1)[degree:]
    weights[0] /= 2
    first, second, *others = (weights / weights.sum()).tolist()
    before, now = row, average @ row
    total = first * before + second * now
    for weight in others:
        cancel.check()
        before, now = now, 2 * (average @ now) - before
        total += weight * now
    return np.asarray(np.clip(total - row, -_LEEWAY, _LEEWAY))


def _gradients(vertices: Rows, corners: NDArray[np.intp]) -> Rows:
    """How the enclosed volume grows as each vertex moves: its normal, as long as its share of the area."""
    first, second, third = (vertices.take(corner, axis=1) for corner in corners)
    a, b = second - first, third - first
    gradients = np.zeros_like(vertices)
    for axis, row in enumerate(gradients):
        share = (a[axis - 2] * b[axis - 1] - a[axis - 1] * b[axis - 2]) / 6
        for corner in corners:
            np.add.at(row, corner, share)
    return gradients
