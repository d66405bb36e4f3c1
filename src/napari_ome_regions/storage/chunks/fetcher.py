"""The queue that fills the cache of decoded chunks.

Whoever wants chunks makes a Claim. A chunk is loaded once however many claims want it, in the order of their
urgency, and is dropped from the queue (or the wire) when the last of them is released.
"""

from __future__ import annotations

import asyncio
import enum
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence

from napari_ome_regions.errors import CancelledError, CorruptDataError
from napari_ome_regions.storage.chunks.decoded import cache, compact
from napari_ome_regions.storage.chunks.source import Chunk, ChunkSource, Index
from napari_ome_regions.storage.loop import Cancel, event_loop
from napari_ome_regions.storage.stores.store import is_bulk

_GIVE_WAY_SECONDS = 0.007


class Urgency(enum.IntEnum):
    VISIBLE = 0
    BULK = 1
    """Read once and not kept, so that it does not push what the user looks at out of the cache."""
    AHEAD = 2


class Claim:
    """An interest in some chunks of one array. `done` is set when all have come, or on the first failure to fetch."""

    def __init__(self, chunks: ChunkSource, urgency: Urgency, deliver: Callable[[Index, Chunk], None] | None) -> None:
        self.chunks = chunks
        self.urgency = urgency
        self.deliver = deliver
        self.waiting: dict[Index, _Pending] = {}
        self.queue: deque[_Pending] = deque()
        self.damaged: list[Index] = []
        self.error: BaseException | None = None
        self.done = threading.Event()

    def wait(self, cancel: Cancel) -> None:
        """Block until all have been delivered, or raise. Either way the claim is released."""
        try:
            cancel.wait_for(self.done)
        finally:
            self.release()
        cancel.check()
        if self.error:
            raise self.error

    def release(self) -> None:
        _fetcher().release(self)


class _Pending:
    __slots__ = ("batch", "chunks", "claims", "index", "keep")

    def __init__(self, chunks: ChunkSource, index: Index) -> None:
        self.chunks = chunks
        self.index = index
        self.claims: list[Claim] = []
        self.keep = False
        self.batch: _Batch | None = None


class _Batch:
    def __init__(self, members: list[_Pending]) -> None:
        self.members = {pending.index: pending for pending in members}
        self.chunks = members[0].chunks
        self.slots = len(members) * self.chunks.slots
        self.task: asyncio.Task[None] | None = None

    @property
    def is_unwanted(self) -> bool:
        return bool(self.members) and not any(pending.claims for pending in self.members.values())


class _Lane:
    """The queue of one drive or server, so that a stalled one holds up no other."""

    def __init__(self) -> None:
        self.queues: list[deque[Claim]] = [deque() for _ in Urgency]
        self.running: set[_Batch] = set()
        self.busy = 0
        self.visible = 0
        self.has_released = False


