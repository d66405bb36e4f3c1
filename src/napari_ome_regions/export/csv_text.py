"""Columns as CSV."""

from __future__ import annotations

import csv
import functools
import io
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.jobs import Job
from napari_ome_regions.text import plain

Columns = Mapping[str, NDArray[Any]]

_ROWS_AT_ONCE = 256
"""About a millisecond's work, for which no other Python thread can run."""


def csv_pieces(columns: Columns, job: Job) -> Iterator[str]:
    """The header, and then a few rows at a time, each of which advances the job by one."""
    yield ",".join(map(_text_cell, columns)) + "\n"
    count = len(next(iter(columns.values())))
    for start in range(0, count, _ROWS_AT_ONCE):
        job.cancel.check()
        cells = [_cells(column[start : start + _ROWS_AT_ONCE]) for column in columns.values()]
        row = ",".join("%.10g" if isinstance(column[0], float) else "%s" for column in cells) + "\n"
        yield "".join(map(row.__mod__, zip(*cells, strict=True)))
        job.advance(len(cells[0]))
        time.sleep(0)  # gives a waiting thread, such as the window's, its turn


def _cells(column: NDArray[Any]) -> list[Any]:
    values: list[Any] = column.tolist()
    if column.dtype.kind == "f" and np.isnan(column).any():  # a spreadsheet takes `nan` for text
        return ["" if math.isnan(value) else f"{value:.10g}" for value in values]
    return values if column.dtype.kind in "biuf" else list(map(_text_cell, values))


@functools.lru_cache(1024, typed=True)
def _text_cell(value: object) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = plain(value)
    if text.lstrip().startswith(("=", "+", "-", "@")):
        text = f"'{text}"
    out = io.StringIO()
    if text:  # csv puts an empty cell in quotes if it stands alone
        csv.writer(out, lineterminator="").writerow([text])
    return out.getvalue()
