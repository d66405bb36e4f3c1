"""Putting pyramids into a viewer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from napari_ome_regions.catalog.opening import Opening
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.viewer.layers.arrival import Arrival
from napari_ome_regions.viewer.layers.build import LayerData
from napari_ome_regions.viewer.layers.builder import LayerBuilder
from napari_ome_regions.viewer.layers.origin import KEY
from napari_ome_regions.viewer.navigation.world import unwrapped


def show(viewer: Any, *pyramids: Pyramid) -> list[Any]:
    """Add pyramids to a napari viewer, each in its place, and return the new layers."""
    opening = Opening(None, pyramids)
    return add_layers(viewer, opening, LayerBuilder(viewer).build(opening))


def add_layers(viewer: Any, opening: Opening, layers: Sequence[LayerData]) -> list[Any]:
    viewer = unwrapped(viewer)
    # Two sets of labels that were opened at the same time have both brought their image.
    now = LayerBuilder(viewer)
    layers = [layer for layer in layers if not now.is_redundant(layer[1]["metadata"][KEY].pyramid, opening)]
    if layers:
        Arrival([viewer], [opening], layers)
    return [getattr(viewer, f"add_{kind}")(data, **options) for data, options, kind in layers]
