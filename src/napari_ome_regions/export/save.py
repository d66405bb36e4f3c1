"""Saving a region, so that it reopens where it came from."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_ome_regions.arrays.jobs import Job, Progress
from napari_ome_regions.arrays.unchanged import sources_unchanged
from napari_ome_regions.errors import TargetError
from napari_ome_regions.export.funlib import check_funlib, write_funlib
from napari_ome_regions.export.ome_tiff import check_ome_tiff, write_ome_tiff
from napari_ome_regions.export.ome_zarr import check_ome_zarr, write_ome_zarr
from napari_ome_regions.export.parts import upright
from napari_ome_regions.export.seal import is_sealed, seal
from napari_ome_regions.export.target import check_target, source_paths, staged
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.plan import CropPlan
from napari_ome_regions.storage.loop import Cancel

Write = Callable[[Path, Sequence[Pyramid], Job], list[str]]

FORMATS: dict[str, tuple[Callable[[Sequence[Pyramid]], list[str]], Write]] = {
    "ome-zarr": (check_ome_zarr, functools.partial(write_ome_zarr, version="0.5")),
    "ome-zarr-0.4": (check_ome_zarr, functools.partial(write_ome_zarr, version="0.4")),
    "ome-tiff": (check_ome_tiff, write_ome_tiff),
    "funlib": (check_funlib, write_funlib),
}
"""Each format's check, which needs no I/O, and its writer. Both return notices."""

_OTHER_NAMES = {
    **dict.fromkeys(("0.5", "ome-zarr-0.5", "zarr"), "ome-zarr"),
    **dict.fromkeys(("tiff", "tif"), "ome-tiff"),
    "0.4": "ome-zarr-0.4",
}


@dataclass(frozen=True)
class Saved:
    path: Path
    notices: tuple[str, ...]
    """What the format changed or could not hold."""


def is_export(path: Path, cancel: Cancel | None = None) -> bool:
    """Whether `path` is an export that is unchanged, which may take reading all of it."""
    return is_sealed(path, Job(cancel=cancel or Cancel()))


def save(
    what: CropPlan | Pyramid | Sequence[Pyramid],
    target: str | os.PathLike[str],
    *,
    format: str | None = None,
    overwrite: bool = False,
    allow_empty: bool = False,
    dry_run: bool = False,
    scheduler: Any = None,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
) -> Saved:
    """Write a plan's region, a pyramid, or an image followed by its labels.

    The format is OME-Zarr 0.5, or OME-TIFF for a `.tif` target. `dry_run` makes every check and writes nothing.
    An image of which nothing at all is stored in the region is saved only with `allow_empty`.
    """
    given = what.parts if isinstance(what, CropPlan) else [what] if isinstance(what, Pyramid) else what
    parts = [upright(part) for part in given]
    if not parts or any(not part.is_labels for part in parts[1:]):
        raise TargetError("Give one image or label pyramid, and after it only labels.")
    format = format_for(target, format)
    check, write = FORMATS[format]
    notices = check(parts)
    job = Job(progress, cancel or Cancel(), scheduler, total=0, allow_empty=allow_empty)
    is_unchanged = functools.partial(is_export, cancel=job.cancel)
    allowed = functools.partial(check_target, target, source_paths(parts), is_unchanged, overwrite=overwrite)
    path = allowed()
    if not dry_run:
        levels = None if format.startswith("ome-zarr") else 1  # the other formats read one level
        read = [level.voxels for part in parts for level in part.levels[:levels]]
        with staged(path, allowed, finish=functools.partial(seal, job=job)) as new, sources_unchanged(read, job.cancel):
            notices += write(new, parts, job)
    return Saved(path, tuple(notices))


def format_for(target: str | os.PathLike[str], name: str | None) -> str:
    suffix = Path(target).suffix.lower()
    if suffix in (".zip", ".ozx", ".n5"):
        raise TargetError(f"{suffix} files are read, but not written. End the name in .zarr or .ome.tif.")
    name = (name or ("tiff" if suffix in (".tif", ".tiff") else "zarr")).lower()
    if (name := _OTHER_NAMES.get(name, name)) not in FORMATS:
        raise TargetError(f"There is no format {name!r}. The formats are {', '.join(FORMATS)}.")
    return name
