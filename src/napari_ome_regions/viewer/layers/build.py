"""A Pyramid as napari layers."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from napari_ome_regions.arrays.derived import Repeated
from napari_ome_regions.arrays.voxels import ArrayVoxels, Voxels
from napari_ome_regions.catalog.assemble import is_prediction
from napari_ome_regions.errors import CorruptDataError
from napari_ome_regions.formats.display import Channel, type_limits
from napari_ome_regions.geometry.grid import Grid
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.pyramids.contrast import estimate_limits, limits_of
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import without_markup
from napari_ome_regions.viewer.layers.colours import channel_colormap, label_colormap, prediction_colormap
from napari_ome_regions.viewer.layers.levels import stream_levels
from napari_ome_regions.viewer.layers.origin import KEY, LayerOrigin
from napari_ome_regions.viewer.navigation.volume import middle_plane
from napari_ome_regions.viewer.navigation.world import LengthUnit
from napari_ome_regions.viewer.streaming.array import stream_arrays
from napari_ome_regions.viewer.streaming.stream import LayerStream
from napari_ome_regions.viewer.streaming.tile import Shades

LayerData = tuple[Any, dict[str, Any], str]

MAX_CHANNEL_LAYERS = 16
"""More channels than this stay on a slider, unless the store names them."""


def layer_axes(pyramid: Pyramid) -> list[str]:
    """napari lines layers up by their last axes, so space comes last, in z, y, x order, and time just before it."""
    names = pyramid.grid.axes
    return [*(n for n in names if n not in (*SPACE, "t")), *(n for n in ("t", *SPACE) if n in names)]


def layers_of(
    pyramid: Pyramid, unit: LengthUnit | None = None, beside: Grid | None = None, cancel: Cancel | None = None
) -> list[LayerData]:
    """One layer per channel. `beside` is the grid of a layer whose axes these should line up with. Reads a little."""
    if pyramid.dtype.kind == "b":
        memory, pyramid = _in_memory(pyramid), pyramid.with_type(np.dtype(np.uint8))
        pyramid = pyramid if memory is None else pyramid.with_data(memory.view(np.uint8))
    grid = pyramid.grid
    count = grid.shape[grid.axes.index("c")] if "c" in grid.axes else 0
    split = count and (count <= MAX_CHANNEL_LAYERS or (pyramid.channels and count <= 4 * MAX_CHANNEL_LAYERS))
    channels: Sequence[int | None] = range(count) if split else [None]
    with ThreadPoolExecutor(8) as threads:
        return list(
            threads.map(lambda channel: _layer(pyramid, channel, unit or LengthUnit(), beside, cancel), channels)
        )


def _in_memory(pyramid: Pyramid) -> Any:
    voxels = pyramid.levels[0].voxels
    return voxels.array if isinstance(voxels, ArrayVoxels) and isinstance(voxels.array, np.ndarray) else None


def checksum_of(array: Any) -> int:
    return zlib.crc32(array.ravel("K"))


def _layer(
    pyramid: Pyramid, channel: int | None, unit: LengthUnit, beside: Grid | None, cancel: Cancel | None
) -> LayerData:
    single = pyramid if channel is None else pyramid.channel(channel)
    axes = layer_axes(single)
    grid, name = pyramid.grid.pick(axes), without_markup(_name(pyramid, channel))
    if (memory := _in_memory(pyramid)) is not None:
        where = tuple(channel if axis == "c" and channel is not None else slice(None) for axis in pyramid.grid.axes)
        data = memory[where].transpose([single.grid.axes.index(axis) for axis in axes])
        origin = LayerOrigin(pyramid, grid, channel, data, checksum_of(data) if pyramid.is_labels else None)
        look = _look(pyramid, channel, _window(pyramid, channel, data, cancel))
    else:
        levels = stream_levels(single, axes)
        if beside and "t" in axes and "z" in beside.axes and "z" not in axes:  # or time would line up with z
            at, depth = axes.index("t") + 1, beside.pick(["z"])
            levels = [replace(level, voxels=Repeated(level.voxels, at, depth.shape[0])) for level in levels]
            grid = grid.with_axis(at, depth)
        origin = LayerOrigin(pyramid, grid, channel)
        stream = LayerStream(name, levels, not pyramid.is_labels, (0, 1), origin)
        window = _window(pyramid, channel, stream.last_stored, cancel)
        look = _look(pyramid, channel, window)
        stream.shades, stream.wants_limits = _shades(pyramid, look), stream.is_image and window is None
        arrays = stream_arrays(stream)
        data = arrays if len(arrays) > 1 else arrays[0]
    options = {"name": name, "cache": False, "multiscale": isinstance(data, list), "metadata": {KEY: origin}}
    if not pyramid.is_labels and len(grid.space) == 3 and _channel(pyramid, channel)[1] == 1:
        # In 3D napari would show the brightest voxel along each ray, which for EM is white everywhere.
        look |= {"depiction": "plane", "plane": middle_plane((data[-1] if isinstance(data, list) else data).shape)}
    return data, options | placement(pyramid, grid, unit) | look, "labels" if pyramid.is_labels else "image"


def _channel(pyramid: Pyramid, channel: int | None) -> tuple[Channel, int]:
    """How the store wants a channel shown, and how many layers the image has."""
    count = 1 if channel is None else pyramid.grid.shape[pyramid.grid.axes.index("c")]
    return pyramid.channels[channel or 0] if pyramid.channels else Channel(), count


def _name(pyramid: Pyramid, channel: int | None) -> str:
    display, count = _channel(pyramid, channel)
    if display.name and count > 1 and pyramid.name == pyramid.dataset:
        return display.name
    if pyramid.legend.class_name == pyramid.name and pyramid.address:
        return f"{pyramid.address.parent.name} {pyramid.name}"
    return pyramid.name if count == 1 else f"{pyramid.name} {display.name or f'channel {channel}'}"


def _window(pyramid: Pyramid, channel: int | None, sample: Any, cancel: Cancel | None) -> tuple[float, float] | None:
    return None if pyramid.is_labels else _channel(pyramid, channel)[0].window or _estimate(sample, cancel)


def _look(pyramid: Pyramid, channel: int | None, window: tuple[float, float] | None) -> dict[str, Any]:
    if pyramid.is_labels:
        return _label_options(pyramid)
    display, count = _channel(pyramid, channel)
    colormap = channel_colormap(display.colour, channel or 0, count, inverted=display.inverted)
    is_overlay = count == 1 and display.colour is None and is_prediction(pyramid.name)
    return {
        "rgb": False,
        "contrast_limits": window or type_limits(pyramid.dtype),
        "visible": display.active,
        "colormap": prediction_colormap() if is_overlay else colormap,
        "blending": "additive" if count > 1 else "translucent",
    }


def _shades(pyramid: Pyramid, look: dict[str, Any]) -> Shades:
    if pyramid.is_labels:
        return 0, min(np.iinfo(pyramid.dtype).max, 254)
    low, high = look["contrast_limits"]
    return 0.7 * low + 0.3 * high, 0.4 * low + 0.6 * high


def _estimate(source: Any, cancel: Cancel | None) -> tuple[float, float] | None:
    try:
        return estimate_limits(source, cancel) if isinstance(source, Voxels) else limits_of(source, 0)
    except CorruptDataError:  # the view will show it
        return None


def placement(pyramid: Pyramid, grid: Grid, unit: LengthUnit) -> dict[str, Any]:
    stored = {axis.name: axis.unit for axis in pyramid.axes}
    lengths = [axis for axis in grid.space if stored.get(axis, pyramid.has_units)]
    shown = grid.stretched(dict.fromkeys(lengths, 1 / unit.micrometres))
    options: dict[str, Any] = {
        "scale": shown.scale,
        "translate": shown.translation,
        "units": tuple(unit.name if axis in lengths else stored.get(axis) or "pixel" for axis in grid.axes),
        "axis_labels": tuple(map(without_markup, grid.axes)),
    }
    if pyramid.affine:
        slots = [SPACE.index(axis) for axis in grid.space]
        options["affine"] = np.eye(len(grid.axes) + 1)
        options["affine"][-len(slots) - 1 : -1, -len(slots) - 1 : -1] = np.array(pyramid.affine)[np.ix_(slots, slots)]
    return options


def _label_options(pyramid: Pyramid) -> dict[str, Any]:
    legend = pyramid.legend
    options = {"colormap": label_colormap(legend, pyramid.dtype), "opacity": 0.5}
    names = dict(legend.names) | ({} if legend.unknown is None else {legend.unknown: "unknown"})
    if names := {value: name for value, name in names.items() if value >= 0}:
        texts = list(map(without_markup, names.values()))
        options["features"] = {"index": np.array(list(names), np.uint64), "class": texts}
    return options
