"""Where the disk cache lies, how large it may be, and whether it takes private data. The environment comes first."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from napari_ome_regions.errors import OmeRegionsError

_DEFAULT_BYTES = 10 * 10**9


@dataclass
class _Chosen:
    folder: Path | None = None
    limit: int | None = None
    private: bool = False


_chosen = _Chosen()


def set_disk_cache_folder(folder: str | os.PathLike[str] | None) -> None:
    """Move the disk cache, for sources that are opened from now on. None is the user's cache folder."""
    _chosen.folder = Path(folder).expanduser().absolute() if folder else None


def set_disk_cache_bytes(limit: int | None) -> None:
    """Bound the disk cache. 0 turns it off. None is 10 GB, and at most a quarter of the room that the disk has."""
    _chosen.limit = None if limit is None else max(0, int(limit))


def set_disk_cache_private(allowed: bool) -> None:
    """Whether the disk cache also takes sources that need a token or credentials. It does not encrypt them."""
    _chosen.private = allowed


def cache_folder() -> Path:
    if named := os.environ.get("OME_REGIONS_CACHE_DIR"):
        return Path(named).expanduser().absolute()
    return _chosen.folder or platformdirs.user_cache_path("napari-ome-regions")


def chosen_limit() -> int | None:
    if not (text := os.environ.get("OME_REGIONS_CACHE_BYTES")):
        return _chosen.limit
    try:
        return max(0, int(float(text)))
    except (ValueError, OverflowError):
        raise OmeRegionsError(
            f"OME_REGIONS_CACHE_BYTES is {text!r}, which is no number. Give bytes, such as 2e9, or 0 for no cache."
        ) from None


def default_limit(room: int) -> int:
    """`room` is what would be free on the disk without the cache."""
    return min(_DEFAULT_BYTES, room // 4)


def takes_private() -> bool:
    text = os.environ.get("OME_REGIONS_CACHE_PRIVATE")
    return text == "1" if text else _chosen.private
