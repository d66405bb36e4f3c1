"""An edits folder that is open for writing."""

from __future__ import annotations

import operator
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from napari_ome_regions.arrays.changing import frozen
from napari_ome_regions.arrays.jobs import Progress
from napari_ome_regions.edits.points import Point, voxel_at
from napari_ome_regions.edits.section import Section
from napari_ome_regions.errors import EditError, RegionError
from napari_ome_regions.overlay.actions import DELETE, MERGE, NEW_ID, REDO, UNDO, Action
from napari_ome_regions.overlay.journal import Journal
from napari_ome_regions.overlay.pieces import Mask, Piece, pieces_of
from napari_ome_regions.overlay.state import State
from napari_ome_regions.overlay.voxels import with_edits
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import format_shape, plain

if TYPE_CHECKING:
    from napari_ome_regions.edits.tools import Tools


class Edits:
    """Made by `edit` and `annotate`. An action is on the disk when it returns. One that raises changes nothing."""

    def __init__(self, source: Pyramid, journal: Journal, unlock: Callable[[], object]) -> None:
        self.source, self.journal = source, journal
        self.pyramid = with_edits(source, journal)
        """The labels with the edits at every level. It follows later edits too."""
        self._unlock = weakref.finalize(self, unlock)
        self._next_id = journal.header.first_new_id

    @property
    def folder(self) -> Path:
        return self.journal.folder

    @property
    def history(self) -> Sequence[Action]:
        """The actions in effect, from the first."""
        return self.journal.state.actions

    def close(self) -> None:
        """Let another writer in. `pyramid` can still be read."""
        with self.journal.lock:
            self._unlock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Edits of {plain(self.source.name)} in {plain(self.folder)}: {len(self.history)} actions>"

    def merge(self, ids: Iterable[int], *, at: Point | None = None) -> None:
        """Give all of them the first one's id, everywhere. `at` is the place that the history goes to."""
        if len(distinct := self._objects(ids)) < 2:
            raise EditError("A merge needs two different ids.")
        self._record(MERGE, distinct, at)

    def delete(self, ids: Iterable[int], *, at: Point | None = None) -> None:
        """Turn them into background, everywhere."""
        if not (distinct := self._objects(ids)):
            raise EditError("Give the ids to delete.")
        self._record(DELETE, distinct, at)

    def write(self, voxel: Sequence[int], block: Any, mask: Mask | None = None) -> None:
        """Put a block of ids at a voxel of level 0, or only its voxels under `mask`. A 0 erases."""
        shape, block = self.source.grid.shape, np.asarray(block)
        if block.dtype.kind not in "biu" or not block.size or block.ndim > len(shape) or len(voxel) != len(shape):
            axes = ", ".join(self.source.grid.axes)
            raise EditError(f"Give a voxel ({axes}), and a block of whole numbers with at most those axes.")
        block = np.array(block, np.uint8 if block.dtype.kind == "b" else None, copy=None, ndmin=len(shape))
        start = list(map(operator.index, voxel))
        if any(at < 0 or at + n > size for at, n, size in zip(start, block.shape, shape, strict=True)):
            raise RegionError(
                f"A block of {format_shape(block.shape)} at voxel {tuple(start)} leaves {self.source.name}, "
                f"which has {format_shape(shape)} voxels."
            )
        self.paint(list(pieces_of(start, block, None if mask is None else np.broadcast_to(mask, block.shape) != 0)))

    def paint(self, pieces: Sequence[Piece], kind: str | None = None) -> None:
        """Make one action of pieces. Without any, there is none."""
        ids = sorted({self._checked(value) for piece in pieces for value in piece.ids} - {0})
        if pieces:
            self._record(kind or ("paint" if ids else "erase"), ids if len(ids) < 4 else (), None, pieces)

    def split(
        self, id: int, first: Point, second: Point, *, progress: Progress | None = None, cancel: Cancel | None = None
    ) -> int:
        """Cut an object where it is narrowest between two points on it. Returns the new id of the second side."""
        (value,), (state, tools) = self._objects([id]), self._tools(progress, cancel)
        new, pieces = tools.split(value, voxel_at(self.source, first), voxel_at(self.source, second))
        self._record("split", [value, new], second, pieces, tools.cancel, state)
        return new

    def split_parts(
        self, id: int, at: Point | None = None, *, progress: Progress | None = None, cancel: Cancel | None = None
    ) -> list[int]:
        """Give each disconnected part a new id, and return those. The part `at` a point, or else the largest, stays."""
        (value,), (state, tools) = self._objects([id]), self._tools(progress, cancel)
        voxel = voxel_at(self.source, self.source.region.centre if at is None else at)
        new, pieces = tools.split_parts(value, voxel, state.pieces_with(value), is_on_it=at is not None)
        self._record("split", [value, *new], at, pieces, tools.cancel, state)
        return new

    def fill(
        self,
        id: int,
        at: Point,
        axes: Iterable[str] = "zyx",
        *,
        contiguous: bool = True,
        progress: Progress | None = None,
        cancel: Cancel | None = None,
    ) -> None:
        """Give an id to what is connected to a point along `axes`, however far that reaches."""
        value, voxel, (state, tools) = self._checked(id), voxel_at(self.source, at), self._tools(progress, cancel)
        if (old := tools.id_at(voxel)) != value:
            section = Section(voxel, [n for n, axis in enumerate(self.source.grid.axes) if axis in set(axes)])
            pieces = tools.fill(section, old, value, contiguous=contiguous)
            self._record("fill", [value], voxel, pieces, tools.cancel, state)

    def fill_between(
        self,
        id: int,
        first: Point,
        second: Point,
        axis: str = "z",
        *,
        preserve_labels: bool = False,
        progress: Progress | None = None,
        cancel: Cancel | None = None,
    ) -> None:
        """Join the shapes of an id at two points, through the slices along `axis` that lie between them."""
        (value,), (state, tools), grid = self._objects([id]), self._tools(progress, cancel), self.source.grid
        if len(grid.space) < 3 or axis not in grid.space:
            raise EditError(f"{self.source.name} has no slices along {axis}.")
        ends = [voxel_at(self.source, point) for point in (first, second)]
        pieces = tools.fill_between(value, ends[0], ends[1], grid.space[axis], preserve_labels=preserve_labels)
        if not pieces:
            raise EditError("Other labels take up all the room between the two.")
        self._record("fill between", [value], None, pieces, tools.cancel, state)

    def new_id(self) -> int:
        """An id that neither the source nor these edits have, and that was never handed out."""
        return self._new_ids(1)[0]

    def undo(self) -> Action | None:
        """Returns the action that was undone, if there was one."""
        with self.journal.lock:
            last = self.history[-1] if self.history else None
            if last:
                self._record(UNDO)
        return last

    def redo(self) -> Action | None:
        with self.journal.lock:
            following = next(iter(self.journal.undone), None)
            if following:
                self._record(REDO)
        return following

    def _new_ids(self, count: int) -> list[int]:
        with self.journal.lock:
            ids: list[int] = []
            while len(ids) < count:
                if self._next_id not in self.journal.header.ids:
                    raise EditError(f"No new id is left in the type {self.pyramid.dtype}. Save, and edit the result.")
                if self._next_id not in self.journal.used_ids and self._next_id != self.source.legend.unknown:
                    ids.append(self._next_id)
                self._next_id += 1
            self._record(NEW_ID, ids)
        return ids

    def _checked(self, value: int) -> int:
        if operator.index(value) not in (ids := self.journal.header.ids):
            raise EditError(f"These edits hold ids from {ids[0]} to {ids[-1]}, and not {value}.")
        return operator.index(value)

    def _objects(self, ids: Iterable[int]) -> list[int]:
        if 0 in (distinct := list(dict.fromkeys(map(self._checked, ids)))):
            raise EditError("0 is the background, and no object.")
        return distinct

    def _tools(self, progress: Progress | None, cancel: Cancel | None) -> tuple[State, Tools]:
        from napari_ome_regions.edits.tools import Tools  # scikit-image and scipy take long to import

        with self.journal.lock:
            self._check_open()
            levels = [level.but(voxels=frozen(level.voxels, narrow=True)) for level in self.pyramid.levels]
            return self.journal.state, Tools(levels, self.pyramid.dtype, self._new_ids, progress, cancel or Cancel())

    def _check_open(self) -> None:
        if not self._unlock.alive:
            raise EditError(f"{self.folder} was closed. Open it again to go on.")

    def _record(
        self,
        kind: str,
        ids: Sequence[int] = (),
        at: Point | None = None,
        pieces: Sequence[Piece] = (),
        cancel: Cancel | None = None,
        made_from: State | None = None,
    ) -> None:
        voxel: Sequence[int] | None = None if at is None else voxel_at(self.source, at)
        if voxel is None and pieces:
            voxel = pieces[len(pieces) // 2].painted_voxel()
        with self.journal.lock:
            self._check_open()
            if cancel:
                cancel.check()
            if made_from and made_from.actions != self.history:
                raise EditError(f"The labels were edited while the {kind} was worked out. Try it again.")
            self.journal.record(Action(kind, list(ids), voxel and list(voxel), pieces, round(time.time(), 1)))
