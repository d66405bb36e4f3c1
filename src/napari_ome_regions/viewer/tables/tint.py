"""A labels layer in other colours, or with only some of its objects.

A helper layer above it draws them, and the layer itself is made clear. So its voxels, its colormap and the id under
the pointer stay as they are.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.lazy import voxels_of
from napari_ome_regions.viewer.copies import copy_options, make_copy
from napari_ome_regions.viewer.layers.ours import arrays_of, stream_of
from napari_ome_regions.viewer.meshes.layer import insert_quietly
from napari_ome_regions.viewer.navigation.boxes import HELPER
from napari_ome_regions.viewer.streaming.array import stream_arrays
from napari_ome_regions.viewer.streaming.stream import LayerStream, StreamLevel
from napari_ome_regions.viewer.tables.lookup import LookedUp, Lookup, ramp_colormap
from napari_ome_regions.viewer.tables.tinted import TINTS
from napari_ome_regions.viewer.with_meshes import is_switched_on, switch


class Tint:
    """`on_end` is called when the user has asked for the layer as it is, and should lead to `remove`."""

    def __init__(self, viewer: Any, layer: Any, lookup: Lookup, on_end: Callable[[], None]) -> None:
        self._viewer, self._layer, self._on_end = weakref.ref(viewer), weakref.ref(layer), on_end
        self.opacity: float = layer.opacity
        """The layer's own."""
        self._lookup = lookup
        stream = stream_of(layer)
        levels = stream.levels if stream else [StreamLevel(voxels_of(array)) for array in arrays_of(layer)]
        self._voxels = [LookedUp(level.voxels, lookup) for level in levels]
        levels = [replace(level, voxels=voxels) for level, voxels in zip(levels, self._voxels, strict=True)]
        arrays = stream_arrays(LayerStream(layer.name, levels, False, stream.shades if stream else (0, 1), None))
        options = {
            "name": f"{layer.name} (table)",
            "metadata": {HELPER: "table"},
            "visible": False,
            "opacity": layer.opacity or 0.5,
            "show_selected_label": False,
            "colormap": self._colormap(),
        }
        self.helper = make_copy("labels", arrays if layer.multiscale else arrays[0], copy_options(layer) | options)
        self.helper.editable = False
        TINTS[layer] = self
        insert_quietly(viewer, self.helper, viewer.layers.index(layer) + 1)
        self._follow_visible()
        layer.opacity = 0
        self._connections = [
            (layer.events.visible, self._follow_visible),
            (layer.events.opacity, self._end),
            (layer.events.mode, self._end),
            (viewer.layers.events.inserted, self._on_inserted),
            (viewer.layers.events.removed, self._on_removed),
        ]
        for event, callback in self._connections:
            event.connect(callback)

    def show(self, lookup: Lookup) -> None:
        self._lookup = lookup
        for voxels in self._voxels:
            voxels.lookup = lookup
        if stream := stream_of(self.helper):
            stream.stop()  # a slice that is still coming holds pixels from before
        self.helper.colormap = self._colormap()
        if self.helper.ndim == 2 and self.helper.multiscale:  # napari reads its coarsest level only for new data
            self.helper.data = list(self.helper.data)

    def map(self, ids: NDArray[Any]) -> Any:
        """As a colormap does."""
        return self.helper.colormap.map(self._lookup(ids))

    def remove(self) -> None:
        for event, callback in self._connections:
            event.disconnect(callback)
        viewer, layer = self._viewer(), self._layer()
        if layer is not None:
            del TINTS[layer]
            layer.opacity = layer.opacity or self.opacity
        if viewer is not None and self.helper in viewer.layers:
            selected = [item for item in viewer.layers.selection if item is not self.helper]
            viewer.layers.remove(self.helper)
            viewer.layers.selection = selected or viewer.layers.selection

    def _colormap(self) -> Any:
        layer: Any = self._layer()
        if self._lookup.steps is not None:
            return ramp_colormap()
        colormap = copy.deepcopy(layer.colormap)
        colormap.use_selection = False
        return colormap

    def _follow_visible(self, _: object = None) -> None:
        viewer = self._viewer()
        switch(viewer, self.helper, on=is_switched_on(viewer, self._layer()))

    def _end(self, _: object = None) -> None:
        self._on_end()

    def _on_inserted(self, event: Any) -> None:
        if event.value.source.parent is self._layer() and np.isclose(event.value.opacity, 0):  # a duplicate
            event.value.opacity = self.opacity

    def _on_removed(self, event: Any) -> None:
        if event.value in (self.helper, self._layer()):
            self._on_end()
