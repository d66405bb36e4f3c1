"""What every store can do. Stores only ever read."""

from __future__ import annotations

import functools
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

from napari_ome_regions.errors import ReadError, TooLargeError
from napari_ome_regions.storage.address import Address
from napari_ome_regions.storage.loop import gather
from napari_ome_regions.storage.stores.threads import Threads
from napari_ome_regions.text import format_bytes

MAX_READ_BYTES = 2**31
MAX_LISTED = 200_000

is_bulk: ContextVar[bool] = ContextVar("is_bulk", default=False)
"""Whether the running read is for a job such as Save, and not for someone who is browsing."""

enough_share: ContextVar[float] = ContextVar("enough_share", default=1)
"""The share of a file that the running read needs. A cache that has so much of its start may give no more."""


def is_document(key: str) -> bool:
    """Whether a file is metadata, as opposed to chunks."""
    return key.endswith((".json", ".xml", ".zarray", ".zattrs", ".zgroup", ".zmetadata", "/info")) or key == "info"


class Part(NamedTuple):
    """`length` bytes of a file from `start`; a negative start counts from the end."""

    start: int
    length: int

    def within(self, size: int) -> tuple[int, int]:
        """Where it starts and stops in a file of `size` bytes."""
        start = min(self.start, size) if self.start >= 0 else max(0, size + self.start)
        return start, min(start + self.length, size)


class Reply(NamedTuple):
    data: bytes
    version: str | None = None
    """Differs whenever the file does; None where the store cannot promise that."""
    size: int | None = None
    """Of the whole file, where known."""
    is_short: bool = False
    """It is the start of what was asked for; see `enough_share`."""


Read = tuple[str, Part | None]
Use = Callable[[int, Reply | None], None]
"""Takes the number of a read, and its reply."""


@dataclass(frozen=True)
class Listing:
    folders: tuple[str, ...] = ()
    files: tuple[str, ...] = ()


class Store(ABC):
    """All that lies under one drive, server or bucket. Keys are the paths of addresses."""

    slots = 192
    """How many chunks are worth having on their way at once."""
    batch = 1
    """How many separate files are best read in one go."""

    def __init__(self, address: Address) -> None:
        self.address = address.at("")
        self.token = uuid.uuid4().hex
        """Names this opening in the cache, so that opening a source again sees what has changed since."""

    @property
    def lane(self) -> Hashable:
        """Stores with equal lanes share one queue of chunks, and so can hold each other up."""
        return self.address

    @abstractmethod
    async def get(self, key: str, part: Part | None = None, limit: int = MAX_READ_BYTES) -> Reply | None:
        """A file's bytes, or None if it is certainly absent. Any other outcome is an error."""

    @abstractmethod
    async def list(self, folder: str) -> Listing | None:
        """What a folder holds, or None if the store cannot tell."""

    async def get_each(self, reads: Sequence[Read], limit: int, use: Use, decoders: Threads) -> None:
        """Call `use(number, reply)` for each read, as it arrives. Where there is a reply, on one of `decoders`."""
        if len(reads) == 1:
            await self._get_one(limit, use, decoders, 0, reads[0])
        else:
            await gather(map(functools.partial(self._get_one, limit, use, decoders), range(len(reads)), reads))

    async def _get_one(self, limit: int, use: Use, decoders: Threads, number: int, read: Read) -> None:
        if (reply := await self.get(*read, limit)) is None:
            use(number, None)
        else:
            await decoders.run(use, number, reply)

    def forget(self, key: str) -> None:
        """Drop any copy of a file that turned out to be damaged."""
        return

    def forget_part(self, key: str, part: Part) -> None:
        """Drop one range of a large file, such as an archive, from the disk cache."""
        return

    def recheck(self, key: str) -> None:
        """Make the next read of a file ask its server again. Unlike `forget`, it keeps what is still current."""
        self.forget(key)

    def expect(self, keys: Sequence[str]) -> None:
        """These files will be read soon, so a cache may look for all of them in one go. Called on the I/O loop."""
        return

    async def confirm(self, keys: Sequence[str]) -> None:
        """Check in one round the cached copies of files that will be read, so that reading them takes no request."""
        return

    def refusal(self) -> ReadError | None:
        """The error for a read that cannot wait, while a job sits out a long pause and so holds the queue."""
        return None

    def identity(self, folder: str) -> str:
        """Equal for two paths that lead to the same folder. It may block: on the I/O loop, use `identify`."""
        return folder

    async def identify(self, folder: str) -> str:
        return self.identity(folder)

    def name(self, key: str) -> str:
        return str(self.address.at(key))

    def too_large(self, key: str, limit: int) -> TooLargeError:
        return TooLargeError(f"{self.name(key)} is larger than {format_bytes(limit)}, the limit for such a file.")
