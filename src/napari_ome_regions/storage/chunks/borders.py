"""Chunks that straddle the blocks of a bulk job, kept from one block to the next.

Output chunks rarely line up with the source's. Without this, a misaligned region would be read two to eight times
over.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import threading
from collections import OrderedDict
from collections.abc import Hashable
from pathlib import Path

import numpy as np

from napari_ome_regions.storage.chunks.decoded import compact
from napari_ome_regions.storage.chunks.source import Chunk

MEMORY_BYTES = 2**27


class BorderChunks:
    """In memory while they fit, and then in `folder`. Without a folder, all stay in memory.

    A local chunk is about as cheap to read again as to put there, so up to `may_forget` bytes of those are
    forgotten instead.
    """

    def __init__(self, folder: Path | None, may_forget: float = 0) -> None:
        self._folder, self._may_forget = folder, may_forget
        self._lock = threading.Lock()
        self._memory: OrderedDict[Hashable, tuple[Chunk, float]] = OrderedDict()
        """The longest unused first, each with what it costs to read again."""
        self._size = 0
        self._uniform: dict[Hashable, Chunk] = {}
        self._files: dict[Hashable, Path] = {}
        self._numbers = itertools.count()

    def get(self, key: Hashable) -> Chunk | None:
        with self._lock:
            if key in self._memory:
                self._memory.move_to_end(key)
                return self._memory[key][0]
            if (path := self._files.get(key)) is None:
                return self._uniform.get(key)
        try:
            return np.asarray(np.load(path))
        except FileNotFoundError:  # its last user was faster
            return None

    def _has(self, key: Hashable) -> bool:
        return key in self._memory or key in self._files or key in self._uniform

    def keep(self, key: Hashable, chunk: Chunk, *, is_local: bool) -> None:
        if self._has(key):
            return
        cost = chunk.nbytes if is_local else math.inf
        chunk, size = compact(chunk)
        with self._lock:
            if not size:
                self._uniform[key] = chunk
            elif not self._has(key):
                self._memory[key] = chunk, cost
                self._size += chunk.nbytes
            while self._folder and self._size > MEMORY_BYTES:
                self._evict(self._folder)

    def _evict(self, folder: Path) -> None:
        key, (chunk, cost) = self._memory.popitem(last=False)
        self._size -= chunk.nbytes
        if cost <= self._may_forget:
            self._may_forget -= cost
        else:
            path = folder / f"{next(self._numbers)}.npy"
            np.save(path, chunk)
            self._files[key] = path

    def drop(self, key: Hashable) -> None:
        with self._lock:
            if key in self._memory:
                self._size -= self._memory.pop(key)[0].nbytes
            self._uniform.pop(key, None)
            path = self._files.pop(key, None)
        if path:
            with contextlib.suppress(OSError):  # on Windows, while another block reads it
                path.unlink()
