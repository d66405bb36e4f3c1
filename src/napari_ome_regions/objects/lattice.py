"""All labels of a block as runs along x, numbered so that a step to a neighbouring voxel is an addition."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.objects.spans import expanded

Integers = NDArray[np.int64]
Step = tuple[int, int, int]
"""From a voxel to another, along z, y and x. Its first part that is not 0 is positive."""

_RUNS_AT_ONCE = 2**16


class LabelRuns(NamedTuple):
    """Runs that never overlap, in the order of their keys."""

    ids: NDArray[Any]
    starts: Integers
    stops: Integers
    """The key after the last voxel's."""

    @property
    def lengths(self) -> Integers:
        return self.stops - self.starts

    @property
    def size(self) -> int:
        return len(self.ids)

    def take(self, which: Any) -> LabelRuns:
        return LabelRuns(self.ids[which], self.starts[which], self.stops[which])

    def batches(self) -> Iterator[LabelRuns]:
        """A few at a time, as noise has as many runs as voxels. There is one batch even if there is no run."""
        for first in range(0, max(1, self.size), _RUNS_AT_ONCE):
            yield self.take(slice(first, first + _RUNS_AT_ONCE))


def no_runs(dtype: np.dtype[Any]) -> LabelRuns:
    return LabelRuns(np.empty(0, dtype), np.empty(0, np.int64), np.empty(0, np.int64))


def in_order(pieces: Sequence[LabelRuns]) -> LabelRuns:
    if len(pieces) == 1:
        return pieces[0]
    runs = LabelRuns(*map(np.concatenate, zip(*pieces, strict=True)))
    return runs.take(np.argsort(runs.starts, kind="stable"))


@dataclass(frozen=True)
class Lattice:
    """Gives each voxel of a 3D volume a key. Rows and planes lie so far apart that no step wraps into another."""

    shape: tuple[int, ...]
    steps: tuple[Step, ...]

    @property
    def reach(self) -> tuple[int, ...]:
        """The longest step along each axis."""
        return tuple(max((abs(step[axis]) for step in self.steps), default=0) for axis in range(3))

    @property
    def _sizes(self) -> tuple[int, int]:
        """The rows in a plane, and the keys in a row."""
        return self.shape[1] + self.reach[1], self.shape[2] + 2 * self.reach[2] + 1

    def key(self, z: Any, y: Any, x: Any) -> Any:
        rows, keys = self._sizes
        return (z * rows + y) * keys + x

    def place(self, keys: Integers) -> tuple[Integers, Integers, Integers]:
        rows, length = self._sizes
        row = keys // length
        z = row // rows
        return z, row - z * rows, keys - row * length

    def near_face(self, runs: LabelRuns, box: Box) -> dict[tuple[int, int], NDArray[np.bool_]]:
        """By axis and side (-1 or 1): the runs from which a step can leave `box` there."""
        lows = self.place(runs.starts)
        ends = lows[0] + 1, lows[1] + 1, lows[2] + runs.lengths
        near = {}
        for axis, (span, reach) in enumerate(zip(box, self.reach, strict=True)):
            near[axis, -1], near[axis, 1] = lows[axis] < span.start + reach, ends[axis] > span.stop - reach
        return near

    def on_plane(self, runs: LabelRuns, axis: int, index: int) -> LabelRuns:
        at = self.place(runs.starts)[axis]
        if axis < 2:
            return runs.take(at == index)
        keys = runs.starts + (index - at)
        return LabelRuns(runs.ids, keys, keys + 1).take((runs.starts <= keys) & (keys < runs.stops))

    def pairs(self, one: LabelRuns, other: LabelRuns, only: Collection[Step] = ()) -> Iterator[Pairs]:
        """The runs of `other` that a step from a run of `one` may reach, for all steps into one row at a time."""
        for dz, dy in dict.fromkeys(step[:2] for step in only or self.steps):
            steps = [step for step in only or self.steps if step[:2] == (dz, dy)]
            offsets = [self.key(*step) for step in steps]
            firsts = np.searchsorted(other.stops, one.starts + min(offsets), "right")
            mine, theirs = expanded(firsts, np.searchsorted(other.starts, one.stops + max(offsets)))
            yield Pairs(mine, theirs, dict(zip(steps, offsets, strict=True)))


class Pairs(NamedTuple):
    mine: Integers
    theirs: Integers
    offsets: dict[Step, int]


def reached(one: LabelRuns, other: LabelRuns, offset: int) -> Integers:
    """For each pair of runs, from how many voxels of the one a step by `offset` ends in the other."""
    overlap = np.minimum(one.stops + offset, other.stops) - np.maximum(one.starts + offset, other.starts)
    return np.asarray(np.maximum(overlap, 0))
