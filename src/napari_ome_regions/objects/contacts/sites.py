"""The voxels of contact sites, as labels. They are few, so they are kept as lists and not as a volume."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.arrays.picks import Block, Selection, indexes_of, simplify, take
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.export.ome_zarr import coarser_grids
from napari_ome_regions.formats.display import Legend
from napari_ome_regions.objects.contacts.sides import Indexes, Points
from napari_ome_regions.objects.spans import expanded, group_starts
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Replaced
from napari_ome_regions.storage.loop import Cancel

_GRADES = 32


class Marks(NamedTuple):
    """Voxels, by their places in a flattened array, with the grade of their gap and the number of their pair."""

    keys: Indexes
    grades: NDArray[np.uint8]
    pairs: NDArray[Any]

    def renumbered(self, numbers: NDArray[Any]) -> Marks:
        return self._replace(pairs=numbers[self.pairs])

    def packed(self) -> bytes:
        from numcodecs import Zstd

        return bytes(Zstd(1).encode(np.stack([np.diff(self.keys, prepend=0), *self[1:]], dtype=np.int64)))


def _unpacked(packed: bytes) -> Marks:
    from numcodecs import Zstd

    steps, grades, pairs = np.frombuffer(Zstd().decode(packed), np.int64).reshape(3, -1)
    return Marks(np.cumsum(steps), grades.astype(np.uint8), pairs)


def nearest_marks(pieces: Iterable[Marks]) -> Marks:
    """Each voxel once, in order. One that is near several partners goes to the nearest, and else to the first."""
    keys, grades, pairs = map(np.concatenate, zip(*pieces, strict=True))
    order = np.argsort(keys, kind="stable")
    keys, count = keys[order], int(pairs.max(initial=0)) + 1
    starts = group_starts(keys)
    best = np.minimum.reduceat((grades.astype(np.int64) * count + pairs.astype(np.int64))[order], starts)
    return Marks(keys[starts], (best // count).astype(np.uint8), (best % count).astype(pairs.dtype))


def marks_of(voxels: Indexes, region: Box, shares: Points, pairs: Indexes) -> Marks:
    """`shares` are the gaps, from 0 to 1."""
    inner = tuple(at - span.start for at, span in zip(voxels, region, strict=True))
    keys = np.asarray(np.ravel_multi_index(inner, [len(span) for span in region]))
    return nearest_marks([Marks(keys, (shares * _GRADES).astype(np.uint8), pairs)])


class Listed(Voxels):
    """0, but for the voxels at `keys` in the flattened array, which are in order."""

    def __init__(self, shape: tuple[int, ...], keys: Indexes, values: Block) -> None:
        self.shape, self.dtype, self._keys, self._values = shape, values.dtype, keys, values

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        z, y, x = map(indexes_of, selection)
        if not (len(z) and len(y) and len(x)):
            return np.zeros((len(z), len(y), len(x)), self.dtype)
        width = int(x.max() - x.min()) + 1
        rows = ((z[:, None] * self.shape[1] + y) * self.shape[2] + x.min()).reshape(-1)
        row, at = expanded(np.searchsorted(self._keys, rows), np.searchsorted(self._keys, rows + width))
        out = np.zeros((len(rows), width), self.dtype)
        out[row, self._keys[at] - rows[row]] = self._values[at]
        return take(out.reshape(len(z), len(y), width), [range(len(z)), range(len(y)), simplify(x - x.min())])


def sites_pyramid(
    part: Pyramid, name: str, marked: Iterable[tuple[bytes, Block]], dtype: np.dtype[Any], cancel: Cancel
) -> Pyramid:
    """On the grid of `part`, from each block's packed marks and the site numbers of its pairs.

    A coarser voxel shows a site if any voxel in it does, as sites are too thin to be sampled.
    """
    pieces = [Marks(np.empty(0, np.intp), np.empty(0, np.uint8), np.empty(0, dtype))]
    for packed, numbers in marked:
        cancel.check()
        pieces.append(_unpacked(packed).renumbered(numbers))
    marks = nearest_marks(pieces)
    del pieces
    levels = [Level("s0", part.grid, Listed(part.grid.shape, marks.keys, marks.pairs))]
    for grid in coarser_grids(part.grid):
        cancel.check()
        factors = np.rint(np.divide(grid.scale, levels[-1].scale)).astype(np.intp)[:, None]
        keys = np.ravel_multi_index(tuple(np.unravel_index(marks.keys, levels[-1].shape) // factors), grid.shape)
        marks = nearest_marks([marks._replace(keys=keys)])
        levels.append(Level(f"s{len(levels)}", grid, Listed(grid.shape, marks.keys, marks.pairs)))
    return replace(part.after(Replaced(name)), name=name, kind="labels", levels=tuple(levels), legend=Legend())
