"""Making a coarser level. Its voxels share the outer edge of the finer level, and shapes round up."""

from collections.abc import Sequence

import numpy as np

from napari_ome_regions.arrays.picks import Block


def halve(block: Block, axes: Sequence[int], *, labels: bool) -> Block:
    """Images are averaged. A label voxel takes the id that lies at its centre, so no new id can arise."""
    if not axes:
        return block
    if any(block.shape[axis] % 2 for axis in axes):
        block = np.pad(block, [(0, size % 2 if axis in axes else 0) for axis, size in enumerate(block.shape)], "edge")
    if labels or block.dtype.kind == "b":
        return block[tuple(slice(1, None, 2) if axis in axes else slice(None) for axis in range(block.ndim))].copy()
    whole = block.dtype.kind in "iu" and block.dtype.itemsize < 8
    wide = np.dtype(f"{block.dtype.kind}{2 * block.dtype.itemsize}") if whole else np.dtype(np.float64)
    total = block
    for axis in sorted(axes):
        before = (slice(None),) * axis
        total = np.add(total[(*before, slice(0, None, 2))], total[(*before, slice(1, None, 2))], dtype=wide)
    if whole:
        total += 1 << len(axes) - 1
        total >>= len(axes)
    else:
        total /= 2 ** len(axes)
    return total.astype(block.dtype)
