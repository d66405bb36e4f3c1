"""Which rows of a table are shown, in which order, and which are selected."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from psygnal import Signal

from napari_ome_regions.viewer.tables.columns import Column

Limits = tuple[float | None, float | None]


class Rows:
    """In arrays, which are replaced and never changed. Qt's selections and proxies are too slow for a million rows."""

    reordered = Signal()
    """`shown` has changed."""
    filtered = Signal()
    selection_changed = Signal()

    def __init__(self, columns: dict[str, Column]) -> None:
        self.columns = columns
        self.key = next(iter(columns.values()))
        """The column that holds each row's value in the labels."""
        self.count = len(self.key.values)
        self.limits: dict[str, Limits] = {}
        self.sorted_by = self.key.key, False
        """A column, and whether it descends."""
        self._order = self.shown = np.arange(self.count)
        self.passes = np.ones(self.count, bool)
        self.is_selected = np.zeros(self.count, bool)
        self.current: int | None = None
        """The selected row that was chosen last."""

    @property
    def selected(self) -> NDArray[np.intp]:
        """In the order in which they are shown."""
        return self.shown[self.is_selected[self.shown]]

    def set_order(self, order: NDArray[np.intp], key: str, *, descending: bool) -> None:
        self._order, self.sorted_by = order, (key, descending)
        self.shown = order[self.passes[order]] if self.limits else order
        self.reordered.emit()

    def set_limits(self, limits: dict[str, Limits]) -> None:
        """Both ends count as inside. A row that no longer passes is no longer selected."""
        self.limits = {key: pair for key, pair in limits.items() if pair != (None, None)}
        self.passes = self.within(self.limits)
        self.shown = self._order[self.passes[self._order]]
        self.reordered.emit()
        self.select(self.is_selected & self.passes, self.current)
        self.filtered.emit()

    def within(self, limits: dict[str, Limits]) -> NDArray[np.bool_]:
        inside = np.ones(self.count, bool)
        for key, (low, high) in limits.items():
            numbers = self.columns[key].numbers
            if low is not None:
                inside &= numbers >= low
            if high is not None:
                inside &= numbers <= high
        return inside

    def select(self, rows: Any, current: int | None = None, *, add: bool = False) -> None:
        """`rows` are numbers or a mask."""
        chosen = self.is_selected.copy() if add else np.zeros(self.count, bool)
        chosen[rows] = True
        self.is_selected = chosen
        self.current = current if current is not None and chosen[current] else None
        self.selection_changed.emit()

    def toggle(self, row: int) -> None:
        chosen = self.is_selected.copy()
        chosen[row] = not chosen[row]
        self.select(chosen, row)

    def describe(self) -> str:
        """`12 of 36 rows (volume ≥ 0.1), 2 selected`"""
        rules = [
            f"{self.columns[key].name} {sign} {self.limit_text(key, end)}"
            for key, pair in self.limits.items()
            for sign, end in zip("≥≤", pair, strict=True)
            if end is not None
        ]
        count = f"{self.count:,} {'row' if self.count == 1 else 'rows'}"
        count = f"{len(self.shown):,} of {count} ({', '.join(rules)})" if rules else count
        return f"{count}, {selected:,} selected" if (selected := np.count_nonzero(self.is_selected)) else count

    def limit_text(self, key: str, end: float | None) -> str:
        column = self.columns[key]
        return "" if end is None else column.text_of(end) if column.texts else str(end)
