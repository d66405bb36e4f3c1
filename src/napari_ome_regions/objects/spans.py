"""Many short spans of indexes, handled without a loop."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def expanded(starts: NDArray[Any], stops: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each index in each span, in order: the number of its span, and the index."""
    lengths = stops - starts
    numbers = np.repeat(np.arange(len(starts)), lengths)
    return numbers, np.arange(len(numbers)) + (stops - np.cumsum(lengths))[numbers]


def group_starts(*columns: NDArray[Any]) -> NDArray[np.intp]:
    """Where each stretch of rows begins that are equal in all columns."""
    begins = np.zeros(len(columns[0]), bool)
    begins[:1] = True
    for column in columns:
        begins[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(begins)
