"""What Copy link shares of a window."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from napari_ome_regions.catalog.sharing import SharedLayer, link_to
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.layers.current import LayerState, common_unit, pyramid_of
from napari_ome_regions.viewer.layers.ours import has_voxels
from napari_ome_regions.viewer.navigation.world import plane, position, world_unit
from napari_ome_regions.viewer.places.collection import places_of


def link_work(viewer: Any) -> Callable[[Cancel], tuple[str, list[str]]]:
    """Takes down the window as it is now. The rest may run on any thread."""
    states = [(layer, LayerState.of(layer)) for layer in viewer.layers if has_voxels(layer)]
    unit = common_unit(state for _, state in states)
    layers = [
        SharedLayer(
            pyramid_of(state, unit),
            layer.name,
            bool(layer.visible),
            None if state.is_labels else (layer.contrast_limits[0], layer.contrast_limits[1]),
        )
        for layer, state in states
    ]
    view = position(viewer), world_unit(viewer).micrometres / viewer.scene.camera.zoom, plane(viewer)
    places = places_of(viewer).items
    return lambda cancel: link_to(layers, *view, places=places, cancel=cancel)
