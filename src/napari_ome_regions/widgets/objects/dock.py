"""The Objects dock: see the objects of labels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from qtpy.QtWidgets import QApplication, QVBoxLayout

from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.viewer.meshes.picking import Click
from napari_ome_regions.viewer.meshes.scene import scene_of
from napari_ome_regions.viewer.windows import services_of
from napari_ome_regions.widgets.base import Dock
from napari_ome_regions.widgets.objects.meshes import MeshPanel
from napari_ome_regions.widgets.progress import Progress


class ObjectsDock(Dock):
    """It holds what its panels share: clicks on the canvas, progress, Cancel and the status line."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.scene = scene = scene_of(self.viewer)
        self.meshes = MeshPanel(self, scene)
        self.progress = Progress(self.status, self._cancel, self.tasks, scene.tasks)

        # What comes and goes lies under the list, which gives way, so that no button moves.
        layout = QVBoxLayout(self)
        layout.setSpacing(4)
        layout.addWidget(self.meshes, 1)
        layout.addWidget(self.status)
        layout.addWidget(self.progress)
        self.setMinimumWidth(340)

        self.watch(scene.changed, self.on_tasks_changed)
        self.watch(scene.went_to, self.meshes.list.select)
        scene.tell = self._tell
        self.viewer.mouse_drag_callbacks.append(self._on_press)
        self.on_tasks_changed()

    def shut_down(self) -> None:
        super().shut_down()
        if self._on_press in self.viewer.mouse_drag_callbacks:
            self.viewer.mouse_drag_callbacks.remove(self._on_press)
            self.scene.tell = lambda error: False

    @property
    def is_busy(self) -> bool:
        return super().is_busy or self.scene.is_busy

    @property
    def _is_in_front(self) -> bool:
        return not self.visibleRegion().isEmpty()

    def _tell(self, error: OmeRegionsError) -> bool:
        self.on_error(error)
        return self._is_in_front

    def _on_press(self, viewer: Any, event: Any) -> Iterator[None]:
        """A plain click picks, unless it is meant for a tool of napari's or for another dock."""
        active = viewer.layers.selection.active
        if not (self.meshes.picks.value and self._is_in_front and event.button == 1 and not event.modifiers):
            return
        if services_of(viewer).has_click_tool or (active is not None and active.mode != "pan_zoom"):
            return
        click, start, farthest = Click.of(viewer, event), np.array(event.pos), 0.0
        yield
        while True:
            farthest = max(farthest, float(np.linalg.norm(event.pos - start)))
            if event.type != "mouse_move":
                break
            yield
        if click and farthest < QApplication.startDragDistance() / 2:
            self.meshes.attempt(lambda: self.scene.pick(click))

    def on_tasks_changed(self) -> None:
        is_working = bool(self.tasks.running or self.scene.tasks.running)
        self.meshes.refresh(is_working=is_working)
        # Not at every change: the bar paints the window at once, which may be half way from 2D to 3D.
        if is_working == self.progress.isHidden():
            self.progress.follow()

    def _cancel(self) -> None:
        self.tasks.stop_all()
        self.scene.tasks.stop_all()
        self.status.say("Cancelled. Meshes stay as fine as they had become.")
