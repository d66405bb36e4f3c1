"""The disk cache as the I/O loop sees it. It never blocks or fails: whatever goes wrong is a miss."""

from __future__ import annotations

import asyncio
import atexit
import logging
import os
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from napari_ome_regions.storage.loop import THREADS
from napari_ome_regions.storage.rest import rest
from napari_ome_regions.storage.stores.disk.folder import Folder
from napari_ome_regions.storage.stores.disk.pieces import Change, Drop, Keep, Piece
from napari_ome_regions.storage.stores.store import Part
from napari_ome_regions.storage.stores.threads import Threads

T = TypeVar("T")

PATIENCE_SECONDS = 5.0
"""A disk that answers nothing for this long is left alone until it does."""
_GATHER_SECONDS, _PUT_OFF_SECONDS = 0.05, 1
_BATCH_BYTES, _BATCH_CHANGES = 2**24, 200
_UNWRITTEN_BYTES = 2**27
"""With this much waiting for a slow disk, more is not kept. It is memory beyond the limit for decoded chunks."""
_EXIT_SECONDS = 5
_RECENT_SECONDS = 2
"""How long a lookup holds. What other processes store meanwhile is downloaded again, and what they remove is a miss."""

_log = logging.getLogger("napari_ome_regions")


class _Search(NamedTuple):
    """One lookup of many names."""

    task: asyncio.Task[dict[bytes, list[Piece]] | None]
    started: float

    @property
    def is_recent(self) -> bool:
        return time.monotonic() - self.started < _RECENT_SECONDS


