"""Between positions in µm and the voxels of the image, which the sliders stop counting once finer labels are added."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from napari.layers import Labels

from napari_ome_regions.errors import RegionError
from napari_ome_regions.formats.places import Point
from napari_ome_regions.formats.positions import TypedPosition
from napari_ome_regions.geometry.grid import SNAP
from napari_ome_regions.viewer.layers.ours import has_voxels, origin_of
from napari_ome_regions.viewer.navigation.world import length_of, space_axes, world_unit


def main_layer(viewer: Any) -> Any:
    """The layer that is meant by "the image": an image before labels, a whole one before a cut, then a visible one."""

    def rank(layer: Any) -> tuple[bool, ...]:
        origin = origin_of(layer)
        return isinstance(layer, Labels), origin is None, bool(origin and origin.pyramid.recipe.crop), not layer.visible

    return min(filter(has_voxels, viewer.layers), key=rank, default=None)


@dataclass(frozen=True)
class ImageVoxels:
    """Level 0 of a layer, where it lies now."""

    layer: Any
    axes: tuple[str, ...]
    """Its space axes."""
    micrometres: float
    """In the layer's own unit."""

    @classmethod
    def of(cls, viewer: Any) -> ImageVoxels | None:
        if (layer := main_layer(viewer)) is None:
            return None
        unit = length_of(layer.units[-1]) or world_unit(viewer)
        return cls(layer, tuple(space_axes(viewer))[-layer.ndim :], unit.micrometres)

    @property
    def has_units(self) -> bool:
        return length_of(self.layer.units[-1]) is not None

    @property
    def shape(self) -> dict[str, int]:
        return self._named(self.layer.level_shapes[0].tolist())

    def voxel_at(self, point: Point) -> dict[str, int]:
        """The voxel that holds a position. It may lie outside the image."""
        world = self._padded({axis: point[axis] / self.micrometres for axis in self.axes})
        return self._named([math.floor(at + 0.5 + SNAP) for at in self.layer.world_to_data(world)])

    def centre_of(self, voxel: Mapping[str, int]) -> dict[str, float]:
        return self._named([at * self.micrometres for at in self.layer.data_to_world(self._padded(voxel))])

    def locate(self, typed: TypedPosition, here: Point) -> dict[str, float]:
        """A typed position in µm. Axes that it leaves out stay as they are `here`. Raises if it misses the image."""
        if typed.in_voxels:
            voxel = self.voxel_at(here) | {axis: math.floor(at) for axis, at in typed.values.items()}
            point = self.centre_of(voxel)
        else:
            point = {**here, **typed.values}
            voxel = self.voxel_at(point)
        if outside := [axis for axis in typed.values if not 0 <= voxel[axis] < self.shape[axis]]:
            axis, (low, high) = outside[0], map(self._named, (self.layer.extent.world * self.micrometres).tolist())
            span = f"0 to {self.shape[axis] - 1}" if typed.in_voxels else f"{low[axis]:.6g} to {high[axis]:.6g} µm"
            raise RegionError(
                f"{axis} = {typed.values[axis]:g} lies outside {self.layer.name}, whose {axis} runs from {span}. "
                "Check the unit and the order of the axes."
            )
        return point

    def _padded(self, values: Mapping[str, float]) -> list[float]:
        return [0.0] * (self.layer.ndim - len(self.axes)) + [values[axis] for axis in self.axes]

    def _named(self, values: list[Any]) -> dict[str, Any]:
        return dict(zip(self.axes, values[-len(self.axes) :], strict=True))
