"""The cache as it lies on disk: a file for each piece, and an SQLite index that all processes share. All of it blocks.

Files are written and removed only within a transaction. A kill then leaves rows without files, which count as
damaged, or files numbered just past the last row, which the next transaction removes.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from napari_ome_regions.storage.rest import rest
from napari_ome_regions.storage.stores.disk.pieces import PIECE_BYTES, Change, File, Keep, Piece, Use
from napari_ome_regions.storage.stores.disk.settings import chosen_limit, default_limit
from napari_ome_regions.storage.stores.store import Part

_LAYOUT = "chunks-v1"
_SCHEMA = (
    "CREATE TABLE pieces (number INTEGER PRIMARY KEY AUTOINCREMENT, name, version, size, start, stop, cost, rank)",
    "CREATE INDEX by_place ON pieces (name, start)",
    "CREATE INDEX by_rank ON pieces (rank)",
    "CREATE TABLE total AS SELECT 0 AS cost",
    "CREATE TRIGGER added AFTER INSERT ON pieces BEGIN UPDATE total SET cost = cost + new.cost; END",
    "CREATE TRIGGER removed AFTER DELETE ON pieces BEGIN UPDATE total SET cost = cost - old.cost; END",
    "PRAGMA user_version = 1",
)
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_BLOCK_BYTES = 4096
_ROW_BYTES = 256
_CHECKSUM_BYTES = 4

# SQLite's locks do not survive a fork, so a fork waits until no connection is open.
_reading, _writing = threading.Lock(), threading.Lock()
_held_for_fork: list[threading.Lock] = []


def _before_fork() -> None:
    _held_for_fork.extend([lock for lock in (_writing, _reading) if lock.acquire(timeout=15)])


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)

_LOOKUPS = 200
"""In one query. Older SQLite takes no more than 999 values."""


class Usage(NamedTuple):
    used: int
    limit: int


class Folder:
    def __init__(self, parent: Path) -> None:
        self.path = parent / _LAYOUT
        self._index, self._pieces = self.path / "index.sqlite", self.path / "pieces"

    def find(self, reads: Sequence[tuple[bytes, Part | None]]) -> dict[bytes, list[Piece]]:
        """By name, the pieces that touch any of its parts. Names without one are left out."""
        if not self._index.exists():
            return {}
        with _reading, self._connect(patience=1) as index:
            index.execute("BEGIN")
            return _find_all(index, reads) if _has_tables(index) else {}

    def read(self, piece: Piece) -> bytes | None:
        """None if it is damaged or gone."""
        try:
            with open(self._file(piece.number), "rb", buffering=0) as file:
                data, checksum = file.read(min(piece.stop - piece.start, PIECE_BYTES)), file.read(_CHECKSUM_BYTES)
        except OSError:
            return None
        return data if checksum == piece.checksum(data) else None

    def apply(self, changes: Sequence[Change]) -> None:
        with self._transaction() as index:
            limit = self._limit(_used(index))
            self._make_room(index, limit, math.inf)  # the limit may have been lowered
            # Most files are new, and most of the time there is room. Knowing that saves four statements in five.
            known = _known(index, [change.piece.file.name for change in changes if isinstance(change, Keep)])
            room = limit - _used(index)
            for change in changes:
                rest.take()
                if isinstance(change, Keep):
                    for piece in change.piece.split():
                        room -= _cost(piece)
                        if room >= 0 and piece.file.name not in known:
                            self._add(index, piece, change.rank)
                        else:
                            self._keep(index, change._replace(piece=piece), limit)
                        known.add(piece.file.name)
                elif isinstance(change, Use):
                    row = change.rank, change.piece.number
                    index.execute("UPDATE pieces SET rank = max(rank, ?) WHERE number = ?", row)
                else:
                    self._remove(index, [piece.number for piece in _find(index, *change)])

    def usage(self) -> Usage:
        used = 0
        if self._index.exists():
            with _reading, self._connect(patience=10) as index:
                used = _used(index) if _has_tables(index) else 0
        return Usage(used, self._limit(used))

    def clear(self) -> None:
        """Other processes go on working: to them, their pieces are gone."""
        with _writing, contextlib.suppress(FileNotFoundError):
            self._index.unlink(missing_ok=True)
            for entry in self._pieces.iterdir():
                entry.unlink(missing_ok=True)

    def _file(self, number: int | None) -> str:
        return f"{self._pieces}{os.sep}{number}"

    def _limit(self, used: int) -> int:
        if (limit := chosen_limit()) is not None:
            return limit
        return default_limit(used + shutil.disk_usage(next(filter(Path.exists, self._index.parents))).free)

    @contextlib.contextmanager
    def _connect(self, patience: float) -> Iterator[sqlite3.Connection]:
        """Each use connects anew, and so sees a cache that was cleared or deleted meanwhile."""
        try:
            with contextlib.closing(sqlite3.connect(self._index, timeout=patience, isolation_level=None)) as index:
                yield index
        except sqlite3.DatabaseError as error:
            # Being locked, full or read-only may pass. Damage does not, and the next write starts afresh.
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
                self._index.unlink(missing_ok=True)
            raise

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        with _writing, self._connect(patience=10) as index:
            # Checksums find what a power cut damages. The default journal stays: WAL fails on network drives.
            index.execute("PRAGMA synchronous = OFF")
            index.execute("BEGIN IMMEDIATE")
            if not _has_tables(index):
                shutil.rmtree(self._pieces, ignore_errors=True)
                for statement in _SCHEMA:
                    index.execute(statement)
            self._pieces.mkdir(exist_ok=True)
            self._remove_strays(index)
            try:
                yield index
                index.execute("COMMIT")
            except (OSError, sqlite3.OperationalError):  # as on a full disk, which should not stay so for nothing
                index.rollback()
                index.execute("BEGIN IMMEDIATE")
                self._remove_strays(index)
                raise

    def _remove_strays(self, index: sqlite3.Connection) -> None:
        (last,) = index.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()
        with contextlib.suppress(FileNotFoundError):
            for number in itertools.count(last + 1):
                os.unlink(self._file(number))

    def _keep(self, index: sqlite3.Connection, keep: Keep, limit: int) -> None:
        piece, cost = keep.piece, _cost(keep.piece)
        if _file_named(index, piece.file.name) not in (None, piece.file):
            self._remove(index, [old.number for old in _find(index, piece.file.name, None)])
        held = _find(index, piece.file.name, Part(piece.start, piece.stop - piece.start))
        if any(other.start <= piece.start and piece.stop <= other.stop for other in held):
            return
        if cost <= limit and self._make_room(index, limit - cost, keep.displaces):
            self._add(index, piece, keep.rank)
            if keep.displaces == math.inf:
                self._remove(index, [old.number for old in held if piece.start <= old.start and old.stop <= piece.stop])

    def _add(self, index: sqlite3.Connection, piece: Piece, rank: float) -> None:
        data, row = piece.data or b"", (*piece.file, piece.start, piece.stop, _cost(piece), rank)
        number = index.execute("INSERT INTO pieces VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid
        with open(self._file(number), "wb", buffering=_BLOCK_BYTES) as file:
            file.write(data)
            file.write(piece.checksum(data))

    def _make_room(self, index: sqlite3.Connection, most: int, below: float) -> bool:
        while _used(index) > most:
            lowest = index.execute("SELECT number FROM pieces WHERE rank < ? ORDER BY rank LIMIT 1", [below]).fetchone()
            if lowest is None:
                return False
            self._remove(index, lowest)
        return True

    def _remove(self, index: sqlite3.Connection, numbers: Sequence[int | None]) -> None:
        for number in numbers:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._file(number))
            index.execute("DELETE FROM pieces WHERE number = ?", [number])


def _has_tables(index: sqlite3.Connection) -> bool:
    return bool(index.execute("PRAGMA user_version").fetchone()[0])


def _used(index: sqlite3.Connection) -> int:
    return int(index.execute("SELECT cost FROM total").fetchone()[0])


def _cost(piece: Piece) -> int:
    return math.ceil((piece.stop - piece.start + _CHECKSUM_BYTES) / _BLOCK_BYTES) * _BLOCK_BYTES + _ROW_BYTES


def _known(index: sqlite3.Connection, names: Sequence[bytes]) -> set[bytes]:
    """Those that have a piece."""
    known: set[bytes] = set()
    for first in range(0, len(names), _LOOKUPS):
        some = names[first : first + _LOOKUPS]
        query = f"SELECT DISTINCT name FROM pieces WHERE name IN ({', '.join('?' * len(some))})"
        known.update(name for (name,) in index.execute(query, some))
    return known


def _file_named(index: sqlite3.Connection, name: bytes) -> File | None:
    """All pieces of a name are of one version."""
    row = index.execute("SELECT version, size FROM pieces WHERE name = ? LIMIT 1", [name]).fetchone()
    return File(name, str(row[0]), int(row[1])) if row else None


def _find(index: sqlite3.Connection, name: bytes, part: Part | None) -> list[Piece]:
    return _find_all(index, [(name, part)]).get(name, [])


def _find_all(index: sqlite3.Connection, reads: Sequence[tuple[bytes, Part | None]]) -> dict[bytes, list[Piece]]:
    found: dict[bytes, dict[int | None, Piece]] = {}
    for first in range(0, len(reads), _LOOKUPS):
        for piece in _query(index, reads[first : first + _LOOKUPS]):
            found.setdefault(piece.file.name, {})[piece.number] = piece
    return {name: list(pieces.values()) for name, pieces in found.items()}


def _query(index: sqlite3.Connection, reads: Sequence[tuple[bytes, Part | None]]) -> Iterator[Piece]:
    """One query with one row, since each step of SQLite gives up the interpreter and then queues for it."""
    values: list[object] = []
    for place, (name, part) in enumerate(reads):
        bounds = (part.start - PIECE_BYTES, part.start + part.length) if part and part.start >= 0 else (0, 2**62)
        values += [place, name, *bounds]
    query = f"""
        WITH reads (place, name, low, high) AS (VALUES {", ".join(["(?, ?, ?, ?)"] * len(reads))})
        SELECT json_group_array(json_array(place, version, size, start, stop, number))
        FROM reads CROSS JOIN pieces USING (name) WHERE start BETWEEN low AND high
    """
    for place, version, size, start, stop, number in json.loads(index.execute(query, values).fetchone()[0]):
        name, part = reads[place]
        piece = Piece(File(name, str(version), int(size)), int(start), int(stop), number=number)
        if piece.touches(part):
            yield piece
