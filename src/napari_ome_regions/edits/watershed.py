"""Cutting a connected object in two, where it is narrowest between two voxels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.edits.repaint import voxels_in
from napari_ome_regions.errors import EditError
from napari_ome_regions.objects.runs import Runs, box_of, pooled
from napari_ome_regions.overlay.pieces import Mask

_MOST_CELLS = 2**22
_NECK = 0.85
"""A place counts as narrow below this share of the thickness at the seeds. Without one, the cut is halfway."""


class Cut:
    """It is worked out on cells of several voxels if the object's box is large. A cell counts if any voxel does."""

    def __init__(self, runs: Runs, seeds: Sequence[Sequence[int]], voxel_size: Block) -> None:
        box = box_of(runs)
        self._start, size = np.array([span.start for span in box]), np.array(list(map(len, box)))
        self._factors = np.ones(3, int)
        while math.prod((-(-size // self._factors)).tolist()) > _MOST_CELLS:
            self._factors[np.argmin(np.where(size > self._factors, self._factors * voxel_size, np.inf))] *= 2
        cells = pooled(runs - self._start[[0, 1, 2, 2]], self._factors.tolist())
        shape = np.zeros(-(-size // self._factors) + 2, bool)  # with an empty rim, so that the volume's edge counts
        shape[voxels_in(cells + 1)[1]] = True
        first, second = (tuple(map(int, self._cells(seed))) for seed in seeds)
        if first == second:
            raise EditError("The two points are too close to each other. Choose one well on each side.")
        # Labels that are one plane are as thick as they are wide.
        sizes = self._factors * voxel_size * np.where(size == 1, size.max(), 1)
        self._beyond = _second_side(shape, first, second, sizes)

    def _cells(self, voxels: Sequence[Any]) -> tuple[Any, ...]:
        return tuple((at - start) // n + 1 for at, start, n in zip(voxels, self._start, self._factors, strict=True))

    def second_side(self, voxels: Sequence[Block]) -> Mask:
        return np.asarray(self._beyond[self._cells(voxels)])


def _second_side(shape: Mask, first: tuple[int, ...], second: tuple[int, ...], size: Block) -> Mask:
    depth = ndimage.distance_transform_edt(shape, sampling=size)
    # From a seed near the surface, the flood would set out only after the other had taken everything.
    inner = [_inward(depth, seed, size) for seed in (first, second)]
    if np.linalg.norm(np.subtract(inner[0], inner[1]) * size) > np.linalg.norm(np.subtract(first, second) * size) / 2:
        seeds = inner
    else:
        seeds = [first, second]
    height = -np.minimum(depth, _NECK * min(depth[seed] for seed in seeds))
    markers = np.zeros(shape.shape, np.uint8)
    markers[first] = markers[seeds[0]] = 1
    markers[second] = markers[seeds[1]] = 2
    sides = watershed(height, markers, mask=shape)  # type: ignore[no-untyped-call]
    if (shape & (sides == 0)).any():  # what hangs on by a corner
        sides = watershed(height, sides, connectivity=shape.ndim, mask=shape)  # type: ignore[no-untyped-call]
    return np.asarray(sides == 2)


def _inward(depth: Block, seed: tuple[int, ...], size: Block) -> tuple[int, ...]:
    """Climb for as long as it is steep, which leads to the object's middle but not along it."""
    steps = np.array([step for step in itertools.product((-1, 0, 1), repeat=depth.ndim) if any(step)])
    lengths = np.linalg.norm(steps * size, axis=1)
    while (slopes := (depth[tuple((steps + seed).T)] - depth[seed]) / lengths).max() > 0.5:
        seed = tuple((steps[slopes.argmax()] + seed).tolist())
    return seed
