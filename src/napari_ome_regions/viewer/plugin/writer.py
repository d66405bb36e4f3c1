"""napari's File > Save."""

from __future__ import annotations

from collections.abc import Sequence

from napari_ome_regions.errors import TooLargeError
from napari_ome_regions.export.save import save
from napari_ome_regions.text import format_bytes
from napari_ome_regions.viewer.layers.build import LayerData
from napari_ome_regions.viewer.layers.current import pyramids_of
from napari_ome_regions.viewer.streaming.streamer import notify

_MAX_LAZY_BYTES = 4 * 10**9


def write_layers(path: str, layers: Sequence[LayerData]) -> list[str]:
    """napari's dialog has asked before replacing anything, and still only an earlier export is replaced."""
    parts = pyramids_of(layers)
    for part in parts:
        voxels = part.levels[0].voxels
        if voxels.touched_bytes and voxels.nbytes > _MAX_LAZY_BYTES:
            raise TooLargeError(
                f"{part.name} is {format_bytes(voxels.nbytes)}, and File > Save can show no progress. "
                "Save it, or a part of it, from the Region dock."
            )
    saved = save(parts, path, overwrite=True)
    for notice in saved.notices:
        notify(notice)
    return [str(saved.path)]
