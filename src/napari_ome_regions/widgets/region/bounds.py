"""A region's six numbers, kept in step with a box on the canvas."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from typing import Any

from magicgui.widgets import CheckBox, FloatSpinBox, Label, PushButton
from qtpy.QtWidgets import QAbstractSpinBox, QGridLayout, QWidget

from napari_ome_regions.errors import RegionError
from napari_ome_regions.formats.workspace.records import Workspace
from napari_ome_regions.geometry.region import SPACE, Region
from napari_ome_regions.viewer.dock_state import dock_state_of
from napari_ome_regions.viewer.navigation.boxes import REGION, Boxes
from napari_ome_regions.widgets.base import row
from napari_ome_regions.widgets.parts import holder_of


class Bounds(QWidget):
    """`on_change` is called whenever the region may have changed."""

    def __init__(self, viewer: Any, on_change: Callable[[], None]) -> None:
        super().__init__()
        self._on_change = on_change
        self._edges: dict[str, list[float]] = {}
        """Exact, where the spin boxes round."""
        self.boxes = Boxes(viewer, REGION, "#ffd400", self.set_region)
        self._state = dock_state_of(viewer)
        self.spins: dict[str, list[Any]] = {}
        self._rows: dict[str, list[Any]] = {}
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for line, axis in enumerate(SPACE):
            self.spins[axis] = [self._spin(axis, end) for end in (0, 1)]
            self._rows[axis] = [
                Label(value=axis),
                self.spins[axis][0],
                Label(value="to"),
                self.spins[axis][1],
                Label(value="µm"),
            ]
            for column, widget in enumerate(self._rows[axis]):
                layout.addWidget(widget.native, line, column)
        for column in (1, 3):
            layout.setColumnStretch(column, 1)
        self.from_view = PushButton(text="From view", tooltip="What the canvas shows, and as deep as its shorter side")
        self.from_layer = PushButton(text="From layer", tooltip="The extent of the selected layer")
        self.show_box = CheckBox(text="Box", tooltip="Draw the region on the canvas, where it can be dragged")
        self.show_box.changed.connect(self._draw)
        layout.addWidget(row(self.from_view, self.from_layer, self.show_box), len(SPACE), 0, 1, 5)
        self.is_inherited = self._state.region is not None
        """Whether it began with the region of a workspace, or of this dock when it was last open."""
        if self._state.region:
            self._fill(self._state.region)
        self._state.restored.connect(self._on_restored)

    def _spin(self, axis: str, end: int) -> Any:
        spin = FloatSpinBox(min=-1e9, max=1e9, step=0.1, name=f"{axis}_{('from', 'to')[end]}")
        spin.native.setDecimals(4)
        spin.native.setKeyboardTracking(False)
        spin.native.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
        spin.min_width = 70

        def on_edit(value: float) -> None:
            self._edges.setdefault(axis, [item.value for item in self.spins[axis]])[end] = value
            self._changed()

        spin.changed.connect(on_edit)
        return spin

    @property
    def region(self) -> Region:
        """Raises RegionError while the numbers are not a region."""
        return Region(**{axis: (low, high) for axis, (low, high) in self._edges.items()})

    def set_region(self, region: Region) -> None:
        self._fill(region)
        self._changed()

    def _fill(self, region: Region) -> None:
        self._edges = {axis: list(span) for axis, span in region.spans.items()}
        for axis, span in region.spans.items():
            for spin, edge in zip(self.spins[axis], span, strict=True):
                with spin.changed.blocked():
                    spin.value = edge

    def _changed(self) -> None:
        with contextlib.suppress(RegionError):
            self._state.region = self.region
            self._state.changed.emit()
        self._draw()
        self._on_change()

    def _on_restored(self, workspace: Workspace) -> None:
        if workspace.region and holder_of(self):
            self.set_region(workspace.region)
            self.show_box.value = workspace.shows_box and self.isEnabled()

    def set_axes(self, axes: Collection[str]) -> None:
        for axis, widgets in self._rows.items():
            for widget in widgets:
                widget.native.setHidden(axis not in axes)

    def follow_layers(self) -> None:
        if self.boxes.layer is not None and not self.boxes.is_shown:
            self.show_box.value = False

    def _draw(self) -> None:
        if not self.show_box.value:
            self.boxes.hide()
            return
        with contextlib.suppress(RegionError):  # the dock says what is wrong with it
            self.boxes.show({"": self.region})
