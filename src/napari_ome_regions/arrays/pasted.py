"""One array laid over a part of another."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from napari_ome_regions.arrays.picks import Block, Selection, compose, inside
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Derived, TouchedChunks, Voxels


class Pasted(Derived):
    """`picks` gives, along each axis of `base`, the voxel of `patch` that takes its place, or OUTSIDE."""

    def __init__(self, base: Voxels, patch: Voxels, picks: Selection) -> None:
        super().__init__(base)
        self._patch, self._picks = patch, picks
        self.dtype = np.promote_types(base.dtype, patch.dtype)
        if self.dtype.kind == "f":  # as for signed and unsigned 64-bit ids
            self.dtype = patch.dtype

    def _through(self, selection: Selection) -> tuple[Selection, tuple[slice, ...], bool]:
        """What to read of the patch, where it goes, and whether that is everything."""
        picks = [compose(own, pick) for own, pick in zip(self._picks, selection, strict=True)]
        where = tuple(map(inside, picks))
        inner = [pick[part] for pick, part in zip(picks, where, strict=True)]
        return inner, where, list(map(len, inner)) == list(map(len, picks))

    def touched(self, selection: Selection) -> Iterator[TouchedChunks]:
        inner, _, is_covered = self._through(selection)
        yield from self._patch.touched(inner)
        if not is_covered:
            yield from self.base.touched(selection)

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        inner, where, is_covered = self._through(selection)
        patch = self._patch.read(inner, options).astype(self.dtype, copy=False)
        if is_covered:
            return patch
        block = self.base.read(selection, options).astype(self.dtype, copy=False)
        block[where] = patch
        return block
