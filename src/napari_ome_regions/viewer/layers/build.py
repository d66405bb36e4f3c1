"""A Pyramid as napari layers.

napari has no transform per level. It assumes that every level covers level 0's box, which is false for odd-sized,
cropped and strided pyramids. So it gets level 0 untouched, and each coarser level gathered onto the grid that
it assumes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_ome_regions.arrays.derived import Repeated
from napari_ome_regions.arrays.voxels import ArrayVoxels, Voxels
from napari_ome_regions.errors import CorruptDataError
from napari_ome_regions.formats.display import Channel, type_limits
from napari_ome_regions.geometry.grid import Grid, halved_shape
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.pyramids.contrast import estimate_limits, limits_of
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.plan import TEXTURE_LIMIT
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import plain, without_markup
from napari_ome_regions.viewer.layers.colours import channel_colormap, label_colormap
from napari_ome_regions.viewer.streaming.stream import Screen

LayerData = tuple[Any, dict[str, Any], str]

KEY = "ome_regions"
MAX_CHANNEL_LAYERS = 16
"""More channels than this stay on a slider, unless the store names them."""

_SMALLEST_SIDE = 512
"""3D shows the coarsest level, so a large pyramid stops at its first level that is no longer than this."""
_TINY_SIDE = 48
_STAND_IN_BYTES, _THUMBNAIL_BYTES = 2**30, 2**26


@dataclass(frozen=True, eq=False)
class Shown:
    """In `layer.metadata["ome_regions"]`: where a layer came from."""

    pyramid: Pyramid
    grid: Grid
    """Of level 0, with the layer's axes, in µm."""
    channel: int | None = None
    screen: Screen | None = None
    """None where the voxels are in memory."""

    def own_channel(self) -> Pyramid:
        """`pyramid` without the channels that other layers show."""
        return self.pyramid if self.channel is None else self.pyramid.channel(self.channel)

    def subject(self, layer: Any) -> object:
        """The channels of an image are cut and saved together, and each label layer by itself."""
        return layer if self.pyramid.is_labels else self.pyramid

    def __deepcopy__(self, memo: object) -> Shown:
        return self

    def __repr__(self) -> str:
        return f"<{plain(self.pyramid.source or self.pyramid.name)}>"


def shown_by(layer: Any) -> Shown | None:
    shown = layer.metadata.get(KEY)
    return shown if isinstance(shown, Shown) else None


@dataclass(frozen=True)
class LengthUnit:
    name: str = "um"
    micrometres: float = 1.0


def layer_axes(pyramid: Pyramid) -> list[str]:
    """napari lines layers up by their last axes, so space comes last, in z, y, x order, and time just before it."""
    names = pyramid.grid.axes
    return [*(n for n in names if n not in (*SPACE, "t")), *(n for n in ("t", *SPACE) if n in names)]


def layers_of(
    pyramid: Pyramid, unit: LengthUnit | None = None, beside: Grid | None = None, cancel: Cancel | None = None
) -> list[LayerData]:
    """One layer per channel. `beside` is the grid of a layer whose axes these should line up with. Reads a little."""
    if pyramid.dtype.kind == "b":
        memory, pyramid = pyramid.levels[0].voxels, pyramid.with_type(np.dtype(np.uint8))
        pyramid = pyramid.with_data(memory.array.view(np.uint8)) if isinstance(memory, ArrayVoxels) else pyramid
    grid = pyramid.grid
    count = grid.shape[grid.axes.index("c")] if "c" in grid.axes else 0
    split = count and (count <= MAX_CHANNEL_LAYERS or (pyramid.channels and count <= 4 * MAX_CHANNEL_LAYERS))
    channels: Sequence[int | None] = range(count) if split else [None]
    with ThreadPoolExecutor(8) as threads:
        return list(
            threads.map(lambda channel: _layer(pyramid, channel, unit or LengthUnit(), beside, cancel), channels)
        )


