"""The scale bar of a figure."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from qtpy.QtCore import QBuffer, QRect, Qt
from qtpy.QtGui import QColor, QFont, QFontMetrics, QImage, QPainter


@dataclass(frozen=True)
class ScaleBar:
    pixels: int
    text: str


def scale_bar(pixel_size: float, width: int, *, has_units: bool) -> ScaleBar:
    """The longest of 1, 2 and 5 times a power of ten that takes at most a fifth of the width."""
    room = pixel_size * width / 5 * (1 + 1e-9)
    power = 10.0 ** math.floor(math.log10(room))
    length = max(digit * power for digit in (1, 2, 5) if digit == 1 or digit * power <= room)
    factor, unit = (
        (1.0, "px") if not has_units else (1e3, "nm") if length < 1 else (1, "µm") if length < 1e3 else (1e-3, "mm")
    )
    return ScaleBar(round(length / pixel_size), f"{length * factor:.6g} {unit}")


def draw_scale_bar(picture: NDArray[np.uint8], bar: ScaleBar) -> None:
    """White on a dark plate, in the lower right corner. Its size follows that of the picture."""
    height, width, _ = picture.shape
    font = QFont()
    font.setPixelSize(max(8, round(min(width / 36, height / 10))))
    font.setStyleStrategy(QFont.StyleStrategy.NoSubpixelAntialias)
    metrics = QFontMetrics(font)
    pad, thickness = font.pixelSize() // 2, max(2, font.pixelSize() // 4)
    columns = min(width, max(bar.pixels, metrics.horizontalAdvance(bar.text)) + 2 * pad)
    rows = min(height, metrics.height() + thickness + 2 * pad)
    top, left = max(0, height - pad - rows), max(0, width - pad - columns)

    ink = QImage(columns, rows, QImage.Format.Format_Grayscale8)
    ink.fill(0)
    painter = QPainter(ink)
    painter.setFont(font)
    painter.setPen(QColor("white"))
    painter.drawText(QRect(0, pad // 2, columns, metrics.height()), Qt.AlignmentFlag.AlignCenter, bar.text)
    painter.fillRect((columns - bar.pixels) // 2, rows - pad - thickness, bar.pixels, thickness, QColor("white"))
    painter.end()
    file = QBuffer()  # the one way to its pixels that all Qt bindings share
    ink.save(file, "BMP")
    cover = np.asarray(Image.open(io.BytesIO(bytes(file.data()))).convert("L"))[..., None] / 255
    plate = picture[top : top + rows, left : left + columns]
    plate[:] = np.round(plate * 0.35 * (1 - cover) + 255 * cover)
