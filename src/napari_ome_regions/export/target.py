"""Where an export may go, and getting it there whole or not at all."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from napari_ome_regions.arrays.interrupts import despite_interrupts, unwinding_on_signals
from napari_ome_regions.catalog.tree import CONTAINER_SUFFIX, DOCUMENTS
from napari_ome_regions.errors import OmeRegionsError, TargetError, TargetExistsError
from napari_ome_regions.export.scratch import Scratch, clear_leftovers
from napari_ome_regions.export.seal import is_litter, seal
from napari_ome_regions.pyramids.pyramid import Pyramid

_RESERVED = re.compile(r"zarr\.json|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def folder_names(names: Iterable[str]) -> list[str]:
    """A safe and distinct folder for each stored name, which therefore cannot steer where anything is written."""
    taken: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^A-Za-z0-9._-]+", "_", name)[:80].strip("._-") or "labels"
        stem = f"labels_{stem}" if _RESERVED.fullmatch(stem) else stem
        options = (stem if n == 1 else f"{stem}_{n}" for n in range(1, len(taken) + 2))
        folder = next(option for option in options if option.casefold() not in taken)
        taken[folder.casefold()] = folder
    return list(taken.values())


def source_paths(pyramids: Iterable[Pyramid]) -> list[Path]:
    """The local files and whole containers that pyramids were read from."""
    found = set()
    for pyramid in pyramids:
        boxes = [box for level in pyramid.levels for box in level.voxels.touched(level.voxels.whole)]
        for address in (pyramid.address, *(box.source.address for box in boxes)):
            if address and address.is_local:
                found |= {Path(str(address)), Path(str(address)).resolve()}
    return [_container_of(path).resolve() for path in found]


def _container_of(path: Path) -> Path:
    top = next((folder for folder in (path, *path.parents) if CONTAINER_SUFFIX.search(folder.name)), path)
    while top != top.parent and any((top.parent / name).exists() for name in DOCUMENTS):
        top = top.parent
    return top


def check_target(
    target: str | os.PathLike[str], sources: Sequence[Path], is_ours: Callable[[Path], bool], *, overwrite: bool
) -> Path:
    """The real path of `target`, if it may be written."""
    if "://" in os.fspath(target) or not os.fspath(target):
        raise TargetError("The target must be a local path.")
    path = Path(target).expanduser().resolve()
    lineage = [item for item in (path, *path.parents) if item.exists()]
    for source in sources:
        if source.exists() and (
            any(item.samefile(source) for item in lineage)
            or (path.exists() and any(path.samefile(item) for item in source.parents))
        ):
            raise TargetError(f"{path} is, holds or lies inside the source {source}. Choose a place outside it.")
    # A session does not say where its repository lies, so none is written into.
    if repository := next(filter(_is_icechunk_repository, lineage), None):
        raise TargetError(f"{path} is or lies inside the Icechunk repository {repository}. Choose a place outside it.")
    if path.exists() and not overwrite:
        raise TargetExistsError(f"{path} exists. Choose another name, or overwrite it.")
    if path.exists() and not is_ours(path) and not _is_empty_folder(path):
        raise TargetError(
            f"{path} is not an export, has changed since, or is too old to show that it has not, so it is never "
            "overwritten. Choose another name, or delete it yourself."
        )
    return path


def _is_icechunk_repository(folder: Path) -> bool:
    """Its branches are under `refs` in version 1, and in `repo` from version 2."""
    branches = (folder / "refs/branch.main", folder / "repo")
    return os.path.isdir(folder / "snapshots") and (os.path.isdir(branches[0]) or os.path.isfile(branches[1]))


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and os.access(path, os.R_OK) and all(map(is_litter, path.iterdir()))


@contextlib.contextmanager
def staged(path: Path, recheck: Callable[[], object], *, finish: Callable[[Path], object] = seal) -> Iterator[Path]:
    """A path to write to, which becomes `path` if the block succeeds. Its folder is scratch space.

    `finish` gets what was written, to make it known as ours. The default suits a zarr group or a TIFF.
    """
    try:
        existed = path.exists()
        clear_leftovers(path)
        if path.exists() and not existed:  # an export was put back
            recheck()
        scratch = Scratch(path)
        with unwinding_on_signals():
            try:
                scratch.create()
                yield scratch.new
                finish(scratch.new)
                recheck()  # something may have been put there, or changed, in the meantime
                scratch.publish()
            finally:
                despite_interrupts(scratch.remove)
    except OSError as error:
        if isinstance(error, OmeRegionsError):
            raise
        raise TargetError(f"Could not write {path}: {error.strerror or error}. Nothing was changed.") from None
