"""Painting on layers in memory, which napari would discard without a word when they or their window go."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Labels
from napari.utils.notifications import show_error, show_info
from psygnal import Signal
from qtpy.QtCore import QCoreApplication, QTimer

from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.overlay.folder import SUFFIX, kept_home
from napari_ome_regions.text import without_markup
from napari_ome_regions.viewer.gui_thread import on_gui_thread
from napari_ome_regions.viewer.layers.build import checksum_of
from napari_ome_regions.viewer.layers.current import LayerState, as_in_layer
from napari_ome_regions.viewer.navigation.world import world_unit

_OFFER = "Plugins > OME Regions > Edit brings it back."

_watched: weakref.WeakSet[Painting] = weakref.WeakSet()


@contextlib.contextmanager
def saving(arrays: Iterable[Any]) -> Iterator[None]:
    """If the block succeeds, these need not be kept as they were when it began. It goes through their voxels."""
    checksums = [(array, checksum_of(array)) for array in arrays if isinstance(array, np.ndarray)]
    yield
    for array, checksum in checksums:
        count_as_saved(array, checksum)


def count_as_saved(array: Any, checksum: int) -> None:
    for painting in list(_watched):
        if painting.array is array:
            painting.safe = checksum


class Painting:
    """What has to be kept of one layer. It does not hold the layer, as it acts when that is gone."""

    def __init__(self, layer: Any, unit: str) -> None:
        self.state, self._unit = LayerState.of(layer), unit
        self.is_painted, self._lock = False, threading.Lock()
        self.safe = origin.checksum if (origin := self.state.origin) else None
        """The checksum of its voxels as they were last loaded, saved or kept."""
        self.folder: Path | None = None
        """Where it was kept last."""
        _watched.add(self)

    @property
    def array(self) -> Any:
        return self.state.arrays[0]

    def on_paint(self, event: Any) -> None:
        self.is_painted, self.state = True, LayerState.of(event.source)

    def on_data(self, event: Any) -> None:
        self.state = LayerState.of(event.source)

    def keep(self) -> bool:
        """Says whether there was anything to keep."""
        before = self.state.as_loaded
        if not isinstance(self.array, np.ndarray) or not (self.is_painted or before):
            return False
        from napari_ome_regions.edits.loaded import keep  # most windows never need them
        from napari_ome_regions.edits.opening import discard

        with self._lock:
            checksum = checksum_of(self.array)
            if checksum == self.safe or (folder := keep(as_in_layer(self.state, self._unit), before)) is None:
                return False
            earlier, self.folder, self.safe = self.folder, folder, checksum
            if earlier:
                with contextlib.suppress(OmeRegionsError):
                    discard(earlier)
        return True


class Keeper:
    kept = Signal()

    def __init__(self, viewer: Any) -> None:
        self._viewer = weakref.ref(viewer)
        self._paintings: weakref.WeakKeyDictionary[Any, tuple[Painting, weakref.finalize[Any, Any]]] = (
            weakref.WeakKeyDictionary()
        )
        self._threads: list[threading.Thread] = []
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        if application := QCoreApplication.instance():
            application.aboutToQuit.connect(self._keep_all)
            application.lastWindowClosed.connect(self._keep_all)
        for layer in viewer.layers:
            self._watch(layer)
        QTimer.singleShot(1000, _offer_once)

    @property
    def is_busy(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def came_from(self, layer: Any, folder: Path) -> None:
        """A layer was restored. If it is painted on and kept again, that takes the folder's place."""
        painting = self._paintings[layer][0]
        painting.folder = folder

    def _on_inserted(self, event: Any) -> None:
        self._watch(event.value)

    def _watch(self, layer: Any) -> None:
        if isinstance(layer, Labels) and isinstance(layer.data, np.ndarray) and layer not in self._paintings:
            painting = Painting(layer, world_unit(self._viewer()).name)
            layer.events.paint.connect(painting.on_paint)
            layer.events.data.connect(painting.on_data)
            # It is also called when Python exits, and when a window that was closed is forgotten.
            self._paintings[layer] = painting, weakref.finalize(layer, painting.keep)

    def _on_removed(self, event: Any) -> None:
        if event.value in self._paintings:
            painting, last_call = self._paintings.pop(event.value)
            last_call.detach()
            painting.state = LayerState.of(event.value)
            # No daemon, so that Python waits for it.
            self._threads = [
                *filter(threading.Thread.is_alive, self._threads),
                threading.Thread(target=self._keep, args=[painting]),
            ]
            self._threads[-1].start()

    def _keep(self, painting: Painting) -> None:
        name = without_markup(painting.state.name)
        try:
            if painting.keep():
                on_gui_thread(self._tell, f"Your painting on {name} was not saved, and is kept. {_OFFER}")
        except OmeRegionsError as error:
            on_gui_thread(
                self._take_back, painting, f"Your painting on {name} could not be kept. {without_markup(error)}"
            )

    def _tell(self, text: str) -> None:
        show_info(text)
        self.kept.emit()

    def _take_back(self, painting: Painting, text: str) -> None:
        """On a full disk, memory is the only place that is left for it."""
        show_error(text)
        if viewer := self._viewer():
            options = {key: value for key, value in painting.state.options.items() if key != "rgb"}
            self._paintings[viewer.add_labels(painting.array, **options)][0].is_painted = True

    def _keep_all(self) -> None:
        for layer, (painting, _) in list(self._paintings.items()):
            painting.state = LayerState.of(layer)
            self._keep(painting)


@functools.cache
def _offer_once() -> None:
    if any(kept_home().glob(f"*{SUFFIX}")):
        show_info(f"Painting that was not saved is kept from an earlier time. {_OFFER}")
