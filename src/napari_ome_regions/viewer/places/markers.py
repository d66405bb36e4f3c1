"""Places on the canvas: a ring and a name, on the slice of the image in which each lies."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_ome_regions.formats.places import Place
from napari_ome_regions.text import plain
from napari_ome_regions.viewer.layers.ours import has_voxels
from napari_ome_regions.viewer.navigation.boxes import HELPER
from napari_ome_regions.viewer.navigation.voxels import ImageVoxels
from napari_ome_regions.viewer.navigation.world import position, world_unit
from napari_ome_regions.viewer.timers import timer_of

_COLOUR = "#ff5a00"
_RING_PIXELS = 18
_LONGEST_NAME = 40


class Markers:
    def __init__(self, viewer: Any) -> None:
        self._viewer = weakref.ref(viewer)
        self._places: Sequence[Place] = ()
        self._layer: weakref.ref[Any] | None = None
        self.is_wanted = True
        """False once the user has deleted the layer, until the next place is marked."""
        self._timer = timer_of(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self.draw)
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)

    @property
    def layer(self) -> Any:
        return self._layer and self._layer()

    def show(self, places: Sequence[Place]) -> None:
        """Soon, as napari may be in the middle of adding other layers."""
        self._places = places
        self._timer.start(0)

    def _on_inserted(self, event: Any) -> None:
        if self._places and has_voxels(event.value):
            self._timer.start(0)

    def _on_removed(self, event: Any) -> None:
        if event.value is self.layer:
            self._layer, self.is_wanted = None, False

    def draw(self) -> None:
        self._timer.stop()
        viewer = self._viewer()
        image = ImageVoxels.of(viewer) if viewer else None
        if viewer is None or image is None or not self.is_wanted:
            return
        if self.layer is not None and (not self._places or self.layer.ndim != len(image.axes)):
            viewer.layers.remove(self.layer)
            self.is_wanted = True
        if not self._places:
            return
        layer = self.layer if self.layer is not None else self._add_layer(viewer, image)
        middle, unit = position(viewer), world_unit(viewer).micrometres
        points = [[place.view.point.get(axis, middle[axis]) / unit for axis in image.axes] for place in self._places]
        layer.text.string = {"constant": ""}  # or napari would stretch the old names over the new points
        layer.data = (np.array(points) - layer.translate) / layer.scale
        # The spaces keep a name clear of its ring at every zoom.
        names = [f"   {plain(place.name)[:_LONGEST_NAME]}" for place in self._places]
        layer.text.string = {"array": names, "default": ""}
        at = viewer.layers.index(layer)
        if any(map(has_voxels, viewer.layers[at:])):  # an image would hide it
            viewer.layers.move(at, len(viewer.layers))

    def _add_layer(self, viewer: Any, image: ImageVoxels) -> Any:
        """On the grid of the image, so that the sliders keep their steps and a place shows on one slice of it."""
        ndim, selected, units = len(image.axes), list(viewer.layers.selection), viewer.layers.extent.units
        to_world = image.micrometres / world_unit(viewer).micrometres
        layer = viewer.add_points(
            ndim=ndim,
            name="places",
            metadata={HELPER: "places"},
            units=units and units[-ndim:],
            axis_labels=viewer.dims.axis_labels[-ndim:],
            scale=image.layer.extent.step[-ndim:] * to_world,
            translate=image.layer.extent.world[0][-ndim:] * to_world,
            symbol="ring",
            face_color=_COLOUR,
            border_color=_COLOUR,
            border_width=0,
            # Large, and held down to a size on the screen. A lower limit would show napari's placeholder at the origin.
            size=max(image.shape.values()) / 30,
            canvas_size_limits=(0, _RING_PIXELS),
            blending="translucent_no_depth",
            text={"string": {"constant": ""}, "color": _COLOUR, "size": 11, "anchor": "upper_left"},
        )
        layer.editable = False
        viewer.layers.selection = selected
        self._layer = weakref.ref(layer)
        return layer
