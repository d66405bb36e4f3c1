"""The list of the meshes in a viewer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from qtpy.QtCore import QAbstractTableModel, QItemSelectionModel, QModelIndex, Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QTableView

from napari_ome_regions.formats.display import Colour
from napari_ome_regions.geometry.units import format_lengths
from napari_ome_regions.objects.meshes.stored import STORED
from napari_ome_regions.objects.meshes.surface import Mesh
from napari_ome_regions.text import plain, without_markup
from napari_ome_regions.viewer.meshes.layer import MeshLayer

_COLUMNS = ("Object", "Volume", "Voxel")


class _Row(NamedTuple):
    layer: MeshLayer
    mesh: Mesh
    colour: Colour

    @property
    def name(self) -> str:
        name = self.mesh.labels.legend.names.get(self.mesh.id, self.mesh.id)
        return f"{self.layer.source.layer.name} {name}{', may go on' if self.mesh.may_go_on else ''}"

    def cell(self, column: int) -> str:
        has_units = self.layer.source.whole.has_units
        volume = f"{self.mesh.counted_volume:.4g} {'µm³' if has_units else 'px³'}"
        return plain((self.name, volume, format_lengths([min(self.mesh.voxel_size)], has_units))[column])

    @property
    def details(self) -> str:
        mesh = self.mesh
        voxel = format_lengths(mesh.voxel_size, self.layer.source.whole.has_units)
        origin = "stored with the labels" if mesh.level == STORED else f"from level {mesh.level} in voxels of {voxel}"
        return without_markup(f"{self.name}: {len(mesh.faces)} triangles, {origin}")


class _Model(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.rows: list[_Row] = []

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(_COLUMNS)

    def headerData(self, section: int, orientation: Any, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        is_wanted = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return _COLUMNS[section] if is_wanted else None

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        row = self.rows[index.row()]
        if role == Qt.ItemDataRole.DecorationRole and index.column() == 0:
            return QColor(*row.colour)
        if role == Qt.ItemDataRole.ToolTipRole:
            return row.details
        return row.cell(index.column()) if role == Qt.ItemDataRole.DisplayRole else None


class MeshList(QTableView):
    def __init__(self) -> None:
        super().__init__()
        self._model = _Model()
        self._shown: list[object] = []
        self.setModel(self._model)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setWordWrap(False)
        self.setShowGrid(False)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(22)
        self.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        for column, widest in ((1, "8.888e-08 µm³"), (2, "88.88 nm")):
            self.setColumnWidth(column, self.fontMetrics().horizontalAdvance(widest) + 14)
        self.setMinimumHeight(80)

    def show_layers(self, layers: Sequence[MeshLayer]) -> None:
        if (shown := [part for layer in layers for part in (layer.batch, layer.source)]) == self._shown:
            return
        self._shown = list(shown)
        chosen = {(row.layer, row.mesh.id) for row in self._selected_rows()}
        self._model.beginResetModel()
        self._model.rows = [
            _Row(layer, *parts) for layer in layers for parts in zip(layer.meshes, layer.colours(), strict=True)
        ]
        self._model.endResetModel()
        flags = QItemSelectionModel.SelectionFlag.Select | QItemSelectionModel.SelectionFlag.Rows
        for number, row in enumerate(self._model.rows):
            if (row.layer, row.mesh.id) in chosen:
                self.selectionModel().select(self._model.index(number, 0), flags)

    def _selected_rows(self) -> list[_Row]:
        return [self._model.rows[index.row()] for index in self.selectionModel().selectedRows()]

    @property
    def selected(self) -> list[Mesh]:
        return [row.mesh for row in self._selected_rows()]

    def select(self, mesh: Mesh) -> None:
        for number, row in enumerate(self._model.rows):
            if row.mesh is mesh:
                index, flags = self._model.index(number, 0), QItemSelectionModel.SelectionFlag
                self.selectionModel().setCurrentIndex(index, flags.ClearAndSelect | flags.Rows)
