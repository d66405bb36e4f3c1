"""The hidden folder beside a target in which it is written, and what becomes of one whose process was killed."""

from __future__ import annotations

import contextlib
import hashlib
import os
import platform
import re
import shutil
import time
import uuid
from pathlib import Path
from typing import Any

import locket  # type: ignore[import-untyped]

_IDLE_SECONDS = 24 * 3600
"""Where a lock cannot tell whether a folder is in use, it is given up after this long without a write."""


class Scratch:
    """Its process holds a lock, which the system drops when that process dies."""

    def __init__(self, target: Path, folder: Path | None = None) -> None:
        self.target = target
        self.folder = folder or target.with_name(f"{_prefix(target)}{uuid.uuid4().hex[:12]}.partial")
        self.new = self.folder / "new"
        self._old = self.folder / "old"
        self._host = self.folder / "host"
        """Names the machine that took the lock. It is written after that, so a lock that is free then is dead."""
        self._lock: Any = None

    def create(self) -> None:
        # Not mkdtemp: on Windows its folder is for the author alone, and what is renamed out of it stays so.
        self.folder.mkdir(parents=True)
        with contextlib.suppress(OSError):  # some cluster file systems have no locks
            self._take_lock()
            self._host.write_bytes(platform.node().encode())

    def _take_lock(self) -> None:
        lock = locket.lock_file(str(self.folder / "lock"), timeout=0)
        lock.acquire()
        self._lock = lock

    def _release_lock(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            lock.release()

    def publish(self) -> None:
        """Only a file can replace a file in one step. Anything else is moved aside first."""
        if self.target.is_dir() or (self.target.exists() and self.new.is_dir()):
            self.target.rename(self._old)
        self.new.replace(self.target)

    def _put_back(self) -> None:
        if self._holds_the_only_copy() and not os.path.lexists(self.target):
            self._old.rename(self.target)

    def _holds_the_only_copy(self) -> bool:
        """Whether an export was moved aside, and the new one never took its place."""
        return self._old.exists() and self.new.exists()

    def remove(self) -> None:
        """May be interrupted and called again. An export that cannot be put back is left in the folder."""
        try:
            self._put_back()
            if self._holds_the_only_copy():
                return
            for item in self.folder.glob("*"):  # the lock goes last, in case this is killed as well
                shutil.rmtree(item, ignore_errors=True)
        finally:
            self._release_lock()
        shutil.rmtree(self.folder, ignore_errors=True)

    def remove_if_abandoned(self) -> None:
        is_dead = False
        try:
            with contextlib.suppress(OSError):
                host = self._host.read_bytes()
                self._take_lock()
                is_dead = host == platform.node().encode()  # a network drive may keep each machine's locks apart
            self._put_back()
            if is_dead or self._is_idle():
                self.remove()
        except locket.LockError:
            return  # its save is running
        finally:
            self._release_lock()

    def _is_idle(self) -> bool:
        since = time.time() - _IDLE_SECONDS
        written = (item for item in self.folder.rglob("*") if item.name != "lock")  # trying a lock touches its file
        return self.folder.stat().st_mtime < since and all(item.lstat().st_mtime < since for item in written)


def _prefix(target: Path) -> str:
    name = os.fsencode(target.name)
    if len(name) > 200:  # the folder's name may have 255 bytes, and must belong to this target alone
        return f".{hashlib.sha256(name).hexdigest()}."
    return f".{target.name}."


def clear_leftovers(target: Path) -> None:
    """Remove what killed saves to `target` left, and put back an export that one of them had moved aside."""
    pattern = re.compile(re.escape(_prefix(target)) + r"[a-z0-9_]{8,12}\.partial")
    for folder in target.parent.glob(".*.partial"):
        if pattern.fullmatch(folder.name) and not folder.is_symlink():
            with contextlib.suppress(OSError):  # it may be another user's
                Scratch(target, folder).remove_if_abandoned()
