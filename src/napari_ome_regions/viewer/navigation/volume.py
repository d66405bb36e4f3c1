"""A loaded region in 3D, and the way back to the view as it was."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from napari.layers import Labels

from napari_ome_regions.formats.cellmap import FILLERS
from napari_ome_regions.viewer.layers.colours import label_colormap
from napari_ome_regions.viewer.layers.origin import provenance_in


class VolumeView:
    def __init__(self, viewer: Any, layers: Sequence[Any]) -> None:
        self._viewer = viewer
        camera, dims = viewer.scene.camera, viewer.dims
        self._dims = {"order": dims.order, "ndisplay": dims.ndisplay, "point": dims.point}
        self._camera = {"center": camera.center, "zoom": camera.zoom, "angles": camera.angles}
        self._selection = list(viewer.layers.selection)
        self._undo: list[tuple[Any, str, Any]] = []
        # First, so that the whole volume is never read for 3D.
        for layer in viewer.layers:
            self._set(layer, "visible", layer in layers and layer.visible)
        for layer in layers:
            if isinstance(layer, Labels):
                origin = provenance_in(layer.metadata)
                self._set(layer, "opacity", 1.0)
                # Classes that fill all space would make the region a solid block.
                legend = origin.pyramid.legend if origin else None
                clear = (
                    {value: (0, 0, 0, 0) for value, name in legend.names.items() if name in FILLERS} if legend else {}
                )
                if legend and clear and len(legend.names) > 1:
                    self._set(
                        layer,
                        "colormap",
                        label_colormap(replace(legend, colours={**legend.colours, **clear}), layer.dtype),
                    )
            else:
                self._set(layer, "depiction", "plane")
                layer.plane = {
                    "position": [(n - 1) / 2 for n in layer.data.shape[-3:]],
                    "normal": (1, 0, 0),
                    "thickness": 1,
                }
                viewer.layers.selection.active = layer
        dims.order = tuple(range(dims.ndim))
        dims.ndisplay = 3
        camera.set_view_direction(view_direction=(-1, 0.6, -0.35), up_direction=(0, -1, 0))
        viewer.fit_to_view(layers=layers, margin=0.15)

    def _set(self, layer: Any, name: str, value: Any) -> None:
        self._undo.append((layer, name, getattr(layer, name)))
        setattr(layer, name, value)

    def leave(self) -> None:
        viewer = self._viewer
        for name, value in self._dims.items():
            if name == "ndisplay" or len(value) == viewer.dims.ndim:
                setattr(viewer.dims, name, value)
        for name, value in self._camera.items():
            setattr(viewer.scene.camera, name, value)
        for layer, name, value in reversed(self._undo):
            if layer in viewer.layers:
                setattr(layer, name, value)
        viewer.layers.selection = [layer for layer in self._selection if layer in viewer.layers]
