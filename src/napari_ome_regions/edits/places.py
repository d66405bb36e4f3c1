"""Where edits go when nobody names a folder, and finding them again."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from napari_ome_regions.catalog.edited import checked
from napari_ome_regions.edits.opening import is_source_of
from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.export.target import folder_names
from napari_ome_regions.overlay.folder import ACTIONS, SUFFIX, edits_folder, edits_home, kept_home
from napari_ome_regions.overlay.header import read_header
from napari_ome_regions.pyramids.pyramid import Pyramid

_MOST_REMEMBERED = 30


def free_folder(home: Path, *words: str) -> Path:
    (stem,) = folder_names(["-".join(dict.fromkeys(filter(None, words)))])
    names = (stem if n == 1 else f"{stem}-{n}" for n in itertools.count(1))
    return next(path for name in names if not (path := home / f"{name}{SUFFIX}").exists())


def folder_for(labels: Pyramid) -> Path:
    """That in which these labels were edited last, or else a new one."""
    for item in earlier_edits():
        with contextlib.suppress(OmeRegionsError):  # one that is broken or outdated stays in the list
            if is_source_of(labels, header := read_header(item.folder)):
                checked(labels, header, item.folder)
                return item.folder
    return free_folder(edits_home(), labels.dataset, labels.name)


@dataclass(frozen=True)
class Listed:
    folder: Path
    changed: float
    """In seconds since 1970."""


def _listed(folders: Iterable[Path]) -> list[Listed]:
    found = []
    for folder in dict.fromkeys(folder.resolve() for folder in folders if edits_folder(folder)):
        with contextlib.suppress(OSError):
            found.append(Listed(folder, (folder / ACTIONS).stat().st_mtime))
    return sorted(found, key=lambda item: -item.changed)


def earlier_edits() -> list[Listed]:
    """In the default place, and those elsewhere that were remembered. The latest first."""
    return _listed([*edits_home().glob(f"*{SUFFIX}"), *map(Path, _remembered())])


def kept_paintings() -> list[Listed]:
    return _listed(kept_home().glob(f"*{SUFFIX}"))


def _memory() -> Path:
    return platformdirs.user_state_path("napari-ome-regions") / "edits-elsewhere.json"


def _remembered() -> list[str]:
    try:
        return list(map(str, json.loads(_memory().read_bytes())))
    except (OSError, ValueError, TypeError):
        return []


def remember(folder: Path) -> None:
    if folder.parent not in (edits_home().resolve(), kept_home().resolve()):
        with contextlib.suppress(OSError):
            _memory().parent.mkdir(parents=True, exist_ok=True)
            _memory().write_text(json.dumps(list(dict.fromkeys([str(folder), *_remembered()]))[:_MOST_REMEMBERED]))
