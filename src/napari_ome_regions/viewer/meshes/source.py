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
    axes = state.origin.grid.axes if state.origin else whole.grid.axes
    others = whole.grid.pick([axis for axis in axes if axis not in SPACE])
    if index is None:
        here = dict(zip(axes, layer.world_to_data(viewer.dims.point), strict=False))
        index = {
            axis: round(float(here.get(axis, -1))) for axis, n in zip(others.axes, others.shape, strict=True) if n > 1
        }
    volume = space_only(whole, index)
    if not volume.has_units:
        volume = volume.with_voxel_size(volume.grid.scale)
    shown = math.prod(state.arrays[layer.data_level].shape[-3:])
    level = int(np.argmin([abs(math.log(math.prod(item.shape) / shown)) for item in volume.levels]))
    return Source(layer, whole, volume, index, others, level, layer.colormap)


def sources_of(viewer: Any, layers: Iterable[Any]) -> list[Source]:
    """Of those that are volumes, and are there at this time point."""
    sources = []
    for layer in layers:
        with contextlib.suppress(OmeRegionsError):
            sources.append(source_of(viewer, layer))
    return sources
