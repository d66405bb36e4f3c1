"""Size and place of every id in a label volume, block by block."""

from __future__ import annotations

import functools
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.blocks import block_edges, blocks_between
from napari_ome_regions.arrays.jobs import Box, Job, Progress
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.unchanged import sources_unchanged
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.errors import RegionError
from napari_ome_regions.export.parts import upright
from napari_ome_regions.geometry.region import SPACE, Region
from napari_ome_regions.objects.table import csv_pieces, save_table
from napari_ome_regions.objects.tally import RunningTally, Tally, tally_of
from napari_ome_regions.objects.unknown import Face, Seams, faces_of, ids_beside_unknown
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import plain

_BLOCK_BYTES = 2**25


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
        return save_table(self.columns, target, self.part, job, overwrite=overwrite)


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
    with sources_unchanged([voxels], job.cancel):
        for at in np.ndindex(*grid.shape[:others]):
            volume = voxels.view(
                [*(range(i, i + 1) for i in at), *voxels.whole[others:]], range(others, len(grid.axes))
            )
            tally, beside_unknown = _survey(volume, part.legend.unknown, job)
            known = (
                tally.ids != part.legend.unknown if part.legend.unknown is not None else np.ones(len(tally.ids), bool)
            )
            unknown += int(tally.counts[~known].sum())
            place = {axis: i for axis, i, size in zip(grid.axes, at, grid.shape, strict=False) if size > 1}
            tables.append(_columns(Tally(*(column[known] for column in tally)), beside_unknown, part, place))
    return Measurements({name: np.concatenate([table[name] for table in tables]) for name in tables[0]}, part, unknown)


class _BlockSurvey(NamedTuple):
    tally: Tally
    beside_unknown: list[int]
    faces: list[Face]


def _survey(volume: Voxels, unknown: int | None, job: Job) -> tuple[Tally, set[int]]:
    """The tally of a volume, and the ids that touch unknown voxels. It advances the job by one."""
    running, seams = RunningTally(), Seams()
    beside_unknown: set[int] = set()

    def take(_: int, found: _BlockSurvey) -> None:
        running.add(found.tally)
        beside_unknown.update(found.beside_unknown)
        for face in found.faces:
            seams.add(face)

    boxes = list(blocks_between(block_edges(volume, _BLOCK_BYTES)))
    job.feed(functools.partial(_survey_block, volume, unknown), boxes, 1, take)
    if unknown is not None:
        doubtful = sorted(seams.doubtful, key=lambda seam: [span.start for span in seam])
        job.feed(
            functools.partial(_survey_seam, volume, unknown), doubtful, 0, lambda _, ids: beside_unknown.update(ids)
        )
    return running.total(), beside_unknown


def _survey_block(volume: Voxels, unknown: int | None, box: Box, options: ReadOptions) -> _BlockSurvey:
    block = np.ascontiguousarray(volume.read(box, options))
    if unknown is None:
        return _BlockSurvey(tally_of(block, box), [], [])
    return _BlockSurvey(
        tally_of(block, box), ids_beside_unknown(block, unknown), faces_of(block, box, volume.shape, unknown)
    )


def _survey_seam(volume: Voxels, unknown: int, seam: Box, options: ReadOptions) -> list[int]:
    return ids_beside_unknown(volume.read(seam, options), unknown)


def _columns(tally: Tally, beside_unknown: set[int], part: Pyramid, place: dict[str, int]) -> dict[str, NDArray[Any]]:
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
    at_edge = ((tally.lows == 0) | (tally.highs == np.subtract(grid.shape, 1))).any(axis=1)
    columns["touches_edge"] = at_edge | np.isin(tally.ids, np.array(list(beside_unknown), tally.ids.dtype))
    columns["level"] = np.full(len(tally.ids), part.levels[0].name, object)
    return columns
