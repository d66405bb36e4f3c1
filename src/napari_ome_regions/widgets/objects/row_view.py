"""The rows of a table on screen. Only those in sight are ever made into text."""

from __future__ import annotations

from typing import Any

import numpy as np
from psygnal import Signal
from qtpy.QtCore import QAbstractTableModel, QItemSelectionModel, QModelIndex, Qt
from qtpy.QtGui import QColor, QKeySequence
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QStyle, QStyledItemDelegate, QTableView

from napari_ome_regions.text import without_markup
from napari_ome_regions.viewer.tables.columns import CUT_OFF, Column
from napari_ome_regions.viewer.tables.rows import Rows

_ROLE, _KEYS = Qt.ItemDataRole, Qt.KeyboardModifier
_CUT_OFF_COLOUR = QColor("#d9730d")  # readable on both of napari's themes
_CUT_OFF_TIP = "It reaches the edge of what was measured, or unknown voxels, so it may be larger"
_WIDEST = 84


class _Model(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.rows: Rows | None = None
        self.shown = np.arange(0)
        self.columns: list[Column] = []

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.shown)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.columns)

    def heading(self, section: int) -> str:
        column = self.columns[section]
        return f"{column.name}\n{column.unit}" if column.unit else "\n".join(column.name.split(" ", 1))

    def headerData(self, section: int, orientation: Any, role: int = _ROLE.DisplayRole) -> str | None:
        if self.rows is None:
            return None
        if orientation == Qt.Orientation.Vertical:
            return self.data(self.index(section, 0)) if role == _ROLE.DisplayRole else None
        key, descending = self.rows.sorted_by
        if role == _ROLE.DisplayRole:  # Qt's own arrow would take room in every column
            return self.heading(section) + (" " + "▴▾"[descending] if self.columns[section].key == key else "")
        return without_markup(f"Sort by {self.columns[section].title}") if role == _ROLE.ToolTipRole else None

    def data(self, index: QModelIndex, role: int = _ROLE.DisplayRole) -> Any:
        if role == _ROLE.TextAlignmentRole:
            return int(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        if role not in (_ROLE.DisplayRole, _ROLE.ForegroundRole, _ROLE.ToolTipRole) or self.rows is None:
            return None
        column, row, cut = self.columns[index.column()], self.shown[index.row()], self.rows.columns.get(CUT_OFF)
        is_cut_off = cut is not None and cut.values[row]
        if role == _ROLE.ForegroundRole:
            return _CUT_OFF_COLOUR if is_cut_off else None
        if column is cut:
            return ("cut" if role == _ROLE.DisplayRole else _CUT_OFF_TIP) if is_cut_off else None
        return column.cell(row) if role == _ROLE.DisplayRole else without_markup(column.values[row])


class _Delegate(QStyledItemDelegate):
    def initStyleOption(self, option: Any, index: QModelIndex) -> None:
        super().initStyleOption(option, index)
        model = self.parent().model()
        if model.rows.is_selected[model.shown[index.row()]]:
            option.state |= QStyle.StateFlag.State_Selected


class RowView(QTableView):
    """The selection is that of `Rows`, and is made as in any table: by a click, Shift, Ctrl, a drag and the keys."""

    chosen = Signal(int)
    """The user has selected just this row."""

    def __init__(self) -> None:
        super().__init__()
        self._model = _Model()
        self._anchor: int | None = None
        """The row from which Shift selects."""
        self.setModel(self._model)
        self.setItemDelegate(_Delegate(self))
        self.setSelectionMode(QAbstractItemView.SelectionMode.NoSelection)
        self.setHorizontalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setTabKeyNavigation(False)
        self.setWordWrap(False)
        self.setStyleSheet("QTableView, QHeaderView { font-size: 8pt } QHeaderView::section { padding: 1px 0 }")
        self.verticalHeader().hide()
        self.verticalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        self.verticalHeader().setMinimumSectionSize(19)
        self.verticalHeader().setDefaultSectionSize(19)
        self.horizontalHeader().setMinimumSectionSize(20)
        self.setMinimumHeight(100)
        self.horizontalScrollBar().valueChanged.connect(self._keep_ids_in_sight)
        self.verticalHeader().sectionClicked.connect(lambda line: self._select(line, extend=False, add=False))

    def _keep_ids_in_sight(self, scrolled: int) -> None:
        """The rows' headings repeat the first column."""
        self.verticalHeader().setFixedWidth(self.columnWidth(0))
        self.verticalHeader().setVisible(scrolled >= self.columnWidth(0))

    def key_of(self, section: int) -> str:
        return self._model.columns[section].key

    def follow(self, rows: Rows) -> None:
        if old := self._model.rows:
            old.reordered.disconnect(self._reset)
            old.selection_changed.disconnect(self._on_selection)
        self._model.rows, self._anchor = rows, None
        rows.reordered.connect(self._reset)
        rows.selection_changed.connect(self._on_selection)
        self._reset()
        self.ensurePolished()
        sample = np.linspace(0, rows.count - 1, min(rows.count, 60)).astype(int).tolist()
        width = self.fontMetrics().horizontalAdvance
        for section, column in enumerate(self._model.columns):
            cells = min(_WIDEST, max((width(column.cell(row)) for row in sample), default=0) + 9)
            heading = max(map(width, f"{self._model.heading(section)} ▾".split("\n"))) + 6
            self.setColumnWidth(section, max(cells, heading))
        self.horizontalScrollBar().setValue(0)

    def _reset(self) -> None:
        model = self._model
        assert model.rows is not None
        widths = [self.columnWidth(section) for section in range(len(model.columns))]
        model.beginResetModel()
        model.shown, model.columns = model.rows.shown, list(model.rows.columns.values())
        model.endResetModel()
        for section, width in enumerate(widths):
            self.setColumnWidth(section, width)
        self.scrollToTop()

    def _line_of(self, row: int | None) -> int | None:
        return None if row is None else next(iter(np.flatnonzero(self._model.shown == row).tolist()), None)

    def _on_selection(self) -> None:
        line = self._line_of(self._model.rows.current if self._model.rows else None)
        if line is not None and line != self.currentIndex().row():  # it was chosen on the canvas
            self._anchor = int(self._model.shown[line])
            index = self._model.index(line, max(0, self.columnAt(0)))
            self.selectionModel().setCurrentIndex(index, QItemSelectionModel.SelectionFlag.NoUpdate)
            self.scrollTo(index, QAbstractItemView.ScrollHint.PositionAtCenter)
        self.viewport().update()

    def _select(self, line: int, *, extend: bool, add: bool) -> None:
        rows = self._model.rows
        if rows is None or line < 0:
            return
        row = int(rows.shown[line])
        if extend and (start := self._line_of(self._anchor)) is not None:
            rows.select(rows.shown[min(start, line) : max(start, line) + 1], row, add=add)
            return
        self._anchor = row
        if add:
            rows.toggle(row)
        else:
            rows.select([row], row)
            self.chosen.emit(row)

    def mousePressEvent(self, event: Any) -> None:
        super().mousePressEvent(event)
        if event.button() == Qt.MouseButton.LeftButton:
            extend, add = (bool(event.modifiers() & key) for key in (_KEYS.ShiftModifier, _KEYS.ControlModifier))
            self._select(self.indexAt(event.pos()).row(), extend=extend, add=add)

    def mouseMoveEvent(self, event: Any) -> None:
        before = self.currentIndex().row()
        super().mouseMoveEvent(event)
        if self.currentIndex().row() != before:
            self._select(self.currentIndex().row(), extend=True, add=bool(event.modifiers() & _KEYS.ControlModifier))

    def keyboardSearch(self, search: str) -> None:
        """Qt's would make every row into text."""

    def keyPressEvent(self, event: Any) -> None:
        rows, before = self._model.rows, self.currentIndex().row()
        if rows and event.matches(QKeySequence.StandardKey.SelectAll):
            rows.select(rows.passes, rows.current)
        elif rows and event.key() == Qt.Key.Key_Escape:
            rows.select([])
        else:
            super().keyPressEvent(event)
            if self.currentIndex().row() != before:
                self._select(self.currentIndex().row(), extend=bool(event.modifiers() & _KEYS.ShiftModifier), add=False)
