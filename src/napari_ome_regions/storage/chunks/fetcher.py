"""The queue that fills the cache of decoded chunks.

Whoever wants chunks makes a Claim. A chunk is loaded once however many claims want it, in the order of their
urgency, and is dropped from the queue (or the wire) when the last of them is released. Where only the start of a
chunk has come, it is queued again for the claims that need more.
"""

from __future__ import annotations

import functools
import math
import os
import threading
from collections.abc import Hashable, Sequence

from napari_ome_regions.errors import CancelledError, CorruptDataError
from napari_ome_regions.storage.chunks.claims import Claim, Deliver, Pending, Urgency
from napari_ome_regions.storage.chunks.decoded import cache, for_cache, patch_bytes
from napari_ome_regions.storage.chunks.lanes import Batch, Lane
from napari_ome_regions.storage.chunks.link import link_of
from napari_ome_regions.storage.chunks.source import Chunk, ChunkSource, ChunkStart, Held, Index, down_to
from napari_ome_regions.storage.loop import event_loop
from napari_ome_regions.storage.rest import rest
from napari_ome_regions.storage.stores.store import is_bulk

__all__ = ["Claim", "Urgency", "claim", "give_way", "pause"]


class _Fetcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending: dict[tuple[str, Index], Pending] = {}
        self._lanes: dict[Hashable, Lane] = {}
        self._loop = event_loop()

    def give_way(self) -> None:
        if not rest.awaited:
            self.pause()

    def pause(self) -> None:
        if rest.begin() and any(lane.running or lane.claims for lane in list(self._lanes.values())):
            self._loop.call_soon_threadsafe(rest.take)

    def _lane(self, chunks: ChunkSource) -> Lane:
        return self._lanes.get(chunks.lane) or self._lanes.setdefault(chunks.lane, Lane(link_of(chunks.lane)))

    def enqueue(self, claim: Claim, indexes: Sequence[Index]) -> list[tuple[Index, Held]]:
        """Queue the chunks, except those that have reached the cache by now, which are returned."""
        chunks, lane, arrived = claim.chunks, self._lane(claim.chunks), []
        alone = (claim,)
        with self._lock:
            for index in dict.fromkeys(indexes):
                key = chunks.token, index
                held = cache.get(key)
                if (chunk := down_to(held, claim.depth)) is not None:
                    arrived.append((index, chunk))
                    continue
                if (pending := self._pending.get(key)) is None:
                    pending = self._pending[key] = Pending(index, held if isinstance(held, ChunkStart) else None)
                elif (chunk := down_to(pending.start, claim.depth)) is not None:
                    arrived.append((index, chunk))
                    continue
                pending.join(alone)
                claim.waiting[index] = pending
                claim.queue.append(pending)
            if claim.urgency < Urgency.BULK:
                self._await(lane, len(claim.waiting))
            if claim.waiting:
                lane.queue(claim)
            else:
                claim.done.set()
        self._loop.call_soon_threadsafe(self._pump, lane)
        return arrived

    def release(self, claim: Claim) -> None:
        lane = self._lane(claim.chunks)
        with self._lock:
            lane.has_released = True
            for pending in list(claim.waiting.values()):
                if claim in pending.claims:
                    pending.leave(claim)
                    if not pending.claims and not pending.is_loading:
                        del self._pending[claim.chunks.token, pending.index]
                self._tick_off(lane, claim, pending.index)
            if claim.error:  # at once, so that the next read does not join a request that is bound to fail
                self._drop_unwanted(lane)
        self._loop.call_soon_threadsafe(self._pump, lane)

    def _await(self, lane: Lane, count: int) -> None:
        lane.awaited += count
        if lane.awaited:
            rest.awaited.add(lane)
        else:
            rest.awaited.discard(lane)

    def _tick_off(self, lane: Lane, claim: Claim, index: Index) -> None:
        if claim.waiting.pop(index, None) and claim.urgency < Urgency.BULK:
            self._await(lane, -1)
        if not claim.waiting:
            lane.forget(claim)
            claim.done.set()

    def _pump_soon(self, lane: Lane) -> None:
        """Once for all loads that end in one turn of the loop."""
        if not lane.is_due:
            lane.is_due = True
            self._loop.call_soon(self._pump, lane)

    def _pump(self, lane: Lane) -> None:
        lane.is_due = False
        with self._lock:
            if lane.has_released:
                self._drop_unwanted(lane)
            for batch in lane.next_batches():
                batch.task = self._loop.create_task(self._load(lane, batch))
            lane.refuse_awaited()
            if lane.timer:
                lane.timer.cancel()
            lane.timer = self._loop.call_later(lane.delay, self._pump, lane) if lane.delay < math.inf else None

    def _drop_unwanted(self, lane: Lane) -> None:
        lane.has_released = False
        for batch in [batch for batch in lane.running if batch.is_unwanted]:
            self._retire(lane, batch)
            if batch.task:
                self._loop.call_soon_threadsafe(batch.task.cancel)

    def _retire(self, lane: Lane, batch: Batch) -> None:
        if batch in lane.running:
            lane.retire(batch)
            for index in list(batch.members):
                lane.take_out(batch, index)
                del self._pending[batch.chunks.token, index]

    def _vacate(self, lane: Lane, batch: Batch) -> None:
        with self._lock:
            lane.vacate(batch)
        self._pump(lane)

    async def _load(self, lane: Lane, batch: Batch) -> None:
        is_bulk.set(batch.urgency in (Urgency.PATCH, Urgency.BULK))  # a training run sits out a pause, as jobs do
        try:
            await batch.chunks.load_wanted(
                batch.wants, functools.partial(self._settle, lane, batch), functools.partial(self._vacate, lane, batch)
            )
        except BaseException as error:
            failure = error if isinstance(error, Exception) else CancelledError("Cancelled.")
            for index in list(batch.members):
                self._settle(lane, batch, index, failure)
        with self._lock:
            self._retire(lane, batch)
        self._pump_soon(lane)

    def _settle(self, lane: Lane, batch: Batch, index: Index, outcome: Chunk | ChunkStart | Exception) -> None:
        if (pending := batch.members.get(index)) is None:
            return
        entry = None
        if pending.kept_for is not None and not isinstance(outcome, ChunkStart | Exception):
            entry = for_cache(outcome)
        with self._lock:
            if lane.take_out(batch, index) is None:
                return
            key = batch.chunks.token, index
            if isinstance(outcome, CorruptDataError):  # its start may be what fails the checksum
                cache.discard(key)
            elif pending.kept_for is not None and not isinstance(outcome, Exception):
                room = patch_bytes() if pending.kept_for == Urgency.PATCH else None
                kept, size = entry or (outcome, outcome.nbytes)
                cache.put(key, kept, size, room)
            served, pending.claims = pending.claims, ()
            if isinstance(outcome, ChunkStart):
                pending.start = outcome
                pending.claims = tuple(claim for claim in served if down_to(outcome, claim.depth) is None)
                served = tuple(claim for claim in served if claim not in pending.claims)
                for claim in pending.claims:
                    lane.queue_again(claim, pending)
                outcome = outcome.block
            if not pending.claims:
                del self._pending[key]
        for claim in served:
            self._serve(claim, index, outcome)
            with self._lock:
                self._tick_off(lane, claim, index)
        rest.take()

    def _serve(self, claim: Claim, index: Index, outcome: Chunk | Exception) -> None:
        try:
            if isinstance(outcome, Exception):
                raise outcome
            if claim.deliver:
                claim.deliver(index, outcome)
        except Exception as error:
            claim.error = claim.error or error
            claim.damaged.append(index)
            # One damaged chunk says nothing about the others, but a store that fails would fail them all.
            if not (isinstance(error, CorruptDataError) and claim.urgency.is_on_screen):
                claim.done.set()


