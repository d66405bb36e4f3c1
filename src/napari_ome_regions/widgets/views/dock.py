"""The Views dock: a position, the side planes, the places and a figure."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QEvent, Qt, QTimer
from qtpy.QtWidgets import QCheckBox, QLabel, QSplitter, QVBoxLayout

from napari_ome_regions.formats.workspace.records import Workspace
from napari_ome_regions.viewer.dock_state import dock_state_of
from napari_ome_regions.viewer.layers.ours import our_layers
from napari_ome_regions.viewer.navigation.voxels import ImageVoxels
from napari_ome_regions.viewer.places.collection import places_of
from napari_ome_regions.viewer.places.table import save_places
from napari_ome_regions.viewer.windows import services_of
from napari_ome_regions.widgets.base import Dock, Message, row
from napari_ome_regions.widgets.parts import Notes, holder_of
from napari_ome_regions.widgets.progress import Progress
from napari_ome_regions.widgets.region.files import ask_for_file
from napari_ome_regions.widgets.views.figure import FigureControls
from napari_ome_regions.widgets.views.places import PlaceList
from napari_ome_regions.widgets.views.position import PositionControls

if TYPE_CHECKING:
    from napari_ome_regions.viewer.planes.linked import LinkedPlanes

_SHOWING = (QEvent.Type.Show, QEvent.Type.Hide, QEvent.Type.Resize)


class ViewsDock(Dock):
    _follow_timer: Any = None
    """Qt sends events before `__init__` has got that far."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        services_of(self.viewer)  # which binds the key for places
        self.planes: LinkedPlanes | None = None
        """Made when they are first seen."""
        self._state, self._holder = dock_state_of(self.viewer), None
        self.position = PositionControls(self.viewer, self.status.say)
        self.side_planes = QCheckBox("Side planes", checked=True)
        self.side_planes.setToolTip(
            "Click or drag in them to move the crosshair, and scroll to go through their slices"
        )
        self.places, self.figure, self.remarks = PlaceList(self.viewer), FigureControls(self), Message()
        self.progress = Progress(self.status, self._cancel, self.tasks)
        self.splitter = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        self.splitter.addWidget(self.places)

        position, places, figure = self.position, self.places, self.figure
        slices = row(position.slice_name, position.slice, position.last_slice, self.side_planes)
        slices.layout().setStretch(2, 1)
        size = row(QLabel("Figure"), figure.width, figure.height, figure.button)
        size.layout().setStretch(2, 1)
        layout = QVBoxLayout(self)
        layout.setSpacing(4)
        layout.setContentsMargins(6, 4, 6, 2)
        layout.addWidget(row(position.box, position.form))
        layout.addWidget(slices)
        layout.addWidget(self.splitter, 1)
        layout.addWidget(Notes(self.status, self.remarks, least=0, most=4))
        layout.addWidget(self.progress)
        layout.addWidget(row(places.mark_button, places.edit_button, places.remove_button, places.export_button))
        layout.addWidget(size)
        self.setMinimumWidth(370)

        self._follow_timer = QTimer(self, singleShot=True, interval=30)
        self._follow_timer.timeout.connect(self._follow)
        self.side_planes.toggled.connect(self._follow)
        places.export_button.clicked.connect(self._export_places)
        dims, layers = self.viewer.dims.events, self.viewer.layers.events
        for event in (
            *(dims.point, dims.order, dims.ndisplay, dims.range, self.viewer.scene.camera.events.center),
            *(layers.inserted, layers.removed, layers.reordered, self.viewer.canvas.events.size),
        ):
            self.watch(event, self._follow_soon)
        self.watch(places_of(self.viewer).changed, places.follow)
        self.watch(self._state.restored, self._on_restored)
        self.position.follow()

    @property
    def is_busy(self) -> bool:
        return super().is_busy or self._follow_timer.isActive() or bool(self.planes and self.planes.is_busy)

    @property
    def _is_in_sight(self) -> bool:
        """Behind another tab a dock counts as visible, but lies outside the window."""
        return bool(self.isVisible() and not self.visibleRegion().isEmpty() and not self.window().isMinimized())

    def event(self, event: Any) -> bool:
        if event.type() in _SHOWING and self._follow_timer is not None:
            with contextlib.suppress(RuntimeError):  # when Python exits, Qt hides what it has half deleted
                self._on_showing(is_hidden=event.type() == QEvent.Type.Hide)
        return super().event(event)

    def _on_showing(self, *, is_hidden: bool) -> None:
        if (holder := holder_of(self)) not in (None, self._holder):
            self._holder = holder
            holder.visibilityChanged.connect(self._follow_soon)
        if is_hidden and self.planes:
            self.planes.set_shown(False)
            if not self.window().isVisible():  # it is closing, and its canvases should go while they can
                self._close_planes()
        self._follow_soon()

    def _follow_soon(self, _: object = None) -> None:
        if not self._follow_timer.isActive():
            self._follow_timer.start()

    def _follow(self, _: object = None) -> None:
        if holder_of(self) is None:
            return
        is_wanted = self.side_planes.isChecked() and self._is_in_sight
        if is_wanted and self.planes is None:
            self._make_planes()
        if self.planes:
            self.planes.set_shown(is_wanted)
            for side in self.planes.sides:
                side.widget.setVisible(self.side_planes.isChecked())
        if not is_wanted:
            self.remarks.say()
        is_on = self.side_planes.isChecked() and (is_wanted or self._state.shows_side_planes)
        if is_on != self._state.shows_side_planes:
            self._state.shows_side_planes = is_on
            self._state.changed.emit()
        if self._is_in_sight:
            self.position.follow()
            self.places.enable_buttons()
            self.figure.follow()

    def _make_planes(self) -> None:
        from napari_ome_regions.viewer.planes.linked import LinkedPlanes

        self.planes = LinkedPlanes(self.viewer, self._on_planes_followed)
        for at, side in enumerate(self.planes.sides):
            side.widget.setMinimumHeight(80)
            self.splitter.insertWidget(at, side.widget)
        self.splitter.setSizes([2000, 2000, 1000])

    def _on_planes_followed(self, *remarks: str) -> None:
        self.remarks.say(*remarks)
        self._follow_soon()  # the position is now that of the crosshair

    def _on_restored(self, workspace: Workspace) -> None:
        if workspace.shows_side_planes:
            self._state.shows_side_planes = True
            self.bring_to_front()
        if workspace.shows_side_planes or self._is_in_sight:  # which it is if the workspace has just opened it
            self.side_planes.setChecked(workspace.shows_side_planes)

    def on_tasks_changed(self) -> None:
        self.figure.follow()
        self.progress.follow()

    def _cancel(self) -> None:
        self.tasks.stop_all()
        self.status.say("Cancelled. Nothing was saved.")

    def shut_down(self) -> None:
        super().shut_down()
        self._state.shows_side_planes = False
        self._close_planes()

    def _close_planes(self) -> None:
        planes, self.planes = self.planes, None
        if planes:
            planes.close()

    def _export_places(self) -> None:
        if target := ask_for_file(self, "Export the places", "places", "CSV (*.csv)", ".csv"):
            places, image = places_of(self.viewer).items, ImageVoxels.of(self.viewer)
            shown = [origin.pyramid for _, origin in our_layers(self.viewer)]
            has_units = image is None or image.has_units
            self.tasks.start(
                "places",
                lambda task: save_places(places, target, shown, has_units=has_units),
                lambda path: self.status.say(f"Saved {path}."),
            )
