"""The contacts in one block of the first volume's corners."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.objects.contacts import nearby
from napari_ome_regions.objects.contacts.areas import areas_in, rim_for
from napari_ome_regions.objects.contacts.cells import (
    FARTHEST,
    HAS,
    OUTERMOST,
    VOXELS,
    Bytes,
    Cells,
    cells_at,
    faces_of,
    surface_corners,
)
from napari_ome_regions.objects.contacts.pairs import Pairs, merged
from napari_ome_regions.objects.contacts.sides import Held, Indexes, Points, Side, mapped
from napari_ome_regions.objects.contacts.sites import Marks, marks_of, nearest_marks
from napari_ome_regions.objects.intercepts import lines_for
from napari_ome_regions.storage.loop import Cancel

_MOST_CORNERS = 2**20
"""A block with more surface than this, as in noise, is searched in halves."""
_THROUGH_A_FACE = 0.51
"""From the centre of a voxel to just beyond it."""
_LOWEST = np.where(HAS, VOXELS[:, None], 1).min(axis=2) - 1
_HIGHEST = np.where(HAS, VOXELS[:, None], 0).max(axis=2) - 1
"""For each byte, the bounds of its voxels, from the corner's index."""
_OUTWARD = (0.5 - VOXELS) @ HAS.T
_OUTWARD /= np.maximum(np.linalg.norm(_OUTWARD, axis=0), 0.5)


class Found(NamedTuple):
    pairs: Pairs
    marks: bytes
    """Packed. Empty if no sites were asked for."""


class _Close(NamedTuple):
    """Places on objects of the first volume that are close to one of the second."""

    first: Block
    second: Block
    gap: Points
    closest: Points
    area: NDArray[np.int64]
    corners: Indexes
    voxels: Bytes
    is_cut: NDArray[np.bool_]


