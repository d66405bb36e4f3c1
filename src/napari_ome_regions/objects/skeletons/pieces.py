"""Objects as graphs of small pieces, which have their shape in a fraction of the room.

Each object has a grid of cells somewhat smaller than its radius. A piece is what hangs together within one cell, so
nothing breaks and nothing fuses, however large the cells.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.objects.lattice import Integers, LabelRuns, Lattice


class Graph(NamedTuple):
    """A row for each piece, but in `links`."""

    owners: Integers
    """The row of its object in the table."""
    keys: Integers
    """Its first voxel."""
    voxels: Integers
    sums: Integers
    """Of its voxels' indexes, with a column for each axis."""
    links: Integers
    """Two rows, with the numbers of pieces that touch."""

    def of(self, is_kept: NDArray[np.bool_]) -> Graph:
        """Some whole objects."""
        numbers = np.cumsum(is_kept) - 1
        links = numbers[self.links[:, is_kept[self.links[0]]]]
        return Graph(self.owners[is_kept], self.keys[is_kept], self.voxels[is_kept], self.sums[is_kept], links)

    def divided(self, batches: Integers) -> Iterator[Graph]:
        """By a number for each piece, which all pieces of an object share."""
        numbers, links = np.empty_like(batches), _places_by_value(batches[self.links[0]])
        for batch, pieces in _places_by_value(batches).items():
            numbers[pieces] = np.arange(len(pieces))
            own = numbers[self.links[:, links.get(batch, pieces[:0])]]
            yield Graph(self.owners[pieces], self.keys[pieces], self.voxels[pieces], self.sums[pieces], own)


def _places_by_value(values: Integers) -> dict[int, Integers]:
    order, counts = np.argsort(values, kind="stable"), np.bincount(values)
    return {value: places for value, places in enumerate(np.split(order, np.cumsum(counts)[:-1])) if len(places)}


def cut_at_cells(runs: LabelRuns, cells: Integers, lattice: Lattice) -> LabelRuns:
    """`runs` have rows of the table as their ids, and `cells` has each row's cell size."""
    width, x = cells[runs.ids, 2], lattice.place(runs.starts)[2]
    counts = (x + runs.lengths - 1) // width - x // width + 1
    which = np.repeat(np.arange(runs.size), counts)
    steps = np.arange(len(which)) - (np.cumsum(counts) - counts)[which]
    begins = (runs.starts - x % width)[which] + steps * width[which]
    runs = runs.take(which)
    return LabelRuns(runs.ids, np.maximum(begins, runs.starts), np.minimum(begins + width[which], runs.stops))


def graph_of_runs(runs: LabelRuns, lattice: Lattice) -> Graph:
    """Each run is a piece."""
    (z, y, x), n = lattice.place(runs.starts), runs.lengths
    sums = np.stack([z * n, y * n, (2 * x + n - 1) * n // 2], axis=1)
    return Graph(runs.ids, runs.starts, n, sums, touching(runs, runs, lattice))


def touching(one: LabelRuns, other: LabelRuns, lattice: Lattice) -> Integers:
    """Two rows, with the numbers of runs of one object that share at least a corner."""
    found = []
    for mine, theirs, _ in lattice.pairs(one, other):
        is_link = (one.ids[mine] == other.ids[theirs]) & (one.starts[mine] != other.starts[theirs])
        found.append(np.stack([mine[is_link], theirs[is_link]]))
    return np.concatenate(found, axis=1)


def side_by_side(graphs: Sequence[Graph]) -> Graph:
    firsts = np.cumsum([0, *(len(graph.keys) for graph in graphs)])
    links = np.concatenate([graph.links + first for graph, first in zip(graphs, firsts, strict=False)], axis=1)
    owners, keys, voxels, sums = (np.concatenate(column) for column in list(zip(*graphs, strict=True))[:-1])
    return Graph(owners, keys, voxels, sums, links)


def fused(graph: Graph, cells: Integers, lattice: Lattice) -> tuple[Graph, Integers]:
    """With the pieces that touch within a cell as one, in the order of their keys. Also each old piece's new number."""
    sizes = cells[graph.owners]
    cell = lattice.key(*(at // sizes[:, axis] for axis, at in enumerate(lattice.place(graph.keys))))
    is_within = cell[graph.links[0]] == cell[graph.links[1]]
    groups = groups_of(len(cell), graph.links[:, is_within])
    keys = np.full(groups.max(initial=-1) + 1, np.iinfo(np.int64).max)
    np.minimum.at(keys, groups, graph.keys)
    order = np.argsort(keys, kind="stable")
    numbers = np.empty_like(order)
    numbers[order] = np.arange(len(order))
    numbers = numbers[groups]
    owners, voxels, sums = np.zeros_like(keys), np.zeros_like(keys), np.zeros((3, len(keys)), np.int64)
    owners[numbers] = graph.owners
    for total, column in zip((voxels, *sums), (graph.voxels, *graph.sums.T), strict=True):
        np.add.at(total, numbers, column)
    return Graph(owners, keys[order], voxels, sums.T, distinct(numbers[graph.links[:, ~is_within]])), numbers


def groups_of(count: int, links: Integers) -> Integers:
    """For each of `count` things, the number of the group that `links` make it part of."""
    from scipy.sparse import coo_array, csgraph

    matrix = coo_array((np.ones(links.shape[1], bool), (links[0], links[1])), (count, count))
    return np.asarray(csgraph.connected_components(matrix, directed=False)[1], np.int64)


def distinct(links: Integers) -> Integers:
    """Each link once, from the lower number, and in order."""
    codes = np.sort(np.minimum(*links) << 32 | np.maximum(*links))
    codes = codes[np.append(True, codes[1:] != codes[:-1])[: len(codes)]]
    return np.stack([codes >> 32, codes & (2**32 - 1)])
