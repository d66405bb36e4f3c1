"""Where the voxels of one array lie.

`translation` is the centre of voxel 0, so `centre(i) = translation + i * scale`, and the first outer edge is
half a voxel before it. Grids meet by their edges, never by their centres. A scale may be negative.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.errors import RegionError
from napari_ome_regions.geometry.region import SPACE, Region, Span

SNAP = 1e-3
"""Stores write rounded decimals, so a position this close to a voxel edge, in voxels, is on it."""

OUTSIDE = -1
"""In an index map: no voxel of the source lies here."""


@dataclass(frozen=True)
class Axis:
    """Space axes are named z, y and x, time is t and channels are c. `unit` is None where it is unknown."""

    name: str
    kind: Literal["space", "time", "channel", "other"]
    unit: str | None = None


def snap(voxels: float) -> float:
    return float(round(voxels)) if abs(voxels - round(voxels)) <= SNAP else voxels


def halved_shape(shape: Sequence[int], axes: Collection[int]) -> tuple[int, ...]:
    """The shape of the next coarser level. It rounds up, so that no voxel is lost."""
    return tuple(-(-size // 2) if axis in axes else size for axis, size in enumerate(shape))


def centre_from_edge(edge: float, scale: float) -> float:
    """The translation of a grid whose first outer edge is `edge`."""
    return edge + scale / 2


@dataclass(frozen=True)
class Grid:
    """The shape, voxel size and origin of an array, as tuples in the order of `axes`."""

    axes: tuple[str, ...]
    shape: tuple[int, ...]
    scale: tuple[float, ...]
    translation: tuple[float, ...]

    @property
    def space(self) -> dict[str, int]:
        """The position in `axes` of each space axis, in z, y, x order."""
        return {axis: self.axes.index(axis) for axis in SPACE if axis in self.axes}

    @property
    def voxel_size(self) -> dict[str, float]:
        return {axis: abs(self.scale[i]) for axis, i in self.space.items()}

    @property
    def space_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[i] for i in self.space.values())

    def edge(self, i: int, index: float = 0) -> float:
        """The position along axis number `i` of the edge at which voxel `index` begins."""
        return self.translation[i] + (index - 0.5) * self.scale[i]

    def centre(self, i: int, index: float) -> float:
        return self.translation[i] + index * self.scale[i]

    def centres(self, indexes: NDArray[np.float64]) -> NDArray[np.float64]:
        """The positions of rows of voxel indexes, which may be fractions."""
        return np.asarray(indexes * np.array(self.scale) + np.array(self.translation))

    def voxels_to(self, i: int, position: float) -> float:
        """How many voxels lie between the first outer edge and `position`."""
        return snap((position - self.edge(i)) / self.scale[i])

    def span(self, i: int) -> Span:
        first, last = self.edge(i), self.edge(i, self.shape[i])
        return min(first, last), max(first, last)

    @property
    def region(self) -> Region:
        return Region(**{axis: self.span(i) for axis, i in self.space.items()})

    @property
    def middle(self) -> dict[str, float]:
        """The centre of the middle voxel, which unlike the centre of the region is never on an edge."""
        return {axis: self.centre(i, (self.shape[i] - 1) // 2) for axis, i in self.space.items()}

    def ranges(self, region: Region) -> tuple[range, ...]:
        """The voxels that `region` touches: rounded outward and clipped to the grid."""
        ranges = [range(size) for size in self.shape]
        for axis, i in self.space.items():
            if axis in region.spans:
                low, high = sorted(self.voxels_to(i, edge) for edge in region.spans[axis])
                start = math.floor(low)
                ranges[i] = range(max(start, 0), min(max(math.ceil(high), start + 1), self.shape[i]))
                if not ranges[i]:
                    raise RegionError(f"The region ({region}) misses the volume, which spans {self.region}.")
        return tuple(ranges)

    def select(self, ranges: Sequence[range]) -> Grid:
        """The grid of `array[ranges]`."""
        return Grid(
            self.axes,
            tuple(len(r) for r in ranges),
            tuple(scale * r.step for scale, r in zip(self.scale, ranges, strict=True)),
            tuple(self.centre(i, r.start) for i, r in enumerate(ranges)),
        )

    def pick(self, axes: Sequence[str]) -> Grid:
        """The grid with only `axes`, in that order."""
        order = [self.axes.index(axis) for axis in axes]
        return Grid(
            tuple(axes),
            tuple(self.shape[i] for i in order),
            tuple(self.scale[i] for i in order),
            tuple(self.translation[i] for i in order),
        )

    def with_axis(self, at: int, other: Grid) -> Grid:
        """This grid with the axes of `other` inserted before axis number `at`."""
        parts = zip(astuple(self), astuple(other), strict=True)
        return Grid(*((*mine[:at], *theirs, *mine[at:]) for mine, theirs in parts))

    def rescaled(self, factors: Sequence[float], shape: Sequence[int]) -> Grid:
        """A grid of voxels `factors` times as large that shares this grid's first outer edge."""
        scale = tuple(size * factor for size, factor in zip(self.scale, factors, strict=True))
        translation = tuple(
            self.translation[i] if factors[i] == 1 else centre_from_edge(self.edge(i), scale[i])
            for i in range(len(scale))
        )
        return Grid(self.axes, tuple(shape), scale, translation)

    def halved(self, axes: Collection[int]) -> Grid:
        """The next coarser level, whose voxels are twice as long along the axes with these numbers."""
        factors = [2 if i in axes else 1 for i in range(len(self.axes))]
        return self.rescaled(factors, halved_shape(self.shape, axes))

    def resized(self, shape: Sequence[int]) -> Grid:
        """The same box divided into `shape` voxels."""
        return self.rescaled([old / new for old, new in zip(self.shape, shape, strict=True)], shape)

    def stretched(self, factors: Mapping[str, float]) -> Grid:
        """The grid after the world's named axes are multiplied by `factors`, as in a change of unit."""
        by = [factors.get(axis, 1.0) for axis in self.axes]
        return replace(
            self,
            scale=tuple(size * factor for size, factor in zip(self.scale, by, strict=True)),
            translation=tuple(at * factor for at, factor in zip(self.translation, by, strict=True)),
        )

    def mapped(self, old: Grid, new: Grid) -> Grid:
        """The grid after space is stretched and shifted so that the voxels of `old` become those of `new`."""
        scale, translation = list(self.scale), list(self.translation)
        for axis in self.space.keys() & old.space.keys():
            i, was, now = self.space[axis], old.space[axis], new.space[axis]
            scale[i] = new.scale[now] * (scale[i] / old.scale[was])
            translation[i] = new.centre(now, (translation[i] - old.translation[was]) / old.scale[was])
        return replace(self, scale=tuple(scale), translation=tuple(translation))

    def covering(self, region: Region) -> Grid:
        """A grid with this one's voxel size over the space axes of `region`."""
        sizes = [self.voxel_size[axis] for axis in region.spans]
        return Grid(
            tuple(region.spans),
            tuple(math.ceil(snap(length / size)) for length, size in zip(region.size.values(), sizes, strict=True)),
            tuple(sizes),
            tuple(centre_from_edge(low, size) for (low, _), size in zip(region.spans.values(), sizes, strict=True)),
        )

    def with_space_of(self, other: Grid) -> Grid:
        """This grid, with the space axes that it shares with `other` laid out as there."""
        picks = [(other, other.space[a]) if a in other.space else (self, i) for i, a in enumerate(self.axes)]
        return Grid(
            self.axes,
            tuple(grid.shape[i] for grid, i in picks),
            tuple(grid.scale[i] for grid, i in picks),
            tuple(grid.translation[i] for grid, i in picks),
        )

    def indexes_for(self, target: Grid, *, reach: int = 0) -> tuple[NDArray[np.intp], ...]:
        """Per axis, the voxel of this grid that holds the centre of each voxel of `target`, or OUTSIDE.

        Both grids have the same axes. A centre up to `reach` voxels beyond the grid takes the outermost voxel.
        """
        maps = []
        for i, size in enumerate(self.shape):
            centres = target.translation[i] + np.arange(target.shape[i]) * target.scale[i]
            # A centre on an edge goes to the later voxel; the margin is below half a target voxel at any ratio.
            margin = SNAP * min(1.0, abs(target.scale[i] / self.scale[i]))
            index = np.floor(np.clip((centres - self.edge(i)) / self.scale[i] + margin, -2 - reach, size + reach))
            inside = (index >= -reach) & (index < size + reach)
            maps.append(np.where(inside, np.clip(index, 0, size - 1), OUTSIDE).astype(np.intp))
        return tuple(maps)


def slider_steps(grid: Grid, i: int, covering: Span, finest: float) -> tuple[float, float, float]:
    """Start, stop and step of a slider over the voxel centres `covering`, that never lands on an edge of `grid`.

    Each voxel of the grid is divided into as many equal steps as layers with `finest` voxels need.
    """
    size = abs(grid.scale[i])
    step = size / max(1, math.ceil(snap(size / finest)))
    edge = grid.span(i)[0]
    low, high = min(covering[0], edge + step / 2), max(covering[1], grid.span(i)[1] - step / 2)
    first, last = (edge + (math.floor(snap((at - edge) / step)) + 0.5) * step for at in (low, high))
    # napari truncates (stop - start) / step, which loses the last slice to rounding error without a margin.
    return first, last + step * 1e-4, step
