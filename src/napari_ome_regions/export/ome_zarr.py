"""An image pyramid and its labels as one OME-Zarr."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from napari_ome_regions.arrays.derived import Halved
from napari_ome_regions.arrays.jobs import Job
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.errors import TargetError
from napari_ome_regions.export.arrays import ZarrFormat, write_array, write_group
from napari_ome_regions.export.copying import read_shared_once
from napari_ome_regions.export.parts import check_stored, meaning, provenance
from napari_ome_regions.export.target import folder_names
from napari_ome_regions.formats import writing
from napari_ome_regions.formats.fields import OWN_KEY
from napari_ome_regions.geometry.grid import Grid
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.pairing import unknown_value

_SMALLEST_SIDE = 256


def _halving_axes(grid: Grid) -> list[int]:
    """The space axes that a coarser level halves: not one whose voxels are already much the longest."""
    sizes = {i: abs(grid.scale[i]) for i in grid.space.values() if grid.shape[i] > 1}
    return [i for i, size in sizes.items() if size < 1.9 * min(sizes.values())]


def _halved(grid: Grid) -> Grid:
    return grid.halved(_halving_axes(grid))


def coarser_grids(grid: Grid, side: int = _SMALLEST_SIDE) -> list[Grid]:
    """The levels to make below `grid`, until one is at most `side` voxels long."""
    grids = [grid]
    while max(grids[-1].space_shape) > side:
        grids.append(_halved(grids[-1]))
    return grids[1:]


def _level_counts(image: Pyramid) -> tuple[int, int]:
    """How many of the source's levels are copied, and how many levels there are with those made from the last."""
    grids = [image.grid]
    for level in image.levels[1:]:
        if math.prod(level.shape) >= math.prod(grids[-1].shape):
            break
        grids.append(level.grid)
    copied = len(grids)
    return copied, copied + len(coarser_grids(grids[-1], _SMALLEST_SIDE * (1 if copied == 1 else 2)))


def check_ome_zarr(parts: Sequence[Pyramid]) -> list[str]:
    for part in parts:
        if len(others := [axis.name for axis in part.axes if axis.kind in ("channel", "other")]) > 1:
            raise TargetError(f"OME-Zarr has room for one channel axis, but {part.name} has {', '.join(others)}.")
    turned = "OME-Zarr 0.4 and 0.5 cannot hold a rotation: it is kept for this plugin, and other readers ignore it."
    return [turned] if any(part.affine for part in parts) else []


def write_ome_zarr(path: Path, parts: Sequence[Pyramid], job: Job, version: str) -> list[str]:
    zarr_format: ZarrFormat = 2 if version == "0.4" else 3
    copied, count = _level_counts(parts[0])
    job.total += sum(level.voxels.nbytes for part in parts for level in part.levels[:copied])
    job.total += sum(part.levels[:copied][-1].voxels.nbytes / 7 for part in parts if count > copied)
    folders = [f"labels/{name}" for name in folder_names(part.name for part in parts[1:])]
    notices = []
    for part, folder in zip(parts, ["", *folders], strict=True):
        grids = [level.grid for level in part.levels[:copied]]
        while len(grids) < count:
            grids.append(_halved(grids[-1]))
        names = [f"s{number}" for number in range(count)]
        content: dict[str, Any] = {
            "multiscales": [writing.multiscale(part.name, part.axes, dict(zip(names, grids, strict=True)))]
        }
        if part.is_labels:
            content["image-label"] = writing.image_label(part.legend, has_image=bool(folder))
        elif part.channels:
            content["omero"] = writing.omero(part.channels, part.dtype)
        own = provenance(part) | meaning(part)
        write_group(path / folder, writing.versioned(content, version) | {OWN_KEY: own}, zarr_format)
        if folders and not folder:
            listed = {"labels": [name.removeprefix("labels/") for name in folders]}
            write_group(path / "labels", writing.versioned(listed, version), zarr_format)

        notices += _write_levels(path / folder, part, copied, dict(zip(names, grids, strict=True)), zarr_format, job)
    return notices


def _write_levels(
    path: Path, part: Pyramid, copied: int, grids: dict[str, Grid], zarr_format: ZarrFormat, job: Job
) -> list[str]:
    """Copy at most `copied` levels, and make the others from the last of those as it was written."""
    unknown, names = unknown_value(part), list(grids)

    def write(name: str, source: Voxels) -> tuple[Voxels, bool]:
        return write_array(path / name, source, part.grid.axes, zarr_format, job, fill=unknown or 0)

    with tempfile.TemporaryDirectory(dir=path) as scratch:
        sources = [level.voxels for level in part.levels[:copied]]
        if part.is_labels:
            sources = read_shared_once(sources, job, Path(scratch))
        written, found = write(names[0], sources[0])
        notices = check_stored(part, found, job)
        for name, source in zip(names[1:], sources[1:], strict=False):
            written, _ = write(name, source)
        last, made = grids[names[len(sources) - 1]], names[len(sources) :]
        if part.is_labels:
            # Each from the same level: halving one after another would drift from a voxel's centre to its corner.
            reach = 2 ** len(made) if unknown is None else 0
            views = [written.view(last.indexes_for(grids[name], reach=reach), outside=unknown or 0) for name in made]
            for name, source in zip(made, read_shared_once(views, job, Path(scratch)), strict=True):
                write(name, source)
        else:
            for name in made:
                written, _ = write(name, Halved(written, _halving_axes(last)))
                last = grids[name]
    return notices
