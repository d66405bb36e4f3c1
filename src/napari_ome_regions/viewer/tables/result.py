"""A table, with all that a viewer needs to show it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.objects.table import Table
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.viewer.tables.rows import Rows
from napari_ome_regions.viewer.tables.subject import Changes, Subject


@dataclass(frozen=True, eq=False)
class Result:
    title: str
    lines: Sequence[str]
    """What was measured, the totals, and notices."""
    table: Table
    rows: Rows
    labels: Pyramid
    """Its first level holds the values of `rows.key`: objects, or contact sites."""
    layer: Any
    """That which shows them. None for contacts without a site."""
    objects: Mapping[str, Subject]
    """For each column of ids, the labels that they are of."""
    index: Mapping[str, int]
    """The time point and channel of all rows, if they have no columns for those."""
    changes: Changes

    @property
    def other_axes(self) -> list[str]:
        """Those along which the rows have an index each."""
        return [axis for axis in self.table.part.grid.axes if axis in self.table.columns]

    def index_of(self, row: int) -> dict[str, int]:
        return {**self.index, **{axis: int(self.table.columns[axis][row]) for axis in self.other_axes}}

    def rows_at(self, index: Mapping[str, int]) -> NDArray[np.bool_]:
        at = np.ones(len(self.table), bool)
        for axis in self.other_axes:
            at &= self.table.columns[axis] == index.get(axis, -1)
        return at

    def place_of(self, row: int) -> dict[str, float]:
        """Where to look. The centroid of a curved site may lie off it, but its smallest gap cannot."""
        columns = self.table.columns
        if "closest_x_um" in columns:
            return {axis: float(columns[f"closest_{axis}_um"][row]) for axis in self.table.part.grid.space}
        return self.table.centroid_of(row)
