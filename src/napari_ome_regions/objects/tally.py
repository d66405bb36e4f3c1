"""Sums for each id, added up over blocks in memory that grows with the ids alone.

All sums are whole numbers, so that no result depends on how the volume was divided, or on the order of the blocks.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.objects.lattice import LabelRuns, Lattice

_WAITING_ROWS = 2**14

Tally = dict[str, NDArray[Any]]
"""Columns, one of which is `id`. Those named `low_` and `high_` keep the least and greatest, and the rest add up."""

AXES = "zyx"
PRODUCTS = tuple(itertools.combinations_with_replacement(AXES, 2))


def merged(pieces: Sequence[Tally]) -> Tally:
    """One row per id, in ascending order."""
    ids = np.concatenate([piece["id"] for piece in pieces])
    order = np.argsort(ids, kind="stable")
    return _reduced({name: np.concatenate([piece[name] for piece in pieces])[order] for name in pieces[0]})


def _reduced(rows: Tally) -> Tally:
    """`rows` are in the order of their ids."""
    ids = rows["id"]
    firsts = np.flatnonzero(np.append(True, ids[1:] != ids[:-1])[: len(ids)])
    ways = {"id": np.minimum, "low": np.minimum, "high": np.maximum}
    return {name: ways.get(name.partition("_")[0], np.add).reduceat(column, firsts) for name, column in rows.items()}


def looked_up(tally: Tally, ids: NDArray[Any]) -> Tally:
    """The sums of `ids`, which ascend. One that is not in the tally has 0."""
    _, targets, rows = np.intersect1d(ids, tally["id"], assume_unique=True, return_indices=True)
    found = {name: np.zeros(len(ids), column.dtype) for name, column in tally.items() if name != "id"}
    for name, column in found.items():
        column[targets] = tally[name][rows]
    return found


class RunningTally:
    """Pieces wait until they have as many rows as the total, so that merging costs no more than twice their rows."""

    def __init__(self, *pieces: Tally) -> None:
        self._pieces: list[Tally] = []
        self._waiting = 0
        for piece in pieces:
            self.add(piece)

    def add(self, piece: Tally) -> None:
        if self._pieces and not len(piece["id"]):
            return
        if self._pieces:
            self._waiting += len(piece["id"])
        self._pieces.append(piece)
        if self._waiting >= max(_WAITING_ROWS, len(self._pieces[0]["id"])):
            self.total()

    def total(self) -> Tally:
        if len(self._pieces) > 1:
            self._pieces, self._waiting = [merged(self._pieces)], 0
        return self._pieces[0]


def tally_of(runs: LabelRuns, lattice: Lattice, box: Box, *, products: bool) -> Tally:
    """Each id's `voxels`, its `low_z`, `high_z` and `sum_z` of indexes and so on, and with `products` its `sum_zy`."""
    runs = runs.take(np.argsort(runs.ids, kind="stable"))
    corner = dict(zip(AXES, (span.start for span in box), strict=True))
    # From the block's corner, so that products stay small.
    z, y, x = lattice.place(runs.starts - lattice.key(*corner.values()))
    n = runs.lengths
    last = x + n - 1
    rows = {"id": runs.ids, "voxels": n, "low_z": z, "low_y": y, "low_x": x, "high_z": z, "high_y": y, "high_x": last}
    rows |= {"sum_z": z * n, "sum_y": y * n, "sum_x": (x + last) * n // 2}
    if products:
        rows |= {f"sum_{a}{b}": rows[f"low_{a}"] * rows[f"sum_{b}"] for a, b in PRODUCTS[:-1]}
        rows["sum_xx"] = n * x * last + (n - 1) * n * (2 * n - 1) // 6
    return _moved(_reduced(rows), corner, lattice.shape)


def _moved(tally: Tally, by: dict[str, int], shape: tuple[int, ...]) -> Tally:
    if "sum_xx" in tally:
        # The products of an object that fills a whole cell need more than 64 bits.
        is_small = shape[0] * shape[1] * shape[2] * max(shape) ** 2 < 2**63
        wide = {name: column if is_small else column.astype(object) for name, column in tally.items()}
        for a, b in PRODUCTS:
            moved = by[a] * wide[f"sum_{b}"] + by[b] * wide[f"sum_{a}"] + by[a] * by[b] * wide["voxels"]
            tally[f"sum_{a}{b}"] = wide[f"sum_{a}{b}"] + moved
    for axis, offset in by.items():
        tally[f"sum_{axis}"] += offset * tally["voxels"]
        tally[f"low_{axis}"] += offset
        tally[f"high_{axis}"] += offset
    return tally


def by_axis(tally: Tally, name: str, axes: Sequence[str] = AXES) -> NDArray[Any]:
    """`low`, `high` or `sum`, with a column for each axis."""
    return np.stack([tally[f"{name}_{axis}"] for axis in axes], axis=1)
