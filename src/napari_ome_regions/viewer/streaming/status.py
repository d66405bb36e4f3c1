"""Telling the user what is missing: lines on the canvas, and napari's notices."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from napari.components.overlays import TextOverlay
from napari.utils.notifications import show_warning

from napari_ome_regions.text import plain, without_markup

STATUS = "ome_regions_status"
"""The name of our text overlay."""


def notify(text: object) -> None:
    show_warning(without_markup(text))


class CanvasStatus:
    def __init__(self, viewer: Any) -> None:
        self._viewer = weakref.ref(viewer)
        self._topics: dict[str, tuple[list[str], bool]] = {}

    def say(self, topic: str, lines: Sequence[str], *, alarm: bool = False) -> None:
        """Replace what was said on a topic."""
        if self._topics.get(topic, ([], False)) == (list(lines), alarm) or (viewer := self._viewer()) is None:
            return
        self._topics[topic] = list(lines), alarm
        overlays = viewer.canvas.overlays
        if STATUS not in overlays:
            overlays[STATUS] = TextOverlay(position="top_left", box=True, font_size=10)
        text = "\n".join(plain(line) for said, _ in self._topics.values() for line in said)
        colour = "orangered" if any(alarmed for _, alarmed in self._topics.values()) else None
        overlays[STATUS].update({"text": text, "visible": bool(text), "color": colour})
