"""Arrays that are read in one batch: by a list of indexes per axis, whatever lies behind them."""

from __future__ import annotations

import functools
import itertools
import math
import mmap
import operator
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.errors import ReadError, TooLargeError
from napari_ome_regions.formats.arrays import ArrayLayout
from napari_ome_regions.geometry.grid import OUTSIDE
from napari_ome_regions.storage.chunks.borders import BorderChunks
from napari_ome_regions.storage.chunks.fetcher import Urgency, claim
from napari_ome_regions.storage.chunks.files import ABSENT, Chunk, Chunks, Index, open_chunks
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.storage.stores.connection import Connection

Block = NDArray[Any]
Pick = range | NDArray[np.intp]
"""Indexes along one axis, rising or falling. In a View they may begin and end with OUTSIDE."""
Selection = Sequence[Pick]

MAX_CHUNKS_PER_READ = 2_000_000


@dataclass
class Reading:
    """How one read is to be done, and what it met."""

    urgency: Urgency = Urgency.BULK
    cancel: Cancel = field(default_factory=Cancel)
    progress: Callable[[int], None] | None = None
    """Called from worker threads with the decoded size of each chunk that is done."""
    patch: Callable[[tuple[int, ...], np.dtype[Any]], Block] | None = None
    """Makes what stands in for chunks that fail. Without it, they fail the read."""
    on_miss: Callable[[], None] | None = None
    """Called before waiting for chunks that are not in the cache."""
    borders: BorderChunks | None = None
    """Shared by reads that go through an array block by block, in C order."""
    deadline: float | None = None
    """The `time.monotonic()` at which chunks that have not come are patched."""
    found_data: bool = False
    found_gaps: bool = False
    timed_out: bool = False
    failure: BaseException | None = None

    @property
    def nothing_stored(self) -> bool:
        return self.found_gaps and not self.found_data


def nothing_stored(name: str) -> str:
    return f"No data is stored for {name} here, at this level."


@dataclass(frozen=True)
class Need:
    """The chunks of one stored array that a read touches: every combination of `along`."""

    chunks: Chunks
    along: Sequence[Sequence[int]]

    @property
    def nbytes(self) -> int:
        return math.prod(map(len, self.along)) * self.chunks.nbytes

    def indexes(self) -> list[Index]:
        return list(itertools.product(*self.along))


class Voxels(ABC):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill: Any = 0

    @abstractmethod
    def read(self, selection: Selection, reading: Reading) -> Block:
        """A new array with one axis for each pick."""

    def needs(self, selection: Selection) -> Iterator[Need]:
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
        return sum(need.nbytes for need in self.needs(self.whole))

    def read_all(self, reading: Reading | None = None) -> Block:
        return self.read(self.whole, reading or Reading())

    def chunk_edges(self, axis: int) -> list[int]:
        """0, each index along `axis` at which another stored chunk begins, and the length."""
        return _run_edges(self.cells(axis, range(self.shape[axis])))

    def view(self, picks: Selection, order: Sequence[int] | None = None) -> Voxels:
        """`picks` along each axis, with the axes in `order`. An axis that is left out must pick one index."""
        return View(self, tuple(map(simplify, picks)), tuple(range(len(picks)) if order is None else order))


def indexes_of(pick: Pick) -> NDArray[np.intp]:
    return np.arange(pick.start, pick.stop, pick.step) if isinstance(pick, range) else pick


def simplify(pick: Pick) -> Pick:
    """A range instead of an array, where it is one."""
    if isinstance(pick, range) or not len(pick) or OUTSIDE in (pick[0], pick[-1]):
        return pick
    step = int(pick[1] - pick[0]) if len(pick) > 1 else 1
    return range(int(pick[0]), int(pick[-1]) + step, step) if step and (np.diff(pick) == step).all() else pick


def _slice(pick: range) -> slice:
    return slice(pick.start, pick.stop if pick.stop >= 0 else None, pick.step) if pick else slice(0, 0)


def take(block: Block, picks: Selection) -> Block:
    block = block[tuple(_slice(pick) if isinstance(pick, range) else slice(None) for pick in picks)]
    for axis, pick in enumerate(picks):
        if not isinstance(pick, range):
            block = block[(slice(None),) * axis + (pick,)]
    return block


def _run_edges(cells: NDArray[np.intp]) -> list[int]:
    return [0, *(np.flatnonzero(cells[1:] != cells[:-1]) + 1).tolist(), len(cells)]


