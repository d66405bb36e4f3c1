"""Objects as runs of voxels along x, which take room by an object's surface and not by its volume."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.arrays.picks import Block

Runs = NDArray[np.int64]
"""A row for each run: z, y, its first x, and the x after its last. In any order; they may meet, but never overlap."""


def run_borders(block: Block) -> NDArray[np.intp]:
    """Where each run of equal values begins in the flattened block, and the block's size."""
    flat = block.reshape(-1)
    begins = np.empty(flat.size + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=begins[1:-1])
    begins[:: block.shape[-1]] = True
    return np.flatnonzero(begins)


def runs_by_value(block: Block, box: Box, only: Block | None = None) -> dict[int, Runs]:
    """The runs of each value but 0, or of each in `only`, in a 3D block that lies at `box`."""
    block = np.ascontiguousarray(block)
    borders = run_borders(block)
    values = block.reshape(-1)[borders[:-1]]
    kept = np.flatnonzero(values != 0 if only is None else np.isin(values, only))
    if not len(kept):
        return {}
    kept = kept[np.argsort(values[kept], kind="stable")]
    values, starts = values[kept], borders[kept]
    z, y, x = (at + span.start for at, span in zip(np.unravel_index(starts, block.shape), box, strict=True))
    runs = np.stack([z, y, x, x + borders[kept + 1] - starts], axis=1)
    firsts = np.flatnonzero(values[1:] != values[:-1]) + 1
    return dict(zip(values[np.append(0, firsts)].tolist(), np.split(runs, firsts), strict=True))


def joined(pieces: Sequence[Runs]) -> Runs:
    return np.concatenate([np.empty((0, 4), np.int64), *pieces])


def voxel_count(runs: Runs) -> int:
    return int(runs[:, 3].sum() - runs[:, 2].sum())


def are_at(runs: Runs, voxel: Sequence[int]) -> NDArray[np.bool_]:
    z, y, x = voxel
    return np.asarray((runs[:, 0] == z) & (runs[:, 1] == y) & (runs[:, 2] <= x) & (x < runs[:, 3]))


def box_of(runs: Runs) -> Box:
    z, y, starts, stops = runs.T
    return range(z.min(), z.max() + 1), range(y.min(), y.max() + 1), range(starts.min(), stops.max())


def pooled(runs: Runs, factors: Sequence[int]) -> Runs:
    """The object in voxels that are `factors` times as long. Each that it reaches into is kept, so nothing breaks."""
    coarse = runs // [*factors, factors[2]]
    coarse[:, 3] = -(-runs[:, 3] // factors[2])
    z, y, starts, stops = coarse[np.lexsort(coarse.T[2::-1])].T
    # With all rows laid end to end, a run is new if it starts beyond the end of every run before it.
    rows = np.append(0, np.cumsum((np.diff(z) != 0) | (np.diff(y) != 0))) * (stops.max() + 1)
    reached = np.maximum.accumulate(rows + stops)
    firsts = np.flatnonzero(np.append(True, (rows + starts)[1:] > reached[:-1]))
    return np.stack([z[firsts], y[firsts], starts[firsts], np.maximum.reduceat(stops, firsts)], axis=1)
