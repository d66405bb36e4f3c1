"""Saving the cut-outs of a plan that are not there yet."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari_ome_regions.arrays.jobs import Job, Progress
from napari_ome_regions.arrays.unchanged import sources_unchanged
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.errors import (
    CancelledError,
    CorruptDataError,
    NothingStoredError,
    OmeRegionsError,
    ReadError,
    TargetError,
    TargetExistsError,
)
from napari_ome_regions.export.cutouts.plan import CutoutPlan
from napari_ome_regions.export.cutouts.records import INDEX, Record, Records, request_digest, seal_digest
from napari_ome_regions.export.cutouts.sharing import fetched, nearby_order
from napari_ome_regions.export.parts import upright
from napari_ome_regions.export.save import FORMATS, format_for, is_export
from napari_ome_regions.export.seal import seal
from napari_ome_regions.export.stages import stage_of
from napari_ome_regions.export.target import check_target, source_paths, staged
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import plain

_FAILURES_IN_A_ROW = 3
"""After so many, the fault is taken to lie with the server or the disk, and not with a cut-out."""


@dataclass(frozen=True)
class SavedCutouts:
    path: Path
    written: tuple[Path, ...]
    kept: tuple[Path, ...]
    """Those that an earlier run had finished."""
    notices: tuple[str, ...]

    @property
    def index(self) -> Path:
        return self.path / INDEX

    def __str__(self) -> str:
        kept = f" {len(self.kept):,} {'was' if len(self.kept) == 1 else 'were'} there already." if self.kept else ""
        count = len(self.written)
        return f"Wrote {count:,} {'cut-out' if count == 1 else 'cut-outs'} to {plain(self.path)}.{kept}"


@dataclass(frozen=True)
class _Item:
    path: Path
    parts: list[Pyramid]
    row: dict[str, Any]
    size: int


def save_cutouts(
    plan: CutoutPlan,
    folder: str | os.PathLike[str],
    *,
    format: str | None = None,
    overwrite: bool = False,
    allow_empty: bool = False,
    dry_run: bool = False,
    scheduler: Any = None,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
) -> SavedCutouts:
    """Write an export for each cut-out into `folder`, and `index.csv`. Those that are finished are kept.

    One that fails does not stop the others; the error is raised at the end. `overwrite` replaces unchanged exports
    that hold something else under the same names. `dry_run` makes every check and writes nothing.
    """
    format = format_for("", format)
    path = check_target(folder, [], Path.exists, overwrite=True)
    if path.is_file():
        raise TargetError(f"{path} is a file. Give a folder for the cut-outs.")
    items = _items(plan, path, ".ome.tif" if format == "ome-tiff" else ".zarr")
    job = Job(progress, cancel or Cancel(), scheduler, sum(item.size for item in items), allow_empty)
    run = _Run(path, items, format, job, overwrite=overwrite)
    missing = run.missing()
    if not dry_run:
        try:
            run.write(missing)
        except BaseException:
            with contextlib.suppress(OmeRegionsError):  # the first error is the one to tell
                run.write_index()
            raise
        run.write_index()
    written = {item.path for item in missing}
    return SavedCutouts(
        path,
        tuple(item.path for item in items if item.path in written),
        tuple(item.path for item in items if item.path not in written),
        tuple(dict.fromkeys(run.notices)),
    )


def _items(plan: CutoutPlan, folder: Path, ending: str) -> list[_Item]:
    items = []
    for cutout, stem, crop in zip(plan.cutouts, plan.stems, plan.plans, strict=True):
        if any(not part.is_labels for part in crop.parts[1:]):
            raise TargetError("Give one image or label pyramid, and after it only labels.")
        row: dict[str, Any] = {"file": stem + ending, **cutout.facts}
        for side, name in enumerate(("min", "max")):
            row |= {f"{name}_{axis}_um": span[side] for axis, span in crop.covered.spans.items()}
        row |= {"clipped": any(map(any, crop.clipped.values())), "level": crop.parts[0].levels[0].name}
        row["source"] = crop.source.source
        items.append(_Item(folder / (stem + ending), [upright(part) for part in crop.parts], row, crop.memory_bytes))
    return items


class _Run:
    def __init__(self, folder: Path, items: Sequence[_Item], format: str, job: Job, *, overwrite: bool) -> None:
        self._items, self._format, self._job, self._overwrite = items, format, job, overwrite
        self._check, self._write = FORMATS[format]
        self._records = Records(folder)
        self._sources = source_paths({part.source: part for item in items for part in item.parts}.values())
        self._written = 0
        self._kept: dict[str, Record] = {}
        """The new records of finished cut-outs whose rows now say something else."""
        self.notices: list[str] = []

    def missing(self) -> list[_Item]:
        """The cut-outs to write. If one of them may not be, it raises before any is."""
        self._records.check_index(self._sources, overwrite=self._overwrite)
        missing = []
        for item in self._items:
            self._job.cancel.check()
            self.notices += self._check(item.parts)
            record = self._records.of(item.path.name)
            if record and record.request == self._request(item) and is_export(item.path, self._job.cancel):
                if record.row != item.row:
                    self._kept[item.path.name] = replace(record, row=item.row)
                self._job.advance(item.size)
            else:
                self._allowed(item, self._may_replace(item))
                missing.append(item)
        return missing

    def _may_replace(self, item: _Item) -> bool:
        record = self._records.of(item.path.name)
        return self._overwrite or (record is not None and not record.request)

    def _allowed(self, item: _Item, overwrite: bool) -> Path:
        is_unchanged = functools.partial(is_export, cancel=self._job.cancel)
        path = check_target(item.path, self._sources, is_unchanged, overwrite=True)
        if path.exists() and not overwrite:
            raise TargetExistsError(
                f"{path} exists, but was cut from other voxels or in another way. "
                "Choose another folder, or overwrite it."
            )
        return path

    def _request(self, item: _Item) -> str:
        return request_digest(item.parts, self._format, Job(None, self._job.cancel, self._job.scheduler))

    def _reads(self, item: _Item) -> list[Voxels]:
        levels = None if self._format.startswith("ome-zarr") else 1  # the other formats read one level
        return [level.voxels for part in item.parts for level in part.levels[:levels]]

    def write(self, items: Sequence[_Item]) -> None:
        items = [items[number] for number in nearby_order([item.parts[0].region for item in items])]
        reads = [self._reads(item) for item in items]
        is_done = False
        try:
            # Once for all, as it asks for a sample of each array twice.
            with sources_unchanged((voxels for read in reads for voxels in read), self._job.cancel):
                failures = self._write_each(items, reads if self._job.scheduler is None else [[]] * len(items))
                if failures:
                    raise self._failure(failures, items)
                is_done = True
        except ReadError:
            for item in items if is_done else ():  # they may mix old and new voxels
                if record := self._records.of(item.path.name):
                    self._records.keep(item.path.name, replace(record, request=""))
            raise

    def _write_each(self, items: Sequence[_Item], reads: Sequence[Sequence[Voxels]]) -> dict[str, OmeRegionsError]:
        failures, in_a_row = {}, 0
        with contextlib.closing(fetched(reads, self._job.cancel)) as numbers:
            for number in numbers:
                try:
                    self._write_one(items[number])
                    in_a_row = 0
                    self._written += 1
                except CancelledError:
                    raise
                except OmeRegionsError as error:
                    failures[items[number].path.name] = error
                    in_a_row += not isinstance(error, NothingStoredError | CorruptDataError)
                    if in_a_row == _FAILURES_IN_A_ROW:
                        break
        return failures

    def _failure(self, failures: dict[str, OmeRegionsError], items: Sequence[_Item]) -> OmeRegionsError:
        name, error = next(iter(failures.items()))
        left = len(items) - self._written
        return type(error)(
            f"{left:,} of {len(self._items):,} cut-outs {'is' if left == 1 else 'are'} missing, and running it again "
            f"does only those. {name}: {error}"
        )

    def _write_one(self, item: _Item) -> None:
        def finish(new: Path) -> None:
            seal(new, job)
            # Before the export takes its place, so that none is ever there without a record.
            self._records.keep(item.path.name, Record(request, seal_digest(new), item.row))

        request, whole, advance = self._request(item), self._job, stage_of(self._job, item.size)
        job = Job(lambda share: advance(0.99 * share), whole.cancel, whole.scheduler, 0, whole.allow_empty)
        allowed = functools.partial(self._allowed, item, self._may_replace(item))
        with staged(allowed(), allowed, finish=finish) as new:
            self.notices += self._write(new, item.parts, job)
        advance(1)

    def write_index(self) -> None:
        for name, record in self._kept.items():
            self._records.keep(name, record)
        self._records.write_index(self._sources, overwrite=self._overwrite)
