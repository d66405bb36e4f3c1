"""Which points of one surface are near which objects of another, and how near."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.objects.contacts.cells import SLACK, Bytes, Cells
from napari_ome_regions.objects.contacts.sides import Indexes, Points, Side, mapped
from napari_ome_regions.objects.spans import expanded, group_starts

_QUERIES_AT_ONCE = 2**19
_BINS_IN_REACH = 4
_OFF_THE_LATTICE = np.array([[1], [math.e], [math.pi]]) * 1e-5
"""In voxels. Two points are then never equally near, so which is found does not depend on what else a block holds."""


class Neighbourhood:
    """A quick first sieve, on coarse bins of the first volume's corners. It passes all within reach, and a few more."""

    def __init__(self, size: Points, reach: float, margin: Points, lows: Indexes, highs: Indexes) -> None:
        """`margin` is in µm along each axis, and comes on top of `reach`. Corners lie from `lows` to `highs`."""
        self._side = np.maximum(2, np.ceil((reach + margin) / size / _BINS_IN_REACH)).astype(np.intp)[:, None]
        self._lows = lows[:, None]
        shape = (highs - lows) // self._side[:, 0] + 1 + 2 * _BINS_IN_REACH
        self._count, self._strides = int(shape.prod()), np.array([shape[1] * shape[2], shape[2], 1])
        steps = np.array(list(itertools.product(range(-_BINS_IN_REACH, _BINS_IN_REACH + 1), repeat=3)))
        apart = np.maximum((np.abs(steps) - 1) * self._side.T + 1, 0) * size
        near = np.linalg.norm(np.maximum(apart - margin, 0), axis=1) <= reach
        self._rows: dict[int, int] = {}
        """For each row of bins that is in reach, by its offset: how many bins along x are, to either side."""
        for z, y, x in steps[near].tolist():
            self._rows[int(self._strides @ (z, y, 0))] = x

    def bins(self, corners: Indexes) -> Indexes:
        bins = np.full(corners.shape[1], _BINS_IN_REACH * self._strides.sum())
        for at, low, side, stride in zip(corners, self._lows[:, 0], self._side[:, 0], self._strides, strict=True):
            bins += (at - low) // side * stride
        return bins

    def near(self, bins: Indexes, others: Indexes) -> NDArray[np.bool_]:
        """For each of `bins`, whether one of `others` is in reach."""
        widened = [np.zeros(self._count, bool)]
        widened[0][others] = True
        for _ in range(_BINS_IN_REACH):
            widened.append(widened[-1].copy())
            widened[-1][1:] |= widened[-2][:-1]
            widened[-1][:-1] |= widened[-2][1:]
        rim = _BINS_IN_REACH * int(self._strides[:2].sum())
        reached = np.zeros(self._count, bool)
        for offset, width in self._rows.items():
            reached[rim:-rim] |= widened[width][rim + offset : self._count - rim + offset]
        return reached.take(bins)


def nearest(first: Cells, second: Cells, side: Side, reach: float, same: bool) -> Iterator[tuple[Indexes, Indexes]]:
    """The numbers of points of `first`, each with the nearest point of every object of `second` within `reach`."""
    from scipy.spatial import KDTree

    if not len(first.ids) or not len(second.ids):
        return
    ids, ranks = _ranked(second.ids)

    def rows(points: Points, ranks: Indexes) -> Points:
        """Each object lies apart along a fourth axis, so that one tree serves them all."""
        return np.column_stack([*points, ranks * (2.0 * reach)] if len(ids) > 1 else list(points))

    tree = KDTree(rows(second.points, ranks), 32, compact_nodes=False, balanced_tree=False)
    shift = _OFF_THE_LATTICE * side.size.min()
    lows, highs = _bounds(second.points, ranks, len(ids))
    for which, partners in _candidates(first.points, second.points, ranks, len(ids), 1.01 * reach):
        points = first.points.take(which, axis=1) + shift
        # A query that finds nothing costs the most, and the partner's bounding box rules out many.
        beyond = points - np.clip(points, lows.take(partners, axis=1), highs.take(partners, axis=1))
        kept = lengths(beyond) <= 1.01 * reach
        if same:
            kept &= first.ids[which] != ids[partners]
        which = which[kept]
        found = tree.query(rows(points.compress(kept, axis=1), partners[kept]), distance_upper_bound=reach)[1]
        yield which[found < tree.n], found[found < tree.n]


def _ranked(ids: Block) -> tuple[Block, Indexes]:
    distinct = np.unique(ids[group_starts(ids)])
    return distinct, np.searchsorted(distinct, ids)


def _bounds(points: Points, ranks: Indexes, count: int) -> tuple[Points, Points]:
    lows, highs = np.full((3, count), np.inf), np.full((3, count), -np.inf)
    for along, low, high in zip(points, lows, highs, strict=True):
        np.minimum.at(low, ranks, along)
        np.maximum.at(high, ranks, along)
    return lows, highs


def _candidates(
    points: Points, others: Points, ranks: Indexes, count: int, reach: float
) -> Iterator[tuple[Indexes, Indexes]]:
    """The numbers of `points`, each with the rank of every object that has a point in its own or a next bin."""
    if count == 1:
        yield np.arange(points.shape[1]), np.zeros(points.shape[1], np.intp)
        return
    low = np.minimum(points.min(axis=1), others.min(axis=1))[:, None] - 1.5 * reach
    own, theirs = (((some - low) / reach).astype(np.intp) for some in (points, others))
    shape = np.maximum(own.max(axis=1), theirs.max(axis=1)) + 2
    keys = _distinct(np.ravel_multi_index(tuple(theirs), shape) * count + ranks)
    for stride in (1, shape[2], shape[1] * shape[2]):
        keys = _distinct(np.concatenate([keys - stride * count, keys, keys + stride * count]))
    firsts = np.ravel_multi_index(tuple(own), shape) * count
    starts, stops = np.searchsorted(keys, firsts), np.searchsorted(keys, firsts + count)
    batches = group_starts(np.cumsum(stops - starts) // _QUERIES_AT_ONCE).tolist()
    for begin, end in itertools.pairwise([*batches, len(starts)]):
        which, at = expanded(starts[begin:end], stops[begin:end])
        yield which + begin, keys[at] % count


def _distinct(keys: Indexes) -> Indexes:
    """`np.unique`, which is slow on keys that come in stretches and nearly in order."""
    keys = np.sort(keys[group_starts(keys)], kind="stable")
    return keys[group_starts(keys)]


def slide(side: Side, solid: Bytes, towards: Points) -> Points:
    """How far each point can move `towards` something, along a surface that goes on straight from it."""
    slack = SLACK.take(solid, axis=1)
    return mapped(side.to_frame[:3, :3], np.clip(mapped(side.from_frame[:3, :3], towards), -slack, slack))


def lengths(vectors: Points) -> Points:
    """Rounded to a millionth of a nanometre, so that a gap of just the distance is within it."""
    z, y, x = vectors
    return np.asarray(np.sqrt(z * z + y * y + x * x).round(9))
