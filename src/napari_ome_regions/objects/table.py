"""Tables of places, their columns as CSV, and which file a table may replace."""

from __future__ import annotations

import csv
import functools
import hashlib
import io
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.jobs import Job, Progress
from napari_ome_regions.export.receipts import has_receipt, keep_receipt
from napari_ome_regions.export.target import check_target, source_paths, staged
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import plain

Columns = Mapping[str, NDArray[Any]]
Sources = Pyramid | Sequence[Pyramid]
"""What a table was made from, and so may not be written into."""

_ROWS_AT_ONCE = 256
"""About a millisecond's work, for which no other Python thread can run."""


@dataclass(frozen=True, repr=False)
class Table:
    """Rows that each have a place, in µm. `columns` goes straight into `pandas.DataFrame`."""

    columns: dict[str, NDArray[Any]]
    part: Pyramid
    """What was measured: its first level."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def level(self) -> str:
        return self.part.levels[0].name

    @property
    def sources(self) -> Sequence[Pyramid]:
        """All that was read."""
        return (self.part,)

    def rows(self) -> list[dict[str, Any]]:
        values = zip(*(column.tolist() for column in self.columns.values()), strict=True)
        return [dict(zip(self.columns, row, strict=True)) for row in values]

    def region_of(self, row: int) -> Region:
        spans = {a: (self.columns[f"min_{a}_um"][row], self.columns[f"max_{a}_um"][row]) for a in self.part.grid.space}
        return Region(**spans)

    def centroid_of(self, row: int) -> dict[str, float]:
        return {axis: float(self.columns[f"centroid_{axis}_um"][row]) for axis in self.part.grid.space}

    def to_csv(self) -> str:
        return "".join(csv_pieces(self.columns, Job()))

    def save_csv(
        self,
        target: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        progress: Progress | None = None,
        cancel: Cancel | None = None,
    ) -> Path:
        """An earlier table that is unchanged is replaced; any other file only with `overwrite`."""
        job = Job(progress, cancel or Cancel(), total=len(self))
        return save_table(self.columns, target, self.sources, job, overwrite=overwrite)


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


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_table_target(target: str | os.PathLike[str], read: Sources, *, overwrite: bool) -> Path:
    """A CSV has no place for a checksum, so a table is known to be unchanged by the receipt that was kept of it."""
    path = Path(target).expanduser()
    overwrite = overwrite or (os.path.isfile(path) and os.access(path, os.R_OK) and has_receipt(_digest(path)))
    return check_target(
        target, source_paths([read] if isinstance(read, Pyramid) else read), Path.is_file, overwrite=overwrite
    )


def save_table(columns: Columns, target: str | os.PathLike[str], read: Sources, job: Job, *, overwrite: bool) -> Path:
    allowed = functools.partial(check_table_target, target, read, overwrite=overwrite)
    path = allowed()
    with (
        staged(path, allowed, finish=lambda new: keep_receipt(_digest(new))) as new,
        new.open("w", encoding="utf-8") as file,
    ):
        file.writelines(csv_pieces(columns, job))
    return path
