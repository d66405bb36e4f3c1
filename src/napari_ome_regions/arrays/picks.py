"""Indexes along each axis of an array, and gathering them from a block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.geometry.grid import OUTSIDE

Block = NDArray[Any]
Pick = range | NDArray[np.intp]
"""Indexes along one axis, rising or falling. In a view they may begin and end with OUTSIDE."""
Selection = Sequence[Pick]
Key = slice | NDArray[np.intp]
"""A pick as numpy takes it."""


def indexes_of(pick: Pick) -> NDArray[np.intp]:
    return np.arange(pick.start, pick.stop, pick.step) if isinstance(pick, range) else pick


def simplify(pick: Pick) -> Pick:
    """A range instead of an array, where it is one."""
    if isinstance(pick, range) or not len(pick) or OUTSIDE in (pick[0], pick[-1]):
        return pick
    step = int(pick[1] - pick[0]) if len(pick) > 1 else 1
    return range(int(pick[0]), int(pick[-1]) + step, step) if step and (np.diff(pick) == step).all() else pick


def _slice(pick: range) -> slice:
    return slice(pick.start, pick.stop if pick.stop >= 0 else None, pick.step) if pick else slice(0, 0)


def key_of(pick: Pick) -> Key:
    return _slice(pick) if isinstance(pick, range) else pick


def gather(block: Block, keys: Sequence[Key]) -> Block:
    """Every combination of `keys`. numpy would pair up the index arrays of several axes, so they go one at a time."""
    block = block[tuple(key if isinstance(key, slice) else slice(None) for key in keys)]
    for axis, key in enumerate(keys):
        if not isinstance(key, slice):
            block = block[(slice(None),) * axis + (key,)]
    return block


def take(block: Block, picks: Selection) -> Block:
    return gather(block, [key_of(pick) for pick in picks])


def compose(outer: Pick, inner: Pick) -> Pick:
    """`outer[inner]`."""
    if isinstance(inner, range):
        return outer[_slice(inner)]
    return np.where(inner == OUTSIDE, OUTSIDE, indexes_of(outer)[inner])


def inside(pick: Pick) -> slice:
    """The part of a pick that is not OUTSIDE."""
    if isinstance(pick, range):
        return slice(None)
    found = np.flatnonzero(pick != OUTSIDE)
    return slice(int(found[0]), int(found[-1]) + 1) if len(found) else slice(0, 0)


def run_edges(values: NDArray[np.intp]) -> list[int]:
    """0, each position at which the value changes, and the length."""
    return [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
