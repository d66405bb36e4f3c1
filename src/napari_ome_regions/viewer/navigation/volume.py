"""Volumes in 3D, and the way back to the view as it was."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Labels

from napari_ome_regions.formats.cellmap import FILLERS
from napari_ome_regions.formats.display import Legend
from napari_ome_regions.viewer.layers.colours import label_colormap
from napari_ome_regions.viewer.layers.origin import provenance_in
from napari_ome_regions.viewer.layers.ours import our_layers

_volume_views: weakref.WeakSet[VolumeView] = weakref.WeakSet()


def volume_view_of(viewer: Any) -> VolumeView | None:
    return next((view for view in _volume_views if view.viewer is viewer), None)


def filler_ids(legend: Legend) -> frozenset[int]:
    """The classes that fill the space between the others, and would make 3D a solid block."""
    return frozenset(value for value, name in legend.names.items() if name in FILLERS and len(legend.names) > 1)


def turn_obliquely(viewer: Any) -> None:
    """So that the plane that was shown in 2D is seen from a little above and beside."""
    viewer.scene.camera.set_view_direction(view_direction=(-1, 0.6, -0.35), up_direction=(0, -1, 0))


class SavedView:
    def __init__(self, viewer: Any) -> None:
        camera, dims = viewer.scene.camera, viewer.dims
        self._dims = {"order": dims.order, "ndisplay": dims.ndisplay, "point": dims.point}
        self._camera = {"center": camera.center, "zoom": camera.zoom, "angles": camera.angles}

    def restore(self, viewer: Any) -> None:
        for name, value in self._dims.items():
            if name == "ndisplay" or len(value) == viewer.dims.ndim:
                setattr(viewer.dims, name, value)
        for name, value in self._camera.items():
            setattr(viewer.scene.camera, name, value)


class VolumeView:
    """A loaded region, by itself. napari's own 2D button ends it too, and then `on_end` is called."""

    def __init__(self, viewer: Any, layers: Sequence[Any], on_end: Callable[[], None] = lambda: None) -> None:
        viewer.dims.ndisplay = 2  # so that whatever another 3D view has hidden is back
        self.viewer, self._before, self._on_end = viewer, SavedView(viewer), on_end
        self._selection = list(viewer.layers.selection)
        self._undo: list[tuple[Any, str, Any]] = []
        _volume_views.add(self)
        # First, so that the whole volume is never read for 3D.
        for layer in viewer.layers:
            self._set(layer, "visible", layer in layers and layer.visible)
        viewer.dims.order = tuple(range(viewer.dims.ndim))
        viewer.dims.ndisplay = 3
        for layer in layers:
            if isinstance(layer, Labels):
                self._set(layer, "opacity", 1.0)
            else:
                self._set(layer, "depiction", "plane")
                layer.plane = middle_plane(layer.data.shape)
                viewer.layers.selection.active = layer
        turn_obliquely(viewer)
        viewer.fit_to_view(layers=layers, margin=0.15)
        viewer.dims.events.ndisplay.connect(self._on_2d, position="last")

    def _set(self, layer: Any, name: str, value: Any) -> None:
        self._undo.append((layer, name, getattr(layer, name)))
        setattr(layer, name, value)

    def hand_over(self) -> list[Any]:
        """For another 3D view, which decides from now on what is visible: the layers that were before."""
        visible = [layer for layer, name, value in self._undo if name == "visible" and value]
        self._undo = [step for step in self._undo if step[1] != "visible"]
        return visible

    def leave(self) -> None:
        self._end(self._before)

    def _on_2d(self, _: object = None) -> None:
        self._end(None)
        self._on_end()

    def _end(self, view: SavedView | None) -> None:
        viewer = self.viewer
        viewer.dims.events.ndisplay.disconnect(self._on_2d)
        if view:
            view.restore(viewer)
        _volume_views.discard(self)
        while self._undo:
            layer, name, value = self._undo.pop()
            if layer in viewer.layers:
                setattr(layer, name, value)
        viewer.layers.selection = [layer for layer in self._selection if layer in viewer.layers]


def middle_plane(shape: Sequence[int]) -> dict[str, Any]:
    """napari counts a plane's position in voxels of the level that it shows, which in 3D is the coarsest."""
    return {"position": [(n - 1) / 2 for n in shape[-3:]], "normal": (1, 0, 0), "thickness": 1}


class VolumeLooks:
    """In 3D, puts the planes of our images at the slice that was shown, and clears the classes that fill all space."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = weakref.ref(viewer)
        self._colormaps: weakref.WeakKeyDictionary[Any, tuple[Any, Any]] = weakref.WeakKeyDictionary()
        """For each labels layer: its own, and the one that it was given instead."""
        viewer.dims.events.ndisplay.connect(self._on_ndisplay, position="first")
        viewer.layers.events.inserted.connect(self._follow_ndisplay)

    def own_colormap(self, layer: Any) -> Any:
        """That which the layer has in 2D."""
        own, given = self._colormaps.get(layer, (None, None))
        return own if layer.colormap is given else layer.colormap

    def _on_ndisplay(self, _: object = None) -> None:
        self._follow_ndisplay()
        if (viewer := self._viewer()) and viewer.dims.ndisplay == 3:
            for layer, _origin in our_layers(viewer):
                if layer.depiction == "plane":
                    _put_plane_at_slice(viewer, layer)

    def _follow_ndisplay(self, _: object = None) -> None:
        if (viewer := self._viewer()) is None:
            return
        for layer in viewer.layers:
            if viewer.dims.ndisplay == 3:
                self._clear_fillers(layer)
            elif (pair := self._colormaps.pop(layer, None)) and layer.colormap is pair[1]:
                layer.colormap = pair[0]

    def _clear_fillers(self, layer: Any) -> None:
        origin = provenance_in(layer.metadata)
        if origin and isinstance(layer, Labels) and layer not in self._colormaps:
            legend, own = origin.pyramid.legend, layer.colormap
            if clear := {value: (*legend.colours.get(value, (0, 0, 0))[:3], 0) for value in filler_ids(legend)}:
                layer.colormap = label_colormap(replace(legend, colours={**legend.colours, **clear}), layer.dtype)
                self._colormaps[layer] = own, layer.colormap


def _put_plane_at_slice(viewer: Any, layer: Any) -> None:
    axes = [axis - viewer.dims.ndim for axis in viewer.dims.order[-3:]]
    if len(axes) < 3 or -min(axes) > layer.ndim:
        return
    finest, coarsest = np.asarray(layer.level_shapes)[[0, -1]][:, axes]
    here = np.asarray(layer.world_to_data(viewer.dims.point))[axes[0]]
    plane = middle_plane(coarsest.tolist())
    plane["position"][0] = float(np.clip((here + 0.5) * coarsest[0] / finest[0] - 0.5, 0, coarsest[0] - 1))
    layer.plane = plane
