"""The plane or volume in which an action works, and getting its results back into all axes of the labels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from napari_ome_regions.arrays.derived import Repeated
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.overlay.pieces import Mask, Piece, pieces_of


@dataclass(frozen=True)
class Section:
    """Through `voxel`, along up to three axes, whose numbers rise. It has three itself: a plane is one voxel deep."""

    voxel: Sequence[int]
    axes: Sequence[int]

    def of(self, voxels: Voxels) -> Voxels:
        picks = [voxels.whole[i] if i in self.axes else range(at, at + 1) for i, at in enumerate(self.voxel)]
        view = voxels.view(picks, self.axes)
        while len(view.shape) < 3:
            view = Repeated(view, 0, 1)
        return view

    def within(self, voxel: Sequence[int]) -> tuple[int, ...]:
        return (0, 0, *(voxel[axis] for axis in self.axes))[-3:]

    def voxel_size(self, scale: Sequence[float]) -> Block:
        sizes = [abs(scale[axis]) for axis in self.axes]
        return np.array([max(sizes), max(sizes), *sizes][-3:])

    def pieces(self, start: Sequence[int], block: Block, mask: Mask | None = None) -> Iterator[Piece]:
        corner, shape = list(self.voxel), [1] * len(self.voxel)
        for axis, at, size in zip(self.axes[::-1], start[::-1], block.shape[::-1], strict=False):
            corner[axis], shape[axis] = at, size
        return pieces_of(corner, block.reshape(shape), None if mask is None else mask.reshape(shape))
