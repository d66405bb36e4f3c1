"""Chunks that straddle the blocks of a bulk job, kept from one block to the next so that they are fetched once.

Output chunks rarely line up with the source's. Without this, a misaligned region would be downloaded two to
three times over.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Hashable
from pathlib import Path

import numpy as np

from napari_ome_regions.storage.cache import Cache
from napari_ome_regions.storage.chunks.decoded import compact
from napari_ome_regions.storage.chunks.source import Chunk

_MEMORY_BYTES = 2**27


class BorderChunks:
    """In memory while they fit. Downloaded chunks go on into `folder`; local ones are cheap to read again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._memory: Cache[Chunk] = Cache(_MEMORY_BYTES)
        self._files: dict[Hashable, Path] = {}
        self._numbers = itertools.count()

    def get(self, key: Hashable) -> Chunk | None:
        if (chunk := self._memory.get(key)) is not None or (path := self._files.get(key)) is None:
            return chunk
        try:
            return np.asarray(np.load(path))
        except FileNotFoundError:  # its last user was faster
            return None

    def keep(self, key: Hashable, chunk: Chunk, *, is_local: bool) -> None:
        if key in self._files or self._memory.get(key) is not None:
            return
        chunk, size = compact(chunk)
        if is_local or self._memory.size + 2 * size < _MEMORY_BYTES:
            self._memory.put(key, chunk, size)
        else:
            path = self._folder / f"{next(self._numbers)}.npy"
            np.save(path, chunk)
            self._files[key] = path

    def drop(self, key: Hashable) -> None:
        self._memory.discard(key)
        if path := self._files.pop(key, None):
            with contextlib.suppress(OSError):  # on Windows, while another block reads it
                path.unlink()
