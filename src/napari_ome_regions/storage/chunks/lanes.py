"""The queue of one drive or server, and what it loads next. The fetcher's lock guards all of it."""

from __future__ import annotations

import asyncio
import bisect
import itertools
import math
from collections.abc import Iterator

from napari_ome_regions.storage.chunks.claims import Claim, Pending, Urgency
from napari_ome_regions.storage.chunks.link import TELLING_BYTES, Link
from napari_ome_regions.storage.chunks.source import ChunkSource, Index, Want

_LIGHT_BYTES = 2**15
"""Chunks that are stored in less, as most labels are, do not wait for room on the link."""
_MOST_EXPECTED = 2000
"""More than a view has. A job's further chunks are not worth holding up the loop for."""
_PACED = (Urgency.VISIBLE, Urgency.BESIDE, Urgency.AHEAD)


class Batch:
    """Chunks that are loaded in one go, for a claim that may have been released since."""

    def __init__(self, claim: Claim, members: list[Pending], nbytes: float) -> None:
        self.chunks, self.urgency = claim.chunks, claim.urgency
        self.members = {pending.index: pending for pending in members}
        self.wants = [Want(pending.index, claim.depth, pending.start) for pending in members]
        self.slots = len(members) * self.chunks.slots
        self.bytes_each = nbytes / len(members)
        self.task: asyncio.Task[None] | None = None

    @property
    def is_unwanted(self) -> bool:
        return bool(self.members) and not any(pending.claims for pending in self.members.values())


class Lane:
    """One for each drive or server, so that a stalled one holds up no other."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.claims: list[Claim] = []
        """Those with a queue: the most urgent first, and then the oldest."""
        self.running: set[Batch] = set()
        self.busy = 0
        self.awaited = 0
        """How many chunks a person or a script is waiting to see."""
        self.has_released = self.is_due = False
        self.timer: asyncio.TimerHandle | None = None
        self.delay = math.inf
        """After `next_batches`: seconds until there may be more, should no reply come before."""
        self._ranks: dict[Claim, tuple[Urgency, int]] = {}
        self._bulk_batches = 0
        self._numbers = itertools.count()
        self._flying: dict[Urgency, float] = dict.fromkeys(Urgency, 0)

    @property
    def _awaits_main_view(self) -> bool:
        """Replies share the link, so even those that were asked for later would hold it up."""
        return any(claim.urgency == Urgency.VISIBLE and not claim.done.is_set() for claim in self._ranks)

    def queue(self, claim: Claim) -> None:
        if claim not in self._ranks:
            self._ranks[claim] = claim.urgency, next(self._numbers)
        if claim not in self.claims:
            bisect.insort(self.claims, claim, key=self._ranks.__getitem__)

    def queue_again(self, claim: Claim, pending: Pending) -> None:
        claim.queue.appendleft(pending)
        self.queue(claim)

    def vacate(self, batch: Batch) -> None:
        """No more bytes are on their way for it."""
        if batch in self.running:
            self.busy -= batch.slots
            self._flying[batch.urgency] -= batch.bytes_each * len(batch.members)
        batch.slots, batch.bytes_each = 0, 0

    def retire(self, batch: Batch) -> None:
        self.running.remove(batch)
        self.busy -= batch.slots
        self._bulk_batches -= batch.urgency == Urgency.BULK

    def forget(self, claim: Claim) -> None:
        claim.queue.clear()
        if self._ranks.pop(claim, None) and claim in self.claims:
            self.claims.remove(claim)

    def take_out(self, batch: Batch, index: Index) -> Pending | None:
        """A member has come, or is given up."""
        if pending := batch.members.pop(index, None):
            pending.is_loading = False
            self._flying[batch.urgency] -= batch.bytes_each
        return pending

    def next_batches(self) -> Iterator[Batch]:
        """All for which there is room now. They count as running."""
        self.delay = math.inf
        if not self.running:
            self.link.rest()
        held_up: Urgency | None = None
        for claim in list(self.claims):
            if held_up not in (None, claim.urgency) or (claim.urgency == Urgency.AHEAD and self.awaited):
                return
            if claim.urgency == Urgency.BESIDE and self._awaits_main_view:
                continue
            while _next_of(claim):
                if self.busy >= _share(claim.chunks, claim.urgency):
                    return
                if not self._link_has_room(claim, is_first=held_up is None):
                    if claim.urgency.is_on_screen and not claim.is_prepared:
                        claim.is_prepared = True
                        claim.chunks.prepare([pending.index for pending in claim.queue])
                    held_up = claim.urgency
                    break
                yield self._take(claim)
            else:
                self.claims.remove(claim)

    def refuse_awaited(self) -> None:
        """A job that sits out a rate limit keeps its slots and its chunks, and nobody should wait for those."""
        if self.awaited and self._bulk_batches:
            self.delay = min(self.delay, 1)
            for claim in self._ranks:
                if claim.urgency < Urgency.BULK and not claim.error and (error := claim.chunks.refusal()):
                    claim.error = error
                    claim.done.set()

    def _link_has_room(self, claim: Claim, *, is_first: bool) -> bool:
        chunks = claim.chunks
        if claim.urgency not in _PACED or (nbytes := _wire_bytes(claim, claim.queue[0])) < _LIGHT_BYTES:
            return True
        if nbytes * len(claim.queue) >= TELLING_BYTES:
            chunks.ping()
        # Only a reply tells whether an array's chunks are light.
        if not chunks.knows_wire_bytes and not any(batch.chunks is chunks for batch in self.running):
            return True
        if not is_first:
            return False
        delay = self.link.delay(self._flying[claim.urgency], is_ahead=claim.urgency != Urgency.VISIBLE)
        if delay:
            self.delay = delay
        return not delay

    def _take(self, claim: Claim) -> Batch:
        chunks, nbytes = claim.chunks, 0.0
        most_bytes = self.link.window / 4 if claim.urgency in _PACED else math.inf
        if not claim.is_announced:
            claim.is_announced = True
            chunks.expect([pending.index for pending in itertools.islice(claim.queue, _MOST_EXPECTED)])
        members: list[Pending] = []
        while len(members) < chunks.batch and nbytes < most_bytes and (pending := _next_of(claim)):
            if members and chunks.group(pending.index) != chunks.group(members[0].index):
                break
            pending.is_loading = True
            members.append(claim.queue.popleft())
            if claim.urgency in _PACED:
                nbytes += _wire_bytes(claim, pending)
        batch = Batch(claim, members, nbytes)
        self.running.add(batch)
        self.busy += batch.slots
        self._bulk_batches += claim.urgency == Urgency.BULK
        self._flying[claim.urgency] += nbytes
        if nbytes >= _LIGHT_BYTES:
            self.link.started(nbytes)
        return batch


def _next_of(claim: Claim) -> Pending | None:
    """The head of its queue, past those that were loaded for another claim."""
    while claim.queue and (claim.queue[0].is_loading or claim not in claim.queue[0].claims):
        claim.queue.popleft()
    return claim.queue[0] if claim.queue else None


def _wire_bytes(claim: Claim, pending: Pending) -> float:
    return claim.chunks.wire_bytes(Want(pending.index, claim.depth, pending.start))


def _share(chunks: ChunkSource, urgency: Urgency) -> int:
    """The slots that work of some urgency may fill. Looking ahead leaves the GUI a core and the link room."""
    if urgency == Urgency.AHEAD:
        return 1 if chunks.address.is_local else max(1, chunks.lane_slots // 2)
    return chunks.lane_slots
