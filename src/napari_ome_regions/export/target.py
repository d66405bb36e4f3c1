"""Where an export may go, and getting it there whole or not at all."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from napari_ome_regions.catalog.tree import CONTAINER_SUFFIX, DOCUMENTS
from napari_ome_regions.errors import OmeRegionsError, TargetError, TargetExistsError
from napari_ome_regions.formats.fields import OWN_KEY, Fields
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


def is_own_store(path: Path) -> bool:
    """Whether a folder is an earlier export with nothing added to it since."""
    for name in ("zarr.json", ".zattrs"):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            document = json.loads((path / name).read_bytes())
            members = Fields().get(document.get("attributes", document), OWN_KEY, "members")
            present = (item for folder in (path, path / "labels") if folder.is_dir() for item in folder.iterdir())
            stored = {item.relative_to(path).as_posix() for item in present if item.name[0] != "."}
            return isinstance(members, list) and stored <= {*members, "labels", "zarr.json", "labels/zarr.json"}
    return False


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
    if path.exists() and not overwrite:
        raise TargetExistsError(f"{path} exists. Choose another name, or overwrite it (--overwrite).")
    if path.exists() and not is_ours(path) and not (path.is_dir() and not any(path.iterdir())):
        raise TargetError(f"{path} is not an earlier export, or has been added to, so it is never overwritten.")
    return path


@contextlib.contextmanager
def staged(path: Path, recheck: Callable[[], object]) -> Iterator[Path]:
    """A path to write to, which becomes `path` if the block succeeds. Its folder is scratch space."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{path.name[:100]}.", suffix=".partial", dir=path.parent))
        old = scratch / "old"
        try:
            yield scratch / "new"
            recheck()  # something may have been put there in the meantime
            if path.is_dir() or (path.exists() and (scratch / "new").is_dir()):
                path.rename(old)
            (scratch / "new").replace(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        if isinstance(error, OmeRegionsError):
            raise
        raise TargetError(f"Could not write {path}: {error.strerror or error}. Nothing was changed.") from None
