"""The Plot tab."""

from __future__ import annotations

import math
from typing import Any

from napari.utils.theme import get_theme
from psygnal import Signal
from qtpy.QtCore import QRect, Qt, QTimer
from qtpy.QtGui import QImage, QPainter
from qtpy.QtWidgets import QCheckBox, QLabel, QRubberBand, QWidget

from napari_ome_regions.viewer.tables.plots import FORMATS, Picture, Plot
from napari_ome_regions.viewer.tables.result import Result
from napari_ome_regions.viewer.tasks import Tasks
from napari_ome_regions.widgets.base import Dock, Message, row
from napari_ome_regions.widgets.objects.fields import Choice, button, stack_in
from napari_ome_regions.widgets.objects.look import column_choices, first_size
from napari_ome_regions.widgets.parts import Notes
from napari_ome_regions.widgets.region.files import ask_for_file

_DPI = 96


class _Sheet(QWidget):
    dragged = Signal(object, object, bool)
    """Two corners in the picture's pixels, and whether Ctrl or Shift was held."""
    outdated = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._image, self._start = QImage(), None
        self._band = QRubberBand(QRubberBand.Shape.Rectangle, self)
        self.setMinimumHeight(150)
        self.setCursor(Qt.CursorShape.CrossCursor)

    def clear(self) -> None:
        self._image = QImage()
        self.update()

    def show_picture(self, picture: Picture) -> None:
        height, width, _ = picture.pixels.shape
        self._image = QImage(picture.pixels.tobytes(), width, height, QImage.Format.Format_RGBA8888).copy()
        self._image.setDevicePixelRatio(self.devicePixelRatioF())
        self.update()

    def paintEvent(self, event: Any) -> None:
        painter = QPainter(self)
        if self._image.isNull():
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, "Drawing…")
        painter.drawImage(0, 0, self._image)
        painter.end()

    def resizeEvent(self, event: Any) -> None:
        self.outdated.emit()

    def showEvent(self, event: Any) -> None:
        self.outdated.emit()

    def mousePressEvent(self, event: Any) -> None:
        self._start = event.pos()

    def mouseMoveEvent(self, event: Any) -> None:
        if self._start is not None:
            self._band.setGeometry(QRect(self._start, event.pos()).normalized())
            self._band.show()

    def mouseReleaseEvent(self, event: Any) -> None:
        start, self._start, ratio = self._start, None, self.devicePixelRatioF()
        self._band.hide()
        if start is not None:
            corners = [(point.x() * ratio, point.y() * ratio) for point in (start, event.pos())]
            self.dragged.emit(*corners, event.modifiers() != Qt.KeyboardModifier.NoModifier)


class PlotPanel(QWidget):
    """It draws in `brief`, and only while it is in sight."""

    def __init__(self, dock: Dock, brief: Tasks) -> None:
        super().__init__()
        self._dock, self._brief = dock, brief
        self._result: Result | None = None
        self.drawn: tuple[Plot, Picture] | None = None
        self.x_column, self.y_column = Choice("Across"), Choice("Up")
        self.log_x, self.log_y = QCheckBox("log"), QCheckBox("log")
        self.save = button(dock, "Save plot…", "In black on white", self._save)
        self.format = Choice("SVG and PDF can be edited", *((name.upper(), name) for name in FORMATS))
        self.sheet, self.count = _Sheet(), Message()
        stack_in(
            self,
            row(QLabel("x"), self.x_column, self.log_x, self.save),
            row(QLabel("y"), self.y_column, self.log_y, self.format),
            self.sheet,
            Notes(self.count, least=2, most=2),
            grows=self.sheet,
        )
        for part in (self.save, self.format):
            part.setFixedWidth(90)
        self._soon = QTimer(self, singleShot=True, interval=30)
        self._soon.timeout.connect(self._draw)
        for signal in (self.x_column.activated, self.y_column.activated, self.log_x.clicked, self.log_y.clicked):
            signal.connect(self._draw_soon)
        self.sheet.outdated.connect(self._draw_soon)
        self.sheet.dragged.connect(self._select)
        dock.watch(dock.viewer.events.theme, self._draw_soon)

    @property
    def is_busy(self) -> bool:
        return bool(self._soon.isActive())

    def follow(self, result: Result) -> None:
        self._brief.stop("plot")
        if self._result:
            self._result.rows.selection_changed.disconnect(self._draw_soon)
        self._result, self.drawn, before = result, None, self.x_column.value
        result.rows.selection_changed.connect(self._draw_soon)
        self.sheet.clear()
        self.x_column.offer(column_choices(result.rows))
        self.x_column.choose(before if before in result.rows.columns else first_size(result.rows))
        self.y_column.offer([("Count (a histogram)", None), *column_choices(result.rows)])
        self._draw_soon()

    def _plot(self) -> Plot:
        assert self._result is not None
        rows = self._result.rows
        x, y = rows.columns[self.x_column.value], rows.columns.get(self.y_column.value)
        counted = "objects" if rows.key.key == "id" else "contacts"
        return Plot(x, y, rows.passes, rows.is_selected, self.log_x.isChecked(), self.log_y.isChecked(), counted)

    def _draw_soon(self, _: object = None) -> None:
        if self.isVisible():
            self._soon.start()

    def _draw(self) -> None:
        if self._result is None:
            return
        if "plot" in self._brief.running:  # which cannot be stopped half way
            self._soon.start()
            return
        plot, theme, ratio = self._plot(), get_theme(self._dock.viewer.theme), self.sheet.devicePixelRatioF()
        width = self.sheet.width()
        size = round(width * ratio), round(min(self.sheet.height(), 1.1 * width) * ratio)
        colours = theme.text.as_hex(), theme.background.as_hex()
        self.count.say(f"{self._result.rows.describe()}. Drag over the plot to select rows.")

        def done(picture: Picture) -> None:
            self.drawn = plot, picture
            self.sheet.show_picture(picture)

        self._brief.start("plot", lambda _: plot.picture(*size, _DPI * ratio, *colours), done)

    def _select(self, corner: tuple[float, float], opposite: tuple[float, float], add: bool) -> None:
        """A click takes what is close to it."""
        if self.drawn is None or self._result is None:
            return
        (plot, picture), rows = self.drawn, self._result.rows
        if math.dist(corner, opposite) < 3:
            corner, opposite = (corner[0] - 4, corner[1] - 4), (corner[0] + 4, corner[1] + 4)
        inside = rows.passes.copy()
        for column, limits in zip((plot.x, plot.y), picture.limits(corner, opposite), strict=True):
            if column:
                inside &= rows.within({column.key: limits})
        rows.select(inside, int(inside.argmax()) if inside.sum() == 1 else None, add=add)

    def _save(self) -> None:
        assert self._result is not None
        plot, table, suffix, dock = self._plot(), self._result.table, f".{self.format.value}", self._dock
        name, filters = f"{self._result.labels.name} {plot.x.name}", f"{self.format.currentText()} (*{suffix})"
        if target := ask_for_file(self, "Save the plot", name, filters, suffix, any_suffix=True):
            overwrite = target.exists()
            dock.tasks.start(
                "save plot",
                lambda _: plot.save(target, table.sources, overwrite=overwrite),
                lambda path: dock.status.say(f"Saved {path}."),
            )
