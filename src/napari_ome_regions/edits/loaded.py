"""Labels that were painted in memory: their new ids, their way into edits, and keeping them if nobody saved them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_ome_regions.arrays.blocks import blocks_between, regular_edges
from napari_ome_regions.arrays.picks import Block, inside, take
from napari_ome_regions.arrays.voxels import ArrayVoxels
from napari_ome_regions.catalog.opening import open_pyramid
from napari_ome_regions.edits.opening import begin, blank_header, room_for_new_ids
from napari_ome_regions.edits.packed import Packed
from napari_ome_regions.edits.places import free_folder
from napari_ome_regions.edits.session import Edits
from napari_ome_regions.errors import EditError
from napari_ome_regions.geometry.grid import OUTSIDE
from napari_ome_regions.overlay.actions import Action
from napari_ome_regions.overlay.folder import kept_home
from napari_ome_regions.overlay.journal import Journal
from napari_ome_regions.overlay.pieces import Piece, pieces_of, runs_of
from napari_ome_regions.overlay.voxels import journal_behind
from napari_ome_regions.pyramids.placement import turned_alike
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Recipe, Replaced
from napari_ome_regions.regions.plan import load, plan_crop
from napari_ome_regions.storage.loop import Cancel

_LOAD = "load"
_last_ids: dict[str, int] = {}
"""For each source, the last new id that one of its loaded layers got."""


@dataclass(eq=False, repr=False)
class AsLoaded:
    """What labels in memory held before they were painted on."""

    voxels: Packed
    source: str = ""
    journal: Journal | None = None
    """Where they were loaded from labels that are being edited."""
    actions: Sequence[Action] = ()
    """What that journal held then."""
    new_ids: set[int] = field(default_factory=set)

    @property
    def is_outdated(self) -> bool:
        """Whether the labels that they came from were edited since."""
        return self.journal is not None and self.journal.state.actions != self.actions

    def new_id(self, highest: int) -> tuple[int, np.dtype[Any]]:
        """One that is above `highest` and that the source has nowhere, and a type that holds it."""
        if self.journal:
            dtype, first, used = self.journal.header.dtype, self.journal.header.first_new_id, self.journal.used_ids
        else:
            (dtype, first), used = room_for_new_ids(self.voxels.dtype), set()
        value = max(first, _last_ids.get(self.source, 0) + 1, highest + 1 if highest < first * 2**10 else 0)
        while value in used:
            value += 1
        used.add(value)  # so that those edits leave it alone
        self.new_ids.add(value)
        _last_ids[self.source] = value
        return value, dtype if value <= np.iinfo(dtype).max else np.dtype(f"{dtype.kind}8")


def _in_memory(painted: Pyramid) -> Block:
    voxels = painted.levels[0].voxels
    return np.asarray(voxels.array) if isinstance(voxels, ArrayVoxels) else voxels.read_all()


def _changes(now: Block, before: AsLoaded | None) -> Any:
    return now != (before.voxels.unpack() if before else 0)


@dataclass(frozen=True)
class Applied:
    renumbered: dict[int, int]
    is_whole: bool
    """Whether every changed voxel has found a voxel of the edits."""


def apply(edits: Edits, painted: Pyramid, before: AsLoaded | None, cancel: Cancel) -> Applied:
    """Paint what has changed in `painted`, as one action. Without `before`, all its objects are new ones."""
    target = edits.pyramid
    if set(painted.grid.axes) != set(target.grid.axes) or not turned_alike(painted, target):
        raise EditError(f"{painted.name} does not have the axes of {target.name}.")
    if before and before.source and before.source not in (target.source, edits.source.source):
        raise EditError(f"{painted.name} was loaded from {before.source}, and these are edits of other labels.")
    now = _in_memory(painted)
    changed = _changes(now, before)
    order = [painted.grid.axes.index(axis) for axis in target.grid.axes]
    now, changed = now.transpose(order), changed.transpose(order)
    picks = painted.grid.pick(target.grid.axes).indexes_for(target.grid)
    spans = [range(len(pick))[inside(pick)] for pick in picks]
    reached = take(changed, [np.unique(pick[pick != OUTSIDE]) for pick in picks])
    if not reached.any():
        raise EditError(f"Nothing was painted on {painted.name} where it lies on {target.name}.")

    header, ids = edits.journal.header, np.unique(runs_of(now[changed])[0]).tolist()
    own = [value for value in ids if value and (before is None or value in before.new_ids)]
    taken = edits.journal.used_ids
    clashing = [value for value in own if value < header.first_new_id or value in taken or value not in header.ids]
    renumbered = {value: edits.new_id() for value in clashing}
    if unfit := [value for value in ids if value not in renumbered and value not in header.ids]:
        raise EditError(f"These edits hold ids up to {header.ids[-1]}, and {painted.name} has {unfit[0]}.")

    pieces: list[Piece] = []
    for box in blocks_between(regular_edges(list(map(len, spans)), [256] * len(spans))):
        cancel.check()
        place = [span[part.start : part.stop] for span, part in zip(spans, box, strict=True)]
        inner = [pick[span.start : span.stop] for pick, span in zip(picks, place, strict=True)]
        if take(changed, [range(along.min(), along.max() + 1) for along in inner]).any():
            original = take(now, inner)
            values = original.astype(header.dtype)
            for old, new in renumbered.items():
                values[original == old] = new
            pieces += pieces_of([span.start for span in place], values, take(changed, inner))
    cancel.check()
    edits.paint(pieces, "apply")
    return Applied(renumbered, np.count_nonzero(reached) == np.count_nonzero(changed))


def keep(painted: Pyramid, before: AsLoaded | None) -> Path | None:
    """As new labels with two actions: what was loaded, and what was painted on it. None if nothing was."""
    now, start = _in_memory(painted), [0] * len(painted.axes)
    if not (changes := list(pieces_of(start, now, _changes(now, before)))):
        return None
    header = blank_header(painted, [painted.grid], painted.name, np.promote_types(now.dtype, np.uint8))
    with begin(header, free_folder(kept_home(), painted.name[:60])) as edits:
        if before:
            loaded = before.voxels.unpack()
            edits.journal.record(
                Action(_LOAD, sorted(before.new_ids), None, list(pieces_of(start, loaded, loaded != 0)))
            )
        edits.journal.record(Action("paint", pieces=changes, time=round(time.time(), 1)))
        return edits.folder


def restore(folder: Path, cancel: Cancel) -> tuple[Pyramid, AsLoaded | None]:
    """What `keep` was given, in memory."""
    labels = open_pyramid(folder)
    (painted,), journal = load(plan_crop(labels), cancel=cancel), journal_behind(labels)
    assert journal
    painted = replace(painted, recipe=Recipe().then(Replaced(painted.name)))
    if not (loading := [action for action in journal.state.actions[:1] if action.kind == _LOAD]):
        return painted, None
    voxels = np.zeros(labels.grid.shape, labels.dtype)
    for piece in loading[0].pieces:
        box = tuple(slice(at, at + size) for at, size in zip(piece.start, piece.shape, strict=True))
        voxels[box] = np.array([0, *piece.ids], labels.dtype).take(piece.marks())
    return painted, AsLoaded(Packed.of(voxels), new_ids=set(loading[0].ids))
