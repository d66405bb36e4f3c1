"""Painted voxels, in small compressed boxes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numcodecs import zstd
from numpy.typing import NDArray

from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.errors import CorruptDataError
from napari_ome_regions.formats.codecs import Codec

PIECE_VOXELS = 64**3

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False, slots=True)
class Piece:
    """A box of level 0 that begins at the voxel `start`."""

    start: Sequence[int]
    shape: Sequence[int]
    ids: Sequence[int]
    data: bytes
    """Its marks, as zstd."""

    def marks(self) -> Block:
        """For each voxel 0 if it was left as it was, and otherwise 1 more than the place of its id in `ids`."""
        dtype = _mark_type(len(self.ids))
        try:
            data = Codec("zstd").decode(self.data, math.prod(self.shape) * dtype.itemsize, exact=True)
            marks = np.frombuffer(data, dtype).reshape(self.shape)
            if marks.max() > len(self.ids):
                raise ValueError("it has more ids than it lists")
        except ValueError as error:
            raise CorruptDataError(f"The painting at voxel {tuple(self.start)} is damaged: {error}.") from None
        return marks

    def painted_voxel(self) -> tuple[int, ...]:
        """The one that is nearest to its middle."""
        painted = np.argwhere(self.marks())
        nearest = painted[np.square(painted - np.divide(self.shape, 2)).sum(axis=1).argmin()]
        return tuple((nearest + self.start).tolist())


def _mark_type(count: int) -> np.dtype[Any]:
    return np.min_scalar_type(count).newbyteorder("<")


def pieces_of(start: Sequence[int], block: Block, mask: Mask | None = None) -> Iterator[Piece]:
    """The voxels of `block` under `mask`. A large block is cut on a regular grid, so a plane meets few pieces."""
    if block.size <= PIECE_VOXELS:
        parts = [[slice(0, size)] for size in block.shape]
    else:
        side = int(PIECE_VOXELS ** (1 / sum(size > 1 for size in block.shape)) + 1e-6)
        parts = [_cuts(at, size, side) for at, size in zip(start, block.shape, strict=True)]
    for box in itertools.product(*parts):
        if mask is not None:
            if not mask[box].any():
                continue
            inner = bounding_box(mask[box])
            box = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(box, inner, strict=True))
        corner = [int(at + part.start) for at, part in zip(start, box, strict=True)]
        yield _piece(corner, block[box], None if mask is None else mask[box])


def _cuts(start: int, size: int, side: int) -> list[slice]:
    edges = [0, *range(side - start % side, size, side), size]
    return [slice(a, b) for a, b in itertools.pairwise(edges)]


def bounding_box(mask: Mask) -> tuple[slice, ...]:
    """Of a mask that is not empty."""
    axes = range(mask.ndim)
    found = (np.flatnonzero(mask.any(axis=tuple(other for other in axes if other != axis))) for axis in axes)
    return tuple(slice(int(along[0]), int(along[-1]) + 1) for along in found)


def _piece(start: Sequence[int], block: Block, mask: Mask | None) -> Piece:
    values, lengths = runs_of(block.reshape(-1) if mask is None else block[mask])
    ids, places = np.unique(values, return_inverse=True)
    marks = np.zeros(block.shape, _mark_type(len(ids)))
    marks.reshape(-1)[slice(None) if mask is None else mask.reshape(-1)] = np.repeat(
        (places + 1).astype(marks.dtype), lengths
    )
    return Piece(start, block.shape, ids.tolist(), zstd.compress(marks, 3))


def runs_of(flat: Block) -> tuple[Block, NDArray[np.intp]]:
    """The value and the length of each run of equal voxels. Labels have far fewer runs than voxels."""
    begins = np.ones(flat.size + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=begins[1:-1])
    borders = np.flatnonzero(begins)
    return flat[borders[:-1]], np.diff(borders)
