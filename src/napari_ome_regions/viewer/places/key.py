"""The key that marks a place. Every window with our layers binds it, so this imports nothing until it is pressed."""

from __future__ import annotations

import contextlib
from typing import Any

KEY = "Shift+B"


def bind_place_key(viewer: Any) -> None:
    if hasattr(viewer, "window"):
        with contextlib.suppress(ValueError):  # it is bound already, by us or by the user
            viewer.bind_key(KEY, _mark_place)


def _mark_place(viewer: Any) -> None:
    """Mark this view as a place."""
    from napari_ome_regions.viewer.places.dialog import mark_place

    mark_place(viewer)
