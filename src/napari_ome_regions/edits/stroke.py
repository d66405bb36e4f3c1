"""What a brush or a polygon covers, until it becomes one action."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.overlay.pieces import Mask, Piece, pieces_of

Patch = tuple[list[int], Mask]
"""A mask along all axes of the labels, and the voxel at which it begins. It may overhang them."""


def dab(voxel: Sequence[int], axes: Sequence[int], size: int, scale: Sequence[float]) -> Patch:
    """A ball as wide as napari's cursor: `size` voxels along the finest of `axes`."""
    radius, finest = size // 2 + 0.5, min(abs(scale[axis]) for axis in axes)
    steps = [abs(length) / finest for length in scale]
    reach = [int(radius / step) if axis in axes else 0 for axis, step in enumerate(steps)]
    offsets = np.ix_(*(np.arange(-n, n + 1) * step for n, step in zip(reach, steps, strict=True)))
    return np.subtract(voxel, reach).tolist(), np.asarray(sum(along**2 for along in offsets) <= radius**2)


def polygon(corners: Sequence[Sequence[int]], axes: Sequence[int]) -> Patch:
    """With its outline, in the plane of the first corner. `axes` are two, and rise."""
    flat = np.array(corners)[:, axes]
    low, size = flat.min(axis=0), np.ptp(flat, axis=0) + 1
    picture = Image.new("1", tuple(size[::-1].tolist()))
    ImageDraw.Draw(picture).polygon((flat - low)[:, ::-1].ravel().tolist(), fill=1, outline=1)
    start = np.array(corners[0])
    start[axes] = low
    return start.tolist(), np.expand_dims(np.array(picture), [i for i in range(len(start)) if i not in axes])


def clipped(patch: Patch, shape: Sequence[int]) -> tuple[list[range], Mask]:
    start, mask = patch
    box = [range(max(at, 0), max(0, min(at + n, size))) for at, n, size in zip(start, mask.shape, shape, strict=True)]
    return box, mask[
        tuple(slice(span.start - at, span.start - at + len(span)) for span, at in zip(box, start, strict=True))
    ]


class Stroke:
    """Held in tiles, so that it takes room by what it covers and not by how far it goes."""

    def __init__(self, ndim: int, axes: Sequence[int], dtype: np.dtype[np.integer]) -> None:
        side = {1: 4096, 2: 256, 3: 64}.get(len(axes), 16)
        self._tile, self._dtype = [side if axis in axes else 1 for axis in range(ndim)], dtype
        self._tiles: dict[tuple[int, ...], tuple[Block, Mask]] = {}
        self._pieces: dict[tuple[int, ...], list[Piece]] = {}

    def add(self, box: Sequence[range], mask: Mask, value: int) -> None:
        if not mask.any():
            return
        corners = (range(span.start // n * n, span.stop, n) for span, n in zip(box, self._tile, strict=True))
        for corner in itertools.product(*corners):
            shared = [
                range(max(span.start, at), min(span.stop, at + n))
                for span, at, n in zip(box, corner, self._tile, strict=True)
            ]
            part = mask[_within(shared, [span.start for span in box])]
            if not part.any():
                continue
            if corner not in self._tiles:
                self._tiles[corner] = np.zeros(self._tile, self._dtype), np.zeros(self._tile, bool)
            values, painted = (array[_within(shared, corner)] for array in self._tiles[corner])
            values[part], painted[part] = value, True
            self._pieces.pop(corner, None)

    def pieces(self) -> list[Piece]:
        for corner, (values, painted) in self._tiles.items():
            if corner not in self._pieces:
                self._pieces[corner] = list(pieces_of(corner, values, painted))
        return [piece for corner in self._tiles for piece in self._pieces[corner]]


def _within(box: Sequence[range], corner: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(span.start - at, span.stop - at) for span, at in zip(box, corner, strict=True))
