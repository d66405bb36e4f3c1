"""What is drawn meanwhile: a slice whose chunks are still on their way, or could not be read."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence

import numpy as np

from napari_ome_regions.arrays.picks import Block, Selection, indexes_of, run_edges
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.storage.chunks.fetcher import Claim, Urgency
from napari_ome_regions.storage.rest import rest
from napari_ome_regions.viewer.streaming.missing import Missing

RETRY_SECONDS = 2.0

Box = tuple[slice, ...]
Shades = tuple[float, float]
"""The two values of stripes. The first also fills what nothing can stand in for."""


def stripes(shape: Sequence[int], dtype: np.dtype[np.generic], shades: Shades) -> Block:
    period = max(2, max(shape) // 40)
    diagonal = sum(np.ix_(*(np.arange(size, dtype=np.int16) for size in shape)))
    return np.asarray(np.array(shades).astype(dtype)[np.asarray(diagonal) // period % 2])


def _picks(box: Box) -> Selection:
    return [range(part.start, part.stop) for part in box]


def _halves(voxels: Voxels, box: Box) -> list[Box]:
    """A box cut in two at an edge of chunks, if it has one."""
    cuts = [run_edges(voxels.cells(axis, pick))[1:-1] for axis, pick in enumerate(_picks(box))]
    axis = max(range(len(cuts)), key=lambda axis: len(cuts[axis]))
    if not cuts[axis]:
        return []
    start, middle, stop = box[axis].start, box[axis].start + cuts[axis][len(cuts[axis]) // 2], box[axis].stop
    return [(*box[:axis], half, *box[axis + 1 :]) for half in (slice(start, middle), slice(middle, stop))]


def _sort_out(voxels: Voxels, boxes: Sequence[Box]) -> tuple[list[Box], list[Box]]:
    """The parts of boxes that can be read without waiting, and the rest, found by halving at the edges of chunks."""
    at_hand, absent, open_boxes = [], [], list(boxes)
    while open_boxes:
        box = open_boxes.pop()
        counts = [(len(chunks.missing()), len(chunks.indexes())) for chunks in voxels.touched(_picks(box))]
        if not any(missing for missing, _ in counts):
            at_hand.append(box)
        elif any(missing < total for missing, total in counts) and (halves := _halves(voxels, box)):
            open_boxes += halves
        else:
            absent.append(box)
    return at_hand, absent


def _enlarged(coarse: Voxels, fine_shape: Sequence[int], selection: Selection) -> tuple[list[tuple[Box, Block]], bool]:
    """What a coarser level has at hand of a finer one's selection, piece by piece, and whether that is all of it."""
    sizes = zip(selection, coarse.shape, fine_shape, strict=True)
    nearest = [(2 * indexes_of(pick) + 1) * few // (2 * many) for pick, few, many in sizes]
    at_hand, absent = _sort_out(coarse, [tuple(slice(int(along[0]), int(along[-1]) + 1) for along in nearest)])
    pieces = []
    for box in at_hand:
        pixels = coarse.read(_picks(box), ReadOptions(Urgency.VISIBLE))
        place = tuple(slice(*np.searchsorted(nearest[axis], (part.start, part.stop))) for axis, part in enumerate(box))
        for axis in reversed(range(len(box))):  # the last axis is the dear one, so it goes while the block is small
            pixels = pixels.take(nearest[axis][place[axis]] - box[axis].start, axis)
        pieces.append((place, pixels))
    return pieces, not absent


class Tile:
    """It is drawn and changed only on the thread on which napari slices. Others may look, and may `release` it."""

    def __init__(
        self,
        levels: Sequence[Voxels],
        level: int,
        selection: Selection,
        shades: Shades,
        urgency: Urgency,
        missing: Missing,
    ) -> None:
        self.level, self.selection = level, selection
        self.failure: BaseException | None = None
        self.is_released = False
        self._levels, self._shades, self._urgency = levels, shades, urgency
        self._voxels = levels[level].view(selection)
        self._whole = tuple(slice(0, size) for size in self._voxels.shape)
        self.gaps: Sequence[Box] = [self._whole]
        """What is not final yet."""
        self._block = np.full(self._voxels.shape, shades[0], self._voxels.dtype)
        self._found: set[bool] = set()
        self._has_stand_in = False
        self._claims: list[Claim] = []
        self._retries, self._asked_at, self._waiting_when_drawn = 0, 0.0, -1
        self._ask(missing)

    @property
    def nothing_stored(self) -> bool:
        return self._found == {False}

    @property
    def has_ended(self) -> bool:
        """Whether all that was asked for has come, or failed."""
        return all(claim.done.is_set() for claim in self._claims)

    @property
    def has_news(self) -> bool:
        """Whether drawing it again would show more, or try again what has failed."""
        if any(claim.error for claim in self._claims):
            return self.has_ended and (self.failure is None or self._is_time_to_retry())
        return self.has_ended or self._waiting() != self._waiting_when_drawn

    def is_of(self, level: int, selection: Selection) -> bool:
        return not self.is_released and (self.level, self.selection) == (level, selection)

    def is_final_at(self, voxel: Sequence[int]) -> bool:
        """At a voxel of its level. The slice is taken to go through it."""
        inner = [at - pick[0] if len(pick) > 1 else 0 for at, pick in zip(voxel, self.selection, strict=True)]
        return not any(
            all(part.start <= at < part.stop for at, part in zip(inner, gap, strict=True)) for gap in self.gaps
        )

    def wait(self, deadline: float) -> None:
        rest.end()
        for claim in self._claims:
            claim.done.wait(max(0.0, deadline - time.monotonic()))

    def release(self) -> None:
        self.is_released = True
        for claim in self._claims:
            claim.release()

    def draw(self) -> Block:
        """Final voxels where they have come; elsewhere those of a coarser level or, after a failure, stripes."""
        self._waiting_when_drawn, has_ended = self._waiting(), self.has_ended
        error = next((claim.error for claim in self._claims if claim.error), None)
        at_hand, gaps = _sort_out(self._voxels, self.gaps)
        if has_ended and not error and not self.is_released:  # what has come, and is not in so small a cache
            at_hand, gaps = at_hand + gaps, []
        for box in at_hand:
            result = self._voxels.read_result(_picks(box), ReadOptions(Urgency.VISIBLE))
            self._block[box] = result.block
            self._found.add(not result.nothing_stored)
        self.gaps, self.failure = gaps, (error or self.failure) if gaps else None
        if self.failure:
            for gap in gaps:
                self._block[gap] = self._stripes[gap]
            if error and self._is_time_to_retry():
                self._retries += 1
                self._ask(Missing.of(self._voxels.touched(self._voxels.whole)))
        elif gaps and not self._has_stand_in:
            self._draw_stand_in()
        return self._block.copy() if gaps else self._block

    @functools.cached_property
    def _stripes(self) -> Block:
        return stripes(self._block.shape, self._block.dtype, self._shades)

    def _draw_stand_in(self) -> None:
        """From the finest coarser levels that are at hand."""
        patches = []
        for coarse in self._levels[self.level + 1 :]:
            found, self._has_stand_in = _enlarged(coarse, self._levels[self.level].shape, self.selection)
            patches += found
            if self._has_stand_in:
                break
        backdrop = np.full_like(self._block, self._shades[0])
        for box, pixels in reversed(patches):
            backdrop[box] = pixels
        for gap in self.gaps:
            self._block[gap] = backdrop[gap]

    def _ask(self, missing: Missing) -> None:
        old, self._asked_at = self._claims, time.monotonic()
        self._claims = missing.claim(self._urgency)
        for claim in old:
            claim.release()

    def _waiting(self) -> int:
        return sum(len(claim.waiting) for claim in self._claims)

    def _is_time_to_retry(self) -> bool:
        return time.monotonic() - self._asked_at > RETRY_SECONDS * min(2**self._retries, 8)
