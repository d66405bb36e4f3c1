"""What is wanted next: a coarse picture, then the view of every visible layer, then where the user is heading."""

from __future__ import annotations

import itertools
import math
import time
import weakref
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from napari_ome_regions.arrays.voxels import TouchedChunks
from napari_ome_regions.errors import CorruptDataError
from napari_ome_regions.storage.chunks.decoded import cache
from napari_ome_regions.storage.chunks.fetcher import Claim, Urgency
from napari_ome_regions.storage.chunks.source import Index
from napari_ome_regions.viewer.layers.ours import streamed_layers
from napari_ome_regions.viewer.navigation.world import view_box
from napari_ome_regions.viewer.streaming.missing import Missing, centre_first
from napari_ome_regions.viewer.streaming.prediction import Prediction, predict

FETCH_RATIO = 2.8
"""All that is fetched stays below this many times the bytes of the chunks that were shown."""
_COARSE_SHARE, _COARSE_BYTES = 1 / 16, 2**22
"""What a coarse picture may cost: of the view that it stands in for, and at most. 100 Mbit/s bring that in 0.3 s."""
_SECONDS_AHEAD = 1.5
_PAUSE_SECONDS, _FRAME_SECONDS = 0.5, 0.03
_SLABS_AHEAD = 3
_RING = 0.25
"""The width of the ring around the view, as a share of the view."""
_DEPTH_STEP = 8
"""A scroll has the ring deepened once in this many planes."""


def _add(known: set[tuple[str, Index]], chunks: TouchedChunks, indexes: Sequence[Index]) -> int:
    """Add chunks to a set, and return the bytes of those that are new to it."""
    before = len(known)
    known.update((chunks.source.token, index) for index in indexes)
    return (len(known) - before) * chunks.source.nbytes


def _down_to_the_plane(chunks: TouchedChunks) -> TouchedChunks:
    """What lies around the view is for a pan, which stays in the plane."""
    if chunks.depth is None:
        return chunks
    return replace(chunks, depth=math.ceil(chunks.depth / _DEPTH_STEP) * _DEPTH_STEP, is_start_enough=True)


def _steadied(interval: float, latest: float) -> float:
    """The time between moves. Frames make single ones jitter, and each swing would start or drop a whole slab."""
    if max(interval, latest) > _PAUSE_SECONDS:
        return max(latest, _FRAME_SECONDS)
    return max(min(0.7 * interval + 0.3 * latest, 1.02 * interval), 0.005)


def _coarse_picture(view: Prediction, cost: int) -> Missing:
    """The finest level that costs little beside the view's `cost`, or else the cheapest, if that saves enough."""
    levels = [n for n, level in enumerate(view.stream.levels) if n > view.level and level.is_stored]
    options = []
    for level in levels if cost else ():
        options.append(Missing.of(view.at_level(level).touched()))
        if options[-1].nbytes <= min(cost * _COARSE_SHARE, _COARSE_BYTES):
            return options[-1]
    cheapest = min(options, key=lambda option: option.nbytes, default=Missing())
    return cheapest if cheapest.nbytes <= cost / 4 else Missing()


