"""A new label on a loaded region. napari's is the region's highest id plus one, which the source has elsewhere."""

from __future__ import annotations

from typing import Any

import numpy as np

from napari_ome_regions.viewer.caller import find_caller
from napari_ome_regions.viewer.layers.origin import provenance_in


def guard_new_ids(event: Any) -> None:
    """For a layer that was inserted."""
    layer = event.value
    if (origin := provenance_in(layer.metadata)) and origin.as_loaded and hasattr(layer, "selected_label"):
        layer.bind_key("M", choose_new_id, overwrite=True)
        layer.events.selected_label.connect(_on_label)


def _on_label(event: Any) -> None:
    layer = event.source
    origin = provenance_in(layer.metadata)
    if (
        origin
        and origin.as_loaded
        and layer.selected_label not in origin.as_loaded.new_ids
        and find_caller().wants_new_label
    ):
        choose_new_id(layer)


def choose_new_id(layer: Any) -> None:
    origin, data = provenance_in(layer.metadata), layer.data
    if not (origin and origin.as_loaded and isinstance(data, np.ndarray)):
        return
    value, dtype = origin.as_loaded.new_id(int(data.max()))
    if value > np.iinfo(data.dtype).max:
        layer.data = data.astype(dtype)
    layer.selected_label = value
