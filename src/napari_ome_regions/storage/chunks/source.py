"""What the fetcher needs to know of an array: how to load its chunks, and what they compete with."""

from __future__ import annotations

import asyncio
import zlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.errors import CorruptDataError, ReadError
from napari_ome_regions.storage.address import Address
from napari_ome_regions.storage.chunks.palette import Paletted
from napari_ome_regions.storage.loop import gather

Index = tuple[int, ...]
Chunk = NDArray[Any]
Held = Chunk | Paletted
"""A chunk as the cache may have it."""
Emit = Callable[[Index, Chunk | CorruptDataError], None]
IsUnchanged = Callable[[], Awaitable[bool]]

ABSENT: Chunk = np.empty(0)
"""Stands for a chunk that is not stored, and so holds the fill value."""


@dataclass(frozen=True)
class ChunkStart:
    """The first planes of a chunk, and what it takes to go on from there."""

    block: Chunk
    depth: int
    """How many planes `block` has."""
    data: bytes
    """The stored bytes so far, of `size` in all, from the file in that `version`."""
    size: int | None
    version: str | None
    pieces: int
    """How many requests they took."""

    @property
    def nbytes(self) -> int:
        return self.block.nbytes + len(self.data)


def down_to(held: Held | ChunkStart | None, depth: int | None) -> Held | None:
    """The voxels of `held` if it has `depth` planes. A depth of None takes a whole chunk."""
    if isinstance(held, ChunkStart):
        return held.block if depth is not None and depth <= held.depth else None
    return held


@dataclass(slots=True)
class Want:
    """A chunk to load: how many of its planes will do (None for all), and what has come of it before."""

    index: Index
    depth: int | None = None
    start: ChunkStart | None = None


Outcome = Chunk | ChunkStart | CorruptDataError
EmitOutcome = Callable[[Index, Outcome], None]


class ChunkSource(ABC):
    """Any array that comes in chunks, from a byte store or not. One that is used on a cluster must pickle."""

    address: Address
    """Where the array lies. Exports keep away from it, and errors name it."""
    token: str
    """Names this opening of the array in the cache."""
    nbytes: int
    """The size of one decoded chunk."""
    slots: int = 1
    """What one chunk takes of its lane's slots, which bounds the bytes on their way."""
    batch: int = 1
    """How many chunks of a group are best loaded in one go."""
    depth_axis: int | None = None
    """The axis along which `load_wanted` can stop early."""

    @property
    @abstractmethod
    def lane(self) -> Hashable:
        """Sources with equal lanes share one queue, and so can hold each other up."""

    @property
    @abstractmethod
    def lane_slots(self) -> int:
        """How many slots are worth filling at once."""

    def group(self, index: Index) -> Hashable:
        """Chunks of one group may be loaded together."""
        return None

    def arrange(self, indexes: Sequence[Index]) -> Sequence[Index]:
        """`indexes` with the members of each group next to each other."""
        return indexes

    def arrange_in_order(self, indexes: Sequence[Index]) -> Sequence[Index]:
        """Like `arrange`, for chunks that should arrive roughly in the order given."""
        return self.arrange(indexes)

    def wire_bytes(self, want: Want) -> float:
        """About what loading it downloads. Sources that give 0 are held back by their slots alone."""
        return 0

    @property
    def knows_wire_bytes(self) -> bool:
        """Whether `wire_bytes` rests on chunks that were seen."""
        return True

    def ping(self) -> None:
        """Start to measure the latency of the lane's link, unless that is done. Called on the I/O loop."""
        return

    def expect(self, indexes: Sequence[Index]) -> None:
        """The first of these chunks is about to be loaded, and the others will follow. Called on the I/O loop."""
        return

    def prepare(self, indexes: Sequence[Index]) -> None:
        """These chunks wait for room on the link: start on any small reads that they need. Called on the I/O loop."""
        return

    def refusal(self) -> ReadError | None:
        """The error for a read that cannot wait, while a job sits out a server's pause and holds the lane's slots."""
        return None

    @abstractmethod
    async def load(self, indexes: Sequence[Index], emit: Emit, vacate: Callable[[], None]) -> None:
        """Call `emit` once for each chunk, from any thread, and perhaps `vacate` once no more bytes are on their way.

        It runs on the I/O loop, and may not block.
        """

    async def load_wanted(self, wants: Sequence[Want], emit: EmitOutcome, vacate: Callable[[], None]) -> None:
        """Like `load`, but it may emit a longer start of a chunk that is wanted to some depth only."""
        await self.load([want.index for want in wants], emit, vacate)

    async def watch(self, indexes: Sequence[Index], cached: Mapping[Index, Chunk]) -> IsUnchanged | None:
        """Look at a sample of chunks, and return a way to ask later whether the array is still the same.

        None if it has changed already, since the chunks in `cached` were read.
        """

        async def checksums() -> dict[Index, int]:
            found: dict[Index, Chunk | CorruptDataError] = {}
            await gather(self.load([index], found.__setitem__, lambda: None) for index in {*indexes, *cached})
            return await asyncio.to_thread(lambda: {index: _checksum(chunk) for index, chunk in found.items()})

        async def is_unchanged() -> bool:
            return await checksums() == before

        before = await checksums()
        return is_unchanged if all(before[index] == _checksum(chunk) for index, chunk in cached.items()) else None


def _checksum(chunk: Chunk | CorruptDataError) -> int:
    if isinstance(chunk, CorruptDataError):
        return -1
    # The cache keeps unsigned ids in the narrowest type that holds them.
    return zlib.crc32(np.ascontiguousarray(chunk, np.uint64 if chunk.dtype.kind == "u" else None).data)
