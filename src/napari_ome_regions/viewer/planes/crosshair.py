"""The lines of a crosshair, over a canvas."""

from __future__ import annotations

from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

COLOUR = "#3ddc5b"
_GAP = 7


class CrosshairLines:
    """Four thin widgets. So it is no layer, is in no screenshot or figure, and moves without a new frame."""

    def __init__(self, canvas: Any) -> None:
        self._canvas = canvas
        self.lines = [QWidget(canvas) for _ in range(4)]
        for line in self.lines:
            line.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
            line.setStyleSheet(f"background: {COLOUR}; border: none")
            line.lower()

    def show_at(self, down: float, across: float) -> None:
        """In pixels from the middle of the canvas. It leaves the voxel that it points at in sight."""
        width, height = self._canvas.width(), self._canvas.height()
        if abs(across) > width / 2 or abs(down) > height / 2:
            self.hide()
            return
        x, y = int(width / 2 + across), int(height / 2 + down)
        boxes = (0, y, x - _GAP, 1), (x + _GAP + 1, y, width, 1), (x, 0, 1, y - _GAP), (x, y + _GAP + 1, 1, height)
        for line, box in zip(self.lines, boxes, strict=True):
            line.setGeometry(*box)
            line.show()

    def hide(self) -> None:
        for line in self.lines:
            line.hide()


def screen_signs(camera: Any) -> tuple[int, int]:
    """Whether the world's axes run down and to the right, or the other way."""
    vertical, horizontal = map(str, camera.orientation2d)
    return 1 if vertical == "down" else -1, 1 if horizontal == "right" else -1
