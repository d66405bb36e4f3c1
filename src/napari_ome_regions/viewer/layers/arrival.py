"""Layers on their way into a viewer. They read nothing until all are there, and the view is where it belongs.

napari slices a new layer at z = 0, several times, before it moves the slider.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from qtpy.QtCore import QTimer

from napari_ome_regions.catalog.opening import Opening
from napari_ome_regions.formats.display import type_limits
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.viewer.caller import Caller, find_caller
from napari_ome_regions.viewer.layers.build import LayerData, placement
from napari_ome_regions.viewer.layers.origin import KEY, LayerOrigin
from napari_ome_regions.viewer.layers.ours import origin_of, stream_of
from napari_ome_regions.viewer.navigation.world import (
    LengthUnit,
    go_to,
    length_of,
    look_at_pyramid,
    position,
    show_plane,
    world_unit,
)
from napari_ome_regions.viewer.streaming.array import stream_behind
from napari_ome_regions.viewer.streaming.status import notify
from napari_ome_regions.viewer.streaming.stream import LayerStream
from napari_ome_regions.viewer.windows import services_of

_FIRST_VIEW_BYTES = 2**27
_MOST_NOTICES = 5
_WORTH_A_NOTICE = (
    "labels-outside",
    "axes-reversed",
    "unit-mix-up",
    "no-geometry",
    "transform-not-applied",
    "absent-wells",
    "webknossos-mappings",
)


class Arrival:
    """napari does not tell a reader which viewer is asking, so this waits at each of `viewers` for the layers.

    `then` is called with the one that got them. If another gets them, such as one without a window, they just read.
    """

    def __init__(
        self,
        viewers: Sequence[Any],
        openings: Sequence[Opening],
        layers: Sequence[LayerData],
        then: Callable[[Any], None] | None = None,
    ) -> None:
        self._openings, self._then = openings, then
        self._origins = [options["metadata"][KEY] for _, options, _ in layers]
        arrays = (data if isinstance(data, list) else [data] for data, _, _ in layers)
        self._streams = list(filter(None, map(stream_behind, arrays)))
        self._made_in = layers[0][1]["units"][-1]
        self._added: list[Any] = []
        self._viewer: Any = None
        self._unit = LengthUnit()
        self._connections = []
        for stream in self._streams:
            stream.hold = self._holds
        for viewer in viewers:
            services_of(viewer)
            events = viewer.layers.events
            for event, handler in ((events.inserting, self._on_inserting), (events.inserted, self._on_inserted)):
                self._connections.append((event, event.connect(functools.partial(handler, viewer), position="last")))
        QTimer.singleShot(0, lambda: self._end())  # should napari have made other layers of them, or failed to

    def _holds(self, caller: Caller) -> bool:
        if self._viewer is None and not caller.is_new_layer:
            self._end()
        return bool(self._connections)

    def _on_inserting(self, viewer: Any, _: object) -> None:
        if self._viewer is None:
            self._viewer, self._unit = viewer, world_unit(viewer)

    def _on_inserted(self, viewer: Any, event: Any) -> None:
        layer = event.value
        if (origin := origin_of(layer)) and origin in self._origins:
            layer.metadata[KEY] = origin  # the caller of `viewer.open` may have given metadata of its own
            self._added.append(layer)
            self._take_unit(layer, origin)
        if len(self._added) == len(self._origins):
            try:
                _settle(viewer, self._openings, self._added)
                if self._then:
                    self._then(viewer)
            finally:
                self._end()

    def _take_unit(self, layer: Any, origin: LayerOrigin) -> None:
        """The layer was made for the viewer in use, and the one that got it may count in another unit."""
        own = length_of(layer.units[-1])
        if own and own.micrometres != self._unit.micrometres and str(layer.units[-1]) == self._made_in:
            for name, value in placement(origin.pyramid, origin.grid, self._unit).items():
                setattr(layer, name, value)

    def _end(self) -> None:
        while self._connections:
            event, handler = self._connections.pop()
            event.disconnect(handler)
        for stream in self._streams:
            stream.hold = None
        added, viewer = self._added, self._viewer
        self._added, self._viewer, self._streams, self._origins = [], None, [], []
        if added:
            streamer = services_of(viewer).streamer
            streamer.moved_by_hand = find_caller().is_by_hand
            for layer in added:
                if stream_of(layer):
                    streamer.redraw(layer, kept_level=True)


def _settle(viewer: Any, openings: Sequence[Opening], added: Sequence[Any]) -> None:
    for layer in added:
        if hasattr(layer, "contrast_limits_range"):
            _widen_contrast_range(layer)
    viewer.canvas.overlays["scale_bar"].visible = True
    first: LayerOrigin = added[0].metadata[KEY]
    opening = openings[0]
    if len(viewer.layers) == len(added):
        viewer.reset_view()
        if (stream := stream_of(added[0])) and _is_too_wide_to_open(stream):
            go_to(viewer, {}, min(first.pyramid.levels[-1].grid.voxel_size.values()))
        if not first.pyramid.affine:
            go_to(viewer, {axis: at for axis, at in first.pyramid.grid.middle.items() if axis == "z"})
    subject = opening.subject
    if opening.view.position:
        show_plane(viewer, opening.view.plane)
        go_to(viewer, opening.view.position, opening.view.pixel_size)
    elif subject and ((subject.is_labels and not first.pyramid.is_labels) or not _is_in(viewer, subject)):
        look_at_pyramid(viewer, subject)
    for opening in openings:
        if opening.view.places:
            from napari_ome_regions.viewer.places.collection import places_of

            places_of(viewer).add(*opening.view.places)
        for notice in _notices(opening)[:_MOST_NOTICES]:
            notify(notice)


def _widen_contrast_range(layer: Any) -> None:
    """napari ends its slider at the limits that it is given."""
    low, high = layer.contrast_limits
    is_float = layer.dtype.kind == "f"
    least, most = (-math.inf, math.inf) if is_float else type_limits(layer.dtype)
    room = high - low if is_float else max(high - low, 255)
    layer.contrast_limits_range = (min(low, max(least, low - room)), max(high, min(most, high + room)))


def _is_too_wide_to_open(stream: LayerStream) -> bool:
    """Whether it lacks coarse levels, and one whole plane of the coarsest that it has costs too much."""
    voxels = stream.last_stored
    plane = voxels.view([*(range(1) for _ in voxels.shape[:-2]), *voxels.whole[-2:]])
    return not stream.levels[-1].is_stored and plane.touched_bytes > _FIRST_VIEW_BYTES


def _is_in(viewer: Any, pyramid: Pyramid) -> bool:
    """Whether the middle of the view lies in a pyramid."""
    here = position(viewer)
    return all(low <= here.get(axis, low) <= high for axis, (low, high) in pyramid.region.spans.items())


def _notices(opening: Opening) -> list[str]:
    notices = list(opening.notices)
    for pyramid in opening.pyramids:
        if doubts := [finding.message for finding in pyramid.findings if finding.code in _WORTH_A_NOTICE]:
            notices.append(f"{pyramid.name}: {' '.join(doubts)}")
    return notices
