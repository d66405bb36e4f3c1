"""Size and place of every id in a label volume, block by block."""

from __future__ import annotations

import csv
import functools
import io
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.blocks import block_edges, blocks_between
from napari_ome_regions.arrays.jobs import Box, Job, Progress
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.errors import RegionError
from napari_ome_regions.export.parts import upright
from napari_ome_regions.export.target import check_target, source_paths, staged
from napari_ome_regions.geometry.region import SPACE, Region
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import plain

_BLOCK_BYTES = 2**25
_RUNS_AT_ONCE = 2**21


class _Tally(NamedTuple):
    """One row per id, or per piece of one. The last three have a column for each axis, in voxels."""

    ids: NDArray[Any]
    counts: NDArray[np.int64]
    sums: NDArray[np.int64]
    lows: NDArray[np.int64]
    highs: NDArray[np.int64]


def _merge(pieces: Sequence[_Tally]) -> _Tally:
    ids, counts, sums, lows, highs = (np.concatenate(column) for column in zip(*pieces, strict=True))
    order = np.argsort(ids, kind="stable")
    ids = ids[order]
    starts = np.flatnonzero(np.concatenate([[True], ids[1:] != ids[:-1]])[: len(ids)])
    return _Tally(
        ids[starts],
        np.add.reduceat(counts[order], starts),
        np.add.reduceat(sums[order], starts),
        np.minimum.reduceat(lows[order], starts),
        np.maximum.reduceat(highs[order], starts),
    )


