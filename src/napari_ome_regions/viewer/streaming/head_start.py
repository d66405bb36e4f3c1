"""Starting on the first view of an empty viewer before napari has made its layer. A wrong guess costs only bytes."""

from __future__ import annotations

from typing import Any

import numpy as np
from qtpy.QtCore import QTimer

from napari_ome_regions.catalog.opening import Opening
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.storage.chunks.decoded import cache
from napari_ome_regions.storage.chunks.fetcher import Urgency
from napari_ome_regions.viewer.layers.levels import stream_levels
from napari_ome_regions.viewer.streaming.missing import Missing
from napari_ome_regions.viewer.streaming.prediction import level_for_view

_FILLED = 0.95
"""The share of the canvas that napari fills with a new layer."""
_MOST_BYTES = 2**27
_HOLD_MILLISECONDS = 500
"""By then the layer has claimed what it needs."""


def start_first_view(viewer: Any, opening: Opening) -> None:
    """For a plain remote image: its coarsest middle plane, which gives the contrast, then the one that is shown."""
    if len(viewer.layers) or viewer.dims.ndisplay != 2 or opening.view.position or not opening.pyramids:
        return
    pyramid = opening.pyramids[0]
    if pyramid is not opening.subject or pyramid.affine or set(pyramid.grid.axes) != set(SPACE):
        return
    levels = stream_levels(pyramid, SPACE)
    if not levels[-1].is_stored:
        return
    canvas = viewer.canvas.viewbox_size(viewer.layers)
    shapes, voxel = [level.voxels.shape[1:] for level in levels], np.abs(pyramid.grid.pick(SPACE).scale[1:])
    zoom = _FILLED * np.min(canvas / (voxel * shapes[0]))
    missing = Missing()
    for number in dict.fromkeys((len(levels) - 1, level_for_view(shapes, canvas / (zoom * voxel), canvas))):
        voxels = levels[number].voxels
        middle = (voxels.shape[0] - 1) // 2
        missing += Missing.of(voxels.touched([range(middle, middle + 1), *voxels.whole[1:]]))
    if not missing.is_local and missing.nbytes <= min(_MOST_BYTES, cache.limit // 2):
        for claim in missing.claim(Urgency.VISIBLE):
            QTimer.singleShot(_HOLD_MILLISECONDS, lambda claim=claim: claim.release())
