"""What a viewer with our layers needs beyond napari: look-ahead, sliders that reach every slice, and notices."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from napari.components.overlays import TextOverlay
from napari.settings import get_plugin_settings
from napari.utils.notifications import show_warning
from qtpy.QtCore import QTimer

from napari_ome_regions.arrays.reading import nothing_stored
from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.geometry.grid import slider_steps
from napari_ome_regions.storage.chunks.decoded import set_cache_bytes
from napari_ome_regions.text import plain, without_markup
from napari_ome_regions.viewer.layers.build import Shown, shown_by
from napari_ome_regions.viewer.navigation.world import our_layers, unwrapped, world_unit
from napari_ome_regions.viewer.streaming.lookahead import Lookahead
from napari_ome_regions.viewer.streaming.stream import Shortfall

PLUGIN = "napari-ome-regions"
STATUS = "ome_regions_status"
"""The name of our text overlay on the canvas."""

_sessions: weakref.WeakKeyDictionary[Any, Session] = weakref.WeakKeyDictionary()


def session_of(viewer: Any) -> Session:
    viewer = unwrapped(viewer)
    if viewer not in _sessions:
        _sessions[viewer] = Session(viewer)
    return _sessions[viewer]


def notify(text: object) -> None:
    show_warning(without_markup(text))


def _apply_cache_size(_: object = None) -> None:
    set_cache_bytes(int(get_plugin_settings(PLUGIN).cache.gigabytes * 1e9) or None)


def _follow_cache_setting() -> None:
    settings = get_plugin_settings(PLUGIN).cache
    settings.events.gigabytes.connect(_apply_cache_size)
    if settings.gigabytes:
        _apply_cache_size()


class Session:
    def __init__(self, viewer: Any) -> None:
        self._viewer = weakref.ref(viewer)
        self._lookahead = Lookahead()
        self._noticed: set[str] = set()
        self._adjusting = False
        self._checks_waited = 0
        self._point: tuple[float, ...] = viewer.dims.point
        self._has_contrast: weakref.WeakSet[Any] = weakref.WeakSet()
        self.on_inserted: Callable[[Any], None] | None = None
        self._moved, self._watch = QTimer(), QTimer()
        self._moved.setSingleShot(True)
        self._moved.timeout.connect(self._after_move)
        self._watch.setInterval(50)
        self._watch.timeout.connect(self._check)

        camera = viewer.scene.camera
        for event in (viewer.dims.events.point, viewer.dims.events.order, viewer.dims.events.ndisplay):
            event.connect(self._on_move)
        for event in (camera.events.center, camera.events.zoom, viewer.canvas.events.size):
            event.connect(self._on_move)
        viewer.dims.events.range.connect(self._align_sliders)
        viewer.dims.events.point.connect(self._remember_point)
        viewer.layers.events.inserted.connect(self._on_inserted, position="last")
        viewer.layers.events.removed.connect(self._on_removed)
        QTimer.singleShot(300, _follow_cache_setting)  # napari scans all plugins for it, so not before the first view

    @property
    def is_busy(self) -> bool:
        """Whether some visible layer does not show its final pixels yet, and may still get them."""
        viewer = self._viewer()
        layers = [(layer, shown) for layer, shown in our_layers(viewer) if layer.visible] if viewer else []
        owed = (_shortfall(layer, shown) for layer, shown in layers)
        late = any(gap and gap.claims and not gap.failure for gap in owed)
        return self._moved.isActive() or late or not all(layer.loaded for layer, _ in layers)

    @property
    def failure(self) -> BaseException | None:
        """Why some visible layer shows stripes, if one does."""
        viewer = self._viewer()
        gaps = [_shortfall(layer, shown) for layer, shown in our_layers(viewer) if layer.visible] if viewer else []
        return next((gap.failure for gap in gaps if gap and gap.failure), None)

    def fetch_for(self, layers: list[Any]) -> None:
        """Start on layers that are about to become visible, all at once."""
        if viewer := self._viewer():
            self._lookahead.coming = layers
            self._lookahead.fetch_visible(viewer)

    def _on_inserted(self, event: Any) -> None:
        layer = event.value
        if self.on_inserted:
            self.on_inserted(layer)
        else:
            self.adopt(layer)

    def adopt(self, layer: Any) -> None:
        if (shown := shown_by(layer)) and shown.screen:
            shown.screen.on_miss, shown.screen.is_watched = self._fetch_visible, True
            layer.events.visible.connect(self._on_move)
            layer.events.set_data.connect(self._on_slice)
        self._align_sliders()
        self._on_move()

    def _on_removed(self, event: Any) -> None:
        if (shown := shown_by(event.value)) and shown.screen:
            shown.screen.pause()
        if (viewer := self._viewer()) and not any(our_layers(viewer)):  # as when the viewer closes
            self._moved.stop()
            self._watch.stop()
            self._lookahead.close()
            self._say(viewer, [], alarm=False)
        else:
            self._on_move()

    def _on_move(self, _: object = None) -> None:
        if (viewer := self._viewer()) and any(our_layers(viewer)) and not self._moved.isActive():
            self._moved.start(0)

    def _on_slice(self, _: object = None) -> None:
        if not self._watch.isActive():
            self._watch.start()

    def _fetch_visible(self) -> None:
        if viewer := self._viewer():
            self._lookahead.fetch_visible(viewer)

    def _after_move(self) -> None:
        self._lookahead.coming = []
        self._fetch_visible()
        self._lookahead.fetch_ahead()
        self._on_slice()

    def _remember_point(self, event: Any) -> None:
        self._point = event.value

    def _align_sliders(self, _: object = None) -> None:
        """napari steps by the finest layer from the lowest voxel centre, which can skip slices of the image."""
        viewer = self._viewer()
        images = [shown for _, shown in our_layers(viewer) if not shown.pyramid.affine] if viewer else []
        if self._adjusting or viewer is None or not images:
            return
        shown = min(images, key=lambda shown: (shown.pyramid.is_labels, shown.screen is None))
        unit = world_unit(viewer).micrometres if shown.pyramid.has_units else 1.0
        grid = shown.grid.stretched(dict.fromkeys(shown.grid.space, 1 / unit))
        ranges, extent = list(viewer.dims.range), viewer.layers.extent
        if len(ranges) != len(extent.step):
            return
        for i in range(-len(grid.axes), 0):
            ranges[i] = slider_steps(grid, i, (extent.world[0][i], extent.world[1][i]), extent.step[i])
        self._adjusting = True
        try:
            viewer.dims.range = ranges
            if len(self._point) == len(ranges):  # the sliders have already pulled it onto napari's steps
                viewer.dims.point = self._point
        finally:
            self._adjusting = False

    def _check(self) -> None:
        """Show what is missing from the canvas, and draw it once it has come."""
        if (viewer := self._viewer()) is None:
            self._watch.stop()
            return
        problems, remarks, waiting = [], [], self._lookahead.is_loading
        for layer, shown in our_layers(viewer):
            if shown.screen is None:
                continue
            if not layer.visible:
                shown.screen.pause()
                continue
            gaps = list(shown.screen.shortfalls.values())
            if layer.loaded and any(gap.is_mended() for gap in gaps):
                shown.screen.forget()
                if layer.ndim == 2 and layer.multiscale:  # napari keeps its coarsest level until the data changes
                    layer.data = list(layer.data)
                layer.refresh(extent=False)
            gap = _shortfall(layer, shown)
            waiting |= not layer.loaded or any(gap.claims or gap.failure for gap in gaps)
            if gap and gap.failure:
                problems.append(f"{layer.name} could not be read; stripes are not data.")
                self._notice_once(shown, gap.failure)
            elif gap and gap.too_wide:
                remarks.append(f"{layer.name} has no level this coarse. Zoom in, or load a region.")
            elif gap and gap.nothing_stored:
                remarks.append(nothing_stored(layer.name))
            elif gap is None and layer.loaded:
                self._noticed.discard(shown.pyramid.source)
                self._find_contrast(layer, shown)
        self._checks_waited = self._checks_waited + 1 if waiting else 0
        loading = self._checks_waited > 3 and not problems  # not for a blink
        self._say(viewer, problems + remarks + ["Loading…"] * loading, alarm=bool(problems))
        if not waiting:
            self._watch.stop()

    def _find_contrast(self, layer: Any, shown: Shown) -> None:
        """An image whose middle held no data gets its contrast from the first view that does."""
        if shown.screen and shown.screen.found_limits and layer not in self._has_contrast:
            layer.contrast_limits = shown.screen.found_limits
            self._has_contrast.add(layer)

    def _notice_once(self, shown: Shown, failure: BaseException) -> None:
        if not self._noticed:
            notify(failure if isinstance(failure, OmeRegionsError) else f"{shown.pyramid.name}: {failure!r}")
        self._noticed.add(shown.pyramid.source)

    def _say(self, viewer: Any, lines: list[str], *, alarm: bool) -> None:
        overlays = viewer.canvas.overlays
        if lines and STATUS not in overlays:
            overlays[STATUS] = TextOverlay(position="top_left", box=True, font_size=10)
        if STATUS in overlays:
            overlays[STATUS].update(
                {"text": "\n".join(map(plain, lines)), "visible": bool(lines), "color": "orangered" if alarm else None}
            )


def _shortfall(layer: Any, shown: Shown) -> Shortfall | None:
    return shown.screen.shortfalls.get(layer.data_level) if shown.screen else None
