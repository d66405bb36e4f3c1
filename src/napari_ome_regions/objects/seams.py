"""Bringing together the runs on either side of the borders between blocks.

Reading each block with a rim would fetch its neighbours' chunks too. So each block hands in the runs near its faces,
and these wait until the blocks beyond that face have come.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from napari_ome_regions.arrays.blocks import Edges
from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.objects.lattice import LabelRuns, Lattice, in_order

Faces = dict[tuple[int, int], LabelRuns]
"""By axis and side (-1 or 1)."""
_Place = tuple[int, ...]
"""A block's number along each axis."""


def faces_of(runs: LabelRuns, lattice: Lattice, box: Box) -> Faces:
    return {face: runs.take(near) for face, near in lattice.near_face(runs, box).items()}


@dataclass
class _Waiting:
    runs: LabelRuns
    to_come: int


class Seams:
    def __init__(self, edges: Edges, lattice: Lattice) -> None:
        self._edges, self._reach = edges, lattice.reach
        self._waiting: dict[tuple[_Place, int, int], _Waiting] = {}

    def meet(self, box: Box, faces: Faces) -> Iterator[tuple[LabelRuns, LabelRuns]]:
        """Runs of this block and of earlier ones, both ways round. Each step across a border is in one such pair."""
        place = tuple(bisect.bisect_left(along, span.start) for along, span in zip(self._edges, box, strict=True))
        for (axis, side), mine in faces.items():
            theirs, to_come = [], 0
            for other in self._beyond(place, box, axis, side):
                waiting = self._waiting.get((other, axis, -side))
                if waiting is None:
                    to_come += 1
                    continue
                if waiting.runs.size:
                    theirs.append(waiting.runs)
                waiting.to_come -= 1
                if not waiting.to_come:
                    del self._waiting[other, axis, -side]
            if to_come:
                self._waiting[place, axis, side] = _Waiting(mine, to_come)
            if mine.size and theirs:
                joined = in_order(theirs)
                yield mine, joined
                yield joined, mine

    def _beyond(self, place: _Place, box: Box, axis: int, side: int) -> Iterator[_Place]:
        """The blocks within a step. One that lies across a corner belongs to the first axis along which it differs."""
        near = [
            range(
                max(0, bisect.bisect_right(along, span.start - reach) - 1),
                min(len(along) - 1, bisect.bisect_left(along, span.stop + reach)),
            )
            for along, span, reach in zip(self._edges, box, self._reach, strict=True)
        ]
        across = [number for number in near[axis] if (number - place[axis]) * side > 0]
        return itertools.product(*([number] for number in place[:axis]), across, *near[axis + 1 :])