class Derived(Voxels):
    """Voxels that lie where those of `base` do, and are read from the same chunks."""

    def __init__(self, base: Voxels) -> None:
        self.base = base
        self.shape, self.dtype, self.fill = base.shape, base.dtype, base.fill

    def cells(self, axis: int, pick: Pick) -> NDArray[np.intp]:
        return self.base.cells(axis, pick)

    def needs(self, selection: Selection) -> Iterator[Need]:
        return self.base.needs(selection)


class InMemory(Voxels):
    def __init__(self, block: Block) -> None:
        self.block = block
        self.shape, self.dtype = block.shape, block.dtype

    def read(self, selection: Selection, reading: Reading) -> Block:
        return np.array(take(self.block, selection))


class Stored(Voxels):
    """A zarr or N5 array."""

    def __init__(self, connection: Connection, path: str, layout: ArrayLayout) -> None:
        self.connection, self.path, self.layout = connection, path, layout
        self.shape, self.dtype, self.fill = layout.shape, layout.dtype, layout.fill

    def __reduce__(self) -> tuple[type[Stored], tuple[Connection, str, ArrayLayout]]:
        return Stored, (self.connection, self.path, self.layout)

    @functools.cached_property
    def chunks(self) -> Chunks:
        return open_chunks(self.connection.store, self.path, self.layout)

    def cells(self, axis: int, pick: Pick) -> NDArray[np.intp]:
        return indexes_of(pick) // self.layout.chunks[axis]

    def needs(self, selection: Selection) -> Iterator[Need]:
        along: list[Sequence[int]] = []
        for axis, (pick, size) in enumerate(zip(selection, self.layout.chunks, strict=True)):
            if isinstance(pick, range) and pick and pick.step == 1:
                along.append(range(pick[0] // size, pick[-1] // size + 1))
            else:
                along.append(np.unique(self.cells(axis, pick)).tolist())
        yield Need(self.chunks, along)

    def _runs(self, axis: int, pick: Pick) -> dict[int, tuple[slice, slice | NDArray[np.intp]]]:
        """For each chunk along an axis: where its voxels go in the result, and which they are."""
        size = self.layout.chunks[axis]
        indexes = indexes_of(pick)
        runs: dict[int, tuple[slice, slice | NDArray[np.intp]]] = {}
        for start, stop in itertools.pairwise(_run_edges(indexes // size)):
            chunk, first = divmod(int(indexes[start]), size)
            if isinstance(pick, range):
                inner: Pick = range(first, first + (stop - start) * pick.step, pick.step)
            else:
                inner = simplify(indexes[start:stop] - chunk * size)
            runs[chunk] = slice(start, stop), _slice(inner) if isinstance(inner, range) else inner
        return runs

    def read(self, selection: Selection, reading: Reading) -> Block:
        out = _allocate(tuple(map(len, selection)), self.dtype)
        if not out.size:
            return out
        runs = [self._runs(axis, pick) for axis, pick in enumerate(selection)]
        if math.prod(map(len, runs)) > MAX_CHUNKS_PER_READ:
            raise TooLargeError(f"One read of {self._name} would touch over {MAX_CHUNKS_PER_READ} chunks.")
        indexes = list(itertools.product(*runs))
        targets = itertools.product(*([target for target, _ in run.values()] for run in runs))
        sources = itertools.product(*([source for _, source in run.values()] for run in runs))
        places = dict(zip(indexes, zip(targets, sources, strict=True), strict=True))
        gathers = sum(any(not isinstance(source, slice) for _, source in run.values()) for run in runs)

        def deliver(index: Index, chunk: Chunk) -> None:
            target, source = places[index]
            if chunk is ABSENT:
                out[target] = self.fill
                reading.found_gaps = True
            else:
                out[target] = chunk[source] if gathers < 2 else _gather(chunk, source)
                reading.found_data = True
            if reading.progress:
                reading.progress(self.chunks.nbytes)
            if borders and any(map(operator.eq, index, unfinished)):
                borders.keep((self.chunks.token, index), chunk, is_local=self.connection.address.is_local)
            elif borders:
                borders.drop((self.chunks.token, index))

        if borders := reading.borders:
            ends = [int(pick[-1]) + 1 for pick in selection]
            unfinished = [
                end // size if end < length else -1
                for end, size, length in zip(ends, self.layout.chunks, self.shape, strict=True)
            ]
            carried = {
                index: held for index in indexes if (held := borders.get((self.chunks.token, index))) is not None
            }
            for index, held in carried.items():
                deliver(index, held if held.size else ABSENT)
            indexes = [index for index in indexes if index not in carried]
        wanted = claim(self.chunks, indexes, reading.urgency, deliver)
        try:
            if reading.on_miss and not wanted.done.is_set():
                reading.on_miss()
            with reading.cancel.calling(wanted.done.set):
                wanted.done.wait(None if reading.deadline is None else max(0, reading.deadline - time.monotonic()))
            missing = [*list(wanted.waiting), *wanted.damaged]
        finally:
            wanted.release()
        reading.cancel.check()
        if not missing:
            return out
        if not reading.patch:
            raise wanted.error or ReadError(f"{self._name} is not answering.")
        reading.failure = reading.failure or wanted.error
        reading.timed_out |= wanted.error is None
        patch, out = reading.patch(out.shape, self.dtype), out.copy()
        for index in missing:
            out[places[index][0]] = patch[places[index][0]]
        return out

    @property
    def _name(self) -> str:
        return self.connection.store.name(self.path)


def _allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Block:
    """numpy asks for huge pages, and on virtual machines first touching those can take longer than decoding."""
    if (nbytes := math.prod(shape) * dtype.itemsize) < 2**28:
        return np.empty(shape, dtype)
    return np.frombuffer(mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY), dtype).reshape(shape)


def _gather(chunk: Chunk, source: Sequence[slice | NDArray[np.intp]]) -> Block:
    """numpy would pair up the index arrays of several axes, so they are applied one at a time."""
    chunk = chunk[tuple(part if isinstance(part, slice) else slice(None) for part in source)]
    for axis, part in enumerate(source):
        if not isinstance(part, slice):
            chunk = chunk.take(part, axis)
    return chunk


def _compose(outer: Pick, inner: Pick) -> Pick:
    """`outer[inner]`."""
    if isinstance(inner, range):
        return outer[_slice(inner)]
    return np.where(inner == OUTSIDE, OUTSIDE, indexes_of(outer)[inner])


class View(Voxels):
    """Another array, cut, gathered or transposed. Voxels that are OUTSIDE it are 0."""

    def __init__(self, base: Voxels, picks: tuple[Pick, ...], order: tuple[int, ...]) -> None:
        self.base, self.picks, self.order = base, picks, order
        self.shape = tuple(len(picks[axis]) for axis in order)
        self.dtype, self.fill = base.dtype, base.fill

    def _through(self, selection: Selection) -> list[Pick]:
        picks = list(self.picks)
        for axis, pick in zip(self.order, selection, strict=True):
            picks[axis] = _compose(picks[axis], pick)
        return picks

    def view(self, picks: Selection, order: Sequence[int] | None = None) -> Voxels:
        return self.base.view(self._through(picks), self.order if order is None else [self.order[i] for i in order])

    def cells(self, axis: int, pick: Pick) -> NDArray[np.intp]:
        indexes = indexes_of(_compose(self.picks[self.order[axis]], pick))
        cells = self.base.cells(self.order[axis], np.maximum(indexes, 0))
        return np.where(indexes == OUTSIDE, -1 - indexes_of(pick) // 256, cells)

    def needs(self, selection: Selection) -> Iterator[Need]:
        picks = self._through(selection)
        return self.base.needs([pick[_inside(pick)] for pick in picks])

    def read(self, selection: Selection, reading: Reading) -> Block:
        picks = self._through(selection)
        inside = tuple(map(_inside, picks))
        block = self.base.read([pick[part] for pick, part in zip(picks, inside, strict=True)], reading)
        if block.shape != (shape := tuple(map(len, picks))):
            padded = np.zeros(shape, self.dtype)
            padded[inside] = block
            block = padded
        dropped = [axis for axis in range(len(picks)) if axis not in self.order]
        return block.transpose([*dropped, *self.order])[(0,) * len(dropped) + (...,)]


def _inside(pick: Pick) -> slice:
    if isinstance(pick, range):
        return slice(None)
    found = np.flatnonzero(pick != OUTSIDE)
    return slice(int(found[0]), int(found[-1]) + 1) if len(found) else slice(0, 0)
