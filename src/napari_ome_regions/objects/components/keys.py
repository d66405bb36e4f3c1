"""Which runs of voxels along x are connected.

A voxel's key is its place in the flattened array, after each space axis has been made one voxel longer. A neighbouring
row is then a fixed number of keys away, and nothing wraps around. A run is its first key, and the key after its last.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.objects.runs import run_borders
from napari_ome_regions.objects.spans import expanded

Keys = NDArray[np.intp]
Mask = NDArray[np.bool_]

_VOXELS_PER_RUN = 32
"""With more runs than one in this many voxels, as in noise, labelling the voxels is faster and takes less room."""


@dataclass(frozen=True)
class KeyGrid:
    shape: tuple[int, ...]
    space: int
    """How many of the last axes are space. Nothing is connected along the others."""
    rank: int
    """Along how many axes two neighbours may differ."""

    @property
    def padded(self) -> tuple[int, ...]:
        return (*self.shape[: -self.space], *(size + 1 for size in self.shape[-self.space :]))

    def keys(self, indexes: Sequence[NDArray[Any]]) -> Keys:
        return np.asarray(np.ravel_multi_index(tuple(indexes), self.padded))

    def indexes(self, keys: Keys) -> tuple[Keys, ...]:
        return np.unravel_index(keys, self.padded)

    def runs(self, mask: Mask) -> tuple[Keys, Keys]:
        """In the order of their keys."""
        mask = np.ascontiguousarray(mask)
        borders = run_borders(mask)
        kept = np.flatnonzero(mask.reshape(-1)[borders[:-1]])
        starts = self.keys(np.unravel_index(borders[kept], self.shape))
        return starts, starts + (borders[kept + 1] - borders[kept])

    def _earlier_rows(self) -> Iterator[tuple[int, int]]:
        """How many keys away each is, and whether a run there reaches one voxel further along x."""
        strides = [math.prod(self.padded[axis + 1 :]) for axis in range(-self.space, -1)]
        for step in itertools.product((-1, 0, 1), repeat=self.space - 1):
            if (offset := int(np.dot(step, strides))) < 0 and (axes := np.count_nonzero(step)) <= self.rank:
                yield offset, int(axes < self.rank)

    def touching(self, starts: Keys, stops: Keys) -> tuple[Keys, Keys]:
        """The numbers of the runs in each connected pair. The runs are in order, and those of one row may meet."""
        meeting = np.flatnonzero(stops[:-1] == starts[1:])
        pairs = [(meeting + 1, meeting)]
        for offset, reach in self._earlier_rows():
            firsts = np.searchsorted(stops, starts + (offset - reach), "right")
            pairs.append(expanded(firsts, np.searchsorted(starts, stops + (offset + reach))))
        later, earlier = zip(*pairs, strict=True)
        return np.concatenate(later), np.concatenate(earlier)

    def label(self, mask: Mask) -> tuple[Keys, Keys, NDArray[Any]]:
        """The runs of a mask, and for each the number of its connected piece, from 0."""
        starts, stops = self.runs(mask)
        if (stops - starts).sum() == mask.size:
            return starts, stops, np.zeros(len(starts), np.int32)
        if len(starts) * _VOXELS_PER_RUN < mask.size:
            return starts, stops, groups(len(starts), *self.touching(starts, stops))
        from scipy import ndimage

        structure = ndimage.generate_binary_structure(self.space, self.rank)
        numbers = ndimage.label(mask.reshape(self.shape[-self.space :]), structure)[0]
        return starts, stops, numbers.reshape(self.shape)[self.indexes(starts)] - 1


def groups(count: int, some: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    """For each of `count` things, the number of its group, if each of `some` is joined to that of `others`."""
    from scipy.sparse import coo_array, csgraph

    if not len(some):
        return np.arange(count)
    links = coo_array((np.ones(len(some), bool), (some, others)), shape=(count, count))
    return np.asarray(csgraph.connected_components(links, directed=False)[1])
