"""Ids that are coded as 24-bit colours, as VAST exports them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.picks import Block, Pick, Selection
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import TouchedChunks, Voxels


class ColourIds(Voxels):
    """Red is the highest byte. `axis` is that of the colours in `base`."""

    def __init__(self, base: Voxels, axis: int) -> None:
        self._base, self._axis = base, axis
        self.shape, self.dtype = base.shape[:axis] + base.shape[axis + 1 :], np.dtype(np.uint32)

    def _with_colours(self, selection: Selection) -> Selection:
        return [*selection[: self._axis], range(3), *selection[self._axis :]]

    def cells(self, axis: int, pick: Pick) -> NDArray[np.intp]:
        return self._base.cells(axis + (axis >= self._axis), pick)

    def touched(self, selection: Selection) -> Iterator[TouchedChunks]:
        return self._base.touched(self._with_colours(selection))

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        red, green, blue = np.moveaxis(self._base.read(self._with_colours(selection), options), self._axis, 0)
        ids: Block = red.astype(np.uint32)
        for byte in (green, blue):
            ids <<= 8
            ids |= byte
        return ids
