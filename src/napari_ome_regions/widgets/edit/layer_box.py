"""Choosing one of the viewer's layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QComboBox, QSizePolicy

from napari_ome_regions.text import plain
from napari_ome_regions.viewer.layers.held import Held, held_in


class NarrowBox(QComboBox):
    """It takes the room that is left, however long its lines are."""

    def __init__(self, tooltip: str) -> None:
        super().__init__(toolTip=tooltip)
        policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        policy.setHorizontalStretch(1)
        self.setSizePolicy(policy)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # after a click, keys go on to reach the canvas

    def set_lines(self, lines: Sequence[str]) -> None:
        if list(lines) != [self.itemText(n) for n in range(self.count())]:
            self.clear()
            self.addItems(lines)
            self.view().setMinimumWidth(self.view().sizeHintForColumn(0) + 30)


class LayerBox(NarrowBox):
    """Of the layers that are `wanted`, from the top of the list. It follows the active one."""

    def __init__(self, viewer: Any, wanted: Callable[[Held], bool], tooltip: str) -> None:
        super().__init__(tooltip)
        self._viewer, self._wanted = viewer, wanted
        self._layers: list[Any] = []

    def offer(self, layers: Sequence[Held]) -> None:
        before = self._layers[self.currentIndex()] if self._layers else None
        self._layers = [held.layers[0] for held in reversed(layers) if self._wanted(held)]
        chosen = next(
            (layer for layer in (self._viewer.layers.selection.active, before) if layer in self._layers), None
        )
        with QSignalBlocker(self):
            self.set_lines([plain(layer.name) for layer in self._layers])
            self.setCurrentIndex(0 if chosen is None else self._layers.index(chosen))

    def held(self) -> Held:
        """As it is now."""
        return next(held for held in held_in(self._viewer) if held.layers[0] is self._layers[self.currentIndex()])
