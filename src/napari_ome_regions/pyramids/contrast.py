"""Display limits for an image whose store names none."""

import numpy as np

from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.storage.chunks.fetcher import Urgency
from napari_ome_regions.storage.loop import Cancel

_SAMPLE_BYTES = 2**26


def limits_of(block: Block, fill: object) -> tuple[float, float] | None:
    """The range of all but the extreme thousandths of the values that are not `fill`, if there are any."""
    values = block.ravel()[:: max(1, block.size // 250_000) | 1]
    values = values[(values != fill) & np.isfinite(values)].astype(float)
    if not values.size:
        return None
    low, high = np.percentile(values, (0.1, 99.9)).tolist()
    if low == high:  # a mask
        low, high = min(0.0, values.min()), max(0.0, values.max())
    return (float(low), float(high)) if low < high else None


def estimate_limits(voxels: Voxels, cancel: Cancel | None = None) -> tuple[float, float] | None:
    """From the middle plane of a coarse level, whose last two axes are that plane's. A viewer shows it next."""
    picks = [range((size - 1) // 2, (size + 1) // 2) for size in voxels.shape[:-2]] + list(voxels.whole[-2:])
    while (sample := voxels.view(picks)).touched_bytes > _SAMPLE_BYTES and max(map(len, picks)) > 64:
        picks = [pick[len(pick) // 4 : len(pick) - len(pick) // 4] for pick in picks]
    return limits_of(sample.read_all(ReadOptions(Urgency.VISIBLE, cancel or Cancel())), voxels.fill)
