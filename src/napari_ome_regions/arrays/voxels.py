"""Arrays that are read in one batch: by a list of indexes per axis, whatever lies behind them."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.picks import (
    Block,
    Pick,
    Selection,
    compose,
    indexes_of,
    inside,
    run_edges,
    simplify,
    take,
)
from napari_ome_regions.arrays.reading import ReadOptions, ReadResult
from napari_ome_regions.geometry.grid import OUTSIDE
from napari_ome_regions.storage.chunks.decoded import uncached
from napari_ome_regions.storage.chunks.fetcher import Claim, Urgency, claim
from napari_ome_regions.storage.chunks.source import ChunkSource, Index


@dataclass(frozen=True)
class TouchedChunks:
    """The chunks of one stored array that a read touches: every combination of `along`."""

    source: ChunkSource
    along: Sequence[Sequence[int]]
    depth: int | None = None
    """For a plane across the source's `depth_axis`: how many planes of each chunk lead up to it, itself included."""
    is_start_enough: bool = False
    """Whether even looking ahead stops at `depth`."""

    @property
    def nbytes(self) -> int:
        return math.prod(map(len, self.along)) * self.source.nbytes

    def indexes(self) -> list[Index]:
        return list(itertools.product(*self.along))

    def missing(self) -> list[Index]:
        """Those for which a VISIBLE read would have to wait."""
        return uncached(self.source, self.indexes(), self.depth)

    def incomplete(self) -> list[Index]:
        """Those for which looking ahead has something to fetch, be they missing or only begun."""
        return uncached(self.source, self.indexes(), self.depth if self.is_start_enough else None)

    def claim(self, urgency: Urgency, indexes: Sequence[Index] | None = None) -> Claim:
        """Have them fetched into the cache, or only `indexes` of them, in that order.

        For the screen that is just enough of each for the read. Any other urgency completes them.
        """
        depth = self.depth if urgency.is_on_screen or self.is_start_enough else None
        return claim(self.source, self.indexes() if indexes is None else indexes, urgency, depth=depth)


class Voxels(ABC):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill: Any = 0

    @abstractmethod
    def read(self, selection: Selection, options: ReadOptions) -> Block:
        """A new array with one axis for each pick. It holds the right voxels, or the read raises."""

    def touched(self, selection: Selection) -> Iterator[TouchedChunks]:
        return iter(())

    def cells(self, axis: int, pick: Pick) -> NDArray[np.intp]:
        """For each index, a number that it shares with the indexes that are stored in the same chunk."""
        return indexes_of(pick) // 256

    @property
    def whole(self) -> Selection:
        return [range(size) for size in self.shape]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def touched_bytes(self) -> int:
        """The decoded size of the chunks behind all of it, which bounds what has to be downloaded."""
        return sum(chunks.nbytes for chunks in self.touched(self.whole))

    def read_all(self, options: ReadOptions | None = None) -> Block:
        return self.read(self.whole, options or ReadOptions())

    def read_result(self, selection: Selection, options: ReadOptions) -> ReadResult:
        """`read`, and whether anything was stored there."""
        stored: set[bool] = set()

        def on_chunk(nbytes: int, is_stored: bool) -> None:
            stored.add(is_stored)
            if options.on_chunk:
                options.on_chunk(nbytes, is_stored)

        block = self.read(selection, replace(options, on_chunk=on_chunk))
        return ReadResult(block, nothing_stored=stored == {False})

    def chunk_edges(self, axis: int) -> list[int]:
        """0, each index along `axis` at which another stored chunk begins, and the length."""
        return run_edges(self.cells(axis, range(self.shape[axis])))

    def view(self, picks: Selection, order: Sequence[int] | None = None, *, outside: int = 0) -> Voxels:
        """`picks` along each axis, with the axes in `order`. An axis that is left out must pick one index."""
        order = range(len(picks)) if order is None else order
        return SelectedVoxels(self, tuple(map(simplify, picks)), tuple(order), outside)


class Derived(Voxels):
    """Voxels that lie where those of `base` do, and are read from the same chunks."""

    def __init__(self, base: Voxels) -> None:
        self.base = base
        self.shape, self.dtype, self.fill = base.shape, base.dtype, base.fill

    def cells(self, axis: int, pick: Pick) -> NDArray[np.intp]:
        return self.base.cells(axis, pick)

    def touched(self, selection: Selection) -> Iterator[TouchedChunks]:
        return self.base.touched(selection)


class ArrayVoxels(Voxels):
    """A numpy array, or anything that is sliced like one, such as a dask array."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.shape, self.dtype = tuple(array.shape), np.dtype(array.dtype)

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        if isinstance(self.array, np.ndarray):
            return np.array(take(self.array, selection))
        if not all(map(len, selection)):
            return np.empty([len(pick) for pick in selection], self.dtype)
        # Other arrays differ in the keys that they take, but all take a box.
        starts = [int(min(pick[0], pick[-1])) for pick in selection]
        box = tuple(
            slice(start, int(max(pick[0], pick[-1])) + 1) for start, pick in zip(starts, selection, strict=True)
        )
        inner = [simplify(indexes_of(pick) - start) for start, pick in zip(starts, selection, strict=True)]
        return np.array(take(np.asarray(self.array[box]), inner))


class SelectedVoxels(Voxels):
    """Another array, cut, gathered or transposed. Voxels that are OUTSIDE it have the value `outside`."""

    def __init__(self, base: Voxels, picks: tuple[Pick, ...], order: tuple[int, ...], outside: int) -> None:
        self.base, self.picks, self.order, self.outside = base, picks, order, outside
        self.shape = tuple(len(picks[axis]) for axis in order)
        self.dtype, self.fill = base.dtype, base.fill

    def _through(self, selection: Selection) -> list[Pick]:
        picks = list(self.picks)
        for axis, pick in zip(self.order, selection, strict=True):
            picks[axis] = compose(picks[axis], pick)
        return picks

    def view(self, picks: Selection, order: Sequence[int] | None = None, *, outside: int = 0) -> Voxels:
        if outside != self.outside and any(len(pick[inside(pick)]) < len(pick) for pick in picks):
            return super().view(picks, order, outside=outside)
        order = self.order if order is None else [self.order[i] for i in order]
        return self.base.view(self._through(picks), order, outside=self.outside)

    def cells(self, axis: int, pick: Pick) -> NDArray[np.intp]:
        indexes = indexes_of(compose(self.picks[self.order[axis]], pick))
        cells = self.base.cells(self.order[axis], np.maximum(indexes, 0))
        return np.where(indexes == OUTSIDE, -1 - indexes_of(pick) // 256, cells)

    def touched(self, selection: Selection) -> Iterator[TouchedChunks]:
        return self.base.touched([pick[inside(pick)] for pick in self._through(selection)])

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        picks = self._through(selection)
        within = tuple(map(inside, picks))
        block = self.base.read([pick[part] for pick, part in zip(picks, within, strict=True)], options)
        if block.shape != (shape := tuple(map(len, picks))):
            padded = np.full(shape, self.outside, self.dtype)
            padded[within] = block
            block = padded
        dropped = [axis for axis in range(len(picks)) if axis not in self.order]
        return block.transpose([*dropped, *self.order])[(0,) * len(dropped) + (...,)]
