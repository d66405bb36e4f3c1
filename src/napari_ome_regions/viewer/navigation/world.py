"""Between a viewer's world, which counts its axes from the last, and regions in µm."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from napari_ome_regions.geometry.region import SPACE, Region
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.viewer.layers.ours import our_layers


@dataclass(frozen=True)
class LengthUnit:
    name: str = "micrometer"
    micrometres: float = 1.0


def unwrapped(viewer: Any) -> Any:
    """napari hands docks a proxy of the viewer."""
    return getattr(viewer, "__wrapped__", viewer)


def length_of(unit: Any) -> LengthUnit | None:
    """A pint unit, if it is a length. To pint a pixel is not one unless it is spelled `px`."""
    if unit.dimensionality != {"[length]": 1}:
        return None
    return LengthUnit(str(unit), float(f"{(1 * unit).m_as('micrometer'):.12g}"))


def world_unit(viewer: Any) -> LengthUnit:
    """The unit of the viewer's world, or µm if it has none."""
    units = viewer.layers.extent.units if len(viewer.layers) else None
    return (length_of(units[-1]) if units else None) or LengthUnit()


def space_axes(viewer: Any) -> dict[str, int]:
    """The number of each space axis in the viewer."""
    ndim = viewer.dims.ndim
    fullest = max((tuple(origin.grid.space) for _, origin in our_layers(viewer)), key=len, default=SPACE[-ndim:])
    return {axis: ndim - len(fullest) + n for n, axis in enumerate(fullest)}


def view_box(viewer: Any) -> dict[int, tuple[float, float]]:
    """What the 2D canvas covers along each displayed axis, in world units."""
    camera = viewer.scene.camera
    halves = (size / camera.zoom / 2 for size in viewer.canvas.viewbox_size(viewer.layers))
    return {
        axis: (centre - half, centre + half)
        for axis, centre, half in zip(viewer.dims.displayed[-2:], camera.center[-2:], halves, strict=True)
    }


def position(viewer: Any) -> dict[str, float]:
    """The middle of the view, in µm."""
    dims = viewer.dims
    point = dict(enumerate(dims.point)) | dict(
        zip(dims.displayed[::-1], viewer.scene.camera.center[::-1], strict=False)
    )
    return {axis: point[i] * world_unit(viewer).micrometres for axis, i in space_axes(viewer).items()}


def visible_region(viewer: Any) -> Region:
    """What the canvas shows. Along an axis that it does not, as deep as its shorter side, around the slice."""
    box, unit = view_box(viewer), world_unit(viewer).micrometres
    reach = min(high - low for low, high in box.values()) / 2 * unit
    spans = {axis: (at - reach, at + reach) for axis, at in position(viewer).items()}
    if viewer.dims.ndisplay == 2:
        spans |= {axis: (box[i][0] * unit, box[i][1] * unit) for axis, i in space_axes(viewer).items() if i in box}
    return Region(**spans)


def plane(viewer: Any) -> tuple[str, str]:
    """The axes that run down and across the canvas."""
    names = {i: axis for axis, i in space_axes(viewer).items()}
    down, across = viewer.dims.displayed[-2:]
    return (names[down], names[across]) if down in names and across in names else ("y", "x")


def show_plane(viewer: Any, axes: tuple[str, str]) -> None:
    numbers = [number for axis in axes if (number := space_axes(viewer).get(axis)) is not None]
    if len(numbers) == 2:
        viewer.dims.order = (*(i for i in range(viewer.dims.ndim) if i not in numbers), *numbers)


def go_to(viewer: Any, where: Mapping[str, float], pixel_size: float | None = None) -> None:
    """Put the slice and the middle of the canvas at a position in µm, with `pixel_size` µm to a screen pixel."""
    unit, camera = world_unit(viewer).micrometres, viewer.scene.camera
    places = {i: where[axis] / unit for axis, i in space_axes(viewer).items() if axis in where}
    displayed = viewer.dims.displayed
    centre = [places.get(i, at) for i, at in zip(displayed, camera.center[-len(displayed) :], strict=True)]
    camera.center = (0.0, *centre)[-3:]
    if pixel_size:
        camera.zoom = unit / pixel_size
    viewer.dims.point = tuple(places.get(i, at) for i, at in enumerate(viewer.dims.point))


def look_at(viewer: Any, region: Region, middle: Mapping[str, float] | None = None) -> None:
    """Fill most of the canvas with `region`, sliced through `middle` or its centre. In 3D, from any side."""
    if viewer.dims.ndisplay == 3:
        diagonal = math.hypot(*region.size.values())
        go_to(viewer, region.centre, 1.15 * diagonal / min(viewer.canvas.viewbox_size(viewer.layers)) or None)
        return
    names = {i: axis for axis, i in space_axes(viewer).items()}
    sides = zip(viewer.dims.displayed[-2:], viewer.canvas.viewbox_size(viewer.layers), strict=True)
    sizes = [region.size[names[i]] / pixels for i, pixels in sides if names.get(i) in region.size]
    go_to(viewer, middle or region.centre, 1.3 * max(sizes) if sizes else None)


def look_at_pyramid(viewer: Any, pyramid: Pyramid) -> None:
    """Sliced through the centre of a voxel, unless the pyramid is rotated."""
    look_at(viewer, pyramid.region, None if pyramid.affine else pyramid.grid.middle)


def layer_region(viewer: Any, layer: Any) -> Region:
    """The box that a layer of points or shapes covers."""
    unit = (length_of(layer.units[-1]) or world_unit(viewer)).micrometres
    low, high = layer.extent.world
    axes = {axis: i - viewer.dims.ndim for axis, i in space_axes(viewer).items()}
    return Region(
        **{a: (low[i] * unit, high[i] * unit) for a, i in axes.items() if -i <= layer.ndim and low[i] < high[i]}
    )
