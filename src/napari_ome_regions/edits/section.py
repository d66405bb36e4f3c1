"""The plane or volume in which an action works, and getting its results back into all axes of the labels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.overlay.pieces import Mask, Piece, bounding_box, pieces_of

_MARGIN = 32


@dataclass(frozen=True)
class Section:
    """Through `voxel`, along the axes with the numbers `axes`, which rise."""

    voxel: Sequence[int]
    axes: Sequence[int]

    def of(self, voxels: Voxels) -> Voxels:
        picks = [voxels.whole[i] if i in self.axes else range(at, at + 1) for i, at in enumerate(self.voxel)]
        return voxels.view(picks, self.axes)

    def within(self, voxel: Sequence[int]) -> tuple[int, ...]:
        return tuple(voxel[axis] for axis in self.axes)

    def pieces(self, start: Sequence[int], block: Block, mask: Mask | None = None) -> Iterator[Piece]:
        corner = dict(enumerate(self.voxel)) | dict(zip(self.axes, start, strict=True))
        others = [axis for axis in corner if axis not in self.axes]
        spread = None if mask is None else np.expand_dims(mask, others)
        return pieces_of(list(corner.values()), np.expand_dims(block, others), spread)

    def pieces_around(self, start: Sequence[int], block: Block, changed: Mask) -> Iterator[Piece]:
        """What has changed in a block, with the voxels around it as they are.

        A coarse voxel may show an object that does not reach its centre. It would keep the old id, as a speck.
        """
        if changed.any():
            box = tuple(slice(max(0, part.start - _MARGIN), part.stop + _MARGIN) for part in bounding_box(changed))
            yield from self.pieces([at + part.start for at, part in zip(start, box, strict=True)], block[box])
