"""Beginning edits, or going on with them. One process at a time may write to a folder."""

from __future__ import annotations

import contextlib
import os
import secrets
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import locket  # type: ignore[import-untyped]
import numpy as np
from numpy.typing import DTypeLike

from napari_ome_regions.catalog.edited import as_begun, checked, findable
from napari_ome_regions.edits.session import Edits
from napari_ome_regions.errors import EditError, TargetExistsError
from napari_ome_regions.export.target import check_target, source_paths, staged
from napari_ome_regions.geometry.grid import Grid
from napari_ome_regions.overlay.folder import ACTIONS, FORMAT, HEADER, LOCK, edits_folder
from napari_ome_regions.overlay.header import Header, Reference, header_bytes, read_header
from napari_ome_regions.overlay.journal import journal_in
from napari_ome_regions.overlay.voxels import blank_labels, journal_behind, without_edits
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Loaded, OnGridsOf, Recipe, Replaced, TakeChannel
from napari_ome_regions.storage.address import Address, parse_address

Folder = str | os.PathLike[str]

_RANDOM_IDS = range(10**14, 9 * 10**14)
"""Far above ids that were counted, and short enough for a spreadsheet and for JavaScript to keep every digit."""


def edit(labels: Pyramid, folder: Folder, *, dtype: DTypeLike | None = None) -> Edits:
    """Correct `labels`, which are never written to. Creates the folder, or goes on with it.

    `dtype` is for a new folder that has to hold larger ids than the type next above that of the labels.
    """
    labels = labels if labels.is_labels else labels.as_kind("labels")
    if labels.format == FORMAT and _real(labels.address) == _real(parse_address(folder)):
        return go_on(labels)
    check_editable(labels)
    path = _made(folder, labels, lambda: _header_over(labels, dtype))
    with _locked(path) as unlock:
        header = read_header(path)
        labels = as_begun(labels, header)
        _check_same_source(labels, header, path)
        labels = checked(labels, header, path)
        return _opened(path, replace(header, source=_reference(labels) or header.source), labels, unlock)


def annotate(image: Pyramid, folder: Folder, level: int | str = 0, *, dtype: DTypeLike = np.uint32) -> Edits:
    """Draw new labels on the grid of one level of `image`. Creates the folder, or goes on with it."""
    fresh = _header_on(image, level, Path(folder).stem, dtype)
    path = _made(folder, image, lambda: fresh)
    with _locked(path) as unlock:
        header = read_header(path)
        if header.source_dtype is not None:
            raise EditError(f"{path} holds corrections of {header.name}, not new labels. Choose another folder.")
        fresh = _header_on(as_begun(image, header), level, fresh.name, dtype)
        checked(blank_labels(fresh), replace(header, source_dtype=np.dtype(np.uint8)), path)
        return _opened(path, replace(header, image=fresh.image or header.image), blank_labels(header), unlock)


def go_on(edited: Pyramid) -> Edits:
    """With the folder that a pyramid shows, whose source is open already."""
    journal, labels = journal_behind(edited), without_edits(edited)
    if journal is None or labels is None:
        raise EditError(f"{edited.name} is a part of the edits in {edited.source}. Go on with them whole.")
    with _locked(journal.folder) as unlock:
        journal.catch_up()
        source = journal.header.source
        return Edits(replace(labels, recipe=source.recipe if source else Recipe()), journal, unlock)


def begin(header: Header, folder: Folder) -> Edits:
    """New labels in a new folder."""
    path = _made(folder, None, lambda: header)
    with _locked(path) as unlock:
        return _opened(path, header, blank_labels(header), unlock)


def discard(folder: Path) -> None:
    """Delete an edits folder that nobody is writing to. Any other file in it stays."""
    with _locked(folder) as unlock:
        try:
            for name in (HEADER, ACTIONS):
                (folder / name).unlink(missing_ok=True)
        except OSError as error:
            raise EditError(f"Could not delete {folder}: {error.strerror}.") from None
    unlock()
    with contextlib.suppress(OSError):
        (folder / LOCK).unlink()
        folder.rmdir()


def blank_header(like: Pyramid, grids: Sequence[Grid], name: str, dtype: DTypeLike) -> Header:
    return Header(uuid.uuid4().hex, name, like.axes, grids, like.affine, _holding(np.dtype(np.uint8), dtype), 1, None)


def check_editable(labels: Pyramid) -> None:
    recipe = labels.recipe
    if labels.format == FORMAT:
        raise EditError(f"{labels.source} holds edits already. Go on with that folder, or save it and edit the result.")
    is_changed = any(level.is_changed for level in labels.levels)
    if labels.address is None or is_changed or recipe.last(Loaded) or recipe.last(Replaced):
        raise EditError(f"{labels.name} is not stored as it is now. Save it, and edit the result.")
    if recipe.last(OnGridsOf):
        raise EditError(f"{labels.name} is a cut on another grid. Edit the labels that it was cut from.")
    if any(np.any(np.multiply(level.scale, labels.grid.scale) < 0) for level in labels.levels):
        raise EditError(f"The levels of {labels.name} run in different directions. Save it, and edit the result.")


