"""Keeping one viewer's canvas fed: following its moves, and drawing again what comes late. All on the GUI thread."""

from __future__ import annotations

import contextlib
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from qtpy.QtCore import QCoreApplication, QThread, QTimer

from napari_ome_regions.arrays.reading import nothing_stored
from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.storage.chunks.fetcher import Urgency
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.storage.rest import rest
from napari_ome_regions.viewer.caller import find_caller
from napari_ome_regions.viewer.gui_thread import on_gui_thread
from napari_ome_regions.viewer.layers.ours import arrays_of, has_voxels, stream_of, streamed_layers
from napari_ome_regions.viewer.streaming.array import are_of_one_stream, stream_arrays
from napari_ome_regions.viewer.streaming.garbage import REST_MILLISECONDS, collect_if_soon_due
from napari_ome_regions.viewer.streaming.lookahead import Lookahead
from napari_ome_regions.viewer.streaming.pointer import guard_values, on_canvas
from napari_ome_regions.viewer.streaming.status import CanvasStatus, notify
from napari_ome_regions.viewer.streaming.stream import LayerStream
from napari_ome_regions.viewer.timers import timer_of

PATIENCE = 0.025
"""Seconds that a move by hand waits for its chunks, so that a quick source shows no stand-in."""
_REDRAW_SECONDS = 0.1
"""Between two drawings of a slice that is still coming."""
_GUI_SECONDS = 0.25
"""How long napari's slicing thread waits for the GUI's, which may itself be waiting for that slice."""
_LOADING = "Loading…"

_owners: weakref.WeakKeyDictionary[LayerStream, weakref.ref[Any]] = weakref.WeakKeyDictionary()
"""The layer that each stream serves."""


def _timer(owner: object, call: Callable[[], object], milliseconds: int, *, repeats: bool = False) -> QTimer:
    timer = timer_of(owner)
    timer.setInterval(milliseconds)
    timer.setSingleShot(not repeats)
    timer.timeout.connect(call)
    return timer


