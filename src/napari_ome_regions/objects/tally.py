"""Counting the voxels of each id in a block, and adding up blocks in memory that grows with the ids alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.objects.runs import run_borders

_RUNS_AT_ONCE = 2**18
_WAITING_ROWS = 2**14


class Tally(NamedTuple):
    """One row per id, or per piece of one. `sums`, `lows` and `highs` have a column for each axis, in voxels."""

    ids: NDArray[Any]
    counts: NDArray[np.int64]
    sums: NDArray[np.int64]
    lows: NDArray[np.int64]
    highs: NDArray[np.int64]


def _merge(pieces: Sequence[Tally]) -> Tally:
    """One row per id, in ascending order."""
    ids, counts, sums, lows, highs = zip(*pieces, strict=True)
    joined = np.concatenate(ids)
    order = np.argsort(joined, kind="stable")
    joined = joined[order]
    starts = np.flatnonzero(np.concatenate([[True], joined[1:] != joined[:-1]])[: len(joined)])

    def reduced(how: np.ufunc, column: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
        return how.reduceat(np.concatenate(column).take(order, axis=0), starts)

    return Tally(
        joined[starts],
        reduced(np.add, counts),
        reduced(np.add, sums),
        reduced(np.minimum, lows),
        reduced(np.maximum, highs),
    )


class RunningTally:
    """Pieces wait until they have as many rows as the total, so that merging costs no more than twice their rows."""

    def __init__(self) -> None:
        self._pieces: list[Tally] = []
        self._waiting = 0

    def add(self, piece: Tally) -> None:
        if self._pieces and not len(piece.ids):
            return
        if self._pieces:
            self._waiting += len(piece.ids)
        self._pieces.append(piece)
        if self._waiting >= max(_WAITING_ROWS, len(self._pieces[0].ids)):
            self.total()

    def total(self) -> Tally:
        if len(self._pieces) > 1:
            self._pieces, self._waiting = [_merge(self._pieces)], 0
        return self._pieces[0]


def tally_of(block: Block, box: Box) -> Tally:
    """Labels come in long runs along x, so runs are counted rather than voxels. 0 is left out."""
    flat, edges = block.reshape(-1), run_borders(block)
    running = RunningTally()
    for at in range(0, len(edges) - 1, _RUNS_AT_ONCE):
        some = edges[at : at + _RUNS_AT_ONCE + 1]
        kept = flat[some[:-1]] != 0
        starts, lengths = some[:-1][kept], np.diff(some)[kept]
        lows = np.stack(np.unravel_index(starts, block.shape), axis=1) + [span.start for span in box]
        highs, sums = lows.copy(), lows * lengths[:, None]
        highs[:, -1] += lengths - 1
        sums[:, -1] += lengths * (lengths - 1) // 2
        running.add(_merge([Tally(flat[starts], lengths, sums, lows, highs)]))
    return running.total()
