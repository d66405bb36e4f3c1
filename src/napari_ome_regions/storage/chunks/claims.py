"""An interest in some chunks, and the chunks that are on their way."""

from __future__ import annotations

import enum
import threading
from collections import deque
from collections.abc import Callable

from napari_ome_regions.storage.chunks.source import ChunkSource, ChunkStart, Held, Index
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.storage.rest import rest

Deliver = Callable[[Index, Held], None]


class Urgency(enum.IntEnum):
    VISIBLE = 0
    """On the screen: in the order given, and of a plane only as much of each chunk as it needs."""
    BESIDE = 1
    """On a side canvas: like VISIBLE, once all that is VISIBLE has come."""
    PLANE = 2
    """A script's plane. Its chunks come whole, so that their checksums count, and are kept for the next plane."""
    PATCH = 3
    """A script's small box. Kept too, but in less room, as every worker of a data loader has a cache."""
    BULK = 4
    """Read once and not kept, so that it does not push what the user looks at out of the cache."""
    AHEAD = 5

    @property
    def is_on_screen(self) -> bool:
        return self <= Urgency.BESIDE


class Claim:
    """An interest in some chunks of one array. `done` is set when all have come, or on the first failure to fetch."""

    def __init__(
        self,
        chunks: ChunkSource,
        urgency: Urgency,
        deliver: Deliver | None,
        depth: int | None,
        release: Callable[[Claim], None],
    ) -> None:
        self.chunks = chunks
        self.urgency = urgency
        self.deliver = deliver
        self.depth = depth
        """How many planes of each chunk will do. None asks for whole chunks."""
        self.waiting: dict[Index, Pending] = {}
        self.queue: deque[Pending] = deque()
        self.is_announced = self.is_prepared = False
        self.damaged: list[Index] = []
        self.error: BaseException | None = None
        self.done = threading.Event()
        self._release = release

    def wait(self, cancel: Cancel) -> None:
        """Block until all have been delivered, or raise. Either way the claim is released."""
        if not self.done.is_set():
            rest.end()
        try:
            cancel.wait_for(self.done)
        finally:
            self.release()
        cancel.check()
        if self.error:
            raise self.error

    def release(self) -> None:
        if self.waiting:
            self._release(self)


class Pending:
    """A chunk that is queued or being loaded."""

    __slots__ = ("claims", "index", "is_loading", "kept_for", "start")

    def __init__(self, index: Index, start: ChunkStart | None) -> None:
        self.index = index
        self.start = start
        self.claims: tuple[Claim, ...] = ()
        """A tuple, so that the chunks of one claim share it: what lives for a while brings on a full collection."""
        self.kept_for = None if start is None else Urgency.VISIBLE
        """For whose sake it goes into the cache. PATCH only if for nobody else's."""
        self.is_loading = False

    def join(self, claims: tuple[Claim]) -> None:
        self.claims += claims
        if claims[0].urgency != Urgency.BULK and self.kept_for in (None, Urgency.PATCH):
            self.kept_for = claims[0].urgency

    def leave(self, claim: Claim) -> None:
        self.claims = tuple(other for other in self.claims if other is not claim)
