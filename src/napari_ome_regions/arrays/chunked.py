"""Voxels that are stored in chunks, and come through the fetcher and its cache."""

from __future__ import annotations

import itertools
import math
import mmap
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.picks import Block, Key, Pick, Selection, gather, indexes_of, key_of, run_edges, simplify
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import TouchedChunks, Voxels
from napari_ome_regions.errors import TooLargeError
from napari_ome_regions.formats.layout import ArrayLayout
from napari_ome_regions.storage.chunks.borders import BorderChunks
from napari_ome_regions.storage.chunks.claims import Deliver
from napari_ome_regions.storage.chunks.fetcher import claim
from napari_ome_regions.storage.chunks.files import FileChunks
from napari_ome_regions.storage.chunks.palette import Paletted, expanded
from napari_ome_regions.storage.chunks.shards import ShardedChunks
from napari_ome_regions.storage.chunks.source import ABSENT, ChunkSource, Held, Index
from napari_ome_regions.storage.stores.connection import Connection

MAX_CHUNKS_PER_READ = 2_000_000

Runs = dict[int, tuple[slice, Key]]
"""For each chunk along an axis: where its voxels go in the result, and which they are."""


class ChunkedVoxels(Voxels):
    def __init__(
        self, source: ChunkSource, shape: tuple[int, ...], chunk_shape: tuple[int, ...], dtype: np.dtype[Any], fill: Any
    ) -> None:
        self.source, self.chunk_shape = source, chunk_shape
        self.shape, self.dtype, self.fill = shape, dtype, fill

    def cells(self, axis: int, pick: Pick) -> NDArray[np.intp]:
        return indexes_of(pick) // self.chunk_shape[axis]

    def touched(self, selection: Selection) -> Iterator[TouchedChunks]:
        along: list[Sequence[int]] = []
        for axis, (pick, size) in enumerate(zip(selection, self.chunk_shape, strict=True)):
            if isinstance(pick, range) and pick and pick.step == 1:
                along.append(range(pick[0] // size, pick[-1] // size + 1))
            else:
                along.append(np.unique(self.cells(axis, pick)).tolist())
        yield TouchedChunks(self.source, along, self._depth(selection))

    def _depth(self, selection: Selection) -> int | None:
        axis = self.source.depth_axis
        if axis is None or len(selection[axis]) != 1:
            return None
        return int(selection[axis][0]) % self.chunk_shape[axis] + 1

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        out = _allocate(tuple(map(len, selection)), self.dtype)
        if not out.size:
            return out
        runs = [_runs(pick, size) for pick, size in zip(selection, self.chunk_shape, strict=True)]
        if math.prod(map(len, runs)) > MAX_CHUNKS_PER_READ:
            raise TooLargeError(f"One read of {self.source.address} would touch over {MAX_CHUNKS_PER_READ} chunks.")
        indexes, deliver = list(itertools.product(*runs)), self._copier(runs, out, options)
        if options.borders:
            indexes, deliver = self._using_borders(options.borders, selection, indexes, deliver)
        depth = self._depth(selection) if options.urgency.is_on_screen else None
        claim(self.source, indexes, options.urgency, deliver, depth).wait(options.cancel)
        return out

    def _copier(self, runs: Sequence[Runs], out: Block, options: ReadOptions) -> Deliver:
        """What puts the wanted voxels of each chunk into `out`."""
        targets = itertools.product(*([target for target, _ in run.values()] for run in runs))
        keys = itertools.product(*([key for _, key in run.values()] for run in runs))
        places = dict(zip(itertools.product(*runs), zip(targets, keys, strict=True), strict=True))
        gathered_axes = sum(any(not isinstance(key, slice) for _, key in run.values()) for run in runs)

        def copy(index: Index, chunk: Held) -> None:
            target, key = places[index]
            if chunk is ABSENT:
                out[target] = self.fill
            elif isinstance(chunk, Paletted):
                out[target] = chunk.ids.take(chunk.numbers[key] if gathered_axes < 2 else gather(chunk.numbers, key))
            else:
                out[target] = chunk[key] if gathered_axes < 2 else gather(chunk, key)
            if options.on_chunk:
                options.on_chunk(self.source.nbytes, chunk is not ABSENT)

        return copy

    def _using_borders(
        self, borders: BorderChunks, selection: Selection, indexes: list[Index], copy: Deliver
    ) -> tuple[list[Index], Deliver]:
        """Deliver what earlier blocks have left. Returns the other chunks, and a `deliver` that leaves ours."""
        token, ends = self.source.token, [int(pick[-1]) + 1 for pick in selection]
        unfinished = [
            end // size if end < length else -1
            for end, size, length in zip(ends, self.chunk_shape, self.shape, strict=True)
        ]

        def deliver(index: Index, chunk: Held) -> None:
            copy(index, chunk)
            if any(map(operator.eq, index, unfinished)):
                borders.keep((token, index), expanded(chunk), is_local=self.source.address.is_local)
            else:
                borders.drop((token, index))

        others = []
        for index in indexes:
            if (held := borders.get((token, index))) is None:
                others.append(index)
            else:
                deliver(index, held if held.size else ABSENT)
        return others, deliver


def stored_voxels(connection: Connection, path: str, layout: ArrayLayout) -> ChunkedVoxels:
    """A zarr or N5 array."""
    source = (ShardedChunks if layout.chunks_per_file else FileChunks)(connection, path, layout)
    return ChunkedVoxels(source, layout.shape, layout.chunks, layout.dtype, layout.fill)


def _runs(pick: Pick, size: int) -> Runs:
    indexes = indexes_of(pick)
    runs: Runs = {}
    for start, stop in itertools.pairwise(run_edges(indexes // size)):
        chunk, first = divmod(int(indexes[start]), size)
        if isinstance(pick, range):
            inner: Pick = range(first, first + (stop - start) * pick.step, pick.step)
        else:
            inner = simplify(indexes[start:stop] - chunk * size)
        runs[chunk] = slice(start, stop), key_of(inner)
    return runs


def _allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Block:
    """numpy asks for huge pages, and on virtual machines first touching those can take longer than decoding."""
    if (nbytes := math.prod(shape) * dtype.itemsize) < 2**28:
        return np.empty(shape, dtype)
    return np.frombuffer(mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY), dtype).reshape(shape)
