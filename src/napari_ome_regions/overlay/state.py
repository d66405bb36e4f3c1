"""What some actions make of the voxels of a source. A state never changes, so any thread may use it."""

from __future__ import annotations

import functools
import itertools
import pickle
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.picks import Block, Selection, gather, indexes_of, key_of, simplify
from napari_ome_regions.overlay.actions import DELETE, MERGE, Action
from napari_ome_regions.overlay.pieces import Piece, runs_of
from napari_ome_regions.storage.cache import Cache

_marks: Cache[Block] = Cache(2**28)
"""Of pieces, as each level samples them."""


class Sampling:
    """Along each axis of a level, the voxel of level 0 that holds the centre of each of its own. They never fall."""

    def __init__(self, centres: Sequence[NDArray[np.intp]]) -> None:
        self.centres, self.token = centres, uuid.uuid4().hex


class State:
    def __init__(self, actions: Sequence[Action]) -> None:
        self.actions = tuple(actions)
        self._token = uuid.uuid4().hex
        self._boxes: dict[str, tuple[NDArray[np.intp], NDArray[np.intp]]] = {}
        self._palettes: dict[tuple[int, np.dtype[Any]], Block] = {}
        self._tables: dict[np.dtype[Any], tuple[Block, Block]] = {}

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        """A cluster's workers get the edits themselves, so they need not see the folder."""
        return _unpickled, (self._token, self._pickled)

    @functools.cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(self.actions)

    @functools.cached_property
    def _fates(self) -> dict[int, list[tuple[int, int]]]:
        """For each id that was merged away or deleted: by which actions, last first, and what those voxels are now.

        An id may be painted again afterwards, and those voxels are then an object of their own.
        """
        fates: dict[int, list[tuple[int, int]]] = {}
        for number in reversed(range(len(self.actions))):
            action = self.actions[number]
            if action.kind in (MERGE, DELETE):
                kept, *gone = action.ids if action.kind == MERGE else (0, *action.ids)
                final = fates[kept][-1][1] if kept in fates else kept
                for value in gone:
                    fates.setdefault(value, []).append((number, final))
        return fates

    def _id_now(self, value: int, since: int) -> int:
        """What has become of voxels that had this id after the action with the number `since`."""
        return next((final for number, final in reversed(self._fates.get(value, ())) if number > since), value)

    @functools.cached_property
    def _pieces(self) -> list[tuple[int, Piece]]:
        return [(number, piece) for number, action in enumerate(self.actions) for piece in action.pieces]

    def pieces_with(self, value: int) -> list[Piece]:
        """Those that have painted what is now this id."""
        return [piece for since, piece in self._pieces if any(self._id_now(own, since) == value for own in piece.ids)]

    @functools.cached_property
    def id_range(self) -> tuple[int, int]:
        """The lowest and the highest id that the actions can add."""
        painted = (value for _, piece in self._pieces for value in piece.ids)
        values = [0, *painted, *(action.ids[0] for action in self.actions if action.kind == MERGE)]
        return min(values), max(values)

    def renamed(self, block: Block, dtype: np.dtype[Any]) -> Block:
        """Voxels of the source after the merges and deletions. `block` may be used up."""
        old, new = self._table(dtype)
        if not len(old) or not block.size:
            return block.astype(dtype, copy=False)
        values, lengths = runs_of(block.reshape(-1))
        values = values.astype(dtype)
        places = np.minimum(np.searchsorted(old, values), len(old) - 1)
        if not (is_changed := old[places] == values).any():
            return block.astype(dtype, copy=False)
        return np.repeat(np.where(is_changed, new[places], values), lengths).reshape(block.shape)

    def _table(self, dtype: np.dtype[Any]) -> tuple[Block, Block]:
        if dtype not in self._tables:
            least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
            old = sorted(value for value in self._fates if least <= value <= most)
            self._tables[dtype] = np.array(old, dtype), np.array([self._fates[value][-1][1] for value in old], dtype)
        return self._tables[dtype]

    def paint(self, block: Block, selection: Selection, sampling: Sampling) -> None:
        """Lay the pieces over `block`, which is that selection of a level."""
        if not self._pieces or not block.size:
            return
        steps = tuple(slice(None, None, -1 if pick[0] > pick[-1] else 1) for pick in selection)
        block, picks = block[steps], [indexes_of(pick)[step] for pick, step in zip(selection, steps, strict=True)]
        starts, stops = self._boxes_in(sampling)
        numbers = np.arange(len(self._pieces))
        for axis in np.argsort(block.shape):  # the thinnest axis rules out the most
            firsts, ends = (np.searchsorted(picks[axis], edges[axis, numbers]) for edges in (starts, stops))
            numbers = numbers[firsts < ends]
        firsts, ends = (np.array(list(map(np.searchsorted, picks, edges[:, numbers]))) for edges in (starts, stops))
        has_gaps = [len(pick) > 1 and bool((np.diff(pick) != 1).any()) for pick in picks]
        rows = zip(numbers.tolist(), firsts.T.tolist(), ends.T.tolist(), starts[:, numbers].T.tolist(), strict=True)
        for number, first, end, start in rows:
            keys = [
                key_of(simplify(pick[a:b] - at)) if gaps else slice(pick[a] - at, pick[a] - at + b - a)
                for pick, a, b, at, gaps in zip(picks, first, end, start, has_gaps, strict=True)
            ]
            marks = gather(self._sampled(number, sampling), keys)
            ids = self._palette(number, block.dtype).take(marks)
            np.copyto(block[tuple(map(slice, first, end))], ids, where=marks != 0)

    @functools.cached_property
    def _corners(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Where the pieces begin and end at level 0, with a row for each axis."""
        numbers = itertools.chain.from_iterable([*piece.start, *piece.shape] for _, piece in self._pieces)
        starts, shapes = np.fromiter(numbers, np.intp).reshape(len(self._pieces), 2, -1).transpose(1, 2, 0)
        return starts, starts + shapes

    def _boxes_in(self, sampling: Sampling) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        if sampling.token not in self._boxes:
            starts, stops = (np.array(list(map(np.searchsorted, sampling.centres, rows))) for rows in self._corners)
            self._boxes[sampling.token] = starts, stops
        return self._boxes[sampling.token]

    def _sampled(self, number: int, sampling: Sampling) -> Block:
        piece = self._pieces[number][1]
        if (marks := _marks.get((piece, sampling.token))) is None:
            starts, stops = (edges[:, number] for edges in self._boxes_in(sampling))
            spans = zip(sampling.centres, starts, stops, piece.start, strict=True)
            keys = [key_of(simplify(along[start:stop] - at)) for along, start, stop, at in spans]
            marks = np.ascontiguousarray(gather(piece.marks(), keys))
            _marks.put((piece, sampling.token), marks, marks.nbytes)
        return marks

    def _palette(self, number: int, dtype: np.dtype[Any]) -> Block:
        if (number, dtype) not in self._palettes:
            since, piece = self._pieces[number]
            self._palettes[number, dtype] = np.array([0, *(self._id_now(value, since) for value in piece.ids)], dtype)
        return self._palettes[number, dtype]


@functools.lru_cache(2)
def _unpickled(token: str, actions: bytes) -> State:
    """All tasks that a worker gets share one state."""
    return State(pickle.loads(actions))
