"""The voxels of contact sites, as labels. They are few, so they are kept as lists and not as a volume."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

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

Marks = bytes
"""Three rows, compressed: each voxel's step from the last in the flattened region, its gap's grade, and its pair."""

_GRADES = 32


def _best(keys: Indexes, grades: NDArray[Any], values: NDArray[Any]) -> tuple[Indexes, NDArray[Any], NDArray[Any]]:
    """Each key once, in order, with its lowest grade, and of those the lowest value."""
    order = np.argsort(keys, kind="stable")
    keys, count = keys[order], int(values.max(initial=0)) + 1
    starts = group_starts(keys)
    grades, values = np.divmod(np.minimum.reduceat((grades.astype(np.int64) * count + values)[order], starts), count)
    return keys[starts], grades, values


def marks_of(voxels: Indexes, region: Box, shares: Points, pairs: Indexes) -> Marks:
    """`shares` are the gaps, from 0 to 1. A voxel near several partners goes to the nearest."""
    from numcodecs import Zstd

    inner = tuple(at - span.start for at, span in zip(voxels, region, strict=True))
    keys = np.asarray(np.ravel_multi_index(inner, [len(span) for span in region]))
    keys, grades, pairs = _best(keys, (shares * _GRADES).astype(np.uint8), pairs)
    return bytes(Zstd(1).encode(np.stack([np.diff(keys, prepend=0), grades, pairs], dtype=np.int64)))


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
    part: Pyramid, name: str, marked: Iterable[tuple[Marks, Block]], dtype: Any, cancel: Cancel
) -> Pyramid:
    """On the grid of `part`. With each of the marks come the site numbers of its pairs.

    A coarser voxel shows a site if any voxel in it does, as sites are too thin to be sampled.
    """
    from numcodecs import Zstd

    pieces: list[Sequence[NDArray[Any]]] = [(np.empty(0, np.intp), np.empty(0, np.uint8), np.empty(0, dtype))]
    for marks, numbers in marked:
        cancel.check()
        steps, grades, pairs = np.frombuffer(Zstd().decode(marks), np.int64).reshape(3, -1)
        pieces.append((np.cumsum(steps), grades.astype(np.uint8), numbers[pairs]))
    keys, grades, values = map(np.concatenate, zip(*pieces, strict=True))
    levels: list[Level] = []
    for grid in (part.grid, *coarser_grids(part.grid)):
        cancel.check()
        if levels:
            factors = np.rint(np.divide(grid.scale, levels[-1].scale)).astype(np.intp)[:, None]
            keys = np.ravel_multi_index(tuple(np.unravel_index(keys, levels[-1].shape) // factors), grid.shape)
        keys, grades, values = _best(keys, grades, values)
        levels.append(Level(f"s{len(levels)}", grid, Listed(grid.shape, keys, values.astype(dtype))))
    return replace(part.after(Replaced(name)), name=name, kind="labels", levels=tuple(levels), legend=Legend())
