"""What a figure needs of each layer."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.settings import get_settings

from napari_ome_regions.arrays.lazy import voxels_of
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.geometry.grid import SNAP, Grid
from napari_ome_regions.geometry.region import Span
from napari_ome_regions.regions.plan import TEXTURE_LIMIT
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.copies import copy_options, kind_of
from napari_ome_regions.viewer.layers.ours import arrays_of
from napari_ome_regions.viewer.navigation.world import length_of, world_unit
from napari_ome_regions.viewer.with_meshes import sharper_plane_of

_LARGEST_TEXTURE = 4096

Box = Mapping[int, Span]
"""Along the displayed axes of the world, which are counted from the last."""


@dataclass(frozen=True, eq=False)
class DrawnPart:
    """A layer without voxels, such as points or a surface."""

    kind: str
    data: Any
    options: dict[str, Any]
    sharpen: Callable[[Cancel], dict[str, Any]] | None = None
    """Reads the `data` and the options that take the place of those made for the screen."""

    @classmethod
    def of(cls, viewer: Any, layer: Any, enlargement: float) -> DrawnPart:
        """What napari measures in pixels of the screen grows with the figure."""
        options = copy_options(layer)
        if "text" in options:
            size = options["text"]["size"] or get_settings().appearance.font_size
            options["text"] = options["text"] | {"size": size * enlargement}
        if "canvas_size_limits" in options:
            options["canvas_size_limits"] = tuple(np.multiply(options["canvas_size_limits"], enlargement))
        # A plane is about as wide as the canvas, and levels come in steps of two.
        side = min(round(2 * min(viewer.canvas.size) * enlargement), _LARGEST_TEXTURE)
        sharpen = sharper_plane_of(viewer, layer, side) if enlargement > 1 else None
        return cls(kind_of(layer), layer.data, options, sharpen)

    def sharpened(self, cancel: Cancel) -> DrawnPart:
        if self.sharpen is None:
            return self
        options = self.options | self.sharpen(cancel)
        return DrawnPart(self.kind, options.pop("data"), options)


@dataclass(frozen=True, eq=False)
class VoxelPart:
    """The voxels of one level that lie in the figure."""

    kind: str
    options: dict[str, Any]
    level: int
    voxels: Voxels
    grid: Grid
    """Where they lie, in voxels of the layer's level 0."""
    to_world: Any
    """A homogeneous matrix, from there."""
    to_physical: Any
    """The same before the layer's affine, and in its own unit."""
    margin: int

    def within(self, block: Block, box: Box) -> tuple[Block, dict[str, Any]] | None:
        """The part of its voxels that lies in `box`, with the scale and translation that put it there."""
        spans = _in_layer(self.to_world, box, self.grid.translation)
        ranges = [_touching(self.grid, i, spans.get(i), self.margin) for i in range(len(self.grid.axes))]
        if not all(ranges):
            return None
        grid = self.grid.select(ranges)
        translate = (self.to_physical @ [*grid.translation, 1])[:-1]
        part = block[tuple(slice(along.start, along.stop) for along in ranges)]
        return part, {"scale": np.multiply(self.options["scale"], grid.scale), "translate": translate}


