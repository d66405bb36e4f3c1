"""napari's File > Save."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from napari_ome_regions.errors import OmeRegionsError, TooLargeError
from napari_ome_regions.export.save import save
from napari_ome_regions.text import format_bytes
from napari_ome_regions.viewer.caller import find_caller
from napari_ome_regions.viewer.editing.unsaved import saving
from napari_ome_regions.viewer.layers.build import LayerData
from napari_ome_regions.viewer.layers.channels import pyramid_of_channels
from napari_ome_regions.viewer.layers.current import LayerState, common_unit, pyramid_of
from napari_ome_regions.viewer.navigation.boxes import HELPER
from napari_ome_regions.viewer.streaming.status import notify

_MAX_LAZY_BYTES = 4 * 10**9


def write_layers(path: str, layers: Sequence[LayerData]) -> list[str]:
    """napari's dialog has asked before replacing anything, and still only an earlier export is replaced."""
    try:
        return _write(path, layers)
    except OmeRegionsError as error:
        if not find_caller().is_by_hand:  # to a script, napari says only that nothing was written
            notify(error)
        raise


def _write(path: str, layers: Sequence[LayerData]) -> list[str]:
    states = [
        LayerState(list(data) if options.get("multiscale") else [data], options, kind == "labels")
        for data, options, kind in layers
        if len(layers) == 1 or HELPER not in options.get("metadata", {})
    ]
    unit, images = common_unit(states), [state for state in states if not state.is_labels]
    parts = [pyramid_of_channels(images, unit)] if images else []
    parts += [pyramid_of(state, unit) for state in states if state.is_labels]
    for state in states:
        array = state.arrays[0]
        if not isinstance(array, np.ndarray) and (nbytes := array.size * array.dtype.itemsize) > _MAX_LAZY_BYTES:
            raise TooLargeError(
                f"{state.name} is {format_bytes(nbytes)}, and File > Save can show no progress. "
                "Save it, or a part of it, from the Region dock."
            )
    with saving(state.arrays[0] for state in states if state.is_labels):
        saved = save(parts, path, overwrite=True)
    for notice in saved.notices:
        notify(notice)
    return [str(saved.path)]