def _useful_levels(pyramid: Pyramid) -> tuple[list[Level], list[float]]:
    """The levels for napari, and what one view of each may cost."""
    levels = [pyramid.levels[0]]
    for level in pyramid.levels[1:]:
        last = levels[-1]
        if max(last.grid.space_shape) <= _SMALLEST_SIDE < max(levels[0].grid.space_shape):
            break
        if len(levels) >= 3 and max(level.grid.space_shape) < _TINY_SIDE:
            break
        if math.prod(level.shape) < math.prod(last.shape):
            levels.append(level)
    budgets = [math.inf] * len(levels)
    last = levels[-1]
    too_large = (
        max(last.grid.space_shape) > TEXTURE_LIMIT or math.prod(last.grid.space_shape) * last.dtype.itemsize > 2**30
    )
    # Without coarser levels napari would read whole planes. These stand in for them by skipping voxels.
    while too_large and max(levels[-1].grid.space_shape) > _SMALLEST_SIDE:
        finer = levels[-1].grid
        shape = halved_shape(finer.shape, [i for i in finer.space.values() if finer.shape[i] > 128])
        levels.append(last.on(last.grid.resized(shape)).but(name="overview"))
        budgets.append(_STAND_IN_BYTES)
    if budgets[-1] == _STAND_IN_BYTES:
        budgets[-1] = _THUMBNAIL_BYTES
    return levels, budgets


def _arranged(pyramid: Pyramid, level: Level, number: int, axes: Sequence[str]) -> Voxels:
    level = level.on(pyramid.grid.resized(level.shape), reach=1) if number else level
    return level.voxels.view(level.voxels.whole, [pyramid.grid.axes.index(axis) for axis in axes])


def _layer(
    pyramid: Pyramid, channel: int | None, unit: LengthUnit, beside: Grid | None, cancel: Cancel | None
) -> LayerData:
    single = pyramid if channel is None else pyramid.channel(channel)
    axes = layer_axes(single)
    grid = pyramid.grid.pick(axes)
    levels, budgets = _useful_levels(single)
    voxels = [_arranged(single, level, number, axes) for number, level in enumerate(levels)]
    if beside and "t" in axes and "z" in beside.axes and "z" not in axes:  # or time would line up with z
        at = axes.index("t") + 1
        voxels = [Repeated(item, at, beside.shape[beside.space["z"]]) for item in voxels]
        grid = grid.with_axis(at, beside.pick(["z"]))

    count = pyramid.grid.shape[pyramid.grid.axes.index("c")] if channel is not None else 1
    display = pyramid.channels[channel or 0] if pyramid.channels else Channel()
    name = without_markup(pyramid.name if count == 1 else f"{pyramid.name} {display.name or f'channel {channel}'}")
    if pyramid.legend.class_name == pyramid.name and pyramid.address:
        name = without_markup(f"{pyramid.address.parent.name} {pyramid.name}")
    if display.name and count > 1 and pyramid.name == pyramid.dataset:
        name = without_markup(display.name)
    memory = pyramid.levels[0].voxels
    screen = None
    if isinstance(memory, ArrayVoxels):
        where = tuple(channel if axis == "c" and channel is not None else slice(None) for axis in pyramid.grid.axes)
        kept = [axis for axis in pyramid.grid.axes if axis in axes]
        data: Any = memory.array[where].transpose([kept.index(axis) for axis in axes])
        grid = pyramid.grid.pick(axes)
    else:
        screen = Screen(name, voxels, budgets, is_image=not pyramid.is_labels)
        data = screen.arrays()
        data = data if len(data) > 1 else data[0]

    options = {"name": name, "cache": False, "multiscale": isinstance(data, list), **placement(pyramid, grid, unit)}
    if pyramid.is_labels:
        options |= _label_options(pyramid)
        stripe: tuple[float, float] = (0, min(np.iinfo(pyramid.dtype).max, 254))
    else:
        stored = voxels[budgets.count(math.inf) - 1]
        limits = display.window or _estimate(data if screen is None else stored, cancel)
        if screen:
            screen.wants_limits = limits is None
        limits = limits or type_limits(pyramid.dtype)
        options |= {"rgb": False, "contrast_limits": limits, "visible": display.active}
        options |= {"colormap": channel_colormap(display.colour, channel or 0, count)}
        options |= {"blending": "additive" if count > 1 else "translucent"}
        stripe = (0.7 * limits[0] + 0.3 * limits[1], 0.4 * limits[0] + 0.6 * limits[1])
    if screen:
        screen.stripe = stripe
    options["metadata"] = {KEY: Shown(pyramid, grid, channel, screen)}
    return data, options, "labels" if pyramid.is_labels else "image"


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
