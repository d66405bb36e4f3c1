"""Regions drawn on the canvas, as rectangles that follow the slice and the order of the axes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from napari_ome_regions.errors import RegionError
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.text import plain
from napari_ome_regions.viewer.navigation.world import space_axes, unwrapped, world_unit
from napari_ome_regions.viewer.timers import timer_of

HELPER = "ome_regions_helper"
"""In the metadata of a layer that we draw from something else: what that is. A workspace holds it, not the layer."""

REGION = "region"


class Boxes:
    """A Shapes layer of named regions. Those that the slice cuts are bright, the others faint.

    With `on_drag` the user can move and resize the one box, and it is called with the new region.
    """

    def __init__(self, viewer: Any, name: str, colour: str, on_drag: Callable[[Region], None] | None = None) -> None:
        self._viewer, self._name, self._colour, self._on_drag = unwrapped(viewer), name, colour, on_drag
        self._regions: Mapping[str, Region] = {}
        self._drawing = False
        self._drawn: object = None
        self._timer = timer_of(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._draw)
        self.layer: Any = None

    @property
    def is_shown(self) -> bool:
        return self.layer is not None and self.layer in self._viewer.layers

    def show(self, regions: Mapping[str, Region]) -> None:
        self._regions = regions
        viewer = self._viewer
        if not self.is_shown:
            selected, ndim = list(viewer.layers.selection), len(space_axes(viewer))
            extent = viewer.layers.extent
            self.layer = viewer.add_shapes(
                ndim=ndim,
                name=self._name,
                metadata={HELPER: self._name},
                units=extent.units and extent.units[-ndim:],
                axis_labels=viewer.dims.axis_labels[-ndim:],
                scale=extent.step[-ndim:],
                # napari shows no shape on a slice that lies exactly half way between two of the layer's steps.
                translate=[start + 0.013 * step for start, _, step in viewer.dims.range[-ndim:]],
                blending="translucent_no_depth",
                opacity=1,
            )
            self.layer.events.data.connect(self._on_data)
            self.layer.events.visible.connect(self._draw_soon)
            self._drawn = None
            for event in self._events():
                event.connect(self._draw_soon)
            if self._on_drag:
                self.layer.mode = "select"
            else:
                viewer.layers.selection = selected
        self._draw()

    def hide(self) -> None:
        for event in self._events():
            event.disconnect(self._draw_soon)
        if self.is_shown:
            self._viewer.layers.remove(self.layer)
        self.layer = None

    def _events(self) -> tuple[Any, ...]:
        dims = self._viewer.dims.events
        return dims.point, dims.order, dims.ndisplay, self._viewer.scene.camera.events.zoom

    def _draw_soon(self, _: object = None) -> None:
        """Once napari has finished with the slider or mouse event that it is in the middle of."""
        self._timer.start(0)

    def _draw(self) -> None:
        if self._drawing or not self.is_shown or not self.layer.visible:
            return
        viewer, layer = self._viewer, self.layer
        axes, unit = space_axes(viewer), world_unit(viewer).micrometres
        flat = [axis for i in viewer.dims.displayed for axis, number in axes.items() if number == i]
        here = {axis: viewer.dims.point[i] * unit for axis, i in axes.items() if axis not in flat}
        # Lines are as wide as shapes are, in data units, so they are redrawn whenever the zoom doubles.
        width = 2.0 ** round(np.log2(2 / viewer.scene.camera.zoom / min(layer.scale)))
        if (state := (self._regions, flat, here, width)) == self._drawn or len(axes) != layer.ndim:
            return
        self._drawn = state
        shapes, colours, names = [], [], []
        for name, region in self._regions.items() if len(flat) > 1 else ():
            spans = region.spans
            if not spans.keys() >= set(flat):
                continue
            cut = all(spans[axis][0] <= at <= spans[axis][1] for axis, at in here.items() if axis in spans)
            for number, corners in enumerate(_EDGES if len(flat) == 3 else [_RECTANGLE]):
                ends = [{axis: spans[axis][end] for axis, end in zip(flat, corner, strict=True)} for corner in corners]
                world = np.array([[(here | point)[axis] for axis in axes] for point in ends]) / unit
                data = (world - layer.translate) / layer.scale
                shapes.append(np.where([axis in here for axis in axes], np.round(data), data))
                colours.append(self._colour + ("ff" if cut else "55"))
                names.append("" if number else plain(name))
        self._drawing = True
        try:
            with layer.events.data.blocker():  # or the viewer would work out its sliders anew at every step
                layer.data = []
                if shapes:
                    kind = "line" if len(flat) == 3 else "rectangle"
                    layer.add(shapes, shape_type=kind, edge_color=colours, face_color="transparent", edge_width=width)
            if any(names):
                layer.text = {"string": names, "color": colours, "anchor": "upper_left", "size": 9}
            if self._on_drag and shapes and len(flat) == 2:
                layer.selected_data = {0}
        finally:
            self._drawing = False

    def _on_data(self, event: Any) -> None:
        if self._drawing or event.action not in ("changed", "added", "removed"):
            return
        if self._on_drag and self.layer.data and self._viewer.dims.ndisplay == 2:
            axes = space_axes(self._viewer)
            corners = (self.layer.data[-1] * self.layer.scale + self.layer.translate) * world_unit(
                self._viewer
            ).micrometres
            spans = next(iter(self._regions.values())).spans | {
                axis: (corners[:, n].min(), corners[:, n].max())
                for n, (axis, i) in enumerate(axes.items())
                if i in self._viewer.dims.displayed
            }
            try:
                region = Region(**spans)
            except RegionError:  # squeezed flat
                pass
            else:
                self._regions, self._drawing = {"": region}, True
                try:
                    self._on_drag(region)
                finally:
                    self._drawing = False
        self._drawn = None
        self._draw_soon()


_RECTANGLE = ((0, 0), (0, 1), (1, 1), (1, 0))
_EDGES = [
    (a, b)
    for a, b in itertools.combinations(itertools.product((0, 1), repeat=3), 2)
    if sum(map(operator.ne, a, b)) == 1
]