def voxel_part(viewer: Any, layer: Any, box: Box, pixel: float) -> VoxelPart | None:
    """None if the slice misses the layer. `pixel` is that of the figure, in world units. In 3D `box` is empty."""
    dims, ndim = viewer.dims, layer.ndim
    own = length_of(layer.units[-1])
    ratio = own.micrometres / world_unit(viewer).micrometres if own else 1.0
    in_layer_unit = _matrix(layer.data_to_world, ndim)
    to_world = np.diag([*(ratio if length_of(unit) else 1.0 for unit in layer.units), 1.0]) @ in_layer_unit
    shown = [i - dims.ndim + ndim for i in dims.displayed if i - dims.ndim + ndim >= 0]
    sizes = np.linalg.norm(to_world[:-1, :-1], axis=0)

    factors = np.asarray(layer.downsample_factors, float)
    normal = None if box else _plane_axis(layer, shown)
    level = _level_for(factors[:, shown], sizes[shown], pixel) if box or normal is not None else layer.data_level
    if normal is not None:  # in 3D it is one texture
        fitting = np.flatnonzero(np.max(layer.level_shapes[:, shown], axis=1) <= TEXTURE_LIMIT)
        level = min(max(level, int(fitting[0]) if len(fitting) else layer.data_level), layer.data_level)
    finest = Grid(tuple(map(str, range(ndim))), tuple(layer.level_shapes[0].tolist()), (1.0,) * ndim, (0.0,) * ndim)
    grid = finest.resized(layer.level_shapes[level].tolist())
    point = np.linalg.solve(to_world, [*dims.point[-ndim:], 1])[:-1]
    spans = _in_layer(to_world, box, point)
    options = copy_options(layer) | {"multiscale": False}
    if options.get("contour"):  # it counts in voxels of the level that is drawn
        finer = factors[layer.data_level, shown[-1]] / factors[level, shown[-1]]
        options["contour"] = max(1, round(options["contour"] * finer))
    margin = 3 + options.get("contour", 0)  # for interpolation and contours at the edge of a tile

    ranges, flat = [], {}
    for i in range(ndim):
        below, above = (side[i - ndim] / sizes[i] for side in (dims.margin_left, dims.margin_right))
        if i == normal:
            slab, options["plane"] = _slab(layer, shown, normal, grid)
            ranges.append(slab)
        elif i in shown:
            # A layer without a level this coarse is thinned out, as drawing it would do.
            step = max(1, math.floor(pixel / (sizes[i] * grid.scale[i]) + SNAP)) if box else 1
            ranges.append(_touching(grid, i, spans.get(i), margin * step)[::step])
        elif (below or above) and str(layer.projection_mode) != "none":
            ranges.append(_touching(grid, i, (point[i] - below, point[i] + above), 0))
        else:
            ranges.append(_touching(grid, i, (point[i], point[i]), 0))
            flat[i] = point[i]
    if not all(ranges):
        return None
    voxels = voxels_of(arrays_of(layer)[level])
    grid = grid.select(ranges)
    # The one slice is put right at the point, so that napari's rounding cannot miss it.
    grid = Grid(grid.axes, grid.shape, grid.scale, tuple(flat.get(i, at) for i, at in enumerate(grid.translation)))
    to_physical = np.linalg.solve(layer.affine.affine_matrix, in_layer_unit)
    selection = voxels.view([*ranges, *voxels.whole[ndim:]])
    return VoxelPart(kind_of(layer), options, level, selection, grid, to_world, to_physical, margin)


def _plane_axis(layer: Any, shown: list[int]) -> int | None:
    """The axis that a pyramid's plane lies across in 3D. Only such a plane can be read at a finer level."""
    along = np.flatnonzero(layer.plane.normal)
    is_plane = layer.multiscale and layer.depiction == "plane" and len(along) == 1
    return shown[along[0]] if is_plane and len(shown) == 3 and shown == sorted(shown) else None


def _slab(layer: Any, shown: list[int], normal: int, grid: Grid) -> tuple[range, dict[str, Any]]:
    """The voxels of `grid` around a plane, and the plane among them. napari counts it in the level that it shows."""
    factors = layer.downsample_factors[layer.data_level]
    finer = np.divide(factors, grid.scale)[shown]
    position, at = (np.array(layer.plane.position) + 0.5) * finer - 0.5, shown.index(normal)
    reach = math.ceil(layer.plane.thickness / 2) + 1
    middle = round(position[at])
    slab = range(max(middle - reach, 0), min(middle + reach + 1, grid.shape[normal]))
    position[at] -= slab.start
    return slab, layer.plane.model_dump() | {"position": tuple(position)}


def _matrix(transform: Any, ndim: int) -> Any:
    origin = np.array(transform(np.zeros(ndim)))
    matrix = np.eye(ndim + 1)
    matrix[:-1, :-1] = np.transpose([np.subtract(transform(unit), origin) for unit in np.eye(ndim)])
    matrix[:-1, -1] = origin
    return matrix


def _level_for(factors: Any, sizes: Any, pixel: float) -> int:
    """The coarsest level that loses nothing: its voxels are no larger than a pixel, or than those of level 0."""
    is_enough = (factors * sizes <= np.maximum(pixel, sizes) * (1 + SNAP)).all(axis=1)
    return int(np.flatnonzero(is_enough)[-1])


def _in_layer(to_world: Any, box: Box, inside: Any) -> dict[int, Span]:
    """A box of the world in voxels of level 0, along its axes. `inside` is any place of the layer on the slice."""
    ndim = len(inside)
    world = (to_world @ [*inside, 1])[:-1]
    edges = [box.get(i - ndim, (world[i],)) for i in range(ndim)]
    corners = np.linalg.solve(to_world, np.array(list(itertools.product(*edges, [1.0]))).T)
    return {i: (corners[i].min(), corners[i].max()) for i in range(ndim) if i - ndim in box}


def _touching(grid: Grid, i: int, span: Span | None, margin: int) -> range:
    """The voxels that a span touches, and `margin` more on each side. Without a span, all."""
    if span is None:
        return range(grid.shape[i])
    first, last = (math.floor(grid.voxels_to(i, edge)) for edge in span)
    return range(max(first - margin, 0), min(last + 1 + margin, grid.shape[i]))
