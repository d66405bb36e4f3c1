"""A plane through the image and its labels, as a picture with a place in the world."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.derived import read_each
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.geometry.grid import OUTSIDE, Grid
from napari_ome_regions.geometry.region import SPACE, Region
from napari_ome_regions.geometry.registration import level_for
from napari_ome_regions.objects.space import Point, turned, voxel_at
from napari_ome_regions.pyramids.placement import turned_alike
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.chunks.fetcher import Urgency
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.meshes.source import Source

_COARSE_SIDE, _SHARP_SIDE = 192, 1024
"""In voxels. Where no level is coarse enough for the whole region, the plane is only its middle."""
_TINT = 0.6
"""Labels are fainter than in 2D, so that they can be told from the meshes."""


@dataclass(frozen=True)
class Look:
    """How a layer is drawn."""

    source: Source
    opacity: float
    is_additive: bool
    limits: tuple[float, float] | None
    """None for labels."""
    gamma: float

    @classmethod
    def of(cls, source: Source) -> Look:
        layer = source.layer
        if source.volume.is_labels:
            return cls(source, _TINT * layer.opacity, False, None, 1)
        low, high = layer.contrast_limits
        return cls(source, layer.opacity, layer.blending == "additive", (low, high), layer.gamma)

    def colours(self, values: Block) -> NDArray[np.float32]:
        if self.limits is None:
            ids, places = np.unique(values, return_inverse=True)
            return self.source.colours(ids)[places]
        low, high = self.limits
        shades = np.clip(np.nan_to_num((values.astype(np.float32) - low) / (high - low)), 0, 1)
        ramp = np.asarray(self.source.colormap.map(np.linspace(0, 1, 256) ** self.gamma), np.float32)
        return np.asarray(ramp[np.round(255 * shades).astype(np.uint8)])


@dataclass(frozen=True, eq=False)
class Section:
    picture: NDArray[np.uint8]
    corners: NDArray[np.float64]
    """In µm: those of the picture's first pixel, of the end of its first row, and of the start of its last."""
    voxel_size: float
    is_sharp: bool = True

    def hit(self, start: NDArray[np.float64], direction: NDArray[np.float64]) -> float | None:
        """How far along a line it lies, if the line meets it."""
        origin, *ends = self.corners
        system = np.column_stack([*(end - origin for end in ends), -direction])
        if abs(np.linalg.det(system / np.linalg.norm(system, axis=0))) < 1e-6:
            return None
        across, down, distance = np.linalg.solve(system, start - origin)
        return float(distance) if 0 <= across <= 1 and 0 <= down <= 1 else None


def base_of(looks: Sequence[Look], region: Region) -> Look | None:
    """The layer on whose voxels the plane lies: the largest image in the region, or else labels."""
    there = [look for look in looks if look.source.volume.region.intersect(region)]
    return max(
        there,
        key=lambda look: (look.limits is not None, math.prod(look.source.volume.region.size.values())),
        default=None,
    )


@dataclass(frozen=True)
class Cut:
    """Where a plane lies: within a region, across an axis of `base`, and through a point."""

    base: Pyramid
    looks: Sequence[Look]
    region: Region
    axis: str
    through: Point

    def sections(self, cancel: Cancel) -> Iterator[Section]:
        """A coarse one if the sharp one has to be fetched, and then that."""
        sharp = self._grid(_SHARP_SIDE)
        voxels = [_on(look.source.volume, sharp)[0] for look in self._usable_looks]
        touched = (chunks for item in voxels for chunks in item.touched(item.whole))
        is_slow = any(chunks.missing() and not chunks.source.address.is_local for chunks in touched)
        if is_slow and self._grid(_COARSE_SIDE).scale != sharp.scale:
            yield replace(self.section(_COARSE_SIDE, cancel), is_sharp=False)
        yield self.section(_SHARP_SIDE, cancel)

    def section(self, side: int, cancel: Cancel) -> Section:
        """From the finest level that has no more than `side` voxels along each side of the region."""
        grid, normal, affine = self._grid(side), SPACE.index(self.axis), self.base.affine
        parts = [_on(look.source.volume, grid) for look in self._usable_looks]
        blocks = read_each([(voxels, voxels.whole) for voxels, _ in parts], ReadOptions(Urgency.VISIBLE, cancel))
        picture = np.zeros((*grid.shape, 3), np.float32)
        for look, block, (_, is_there) in zip(self._usable_looks, blocks, parts, strict=True):
            colours = look.colours(block)
            alpha = colours[..., 3:] * is_there[..., None] * np.float32(look.opacity)
            picture = colours[..., :3] * alpha + (picture if look.is_additive else picture * (1 - alpha))
        first = np.array([grid.edge(i) for i in range(3)])
        first[normal] = turned(self.through, affine, back=True)[normal]
        down, across = np.delete(np.diag(np.multiply(grid.shape, grid.scale)), normal, axis=0)
        return Section(
            np.round(255 * np.clip(picture.squeeze(normal), 0, 1)).astype(np.uint8),
            turned([first, first + across, first + down], affine),
            max(grid.scale),
        )

    @property
    def _usable_looks(self) -> list[Look]:
        return [look for look in self.looks if turned_alike(look.source.volume, self.base)]

    def _grid(self, side: int) -> Grid:
        normal = SPACE.index(self.axis)
        for level in self.base.levels[: len(self.base.crop(self.region).levels)]:
            ranges = list(level.grid.ranges(self.base.on_grids(self.region)))
            at = min(max(voxel_at(level.grid, self.base.affine, self.through)[normal], 0), level.shape[normal] - 1)
            ranges[normal] = range(at, at + 1)
            if max(map(len, ranges)) <= side:
                break
        return level.grid.select([span[max(0, len(span) - side) // 2 :][:side] for span in ranges])


def _on(volume: Pyramid, grid: Grid) -> tuple[Voxels, NDArray[np.bool_]]:
    """The voxels of a volume on the plane's grid, and where it has any."""
    level = volume.levels[level_for([item.grid for item in volume.levels], grid)]
    z, y, x = np.ix_(*level.grid.indexes_for(grid))
    return level.on(grid).voxels, (z != OUTSIDE) & (y != OUTSIDE) & (x != OUTSIDE)
