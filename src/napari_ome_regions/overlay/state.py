"""What some actions make of the voxels of a source. A state never changes, so any thread may use it."""

from __future__ import annotations

import functools
import pickle
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_ome_regions.arrays.picks import Block, Selection
from napari_ome_regions.overlay.actions import Action
from napari_ome_regions.overlay.painting import Painting, Sampling
from napari_ome_regions.overlay.pieces import Piece
from napari_ome_regions.overlay.renaming import Renaming


class State:
    """`dtype` holds all ids. `beside` is a state with one action more or less, whose work is taken over."""

    def __init__(self, actions: Sequence[Action], dtype: np.dtype[Any], beside: State | None = None) -> None:
        self.actions, self._dtype, self._token = tuple(actions), dtype, uuid.uuid4().hex
        shared = min(len(self.actions), len(beside.actions)) if beside else 0
        renaming, painting = (
            (beside.renaming, beside._painting) if beside else (Renaming.empty(dtype), Painting.empty(dtype))
        )
        self.renaming: Renaming = renaming.continued(shared, self.actions[shared:])
        self._painting: Painting = painting.continued(shared, self.actions[shared:])

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        """A cluster's workers get the edits themselves, so they need not see the folder."""
        return _unpickled, (self._token, self._pickled)

    @functools.cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps((self.actions, self._dtype))

    @functools.cached_property
    def _painted_ids(self) -> Block:
        """As they are now."""
        return self.renaming.of(self._painting.ids, np.repeat(self._painting.numbers, self._painting.counts))

    @property
    def id_range(self) -> tuple[int, int]:
        """The lowest and the highest id that the actions can add."""
        ids = np.concatenate([self._painted_ids, self.renaming.new])
        return int(ids.min(initial=0)), int(ids.max(initial=0))

    def pieces_with(self, value: int) -> list[Piece]:
        """Those that have painted what is now this id."""
        owners = np.repeat(np.arange(len(self._painting.pieces)), self._painting.counts)
        return [self._painting.pieces[number] for number in np.unique(owners[self._painted_ids == value])]

    def paint(self, block: Block, selection: Selection, sampling: Sampling) -> None:
        """Lay the pieces over `block`, which is that selection of a level."""
        self._painting.lay_over(block, selection, sampling, self._painted_ids)


@functools.lru_cache(2)
def _unpickled(token: str, content: bytes) -> State:
    """All tasks that a worker gets share one state."""
    return State(*pickle.loads(content))
