"""Byte ranges of one version of a file, the changes made to them, and how they cover a read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import google_crc32c

from napari_ome_regions.storage.stores.store import Part

PIECE_BYTES = 2**22
"""The most that one piece holds. A piece is read and checked whole, and leaves the cache whole."""


class File(NamedTuple):
    name: bytes
    """A hash of its address, so that no address or token is written to the disk."""
    version: str
    size: int

    def span(self, part: Part | None) -> tuple[int, int]:
        return part.within(self.size) if part else (0, self.size)


@dataclass(frozen=True, eq=False)
class Piece:
    file: File
    start: int
    stop: int
    data: bytes | None = field(default=None, repr=False)
    """Until it is written."""
    number: int | None = None
    """Its row in the index and the name of its file, once it is written."""

    def touches(self, part: Part | None) -> bool:
        """The last piece also answers a read past the end."""
        start, stop = self.file.span(part)
        return self.start < stop and self.stop > min(start, self.file.size - 1)

    def split(self) -> Iterator[Piece]:
        for start in range(self.start, self.stop, PIECE_BYTES):
            data = (self.data or b"")[start - self.start : start - self.start + PIECE_BYTES]
            yield Piece(self.file, start, start + len(data), data)

    def checksum(self, data: bytes) -> bytes:
        """It covers the piece's place too, so a damaged index cannot put sound bytes in a wrong one."""
        place = google_crc32c.value(repr((*self.file, self.start, self.stop)).encode())
        return int(google_crc32c.extend(place, data)).to_bytes(4)


class Keep(NamedTuple):
    piece: Piece
    rank: float
    """Pieces of the lowest rank leave first."""
    displaces: float
    """It is kept only if pieces below this rank make enough room."""


class Use(NamedTuple):
    piece: Piece
    rank: float


class Drop(NamedTuple):
    name: bytes
    part: Part | None


Change = Keep | Use | Drop


def cover(pieces: Sequence[Piece], start: int, stop: int) -> list[tuple[int, int, Piece | None]]:
    """Consecutive spans from `start` to `stop`, each with a piece that holds it, or None for a gap."""
    spans: list[tuple[int, int, Piece | None]] = []
    ahead = sorted(pieces, key=lambda piece: piece.start, reverse=True)
    while start < stop:
        best = None
        while ahead and ahead[-1].start <= start:
            if (piece := ahead.pop()).stop > (best.stop if best else start):
                best = piece
        end = min(stop, best.stop if best else ahead[-1].start if ahead else stop)
        spans.append((start, end, best))
        start = end
    return spans
