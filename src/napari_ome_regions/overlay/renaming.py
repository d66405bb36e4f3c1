"""What merges and deletions make of an id.

An id may be painted again after it was merged away, and those voxels are then an object of their own. So the answer
depends on since when the voxels have had it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.overlay.actions import DELETE, MERGE, Action
from napari_ome_regions.overlay.pieces import runs_of


@dataclass(frozen=True, eq=False)
class IdTable:
    """Ids, sorted, and what each becomes. Of several rows for one id, the first counts."""

    old: Block
    new: Block

    def of(self, ids: Block) -> Block:
        if not len(self.old):
            return ids
        rows = np.minimum(np.searchsorted(self.old, ids), len(self.old) - 1)
        return np.where(self.old[rows] == ids, self.new[rows], ids)

    def applied_to(self, block: Block, dtype: np.dtype[Any]) -> Block:
        """`block` may be used up."""
        if len(self.old) and block.size:
            values, lengths = runs_of(block.reshape(-1))
            values = values.astype(self.old.dtype)
            if ((renamed := self.of(values)) != values).any():
                return np.repeat(renamed.astype(dtype), lengths).reshape(block.shape)
        return block.astype(dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Renaming:
    """A row for each id that an action took away, in the order of the actions."""

    numbers: NDArray[np.intp]
    old: Block
    new: Block

    @classmethod
    def empty(cls, dtype: np.dtype[Any]) -> Renaming:
        return cls(np.empty(0, np.intp), np.empty(0, dtype), np.empty(0, dtype))

    def continued(self, count: int, actions: Sequence[Action]) -> Renaming:
        """With `actions` in the place of all but the first `count`."""
        kept = np.searchsorted(self.numbers, count)
        numbers, old, new = [], [], []
        for number, action in enumerate(actions, count):
            if action.kind in (MERGE, DELETE):
                into, *gone = action.ids if action.kind == MERGE else (0, *action.ids)
                numbers += [number] * len(gone)
                old += gone
                new += [into] * len(gone)
        if kept == len(self.numbers) and not numbers:
            return self
        columns = zip((self.numbers, self.old, self.new), (numbers, old, new), strict=True)
        return Renaming(*(np.concatenate([own[:kept], np.array(more, own.dtype)]) for own, more in columns))

    @functools.cached_property
    def _sorted(self) -> tuple[Block, NDArray[np.intp], Block]:
        """By old id and then by action: that id, a key that rises throughout, and what those voxels are in the end."""
        last: dict[int, int] = {}
        finals = []
        for old, new in zip(self.old[::-1].tolist(), self.new[::-1].tolist(), strict=True):
            last[old] = last.get(new, new)
            finals.append(last[old])
        order = np.argsort(self.old, kind="stable")
        old_ids = self.old[order]
        keys = np.searchsorted(old_ids, old_ids) << 32 | self.numbers[order]
        return old_ids, keys, np.array(finals[::-1], self.old.dtype)[order]

    def of(self, ids: Block, since: NDArray[np.intp] | None = None) -> Block:
        """What has become of ids that the actions with the numbers `since` painted, or else that the source has."""
        old, keys, finals = self._sorted
        if since is None or not len(old):
            return IdTable(old, finals).of(ids)
        rows = np.minimum(np.searchsorted(keys, np.searchsorted(old, ids) << 32 | since), len(old) - 1)
        return np.where((old[rows] == ids) & (keys[rows] & (2**32 - 1) > since), finals[rows], ids)

    def applied_to(self, block: Block, dtype: np.dtype[Any]) -> Block:
        """Voxels of the source. `block` may be used up."""
        old, _, finals = self._sorted
        return IdTable(old, finals).applied_to(block, dtype)
