"""The shapes that lie between two on parallel slices."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.overlay.pieces import Mask

Outline = Block
"""The voxels of a shape in its plane, as rows of two indexes."""


def shapes_between(first: Outline, second: Outline, count: int, voxel_size: Block) -> Iterator[tuple[Block, Mask]]:
    """The corner and mask of each of `count` slices.

    The two are laid centre on centre and their signed distances are blended, so shapes that do not overlap are
    joined by a slanted body, and do not fade out.
    """
    centres = [np.round(outline.mean(axis=0)).astype(int) for outline in (first, second)]
    centred = [outline - centre for outline, centre in zip((first, second), centres, strict=True)]
    low = np.minimum(*(outline.min(axis=0) for outline in centred)) - 1
    size = np.maximum(*(outline.max(axis=0) for outline in centred)) + 2 - low
    depths = []
    for outline in centred:
        mask = np.zeros(size, bool)
        mask[tuple((outline - low).T)] = True
        inside, outside = (ndimage.distance_transform_edt(side, sampling=voxel_size) for side in (mask, ~mask))
        depths.append(inside - outside)
    for share in np.linspace(0, 1, count + 2)[1:-1]:
        depth = (1 - share) * depths[0] + share * depths[1]
        centre = np.round((1 - share) * centres[0] + share * centres[1]).astype(int)
        yield centre + low, (depth > 0) | (depth == depth.max())  # unlike thin shapes still leave a thread
