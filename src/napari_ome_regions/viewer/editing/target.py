"""A layer that is being edited: which voxel lies under the pointer, and whether the canvas can be trusted there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_ome_regions.edits.points import Voxel
from napari_ome_regions.edits.session import Edits
from napari_ome_regions.objects.space import is_on
from napari_ome_regions.viewer.layers.origin import LayerOrigin
from napari_ome_regions.viewer.navigation.world import go_to, world_unit
from napari_ome_regions.viewer.streaming.pointer import shows_final_at

ZOOM_IN = "Zoom in to paint."


@dataclass(frozen=True)
class Target:
    viewer: Any
    layer: Any
    origin: LayerOrigin
    edits: Edits

    def voxel(self, coordinates: Sequence[float]) -> Voxel:
        """Of the labels, for a position in the layer's data. It may lie outside them."""
        along = dict(zip(self.origin.grid.axes, np.round(coordinates).astype(int).tolist(), strict=True))
        return Voxel(along.get(axis, self.origin.channel or 0) for axis in self.edits.source.grid.axes)

    def holds(self, voxel: Voxel) -> bool:
        return is_on(self.edits.source.grid, voxel)

    def order(self) -> list[str]:
        """The labels' axes as the viewer has them: the last two are on the canvas."""
        skipped = self.viewer.dims.ndim - self.layer.ndim
        names = (self.origin.grid.axes[axis - skipped] for axis in self.viewer.dims.order if axis >= skipped)
        return [name for name in names if name in self.edits.source.grid.axes]

    def id_under(self, event: Any) -> int | None:
        """None beside the labels, and where the canvas does not show them yet."""
        ray = {"view_direction": event.view_direction, "dims_displayed": event.dims_displayed}
        value = self.layer.get_value(event.position, world=True, **ray)
        value = value[1] if isinstance(value, tuple) else value
        return None if value is None else int(value)

    def objection(self, coordinates: Sequence[float]) -> str | None:
        """Why nobody should paint by what the canvas shows at a position in the layer's data, if there is a reason."""
        if self.layer.data_level:
            return ZOOM_IN
        world = (*self.viewer.dims.point[: -self.layer.ndim], *self.layer.data_to_world(coordinates))
        for layer in self.viewer.layers:
            if layer.visible and not shows_final_at(layer, world):
                return f"Nothing was painted where {layer.name} has not loaded."
        return None

    def look_at(self, voxel: Sequence[int]) -> None:
        """From near enough to see single voxels."""
        along, grid = dict(zip(self.edits.source.grid.axes, voxel, strict=True)), self.origin.grid
        world = self.layer.data_to_world([along.get(axis, 0) for axis in grid.axes])
        unit, skipped = world_unit(self.viewer).micrometres, self.viewer.dims.ndim - self.layer.ndim
        for i, axis in enumerate(grid.axes):
            if axis not in grid.space:
                self.viewer.dims.set_point(skipped + i, world[i])
        finest = min(abs(self.layer.scale[i]) for i in grid.space.values())
        pixel = min(finest, 1 / self.viewer.scene.camera.zoom) * unit
        go_to(self.viewer, {axis: world[i] * unit for axis, i in grid.space.items()}, pixel)
