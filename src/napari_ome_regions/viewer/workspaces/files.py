"""A workspace on a drive."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from pathlib import Path

from napari_ome_regions.errors import OmeRegionsError, ReadError, SourceError, TargetError
from napari_ome_regions.export.target import check_target, staged
from napari_ome_regions.formats.workspace.reading import parse_workspace, workspace_document
from napari_ome_regions.formats.workspace.records import MAX_BYTES, Workspace
from napari_ome_regions.formats.workspace.writing import workspace_bytes
from napari_ome_regions.storage.address import parse_address


def workspace_path(source: str | os.PathLike[str]) -> Path:
    """The real place of the file, from which the paths in it count."""
    address = parse_address(source)
    if not address.is_local:
        raise SourceError(f"{address} is on a server. Download the workspace, and open the file.")
    return Path(os.path.realpath(str(address)))


def _read(path: Path) -> bytes:
    if not os.path.isfile(path):
        raise SourceError(f"{path} {'is not a file' if os.path.exists(path) else 'does not exist'}. Check the path.")
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ReadError(f"{path} could not be read: {error.strerror or error}.") from None


def read_workspace(path: Path) -> Workspace:
    return parse_workspace(_read(path), str(path))


def check_workspace_target(target: str | os.PathLike[str], sources: Sequence[Path]) -> Path:
    """The real path of `target`, if it lies outside the sources, and is new or a workspace."""
    path = Path(target).expanduser()
    if os.path.exists(path):
        try:
            workspace_document(_read(path), str(path))
        except OmeRegionsError:
            raise TargetError(
                f"{path} exists and is not a workspace, so it is never replaced. Choose another name."
            ) from None
    return check_target(target, sources, Path.is_file, overwrite=True)


def write_workspace(workspace: Workspace, path: Path, sources: Sequence[Path] = ()) -> None:
    """Whole or not at all."""
    data = workspace_bytes(workspace)
    parse_workspace(data, "The workspace")  # what could not be opened again is not written
    with (
        staged(path, functools.partial(check_workspace_target, path, sources), finish=lambda _: None) as new,
        new.open("wb") as file,
    ):
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
