"""Tables of places, and which file a table may replace."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from napari_ome_regions.arrays.jobs import Job, Progress
from napari_ome_regions.export.csv_text import Columns as Columns
from napari_ome_regions.export.csv_text import csv_pieces as csv_pieces
from napari_ome_regions.export.cutouts.plan import FACTS, Cutout, name_for
from napari_ome_regions.export.receipts import has_receipt, keep_receipt
from napari_ome_regions.export.target import check_target, source_paths, staged
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel

Sources = Pyramid | Sequence[Pyramid]
"""What a table was made from, and so may not be written into."""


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

    def cutouts(self, rows: Iterable[int] | None = None) -> list[Cutout]:
        """The boxes of these rows, or of all, for `plan_cutouts`. They are named as those from the table's CSV."""
        cutouts = []
        for row in range(len(self)) if rows is None else rows:
            facts = {name: str(self.columns[name][row]) for name in FACTS if name in self.columns}
            cutouts.append(Cutout(name_for(facts, row + 1), self.region_of(row), facts))
        return cutouts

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