def _tally(voxels: Voxels, box: Box, options: ReadOptions) -> _Tally:
    """Labels come in long runs along x, so runs are counted rather than voxels."""
    block = np.ascontiguousarray(voxels.read(box, options))
    flat = block.reshape(-1)
    begins = np.empty(flat.size + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=begins[1:-1])
    begins[:: block.shape[-1]] = True
    edges = np.flatnonzero(begins)
    pieces = []
    for at in range(0, len(edges) - 1, _RUNS_AT_ONCE // 8):
        some = edges[at : at + _RUNS_AT_ONCE // 8 + 1]
        kept = flat[some[:-1]] != 0
        starts, lengths = some[:-1][kept], np.diff(some)[kept]
        lows = np.stack(np.unravel_index(starts, block.shape), axis=1) + [span.start for span in box]
        highs, sums = lows.copy(), lows * lengths[:, None]
        highs[:, -1] += lengths - 1
        sums[:, -1] += lengths * (lengths - 1) // 2
        pieces.append(_merge([_Tally(flat[starts], lengths, sums, lows, highs)]))
    return _merge(pieces)


@dataclass(frozen=True, repr=False)
class Measurements:
    """A table with one row per id, in µm. `columns` goes straight into `pandas.DataFrame`."""

    columns: dict[str, NDArray[Any]]
    part: Pyramid
    """What was measured: its first level."""
    unknown_voxels: int

    def __len__(self) -> int:
        return len(self.columns["id"])

    @property
    def level(self) -> str:
        return self.part.levels[0].name

    def rows(self) -> list[dict[str, Any]]:
        values = zip(*(column.tolist() for column in self.columns.values()), strict=True)
        return [dict(zip(self.columns, row, strict=True)) for row in values]

    def region_of(self, row: int) -> Region:
        spans = {a: (self.columns[f"min_{a}_um"][row], self.columns[f"max_{a}_um"][row]) for a in self.part.grid.space}
        return Region(**spans)

    def centroid_of(self, row: int) -> dict[str, float]:
        return {axis: float(self.columns[f"centroid_{axis}_um"][row]) for axis in self.part.grid.space}

    def __str__(self) -> str:
        return (
            f"{len(self)} {'id' if len(self) == 1 else 'ids'} in {plain(self.part.name)} at level {plain(self.level)} "
            f"({self.part.describe_voxel()}); {self.unknown_voxels} unknown voxels left out."
        )

    def __repr__(self) -> str:
        return f"<Measurements: {self}>"

    def to_csv(self) -> str:
        out = io.StringIO()
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(map(_cell, self.columns))
        writer.writerows(map(_cell, row.values()) for row in self.rows())
        return out.getvalue()

    def save_csv(self, target: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """An earlier table is replaced; any other file only with `overwrite`."""
        allowed = functools.partial(check_table_target, target, self.part, overwrite=overwrite)
        with staged(path := allowed(), allowed) as new:
            new.write_text(self.to_csv(), encoding="utf-8")
        return path


def check_table_target(target: str | os.PathLike[str], labels: Pyramid, *, overwrite: bool) -> Path:
    def is_table(path: Path) -> bool:
        with path.open("rb") as file:
            header = file.readline(1000).strip()
        return header.startswith(b"id,class,voxels,") and header.endswith(b",touches_edge,level")

    path = Path(target).expanduser()
    overwrite = overwrite or (path.is_file() and is_table(path))
    return check_target(target, source_paths([labels]), Path.is_file, overwrite=overwrite)


def _cell(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str):
        return "'" * plain(value).lstrip().startswith(("=", "+", "-", "@")) + plain(value)
    return f"{value:.10g}" if isinstance(value, float) else value


def measure(
    labels: Pyramid,
    region: Region | None = None,
    level: int | str = 0,
    *,
    scheduler: Any = None,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
) -> Measurements:
    """Measure the voxels that `region` touches. Each time point and channel has rows of its own."""
    if not labels.has_units:
        raise RegionError(f"{labels.name} has no voxel size, so it cannot be measured in µm. Give a voxel size first.")
    part = upright(labels.as_kind(labels.kind if labels.is_labels else "labels").crop(region, level))
    grid, voxels = part.grid, part.levels[0].voxels
    others = len(grid.axes) - len(grid.space)
    job = Job(progress, cancel or Cancel(), scheduler, total=math.prod(grid.shape[:others]))
    tables, unknown = [], 0
    for at in np.ndindex(*grid.shape[:others]):
        volume = voxels.view([*(range(i, i + 1) for i in at), *voxels.whole[others:]], range(others, len(grid.axes)))
        boxes = list(blocks_between(block_edges(volume, _BLOCK_BYTES)))
        tally = _merge(job.map(functools.partial(_tally, volume), boxes, 1))
        known = tally.ids != part.legend.unknown if part.legend.unknown is not None else np.ones(len(tally.ids), bool)
        unknown += int(tally.counts[~known].sum())
        place = {axis: i for axis, i, size in zip(grid.axes, at, grid.shape, strict=False) if size > 1}
        tables.append(_columns(_Tally(*(column[known] for column in tally)), part, place))
    return Measurements({name: np.concatenate([table[name] for table in tables]) for name in tables[0]}, part, unknown)


def _columns(tally: _Tally, part: Pyramid, place: dict[str, int]) -> dict[str, NDArray[Any]]:
    grid = part.grid.pick(list(part.grid.space))
    slots = [SPACE.index(axis) for axis in grid.axes]
    turn = np.array(part.affine)[np.ix_(slots, slots)] if part.affine else np.eye(len(slots))
    centroids = grid.centres(tally.sums / tally.counts[:, None]) @ turn.T
    middles = grid.centres((tally.lows + tally.highs) / 2) @ turn.T
    halves = (tally.highs + 1 - tally.lows) * np.array(grid.scale) / 2 @ np.abs(turn).T
    size = "volume_um3" if len(slots) == 3 else "area_um2"
    columns = {
        "id": tally.ids,
        "class": np.array([part.legend.name_of(value) for value in tally.ids.tolist()], object),
        "voxels": tally.counts,
        size: tally.counts * (math.prod(grid.scale) * abs(np.linalg.det(turn))),
        **{axis: np.full(len(tally.ids), index) for axis, index in place.items()},
    }
    for name, values in (("centroid", centroids), ("min", middles - halves), ("max", middles + halves)):
        columns |= {f"{name}_{axis}_um": values[:, n] for n, axis in enumerate(grid.axes)}
    columns["touches_edge"] = ((tally.lows == 0) | (tally.highs == np.subtract(grid.shape, 1))).any(axis=1)
    columns["level"] = np.full(len(tally.ids), part.levels[0].name, object)
    return columns
