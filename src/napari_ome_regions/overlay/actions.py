"""One step of the history, and its record in the log."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from napari_ome_regions.overlay.pieces import PIECE_VOXELS, Piece
from napari_ome_regions.text import plain

UNDO, REDO, NEW_ID = "undo", "redo", "new id"
"""Records that are no step of the history."""
MERGE, DELETE = "merge", "delete"
"""The two that change ids everywhere. Any other kind only names what its pieces were painted by."""


@dataclass(frozen=True, eq=False, slots=True)
class Action:
    kind: str
    ids: Sequence[int] = ()
    """Those that it is about. A merge keeps the first."""
    voxel: Sequence[int] | None = None
    """Where it was made, at level 0."""
    pieces: Sequence[Piece] = ()
    time: float = 0
    """In seconds since 1970."""

    def __str__(self) -> str:
        kind, ids = plain(self.kind).capitalize(), self.ids
        if self.kind == MERGE:
            return f"{kind} {_listed(ids[1:])} into {ids[0]}"
        if self.kind == "split":
            return f"{kind} {_listed(ids[1:])} off {ids[0]}"
        return f"{kind} {_listed(ids)}".strip()

    def __repr__(self) -> str:
        return f"<Action: {self}>"


def _listed(ids: Sequence[int]) -> str:
    return ", ".join(map(str, ids[:3])) + (f" and {len(ids) - 3} more" if len(ids) > 3 else "")


def encode(action: Action) -> tuple[bytes, bytes]:
    """Its JSON, and the data of its pieces one after another."""
    pieces = [[piece.start, piece.shape, piece.ids, len(piece.data)] for piece in action.pieces]
    fields = {"kind": action.kind, "ids": action.ids, "voxel": action.voxel, "pieces": pieces, "time": action.time}
    return json.dumps(fields, separators=(",", ":")).encode(), b"".join(piece.data for piece in action.pieces)


def decode(fields: Any, data: bytes, shape: Sequence[int], ids: range) -> Action:
    """Raises KeyError, TypeError or ValueError unless it fits labels of that shape, which can hold those ids."""
    pieces, used = [], 0
    for start, size, painted, nbytes in fields["pieces"]:
        _check_box(start, size, shape)
        _check_ids(painted, ids)
        pieces.append(Piece(start, size, painted, data[used : used + nbytes]))
        used += nbytes
    action = Action(str(fields["kind"]), fields["ids"], fields["voxel"], pieces, float(fields["time"]))
    _check_ids(action.ids, ids)
    if action.voxel is not None:
        _check_box(action.voxel, [1] * len(shape), shape)
    if used != len(data) or (action.kind in (MERGE, NEW_ID, "split") and not action.ids):
        raise ValueError("it is incomplete")
    return action


def _check_box(start: Sequence[int], size: Sequence[int], shape: Sequence[int]) -> None:
    for at, length, limit in zip(start, size, shape, strict=True):
        if not (type(at) is type(length) is int and 0 <= at < at + length <= limit):
            raise ValueError("it lies outside the volume")
    if math.prod(size) > PIECE_VOXELS:
        raise ValueError("one of its pieces is too large")


def _check_ids(values: Sequence[int], ids: range) -> None:
    for value in values:
        if type(value) is not int or value not in ids:
            raise ValueError(f"its id {value} does not fit the labels' type")
