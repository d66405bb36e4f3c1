"""What the fetcher needs to know of an array: how to load its chunks, and what they compete with."""

from __future__ import annotations

import asyncio
import zlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.errors import CorruptDataError
from napari_ome_regions.storage.address import Address
from napari_ome_regions.storage.loop import gather

Index = tuple[int, ...]
Chunk = NDArray[Any]
Emit = Callable[[Index, Chunk | CorruptDataError], None]
IsUnchanged = Callable[[], Awaitable[bool]]

ABSENT: Chunk = np.empty(0)
"""Stands for a chunk that is not stored, and so holds the fill value."""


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

    @abstractmethod
    async def load(self, indexes: Sequence[Index], emit: Emit, vacate: Callable[[], None]) -> None:
        """Call `emit` once for each chunk, from any thread, and perhaps `vacate` once no more bytes are on their way.

        It runs on the I/O loop, and may not block.
        """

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
