"""One opening's files in the disk cache: each is confirmed once, and only what is missing is fetched."""

from __future__ import annotations

import asyncio
import functools
import hashlib
import math
import time
from collections.abc import Sequence
from typing import Protocol

from napari_ome_regions.storage.cache import Cache
from napari_ome_regions.storage.loop import Shared, gather, map_bounded
from napari_ome_regions.storage.stores.disk import settings
from napari_ome_regions.storage.stores.disk.cache import disk_cache
from napari_ome_regions.storage.stores.disk.pieces import Drop, File, Keep, Piece, Use, cover
from napari_ome_regions.storage.stores.store import Part, Reply, enough_share, is_bulk, is_document

_BULK_SECONDS = 7 * 24 * 3600
"""What a job reads ranks as if it had been browsed this long ago."""
_MOST_GAPS = 8

_State = tuple[str, int]
"""A file's version and size, as a plain tuple, which the garbage collector does not track."""
_NOT_KEPT: _State = "", 0


class Server(Protocol):
    @property
    def is_private(self) -> bool: ...
    def location(self, key: str) -> str: ...
    async def fetch(self, key: str, part: Part | None, limit: int) -> Reply | None:
        """It tells `CachedFiles.note` of each answer."""

    async def is_current(self, key: str, version: str, size: int) -> bool: ...


