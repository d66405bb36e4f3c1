"""Asking for chunks before napari does: for all visible layers at once, and for where the user is heading.

napari slices its layers one after another, so the tile that each will want is worked out here from the camera.
A wrong guess costs time, never pixels.
"""

from __future__ import annotations

import functools
import itertools
import math
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_ome_regions.arrays.voxels import TouchedChunks, Voxels
from napari_ome_regions.storage.chunks.decoded import cache, is_cached
from napari_ome_regions.storage.chunks.fetcher import Claim, Urgency, claim
from napari_ome_regions.storage.chunks.source import Chunk, Index
from napari_ome_regions.viewer.navigation.world import length_of, our_layers, view_box, world_unit
from napari_ome_regions.viewer.streaming.stream import Screen

FETCH_RATIO = 2.8
"""All that is fetched stays below this many times the bytes of the chunks that were shown."""
_SECONDS_AHEAD = 1.5
_SLABS_AHEAD = 3
_RING = 0.25
"""The width of the ring around the view, as a share of the view."""


@dataclass(frozen=True)
class Tile:
    """What napari will read of one layer."""

    screen: Screen
    level: int
    spans: dict[int, range]
    """Along the layer's displayed axes, at that level."""
    point: dict[int, float]
    """Along its other axes, in voxels of level 0."""
    steps: dict[int, float]
    """The user's last move along each of the layer's axes, in voxels of level 0."""

    def needs(
        self, point: dict[int, float] | None = None, spans: dict[int, range] | None = None
    ) -> list[TouchedChunks]:
        """For the tile and its thumbnail; perhaps moved to `point`, or widened to `spans`."""
        coarsest = len(self.screen.levels) - 1
        whole = {axis: range(self.screen.levels[coarsest].shape[axis]) for axis in self.spans}
        reads = {coarsest: whole} if spans is None else {}
        found = []
        for level, along in (reads | {self.level: spans or self.spans}).items():
            if picks := self._picks(self.screen.levels[level], point or self.point, along):
                needs = list(self.screen.levels[level].touched(picks))
                if sum(need.nbytes for need in needs) <= min(self.screen.budgets[level], cache.limit // 2):
                    found += needs
        return found

    def _picks(self, voxels: Voxels, point: dict[int, float], spans: dict[int, range]) -> list[range] | None:
        finest = self.screen.levels[0].shape
        picks = {axis: range(max(span.start, 0), min(span.stop, voxels.shape[axis])) for axis, span in spans.items()}
        for axis, at in point.items():
            if not 0 <= round(at) < finest[axis]:
                return None
            index = round(min(max(at * voxels.shape[axis] / finest[axis], 0), voxels.shape[axis] - 1))
            picks[axis] = range(index, index + 1)
        return [picks[axis] for axis in range(len(finest))] if all(picks.values()) else None


def _level_for_view(shapes: Sequence[Sequence[int]], wanted: Sequence[float], canvas: Sequence[float]) -> int:
    """napari shows the coarsest level that still has a voxel for each screen pixel."""
    factors = np.divide(shapes[0], shapes)
    counts = np.greater(wanted, canvas) & (factors > 1).any(axis=0)
    enough = np.flatnonzero((np.divide(wanted, factors) > canvas)[:, counts].all(axis=1))
    return int(enough[-1]) if counts.any() and enough.size else 0


def _signature(needs: Sequence[TouchedChunks]) -> Hashable:
    return tuple((need.source.token, *map(tuple, need.along)) for need in needs)


class Lookahead:
    def __init__(self) -> None:
        self._claims: dict[Urgency, tuple[Hashable, list[Claim]]] = {}
        self._state: object = None
        self._tiles: list[Tile] = []
        self._where: list[float] = []
        self._move: dict[int, float] = {}
        self._repeated = False
        self._moved_at, self._interval = 0.0, 1.0
        self._shown: set[tuple[str, Index]] = set()
        self._credit = 0.0
        self.coming: list[Any] = []
        """Hidden layers that count as visible."""

    @property
    def is_loading(self) -> bool:
        return any(not held.done.is_set() for held in self._claims.get(Urgency.VISIBLE, (None, ()))[1])

    def close(self) -> None:
        self._state, self._tiles, self.coming = None, [], []
        for urgency in list(self._claims):
            self._replace(urgency, None, [])

    def fetch_visible(self, viewer: Any) -> None:
        dims, camera = viewer.dims, viewer.scene.camera
        layers = [
            (layer, shown.screen)
            for layer, shown in our_layers(viewer)
            if shown.screen and (layer.visible or layer in self.coming)
        ]
        state = (dims.point, dims.displayed, camera.center, camera.zoom, viewer.canvas.size, [s for _, s in layers])
        if state == self._state:
            return
        self._state = state
        box = view_box(viewer) if dims.ndisplay == 2 else {}
        self._track([sum(box[axis]) / 2 if axis in box else at for axis, at in enumerate(dims.point)])
        self._tiles = [tile for pair in layers if box and (tile := self._predict(viewer, box, *pair))]
        needs = [need for tile in self._tiles for need in tile.needs()]
        if (signature := _signature(needs)) != self._claims.get(Urgency.VISIBLE, (None,))[0]:
            wanted = [(need, need.indexes()) for need in needs]
            self._earn(wanted)
            self._replace(Urgency.VISIBLE, signature, wanted)
            self._replace(Urgency.AHEAD, None, [])

    def fetch_ahead(self) -> None:
        """Spend what the ratio allows: along the user's motion first, then around the view."""
        stages = itertools.zip_longest(*map(self._ahead_of, self._tiles), fillvalue=[])
        needs = [need for stage in stages for needs in stage for need in needs]
        if (signature := _signature(needs)) == self._claims.get(Urgency.AHEAD, (None,))[0]:
            return
        visible = self._claims.get(Urgency.VISIBLE, (None, ()))[1]
        seen = {(held.chunks.token, index) for held in visible for index in list(held.waiting)}
        room = min(self._credit - sum(len(held.waiting) * held.chunks.nbytes for held in visible), cache.limit / 3)
        wanted = []
        for need in needs:
            chunks = need.source
            fresh = [i for i in need.indexes() if (chunks.token, i) not in seen and not is_cached(chunks, i)]
            fresh = fresh[: max(0, int(room // chunks.nbytes))]
            room -= len(fresh) * chunks.nbytes
            seen.update((chunks.token, index) for index in fresh)
            wanted.append((need, fresh))
        self._replace(Urgency.AHEAD, signature, wanted)

    def _replace(
        self, urgency: Urgency, signature: Hashable, wanted: Sequence[tuple[TouchedChunks, list[Index]]]
    ) -> None:
        _, old = self._claims.get(urgency, (None, []))
        claims = []
        for need, indexes in wanted:
            if missing := [index for index in indexes if not is_cached(need.source, index)]:
                claims.append(claim(need.source, missing, urgency, functools.partial(self._spend, need.source.nbytes)))
        self._claims[urgency] = signature, claims
        for held in old:
            held.release()

    def _spend(self, nbytes: int, index: Index, chunk: Chunk) -> None:
        self._credit -= nbytes

    def _earn(self, wanted: Sequence[tuple[TouchedChunks, list[Index]]]) -> None:
        if len(self._shown) > 200_000:
            self._shown.clear()
        for need, indexes in wanted:
            before = len(self._shown)
            self._shown.update((need.source.token, index) for index in indexes)
            self._credit += FETCH_RATIO * (len(self._shown) - before) * need.source.nbytes

    def _track(self, where: list[float]) -> None:
        if len(where) == len(self._where) and where != self._where:
            move = {
                axis: new - old for axis, (new, old) in enumerate(zip(where, self._where, strict=True)) if new != old
            }
            self._repeated = move.keys() == self._move.keys() and all(
                math.isclose(move[axis], self._move[axis], rel_tol=0.2) for axis in move
            )
            now = time.monotonic()
            self._move, self._interval, self._moved_at = move, max(now - self._moved_at, 0.005), now
        self._where = where

    def _predict(self, viewer: Any, box: dict[int, tuple[float, float]], layer: Any, screen: Screen) -> Tile | None:
        skip = viewer.dims.ndim - layer.ndim
        displayed = [axis - skip for axis in box]
        if min(displayed) < 0:
            return None
        own = length_of(layer.units[-1])
        factor = world_unit(viewer).micrometres / own.micrometres if own else 1.0
        factors = [factor if unit == layer.units[-1] else 1.0 for unit in layer.units]
        edges = [box.get(axis, (at,)) for axis, at in enumerate(self._where)][skip:]
        before = [at - self._move.get(axis, 0) for axis, at in enumerate(self._where)][skip:]
        *corners, here, earlier = (
            layer.world_to_data(np.multiply(at, factors))
            for at in (*itertools.product(*edges), self._where[skip:], before)
        )
        low, high = np.floor(np.min(corners, axis=0))[displayed], np.ceil(np.max(corners, axis=0))[displayed]
        shapes = [[voxels.shape[axis] for axis in displayed] for voxels in screen.levels]
        level = _level_for_view(shapes, high - low, viewer.canvas.viewbox_size(viewer.layers))
        ratios = np.divide(shapes[level], shapes[0])
        spans = [range(math.floor(a), math.ceil(b) + 1) for a, b in zip(low * ratios, high * ratios, strict=True)]
        return Tile(
            screen,
            level,
            dict(zip(displayed, spans if layer.multiscale else map(range, shapes[0]), strict=True)),
            {axis: float(at) for axis, at in enumerate(here) if axis not in displayed},
            {axis: float(step) for axis, step in enumerate(np.subtract(here, earlier)) if abs(step) > 1e-6},
        )

    def _ahead_of(self, tile: Tile) -> Iterator[list[TouchedChunks]]:
        voxels, finest = tile.screen.levels[tile.level], tile.screen.levels[0].shape
        slabs = {axis: _slab(voxels, axis, at, finest[axis]) for axis, at in tile.point.items()}
        for axis in tile.point.keys() & tile.steps.keys():
            step, (start, stop) = tile.steps[axis], slabs[axis]
            if abs(step) <= stop - start or self._repeated:  # a single long jump says nothing about the next
                reach = max(2, _SECONDS_AHEAD / min(self._interval, 1)) * abs(step)
                stride = math.copysign(max(abs(step), stop - start), step)
                first = tile.point[axis] + step if abs(step) >= stop - start else stop + 0.5 if step > 0 else start - 1
                for at in (first + n * stride for n in range(_SLABS_AHEAD)):
                    if abs(at - tile.point[axis]) <= reach:
                        yield tile.needs(point=tile.point | {axis: at})
        margins = {axis: math.ceil(len(span) * _RING) for axis, span in tile.spans.items()}
        panned = {axis: step for axis, step in tile.steps.items() if axis in tile.spans}
        if panned:
            longest = max(map(abs, panned.values()))
            shifts = {axis: round(margins[axis] * step / longest) for axis, step in panned.items()}
            for n in (1, 2):
                yield tile.needs(
                    spans={
                        a: range(s.start + n * shifts.get(a, 0), s.stop + n * shifts.get(a, 0))
                        for a, s in tile.spans.items()
                    }
                )
        yield tile.needs(spans={a: range(s.start - margins[a], s.stop + margins[a]) for a, s in tile.spans.items()})
        for axis, (start, stop) in slabs.items():
            at = tile.point[axis]
            for beyond in sorted((stop + 0.5, start - 1), key=lambda edge: abs(edge - at)):
                if abs(beyond - at) <= max(2, (stop - start) / 4):
                    yield tile.needs(point=tile.point | {axis: beyond})


def _slab(voxels: Voxels, axis: int, at: float, length: int) -> tuple[float, float]:
    """The stretch of an axis around `at` that lies in the same chunks, in voxels of level 0."""
    size = voxels.shape[axis]
    index = round(min(max(at * size / length, 0), size - 1))
    near = range(max(0, index - 512), min(size, index + 512))
    cells = voxels.cells(axis, near)
    same = np.flatnonzero(cells == cells[index - near.start]) + near.start
    return (same[0] - 0.5) * length / size, (same[-1] + 0.5) * length / size
