"""What a job reads of a layer, and noticing when that has changed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from psygnal import Signal

from napari_ome_regions.errors import RegionError
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.overlay.voxels import journal_behind
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.viewer.gui_thread import on_gui_thread
from napari_ome_regions.viewer.layers.build import checksum_of
from napari_ome_regions.viewer.layers.choice import RegionChoice
from napari_ome_regions.viewer.layers.held import Held, held_in
from napari_ome_regions.viewer.tasks import Tasks
from napari_ome_regions.viewer.timers import timer_of

_CHANGES = {"paint", "data", "scale", "translate", "rotate", "shear", "affine"}
_REST_MILLISECONDS = 400


@dataclass(frozen=True)
class Reading:
    pyramid: Pyramid
    level: int
    notices: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Subject:
    """A layer, and the copies that were loaded from it, on which the user may have painted."""

    held: Held
    copies: Sequence[Held]

    @classmethod
    def of(cls, viewer: Any, layer: Any) -> Subject | None:
        """As it is now, unless it was removed."""
        everything = held_in(viewer)
        if (held := next((item for item in everything if layer in item.layers), None)) is None:
            return None
        return cls(held, [item for item in everything if item.is_labels and item.was_loaded_from(held)])

    @property
    def layer(self) -> Any:
        return self.held.layers[0]

    @property
    def layers(self) -> list[Any]:
        return [held.layers[0] for held in (self.held, *self.copies)]

    def read(self, level: int, region: Region) -> Reading:
        """Whole, on its own grid, with what was painted in the region. For a background task.

        Where the paint is coarser than `level`, so is what is read.
        """
        held, pyramid = self.held, self.held.pyramid
        choice = RegionChoice.of(held, self.copies, region, on_image_grid=False)
        if not (painted := ", ".join(copy.name for copy in choice.copies if copy.is_edited)):
            return Reading(replace(pyramid, name=held.name), level)
        for number in range(level, len(pyramid.levels)):
            first, *left_out = replace(choice, region=Region()).parts(number)
            if not left_out:
                coarser = f", so {held.name} is read at level {pyramid.levels[number].name}" if number > level else ""
                notice = f"What was painted on {painted} is counted in{coarser}."
                return Reading(replace(first.pyramid, name=held.name), 0, [notice])
        raise RegionError(
            f"What was painted on {painted} cannot be laid over {held.name}. Choose one such layer itself, "
            "or a region that leaves it out."
        )


class Changes:
    """Watches subjects from before they are read. `reason` says why what was read of them may no longer hold."""

    noticed = Signal()

    def __init__(self, viewer: Any, subjects: Sequence[Subject]) -> None:
        self._viewer, self._subjects = viewer, subjects
        self.reason: str | None = None
        self._in_memory = [
            held for item in subjects for held in (item.held, *item.copies) if held.is_labels and held.is_in_memory
        ]
        self._checksums: list[int] | None = None
        self._tasks = Tasks(lambda error: None, lambda: None)
        self._rest = timer_of(self)
        self._rest.setSingleShot(True)
        self._rest.setInterval(_REST_MILLISECONDS)
        self._rest.timeout.connect(self._compare)
        self._journals = {journal: item for item in subjects if (journal := journal_behind(item.held.pyramid))}
        self._connections: list[tuple[Any, Any]] = [(viewer.layers.events, self._on_event)]
        self._connections += [(journal.changed, self._on_edit) for journal in self._journals]

    def start(self) -> None:
        for event, callback in self._connections:
            event.connect(callback)

    def remember(self) -> None:
        """For the background task, before it reads. napari's undo sends no event of its own, so voxels are compared."""
        self._checksums = self._checksums_now()

    def stop(self) -> None:
        self._rest.stop()
        self._tasks.abandon()
        while self._connections:
            event, callback = self._connections.pop()
            event.disconnect(callback)

    def _checksums_now(self) -> list[int]:
        return [checksum_of(held.states[0].arrays[0]) for held in self._in_memory]

    def _notice(self, name: str, what: str = "has changed") -> None:
        self.reason = f"Out of date: {name} {what} since this table was made. Measure again."
        self.noticed.emit()

    def _on_edit(self, journal: Any) -> None:
        """On any thread."""
        on_gui_thread(self._notice, self._journals[journal].held.name)

    def _on_event(self, event: Any) -> None:
        if event.type == "removed":
            if any(event.value is item.layer for item in self._subjects):
                self._notice(event.value.name, "was removed")
        elif event.type in _CHANGES:
            layer = event.sources[0]
            for item in self._subjects:
                # Paint may be on a copy that was loaded later.
                now = Subject.of(self._viewer, item.layer) if event.type == "paint" else None
                if layer in (now or item).layers:
                    self._notice(layer.name)
        elif event.type == "set_data" and any(event.sources[0] is held.layers[0] for held in self._in_memory):
            self._rest.start()

    def _compare(self) -> None:
        def done(checksums: list[int]) -> None:
            for held, before, now in zip(self._in_memory, self._checksums or checksums, checksums, strict=True):
                if before != now:
                    self._notice(held.name)

        if not self.reason:
            self._tasks.start("compare", lambda _: self._checksums_now(), done)
