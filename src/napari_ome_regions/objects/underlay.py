"""Another pyramid, such as an image or a mask, at the voxels of the labels that are measured."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.blocks import blocks_between, regular_edges
from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.arrays.picks import Block, inside
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.errors import RegionError
from napari_ome_regions.export.parts import upright
from napari_ome_regions.geometry.grid import SNAP, Grid
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.pyramids.placement import turned_alike
from napari_ome_regions.pyramids.pyramid import Pyramid

_TILE = 64
"""A turned pyramid is read in cubes of this side, as the box around a larger one would be mostly waste."""


def volume_at(pyramid: Pyramid, index: Mapping[str, int]) -> Voxels:
    """The space axes of an upright pyramid's first level, at an index along each other axis, or else at 0."""
    voxels, axes = pyramid.levels[0].voxels, pyramid.grid.axes
    others = len(axes) - len(pyramid.grid.space)
    picks = [range(index.get(axis, 0), index.get(axis, 0) + 1) for axis in axes[:others]]
    return voxels.view([*picks, *voxels.whole[others:]], range(others, len(axes)))


def space_grid(pyramid: Pyramid) -> Grid:
    return pyramid.grid.pick(list(pyramid.grid.space))


def world_matrix(pyramid: Pyramid, grid: Grid) -> NDArray[np.float64]:
    """From the indexes of `grid`, which is turned as `pyramid` is, to the world. It is homogeneous."""
    slots = [*(SPACE.index(axis) for axis in grid.axes), 3]
    turn = np.array(pyramid.affine)[np.ix_(slots, slots)] if pyramid.affine else np.eye(len(slots))
    own = np.diag([*grid.scale, 1.0])
    own[:-1, -1] = grid.translation
    return np.asarray(turn @ own)


def level_under(other: Pyramid, level: int | str, labels: Pyramid) -> Pyramid:
    """One level of `other`, upright, if it can lie under `labels`."""
    if not other.has_units:
        raise RegionError(f"{other.name} has no voxel size, so it cannot be laid under {labels.name}. Give it one.")
    if list(other.grid.space) != list(labels.grid.space):
        axes = [", ".join(pyramid.grid.space) for pyramid in (other, labels)]
        raise RegionError(f"{other.name} has the axes {axes[0]}, but {labels.name} has {axes[1]}. They must agree.")
    if other.region.intersect(labels.region) is None:
        raise RegionError(f"{other.name} spans {other.region}, and so misses what is measured ({labels.region}).")
    return upright(other.crop(None, level))


def indexes_under(other: Pyramid, labels: Pyramid, place: Mapping[str, int]) -> dict[str, dict[str, int]]:
    """The volumes of `other` that lie under one time point and channel of `labels`, by a name such as `_c1`."""
    theirs, ours = (
        {axis: n for axis, n in zip(p.grid.axes, p.grid.shape, strict=True) if axis not in p.grid.space and n > 1}
        for p in (other, labels)
    )
    shared = [axis for axis in theirs if theirs[axis] == ours.get(axis)]
    if "t" in theirs and "t" in ours and "t" not in shared:
        raise RegionError(f"{other.name} has {theirs['t']} time points, but {labels.name} has {ours['t']}.")
    free = [axis for axis in theirs if axis not in shared]
    found = {}
    for at in np.ndindex(*(theirs[axis] for axis in free)):
        index = dict(zip(free, at, strict=True))
        found["".join(f"_{axis}{i}" for axis, i in index.items())] = index | {axis: place[axis] for axis in shared}
    return found


@dataclass(frozen=True)
class Underlay:
    """A volume on the labels' side of things: each voxel of `grid` takes the value at its centre."""

    voxels: Voxels
    picks: tuple[NDArray[np.intp], ...] | None
    """Its index for each index along an axis, if both are turned alike."""
    matrix: NDArray[np.float64]
    """From the grid's indexes to its own."""

    @classmethod
    def of(cls, other: Pyramid, index: Mapping[str, int], labels: Pyramid, grid: Grid) -> Underlay:
        own = space_grid(other)
        matrix = np.linalg.inv(world_matrix(other, own)) @ world_matrix(labels, grid)
        return cls(volume_at(other, index), own.indexes_for(grid) if turned_alike(other, labels) else None, matrix)

    def read(self, box: Box, options: ReadOptions) -> tuple[Block, NDArray[np.bool_] | None]:
        """The values, and where there are any. None stands for everywhere."""
        shape = tuple(map(len, box))
        if self.picks is None:
            values, covered = np.zeros(shape, self.voxels.dtype), np.zeros(shape, bool)
            for tile in blocks_between(regular_edges(shape, [_TILE] * len(shape))):
                key = tuple(slice(span.start, span.stop) for span in tile)
                self._read_turned(
                    [span[k] for span, k in zip(box, key, strict=True)], values[key], covered[key], options
                )
            return values, covered
        picks = [along[span.start : span.stop] for along, span in zip(self.picks, box, strict=True)]
        values = self.voxels.view(picks).read_all(options)
        within = tuple(map(inside, picks))
        if values[within].shape == shape:
            return values, None
        covered = np.zeros(shape, bool)
        covered[within] = True
        return values, covered

    def _read_turned(self, box: Sequence[range], values: Block, covered: Block, options: ReadOptions) -> None:
        along = np.ix_(*(np.arange(span.start, span.stop) for span in box))
        indexes = [
            np.floor(sum(factor * at for factor, at in zip(row, along, strict=False)) + (row[-1] + 0.5 + SNAP))
            for row in self.matrix[:-1]
        ]
        covered[...] = True
        for index, size in zip(indexes, self.voxels.shape, strict=True):
            covered &= (index >= 0) & (index < size)
        if covered.any():
            wanted = [index[covered].astype(np.intp) for index in indexes]
            around = [range(index.min(), index.max() + 1) for index in wanted]
            block = self.voxels.read(around, options)
            values[covered] = block[tuple(index - span.start for index, span in zip(wanted, around, strict=True))]


def finer_grid(labels: Pyramid, other: Pyramid) -> Grid:
    """A grid over the labels that is as fine as either, so that every voxel of both has its say."""
    ours, theirs = space_grid(labels), space_grid(other)
    if not turned_alike(labels, other):
        finest = min(theirs.scale)
        return ours.resized([n * max(1, round(size / finest)) for n, size in zip(ours.shape, ours.scale, strict=True)])
    for i, axis in enumerate(ours.axes):
        if theirs.scale[i] < ours.scale[i] * (1 - SNAP):
            # The voxels of `other` whose centres lie on the labels, continued where it does not reach.
            first, stop = (math.ceil(theirs.voxels_to(i, edge) - 0.5 - SNAP) for edge in ours.span(i))
            ours = ours.with_space_of(theirs.pick([axis]).select([range(first, stop)]))
    return ours
