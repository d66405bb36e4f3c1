"""Columns as CSV, and which file a table may replace."""

from __future__ import annotations

import csv
import functools
import hashlib
import io
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from napari_ome_regions.arrays.jobs import Job
from napari_ome_regions.export.receipts import has_receipt, keep_receipt
from napari_ome_regions.export.target import check_target, source_paths, staged
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.text import plain

Columns = Mapping[str, NDArray[Any]]

_ROWS_AT_ONCE = 256
"""About a millisecond's work, for which no other Python thread can run."""


def csv_pieces(columns: Columns, job: Job) -> Iterator[str]:
    """The header, and then a few rows at a time, each of which advances the job by one."""
    yield ",".join(map(_text_cell, columns)) + "\n"
    row = ",".join("%.10g" if column.dtype.kind == "f" else "%s" for column in columns.values()) + "\n"
    count = len(next(iter(columns.values())))
    for start in range(0, count, _ROWS_AT_ONCE):
        job.cancel.check()
        cells = [_cells(column[start : start + _ROWS_AT_ONCE]) for column in columns.values()]
        yield "".join(map(row.__mod__, zip(*cells, strict=True)))
        job.advance(len(cells[0]))
        time.sleep(0)  # gives a waiting thread, such as the window's, its turn


def _cells(column: NDArray[Any]) -> list[Any]:
    values: list[Any] = column.tolist()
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


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_table_target(target: str | os.PathLike[str], labels: Pyramid, *, overwrite: bool) -> Path:
    """A CSV has no place for a checksum, so a table is known to be unchanged by the receipt that was kept of it."""
    path = Path(target).expanduser()
    overwrite = overwrite or (os.path.isfile(path) and os.access(path, os.R_OK) and has_receipt(_digest(path)))
    return check_target(target, source_paths([labels]), Path.is_file, overwrite=overwrite)


def save_table(columns: Columns, target: str | os.PathLike[str], labels: Pyramid, job: Job, *, overwrite: bool) -> Path:
    allowed = functools.partial(check_table_target, target, labels, overwrite=overwrite)
    path = allowed()
    with (
        staged(path, allowed, finish=lambda new: keep_receipt(_digest(new))) as new,
        new.open("w", encoding="utf-8") as file,
    ):
        file.writelines(csv_pieces(columns, job))
    return path
