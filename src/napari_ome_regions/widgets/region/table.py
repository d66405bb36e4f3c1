"""The table of measurements in the Region dock."""

from __future__ import annotations

from typing import Any

import numpy as np
from magicgui.widgets import FloatSpinBox, Label, PushButton
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtWidgets import QAbstractItemView, QTableView, QVBoxLayout, QWidget

from napari_ome_regions.errors import RegionError
from napari_ome_regions.objects.measure import Measurements
from napari_ome_regions.text import plain
from napari_ome_regions.viewer.navigation.world import look_at
from napari_ome_regions.viewer.plugin.settings import PLUGIN
from napari_ome_regions.widgets.base import Message, row


class _Model(QAbstractTableModel):
    """Only the rows on screen are ever made into text, so a million ids are no burden."""

    def __init__(self, table: Measurements) -> None:
        super().__init__()
        self._names, self._columns = list(table.columns), list(table.columns.values())
        self.order = np.arange(len(table))

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.order)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self._names)

    def headerData(self, section: int, orientation: Any, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if role != Qt.ItemDataRole.DisplayRole or orientation != Qt.Orientation.Horizontal:
            return None
        return plain(
            self._names[section].replace("_um3", " µm³").replace("_um2", " µm²").replace("_um", "").replace("_", " ")
        )

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        value = self._columns[index.column()][self.order[index.row()]]
        return f"{value:.5g}" if isinstance(value, float) else plain(value)

    def sort(self, column: int, order: Any = Qt.SortOrder.AscendingOrder) -> None:
        self.beginResetModel()
        self.order = np.argsort(self._columns[column], kind="stable")[
            :: 1 if order == Qt.SortOrder.AscendingOrder else -1
        ]
        self.endResetModel()


class MeasurementTable(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.table: Measurements | None = None
        self._model: _Model | None = None
        self.caption = Message()
        self.view = QTableView()
        self.view.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.view.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.view.verticalHeader().hide()
        self.view.verticalHeader().setDefaultSectionSize(20)
        self.view.setMinimumHeight(140)
        self.to_region = PushButton(text="Set region", tooltip="To the selected object, and this margin around it")
        self.to_mesh = PushButton(text="Mesh", tooltip="See the selected object whole, in 3D")
        self.margin = FloatSpinBox(value=0.1, min=0, max=1e6, step=0.1, name="margin")
        self.margin.min_width = 60
        self.save = PushButton(text="CSV…")
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        # The buttons come first, so that a small screen shows them.
        buttons = row(self.to_mesh, self.to_region, self.margin, Label(value="µm"), self.save)
        for part in (buttons, self.caption, self.view):
            layout.addWidget(part)
        self.hide()

    def show_table(self, table: Measurements) -> None:
        self.table, model = table, _Model(table)
        self.view.setModel(model)
        self._model = model
        self.view.sortByColumn(0, Qt.SortOrder.AscendingOrder)
        self.view.setSortingEnabled(True)
        self.view.resizeColumnsToContents()
        self.caption.say(str(table))
        self.show()

    @property
    def selected(self) -> int | None:
        """The row of `table`, however the view is sorted."""
        index = self.view.currentIndex()
        return int(self._model.order[index.row()]) if self._model and index.isValid() else None

    def go_to_selected(self, viewer: Any) -> None:
        """In 3D there may be nothing to see where the object is, so there it is shown as a mesh."""
        if viewer.dims.ndisplay == 3:
            self.mesh_selected(viewer)
        elif self.table and (selected := self.selected) is not None:
            look_at(viewer, self.table.region_of(selected), self.table.centroid_of(selected))

    def mesh_selected(self, viewer: Any) -> None:
        from napari_ome_regions.viewer.meshes.measured import show_measured
        from napari_ome_regions.widgets.objects.dock import ObjectsDock

        if not self.table or (selected := self.selected) is None:
            raise RegionError("Click an object's row first.")
        if not any(isinstance(dock, ObjectsDock) for dock in viewer.window.dock_widgets.values()):
            viewer.window.add_plugin_dock_widget(PLUGIN, "Objects", tabify=True)  # it has Cancel, and the way back
        show_measured(viewer, self.table, selected)
