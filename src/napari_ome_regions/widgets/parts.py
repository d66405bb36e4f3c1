"""Parts of docks that keep their layout steady."""

from __future__ import annotations

import contextlib
from typing import Any

from qtpy.QtCore import QEvent, QSize, Qt
from qtpy.QtWidgets import QDockWidget, QFrame, QScrollArea, QSizePolicy, QVBoxLayout, QWidget


class Notes(QScrollArea):
    """Messages that take from `least` to `most` lines, and scroll beyond that, so that they push no button away."""

    def __init__(self, *messages: Any, least: int, most: int) -> None:
        super().__init__()
        self._least, self._most = least, most
        content = QWidget()
        layout = QVBoxLayout(content)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        for message in messages:
            layout.addWidget(message)
        layout.addStretch(1)
        content.setMinimumSize(1, 1)  # or it would be as high as its labels are at their narrowest
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Maximum)

    def minimumSizeHint(self) -> Any:
        return QSize(0, self._height_of(self._least))

    def sizeHint(self) -> Any:
        needed = self.widget().layout().totalHeightForWidth(self.viewport().width())
        return QSize(
            0, max(self._height_of(self._least), min(needed + 2 * self.frameWidth(), self._height_of(self._most)))
        )

    def _height_of(self, lines: int) -> int:
        return int(lines * (self.fontMetrics().lineSpacing() + 1) + 2 * self.frameWidth())

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """Qt has every scroll area watch its content."""
        if event.type() in (QEvent.Type.LayoutRequest, QEvent.Type.Resize):
            self.updateGeometry()
        return bool(super().eventFilter(watched, event))


def keep_room(widget: Any) -> None:
    """Its neighbours stay where they are while it is hidden."""
    policy = widget.sizePolicy()
    policy.setRetainSizeWhenHidden(True)
    widget.setSizePolicy(policy)


def holder_of(widget: Any) -> Any:
    """The `QDockWidget` around a widget, or None once napari has closed that."""
    with contextlib.suppress(RuntimeError):  # Qt has deleted the widget
        while widget is not None and not isinstance(widget, QDockWidget):
            widget = widget.parent()
        return widget
    return None
