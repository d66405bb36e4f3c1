"""Ids that are stored as floats, as by Fiji, which has no integers of 32 bits."""

from __future__ import annotations

import numpy as np

from napari_ome_regions.arrays.picks import Block, Selection
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Derived, Voxels
from napari_ome_regions.errors import SourceError


class WholeNumbers(Derived):
    """Floats as integers. NaN, which marks the background, becomes 0; a read that meets a fraction raises."""

    def __init__(self, base: Voxels, name: str) -> None:
        super().__init__(base)
        self._name, self.dtype = name, np.dtype(np.int32 if base.dtype.itemsize <= 4 else np.int64)
        self.fill = int(base.fill) if abs(base.fill) < 2**31 else 0

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        block = self.base.read(selection, options)
        with np.errstate(invalid="ignore", over="ignore"):
            ids = block.astype(self.dtype)
        if (differs := ids != block).any():
            others = block[differs]
            if len(others := others[~np.isnan(others)]):
                raise SourceError(
                    f"{self._name} holds the value {others[0]:g}, and labels must be integers. Open it as an image."
                )
            ids[differs] = 0
        return ids
