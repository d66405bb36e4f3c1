"""Keeping the state of each window by itself, for the next start.

Every window has a file of its own, so a new one never replaces what an earlier one left. This is imported when the
first layer opens, and so leaves the heavy imports to the first time that there is something to keep.
"""

from __future__ import annotations

import contextlib
import os
import threading
import uuid
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs
from qtpy.QtCore import QCoreApplication, QTimer

from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.viewer.layers.ours import our_layers
from napari_ome_regions.viewer.timers import timer_of

if TYPE_CHECKING:
    from collections.abc import Callable

    from napari_ome_regions.viewer.workspaces.snapshot import Snapshot

KEPT = 5
_QUIET_MILLISECONDS = 2000
_NO_CHANGE = ("thumbnail", "set_data", "reload", "loaded", "status", "help", "cursor", "cursor_size", "scale_factor")
"""Events of a layer that say nothing about what a workspace holds."""


def _folder() -> Path:
    return platformdirs.user_state_path("napari-ome-regions") / "last-states"


def last_states(folder: Path | None = None) -> list[tuple[Path, float]]:
    """Each with the time at which it was written, the newest first."""
    found = []
    for path in (folder or _folder()).glob("*.regions.json"):
        with contextlib.suppress(OSError):  # another process has just cleared it away
            found.append((path, os.path.getmtime(path)))
    return sorted(found, key=lambda item: item[1], reverse=True)


class LastState:
    """It writes once the window has been quiet for a moment, and before that is emptied or closed."""

    def __init__(self, viewer: Any, is_busy: Callable[[], bool]) -> None:
        self._viewer, self._is_busy = weakref.ref(viewer), is_busy
        self.path = _folder() / f"{uuid.uuid4().hex[:12]}.regions.json"
        self.is_on = hasattr(viewer, "window")
        self.ignores_next_opening = False
        """For layers that the user did not ask for, which are no state to come back to until something changes."""
        self._is_removing = self._follows_docks = False
        self._writer: threading.Thread | None = None
        self._timer = timer_of(self)
        self._timer.setSingleShot(True)
        self._timer.setInterval(_QUIET_MILLISECONDS)
        self._timer.timeout.connect(self._on_quiet)
        if not self.is_on:
            return
        dims, camera = viewer.dims.events, viewer.scene.camera.events
        for event in (dims.point, dims.order, dims.ndisplay, camera.center, camera.zoom, camera.angles):
            event.connect(self._on_change)
        viewer.layers.events.connect(self._on_layers)
        viewer.layers.events.removing.connect(self._on_removing)
        QCoreApplication.instance().aboutToQuit.connect(self.flush)

    def _on_change(self, _: object = None) -> None:
        if self.is_on:
            self._timer.start()

    def _on_layers(self, event: Any) -> None:
        if event.type == "inserted" and self.ignores_next_opening:
            self.ignores_next_opening = False
            QTimer.singleShot(0, self._timer.stop)  # once all its layers are there, and the view is placed
        if event.type not in _NO_CHANGE and event.type != "removing":
            self._on_change()

    def _on_removing(self, _: object) -> None:
        """Closing removes the layers one by one, and only the state before the first of them is worth keeping."""
        if not self._is_removing:
            self._is_removing = True
            QTimer.singleShot(0, self._end_removing)
            if self._timer.isActive():
                self._keep()

    def _end_removing(self) -> None:
        self._is_removing = False

    def _on_quiet(self) -> None:
        if self._is_busy():
            self._timer.start()
        else:
            self._keep()

    def flush(self) -> None:
        """Write what is due, and wait for it."""
        if self._timer.isActive():
            self._keep()
        if self._writer:
            self._writer.join(5)

    def _keep(self) -> None:
        self._timer.stop()
        viewer = self._viewer()
        if viewer is None or not self.is_on or not any(our_layers(viewer)):
            return
        from napari_ome_regions.viewer.dock_state import dock_state_of
        from napari_ome_regions.viewer.places.collection import places_of
        from napari_ome_regions.viewer.workspaces.snapshot import Snapshot

        if not self._follows_docks:  # until now a write has been due anyway, or the first place has added a layer
            self._follows_docks = True
            dock_state_of(viewer).changed.connect(self._on_change)
            places_of(viewer).changed.connect(self._on_change)
        # Not a daemon, so that Python waits for it when it exits.
        arguments = Snapshot.of(viewer), self.path, self._writer
        self._writer = threading.Thread(target=_write, args=arguments, name="ome-regions-last-state")
        self._writer.start()


def _write(snapshot: Snapshot, path: Path, earlier: threading.Thread | None) -> None:
    from napari_ome_regions.viewer.workspaces.files import write_workspace

    if earlier:
        earlier.join()
    with contextlib.suppress(OmeRegionsError, OSError):  # a full or read-only home is no reason to interrupt anyone
        workspace, _ = snapshot.workspace(None)
        if workspace.layers:
            write_workspace(workspace, path)
            for old, _ in last_states(path.parent)[KEPT:]:
                old.unlink()
