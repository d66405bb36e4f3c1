"""Dividing an array into blocks that are far larger than its chunks, and never split one."""

import itertools
import math
from collections.abc import Iterator, Sequence

import psutil

from napari_ome_regions.arrays.voxels import Voxels

BLOCK_BYTES = 2**26

Edges = Sequence[Sequence[int]]
"""For each axis: 0, each index at which another block begins, and the length."""


def memory_budget() -> int:
    """What one array in memory may take. Showing or writing it needs room for copies."""
    return psutil.virtual_memory().available // 3


def chunks_per_block(chunk: Sequence[int], counts: Sequence[int], limit: int) -> list[int]:
    """How many of the `counts` chunks along each axis make a block, grown towards a cube of at most `limit` voxels."""
    steps, lengths = [1] * len(chunk), list(chunk)
    while 2 * math.prod(lengths) <= limit and (short := [i for i, count in enumerate(counts) if steps[i] < count]):
        axis = min(reversed(short), key=lengths.__getitem__)
        steps[axis] = min(2 * steps[axis], counts[axis])
        lengths[axis] = steps[axis] * chunk[axis]
    return steps


def largest_block(edges: Edges) -> list[int]:
    return [max(b - a for a, b in itertools.pairwise(along)) for along in edges]


def grown_edges(edges: Edges, limit: int) -> list[list[int]]:
    """Those of `edges` that are left when blocks are joined into ones of at most `limit` voxels."""
    steps = chunks_per_block(largest_block(edges), [len(along) - 1 for along in edges], limit)
    return [[*along[:-1:step], along[-1]] for along, step in zip(edges, steps, strict=True)]


def stored_edges(voxels: Voxels) -> list[list[int]]:
    return [voxels.chunk_edges(axis) for axis in range(len(voxels.shape))]


def block_edges(voxels: Voxels, nbytes: int = BLOCK_BYTES) -> list[list[int]]:
    """Per axis, the edges of blocks of about `nbytes`, in whole chunks."""
    if voxels.nbytes <= nbytes:
        return [[0, size] for size in voxels.shape]
    return grown_edges(stored_edges(voxels), nbytes // voxels.dtype.itemsize)


def regular_edges(shape: Sequence[int], block: Sequence[int]) -> list[list[int]]:
    return [[*range(0, size, step), size] for size, step in zip(shape, block, strict=True)]


def merged_edges(first: Edges, second: Edges) -> list[list[int]]:
    return [sorted({*one, *other}) for one, other in zip(first, second, strict=True)]


def blocks_between(edges: Edges) -> Iterator[tuple[range, ...]]:
    return itertools.product(*([range(a, b) for a, b in itertools.pairwise(along)] for along in edges))
