"""Labels as one volume in space, and points in it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_ome_regions.errors import RegionError
from napari_ome_regions.export.parts import upright
from napari_ome_regions.geometry.grid import Grid
from napari_ome_regions.geometry.region import SPACE, Matrix
from napari_ome_regions.pyramids.pyramid import Pyramid

Point = tuple[float, float, float]
"""z, y and x, in µm."""


def space_only(pyramid: Pyramid, index: Mapping[str, int]) -> Pyramid:
    """One time point and channel, with the axes z, y and x, none of which runs backwards."""
    if len(pyramid.grid.space) < 3:
        raise RegionError(f"{pyramid.name} has only the axes {', '.join(pyramid.grid.space)}, so it has no surfaces.")
    pyramid = upright(pyramid)
    others = dict(zip(pyramid.grid.axes[:-3], pyramid.grid.shape, strict=False))
    for axis in {*index, *others}:
        if axis not in others:
            raise RegionError(f"{pyramid.name} has no axis {axis} to take an index along.")
        if not 0 <= index.get(axis, 0 if others[axis] == 1 else -1) < others[axis]:
            raise RegionError(f"Give an index along {axis} for {pyramid.name}, from 0 to {others[axis] - 1}.")
    levels = []
    for level in pyramid.levels:
        firsts = [index.get(axis, 0) * n // others[axis] for axis, n in zip(others, level.shape, strict=False)]
        picks = [*(range(first, first + 1) for first in firsts), *level.voxels.whole[-3:]]
        voxels = level.voxels.view(picks, range(len(others), len(picks))) if others else level.voxels
        levels.append(level.but(grid=level.grid.pick(SPACE), voxels=voxels))
    return replace(pyramid, levels=tuple(levels), axes=pyramid.axes[-3:])


def turned(points: ArrayLike, affine: Matrix | None, *, back: bool = False) -> NDArray[np.float64]:
    """Rows of positions on a pyramid's grids as positions in the world, or `back`."""
    if affine is None:
        return np.asarray(points, float)
    matrix = np.linalg.inv(affine) if back else np.array(affine)
    return np.asarray(np.asarray(points, float) @ matrix[:3, :3].T + matrix[:3, 3])


def voxel_at(grid: Grid, affine: Matrix | None, point: Sequence[float]) -> tuple[int, ...]:
    """The index of the voxel that holds a point in the world. It may lie beyond the grid."""
    return tuple(int(grid.voxels_to(i, at) // 1) for i, at in enumerate(turned(point, affine, back=True).tolist()))


def is_on(grid: Grid, voxel: Sequence[int]) -> bool:
    return all(0 <= at < size for at, size in zip(voxel, grid.shape, strict=True))
