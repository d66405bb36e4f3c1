"""napari's brush, eraser, fill, polygon and picker on a pyramid.

All of them end in a few public methods of the layer, which index its data and so fail on a pyramid. While it is edited
the layer gets ours instead, which write to the edits. It shows those like any other voxels, so the tools reach wherever
the view does, and there is no second layer to keep in step.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from qtpy.QtCore import QObject, Qt, Signal

from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.edits.stroke import Patch, Stroke, clipped, dab, polygon
from napari_ome_regions.errors import EditError, OmeRegionsError
from napari_ome_regions.storage.chunks.fetcher import Urgency
from napari_ome_regions.viewer.caller import find_caller
from napari_ome_regions.viewer.editing.target import Target

PAINTING_MODES = ("paint", "erase", "fill", "polygon")

_METHODS = ("paint", "paint_polygon", "fill", "block_history", "undo", "redo")


class Owner(Protocol):
    @property
    def is_busy(self) -> bool: ...

    def run(self, work: Callable[..., object]) -> None: ...

    def refuse(self, reason: object) -> None: ...

    def undo(self) -> None: ...

    def redo(self) -> None: ...


class _BeforeNextFrame(QObject):
    """A timer would fire only after Qt has drawn the brush's cursor, which is a whole frame later."""

    called = Signal()


def _give_up_lasso(layer: Any) -> None:
    """napari's own Esc does that without any event, but a change of tool has one."""
    layer.mode = "pan_zoom"
    layer.mode = "paint"


