"""What this user has lately written, remembered by digest alone: an empty file named after each."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import platformdirs

_KEPT = 4096


def _folder() -> Path:
    return platformdirs.user_state_path("napari-ome-regions") / "receipts-1"


def has_receipt(digest: str) -> bool:
    return os.path.exists(_folder() / digest)


def keep_receipt(digest: str) -> None:
    """A receipt that cannot be kept is no reason to fail: without one, a target is only treated with more care."""
    with contextlib.suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True)
        (_folder() / digest).touch()
        if len(receipts := list(_folder().iterdir())) > 2 * _KEPT:
            for receipt in sorted(receipts, key=os.path.getmtime)[:-_KEPT]:
                receipt.unlink()
