"""The open napari windows, and what each gets beside our layers."""

from __future__ import annotations

from typing import Any

from napari import current_viewer
from napari.qt import QtViewer
from napari.utils.notifications import show_error
from qtpy.QtCore import QTimer
from qtpy.QtGui import QCursor
from qtpy.QtWidgets import QApplication

from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.text import without_markup
from napari_ome_regions.viewer.canvases import ExtraViewer, main_canvas, own_context_for_removals
from napari_ome_regions.viewer.editing.new_ids import guard_new_ids
from napari_ome_regions.viewer.editing.redrawing import Redrawing
from napari_ome_regions.viewer.editing.unsaved import Keeper
from napari_ome_regions.viewer.layers.origin import provenance_in
from napari_ome_regions.viewer.layers.selection import allow_large_selection
from napari_ome_regions.viewer.navigation.sliders import SliderSteps
from napari_ome_regions.viewer.navigation.volume import VolumeLooks
from napari_ome_regions.viewer.per_viewer import one_per_viewer
from napari_ome_regions.viewer.places.key import bind_place_key
from napari_ome_regions.viewer.plugin.settings import follow_settings
from napari_ome_regions.viewer.streaming.status import CanvasStatus
from napari_ome_regions.viewer.streaming.streamer import Streamer
from napari_ome_regions.viewer.tasks import Tasks
from napari_ome_regions.viewer.workspaces.last_state import LastState


class Services:
    """What a viewer with our layers needs beyond napari."""

    def __init__(self, viewer: Any) -> None:
        self.status = CanvasStatus(viewer)
        self.sliders = SliderSteps(viewer)
        self.volumes = VolumeLooks(viewer)
        # A layer's data may have been handed to another window, whose stand-ins must be followed up as well.
        self.streamer = Streamer(viewer, self.status, on_stand_in=_serve_all_windows)
        self.has_click_tool = False
        """Whether clicks on the canvas are meant for a tool of the Edit dock."""
        self.redrawing = Redrawing(viewer, self.streamer)
        self.keeper = Keeper(viewer)
        viewer.layers.events.inserted.connect(guard_new_ids)
        viewer.layers.events.inserted.connect(_guard_selection)
        self.openings = Tasks(self._on_error, self._say_opening)
        """What was dropped on the window, and is still being read."""
        self._error: OmeRegionsError | None = None
        self.last_state = LastState(viewer, lambda: self.is_busy)
        bind_place_key(viewer)
        if canvas := main_canvas(viewer):
            own_context_for_removals(canvas)
        QTimer.singleShot(300, follow_settings)  # napari scans all plugins for it, so not before the first view

    @property
    def is_busy(self) -> bool:
        return bool(self.openings.running) or self.streamer.is_busy or self.keeper.is_busy

    @property
    def failure(self) -> BaseException | None:
        """Why something did not open, or why a visible layer shows stripes."""
        return self._error or self.streamer.failure

    def _on_error(self, error: OmeRegionsError) -> None:
        self._error = error.with_traceback(None)  # whose frames would keep the viewer alive
        show_error(without_markup(error))

    def _say_opening(self) -> None:
        self.status.say("opening", ["Opening…"] if self.openings.running else [])


services_of = one_per_viewer(Services)


def _guard_selection(event: Any) -> None:
    if provenance_in(event.value.metadata):
        allow_large_selection(event.value)


def open_viewers(*, visible_only: bool = False) -> list[Any]:
    """The viewers that have a canvas."""
    windows = [window for window in QApplication.topLevelWidgets() if window.isVisible() or not visible_only]
    return [viewer for window in windows for viewer in _viewers_in(window)]


def _viewers_in(window: Any) -> list[Any]:
    return [canvas.viewer for canvas in window.findChildren(QtViewer) if not isinstance(canvas.viewer, ExtraViewer)]


def viewer_in_use() -> Any:
    """The one that the user works in. A drop does not activate its window, so there the pointer tells."""
    pointed_at = QApplication.topLevelAt(QCursor.pos()) if QApplication.activeWindow() is None else None
    return next(iter(_viewers_in(pointed_at) if pointed_at else ()), None) or current_viewer()


def _serve_all_windows() -> None:
    for viewer in open_viewers(visible_only=True):
        services_of(viewer)
