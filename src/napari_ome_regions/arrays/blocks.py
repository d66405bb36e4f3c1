"""Dividing an array into blocks that are far larger than its chunks, and never split one."""

import itertools
import math
from collections.abc import Iterator, Sequence

import psutil

from napari_ome_regions.arrays.voxels import Voxels

BLOCK_BYTES = 2**26


def memory_budget() -> int:
    """What one array in memory may take. Showing or writing it needs room for copies."""
    return psutil.virtual_memory().available // 3


def block_edges(voxels: Voxels, nbytes: int = BLOCK_BYTES) -> list[list[int]]:
    """Per axis, the edges of blocks of about `nbytes`, grown towards cubes in whole chunks."""
    if voxels.nbytes <= nbytes:
        return [[0, size] for size in voxels.shape]
    edges = [voxels.chunk_edges(axis) for axis in range(len(voxels.shape))]
    steps = [1] * len(edges)
    lengths = [max(b - a for a, b in itertools.pairwise(along)) for along in edges]
    while math.prod(lengths) * voxels.dtype.itemsize * 2 <= nbytes:
        growable = [axis for axis, along in enumerate(edges) if steps[axis] < len(along) - 1]
        axis = min(reversed(growable), key=lengths.__getitem__)
        steps[axis] *= 2
        lengths[axis] = min(2 * lengths[axis], voxels.shape[axis])
    return [[*along[:-1:step], along[-1]] for along, step in zip(edges, steps, strict=True)]


def blocks_between(edges: Sequence[Sequence[int]]) -> Iterator[tuple[range, ...]]:
    return itertools.product(*([range(a, b) for a, b in itertools.pairwise(along)] for along in edges))
