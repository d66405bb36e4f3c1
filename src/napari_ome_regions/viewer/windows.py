"""The open napari windows, and what each gets beside our layers."""

from __future__ import annotations

import weakref
from typing import Any

from napari import current_viewer
from napari.qt import QtViewer
from napari.utils.notifications import show_error
from qtpy.QtCore import QTimer
from qtpy.QtGui import QCursor
from qtpy.QtWidgets import QApplication

from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.text import without_markup
from napari_ome_regions.viewer.navigation.sliders import SliderSteps
from napari_ome_regions.viewer.navigation.world import unwrapped
from napari_ome_regions.viewer.plugin.settings import follow_settings
from napari_ome_regions.viewer.streaming.status import CanvasStatus
from napari_ome_regions.viewer.streaming.streamer import Streamer
from napari_ome_regions.viewer.tasks import Tasks


class Services:
    """What a viewer with our layers needs beyond napari."""

    def __init__(self, viewer: Any) -> None:
        self.status = CanvasStatus(viewer)
        self.sliders = SliderSteps(viewer)
        # A layer's data may have been handed to another window, whose stand-ins must be followed up as well.
        self.streamer = Streamer(viewer, self.status, on_stand_in=_serve_all_windows)
        self.openings = Tasks(self._on_error, self._say_opening)
        """What was dropped on the window, and is still being read."""
        self._error: OmeRegionsError | None = None
        QTimer.singleShot(300, follow_settings)  # napari scans all plugins for it, so not before the first view

    @property
    def is_busy(self) -> bool:
        return bool(self.openings.running) or self.streamer.is_busy

    @property
    def failure(self) -> BaseException | None:
        """Why something did not open, or why a visible layer shows stripes."""
        return self._error or self.streamer.failure

    def _on_error(self, error: OmeRegionsError) -> None:
        self._error = error.with_traceback(None)  # whose frames would keep the viewer alive
        show_error(without_markup(error))

    def _say_opening(self) -> None:
        self.status.say("opening", ["Opening…"] if self.openings.running else [])


_services: weakref.WeakKeyDictionary[Any, Services] = weakref.WeakKeyDictionary()


def services_of(viewer: Any) -> Services:
    viewer = unwrapped(viewer)
    if viewer not in _services:
        _services[viewer] = Services(viewer)
    return _services[viewer]


def open_viewers(*, visible_only: bool = False) -> list[Any]:
    """The viewers that have a canvas."""
    windows = [window for window in QApplication.topLevelWidgets() if window.isVisible() or not visible_only]
    return [canvas.viewer for window in windows for canvas in window.findChildren(QtViewer)]


def viewer_in_use() -> Any:
    """The one that the user works in. A drop does not activate its window, so there the pointer tells."""
    pointed_at = QApplication.topLevelAt(QCursor.pos()) if QApplication.activeWindow() is None else None
    canvas = pointed_at.findChild(QtViewer) if pointed_at else None
    return canvas.viewer if canvas else current_viewer()


def _serve_all_windows() -> None:
    for viewer in open_viewers(visible_only=True):
        services_of(viewer)