class Search:
    def __init__(self, first: Side, second: Side, distance: float, *, same: bool, sites: bool) -> None:
        """With `same`, an id means the same object on both sides."""
        self.first, self.second, self.distance, self._same, self._sites = first, second, distance, same, sites
        self.lines = lines_for(np.diag(first.size))
        self.reach = distance + 1.001 * sum(math.hypot(*sorted(side.size)[1:]) / 2 for side in (first, second))
        """How far apart two points can be whose patches of surface are within the distance."""

    def __call__(self, corners: Box, options: ReadOptions) -> Found | None:
        if not all(theirs := self.second.corners_near(self.first, corners, self.reach)):
            return None
        if (first := self.first.read(corners, rim_for(self.lines), options)) is None:
            return None
        if (second := self.second.read(theirs, (0, 0, 0), options)) is None:
            return None
        found = [
            self._summed(close) for close in self._within(first, second, corners, options.cancel) if len(close.gap)
        ]
        if not found:
            return None
        pairs, numbers = merged([some for some, _ in found])
        marks = [some.renumbered(own) for (_, some), own in zip(found, numbers, strict=True) if some]
        return Found(pairs, nearest_marks(marks).packed() if marks else b"")

    def _within(self, first: Held, second: Held, corners: Box, cancel: Cancel) -> Iterator[_Close]:
        cancel.check()
        if not all(box := self.second.corners_near(self.first, corners, self.reach)):
            return
        own, theirs = surface_corners(first, corners), surface_corners(second, box)
        if not own.size and not theirs.size:
            return
        axis = int(np.argmax([len(span) for span in corners] * self.first.size))
        can_shrink = len(corners[axis]) * self.first.size[axis] > 4 * self.reach
        if own.shape[1] > _MOST_CORNERS or (theirs.shape[1] > _MOST_CORNERS and can_shrink):
            del own, theirs
            middle = len(corners[axis]) // 2
            for half in (corners[axis][:middle], corners[axis][middle:]):
                yield from self._within(first, second, (*corners[:axis], half, *corners[axis + 1 :]), cancel)
            return
        own, theirs = self._sifted(first, second, corners, box, own, theirs)
        cells, partners = cells_at(first, own), cells_at(second, theirs)
        around = second.ids_at(self.second.voxels_at(cells.points), _voxels_of(box))
        yield self._inside(first, cells, around)
        for which, found in nearby.nearest(cells, partners, self.first, self.reach, self._same):
            cancel.check()
            apart = around[which] != partners.ids[found]
            yield self._facing(first, cells.take(which[apart]), partners.take(found[apart]))
        yield from self._touching(cells, second, _voxels_of(box))
        yield from self._touched(partners, first, tuple(range(span.start - 1, span.stop - 1) for span in corners))

    def _sifted(
        self, first: Held, second: Held, corners: Box, box: Box, own: Indexes, theirs: Indexes
    ) -> tuple[Indexes, Indexes]:
        """The corners of each side that are near the other's surface, or inside one of its objects."""
        onto_first, onto_second = _between(self.second, self.first), _between(self.first, self.second)
        placed, exact = _moved(onto_first, theirs)
        margin = FARTHEST * (self.first.size + np.abs(self.second.to_frame[:3, :3]).sum(axis=1))
        margin += self.first.size * (0.01 if exact else 0.51)
        rim = np.ceil((self.reach + margin) / self.first.size).astype(np.intp)
        lows, highs = np.array([span.start for span in corners]) - rim, np.array([span[-1] for span in corners]) + rim
        sieve = nearby.Neighbourhood(self.first.size, self.reach, margin, lows, highs)
        own_bins, their_bins = sieve.bins(own), sieve.bins(np.clip(placed, lows[:, None], highs[:, None]))
        own_kept, their_kept = sieve.near(own_bins, their_bins), sieve.near(their_bins, own_bins)
        own_kept |= _is_in_object(second, _moved(onto_second, own)[0], box)
        their_kept |= _is_in_object(first, placed, corners)
        return own.compress(own_kept, axis=1), theirs.compress(their_kept, axis=1)

    def _differ(self, ids: Block, others: Block) -> NDArray[np.intp]:
        return np.flatnonzero((others != 0) & (ids != others) if self._same else others)

    def _inside(self, first: Held, cells: Cells, around: Block) -> _Close:
        """The surface that lies in an object of the second volume."""
        which = self._differ(cells.ids, around)
        cells = cells.take(which)
        area = areas_in(first, cells, self.lines)
        return _Close(cells.ids, around[which], np.zeros(len(which)), cells.points, area, *_marked(cells), cells.is_cut)

    def _facing(self, first: Held, cells: Cells, partners: Cells) -> _Close:
        """Area counts by its own point, and the gap from the whole patch around that."""
        ends = partners.points + nearby.slide(self.second, partners.solid, cells.points - partners.points)
        starts = cells.points + nearby.slide(self.first, cells.solid, ends - cells.points)
        gap = nearby.lengths(ends - starts)
        kept = np.flatnonzero((gap <= self.distance) & ((cells.other != 0) | _is_ahead(cells.solid, ends - starts)))
        counts = nearby.lengths(ends - cells.points)[kept] <= self.distance
        cells, closest = cells.take(kept), (starts + ends).take(kept, axis=1) / 2
        area, is_cut = areas_in(first, cells, self.lines) * counts, cells.is_cut | partners.is_cut[kept]
        return _Close(cells.ids, partners.ids[kept], gap[kept], closest, area, *_marked(cells), is_cut)

    def _crossings(
        self, cells: Cells, side: Side, other: Held, box: Box
    ) -> Iterator[tuple[Block, Block, Points, Indexes, Indexes]]:
        """Faces with an object of the other side right behind them: both ids, the face's middle, and both voxels."""
        for which, voxels, out in faces_of(cells):
            behind = other.side.voxels_at(mapped(side.to_frame, voxels + _THROUGH_A_FACE * out))
            others = other.ids_at(behind, box)
            met = self._differ(cells.ids[which], others)
            voxels = voxels[:, met]
            yield cells.ids[which[met]], others[met], mapped(side.to_frame, voxels + out / 2), voxels, behind[:, met]

    def _touching(self, cells: Cells, second: Held, box: Box) -> Iterator[_Close]:
        """Objects that share a face have no gap, though the points of their surfaces may lie a little apart."""
        for ids, others, middles, voxels, _ in self._crossings(cells, self.first, second, box):
            yield _without_gap(ids, others, middles, voxels)

    def _touched(self, partners: Cells, first: Held, box: Box) -> Iterator[_Close]:
        """The same from the other side, which also finds an object that lies deep inside one of the first volume."""
        for others, ids, middles, _, voxels in self._crossings(partners, self.second, first, box):
            yield _without_gap(ids, others, middles, voxels)

    def _summed(self, close: _Close) -> tuple[Pairs, Marks | None]:
        lows, highs = (close.corners + bounds.take(close.voxels, axis=1) for bounds in (_LOWEST, _HIGHEST))
        places = np.ones(len(close.gap), np.int64)
        pairs, (numbers,) = merged([Pairs(*close[:5], places, lows + highs, lows, highs, close.is_cut)])
        if not self._sites:
            return pairs, None
        which, bits = np.nonzero(HAS[close.voxels])
        voxels = close.corners.take(which, axis=1) + (VOXELS - 1).take(bits, axis=1)
        return pairs, marks_of(voxels, self.first.region, (close.gap / self.reach)[which], numbers[which])


