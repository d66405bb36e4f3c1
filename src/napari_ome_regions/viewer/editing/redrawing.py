"""Drawing a layer again when the edits that it shows have changed, whoever changed them."""

from __future__ import annotations

import weakref
from typing import Any

from napari_ome_regions.overlay.folder import FORMAT
from napari_ome_regions.viewer.gui_thread import on_gui_thread
from napari_ome_regions.viewer.layers.ours import streamed_layers
from napari_ome_regions.viewer.streaming.streamer import Streamer


class Redrawing:
    def __init__(self, viewer: Any, streamer: Streamer) -> None:
        self._viewer, self._streamer = weakref.ref(viewer), streamer
        viewer.layers.events.inserted.connect(self._follow)
        self._follow()

    def _edited_layers(self) -> list[tuple[Any, Any, Any]]:
        viewer, found = self._viewer(), []
        for layer, stream in streamed_layers(viewer) if viewer else ():
            if stream.origin and stream.origin.pyramid.format == FORMAT:
                from napari_ome_regions.overlay.voxels import journal_behind  # most windows never need it

                if journal := journal_behind(stream.origin.pyramid):
                    found.append((layer, stream, journal))
        return found

    def _follow(self, _: object = None) -> None:
        for *_, journal in self._edited_layers():
            journal.changed.connect(self._on_change, unique=True)

    def _on_change(self, changed: object) -> None:
        on_gui_thread(self._redraw, changed)

    def _redraw(self, changed: Any) -> None:
        for layer, stream, journal in self._edited_layers():
            if journal is changed:
                stream.stop()  # a slice that is still coming holds pixels from before
                if journal.draft:
                    layer.refresh(extent=False, thumbnail=False)
                else:
                    self._streamer.redraw(layer, kept_level=True)
