"""The levels that napari gets.

napari has no transform per level. It assumes that every level covers level 0's box, which is false for odd-sized,
cropped, padded and strided pyramids. So it gets level 0 untouched, and each coarser level gathered onto the grid
that it assumes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.geometry.grid import Grid, halved_shape, snap
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.plan import TEXTURE_LIMIT
from napari_ome_regions.viewer.streaming.stream import StreamLevel

_SMALLEST_SIDE = 512
"""3D shows the coarsest level, so a large pyramid stops at its first level that is no longer than this."""
_TINY_SIDE = 48
_OVERVIEW_BYTES, _THUMBNAIL_BYTES = 2**30, 2**26


def stream_levels(pyramid: Pyramid, axes: Sequence[str]) -> list[StreamLevel]:
    """With `axes` in that order."""

    def arranged(level: Level) -> Voxels:
        return level.voxels.view(level.voxels.whole, [pyramid.grid.axes.index(axis) for axis in axes])

    stored = _useful_levels(pyramid)
    overviews = _overviews(stored[-1])
    return [
        *(StreamLevel(arranged(level)) for level in stored),
        *(StreamLevel(arranged(level), _OVERVIEW_BYTES) for level in overviews[:-1]),
        *(StreamLevel(arranged(level), _THUMBNAIL_BYTES) for level in overviews[-1:]),
    ]


def _over_box(level: Level, finest: Grid) -> Level:
    """With as many voxels as its voxel size asks for. Where that is about its own shape, it keeps its own."""
    shape = list(level.shape)
    for i in finest.space.values():
        needed = finest.shape[i] * abs(finest.scale[i] / level.scale[i])
        is_same_size = math.isclose(abs(level.scale[i]), abs(finest.scale[i]))
        if is_same_size or not needed - 1 < shape[i] < needed + 2:
            shape[i] = min(finest.shape[i], max(1, math.ceil(snap(needed))))
    return level.on(finest.resized(shape), reach=1)


def _useful_levels(pyramid: Pyramid) -> list[Level]:
    levels = [pyramid.levels[0]]
    for stored in pyramid.levels[1:]:
        level, last = _over_box(stored, pyramid.grid), levels[-1]
        if max(last.grid.space_shape) <= _SMALLEST_SIDE < max(levels[0].grid.space_shape):
            break
        if len(levels) >= 3 and max(level.grid.space_shape) < _TINY_SIDE:
            break
        if math.prod(level.shape) < math.prod(last.shape):
            levels.append(level)
    return levels


def _overviews(last: Level) -> list[Level]:
    """Without coarser levels napari would read whole planes. These take their place by skipping voxels."""
    sides, grid, levels = last.grid.space_shape, last.grid, []
    if max(sides) > TEXTURE_LIMIT or math.prod(sides) * last.dtype.itemsize > 2**30:
        while max(grid.space_shape) > _SMALLEST_SIDE:
            grid = last.grid.resized(halved_shape(grid.shape, [i for i in grid.space.values() if grid.shape[i] > 128]))
            levels.append(last.on(grid))
    return levels
