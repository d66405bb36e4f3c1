"""The disk cache as the I/O loop sees it. It never blocks or fails: whatever goes wrong is a miss."""

from __future__ import annotations

import asyncio
import atexit
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from napari_ome_regions.storage.loop import THREADS
from napari_ome_regions.storage.stores.disk.folder import Folder
from napari_ome_regions.storage.stores.disk.pieces import Change, Drop, Keep, Piece
from napari_ome_regions.storage.stores.store import Part
from napari_ome_regions.storage.stores.threads import Threads

T = TypeVar("T")

PATIENCE_SECONDS = 5.0
"""A disk that answers nothing for this long is left alone until it does."""
_GATHER_SECONDS = 0.1
_BATCH_BYTES = 2**26
_UNWRITTEN_BYTES = 2**28
"""With this much waiting for a slow disk, more is not kept."""
_EXIT_SECONDS = 5

_log = logging.getLogger("napari_ome_regions")


class DiskCache:
    def __init__(self, parent: Path) -> None:
        self._folder = Folder(parent)
        self._threads = Threads("cache", THREADS)
        self._answers = 0
        self._silent_at: int | None = None
        self._lookups: list[tuple[bytes, Part | None]] = []
        self._lookup: asyncio.Task[list[list[Piece]] | None] | None = None
        self._turn = asyncio.Lock()
        self._lock = threading.Lock()
        self._changes: deque[Change] = deque()
        self._unwritten: dict[bytes, list[Change]] = {}
        self._unwritten_bytes = 0
        self._writer: threading.Thread | None = None

    async def find(self, name: bytes, part: Part | None) -> list[Piece]:
        """The pieces that touch `part`, all of one version. Those of a whole view are looked up in one go."""
        with self._lock:
            unwritten = list(self._unwritten.get(name, ()))
        if self._lookup is None:
            self._lookup = asyncio.create_task(self._look_up())
        number = len(self._lookups)
        self._lookups.append((name, part))
        found = await asyncio.shield(self._lookup)
        pieces = found[number] if found else []
        for change in unwritten:
            if isinstance(change, Drop):
                pieces = [piece for piece in pieces if not piece.touches(change.part)]
            elif isinstance(change, Keep):
                if pieces and pieces[0].file != change.piece.file:
                    pieces = []
                if change.piece.touches(part):
                    pieces.append(change.piece)
        return pieces

    async def _look_up(self) -> list[list[Piece]] | None:
        async with self._turn:  # those that come meanwhile share the next lookup
            reads, self._lookups, self._lookup = self._lookups, [], None
            return await self._ask(self._folder.find, reads)

    async def read(self, pieces: Sequence[Piece]) -> dict[Piece, bytes] | None:
        """None if any is damaged or gone."""
        found = await self._ask(lambda: {piece: piece.data or self._folder.read(piece) for piece in pieces})
        for piece, data in (found or {}).items():
            if data is None:
                self.change(Drop(piece.file.name, Part(piece.start, piece.stop - piece.start)))
        sound = {piece: data for piece, data in (found or {}).items() if data}
        return sound if sound.keys() == set(pieces) else None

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
            if self._unwritten_bytes > _UNWRITTEN_BYTES and not isinstance(change, Drop):
                return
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
        if 0 < self._unwritten_bytes < _BATCH_BYTES:
            time.sleep(_GATHER_SECONDS)  # a transaction costs as much as several chunks
        batch, size = [], 0
        with self._lock:
            while self._changes and size < _BATCH_BYTES:
                batch.append(self._changes.popleft())
                size += _weight(batch[-1])
            if not batch:
                self._writer = None
        return batch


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
