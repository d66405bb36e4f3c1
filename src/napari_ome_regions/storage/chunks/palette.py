"""A chunk of wide ids in an eighth of the room: the few ids that it has, and a byte for each voxel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SAMPLE = 2048
_LEAST_RUN = 4
"""The mean length of runs of one id. Below it the chunk is no segmentation, and sorting its runs would be slow."""


@dataclass(frozen=True, slots=True)
class Paletted:
    """Its voxels are `ids[numbers]`."""

    ids: NDArray[Any]
    numbers: NDArray[np.uint8]

    @property
    def nbytes(self) -> int:
        return self.ids.nbytes + self.numbers.nbytes


def paletted(chunk: NDArray[Any]) -> Paletted | None:
    """None if it has too many ids, or would gain little."""
    if chunk.dtype.kind not in "iu" or chunk.itemsize < 4 or chunk.size < 2 * _SAMPLE or not chunk.flags.c_contiguous:
        return None
    values = chunk.ravel()
    middle = values[len(values) // 2 :][:_SAMPLE]
    if np.count_nonzero(middle[1:] != middle[:-1]) > _SAMPLE // _LEAST_RUN:
        return None
    edges = np.concatenate(([0], np.flatnonzero(values[1:] != values[:-1]) + 1, [len(values)]))
    if len(edges) > len(values) // _LEAST_RUN:
        return None
    runs = values[edges[:-1]]
    ordered = np.sort(runs)
    ids = ordered[np.concatenate(([True], ordered[1:] != ordered[:-1]))]
    if len(ids) > 256:
        return None
    numbers = np.repeat(np.searchsorted(ids, runs).astype(np.uint8), np.diff(edges))
    return Paletted(ids, numbers.reshape(chunk.shape))


def expanded(chunk: NDArray[Any] | Paletted) -> NDArray[Any]:
    return chunk.ids.take(chunk.numbers) if isinstance(chunk, Paletted) else chunk