class Streamer:
    """`on_stand_in` is called when the first of a run of stand-ins has been drawn."""

    def __init__(self, viewer: Any, status: CanvasStatus, on_stand_in: Callable[[], object]) -> None:
        self._viewer, self._status, self._on_stand_in = weakref.ref(viewer), status, on_stand_in
        self.moved_by_hand, self.deadline, self.interrupt = False, 0.0, Cancel()
        self.is_secondary = False
        """Set for a side canvas before it gets layers: it fetches after the main view, never ahead, and never waits."""
        self._lookahead = Lookahead()
        self._has_noticed = self._is_loading = self._had_tiles = self._is_redrawing = False
        self._next_redraw = 0.0
        self._asked: weakref.WeakKeyDictionary[LayerStream, int] = weakref.WeakKeyDictionary()
        """Each stream's `draw_count` when napari was last asked to draw it again."""
        self._has_contrast: weakref.WeakSet[LayerStream] = weakref.WeakSet()
        self._after_move, self._after_frame = _timer(self, self._look_ahead, 0), _timer(self, rest.end, 0)
        self._when_idle = _timer(self, self._warm_up, 400)
        self._at_rest = _timer(self, collect_if_soon_due, REST_MILLISECONDS)
        self._poll = _timer(self, self._check, 10, repeats=True)
        self._later = _timer(self, self._follow_up, 100, repeats=True)

        dims, camera = viewer.dims.events, viewer.scene.camera.events
        for event in (dims.point, dims.order, dims.ndisplay, camera.center, camera.zoom):
            event.connect(self._on_move)
        viewer.canvas.events.size.connect(self._on_resize)
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        if application := QCoreApplication.instance():
            application.aboutToQuit.connect(self._stop_waiting)
        for layer in viewer.layers:
            self._follow(layer)

    @property
    def urgency(self) -> Urgency:
        """Of what its canvas shows."""
        return Urgency.BESIDE if self.is_secondary else Urgency.VISIBLE

    @property
    def is_busy(self) -> bool:
        """Whether some visible layer does not show its final pixels yet, and may still get them."""
        for layer, stream in self._visible():
            drawn = on_canvas(layer, stream)
            if not layer.loaded or (drawn.tile and not drawn.failure):
                return True
        return bool(self._after_move.isActive())

    @property
    def failure(self) -> BaseException | None:
        """Why some visible layer shows stripes, if one does."""
        return next(filter(None, (on_canvas(*pair).failure for pair in self._visible())), None)

    def fetch_visible(self, *, by_hand: bool) -> None:
        """Start on all visible layers at once, as napari slices them one after another."""
        if (viewer := self._viewer()) and self._lookahead.fetch_visible(viewer, self.urgency, coarse_first=by_hand):
            self.deadline = 0.0 if self._is_redrawing or self.is_secondary else time.monotonic() + PATIENCE
        self._keep_checking()

    def let_gui_ask_first(self) -> None:
        """For napari's slicing thread, which hears of a move before we do and would overtake the coarse picture."""
        with contextlib.suppress(TimeoutError):
            on_gui_thread(lambda: self.fetch_visible(by_hand=self.moved_by_hand)).result(_GUI_SECONDS)

    def redraw(self, layer: Any, *, kept_level: bool = False) -> None:
        if kept_level and layer.ndim == 2 and layer.multiscale:  # napari reads it again only for new data
            layer.data = list(layer.data)
        else:
            layer.refresh(extent=False)

    def _visible(self) -> Iterator[tuple[Any, LayerStream]]:
        viewer = self._viewer()
        return ((layer, stream) for layer, stream in (streamed_layers(viewer) if viewer else ()) if layer.visible)

    def _on_inserted(self, event: Any) -> None:
        self._follow(event.value)

    def _follow(self, layer: Any) -> None:
        if has_voxels(layer):
            layer.events.data.connect(self._on_data)
            self._adopt(layer)

    def _on_data(self, event: Any) -> None:
        self._adopt(event.source)

    def _adopt(self, layer: Any) -> None:
        arrays = arrays_of(layer)
        if not are_of_one_stream(arrays):
            return
        stream = stream_of(layer)
        if stream is None or _owners.setdefault(stream, weakref.ref(layer)) != weakref.ref(layer):
            # Some levels of another layer, or all: it gets a stream of its own, and this is called again.
            own = stream_arrays(arrays[0].stream.with_levels(array.level for array in arrays))
            self._watch(own[0].stream, layer)
            layer.data = own if layer.multiscale else own[0]
            return
        self._watch(stream, layer)
        guard_values(layer)
        layer.events.visible.connect(self._on_move)
        layer.events.set_data.connect(self._on_slice)
        self._after_move.start()

    def _watch(self, stream: LayerStream, layer: Any) -> None:
        _owners[stream], stream.watcher = weakref.ref(layer), self

    def _on_removed(self, event: Any) -> None:
        layer = event.value
        if has_voxels(layer):
            layer.events.data.disconnect(self._on_data)
        if (stream := stream_of(layer)) and stream.watcher is self:
            stream.stop()
            stream.watcher = None
            _owners.pop(stream, None)
        if (viewer := self._viewer()) and not any(streamed_layers(viewer)):  # as when the viewer closes
            self._stop_waiting()
            for timer in (self._after_move, self._after_frame, self._when_idle, self._at_rest, self._poll, self._later):
                timer.stop()
            self._lookahead.close()
            self._report()
        else:
            self._after_move.start()

    def _stop_waiting(self) -> None:
        self.interrupt, waits = Cancel(), self.interrupt
        waits.cancel()

    def _on_resize(self, _: object = None) -> None:
        if QThread.currentThread().loopLevel():  # and not by a script that lets Qt catch up
            self._on_move()

    def _on_move(self, _: object = None) -> None:
        rest.end()  # napari has heard of the move before us, and has made its slices
        was_by_hand, self.moved_by_hand = self.moved_by_hand, self.is_secondary or find_caller().is_by_hand
        if self.moved_by_hand:
            self._stop_waiting()
        elif was_by_hand:  # a script has taken over, and napari may see no need to slice again
            for layer, stream in list(self._visible()):
                if on_canvas(layer, stream).tile or not layer.loaded:
                    self.redraw(layer, kept_level=stream.overview.tile is not None)
        if not self._after_move.isActive() and (viewer := self._viewer()) and any(streamed_layers(viewer)):
            self._after_move.start()

    def _look_ahead(self) -> None:
        self.fetch_visible(by_hand=self.moved_by_hand)
        if not self.is_secondary:
            self._lookahead.fetch_ahead()
            self._later.start()
            self._at_rest.start()
        self._on_slice()

    def _follow_up(self) -> None:
        """Go on to what lies ahead, and take back the start of a chunk that has turned out damaged."""
        self._lookahead.fetch_ahead()
        if not any(map(self._lookahead.is_fetching, (Urgency.VISIBLE, Urgency.AHEAD))):
            self._later.stop()
        if self._lookahead.take_damage():
            with self._redrawing():
                for layer, _ in list(self._visible()):
                    self.redraw(layer)

    def _on_slice(self, _: object = None) -> None:
        self._report()  # at once, so that no frame shows a stand-in without saying so
        self._after_frame.start()
        self._when_idle.start()
        self._keep_checking()

    def _warm_up(self) -> None:
        self._status.warm_up(_LOADING)

    def _keep_checking(self) -> None:
        if not self._poll.isActive():
            self._poll.start()

    def _check(self) -> None:
        viewer, has_tiles = self._viewer(), False
        may_draw_part = time.monotonic() > self._next_redraw
        has_coarse_picture = self._lookahead.take_coarse_picture()
        for layer, stream in list(streamed_layers(viewer)) if viewer else ():
            if not layer.visible or (layer.loaded and self._asked.get(stream) == stream.draw_count):
                stream.stop()  # the second: the slice has left the layer, so napari reads nothing of it
            tiles = [
                drawn.tile for drawn in (stream.view, stream.overview) if drawn.tile and not drawn.tile.is_released
            ]
            has_tiles |= bool(tiles) or not layer.loaded
            if not layer.loaded:
                continue
            if stream.found_limits and stream not in self._has_contrast:  # its middle had held no data
                layer.contrast_limits = stream.found_limits
                self._has_contrast.add(stream)
            shown = on_canvas(layer, stream).tile
            due = [tile for tile in tiles if tile.has_news and (tile.has_ended or (may_draw_part and tile is shown))]
            if due or (has_coarse_picture and shown in tiles):
                self._asked[stream] = stream.draw_count
                with self._redrawing():
                    self.redraw(layer, kept_level=stream.overview.tile in due)
        if has_tiles and not self._had_tiles:
            self._on_stand_in()
        self._had_tiles = has_tiles
        self._report()
        if not has_tiles:
            self._poll.stop()

    @contextlib.contextmanager
    def _redrawing(self) -> Iterator[None]:
        """Drawing what has come takes at most a quarter of the time, which leaves the rest to fetching it."""
        start, self._is_redrawing = time.monotonic(), True
        try:
            yield
        finally:
            self._is_redrawing = False
            self._next_redraw = time.monotonic() + max(_REDRAW_SECONDS, 3 * (time.monotonic() - start))

    def _report(self) -> None:
        problems, remarks, is_loading, failure = [], [], False, None
        for layer, stream in self._visible():
            drawn = on_canvas(layer, stream)
            tile = drawn.tile if drawn.tile and not drawn.tile.is_released else None
            if tile and tile.failure:
                problems.append(f"{layer.name} could not be read; stripes are not data.")
                failure = failure or tile.failure
            elif drawn.is_too_wide:
                remarks.append(f"{layer.name} has no level this coarse. Zoom in, or load a region.")
            elif drawn.nothing_stored:
                remarks.append(nothing_stored(layer.name))
            elif tile or (self._is_loading and not layer.loaded):  # napari has yet to draw what its thread has read
                is_loading = True
        if failure and not self._has_noticed:
            notify(failure if isinstance(failure, OmeRegionsError) else repr(failure))
        self._has_noticed, self._is_loading = failure is not None, is_loading
        if is_loading:
            remarks.append(_LOADING)
        self._status.say("slices", problems + remarks, alarm=bool(problems))