def _is_ahead(solid: Bytes, vectors: Points) -> NDArray[np.bool_]:
    """Whether each leads away from the object. The face of a cut is close only to what lies before it."""
    z, y, x = _OUTWARD.take(solid, axis=1) * vectors
    return np.asarray(z + y + x >= nearby.lengths(vectors) / 2 - 1e-9)


def _voxels_of(corners: Box) -> Box:
    return tuple(range(span.start - 1, span.stop) for span in corners)


def _marked(cells: Cells) -> tuple[Indexes, Bytes]:
    """The voxels that show each place: those with a face on the surface, if the region has any of them."""
    outermost = OUTERMOST[cells.solid] & cells.own
    return cells.corners, np.where(outermost, outermost, cells.own)


def _without_gap(ids: Block, others: Block, middles: Points, voxels: Indexes) -> _Close:
    count = len(ids)
    area, is_cut = np.zeros(count, np.int64), np.zeros(count, bool)
    return _Close(ids, others, np.zeros(count), middles, area, voxels + 1, np.ones(count, np.uint8), is_cut)


def _between(source: Side, target: Side) -> Points:
    """The matrix from the corners of one side to those of the other."""
    matrix: Points = (target.from_frame @ source.to_frame)[:3].astype(float)
    matrix[:, 3] += 0.5 - matrix[:, :3].sum(axis=1) / 2
    return matrix


def _moved(matrix: Points, corners: Indexes) -> tuple[Indexes, bool]:
    """The nearest corners after `matrix`, and whether they needed no rounding."""
    whole = np.rint(matrix)
    is_exact = np.allclose(matrix, whole, 0, 1e-9)
    if is_exact and np.array_equal(whole[:, :3], np.eye(3)):
        return corners + whole[:, 3:].astype(np.intp), True
    return np.rint(mapped(matrix, corners)).astype(np.intp), is_exact


def _is_in_object(held: Held, corners: Indexes, box: Box) -> NDArray[np.bool_]:
    """At the nearest corners of `box`, by one voxel each: where the others differ, the corner is on a surface."""
    lows, highs = np.array([[[span.start] for span in box], [[span[-1]] for span in box]])
    return held.is_object(held.values(held.places(np.clip(corners, lows, highs))))
