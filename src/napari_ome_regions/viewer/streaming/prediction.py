"""What napari will read of each layer, worked out from the camera. A wrong guess costs time, never pixels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_ome_regions.arrays.voxels import TouchedChunks
from napari_ome_regions.storage.chunks.decoded import cache
from napari_ome_regions.viewer.navigation.world import length_of, world_unit
from napari_ome_regions.viewer.streaming.stream import LayerStream


@dataclass(frozen=True)
class Prediction:
    stream: LayerStream
    level: int
    spans: dict[int, range]
    """Along the layer's displayed axes, at that level."""
    point: dict[int, float]
    """Along its other axes, in voxels of level 0."""
    steps: dict[int, float]
    """The user's last move along each of the layer's axes, in voxels of level 0."""

    def touched(self) -> list[TouchedChunks]:
        level, finest = self.stream.levels[self.level], self.stream.levels[0].voxels.shape
        shape = level.voxels.shape
        picks = {axis: range(max(span.start, 0), min(span.stop, shape[axis])) for axis, span in self.spans.items()}
        for axis, at in self.point.items():
            if not 0 <= round(at) < finest[axis]:
                return []
            index = self._index(axis)
            picks[axis] = range(index, index + 1)
        touched = list(level.voxels.touched([picks[axis] for axis in range(len(shape))])) if all(picks.values()) else []
        return touched if sum(chunks.nbytes for chunks in touched) <= min(level.budget, cache.limit // 2) else []

    def at_level(self, level: int) -> Prediction:
        """The same part of the world."""
        ratios = np.divide(self.stream.levels[level].voxels.shape, self.stream.levels[self.level].voxels.shape)
        spans = {
            axis: range(math.floor(span.start * ratios[axis]), math.ceil(span.stop * ratios[axis]))
            for axis, span in self.spans.items()
        }
        return Prediction(self.stream, level, spans, self.point, self.steps)

    def slab(self, axis: int) -> tuple[float, float]:
        """The stretch of an axis around the slice that lies in the same chunks, in voxels of level 0."""
        voxels, index = self.stream.levels[self.level].voxels, self._index(axis)
        near = range(max(0, index - 512), min(voxels.shape[axis], index + 512))
        cells = voxels.cells(axis, near)
        same = np.flatnonzero(cells == cells[index - near.start]) + near.start
        factor = self.stream.levels[0].voxels.shape[axis] / voxels.shape[axis]
        return (same[0] - 0.5) * factor, (same[-1] + 0.5) * factor

    def _index(self, axis: int) -> int:
        size, length = (self.stream.levels[level].voxels.shape[axis] for level in (self.level, 0))
        return round(min(max(self.point[axis] * size / length, 0), size - 1))


def predict(
    viewer: Any,
    layer: Any,
    stream: LayerStream,
    box: dict[int, tuple[float, float]],
    where: Sequence[float],
    before: Sequence[float],
) -> Prediction | None:
    """`box` is what the canvas covers, and `where` and `before` the middle of the view now and one move earlier."""
    skip = viewer.dims.ndim - layer.ndim
    displayed = [axis - skip for axis in box]
    if min(displayed) < 0:
        return None
    own = length_of(layer.units[-1])
    factor = world_unit(viewer).micrometres / own.micrometres if own else 1.0
    factors = [factor if unit == layer.units[-1] else 1.0 for unit in layer.units]
    edges = [box.get(axis, (at,)) for axis, at in enumerate(where)][skip:]
    *corners, here, earlier = (
        layer.world_to_data(np.multiply(at, factors))
        for at in (*itertools.product(*edges), where[skip:], before[skip:])
    )
    low, high = np.floor(np.min(corners, axis=0))[displayed], np.ceil(np.max(corners, axis=0))[displayed]
    shapes = [[level.voxels.shape[axis] for axis in displayed] for level in stream.levels]
    level = level_for_view(shapes, high - low, viewer.canvas.viewbox_size(viewer.layers))
    ratios = np.divide(shapes[level], shapes[0])
    spans = [range(math.floor(a), math.ceil(b) + 1) for a, b in zip(low * ratios, high * ratios, strict=True)]
    return Prediction(
        stream,
        level,
        dict(zip(displayed, spans if layer.multiscale else map(range, shapes[0]), strict=True)),
        {axis: float(at) for axis, at in enumerate(here) if axis not in displayed},
        {axis: float(step) for axis, step in enumerate(np.subtract(here, earlier)) if abs(step) > 1e-6},
    )


def level_for_view(shapes: Sequence[Sequence[int]], wanted: Sequence[float], canvas: Sequence[float]) -> int:
    """napari shows the coarsest level that still has a voxel for each screen pixel."""
    factors = np.divide(shapes[0], shapes)
    counts = np.greater(wanted, canvas) & (factors > 1).any(axis=0)
    enough = np.flatnonzero((np.divide(wanted, factors) > canvas)[:, counts].all(axis=1))
    return int(enough[-1]) if counts.any() and enough.size else 0
