"""The list of actions, the latest first."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from qtpy.QtCore import QAbstractListModel, QModelIndex, Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QTableView

from napari_ome_regions.overlay.actions import Action


def format_time(seconds: float) -> str:
    try:
        then = time.localtime(seconds)
    except (ValueError, OverflowError, OSError):
        return ""
    return time.strftime("%H:%M" if then[:3] == time.localtime()[:3] else "%Y-%m-%d", then)


class _Model(QAbstractListModel):
    """Only the rows on screen are ever made into text."""

    def __init__(self) -> None:
        super().__init__()
        self.done: Sequence[Action] = ()
        self.undone: Sequence[Action] = ()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.done) + len(self.undone)

    def action(self, row: int) -> Action:
        number = self.rowCount() - 1 - row
        return self.done[number] if number < len(self.done) else self.undone[number - len(self.done)]

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        action, is_undone = self.action(index.row()), index.row() < len(self.undone)
        if role == Qt.ItemDataRole.DisplayRole:
            return f"{format_time(action.time)}  {action}{' (undone)' if is_undone else ''}"
        return QColor("gray") if role == Qt.ItemDataRole.ForegroundRole and is_undone else None


class History(QTableView):
    """A table of one column, as a list view would lay out every row at each change."""

    def __init__(self) -> None:
        super().__init__(toolTip="Click an edit to go to its place", showGrid=False)
        self._model = _Model()
        self.setModel(self._model)
        self.horizontalHeader().setStretchLastSection(True)
        self.horizontalHeader().hide()
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(20)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # or it would take the keys of the tools for a search

    def show_actions(self, done: Sequence[Action], undone: Sequence[Action]) -> None:
        if done is not self._model.done or undone is not self._model.undone:
            self._model.beginResetModel()
            self._model.done, self._model.undone = done, undone
            self._model.endResetModel()

    def action_at(self, index: QModelIndex) -> Action:
        return self._model.action(index.row())
