"""Finding values in shards with two indexes: one of minishards at the start, and for each of those one of keys."""

from __future__ import annotations

import asyncio
import functools
import struct
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.errors import CorruptDataError
from napari_ome_regions.storage.cache import Cache
from napari_ome_regions.storage.loop import Shared
from napari_ome_regions.storage.stores.store import Part, Reply, Store
from napari_ome_regions.storage.stores.threads import decoders

_PAGE_BYTES = 2**14
"""How much of a shard's index is read at once. The next place in that shard is then a round trip nearer."""
_MOST_INDEX_BYTES = 2**26
_NOTHING: NDArray[np.uint64] = np.empty((3, 0), np.uint64)

Accept = Callable[[str, Part, Reply | None, float], Awaitable[bool]]


class Scheme(Protocol):
    @property
    def index_bytes(self) -> int: ...
    def locate(self, key: int) -> tuple[str, int]:
        """The name of a shard without its suffix, and the number of a minishard."""

    def decode_index(self, data: bytes) -> NDArray[np.uint64]:
        """Rows of keys in order, starts and lengths. Raises ValueError for bytes that do not fit."""


class Minishard(NamedTuple):
    file: str
    """That of its values."""
    base: int
    """Where in the file its starts count from."""
    table: NDArray[np.uint64] = _NOTHING
    version: str | None = None

    def find(self, key: int) -> Part | None:
        at = int(self.table[0].searchsorted(np.uint64(key)))
        found, start, length = self.table[:, at].tolist() if at < self.table.shape[1] else (None, 0, 0)
        return Part(self.base + start, length) if found == key else None


class _Page(NamedTuple):
    reply: Reply | None
    file: str
    base: int


_pages: Cache[_Page] = Cache(2**25)
_minishards: Cache[Minishard] = Cache(2**27)


class Shards:
    """The shards in one folder.

    `accept(file, part, reply, asked_at)` hears of each read of a shard's index, and may have it repeated.
    """

    def __init__(self, store: Store, folder: str, scheme: Scheme, accept: Accept | None = None) -> None:
        self.store, self.folder, self.scheme, self._accept = store, folder, scheme, accept
        self._page_reads: Shared[_Page] = Shared()
        self._reads: Shared[Minishard] = Shared()

    async def minishard(self, shard: str, number: int, *, fresh: bool = False) -> Minishard:
        """It is empty if the shard is not stored."""
        if not fresh and (known := _minishards.get((self.store.token, self.folder, shard, number))):
            return known
        await asyncio.sleep(0)  # so that a request which all have just left is dropped, and its failure not shared
        try:
            return await self._look_up(shard, number, fresh=fresh)
        except CorruptDataError:  # it may have been a copy of a bad reply, which is forgotten now
            return await self._look_up(shard, number, fresh=True)

    async def is_unchanged(self, shard: str, number: int, before: Minishard) -> bool:
        now = await self.minishard(shard, number, fresh=True)
        return np.array_equal(now.table, before.table)

    async def _look_up(self, shard: str, number: int, *, fresh: bool) -> Minishard:
        page = await self._page(shard, number, fresh=fresh)
        share = self._reads.get_fresh if fresh else self._reads.get
        return await share((shard, number), functools.partial(self._read, shard, number, page))

    async def _read(self, shard: str, number: int, page: _Page) -> Minishard:
        at = 16 * number % _PAGE_BYTES
        minishard = Minishard(page.file, page.base)
        if page.reply and (span := struct.unpack_from("<QQ", page.reply.data, at))[0] != span[1]:
            if not span[0] < span[1] <= min(span[0] + _MOST_INDEX_BYTES, 2**60):
                raise self._damage(page.file, "it has an impossible entry")
            reply = await self.store.get(page.file, part := Part(page.base + span[0], span[1] - span[0]))
            if not (reply and reply.version and reply.version == page.reply.version):
                # Without matching versions, only a second look at the first index shows that the two belong together.
                again = (await self._page(shard, number, fresh=True)).reply
                if again is None or again.data != page.reply.data:
                    raise CorruptDataError(
                        f"The shard {self.store.name(page.file)} changed while it was read. Try again."
                    )
            if reply is None or len(reply.data) < part.length:
                raise self._damage(page.file, "it points past the end of the file")
            try:
                table = await decoders.run(self.scheme.decode_index, reply.data)
            except ValueError as error:
                raise self._damage(page.file, str(error)) from None
            minishard = Minishard(page.file, page.base, table, reply.version)
        _minishards.put((self.store.token, self.folder, shard, number), minishard, minishard.table.nbytes)
        return minishard

    async def _page(self, shard: str, number: int, *, fresh: bool) -> _Page:
        """The part of a shard's index that has the entry of a minishard."""
        start = 16 * number // _PAGE_BYTES * _PAGE_BYTES
        if not fresh and (known := _pages.get((self.store.token, self.folder, shard, start))):
            return known
        share = self._page_reads.get_fresh if fresh else self._page_reads.get
        return await share((shard, start), functools.partial(self._read_page, shard, start))

    async def _read_page(self, shard: str, start: int) -> _Page:
        part = Part(start, min(_PAGE_BYTES, self.scheme.index_bytes - start))
        asked_at, page = time.monotonic(), await self._look_for(f"{self.folder}/{shard}", part)
        if page.reply and len(page.reply.data) < part.length:
            raise self._damage(page.file, "it is cut short")
        if self._accept and not await self._accept(page.file, part, page.reply, asked_at):
            return await self._read_page(shard, start)
        _pages.put((self.store.token, self.folder, shard, start), page, part.length)
        return page

    async def _look_for(self, stem: str, part: Part) -> _Page:
        """Early datasets have a shard's index and the rest in two files."""
        reply = await self.store.get(f"{stem}.shard", part)
        if reply is None and (apart := await self.store.get(f"{stem}.index", part)):
            return _Page(apart, f"{stem}.data", 0)
        return _Page(reply, f"{stem}.shard", self.scheme.index_bytes)

    def _damage(self, file: str, cause: str) -> CorruptDataError:
        self.store.forget(file)
        return CorruptDataError(f"The index of the shard {self.store.name(file)} is damaged: {cause}.")
