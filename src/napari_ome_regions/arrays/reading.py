"""What is asked of one read, and what comes of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.storage.chunks.borders import BorderChunks
from napari_ome_regions.storage.chunks.fetcher import Urgency
from napari_ome_regions.storage.loop import Cancel


@dataclass(frozen=True)
class ReadOptions:
    urgency: Urgency = Urgency.BULK
    cancel: Cancel = field(default_factory=Cancel)
    on_chunk: Callable[[int, bool], object] | None = None
    """Called from worker threads for each chunk that is done: its decoded size, and whether it is stored."""
    borders: BorderChunks | None = None
    """Shared by reads that go through an array block by block, in C order."""


@dataclass(frozen=True)
class ReadResult:
    block: Block
    nothing_stored: bool
    """Whether every chunk behind it was absent, so that it is all fill value."""


def nothing_stored(name: str) -> str:
    return f"No data is stored for {name} here, at this level."