class CachedFiles:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._parent = settings.cache_folder()
        self._opened = time.time()
        self._current: Cache[_State] = Cache(2**26)
        """What the server last said of each key in this opening."""
        self._checks: Shared[None] = Shared()
        self._confirming: set[str] = set()

    async def get(self, key: str, part: Part | None, limit: int) -> Reply | None:
        if self._takes(key):
            pieces = await disk_cache(self._parent).find(self._name(key), part)
            if pieces and (reply := await self._assemble(key, part, pieces, limit)):
                return reply
        return await self._server.fetch(key, part, limit)

    def expect(self, keys: Sequence[str]) -> None:
        if keys and self._takes(keys[0]):
            disk_cache(self._parent).expect(map(self._name, keys))

    async def confirm(self, keys: Sequence[str], at_once: int) -> None:
        """A drag asks this for much the same files at every frame, so only those that are held cost a task, once."""
        keys = [key for key in keys if key not in self._confirming and self._current.get(key) is None]
        if not keys or not self._takes(keys[0]):
            return
        self._confirming.update(keys)
        try:
            self.expect(keys)
            cache = disk_cache(self._parent)
            held = [(key, pieces[0].file) for key in keys if (pieces := await cache.find(self._name(key), None))]
            await map_bounded(self._confirm_or_discard, held, at_once)
        finally:
            self._confirming.difference_update(keys)

    async def _confirm_or_discard(self, held: tuple[str, File]) -> None:
        if not await self._confirm(*held):
            self._discard(*held)

    def note(self, key: str, start: int, reply: Reply | None) -> None:
        """Keep what the server sent from `start` on. None stands for any answer that may not be kept."""
        if not self._takes(key):
            return
        if reply is None or not reply.version or not reply.size:
            self._current.put(key, _NOT_KEPT, 0)
            return
        file = File(self._name(key), reply.version, reply.size)
        self._current.put(key, _state(file), 0)
        # A job leaves its own pieces alone, so that a second try finds its start and not its end.
        displaces = self._opened - _BULK_SECONDS if is_bulk.get() else math.inf
        piece = Piece(file, start, start + len(reply.data), reply.data)
        disk_cache(self._parent).change(Keep(piece, _rank(), displaces))

    def recheck(self, key: str) -> None:
        self._current.discard(key)

    def forget(self, key: str, part: Part | None = None) -> None:
        self.recheck(key)
        if self._takes(key):
            disk_cache(self._parent).change(Drop(self._name(key), part))

    def _takes(self, key: str) -> bool:
        is_allowed = not self._server.is_private or settings.takes_private()
        return is_allowed and not is_document(key) and settings.chosen_limit() != 0

    def _name(self, key: str) -> bytes:
        return hashlib.sha256(self._server.location(key).encode(errors="backslashreplace")).digest()[:16]

    async def _assemble(self, key: str, part: Part | None, pieces: Sequence[Piece], limit: int) -> Reply | None:
        """None if the pieces turn out to be of no use."""
        cache, file = disk_cache(self._parent), pieces[0].file
        start, stop = file.span(part)
        if stop - start > limit:
            return None
        if self._current.get(key) not in (None, _state(file)):
            self._discard(key, file)
            return None
        spans = cover(pieces, start, stop)
        first_gap = next((first for first, _, piece in spans if piece is None), stop)
        is_short = start == 0 and enough_share.get() * file.size <= first_gap < stop
        spans = cover(pieces, 0, first_gap) if is_short else _with_few_gaps(spans)
        held = [piece for _, _, piece in spans if piece] or pieces[:1]
        gaps = [Part(first, end - first) for first, end, piece in spans if piece is None]
        if not gaps and self._current.get(key) == _state(file):
            stored, filled = await cache.read(held), []
        else:  # the reply for a gap confirms the version, so either way it takes one round of requests
            reading = asyncio.ensure_future(cache.read(held))
            try:
                if (fetched := await self._fill(key, file, gaps, limit)) is None:
                    self._discard(key, file)
                    return None
                stored, filled = await reading, fetched
            finally:
                reading.cancel()
        if not stored:
            return None
        for piece in held:
            if piece.number:
                cache.change(Use(piece, _rank()))
        return Reply(_joined(spans, stored, filled), file.version, file.size, is_short)

    async def _fill(self, key: str, file: File, gaps: Sequence[Part], limit: int) -> list[bytes] | None:
        """The bytes of each gap. None if the server no longer has that file."""
        if not gaps:
            return [] if await self._confirm(key, file) else None
        filled = []
        for gap, reply in zip(gaps, await gather(self._server.fetch(key, gap, limit) for gap in gaps), strict=True):
            if reply is None or (reply.version, reply.size, len(reply.data)) != (file.version, file.size, gap.length):
                return None
            filled.append(reply.data)
        return filled

    def _discard(self, key: str, outdated: File) -> None:
        # A newer version that is being kept replaces it anyway.
        if self._current.get(key) in (None, _NOT_KEPT, _state(outdated)):
            disk_cache(self._parent).change(Drop(outdated.name, None))

    async def _confirm(self, key: str, file: File) -> bool:
        if self._current.get(key) is None:
            await self._checks.get(file, functools.partial(self._check, key, file))
        return self._current.get(key) == _state(file)

    async def _check(self, key: str, file: File) -> None:
        """The answer is noted here, since a read that comes before the others have heard it would ask again."""
        if await self._server.is_current(key, file.version, file.size) and self._current.get(key) is None:
            self._current.put(key, _state(file), 0)


def _state(file: File) -> _State:
    return file.version, file.size


def _joined(spans: list[tuple[int, int, Piece | None]], stored: dict[Piece, bytes], filled: list[bytes]) -> bytes:
    gaps = iter(filled)
    return b"".join(stored[p][first - p.start : end - p.start] if p else next(gaps) for first, end, p in spans)


def _rank() -> float:
    return time.time() - _BULK_SECONDS if is_bulk.get() else time.time()


def _with_few_gaps(spans: list[tuple[int, int, Piece | None]]) -> list[tuple[int, int, Piece | None]]:
    """Past a few gaps, one request for all of them is cheaper than a request for each."""
    gaps = [number for number, span in enumerate(spans) if span[2] is None]
    if len(gaps) <= _MOST_GAPS:
        return spans
    return [*spans[: gaps[0]], (spans[gaps[0]][0], spans[gaps[-1]][1], None), *spans[gaps[-1] + 1 :]]
