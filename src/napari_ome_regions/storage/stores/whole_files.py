"""Files from servers that ignore Range, kept so that a shard is not downloaded once per chunk."""

from __future__ import annotations

import tempfile
import threading
import weakref

from napari_ome_regions.storage.cache import Cache
from napari_ome_regions.storage.stores.store import Part, Reply

_SPOOL_BYTES = 2**24


class WholeFile:
    """On disk if large, so making and cutting one may block."""

    def __init__(self, data: bytes, version: str) -> None:
        self._file = tempfile.SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._size, self._version = self._file.write(data), version
        self._lock = threading.Lock()
        self.weight = min(self._size, _SPOOL_BYTES)

    def cut(self, part: Part) -> Reply:
        start, stop = part.within(self._size)
        with self._lock:
            self._file.seek(start)
            return Reply(self._file.read(stop - start), self._version, self._size)


whole_files: Cache[WholeFile] = Cache(16 * _SPOOL_BYTES)
