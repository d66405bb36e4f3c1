"""The files of an edits folder, and its default place.

Every address that is opened is tested here, so this imports next to nothing.
"""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs

FORMAT = "edits"
SUFFIX = ".edits"
HEADER, ACTIONS, LOCK = "edits.json", "actions.bin", "lock"


def edits_folder(path: str | os.PathLike[str]) -> Path | None:
    """The edits folder that a local path is, or is a file of."""
    folder = Path(path).parent if Path(path).name in (HEADER, ACTIONS) else Path(path)
    is_marked = folder.suffix == SUFFIX or os.path.isfile(folder / ACTIONS)  # others write an `edits.json` too
    return folder if is_marked and os.path.isfile(folder / HEADER) else None


def edits_home() -> Path:
    """With the user's data, and not in a cache that may be cleared."""
    return platformdirs.user_data_path("napari-ome-regions") / "edits"


def kept_home() -> Path:
    """For painting on layers in memory that nobody saved."""
    return edits_home().with_name("unsaved")
