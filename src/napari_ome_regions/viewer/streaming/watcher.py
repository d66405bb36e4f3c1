"""Who asks for a slice, a hand or a script, as the viewer that shows it knows."""

from __future__ import annotations

import threading
from typing import Protocol

from napari_ome_regions.storage.chunks.fetcher import Urgency
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.caller import Caller


class Watcher(Protocol):
    """The viewer that explains stand-ins and stripes, and draws them again."""

    is_secondary: bool
    moved_by_hand: bool
    deadline: float
    """The `time.monotonic()` until which all slices of a move by hand may wait."""
    interrupt: Cancel
    """Ends the waits of napari's slicing thread."""

    @property
    def urgency(self) -> Urgency: ...

    def fetch_visible(self, *, by_hand: bool) -> None: ...

    def let_gui_ask_first(self) -> None: ...


def start_view(watcher: Watcher, caller: Caller) -> bool:
    """A slice lacks chunks: have the viewer start on all its layers. Says whether a stand-in will do."""
    if threading.current_thread() is not threading.main_thread():  # napari's slicing thread, whose stack tells nothing
        watcher.let_gui_ask_first()
        return watcher.is_secondary or watcher.moved_by_hand
    by_hand = watcher.is_secondary or (caller.is_by_hand and (watcher.moved_by_hand or not caller.is_painting))
    watcher.fetch_visible(by_hand=by_hand)
    return by_hand
