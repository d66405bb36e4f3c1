"""The fields that the panels of the Objects dock share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QAbstractSpinBox, QDoubleSpinBox, QFormLayout, QPushButton, QVBoxLayout, QWidget

from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.text import plain
from napari_ome_regions.viewer.layers.held import Held
from napari_ome_regions.widgets.base import Dock
from napari_ome_regions.widgets.edit.layer_box import NarrowBox


class Choice(NarrowBox):
    """Lines of plain text that stand for any values. `activated` tells of the user's choices."""

    def __init__(self, tooltip: str, *choices: tuple[str, Any]) -> None:
        super().__init__(tooltip)
        self._values: list[Any] = []
        self.offer(choices)

    def offer(self, choices: Sequence[tuple[str, Any]]) -> None:
        """What was chosen stays so, if it is among them."""
        before = [self.value] if self._values else []
        with QSignalBlocker(self):
            self._values = [value for _, value in choices]
            self.set_lines([plain(text) for text, _ in choices])
            self.setCurrentIndex(0)
        for value in before:
            self.choose(value)

    def offer_layers(self, layers: Sequence[Held], none: str | None = None) -> None:
        """From the top of the layer list."""
        choices = [(held.name, held.layers[0]) for held in reversed(layers)]
        self.offer([(none, None), *choices] if none else choices)

    @property
    def value(self) -> Any:
        return self._values[self.currentIndex()] if self._values else None

    def choose(self, value: Any) -> None:
        if value in self._values:
            self.setCurrentIndex(self._values.index(value))


def attempt(dock: Dock, action: Callable[[], object], *_: object) -> None:
    """Errors go to the dock's status line."""
    dock.status.say()
    try:
        action()
    except OmeRegionsError as error:
        dock.on_error(error)


def button(dock: Dock, text: str, tooltip: str, action: Callable[[], object]) -> QPushButton:
    made = QPushButton(text, toolTip=tooltip)
    made.setMinimumHeight(26)  # as tall as napari's theme makes a disabled one, so that no row moves
    made.clicked.connect(functools.partial(attempt, dock, action))
    return made


def number(value: float, suffix: str, decimals: int, tooltip: str) -> QDoubleSpinBox:
    box = QDoubleSpinBox(decimals=decimals, maximum=1e7, suffix=f" {suffix}", toolTip=tooltip, keyboardTracking=False)
    box.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
    box.setValue(value)
    return box


def form(*rows: tuple[str, QWidget]) -> QWidget:
    """Its labels are as wide as those of any other."""
    holder = QWidget()
    layout = QFormLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for text, field in rows:
        layout.addRow(text or " ", field)
        layout.labelForField(field).setMinimumWidth(holder.fontMetrics().horizontalAdvance("Image level") + 18)
    return holder


def stack_in(panel: QWidget, *parts: QWidget, grows: QWidget | None = None) -> None:
    """From the top. The room that is left goes to `grows`, or lies under them."""
    layout = QVBoxLayout(panel)
    layout.setContentsMargins(2, 4, 2, 2)
    layout.setSpacing(4)
    for part in parts:
        layout.addWidget(part, int(part is grows))
    if grows is None:
        layout.addStretch(1)