class Brush:
    def __init__(self, target: Target, owner: Owner) -> None:
        self._target, self._owner, self._layer, self._edits = target, owner, target.layer, target.edits
        self._stroke: Stroke | None = None
        self._depth = 0
        """Of `block_history` within itself."""
        self._mode, self._last_object = self._layer.mode, self._layer.selected_label
        self._is_shown, self._later = True, _BeforeNextFrame()
        self._later.called.connect(self._show, Qt.ConnectionType.QueuedConnection)
        self._is_lasso = False
        """Whether the stroke is napari's lasso: a right click begins it, and it goes on until it closes."""
        events = self._layer.events
        self._connections = [
            (events.editable, self._keep_editable),
            (target.viewer.dims.events.ndisplay, self._keep_editable),
            (events.mode, self._on_mode),
            (events.selected_label, self._on_label),
        ]
        for event, handler in self._connections:
            event.connect(handler)
        for name in _METHODS:
            setattr(self._layer, name, getattr(self, name))
        self._layer.mouse_drag_callbacks.append(self._pick)
        self._keep_editable()
        self._on_mode()

    def close(self) -> None:
        self.finish()
        for event, handler in self._connections:
            event.disconnect(handler)
        for name in _METHODS:
            delattr(self._layer, name)
        self._layer.mouse_drag_callbacks.remove(self._pick)
        self._layer.editable = False

    def _keep_editable(self, _: object = None) -> None:
        """napari takes that back whenever the layer gets new data. In 3D its brush indexes the data itself."""
        wanted = self._target.viewer.dims.ndisplay == 2
        if self._layer.editable != wanted:
            self._layer.editable = wanted
            self._layer.mode = self._mode

    def _on_mode(self, _: object = None) -> None:
        if self._is_lasso:  # napari gives it up with its tool
            self._stroke = None
            with self._edits.journal.ending_draft():
                self._set_lasso(False)
        if self._layer.editable:
            self._mode = self._layer.mode
        callbacks = self._layer.mouse_drag_callbacks  # napari's picker takes a pyramid's (level, id) for an id
        callbacks[:] = [callback for callback in callbacks if getattr(callback, "__name__", "") != "pick"]

    def _set_lasso(self, is_lasso: bool) -> None:
        if is_lasso != self._is_lasso:
            self._is_lasso = is_lasso
            self._layer.bind_key("Escape", _give_up_lasso if is_lasso else None, overwrite=True)

    def _on_label(self, _: object = None) -> None:
        self._last_object = self._layer.selected_label or self._last_object

    def _pick(self, layer: Any, event: Any) -> None:
        if layer.mode == "pick" and (value := self._target.id_under(event)) is not None:
            layer.selected_label = value

    def _axes(self, count: int) -> list[int]:
        return sorted(map(self._edits.source.grid.axes.index, self._target.order()[-count:]))

    def _covered(self, value: int) -> int | None:
        """The only id that may be painted over, if napari is to preserve labels."""
        return (0 if value else self._last_object) if self._layer.preserve_labels else None

    def _may_paint(self, places: Sequence[Sequence[float]], *, by_hand: bool) -> bool:
        """A script paints by its own numbers, whatever the canvas shows."""
        if by_hand and self._owner.is_busy:
            self._owner.refuse("Another edit is being worked out. Wait for it, or cancel it.")
        elif by_hand and (objection := next(filter(None, map(self._target.objection, places)), None)):
            self._owner.refuse(objection)
        else:
            return True
        return False

    def paint(self, coord: Sequence[float], new_label: int, refresh: bool = True) -> None:
        by_hand = find_caller().is_by_hand
        if self._may_paint([coord], by_hand=by_hand):
            axes = self._axes(self._layer.n_edit_dimensions)
            patch = dab(self._target.voxel(coord), axes, self._layer.brush_size, self._edits.source.grid.scale)
            self._add(patch, axes, new_label, by_hand=by_hand)
            if not self._depth and by_hand:
                self._set_lasso(True)
            elif not self._depth:
                self.finish(by_hand=False)

    def paint_polygon(self, points: Sequence[Sequence[float]], new_label: int) -> None:
        by_hand, axes, grid = find_caller().is_by_hand, self._axes(2), self._target.origin.grid
        # napari's polygon tool gives the corners half a voxel on, along the axes of the canvas. Its lasso does not.
        is_shifted = np.isin(grid.axes, self._target.order()[-2:]) & (not self._is_lasso)
        corners = np.where(is_shifted, np.floor(points), points).tolist()
        if self._may_paint(corners, by_hand=by_hand):
            self._add(polygon(list(map(self._target.voxel, corners)), axes), axes, new_label, by_hand=by_hand)
        if not self._depth:
            self.finish(by_hand=by_hand)

    def fill(self, coord: Sequence[float], new_label: int, refresh: bool = True) -> None:
        by_hand, voxel, edits = find_caller().is_by_hand, self._target.voxel(coord), self._edits
        is_dragged = by_hand and self._owner.is_busy and self._depth  # napari fills at each step of a drag
        if is_dragged or not self._target.holds(voxel) or not self._may_paint([coord], by_hand=by_hand):
            return
        axes, contiguous = self._target.order()[-self._layer.n_edit_dimensions :], self._layer.contiguous
        covered = self._covered(new_label)

        def work(**options: Any) -> None:
            if covered is None or self._read([range(at, at + 1) for at in voxel]).item() == covered:
                edits.fill(new_label, voxel, axes, contiguous=contiguous, **options)

        if by_hand:
            self._owner.run(work)
        else:
            work()

    @contextlib.contextmanager
    def block_history(self) -> Iterator[None]:
        """napari puts each drag of the mouse in one."""
        by_hand = find_caller().is_by_hand
        if not self._depth:
            self.finish(by_hand=by_hand)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if not self._depth:
                self.finish(by_hand=by_hand)

    def undo(self) -> None:
        self._owner.undo()

    def redo(self) -> None:
        self._owner.redo()

    def _read(self, box: Sequence[range]) -> Any:
        return self._edits.pyramid.levels[0].voxels.read(box, ReadOptions(Urgency.VISIBLE))

    def _add(self, patch: Patch, axes: Sequence[int], value: int, *, by_hand: bool) -> None:
        labels = self._edits.pyramid
        box, mask = clipped(patch, labels.grid.shape)
        with self._reporting(by_hand=by_hand):
            if value not in self._edits.journal.header.ids:
                raise EditError(f"The id {value} does not fit the type {labels.dtype}.")
            if mask.any() and (covered := self._covered(value)) is not None:
                mask = mask & (self._read(box) == covered)
            self._stroke = self._stroke or Stroke(len(box), axes, labels.dtype)
            self._stroke.add(box, mask, value)
            if self._is_shown:  # one move of the mouse is many dabs
                self._is_shown = False
                self._later.called.emit()

    def _show(self) -> None:
        self._is_shown = True
        if self._stroke:
            self._edits.journal.show_draft(self._stroke.pieces())

    def finish(self, *, by_hand: bool = True) -> None:
        """Make an action of the stroke that is under way. If that fails, it leaves the canvas too."""
        self._set_lasso(False)
        stroke, self._stroke = self._stroke, None
        if stroke:
            with self._reporting(by_hand=by_hand), self._edits.journal.ending_draft():
                self._edits.paint(stroke.pieces())

    @contextlib.contextmanager
    def _reporting(self, *, by_hand: bool) -> Iterator[None]:
        try:
            yield
        except OmeRegionsError as error:
            if not by_hand:
                raise
            self._owner.refuse(error)