class _Fetcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending: dict[tuple[str, Index], _Pending] = {}
        self._lanes: dict[object, _Lane] = {}
        self._loop = event_loop()
        self._resume = threading.Event()

    def give_way(self) -> None:
        lanes = list(self._lanes.values())
        if any(lane.running for lane in lanes) and not any(lane.visible for lane in lanes) and self._resume.is_set():
            self._resume.clear()
            self._loop.call_soon_threadsafe(self._rest)

    def _rest(self) -> None:
        self._resume.wait(_GIVE_WAY_SECONDS)
        self._resume.set()

    def _lane(self, chunks: ChunkSource) -> _Lane:
        return self._lanes.get(chunks.lane) or self._lanes.setdefault(chunks.lane, _Lane())

    def enqueue(self, claim: Claim, indexes: Sequence[Index]) -> list[tuple[Index, Chunk]]:
        """Queue the chunks, except those that have reached the cache by now, which are returned."""
        chunks, lane, arrived = claim.chunks, self._lane(claim.chunks), []
        self._resume.set()
        with self._lock:
            for index in indexes:
                key = chunks.token, index
                if (pending := self._pending.get(key)) is None:
                    if (chunk := cache.get(key)) is not None:
                        arrived.append((index, chunk))
                        continue
                    pending = self._pending[key] = _Pending(chunks, index)
                pending.claims.append(claim)
                pending.keep |= claim.urgency != Urgency.BULK
                claim.waiting[index] = pending
                if pending.batch is None:
                    claim.queue.append(pending)
            lane.queues[claim.urgency].append(claim)
            lane.visible += len(claim.waiting) * (claim.urgency == Urgency.VISIBLE)
            if not claim.waiting:
                claim.done.set()
        self._loop.call_soon_threadsafe(self._pump, lane)
        return arrived

    def release(self, claim: Claim) -> None:
        if not claim.waiting:
            return
        lane = self._lane(claim.chunks)
        with self._lock:
            claim.queue.clear()
            lane.has_released = True
            for pending in list(claim.waiting.values()):
                if claim in pending.claims:
                    pending.claims.remove(claim)
                    if not pending.claims and pending.batch is None:
                        del self._pending[claim.chunks.token, pending.index]
                self._tick_off(claim, pending.index)
            if claim.error:  # at once, so that the next read does not join a request that is bound to fail
                self._drop_unwanted(lane)
        self._loop.call_soon_threadsafe(self._pump, lane)

    def _tick_off(self, claim: Claim, index: Index) -> None:
        if claim.waiting.pop(index, None) and claim.urgency == Urgency.VISIBLE:
            self._lane(claim.chunks).visible -= 1
        if not claim.waiting:
            claim.done.set()

    def _pump(self, lane: _Lane) -> None:
        with self._lock:
            if lane.has_released:
                self._drop_unwanted(lane)
            for urgency, queue in zip(Urgency, lane.queues, strict=True):
                if urgency == Urgency.AHEAD and lane.visible:
                    break
                while members := self._take(lane, queue, urgency):
                    batch = _Batch(members)
                    for pending in members:
                        pending.batch = batch
                    lane.running.add(batch)
                    lane.busy += batch.slots
                    batch.task = self._loop.create_task(self._load(lane, batch, urgency))
                if queue:
                    break

    def _drop_unwanted(self, lane: _Lane) -> None:
        lane.has_released = False
        for batch in [batch for batch in lane.running if batch.is_unwanted]:
            self._retire(lane, batch)
            if batch.task:
                self._loop.call_soon_threadsafe(batch.task.cancel)

    def _retire(self, lane: _Lane, batch: _Batch) -> None:
        if batch in lane.running:
            lane.running.remove(batch)
            lane.busy -= batch.slots
            for index in batch.members:
                del self._pending[batch.chunks.token, index]
            batch.members = {}

    def _take(self, lane: _Lane, claims: deque[Claim], urgency: Urgency) -> list[_Pending]:
        """The next batch, if there is room. Visible claims take turns, so that layers load side by side."""
        members: list[_Pending] = []
        while claims and not members:
            chunks, queue = claims[0].chunks, claims[0].queue
            if queue and lane.busy >= _share(chunks, urgency):
                break
            while queue and len(members) < chunks.batch:
                if members and chunks.group(queue[0].index) != chunks.group(members[0].index):
                    break
                if (pending := queue.popleft()).batch is None:
                    members.append(pending)
            if not queue:
                claims.popleft()
            elif urgency == Urgency.VISIBLE:
                claims.rotate(-1)
        return members

    async def _load(self, lane: _Lane, batch: _Batch, urgency: Urgency) -> None:
        def vacate() -> None:
            with self._lock:
                lane.busy -= batch.slots * (batch in lane.running)
                batch.slots = 0
            self._pump(lane)

        is_bulk.set(urgency == Urgency.BULK)
        try:
            await batch.chunks.load(list(batch.members), functools.partial(self._settle, batch), vacate)
        except BaseException as error:
            failure = error if isinstance(error, Exception) else CancelledError("Cancelled.")
            for index in list(batch.members):
                self._settle(batch, index, failure)
        with self._lock:
            self._retire(lane, batch)
        self._pump(lane)

    def _settle(self, batch: _Batch, index: Index, outcome: Chunk | Exception) -> None:
        size = None
        if not isinstance(outcome, Exception) and (pending := batch.members.get(index)) and pending.keep:
            outcome, size = compact(outcome)
        with self._lock:
            if (pending := batch.members.pop(index, None)) is None:
                return
            key = batch.chunks.token, index
            del self._pending[key]
            if pending.keep and not isinstance(outcome, Exception):
                cache.put(key, outcome, outcome.nbytes if size is None else size)
            claims, pending.claims = pending.claims, []
        for claim in claims:
            try:
                if isinstance(outcome, Exception):
                    raise outcome
                if claim.deliver:
                    claim.deliver(index, outcome)
            except Exception as error:
                claim.error = claim.error or error
                claim.damaged.append(index)
                # One damaged chunk says nothing about the others, but a store that fails would fail them all.
                if not (isinstance(error, CorruptDataError) and claim.urgency == Urgency.VISIBLE):
                    claim.done.set()
            with self._lock:
                self._tick_off(claim, index)


def _share(chunks: ChunkSource, urgency: Urgency) -> int:
    """The slots that work of some urgency may fill. Looking ahead leaves the GUI a core and the link room."""
    if urgency == Urgency.AHEAD:
        return 1 if chunks.address.is_local else max(1, chunks.lane_slots // 4)
    return chunks.lane_slots


_fetchers: dict[int, _Fetcher] = {}


def _fetcher() -> _Fetcher:
    return _fetchers.get(os.getpid()) or _fetchers.setdefault(os.getpid(), _Fetcher())


def give_way() -> None:
    """Hold up the I/O thread for a moment, unless something visible is loading.

    It shares the interpreter with the GUI, and fetching ahead would otherwise double the time of a slice.
    """
    _fetcher().give_way()


def claim(
    chunks: ChunkSource,
    indexes: Sequence[Index],
    urgency: Urgency,
    deliver: Callable[[Index, Chunk], None] | None = None,
) -> Claim:
    """Ask for chunks. `deliver` gets those in the cache at once, and the others later on worker threads."""
    new = Claim(chunks, urgency, deliver)
    found = list(zip(indexes, cache.get_all([(chunks.token, index) for index in indexes]), strict=True))
    hits = [(index, chunk) for index, chunk in found if chunk is not None]
    if len(hits) < len(found):
        hits += _fetcher().enqueue(new, chunks.arrange([index for index, chunk in found if chunk is None]))
    else:
        new.done.set()
    if deliver:
        for index, chunk in hits:
            deliver(index, chunk)
    return new