class DiskCache:
    def __init__(self, parent: Path) -> None:
        self._folder = Folder(parent)
        self._threads = Threads("cache", THREADS)
        self._answers = 0
        self._silent_at: int | None = None
        self._lookups: list[tuple[bytes, Part | None]] = []
        self._search: _Search | None = None
        self._expected: OrderedDict[bytes, _Search] = OrderedDict()
        self._turn = asyncio.Lock()
        self._lock = threading.Lock()
        self._changes: deque[Change] = deque()
        self._unwritten: dict[bytes, list[Change]] = {}
        self._unwritten_bytes = 0
        self._queued_since = 0.0
        self._writer: threading.Thread | None = None

    def expect(self, names: Iterable[bytes]) -> None:
        """Look for files in one go, before their reads come one by one. Each lookup is a wait for a busy thread."""
        with self._lock:
            while self._expected and not next(iter(self._expected.values())).is_recent:
                self._expected.popitem(last=False)
            for name in names:
                if name not in self._expected and name not in self._unwritten:
                    self._expected[name] = self._search_for(name, None)

    async def find(self, name: bytes, part: Part | None) -> list[Piece]:
        """The pieces that touch `part`, all of one version. Those asked for together are looked up in one go."""
        with self._lock:
            unwritten = list(self._unwritten.get(name, ()))
            search = self._expected.get(name)
        if search is None or not search.is_recent:
            search = self._search_for(name, part)
        if not search.task.done():
            await asyncio.shield(search.task)
        found = search.task.result()
        pieces = [piece for piece in found.get(name, ()) if piece.touches(part)] if found else []
        for change in unwritten:
            if isinstance(change, Drop):
                pieces = [piece for piece in pieces if not piece.touches(change.part)]
            elif isinstance(change, Keep):
                if pieces and pieces[0].file != change.piece.file:
                    pieces = []
                if change.piece.touches(part):
                    pieces.append(change.piece)
        return pieces

    def _search_for(self, name: bytes, part: Part | None) -> _Search:
        if self._search is None:
            self._search = _Search(asyncio.create_task(self._look_up()), time.monotonic())
        self._lookups.append((name, part))
        return self._search

    async def _look_up(self) -> dict[bytes, list[Piece]] | None:
        async with self._turn:  # those that come meanwhile share the next lookup
            reads, self._lookups, self._search = self._lookups, [], None
            return await self._ask(self._folder.find, reads)

    async def read(self, pieces: Sequence[Piece]) -> dict[Piece, bytes] | None:
        """None if any is damaged or gone."""
        found = await self._ask(self._read, pieces)
        for piece, data in (found or {}).items():
            if data is None:
                self.change(Drop(piece.file.name, Part(piece.start, piece.stop - piece.start)))
        sound = {piece: data for piece, data in (found or {}).items() if data}
        return sound if sound.keys() == set(pieces) else None

    def _read(self, pieces: Sequence[Piece]) -> dict[Piece, bytes | None]:
        return {piece: piece.data or self._folder.read(piece) for piece in pieces}

    async def _ask(self, work: Callable[..., T], *arguments: Any) -> T | None:
        def answer() -> T | None:
            try:
                return work(*arguments)
            except Exception as error:  # a damaged index can hold anything
                _log.debug("The disk cache in %s was not read: %s", self._folder.path, error)
                return None
            finally:
                self._answers += 1

        if (before := self._answers) == self._silent_at:
            return None
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await self._threads.run(answer)
        except TimeoutError:
            self._silent_at = before
            return None

    def change(self, change: Change) -> None:
        """Returns at once, on any thread. `find` sees the change from now on."""
        with self._lock:
            self._expected.pop(_name(change), None)
            if self._unwritten_bytes > _UNWRITTEN_BYTES and not isinstance(change, Drop):
                return
            if not self._changes:
                self._queued_since = time.monotonic()
            self._changes.append(change)
            self._unwritten.setdefault(_name(change), []).append(change)
            self._unwritten_bytes += _weight(change)
            if self._writer is None:
                self._writer = threading.Thread(target=self._write, name="ome-regions-cache", daemon=True)
                self._writer.start()

    def flush(self, seconds: float) -> None:
        if writer := self._writer:
            writer.join(seconds)

    def _write(self) -> None:
        while batch := self._next_batch():
            try:
                self._folder.apply(batch)
                done = batch
            except Exception as error:
                _log.debug("The disk cache in %s was not written: %s", self._folder.path, error)
                # What could not be dropped has to stay hidden.
                done = [change for change in batch if not isinstance(change, Drop)]
            with self._lock:
                self._unwritten_bytes -= sum(map(_weight, batch))
                for change in done:
                    self._unwritten[name := _name(change)].remove(change)
                    if not self._unwritten[name]:
                        del self._unwritten[name]

    def _next_batch(self) -> list[Change]:
        # A transaction costs as much as several chunks, and a view that is still arriving needs the CPU.
        if 0 < len(self._changes) < _BATCH_CHANGES and self._unwritten_bytes < _BATCH_BYTES:
            time.sleep(_GATHER_SECONDS)
        while self._can_be_put_off():
            time.sleep(_GATHER_SECONDS)
        batch: list[Change] = []
        size = 0
        with self._lock:
            while self._changes and size < _BATCH_BYTES and len(batch) < _BATCH_CHANGES:
                batch.append(self._changes.popleft())
                size += _weight(batch[-1])
            if not batch:
                self._writer = None
        return batch

    def _can_be_put_off(self) -> bool:
        is_recent = time.monotonic() - self._queued_since < _PUT_OFF_SECONDS
        return bool(rest.awaited) and is_recent and 0 < self._unwritten_bytes < _UNWRITTEN_BYTES / 2


def _name(change: Change) -> bytes:
    return change.name if isinstance(change, Drop) else change.piece.file.name


def _weight(change: Change) -> int:
    return 1000 + (len(change.piece.data or b"") if isinstance(change, Keep) else 0)


_caches: dict[tuple[int, Path], DiskCache] = {}  # by process: a forked child has none of its parent's threads


def disk_cache(parent: Path) -> DiskCache:
    key = os.getpid(), parent
    return _caches.get(key) or _caches.setdefault(key, DiskCache(parent))


@atexit.register
def flush(seconds: float = _EXIT_SECONDS) -> None:
    """Wait until what this process has fetched is on the disk."""
    for (process, _), cache in _caches.copy().items():
        if process == os.getpid():
            cache.flush(seconds)
