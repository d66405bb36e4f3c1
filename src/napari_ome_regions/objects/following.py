"""Following an object from block to block. Only the blocks that it reaches are read."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.blocks import largest_block, stored_edges
from napari_ome_regions.arrays.derived import read_each
from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.objects.runs import Runs, are_at, joined, runs_by_value

Place = tuple[int, ...]
"""Of a block among the blocks, or a step from one to a neighbour."""
Mask = NDArray[np.bool_]

_OUTERMOST = {-1: slice(None, 1), 0: slice(None), 1: slice(-1, None)}
_SHORTEST_SIDE, _SHORTEST_IN_A_PLANE, _MOST_VOXELS = 32, 256, 2**24
"""Each block on the way costs a round trip, so small and flat chunks are joined."""
_BLOCKS_AT_ONCE = 128


class _Block:
    """The pieces into which the voxels of one id fall in one block. It keeps their runs, and its own six sides."""

    def __init__(self, mask: Mask, box: Box, neighbours: Mask | None) -> None:
        """Without `neighbours`, all its voxels count as one piece."""
        is_plain = neighbours is None or not mask.any() or mask.all()
        pieces = mask.view(np.uint8) if is_plain else _label(mask, neighbours)
        self.runs = runs_by_value(pieces, box)
        self.reached: set[int] = set()
        self._sides: dict[tuple[int, int], NDArray[Any]] = {}
        for axis, way in itertools.product(range(3), (-1, 1)):
            side = pieces[(*[slice(None)] * axis, _OUTERMOST[way])]
            if side.any():
                self._sides[axis, way] = side.astype(np.min_scalar_type(len(self.runs)))

    def towards(self, step: Place) -> NDArray[Any] | None:
        """The pieces on the side, edge or corner that meets a neighbour. None if that whole side is empty."""
        side = self._sides.get(next((axis, way) for axis, way in enumerate(step) if way))
        return None if side is None else side[tuple(_OUTERMOST[way] for way in step)]

    def piece_at(self, voxel: Sequence[int]) -> set[int]:
        return {piece for piece, runs in self.runs.items() if are_at(runs, voxel).any()}


def _label(mask: Mask, neighbours: Mask | None) -> NDArray[Any]:
    from scipy import ndimage

    return np.asarray(ndimage.label(mask, neighbours)[0])


def _widened(mask: Mask) -> Mask:
    from scipy import ndimage

    return np.asarray(ndimage.maximum_filter(mask, 3, mode="constant"))


class Follower:
    """Finds the voxels of `value` that are joined to the voxel `start`, by faces or, if `diagonal`, in any way.

    Without a start it takes all voxels of that value in the blocks that it is told to `expect` them in, and in every
    block that they lead to. Call `advance` until `is_done`.
    """

    def __init__(
        self, voxels: Voxels, value: int, start: Sequence[int] | None, options: ReadOptions, *, diagonal: bool = True
    ) -> None:
        self._voxels, self._value, self._start, self._options = voxels, value, start, options
        self._edges, self._diagonal = following_edges(voxels), diagonal
        self._neighbours = np.abs(np.indices((3, 3, 3)) - 1).sum(axis=0) <= (3 if diagonal else 1)
        self._steps = [tuple(step) for step in (np.argwhere(self._neighbours) - 1).tolist() if any(step)]
        self.voxels_read = 0
        self._blocks: dict[Place, _Block] = {}
        self._unread: dict[Place, list[tuple[Place, Mask]]] = {}
        """In the order of reading. For each block: the steps back to where the object came from, and where it met."""
        self._found: list[Runs] = []
        self._first: Place | None = None
        if start is not None:
            self._first = tuple(bisect.bisect(edges, at) - 1 for edges, at in zip(self._edges, start, strict=True))
            self._unread[self._first] = []

    def expect(self, runs: Runs) -> None:
        """Read the blocks that hold these voxels together, instead of finding them one round trip after another."""
        columns = (runs[:, 0], runs[:, 1], runs[:, 2], runs[:, 3] - 1)
        edges = [*self._edges, self._edges[2]]
        rows = np.stack([np.searchsorted(*pair, side="right") - 1 for pair in zip(edges, columns, strict=True)], axis=1)
        for z, y, first, last in np.unique(rows, axis=0).tolist():
            for x in range(first, last + 1):
                self._unread.setdefault((z, y, x), [])

    def expect_everywhere(self) -> None:
        for place in itertools.product(*(range(len(edges) - 1) for edges in self._edges)):
            self._unread.setdefault(place, [])

    @property
    def is_done(self) -> bool:
        return not self._unread

    @property
    def block_count(self) -> int:
        return len(self._blocks)

    @property
    def share(self) -> float:
        """How many of the blocks that are known of have been read."""
        return len(self._blocks) / max(1, len(self._blocks) + len(self._unread))

    def runs(self) -> Runs:
        """What has been found so far."""
        return joined(self._found)

    def advance(self) -> None:
        """Read the next blocks, side by side."""
        places = list(itertools.islice(self._unread, _BLOCKS_AT_ONCE))
        boxes = [tuple(range(*edges[i : i + 2]) for edges, i in zip(self._edges, at, strict=True)) for at in places]
        read = read_each([(self._voxels, box) for box in boxes], self._options)
        for place, box, values in zip(places, boxes, read, strict=True):
            self._options.cancel.check()
            neighbours = None if self._start is None else self._neighbours
            block = self._blocks[place] = _Block(values == self._value, box, neighbours)
            self.voxels_read += values.size
            pieces = {piece for entry in self._unread.pop(place) for piece in _entered(block, *entry)}
            if self._start is None:
                pieces = set(block.runs)
            elif place == self._first:
                pieces |= block.piece_at(self._start)
            self._spread(place, pieces)

    def _spread(self, place: Place, pieces: Iterable[int]) -> None:
        """Take some pieces of a block, and all that they lead to in the blocks that have been read."""
        waiting = [(place, set(pieces))]
        while waiting:
            place, pieces = waiting.pop()
            block = self._blocks[place]
            if not (new := sorted(pieces - block.reached)):
                continue
            block.reached.update(new)
            self._found += [block.runs[piece] for piece in new]
            for step in self._steps:
                beside = tuple(i + way for i, way in zip(place, step, strict=True))
                if not all(0 <= i < len(edges) - 1 for i, edges in zip(beside, self._edges, strict=True)):
                    continue
                if (side := block.towards(step)) is None or not side.any() or not (met := np.isin(side, new)).any():
                    continue
                back, met = tuple(-way for way in step), _widened(met) if self._diagonal else met
                if beside in self._blocks:
                    waiting.append((beside, _entered(self._blocks[beside], back, met)))
                else:
                    self._unread.setdefault(beside, []).append((back, met))


def _entered(block: _Block, back: Place, met: Mask) -> set[int]:
    """The pieces at the voxels `met`, on the side that faces the neighbour a step `back`."""
    if (side := block.towards(back)) is None or len(block.reached) == len(block.runs):
        return set()
    return set(np.unique(side[met]).tolist()) - {0}


def following_edges(voxels: Voxels) -> list[list[int]]:
    edges = stored_edges(voxels)
    sides, shortest = largest_block(edges), _SHORTEST_IN_A_PLANE if 1 in voxels.shape else _SHORTEST_SIDE
    for axis in np.argsort(sides).tolist():
        step = max(1, min(math.ceil(shortest / sides[axis]), _MOST_VOXELS // math.prod(sides)))
        edges[axis] = [*edges[axis][:-1:step], edges[axis][-1]]
        sides[axis] *= step
    return edges
