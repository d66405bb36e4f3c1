"""The connected parts of one id, found by following it from block to block."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet

from napari_ome_regions.arrays.blocks import grown_edges, stored_edges
from napari_ome_regions.arrays.jobs import Box, Job
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.edits.packed import Packed
from napari_ome_regions.errors import TooLargeError
from napari_ome_regions.text import format_bytes

Cell = tuple[int, ...]
"""The number of a block along each axis."""
Fragment = tuple[Cell, int]
"""What is connected within one block: that block, and its number there."""
Side = tuple[int, ...]
"""Of a block: -1, 0 or 1 along each axis."""

_BLOCK_VOXELS = {2: 512**2, 3: 128**3}


@dataclass(frozen=True)
class Labelled:
    """A block that holds the id."""

    box: Box
    values: Packed
    numbers: Packed
    """Of its fragments, from 1."""
    sizes: Sequence[int]
    rims: dict[Side, Block]
    """The numbers on each face, edge and corner that a fragment reaches."""


def _label(
    volume: Voxels, value: int, structure: Block, sides: Sequence[Side], box: Box, options: ReadOptions
) -> Labelled | None:
    values = volume.read(box, options)
    if not (mask := values == value).any():
        return None
    numbers, count = ndimage.label(mask, structure)
    sizes = np.bincount(numbers[mask])[1:].tolist()
    numbers = numbers.astype(np.min_scalar_type(count))
    rims = {side: numbers[tuple({-1: 0, 0: slice(None), 1: -1}[step] for step in side)] for side in sides}
    reached = {side: np.array(rim, ndmin=1) for side, rim in rims.items() if rim.any()}
    return Labelled(box, Packed.of(values), Packed.of(numbers), sizes, reached)


class Parts:
    """With `diagonal`, voxels that share only an edge or a corner are connected too."""

    def __init__(self, volume: Voxels, value: int, job: Job, *, diagonal: bool, most_voxels: int) -> None:
        self.volume, self.value, self._job, self._diagonal, self._most = volume, value, job, diagonal, most_voxels
        ndim = len(volume.shape)
        self._edges = grown_edges(stored_edges(volume), _BLOCK_VOXELS.get(ndim, 128**3))
        self._structure = ndimage.generate_binary_structure(ndim, ndim if diagonal else 1)
        self._sides = [side for side in map(tuple, (np.argwhere(self._structure) - 1).tolist()) if any(side)]
        self.blocks: dict[Cell, Labelled] = {}
        self._seen: set[Cell] = set()
        self._voxels_read = 0
        self._joined = DisjointSet()
        self._loose_ends: dict[Cell, list[Fragment]] = {}
        """For each block that was not read yet, the fragments that reach it."""

    def cell_of(self, voxel: Sequence[int]) -> Cell:
        return tuple(bisect.bisect(along, at) - 1 for along, at in zip(self._edges, voxel, strict=True))

    def cells_of(self, voxels: Sequence[Block]) -> set[Cell]:
        """For an array of indexes along each axis."""
        cells = [np.searchsorted(along, at, "right") - 1 for along, at in zip(self._edges, voxels, strict=True)]
        counts = [len(along) - 1 for along in self._edges]
        distinct = np.unravel_index(np.unique(np.ravel_multi_index(cells, counts)), counts)
        return set(zip(*(along.tolist() for along in distinct), strict=True))

    def all_cells(self) -> Iterator[Cell]:
        return itertools.product(*(range(len(along) - 1) for along in self._edges))

    def part_at(self, voxel: Sequence[int]) -> Fragment | None:
        """The fragment that stands for the part at a voxel of a block that was read, if the id is there."""
        if (block := self.blocks.get(cell := self.cell_of(voxel))) is None:
            return None
        number = int(block.numbers.unpack()[tuple(at - span.start for at, span in zip(voxel, block.box, strict=True))])
        return self._joined[cell, number] if number else None

    def parts_in(self, cell: Cell) -> list[Fragment]:
        """The part of each fragment of a block, by its number."""
        return [self._joined[cell, number + 1] for number in range(len(self.blocks[cell].sizes))]

    def sizes(self) -> dict[Fragment, int]:
        sizes: dict[Fragment, int] = {}
        for cell, block in self.blocks.items():
            for part, size in zip(self.parts_in(cell), block.sizes, strict=True):
                sizes[part] = sizes.get(part, 0) + size
        return sizes

    def follow_from(self, voxels: Sequence[Sequence[int]]) -> None:
        """Read the parts at these voxels whole."""
        self._read(set(map(self.cell_of, voxels)))
        seeds = list(filter(None, map(self.part_at, voxels)))
        while True:
            wanted = {self._joined[seed] for seed in seeds}
            ends = self._loose_ends.items()
            if not (cells := [cell for cell, loose in ends if any(self._joined[item] in wanted for item in loose)]):
                return
            self._read(cells)

    def follow_all(self, cells: Iterable[Cell]) -> None:
        """Read every part in these blocks whole, and any that is met on the way."""
        self._read(cells)
        while self._loose_ends:
            self._read(list(self._loose_ends))

    def _read(self, wanted: Iterable[Cell]) -> None:
        cells = sorted(set(wanted) - self._seen)
        boxes = [tuple(range(*along[n : n + 2]) for along, n in zip(self._edges, cell, strict=True)) for cell in cells]
        self._voxels_read += sum(math.prod(map(len, box)) for box in boxes)
        if self._voxels_read > self._most:
            size = format_bytes(self._most * self.volume.dtype.itemsize)
            raise TooLargeError(f"The voxels with id {self.value} reach through more than {size}. Nothing was changed.")
        # Nobody knows how far it goes on, so the bar gets ever closer to its end.
        self._job.total = len(self._seen) + len(cells) + 4
        work = functools.partial(_label, self.volume, self.value, self._structure, self._sides)
        self._job.feed(work, boxes, len(boxes), lambda number, block: self._add(cells[number], block))

    def _add(self, cell: Cell, block: Labelled | None) -> None:
        self._seen.add(cell)
        self._loose_ends.pop(cell, None)
        if block is None:
            return
        self.blocks[cell] = block
        for number in range(len(block.sizes)):
            self._joined.add((cell, number + 1))
        for side, rim in block.rims.items():
            other = tuple(np.add(cell, side).tolist())
            if other in self.blocks:
                facing = self.blocks[other].rims.get(tuple(-step for step in side))
                for own, theirs in self._touching(rim, facing) if facing is not None else ():
                    self._joined.merge((cell, own), (other, theirs))
            elif other not in self._seen and all(0 <= n < len(a) - 1 for n, a in zip(other, self._edges, strict=True)):
                loose = self._loose_ends.setdefault(other, [])
                loose += [(cell, number) for number in np.unique(rim[rim != 0]).tolist()]

    def _touching(self, rim: Block, facing: Block) -> set[tuple[int, int]]:
        pairs: set[tuple[int, int]] = set()
        padded = np.pad(facing, 1)
        for shift in itertools.product((0, 1, 2) if self._diagonal else (1,), repeat=rim.ndim):
            across = padded[tuple(slice(at, at + size) for at, size in zip(shift, rim.shape, strict=True))]
            both = (rim != 0) & (across != 0)
            keys = np.unique(rim[both].astype(np.int64) << 32 | across[both]).tolist()
            pairs.update(divmod(key, 2**32) for key in keys)
        return pairs
