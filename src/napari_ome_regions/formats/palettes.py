"""What a picture's palette says of its values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.formats.display import Colour

Meaning = Literal["ramp", "inverted", "greys", "colours"]


@dataclass(frozen=True)
class Palette:
    rgb: bytes
    """Red, green and blue for each value."""

    @property
    def table(self) -> NDArray[np.uint8]:
        return np.frombuffer(self.rgb, np.uint8, len(self.rgb) // 3 * 3).reshape(-1, 3)

    @property
    def meaning(self) -> Meaning:
        """A full ramp only says how to draw intensities. Other greys are the intensities, and the values an index."""
        table = self.table.astype(int)
        steps, is_grey = np.diff(table, axis=0), bool((table == table[:, :1]).all())
        if len(table) >= 256 and (steps >= 0).all():
            return "ramp"
        if len(table) >= 256 and is_grey and (steps <= 0).all():
            return "inverted"
        return "greys" if is_grey else "colours"

    @property
    def colours(self) -> dict[int, Colour]:
        """Of all but the background."""
        return {value: (r, g, b, 255) for value, (r, g, b) in enumerate(self.table.tolist()) if value}

    def agrees_with(self, other: Palette) -> bool:
        """Writers leave out the end of a palette where a section does not use it."""
        one, two = self.rgb.rstrip(b"\0"), other.rgb.rstrip(b"\0")
        return one.startswith(two) or two.startswith(one)
