"""Sliders that reach every slice of the image."""

from __future__ import annotations

import weakref
from typing import Any

from napari_ome_regions.geometry.grid import slider_steps
from napari_ome_regions.viewer.layers.ours import our_layers
from napari_ome_regions.viewer.navigation.world import world_unit


class SliderSteps:
    """napari steps by the finest layer from the lowest voxel centre, which can skip slices of the image."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = weakref.ref(viewer)
        self._adjusting = False
        self._point: tuple[float, ...] = viewer.dims.point
        viewer.dims.events.range.connect(self._align)
        viewer.dims.events.point.connect(self._remember_point)
        viewer.layers.events.inserted.connect(self._align)

    def _remember_point(self, event: Any) -> None:
        self._point = event.value

    def _align(self, _: object = None) -> None:
        viewer = self._viewer()
        origins = [origin for _, origin in our_layers(viewer) if not origin.pyramid.affine] if viewer else []
        if self._adjusting or viewer is None or not origins:
            return
        origin = min(origins, key=lambda origin: (origin.pyramid.is_labels, origin.array is not None))
        unit = world_unit(viewer).micrometres if origin.pyramid.has_units else 1.0
        grid = origin.grid.stretched(dict.fromkeys(origin.grid.space, 1 / unit))
        ranges, extent = list(viewer.dims.range), viewer.layers.extent
        if len(ranges) != len(extent.step):
            return
        for i in range(-len(grid.axes), 0):
            ranges[i] = slider_steps(grid, i, (extent.world[0][i], extent.world[1][i]), extent.step[i])
        self._adjusting = True
        try:
            viewer.dims.range = ranges
            if len(self._point) == len(ranges):  # the sliders have already pulled it onto napari's steps
                viewer.dims.point = self._point
        finally:
            self._adjusting = False
