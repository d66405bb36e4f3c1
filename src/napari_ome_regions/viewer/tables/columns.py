"""The columns of a table as people read them."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.objects.table import Columns
from napari_ome_regions.text import plain

CUT_OFF = "touches_edge"

_UNITS = {"um": "µm", "um2": "µm²", "um3": "µm³"}
_NAMES = {CUT_OFF: "cut off", "id_a": "first id", "id_b": "second id"}
_ORDER = (
    *("id", "site", CUT_OFF, "class", "t", "c", "id_a", "id_b", "gap_um", "volume_um3", "area_um2", "length_um"),
    *("surface_um2", "perimeter_um", "sphericity", "circularity", "share_in_mask", "mean_intensity"),
)
"""What is asked for most comes first, where a narrow dock shows it."""
_POSITIONS = ("centroid_", "closest_", "min_", "max_")


@dataclass(frozen=True, eq=False)
class Column:
    key: str
    values: NDArray[Any]
    numbers: NDArray[Any]
    """The values, or for text their places in `texts`."""
    texts: tuple[str, ...] = ()
    """In alphabetical order."""

    @classmethod
    def of(cls, key: str, values: NDArray[Any]) -> Column:
        if values.dtype.kind == "b":
            return cls(key, values, values.view(np.uint8), ("no", "yes"))
        if values.dtype.kind in "iuf":
            return cls(key, values, values)
        cells = values.tolist()
        texts = sorted(set(cells), key=lambda text: text or "")
        places = {text: place for place, text in enumerate(texts)}
        numbers = np.fromiter(map(places.__getitem__, cells), np.int32, len(cells))
        return cls(key, values, numbers, tuple(plain(text or "") for text in texts))

    @property
    def unit(self) -> str:
        return _UNITS.get(self.key.rpartition("_")[2], "")

    @property
    def name(self) -> str:
        return _NAMES.get(self.key) or plain(re.sub("_um[23]?$", "", self.key).replace("_", " "))

    @property
    def title(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def is_position(self) -> bool:
        return self.key.startswith(_POSITIONS)

    @property
    def is_empty(self) -> bool:
        if self.values.dtype.kind == "f":
            return bool(np.isnan(self.values).all())
        return not self.values.any() if self.key == CUT_OFF else self.values.dtype.kind == "O" and not any(self.texts)

    def text_of(self, number: Any) -> str:
        """Of one of `numbers`."""
        if self.texts:
            return self.texts[int(number)]
        if self.numbers.dtype.kind != "f":
            return str(int(number))
        return "" if math.isnan(number) else f"{number:.{6 if self.is_position else 4}g}"

    def cell(self, row: int) -> str:
        return self.text_of(self.numbers[row])

    def parse(self, text: str) -> float | None:
        """A limit for `numbers`, or None for no text. Whole numbers stay exact. Raises ValueError."""
        if not (text := text.strip()):
            return None
        if self.texts:
            return self.texts.index(text)
        if re.fullmatch(r"[-+]?\d{1,30}", text):
            return int(text)
        # "1,5" is a decimal comma, but "1,500" may be either.
        if math.isnan(number := float(text if re.search(r"[1-9]\d*,\d{3}$", text) else text.replace(",", "."))):
            raise ValueError(text)
        return number

    def order(self, *, descending: bool) -> NDArray[np.intp]:
        """The rows, with those that have no value last."""
        numbers = self.numbers
        if descending:
            numbers = -numbers if numbers.dtype.kind == "f" else ~numbers
        return np.argsort(numbers, kind="stable")


def columns_to_show(columns: Columns) -> dict[str, Column]:
    """Without those that are empty, or the level, which is the same in all rows. For a background task."""
    made = [Column.of(key, values) for key, values in columns.items() if key != "level"]
    made.sort(key=lambda column: (column.is_position, _ORDER.index(column.key) if column.key in _ORDER else math.inf))
    return {column.key: column for column in made if column is made[0] or not column.is_empty}
