"""The rows above the table that filter it, and that say how the canvas shows it."""

from __future__ import annotations

import functools
from typing import Any

from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QLinearGradient, QPainter
from qtpy.QtWidgets import QCheckBox, QLabel, QLineEdit, QWidget

from napari_ome_regions.errors import RegionError
from napari_ome_regions.viewer.tables.link import CanvasLink
from napari_ome_regions.viewer.tables.lookup import ramp
from napari_ome_regions.viewer.tables.rows import Rows
from napari_ome_regions.widgets.base import Dock, row
from napari_ome_regions.widgets.objects.fields import Choice, attempt, button, stack_in
from napari_ome_regions.widgets.parts import keep_room


def column_choices(rows: Rows) -> list[tuple[str, str]]:
    return [(column.title, key) for key, column in rows.columns.items()]


def first_size(rows: Rows) -> str | None:
    """The column that a plot or a filter begins with."""
    return next((key for key, column in rows.columns.items() if column.unit), None)


class Filter(QWidget):
    """A range for each column. A row must be within all of them."""

    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self._rows: Rows | None = None
        self.column = Choice("Each column keeps its range, and a row must be within all")
        self.low, self.high = QLineEdit(placeholderText="from"), QLineEdit(placeholderText="to")
        self.clear_button = button(dock, "Clear", "Show all rows", self._clear)
        for edit in (self.low, self.high):
            edit.setFixedWidth(62)
            edit.editingFinished.connect(functools.partial(attempt, dock, self._apply))
        self.column.activated.connect(lambda _: self._fill())
        stack_in(self, row(QLabel("Filter"), self.column, self.low, self.high, self.clear_button))
        self.layout().setContentsMargins(0, 0, 0, 0)

    def follow(self, rows: Rows) -> None:
        if self._rows:
            self._rows.filtered.disconnect(self._fill)
        self._rows = rows
        rows.filtered.connect(self._fill)
        self.column.offer(column_choices(rows))
        self.column.choose(next(iter(rows.limits), first_size(rows)))
        self._fill()

    def _clear(self) -> None:
        if self._rows:
            self._rows.set_limits({})

    def _fill(self) -> None:
        if rows := self._rows:
            key = self.column.value
            for edit, end in zip((self.low, self.high), rows.limits.get(key, (None, None)), strict=True):
                edit.setText(rows.limit_text(key, end))

    def _apply(self) -> None:
        if (rows := self._rows) is None:
            return
        column = rows.columns[self.column.value]
        try:
            limits = column.parse(self.low.text()), column.parse(self.high.text())
        except ValueError:
            wanted = f"one of {', '.join(filter(None, column.texts[:12]))}" if column.texts else "a number such as 0.5"
            raise RegionError(f"Each end of the range of {column.name} must be {wanted}, or empty.") from None
        if limits != rows.limits.get(column.key, (None, None)):
            rows.set_limits(rows.limits | {column.key: limits})


class _Ramp(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.ends = "", ""
        self.setFixedWidth(112)
        keep_room(self)

    def paintEvent(self, event: Any) -> None:
        colours, gradient = ramp(), QLinearGradient(QPointF(0, 0), QPointF(self.width(), 0))
        for step, colour in enumerate(colours.tolist()):
            gradient.setColorAt(step / (len(colours) - 1), QColor.fromRgbF(*colour))
        painter, font = QPainter(self), self.font()
        painter.fillRect(QRectF(0, 1, self.width(), 8), gradient)
        font.setPointSize(7)
        painter.setFont(font)
        for text, side in zip(self.ends, (Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignRight), strict=True):
            painter.drawText(self.rect(), side | Qt.AlignmentFlag.AlignBottom, text)
        painter.end()


class Look(QWidget):
    def __init__(self, dock: Dock, link: CanvasLink) -> None:
        super().__init__()
        self._link = link
        self.colour = Choice("Colour the objects by a column. Those that the filter leaves out are grey")
        self.ramp = _Ramp()
        self.hides = QCheckBox("Hide others")
        self.hides.setToolTip("Show only the selected objects or, while none is selected, those that pass the filter")
        self.colour.activated.connect(self._apply)
        self.hides.clicked.connect(self._apply)
        dock.watch(link.changed, self._show)
        stack_in(self, row(self.colour, self.ramp, self.hides))
        self.layout().setContentsMargins(0, 0, 0, 0)

    def follow(self, rows: Rows) -> None:
        self.colour.offer([("Own colours", None), *column_choices(rows)])
        self._show()

    def _apply(self, _: object = None) -> None:
        self._link.set_look(self.colour.value, hides_others=self.hides.isChecked())

    def _show(self) -> None:
        link = self._link
        self.colour.choose(link.colour_key)
        self.hides.setChecked(link.hides_others)
        self.ramp.setVisible(bool(link.colour_key and link.scale))
        if link.result and link.colour_key and (scale := link.scale):
            column = link.result.rows.columns[link.colour_key]
            low, high = (column.text_of(end) for end in (scale.low, scale.high))
            self.ramp.ends = low, f"(log) {high}" if scale.is_logarithmic else high
            self.ramp.update()
