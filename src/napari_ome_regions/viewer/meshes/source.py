"""An image or labels layer as a volume that a background task can read."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.geometry.grid import Grid
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.objects.space import space_only
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.viewer.layers.current import LayerState, common_unit, pyramid_of
from napari_ome_regions.viewer.layers.ours import has_voxels
from napari_ome_regions.viewer.navigation.volume import filler_ids
from napari_ome_regions.viewer.tables.tinted import colours_of


@dataclass(frozen=True, eq=False)
class Source:
    layer: Any
    """For the GUI thread only."""
    whole: Pyramid
    volume: Pyramid
    """`whole` at `index`, with only the axes of space. Where it has no unit, a pixel counts as a µm."""
    index: Mapping[str, int]
    others: Grid
    """The layer's axes before those of space."""
    shown_level: int
    colormap: Any

    @property
    def fillers(self) -> frozenset[int]:
        return filler_ids(self.volume.legend)

    def colours(self, ids: Iterable[int] | NDArray[Any]) -> NDArray[np.float32]:
        """Red, green, blue and alpha from 0 to 1, as the labels layer draws them."""
        values = ids if isinstance(ids, np.ndarray) else np.array(list(ids), self.volume.dtype)
        return np.array(self.colormap.map(values), np.float32)


def source_of(viewer: Any, layer: Any, index: Mapping[str, int] | None = None) -> Source:
    """As the layer is now and, without an `index`, at the time point that the viewer shows."""
    state = LayerState.of(layer)
    whole = pyramid_of(state, common_unit(LayerState.of(other) for other in viewer.layers if has_voxels(other)))
    if index is None:
        index = index_shown(viewer, state, layer, whole)
    volume = space_only(whole, index)
    if not volume.has_units:
        volume = volume.with_voxel_size(volume.grid.scale)
    shown = math.prod(state.arrays[layer.data_level].shape[-3:])
    level = int(np.argmin([abs(math.log(math.prod(item.shape) / shown)) for item in volume.levels]))
    return Source(layer, whole, volume, index, _other_axes(state, whole), level, colours_of(layer))


def _other_axes(state: LayerState, whole: Pyramid) -> Grid:
    """Those of the layer that come before space."""
    axes = state.origin.grid.axes if state.origin else whole.grid.axes
    return whole.grid.pick([axis for axis in axes if axis not in SPACE])


def index_shown(viewer: Any, state: LayerState, layer: Any, whole: Pyramid) -> dict[str, int]:
    """The time point and channel that the viewer shows of a layer, along the axes that have several."""
    others, here = _other_axes(state, whole), layer.world_to_data(viewer.dims.point)
    return {axis: round(float(at)) for axis, n, at in zip(others.axes, others.shape, here, strict=False) if n > 1}


def go_to_index(viewer: Any, state: LayerState, whole: Pyramid, index: Mapping[str, int]) -> None:
    others, first = _other_axes(state, whole), viewer.dims.ndim - len(state.options["scale"])
    for number, axis in enumerate(others.axes):
        if axis in index:
            viewer.dims.set_point(first + number, others.centre(number, index[axis]))


def sources_of(viewer: Any, layers: Iterable[Any]) -> list[Source]:
    """Of those that are volumes, and are there at this time point."""
    sources = []
    for layer in layers:
        with contextlib.suppress(OmeRegionsError):
            sources.append(source_of(viewer, layer))
    return sources
