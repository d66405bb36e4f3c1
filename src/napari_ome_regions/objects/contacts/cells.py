"""Surfaces as points, one for each object in each cell that its surface passes through.

A cell is the 2 × 2 × 2 voxels around a corner: corner n lies between the voxels n - 1 and n. A byte has a bit for each
of them, in C order. The point is the mean of the middles of the faces at which the object ends in the cell (a "surface
net"). It lies on a flat wall exactly, and cuts the steps of a tilted one, whose corners would make every gap too small.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.export.uniform import is_uniform
from napari_ome_regions.objects.contacts.sides import Held, Indexes, Points, mapped

Bytes = NDArray[np.uint8]

VOXELS = np.array(list(itertools.product((0, 1), repeat=3))).T
"""Where the voxel of each bit lies, from the cell's first."""
HAS = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(bool)
"""For each byte, its bits."""
FARTHEST = 1 / 3
"""How far a point can lie from its corner along an axis, in voxels."""

_ACROSS = (4, 2, 1)
"""For each axis, how many bits further the next voxel is."""
_LOWEST_BIT = HAS.argmax(axis=1)
_LOWER_HALF = [int(np.packbits(along == 0, bitorder="little")[0]) for along in VOXELS]
_SLAB_VOXELS = 2**18
"""Several passes over this many stay in the processor's cache."""


def _tables() -> tuple[Points, Points, Bytes]:
    middles, counts = np.zeros((3, 256)), np.zeros(256)
    flat, outermost = np.ones((3, 256), bool), np.zeros((256, 8), bool)
    for bit, (axis, across) in itertools.product(range(8), enumerate(_ACROSS)):
        ends = HAS[:, bit] & ~HAS[:, bit ^ across]
        middles += ((VOXELS[:, bit] + VOXELS[:, bit ^ across]) / 2 - 1)[:, None] * ends
        counts += ends
        flat[axis] &= ~ends
        outermost[:, bit] |= ends
    return middles / np.maximum(counts, 1), flat / 2, np.packbits(outermost, axis=1, bitorder="little")[:, 0]


_POINT, SLACK, OUTERMOST = _tables()
"""For each byte: the point, from the corner's index; along each axis, how far the surface goes on straight from it, in
voxels; and the voxels that have a face on the surface."""


class Cells(NamedTuple):
    """The last axis of each has an entry for each point."""

    corners: Indexes
    ids: Block
    solid: Bytes
    """The voxels of that id."""
    own: Bytes
    """Those of them that lie in the region."""
    other: Bytes
    """The voxels that are known to be something else."""
    points: Points

    def take(self, which: NDArray[Any]) -> Cells:
        return Cells._make(column.take(which, axis=-1) for column in self)

    @property
    def is_cut(self) -> NDArray[np.bool_]:
        """Whether the object may go on here, beyond the region or among unknown voxels."""
        return np.asarray((self.own | self.other) != 255)


def surface_corners(held: Held, corners: Box) -> Indexes:
    """Those whose cells have several values, or an object at the edge of the volume."""
    first = np.array([[span.start] for span in corners])
    lows = (first - 1 - held.start)[:, 0].tolist()
    block = held.block[tuple(slice(low, low + len(span) + 1) for low, span in zip(lows, corners, strict=True))]
    mixed = np.zeros([len(span) for span in corners], bool)
    step = max(2, _SLAB_VOXELS // block[0].size)
    for z in () if is_uniform(held.block) else range(0, len(mixed), step):
        # Seven pairs join all eight voxels: four along x, two along y and one along z.
        slab = block[z : z + step + 1]
        along = slab[:, :, 1:] != slab[:, :, :-1]
        across = slab[:, 1:, 1:] != slab[:, :-1, 1:]
        across |= along[:, 1:]
        across |= along[:, :-1]
        out = np.not_equal(slab[1:, 1:, 1:], slab[:-1, 1:, 1:], out=mixed[z : z + step])
        out |= across[1:]
        out |= across[:-1]
    for axis, (span, size) in enumerate(zip(corners, held.side.voxels.shape, strict=True)):
        for end in (0, size):
            if end in span:
                layer: tuple[Any, ...] = (*[slice(None)] * axis, end - span.start)
                mixed[layer] |= held.is_object(block[1:, 1:, 1:][layer])
    rows, x = _divided(np.flatnonzero(mixed), mixed.shape[2])
    return np.asarray(np.stack([*_divided(rows, mixed.shape[1]), x]) + first)


def _divided(numbers: Indexes, by: int) -> tuple[Indexes, Indexes]:
    """`divmod`, which numpy does several times more slowly than `//`."""
    whole = numbers // by
    return whole, numbers - whole * by


def _byte(flags: NDArray[np.bool_]) -> Bytes:
    byte = np.zeros(flags.shape[1], np.uint8)
    for bit, row in enumerate(flags.view(np.uint8)):
        byte |= row * np.uint8(1 << bit)
    return byte


def _within(corners: Indexes, box: Box) -> Bytes:
    """The voxels of each cell that lie in `box`."""
    byte = np.full(corners.shape[1], 255, np.uint8)
    for at, span, lower in zip(corners, box, _LOWER_HALF, strict=True):
        byte[at == span.start] &= 255 - lower
        byte[at == span.stop] &= lower
    return byte


def cells_at(held: Held, corners: Indexes) -> Cells:
    side, firsts = held.side, held.places(corners - 1)
    values = np.stack([held.values(firsts + step) for step in held.strides @ VOXELS])
    known = np.uint8(255) if side.unknown is None else _byte(values != side.unknown)
    in_region = _within(corners, side.region)
    waiting = _byte(values != 0) & known & in_region
    rounds: list[tuple[Indexes, Block, Bytes]] = []  # each takes one more id from the cells that have one
    while len(which := np.flatnonzero(waiting)) or not rounds:
        ids = values[_LOWEST_BIT[waiting[which]], which]
        same = _byte(values.take(which, axis=1) == ids)
        waiting[which] &= ~same
        rounds.append((which, ids, same))
    which, ids, same = map(np.concatenate, zip(*rounds, strict=True))
    corners = corners.take(which, axis=1)
    solid = same & _within(corners, tuple(map(range, side.voxels.shape)))
    other = ~same if side.unknown is None else ~same & np.asarray(known)[which]
    points = mapped(side.to_frame, corners + _POINT.take(solid, axis=1))
    return Cells(corners, ids, solid, same & in_region[which], other, points)


def faces_of(cells: Cells) -> Iterator[tuple[Indexes, Indexes, Indexes]]:
    """For each of six ways: the numbers of the cells with a face that way, the voxel behind it, and the step out.

    Of the four cells around a face, it belongs to the last, so that each is found once.
    """
    for across in _ACROSS:
        for inner, outer in ((0, across), (across, 0)):
            which = np.flatnonzero(cells.own >> inner & cells.other >> outer & 1)
            step = VOXELS[:, [outer]] - VOXELS[:, [inner]]
            yield which, cells.corners.take(which, axis=1) + (VOXELS[:, [inner]] - 1), step
