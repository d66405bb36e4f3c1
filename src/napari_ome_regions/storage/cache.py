"""A least-recently-used cache, bounded in bytes."""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_ENTRY_BYTES = 500
"""What a key and its bookkeeping cost, so that remembering absent chunks is bounded too."""


class Cache(Generic[T]):
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def get_all(self, keys: Sequence[Hashable]) -> list[T | None]:
        """For the hundreds of chunks of one view, a good deal faster than `get` for each."""
        with self._lock:
            entries = list(map(self._entries.get, keys))
            for key in itertools.compress(keys, entries):
                self._entries.move_to_end(key)
        return [entry[0] if entry else None for entry in entries]

    def entries(self) -> list[tuple[Any, T]]:
        """Keys and values, from the one that was used longest ago."""
        with self._lock:
            return [(key, value) for key, (value, _) in self._entries.items()]

    def put(self, key: Hashable, value: T, size: int, room: int | None = None) -> None:
        """With `room`, the cache grows no further than that for this entry's sake."""
        size += _ENTRY_BYTES
        self.discard(key)
        if size <= self.limit:
            with self._lock:
                limit = self.limit if room is None else min(self.limit, max(room, self.size))
                self.size += size - self._entries.get(key, (None, 0))[1]
                self._entries[key] = value, size
                self._trim(limit)

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self.size -= self._entries.pop(key, (None, 0))[1]

    def resize(self, limit: int) -> None:
        with self._lock:
            self.limit = limit
            self._trim(limit)

    def _trim(self, limit: int) -> None:
        while self.size > limit:
            self.size -= self._entries.popitem(last=False)[1][1]
