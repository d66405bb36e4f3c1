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
_UNSEEN = (0, 0, 0, 0.001)
"""A box without any colour would not be drawn at all."""


def notify(text: object) -> None:
    show_warning(without_markup(text))


class CanvasStatus:
    def __init__(self, viewer: Any) -> None:
        self._viewer = weakref.ref(viewer)
        self._topics: dict[str, tuple[list[str], bool]] = {}
        self._is_warming_up = False

    def say(self, topic: str, lines: Sequence[str], *, alarm: bool = False) -> None:
        """Replace what was said on a topic."""
        if self._is_warming_up or self._topics.get(topic, ([], False)) != (list(lines), alarm):
            self._topics[topic], self._is_warming_up = (list(lines), alarm), False
            self._show()

    def warm_up(self, text: str) -> None:
        """A canvas stops to compile shaders for its first text. This has it do so now, unseen, until the next `say`."""
        if (viewer := self._viewer()) and STATUS not in viewer.canvas.overlays:
            _overlay(viewer).update({"opacity": 0, "box_color": _UNSEEN, "text": text, "visible": True})
            self._is_warming_up = True

    def _show(self) -> None:
        if (viewer := self._viewer()) is None:
            return
        text = "\n".join(plain(line) for said, _ in self._topics.values() for line in said)
        colour = "orangered" if any(alarmed for _, alarmed in self._topics.values()) else None
        _overlay(viewer).update({"text": text, "visible": bool(text), "color": colour, "opacity": 1, "box_color": None})


def _overlay(viewer: Any) -> Any:
    overlays = viewer.canvas.overlays
    if STATUS not in overlays:
        overlays[STATUS] = TextOverlay(position="top_left", box=True, font_size=10)
    return overlays[STATUS]