def room_for_new_ids(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], int]:
    """A type for edited labels, and the first of a run of ids that the labels do not have, whatever they hold.

    Where there is no wider type, the run begins at random, and meets one of a billion ids once in a million times.
    """
    dtype = np.promote_types(dtype, np.uint8) if dtype.kind == "b" else dtype
    if dtype.itemsize == 8:
        return np.dtype(dtype.name), _RANDOM_IDS[secrets.randbelow(len(_RANDOM_IDS))]
    return np.dtype(f"{dtype.kind}{2 * dtype.itemsize}"), int(np.iinfo(dtype).max) + 1


def _holding(least: np.dtype[Any], wanted: DTypeLike | None) -> np.dtype[Any]:
    dtype = least if wanted is None else np.dtype(np.dtype(wanted).name)
    if dtype.kind not in "iu" or not np.can_cast(least, dtype):
        raise EditError(f"The type of these edits must be one of whole numbers that holds all of {least}, not {dtype}.")
    return dtype


def _header_over(labels: Pyramid, dtype: DTypeLike | None) -> Header:
    wide, first_new_id = room_for_new_ids(labels.dtype)
    return replace(
        blank_header(labels, [labels.grid], labels.name, np.uint8),
        dtype=_holding(wide, dtype),
        first_new_id=first_new_id,
        source_dtype=labels.dtype,
        source=_reference(labels),
    )


def _header_on(image: Pyramid, level: int | str, name: str, dtype: DTypeLike) -> Header:
    axes = tuple(axis for axis in image.axes if axis.kind != "channel")
    grids = [item.grid.pick([axis.name for axis in axes]) for item in image.levels[image.level_number(level) :]]
    return replace(blank_header(image, grids, name, dtype), axes=axes, image=_reference(image))


def _reference(pyramid: Pyramid) -> Reference | None:
    recipe, address = pyramid.recipe, pyramid.address
    is_stored = address and not address.is_brought and not (recipe.last(Loaded) or recipe.last(Replaced))
    return Reference(recipe) if is_stored else None


def is_source_of(labels: Pyramid, header: Header) -> bool:
    """Whether they are at a place where the folder looks for its source."""
    if header.source is None or labels.recipe.last(TakeChannel) != header.source.recipe.last(TakeChannel):
        return False
    return _real(labels.address) in (_real(recipe.source.address) for recipe in header.source.recipes())


def _real(address: Address | None) -> str:
    return os.path.realpath(str(address)) if address and address.is_local else str(address)


def _check_same_source(labels: Pyramid, header: Header, path: Path) -> None:
    """Another segmentation of the same image has the same grid, so it takes more than that."""
    if header.source_dtype is None:
        raise EditError(f"{path} holds new labels, not corrections of {labels.name}. Choose another folder.")
    if header.source is None or is_source_of(labels, header):
        return
    for recipe in findable(header.source):
        old = recipe.source.address
        assert old
        # Whether a server still has them cannot be told, so there a mirror or a download is known by its name.
        if old.is_local or old == labels.address or labels.name != header.name:
            raise EditError(f"{path} holds edits of {old}, not of {labels.source}. Choose another folder.")


def _made(folder: Folder, source: Pyramid | None, header: Callable[[], Header]) -> Path:
    """The real path of the folder. A new one appears whole, or not at all."""
    if "://" not in os.fspath(folder) and (path := edits_folder(Path(folder).expanduser())):
        return path.resolve()

    def allowed() -> Path:
        try:
            return check_target(folder, sources, lambda _: False, overwrite=_is_empty(Path(folder).expanduser()))
        except TargetExistsError:
            raise EditError(f"{folder} exists, and holds no edits. Choose another name.") from None

    sources = source_paths([source] if source else [])
    path = allowed()
    with staged(path, allowed, finish=lambda _: None) as new:
        new.mkdir()
        _write(new / HEADER, header_bytes(header(), path))
        _write(new / ACTIONS, b"")
    return path


def _is_empty(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[Callable[[], object]]:
    """The lock outlives the block unless that fails. The system drops it when its process dies."""
    if link := next((item for item in path.glob("*") if item.is_symlink()), None):  # it may come from anyone
        raise EditError(f"{link} is a link, through which another file would be written. Put a real file there.")
    lock = locket.lock_file(str(path / LOCK), timeout=0)
    try:
        lock.acquire()
    except locket.LockError:
        raise EditError(
            f"{path} is being edited in another window or program. Close it there first; it can be viewed meanwhile."
        ) from None
    except OSError as error:
        raise EditError(f"{path} cannot be written to: {error.strerror}. Edit a copy of the folder.") from None
    try:
        yield lock.release
    except BaseException:
        lock.release()
        raise


def _opened(path: Path, header: Header, labels: Pyramid, unlock: Callable[[], object]) -> Edits:
    """The header is written again if the folder or its source has moved."""
    journal = journal_in(path, header)
    content = header_bytes(header, path)
    with contextlib.suppress(OSError):  # the old one has just led here, and a full disk should not stop a look
        if content != (path / HEADER).read_bytes():
            _write(path / f"{HEADER}.new", content)
            (path / f"{HEADER}.new").replace(path / HEADER)
    return Edits(labels, journal, unlock)
