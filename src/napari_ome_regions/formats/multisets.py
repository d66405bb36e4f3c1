"""Paintera's label multisets, where each voxel lists the ids within it and their counts. We take the commonest id.

A block holds, big-endian: a count n, n commonest ids (n is 0 in newer files), and for each voxel the offset of its
list. The lists follow, little-endian: a length, then an id of 8 bytes and a count of 4 for each entry.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

MAX_BLOCK_BYTES = 2**28
"""Nothing but this bounds a block: at a coarse level, a voxel may list thousands of ids."""

MAX_ID = 2**64 - 4
"""Those above it stand for transparent, invalid and outside."""


def commonest_ids(data: bytes | memoryview, voxels: int) -> NDArray[np.uint64]:
    """Raises ValueError for bytes that do not fit."""
    stated = int.from_bytes(data[:4])
    if stated not in (0, voxels) or len(data) < 4 + 8 * stated + 4 * voxels:
        raise ValueError(f"it is not a label multiset of {voxels} voxels")
    if stated:
        ids = np.frombuffer(data, ">u8", voxels, 4).astype(np.uint64)
    else:
        offsets, start = np.frombuffer(data, ">u4", voxels, 4).astype(np.intp), 4 + 4 * voxels
        ids = _from_lists(np.frombuffer(data, "<u4", (len(data) - start) // 4, start), offsets)
    ids[ids > MAX_ID] = 0
    return ids


def _from_lists(words: NDArray[np.uint32], offsets: NDArray[np.intp]) -> NDArray[np.uint64]:
    if (offsets & 3).any() or offsets.max(initial=0) >= 4 * len(words):
        raise ValueError("a voxel's list of ids lies outside the block")
    places = offsets >> 2
    is_start = np.zeros(len(words), bool)
    is_start[places] = True
    starts = np.flatnonzero(is_start)
    lengths = words[starts].astype(np.intp)
    if (starts + 1 + 3 * lengths > np.append(starts[1:], len(words))).any():
        raise ValueError("its lists of ids overlap, or are cut short")
    starts, lengths = starts[lengths > 0], lengths[lengths > 0]
    winners = np.zeros(len(words), np.uint64)
    if len(starts):
        firsts = np.cumsum(lengths) - lengths
        entries = np.repeat(starts + 1 - 3 * firsts, lengths) + 3 * np.arange(lengths.sum())
        ids, counts = words[entries] | words[entries + 1].astype(np.uint64) << np.uint64(32), words[entries + 2]
        ids[counts < np.repeat(np.maximum.reduceat(counts, firsts), lengths)] = np.iinfo(np.uint64).max
        winners[starts] = np.minimum.reduceat(ids, firsts)  # of equals, Paintera takes the lowest
    return winners.take(places)
