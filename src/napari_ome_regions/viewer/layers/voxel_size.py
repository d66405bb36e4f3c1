"""Giving a voxel size to layers that are in pixels, or were given another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.viewer.layers.build import placement
from napari_ome_regions.viewer.layers.origin import KEY
from napari_ome_regions.viewer.layers.ours import origin_of, our_layers, stream_of
from napari_ome_regions.viewer.navigation.world import go_to, world_unit


def give_voxel_size(viewer: Any, layers: Sequence[Any], old: Pyramid, size: Sequence[float]) -> Pyramid:
    """Move the layers that hold `old`, and the labels that take their voxel size from it. Returns it as it is now."""
    image, unit = old.with_voxel_size(size), world_unit(viewer)
    followers = [
        layer
        for layer, origin in our_layers(viewer)
        if origin.pyramid.is_labels
        and (origin.pyramid.has_units, origin.pyramid.dataset) == (old.has_units, old.dataset)
    ]
    resized: dict[Pyramid, Pyramid] = {}
    for layer in dict.fromkeys([*layers, *followers]):
        if origin := origin_of(layer):
            grid = origin.grid.mapped(old.grid, image.grid)
            sizes = [grid.voxel_size[axis] for axis in origin.pyramid.grid.space]
            pyramid = resized.setdefault(origin.pyramid, origin.pyramid.with_voxel_size(sizes))
            layer.metadata[KEY] = origin = replace(origin, pyramid=pyramid, grid=grid)
            if stream := stream_of(layer):
                stream.origin = origin
        else:
            pyramid, grid = image, image.grid.pick([axis for axis in image.grid.axes if axis != "c"][-layer.ndim :])
        for name, value in placement(pyramid, grid, unit).items():
            setattr(layer, name, value)
    viewer.reset_view()
    go_to(viewer, {axis: at for axis, at in image.grid.middle.items() if axis == "z"})
    return image
