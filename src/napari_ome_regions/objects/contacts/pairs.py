"""What is known of each pair of objects. It adds up alike in any order, as all sums are of whole numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.objects.contacts.sides import Indexes, Points
from napari_ome_regions.objects.spans import group_starts


class Pairs(NamedTuple):
    """The last axis of each has an entry for each pair, or for each place where a pair is close."""

    first: Block
    second: Block
    gap: Points
    closest: Points
    area: NDArray[np.int64]
    places: NDArray[np.int64]
    sums: Indexes
    """Of the lowest and the highest voxel of each place."""
    lows: Indexes
    highs: Indexes
    is_cut: NDArray[np.bool_]


def no_pairs(first: np.dtype[Any], second: np.dtype[Any]) -> Pairs:
    counts, voxels = np.empty(0, np.int64), np.empty((3, 0), np.intp)
    ids = np.empty(0, first), np.empty(0, second)
    return Pairs(*ids, np.empty(0), np.empty((3, 0)), counts, counts, voxels, voxels, voxels, np.empty(0, bool))


def merged(pieces: Sequence[Pairs]) -> tuple[Pairs, list[Indexes]]:
    """One entry for each pair, in order, and for each of `pieces` the numbers that its entries now have."""
    rows = Pairs(*(np.concatenate(column, axis=-1) for column in zip(*pieces, strict=True)))
    order = np.lexsort((rows.second, rows.first))
    starts = group_starts(rows.first[order], rows.second[order])
    numbers = np.empty(len(order), np.intp)
    numbers[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))

    def reduced(how: np.ufunc, column: NDArray[Any]) -> NDArray[Any]:
        return how.reduceat(column.take(order, axis=-1), starts, axis=-1)

    gap = reduced(np.minimum, rows.gap)
    # Of several places with the smallest gap, the first in z, y, x.
    best = np.flatnonzero(rows.gap == gap[numbers])
    best = best[np.lexsort((*rows.closest[::-1, best], numbers[best]))]
    best = best[group_starts(numbers[best])]
    pairs = Pairs(
        rows.first[best],
        rows.second[best],
        gap,
        rows.closest[:, best],
        reduced(np.add, rows.area),
        reduced(np.add, rows.places),
        reduced(np.add, rows.sums),
        reduced(np.minimum, rows.lows),
        reduced(np.maximum, rows.highs),
        reduced(np.logical_or, rows.is_cut),
    )
    return pairs, np.split(numbers, np.cumsum([len(piece.gap) for piece in pieces])[:-1])
