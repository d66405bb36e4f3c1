"""Cutting a connected object in two, where it is narrowest between two voxels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.arrays.picks import Block, gather, indexes_of, run_edges
from napari_ome_regions.edits.parts import Fragment, Parts
from napari_ome_regions.errors import EditError
from napari_ome_regions.overlay.pieces import Mask, bounding_box
from napari_ome_regions.storage.loop import Cancel

_MOST_CELLS = 2**22
_NECK = 0.85
"""A place counts as narrow below this share of the thickness at the seeds. Without one, the cut is halfway."""


def _masks(parts: Parts, part: Fragment, cancel: Cancel) -> Iterator[tuple[Box, Mask]]:
    """The part in each block, within its bounds there."""
    for cell, block in parts.blocks.items():
        cancel.check()
        if any(own := [other == part for other in parts.parts_in(cell)]):
            mask = np.array([False, *own]).take(block.numbers.unpack())
            inner = bounding_box(mask)
            yield tuple(span[cut] for span, cut in zip(block.box, inner, strict=True)), mask[inner]


class Cut:
    """It is worked out on cells of several voxels if the object's box is large. A cell counts if any voxel does."""

    def __init__(
        self, parts: Parts, part: Fragment, seeds: Sequence[Sequence[int]], voxel_size: Sequence[float], cancel: Cancel
    ) -> None:
        corners = np.array([[(span.start, span.stop) for span in box] for box, _ in _masks(parts, part, cancel)])
        self._start = corners[..., 0].min(axis=0)
        size = corners[..., 1].max(axis=0) - self._start
        self._factors = np.ones(len(size), int)
        while math.prod((-(-size // self._factors)).tolist()) > _MOST_CELLS:
            self._factors[np.argmin(np.where(size > self._factors, self._factors * voxel_size, np.inf))] *= 2
        shape = np.zeros(-(-size // self._factors) + 2, bool)  # with an empty rim, so that the volume's edge counts
        for box, mask in _masks(parts, part, cancel):
            cells = self._cells(box)
            for axis, along in enumerate(cells):
                if self._factors[axis] > 1:
                    mask = np.logical_or.reduceat(mask, run_edges(along)[:-1], axis)
            shape[tuple(slice(along[0], along[-1] + 1) for along in cells)] |= mask
        first, second = (tuple((np.subtract(seed, self._start) // self._factors + 1).tolist()) for seed in seeds)
        if first == second:
            raise EditError("The two points are too close to each other. Choose one well on each side.")
        self._beyond = _second_side(shape, first, second, self._factors * voxel_size)

    def _cells(self, box: Box) -> list[Block]:
        return [(indexes_of(span) - at) // n + 1 for span, at, n in zip(box, self._start, self._factors, strict=True)]

    def second_side(self, box: Box) -> Mask:
        cells = zip(self._cells(box), self._beyond.shape, strict=True)
        return gather(self._beyond, [np.clip(along, 0, size - 1) for along, size in cells])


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
