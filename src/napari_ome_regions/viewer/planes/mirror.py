"""A layer of the main view, shown again in a side plane."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from napari.layers import Points

from napari_ome_regions.overlay.voxels import journal_behind
from napari_ome_regions.viewer.copies import copy_options, follow_look, kind_of, make_copy
from napari_ome_regions.viewer.gui_thread import on_gui_thread
from napari_ome_regions.viewer.layers.ours import arrays_of, has_voxels, origin_of, stream_of

_NEW_VOXELS = {"set_data", "paint", "labels_update"}
_EDITED = "edited"
_POINT_LOOK = ("size", "symbol", "face_color", "border_color", "border_width", "shown")


def can_mirror(layer: Any) -> bool:
    """Shapes and surfaces have no useful cross-section in napari, and a flat layer has none at all."""
    return (has_voxels(layer) or isinstance(layer, Points)) and layer.ndim >= 3


def is_turned(layer: Any) -> bool:
    """napari cannot cut a layer whose axes are not those of the world, and would show a wrong plane."""
    steps = [np.subtract(layer.data_to_world(unit), layer.data_to_world(0 * unit)) for unit in np.eye(layer.ndim)]
    lengths = np.linalg.norm(steps, axis=1)
    return not np.allclose(np.abs(np.diag(steps)), lengths, rtol=1e-9, atol=0)


class Mirror:
    """It shares the original's voxels, and so the cache. `on_change` is called when it has something to catch up on."""

    def __init__(self, original: Any, on_change: Callable[[], None]) -> None:
        self.original, self._on_change = original, on_change
        self._arrays = arrays_of(original)
        self._events: set[str] = set()
        # A streamed layer has one view on its way, so the copy needs a stream of its own.
        arrays = copy.deepcopy(self._arrays) if stream_of(original) else self._arrays
        data = original.data.copy() if not arrays else arrays if original.multiscale else arrays[0]
        options: dict[str, Any] = copy_options(original) | {"visible": False}
        if options.get("show_selected_label"):  # until it is shown
            options["show_selected_label"] = options["colormap"].use_selection = False
        self.layer = make_copy(kind_of(original), data, options)
        if stream := stream_of(self.layer):
            stream.wants_limits = False
        original.events.connect(self._on_event)
        origin = origin_of(original)
        self._journal = origin and journal_behind(origin.pyramid)
        if self._journal:
            self._journal.changed.connect(self._on_edit)

    def close(self) -> None:
        if self._journal:
            self._journal.changed.disconnect(self._on_edit)
        self.original.events.disconnect(self._on_event)

    @property
    def is_outdated(self) -> bool:
        """Whether the original has been given other voxels."""
        return list(map(id, arrays_of(self.original))) != list(map(id, self._arrays))

    def _on_event(self, event: Any) -> None:
        if event.type not in ("thumbnail", "loaded", "status", "help", "cursor", "scale_factor", "highlight"):
            self._events.add(event.type)
            self._on_change()

    def _on_edit(self) -> None:
        """On any thread."""
        self._events.add(_EDITED)
        on_gui_thread(self._on_change)

    def catch_up(self) -> None:
        events, self._events = self._events, set()
        if events - _NEW_VOXELS:
            if isinstance(self.original, Points):
                self._copy_points()
            follow_look(self.original, self.layer, with_colours="colormap" in events)
        stream = stream_of(self.layer)
        if stream and _EDITED in events:
            stream.stop()  # or a slice that is still coming would keep the parts that it has
        if _EDITED in events or (events & _NEW_VOXELS and self._arrays and not stream):
            self.layer.refresh(extent=False, thumbnail=False)

    def show(self) -> None:
        self.layer.visible = True
        follow_look(self.original, self.layer, with_colours=False)

    def _copy_points(self) -> None:
        original, layer = self.original, self.layer
        layer.text = None
        layer.data = original.data.copy()
        if len(original.data):
            for name in _POINT_LOOK:
                setattr(layer, name, getattr(original, name))
            layer.features = original.features.copy()
            layer.text = original.text.model_dump()