_fetchers: dict[int, _Fetcher] = {}


def _fetcher() -> _Fetcher:
    return _fetchers.get(os.getpid()) or _fetchers.setdefault(os.getpid(), _Fetcher())


def give_way() -> None:
    """Have the background rest while a frame is drawn, unless someone is waiting for a chunk."""
    _fetcher().give_way()


def pause() -> None:
    """Have the background rest while a frame is drawn, whatever it is loading."""
    _fetcher().pause()


def claim(
    chunks: ChunkSource,
    indexes: Sequence[Index],
    urgency: Urgency,
    deliver: Deliver | None = None,
    depth: int | None = None,
) -> Claim:
    """Ask for chunks. `deliver` gets those in the cache at once, and the others later on worker threads.

    With a `depth`, it is content with that many planes of each chunk, and may be given no more.
    """
    new = Claim(chunks, urgency, deliver, depth, _fetcher().release)
    hits, misses = [], []
    for index, held in zip(indexes, cache.get_all([(chunks.token, index) for index in indexes]), strict=True):
        if (chunk := down_to(held, new.depth)) is None:
            misses.append(index)
        else:
            hits.append((index, chunk))
    if misses and urgency < Urgency.PATCH and (refusal := chunks.refusal()):
        new.error = refusal
        new.done.set()
    elif misses:
        arrange = chunks.arrange_in_order if urgency.is_on_screen else chunks.arrange
        hits += _fetcher().enqueue(new, arrange(misses))
    else:
        new.done.set()
    if deliver:
        for index, chunk in hits:
            deliver(index, chunk)
    return new
