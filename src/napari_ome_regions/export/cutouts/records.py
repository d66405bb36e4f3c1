"""What a folder of cut-outs remembers of each, so that a later run knows which are finished, and its index."""

from __future__ import annotations

import functools
import hashlib
import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_ome_regions.arrays.blocks import block_edges, blocks_between
from napari_ome_regions.arrays.jobs import Box, Job
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.export.csv_text import csv_pieces
from napari_ome_regions.export.parts import description
from napari_ome_regions.export.target import check_target, staged
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Loaded, Move, NameAxes, Replaced, TakeChannel, WithVoxelSize
from napari_ome_regions.text import natural_order

INDEX = "index.csv"
_RECORDS = ".cutouts-1"


@dataclass(frozen=True)
class Record:
    request: str
    """The digest of what was asked for. It is empty if the export has to be made again."""
    seal: str
    """The digest of the export's seal, which ties the record to that very export."""
    row: dict[str, Any]


def request_digest(parts: Sequence[Pyramid], format: str, job: Job) -> str:
    """Of all that decides what an export holds. Voxels on this machine are read for it, as they may have changed."""
    facts: list[object] = [format]
    for part in parts:
        grids = [(level.name, level.grid) for level in part.levels]
        facts += [part.name, part.kind, part.dtype.name, part.affine, part.channels, grids, _changes(part)]
        # The grids say which voxels it has. Its region may differ in the digits that a CSV drops.
        facts.append({key: value for key, value in description(part).items() if key != "region_um"})
        facts.append(_voxels_digest(part.levels[0].voxels, job) if _may_change(part) else None)
    return _digest(json.dumps(facts, sort_keys=True, default=repr).encode())


def _changes(part: Pyramid) -> list[object]:
    """The steps after which the same grid of the same source has other voxels."""
    return [step for step in part.recipe.steps if isinstance(step, Move | NameAxes | WithVoxelSize | TakeChannel)]


def _may_change(part: Pyramid) -> bool:
    is_held = part.levels[0].is_changed or any(isinstance(step, Loaded | Replaced) for step in part.recipe.steps)
    return is_held or part.address is None or part.address.is_local


def _voxels_digest(voxels: Voxels, job: Job) -> list[str]:
    return job.map(functools.partial(_block_digest, voxels), list(blocks_between(block_edges(voxels))), 0)


def _block_digest(voxels: Voxels, box: Box, options: ReadOptions) -> str:
    import google_crc32c

    return str(google_crc32c.value(voxels.read(box, options).tobytes()))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def seal_digest(path: Path) -> str:
    """Of the part of an export that holds its seal, without checking that. It is empty if there is none."""
    top = path if path.is_file() else path / "zarr.json" if (path / "zarr.json").exists() else path / ".zattrs"
    try:
        with top.open("rb") as file:
            file.seek(max(0, top.stat().st_size - 1000) if top == path else 0)
            return _digest(file.read())
    except OSError:
        return ""


class Records:
    """A small file for each export, in a hidden folder beside them."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._own = folder, folder / _RECORDS

    def of(self, name: str) -> Record | None:
        """That of the export with this name, unless something else has taken its place."""
        try:
            record = Record(**json.loads((self._own / f"{name}.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        is_whole = isinstance(record.row, dict) and record.seal
        return record if is_whole and record.seal == seal_digest(self._folder / name) else None

    def keep(self, name: str, record: Record) -> None:
        self._own.mkdir(parents=True, exist_ok=True)
        new = self._own / f"{name}.{os.getpid()}.new"
        new.write_text(json.dumps(asdict(record)), "utf-8")
        new.replace(self._own / f"{name}.json")

    def check_index(self, sources: Sequence[Path], *, overwrite: bool) -> Path:
        path = self._folder / INDEX
        is_ours = path.is_file() and self._index_mark(path).exists()
        return check_target(path, sources, Path.is_file, overwrite=overwrite or is_ours)

    def _index_mark(self, index: Path) -> Path:
        return self._own / f"{_digest(index.read_bytes())}.index"

    def write_index(self, sources: Sequence[Path], *, overwrite: bool) -> None:
        """It lists every finished cut-out in the folder, also those of earlier runs."""
        names = sorted((path.stem for path in self._own.glob("*.json")), key=natural_order)
        rows = [record.row for record in map(self.of, names) if record and record.request]
        if not rows and not (self._folder / INDEX).exists():
            return
        columns = {}
        for title in dict.fromkeys(["file", *(title for row in rows for title in row)]):
            is_length = title.endswith("_um")
            cells = [row.get(title, math.nan if is_length else "") for row in rows]
            columns[title] = np.array(cells, float if is_length else object)
        allowed = functools.partial(self.check_index, sources, overwrite=overwrite)
        with (
            staged(allowed(), allowed, finish=lambda new: self._index_mark(new).touch()) as new,
            new.open("w", encoding="utf-8") as file,
        ):
            file.writelines(csv_pieces(columns, Job()))