class Lookahead:
    """Used only on the GUI thread."""

    def __init__(self) -> None:
        self._claims: dict[Urgency, list[Claim]] = {urgency: [] for urgency in Urgency}
        self._coarse: list[Claim] = []
        self._told: weakref.WeakSet[Claim] = weakref.WeakSet()
        self._state: object = None
        self._ahead: Hashable = None
        self._views: list[Prediction] = []
        self._where: list[float] = []
        self._move: dict[int, float] = {}
        self._repeated = False
        self._moved_at, self._interval = 0.0, 1.0
        self._shown: set[tuple[str, Index]] = set()
        self._paid: set[tuple[str, Index]] = set()
        self._credit = 0.0

    def is_fetching(self, urgency: Urgency) -> bool:
        return not all(claim.done.is_set() for claim in self._claims[urgency])

    def take_coarse_picture(self) -> bool:
        """Whether the coarse picture has come since this was last asked."""
        if not self._coarse or not all(claim.done.is_set() for claim in self._coarse):
            return False
        self._coarse = []
        return True

    def take_damage(self) -> bool:
        """Whether a chunk has turned out damaged now that it is whole. Its start may be on the canvas."""
        claims = self._claims[Urgency.AHEAD]
        damaged = [claim for claim in claims if isinstance(claim.error, CorruptDataError) and claim not in self._told]
        self._told.update(damaged)
        return bool(damaged)

    def close(self) -> None:
        self._state, self._ahead, self._views, self._coarse = None, None, [], []
        for urgency in self._claims:
            self._replace(urgency, Missing())

    def fetch_visible(self, viewer: Any, urgency: Urgency, *, coarse_first: bool) -> bool:
        """Says whether the view is a new one."""
        dims, camera = viewer.dims, viewer.scene.camera
        layers = [(layer, stream) for layer, stream in streamed_layers(viewer) if layer.visible and not stream.hold]
        state = (dims.point, dims.displayed, camera.center, camera.zoom, viewer.canvas.size, [s for _, s in layers])
        if state == self._state:
            return False
        self._state = state
        box = view_box(viewer) if dims.ndisplay == 2 else {}
        self._track([sum(box[axis]) / 2 if axis in box else at for axis, at in enumerate(dims.point)])
        before = [at - self._move.get(axis, 0) for axis, at in enumerate(self._where)]
        self._views = [view for pair in layers if box and (view := predict(viewer, *pair, box, self._where, before))]
        coarse, fine = Missing(), Missing()
        for view in self._views:
            self._earn(touched := view.touched())
            fine += (missing := Missing.of(touched))
            if coarse_first:
                coarse += _coarse_picture(view, missing.nbytes)
        self._replace(urgency, coarse + fine)
        self._coarse = self._claims[urgency][: len(coarse.parts)]
        if fine:  # the link is needed for what is visible
            self._ahead = None
            self._replace(Urgency.AHEAD, Missing())
        return True

    def fetch_ahead(self) -> None:
        """Once the view has come, spend what the ratio allows. Chunks that were begun are paid for already."""
        if self.is_fetching(Urgency.VISIBLE):
            return
        stages = itertools.zip_longest(*map(self._ahead_of, self._views))
        touched = [chunks for stage in stages for ahead in stage if ahead for chunks in ahead]
        signature = tuple((c.source.token, c.is_start_enough and c.depth, *map(tuple, c.along)) for c in touched)
        if signature == self._ahead:
            return
        self._ahead = signature
        credit, room, seen, wanted = self._credit, cache.limit / 3, set(), []
        for chunks in touched:
            token, nbytes, indexes = chunks.source.token, chunks.source.nbytes, []
            for index in centre_first(chunks, chunks.incomplete()):
                price = 0 if (token, index) in self._paid else nbytes
                if (token, index) not in seen and price <= max(0, credit) and nbytes <= room:
                    credit, room = credit - price, room - nbytes
                    seen.add((token, index))
                    indexes.append(index)
            if indexes:
                wanted.append((chunks, indexes))
        self._replace(Urgency.AHEAD, Missing(wanted))

    def _replace(self, urgency: Urgency, wanted: Missing) -> None:
        """A chunk is paid for when it is first claimed, and paid back if it never came."""
        old = self._claims[urgency]
        for claim in old:
            unseen = {(claim.chunks.token, index) for index in list(claim.waiting)} - self._shown
            self._credit += len(unseen & self._paid) * claim.chunks.nbytes
            self._paid -= unseen
        for chunks, indexes in wanted.parts:
            self._credit -= _add(self._paid, chunks, indexes)
        self._claims[urgency] = wanted.claim(urgency)
        for claim in old:
            claim.release()

    def _earn(self, touched: Sequence[TouchedChunks]) -> None:
        if len(self._shown) > 200_000:
            self._shown, self._paid = set(), set()
        self._credit += FETCH_RATIO * sum(_add(self._shown, chunks, chunks.indexes()) for chunks in touched)

    def _track(self, where: list[float]) -> None:
        if len(where) == len(self._where) and where != self._where:
            move = {
                axis: new - old for axis, (new, old) in enumerate(zip(where, self._where, strict=True)) if new != old
            }
            self._repeated = move.keys() == self._move.keys() and all(
                math.isclose(move[axis], self._move[axis], rel_tol=0.2) for axis in move
            )
            now = time.monotonic()
            self._move, self._interval, self._moved_at = move, _steadied(self._interval, now - self._moved_at), now
        self._where = where

    def _ahead_of(self, view: Prediction) -> Iterator[list[TouchedChunks]]:
        """The rest of the view's own chunks, then along the user's motion, then around the view."""

        def sliced_at(axis: int, at: float) -> list[TouchedChunks]:
            return replace(view, point=view.point | {axis: at}).touched()

        def widened(below: dict[int, int], above: dict[int, int]) -> list[TouchedChunks]:
            spans = {a: range(s.start + below.get(a, 0), s.stop + above.get(a, 0)) for a, s in view.spans.items()}
            return [_down_to_the_plane(chunks) for chunks in replace(view, spans=spans).touched()]

        slabs = {axis: view.slab(axis) for axis in view.point}
        sliding = view.point.keys() & view.steps.keys()
        # The rest lies beyond the slice, and so is of no use to someone who scrolls back.
        scrolls_back = any(slabs[axis][0] - slabs[axis][1] < view.steps[axis] < 0 for axis in sliding)
        if not scrolls_back:
            yield view.touched()
        for axis in sliding:
            step, (start, stop) = view.steps[axis], slabs[axis]
            if abs(step) <= stop - start or self._repeated:  # a single long jump says nothing about the next
                reach = max(2, _SECONDS_AHEAD / min(self._interval, 1)) * abs(step)
                stride = math.copysign(max(abs(step), stop - start), step)
                first = view.point[axis] + step if abs(step) >= stop - start else stop + 0.5 if step > 0 else start - 1
                for at in (first + n * stride for n in range(_SLABS_AHEAD)):
                    if abs(at - view.point[axis]) <= reach:
                        yield sliced_at(axis, at)
        if scrolls_back:
            yield view.touched()
        margins = {axis: math.ceil(len(span) * _RING) for axis, span in view.spans.items()}
        if panned := {axis: step for axis, step in view.steps.items() if axis in view.spans}:
            longest = max(map(abs, panned.values()))
            for n in (1, 2):
                shifts = {axis: n * round(margins[axis] * step / longest) for axis, step in panned.items()}
                yield widened(shifts, shifts)
        yield widened({axis: -margin for axis, margin in margins.items()}, margins)
        for axis, (start, stop) in slabs.items():
            at = view.point[axis]
            for beyond in sorted((stop + 0.5, start - 1), key=lambda edge: abs(edge - at)):
                if abs(beyond - at) <= max(2, (stop - start) / 4):
                    yield sliced_at(axis, beyond)
