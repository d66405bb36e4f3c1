"""Drawing a figure with napari, a tile at a time: no step holds up the window, or is too large for a graphics card."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from qtpy.QtCore import Qt

from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.viewer.canvases import ExtraViewer, close_extra_canvas, extra_canvas
from napari_ome_regions.viewer.copies import make_copy
from napari_ome_regions.viewer.figures.parts import Box, DrawnPart, VoxelPart
from napari_ome_regions.viewer.figures.plan import FigurePlan
from napari_ome_regions.viewer.navigation.world import world_unit
from napari_ome_regions.viewer.planes.crosshair import screen_signs

_TILE = 768
_OVERLAP = 32
"""Drawn around each tile and cut off, as a marker or a text vanishes whole once its middle leaves the canvas."""


class Drawing:
    """On the GUI thread. Once `steps` has run out, `picture` holds rows of RGB."""

    def __init__(self, plan: FigurePlan, blocks: Mapping[VoxelPart, Block]) -> None:
        self._plan, self._blocks = plan, blocks
        self.picture = np.empty((plan.height, plan.width, 3), np.uint8)
        self._model = ExtraViewer()
        self._layers: dict[VoxelPart, Any] = {}

    def steps(self) -> Iterator[float]:
        """After each step, the share that is done."""
        plan, model = self._plan, self._model
        widget = extra_canvas(model)
        try:
            widget.setAttribute(Qt.WidgetAttribute.WA_DontShowOnScreen)
            model.canvas.background_color_override = plan.background
            density = widget.devicePixelRatioF()
            # A perspective has one vanishing point, and so cannot be put together from tiles.
            is_whole = plan.ndisplay == 3 and bool(plan.camera["perspective"])
            overlap = 0 if is_whole else _OVERLAP
            wanted = [side if is_whole else min(side, _TILE) + 2 * overlap for side in (plan.height, plan.width)]
            rows, columns = (4 * math.ceil(side / density / 4) for side in wanted)  # whole pixels at 125% and 150% too
            widget.canvas.native.setFixedSize(columns, rows)
            widget.show()
            yield 0.0
            for part in plan.parts:
                self._add(part)
                yield 0.0
            self._set_dims()
            size = widget.screenshot(flash=False).shape[:2]
            if size[0] < wanted[0] or size[1] < wanted[1]:
                raise OmeRegionsError(f"The graphics card cannot draw {wanted[1]} × {wanted[0]} pixels at once.")
            strides = [side - 2 * overlap for side in size]
            corners = list(itertools.product(range(0, plan.height, strides[0]), range(0, plan.width, strides[1])))
            for done, (top, left) in enumerate(corners):
                yield done / len(corners)
                target = self.picture[top : top + strides[0], left : left + strides[1]]
                first = [(drawn - kept) // 2 for drawn, kept in zip(size, target.shape, strict=False)]
                down = top - first[0] + (size[0] - plan.height) / 2
                across = left - first[1] + (size[1] - plan.width) / 2
                self._look_at(down, across, size, size[1] / columns)
                target[:] = widget.screenshot(flash=False)[first[0] :, first[1] :, :3][: len(target), : target.shape[1]]
        finally:
            close_extra_canvas(widget)

    def _add(self, part: DrawnPart | VoxelPart) -> None:
        if isinstance(part, DrawnPart):
            self._model.add_layer(make_copy(part.kind, part.data, part.options))
            return
        block, place = part.within(self._blocks[part], {}) or (self._blocks[part], {})
        if self._plan.ndisplay == 2:  # each tile brings its own voxels
            block = block[(slice(1),) * len(part.grid.axes)]
        self._layers[part] = self._model.add_layer(make_copy(part.kind, block, part.options | place))
        self._model.layers.selection.clear()

    def _set_dims(self) -> None:
        plan, model = self._plan, self._model
        model.layers.selection.clear()  # or a selected layer would show its handles
        ndim = model.dims.ndim
        model.dims.order = tuple(ndim + i for i in plan.order if ndim + i >= 0)
        model.dims.ndisplay = plan.ndisplay
        plan.slice.give_to(model)
        for name, value in plan.camera.items():
            setattr(model.scene.camera, name, value)

    def _look_at(self, down: float, across: float, size: tuple[int, ...], density: float) -> None:
        """At the place that many pixels from the middle of the figure."""
        plan, model, camera = self._plan, self._model, self._model.scene.camera
        pixel = plan.pixel_size / plan.slice.micrometres
        if plan.ndisplay == 3:
            up = np.array(camera.up_direction)
            right = np.cross(camera.view_direction, up) * (1 if str(camera.handedness) == "right" else -1)
            centre = plan.camera["center"] + (across * right - down * up) * pixel
        else:
            centre = plan.camera["center"] + np.multiply((0, down, across), (0, *screen_signs(camera))) * pixel
            sides = zip(plan.order[-2:], centre[-2:], size, strict=True)
            self._give_voxels({i: (at - side * pixel / 2, at + side * pixel / 2) for i, at, side in sides})
        camera.zoom = world_unit(model).micrometres / plan.pixel_size / density
        camera.center = tuple(centre * plan.slice.unit_ratio(model))

    def _give_voxels(self, box: Box) -> None:
        for part, layer in self._layers.items():
            layer.visible = False
            if piece := part.within(self._blocks[part], box):
                layer.data, layer.translate = piece[0], piece[1]["translate"]
        self._plan.slice.give_to(self._model)
        for part, layer in self._layers.items():
            layer.visible = part.within(self._blocks[part], box) is not None
