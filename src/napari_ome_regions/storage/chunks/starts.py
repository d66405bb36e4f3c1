"""How much of a chunk's file to ask for, where a plane needs only its start."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Hashable
from typing import Protocol, runtime_checkable

from napari_ome_regions.storage.cache import Cache
from napari_ome_regions.storage.chunks.link import Link
from napari_ome_regions.storage.chunks.source import Chunk, Index, Want

_MARGIN = 0.02
"""Of the file. The parts of a chunk do not compress equally well, and asking again costs a round trip."""
_LEAST_BYTES = 2**15
_LEAST_LOCAL_SAVING = 2**16
_LEAST_SAVED_SECONDS = 0.0006
"""What stopping early must save on the link, to be worth a second request and a second decoding."""
_GROWTH = (1 / 8, 1 / 4)
"""The least share of the file that the second and third piece add. The fourth is the rest."""

_SAMPLE = 32

_latest_of_family: Cache[StoredSizes] = Cache(2**20)


@runtime_checkable
class StreamedEncoding(Protocol):
    """An Encoding in which the start of a chunk may be decoded without the rest."""

    @property
    def depth_axis(self) -> int | None: ...
    def share_for(self, depth: int) -> float:
        """The share of a chunk that must be decoded to get its first `depth` planes."""

    def decode_start(self, data: bytes | memoryview, size: int, index: Index) -> Chunk | None:
        """The whole planes in `data`, which is the start of `size` bytes. None if no start of it would be of use.

        Raises ValueError if it is damaged.
        """


class StoredSizes:
    """The stored sizes of an array's latest chunks. Until one has come, another level of its `family` stands in."""

    def __init__(self, chunk_bytes: int, family: Hashable) -> None:
        self._chunk_bytes, self._family = chunk_bytes, family
        self._ratios: deque[float] = deque(maxlen=_SAMPLE)
        self._count = 0
        self._summary: tuple[float, float] | None = None

    def note(self, size: int) -> None:
        """0 for a chunk that is absent."""
        self._ratios.append(min(size / self._chunk_bytes, 2))
        self._count += 1
        if self._count <= _SAMPLE or not self._count % 8:  # sorting for each would be felt with light chunks
            ratios = sorted(self._ratios.copy())
            stored = [ratio for ratio in ratios if ratio] or [1]
            self._summary = sum(ratios) / len(ratios), stored[len(stored) * 9 // 10]
            _latest_of_family.put(self._family, self, 2**10)

    def _known(self) -> tuple[float, float] | None:
        return self._summary or (_latest_of_family.get(self._family) or self)._summary

    @property
    def are_known(self) -> bool:
        return self._known() is not None

    @property
    def mean(self) -> float:
        return self._chunk_bytes * (self._known() or (1, 1))[0]

    @property
    def large(self) -> float:
        """What nine in ten stored chunks stay within."""
        return self._chunk_bytes * (self._known() or (1, 1))[1]


def is_worth_cutting(size: float) -> bool:
    return size >= 2 * _LEAST_BYTES


def stop_for(want: Want, share: float, size: float, link: Link | None) -> int | None:
    """Where to stop in a file of about `size` bytes, for `share` of its chunk. None is at its end."""
    stop = max(size * (share + _MARGIN), _LEAST_BYTES)
    if want.start:
        # Each piece is decoded from the start, so someone who scrolls on gets few and growing ones.
        if link is None or want.start.pieces > len(_GROWTH):
            return None
        stop = max(stop, len(want.start.data) + size * _GROWTH[want.start.pieces - 1])
    least_saving = _LEAST_LOCAL_SAVING if link is None else max(_LEAST_BYTES, link.rate * _LEAST_SAVED_SECONDS)
    return math.ceil(stop) if size - stop >= least_saving else None
