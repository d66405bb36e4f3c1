"""Keeping stripes and stand-ins from being read as values: in the status bar, by the picker, or by a script."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from napari_ome_regions.viewer.layers.ours import stream_of
from napari_ome_regions.viewer.streaming.stream import Drawn, LayerStream


def on_canvas(layer: Any, stream: LayerStream) -> Drawn:
    """What the canvas shows of a layer."""
    level = layer.data_level
    if stream.view.level == level and not (layer.ndim == 2 and level == len(stream.levels) - 1 > 0):
        return stream.view
    return stream.overview if layer.ndim == 2 else Drawn(level)


def guard_values(layer: Any) -> None:
    """napari takes the value under the pointer from the pixels that it drew, all through `layer.get_value`."""
    owner = weakref.ref(layer)

    def get_value(position: Any, **options: Any) -> Any:
        layer: Any = owner()
        value = type(layer).get_value(layer, position, **options)
        if value is None or _is_final(layer, position, options):
            return value
        return (layer.data_level, None) if isinstance(value, tuple) else None

    layer.get_value = get_value


def shows_final_at(layer: Any, world_position: Any) -> bool:
    """False where the last slice of any layer holds a stand-in, stripes or a blank."""
    stream = stream_of(layer)
    return stream is None or _is_final_at(layer, stream, layer.world_to_data(world_position))


def _is_final(layer: Any, position: Any, options: dict[str, Any]) -> bool:
    if (stream := stream_of(layer)) is None:
        return True
    if not layer.loaded:  # the pixels are still those of an earlier slice
        return False
    if len(options.get("dims_displayed") or ()) == 3 and on_canvas(layer, stream).tile:  # a ray may pass any part
        return False
    return _is_final_at(layer, stream, layer.world_to_data(position) if options.get("world") else position)


def _is_final_at(layer: Any, stream: LayerStream, point: Any) -> bool:
    drawn = on_canvas(layer, stream)
    if stream.hold or drawn.is_too_wide:
        return False
    if drawn.tile is None:
        return True
    voxel = np.round(np.divide(point[-layer.ndim :], layer.downsample_factors[drawn.level]))
    return drawn.tile.is_final_at(voxel.astype(int).tolist())
