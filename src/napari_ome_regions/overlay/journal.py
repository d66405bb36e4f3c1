"""The history of one edits folder, as this process knows it. All pyramids that show the folder share one."""

from __future__ import annotations

import contextlib
import json
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

from psygnal import Signal

from napari_ome_regions.errors import EditError, ReadError
from napari_ome_regions.overlay import log
from napari_ome_regions.overlay.actions import NEW_ID, REDO, UNDO, Action, decode, encode
from napari_ome_regions.overlay.folder import ACTIONS
from napari_ome_regions.overlay.header import Header
from napari_ome_regions.overlay.pieces import Piece
from napari_ome_regions.overlay.state import State

_journals: weakref.WeakValueDictionary[tuple[Path, str], Journal] = weakref.WeakValueDictionary()


def journal_in(folder: Path, header: Header) -> Journal:
    """With all that the folder holds now."""
    journal = _journals.setdefault((folder.resolve(), header.identity), Journal(folder, header))
    journal.catch_up()
    return journal


class Journal:
    changed = Signal(object)
    """Emitted with the journal, on the thread that changed what the labels show."""

    def __init__(self, folder: Path, header: Header) -> None:
        self.folder, self.header = folder, header
        self.state = State((), header.dtype)
        self.undone: Sequence[Action] = ()
        """What can be redone, the next one first."""
        self.draft: State | None = None
        """A stroke that is still being painted. It is shown, but is no part of the state."""
        self.used_ids: set[int] = set()
        """All that were handed out or painted, undone or not."""
        self.is_cut_short = False
        self.lock = threading.RLock()
        self._path = folder / ACTIONS
        self._end, self._stamp = 0, (-1, 0)

    def _stat(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns

    def catch_up(self) -> None:
        """Read the log again, if another process has written to it."""
        with self.lock:
            try:
                if (stamp := self._stat()) == self._stamp:
                    return
                content = self._path.read_bytes()
            except OSError as error:
                raise ReadError(
                    f"Could not read {self._path}: {error.strerror}. Use a whole copy of the folder."
                ) from None
            records, end = log.read_records(content, self._path)
            done: list[Action] = []
            undone: list[Action] = []
            used: set[int] = set()
            shape, ids = self.header.grids[0].shape, self.header.ids
            for number, (text, data) in enumerate(records):
                try:
                    action = decode(json.loads(text.decode()), data, shape, ids)
                    _step(done, undone, action)
                except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
                    at = sum(len(log.framed(record)) for record in records[:number])
                    raise log.damaged(self._path, number, at, str(error)) from None
                used.update(action.ids, *(piece.ids for piece in action.pieces))
            self.state, self.undone, self.used_ids = State(done, self.header.dtype), undone[::-1], used
            self._end, self._stamp, self.is_cut_short = end, (len(content), stamp[1]), end < len(content)
        self.changed.emit(self)

    def record(self, action: Action) -> None:
        """Put it on the disk, and then into effect. Only the process that holds the folder's lock may."""
        with self.lock:
            done, undone = list(self.state.actions), list(self.undone[::-1])
            _step(done, undone, action)
            text, data = encode(action)
            try:  # a record that could not be read back would lock the user out of all the others
                decode(json.loads(text), data, self.header.grids[0].shape, self.header.ids)
            except ValueError as error:
                raise EditError(f"This edit was not made: {error}.") from None
            if self.is_cut_short:
                self._cut_off_unfinished()
            self._end = log.append(self._path, (text, data), self._end)
            self._stamp = self._stat()
            self.used_ids.update(action.ids, *(piece.ids for piece in action.pieces))
            if action.kind == NEW_ID:
                return
            self.state, self.undone = State(done, self.header.dtype, self.state), undone[::-1]
        self.changed.emit(self)

    def _cut_off_unfinished(self) -> None:
        log.cut(self._path, self._end, self._stamp[0])
        self.is_cut_short = False

    def show_draft(self, pieces: Sequence[Piece]) -> None:
        self.draft = State([Action("paint", pieces=pieces)], self.header.dtype)
        self.changed.emit(self)

    @contextlib.contextmanager
    def ending_draft(self) -> Iterator[None]:
        """The block may record it. Whether it does or not, the labels are drawn again once."""
        try:
            with self.changed.blocked():
                yield
        finally:
            self.draft = None
            self.changed.emit(self)


def _step(done: list[Action], undone: list[Action], action: Action) -> None:
    if action.kind == UNDO:
        undone.append(done.pop())
    elif action.kind == REDO:
        done.append(undone.pop())
    elif action.kind != NEW_ID:
        done.append(action)
        undone.clear()
