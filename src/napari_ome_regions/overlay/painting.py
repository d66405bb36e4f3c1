"""All pieces that some actions have painted, and laying them over a part of any level."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.picks import Block, Selection, gather, indexes_of, key_of, simplify
from napari_ome_regions.overlay.actions import Action
from napari_ome_regions.overlay.pieces import Piece
from napari_ome_regions.storage.cache import Cache

Indexes = NDArray[np.intp]

_marks: Cache[Block] = Cache(2**28)
"""Of pieces, as each level samples them."""


class Sampling:
    """Along each axis of a level, the voxel of level 0 that holds the centre of each of its own. They never fall."""

    def __init__(self, centres: Sequence[Indexes]) -> None:
        self.centres, self.token = centres, uuid.uuid4().hex
        self.is_finest = all(np.array_equal(along, np.arange(len(along))) for along in centres)


@dataclass(frozen=True, eq=False)
class Painting:
    """In arrays, as an object for each piece at each action would keep Python's garbage collector busy."""

    pieces: Sequence[Piece]
    numbers: Indexes
    """Of the action of each piece."""
    boxes: Indexes
    """The start and then the shape of each piece, end to end."""
    ids: Block
    """What each mark of each piece stands for, end to end. A mark of 0 has a place too."""
    counts: Indexes
    """How many of `ids` each piece has."""
    _edges: dict[str, tuple[Indexes, Indexes]] = field(default_factory=dict)

    @classmethod
    def empty(cls, dtype: np.dtype[Any]) -> Painting:
        none = np.empty(0, np.intp)
        return cls([], none, none, np.empty(0, dtype), none)

    def continued(self, count: int, actions: Sequence[Action]) -> Painting:
        """With `actions` in the place of all but the first `count`."""
        kept, pieces = int(np.searchsorted(self.numbers, count)), [p for action in actions for p in action.pieces]
        if kept == len(self.pieces) and not pieces:
            return self

        def joined(own: Block, length: int, more: list[int]) -> Block:
            return np.concatenate([own[:length], np.array(more, own.dtype)])

        box_length = len(self.boxes) // max(len(self.pieces), 1)
        return Painting(
            [*self.pieces[:kept], *pieces],
            joined(self.numbers, kept, [n for n, action in enumerate(actions, count) for _ in action.pieces]),
            joined(self.boxes, kept * box_length, [n for piece in pieces for n in (*piece.start, *piece.shape)]),
            joined(self.ids, self.counts[:kept].sum(), [value for piece in pieces for value in (0, *piece.ids)]),
            joined(self.counts, kept, [len(piece.ids) + 1 for piece in pieces]),
        )

    def lay_over(self, block: Block, selection: Selection, sampling: Sampling, ids: Block) -> None:
        """`block` is that selection of a level. `ids` take the place of those that were painted."""
        if not self.pieces or not block.size:
            return
        steps = tuple(slice(None, None, -1 if pick[0] > pick[-1] else 1) for pick in selection)
        block, picks = block[steps], [indexes_of(pick)[step] for pick, step in zip(selection, steps, strict=True)]
        starts, stops = self._edges_in(sampling)
        found = np.arange(len(self.pieces))
        for axis in np.argsort(block.shape):  # the thinnest axis rules out the most
            firsts, ends = (np.searchsorted(picks[axis], edges[axis, found]) for edges in (starts, stops))
            found = found[firsts < ends]
        firsts, ends = (np.array(list(map(np.searchsorted, picks, edges[:, found]))) for edges in (starts, stops))
        has_gaps = [len(pick) > 1 and bool((np.diff(pick) != 1).any()) for pick in picks]
        offsets = (np.cumsum(self.counts) - self.counts)[found]
        rows = (column.T.tolist() for column in (found, offsets, firsts, ends, starts[:, found]))
        for number, offset, first, end, start in zip(*rows, strict=True):
            keys = [
                key_of(simplify(pick[a:b] - at)) if gaps else slice(pick[a] - at, pick[a] - at + b - a)
                for pick, a, b, at, gaps in zip(picks, first, end, start, has_gaps, strict=True)
            ]
            marks = self._sampled(number, sampling)
            marks = gather(marks, keys) if any(has_gaps) else marks[tuple(keys)]
            part = block[tuple(map(slice, first, end))]
            values = ids[offset + 1] if self.counts[number] == 2 else ids[offset:].take(marks)
            np.copyto(part, values, "unsafe", where=marks != 0)

    def _edges_in(self, sampling: Sampling) -> tuple[Indexes, Indexes]:
        """Where the pieces begin and end on a level, with a row for each axis."""
        if sampling.token not in self._edges:
            starts, shapes = self.boxes.reshape(len(self.pieces), 2, -1).transpose(1, 2, 0)
            first, end = (
                np.array(list(map(np.searchsorted, sampling.centres, at))) for at in (starts, starts + shapes)
            )
            self._edges[sampling.token] = first, end
        return self._edges[sampling.token]

    def _sampled(self, number: int, sampling: Sampling) -> Block:
        piece = self.pieces[number]
        if (marks := _marks.get(key := (piece, sampling.token))) is None:
            starts, stops = (edges[:, number].tolist() for edges in self._edges_in(sampling))
            marks = piece.marks()
            if not sampling.is_finest:
                spans = zip(sampling.centres, starts, stops, piece.start, strict=True)
                marks = gather(marks, [along[start:stop] - at for along, start, stop, at in spans])
            _marks.put(key, marks, marks.nbytes)
        return marks
