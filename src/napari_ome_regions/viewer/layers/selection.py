"""Letting a label above 255 be selected.

Where a layer has no slice, as beyond its edge or before it is first shown, napari takes it for 8-bit. It then fails on
the label that the colormap holds as selected, although that is used only while the others are hidden.
"""

from __future__ import annotations

from typing import Any

from napari.layers import Labels


def allow_large_selection(layer: Any) -> None:
    if isinstance(layer, Labels):
        for event in (layer.events.selected_label, layer.events.show_selected_label):
            event.connect(_on_selection, position="first")
        _forget_unless_used(layer)


def _on_selection(event: Any) -> None:
    _forget_unless_used(event.source)


def _forget_unless_used(layer: Any) -> None:
    if not layer.show_selected_label:
        layer.colormap.selection = 0
