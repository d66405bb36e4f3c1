"""Opening workspaces on behalf of napari: for a script at once, and for a drop or a menu in the background."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from napari import current_viewer
from qtpy.QtCore import QTimer

from napari_ome_regions.errors import SourceError
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.caller import find_caller
from napari_ome_regions.viewer.layers.origin import KEY
from napari_ome_regions.viewer.navigation.world import LengthUnit, world_unit
from napari_ome_regions.viewer.plugin.settings import follow_settings
from napari_ome_regions.viewer.streaming.status import notify
from napari_ome_regions.viewer.windows import open_viewers, services_of, viewer_in_use
from napari_ome_regions.viewer.workspaces.files import workspace_path
from napari_ome_regions.viewer.workspaces.opening import Opened, Restoration, announce, preparation, restore
from napari_ome_regions.viewer.workspaces.preparing import PreparedWorkspace, prepare_workspace
from napari_ome_regions.viewer.workspaces.snapshot import Snapshot


def read_for_napari(source: str) -> list[Any]:
    """The layers that a reader returns, if any."""
    viewer = current_viewer()
    if viewer is not None and find_caller().is_by_hand:
        restore_in_background(viewer_in_use(), source)
        return []
    follow_settings()
    unit = LengthUnit() if viewer is None else world_unit(viewer)
    prepared = prepare_workspace(workspace_path(source), Snapshot(), unit, None, Cancel())
    if not prepared.new:
        raise SourceError(f"{prepared.path} has no layer that can be opened. {' '.join(prepared.notices[:5])}".strip())
    if viewer is None:
        for notice in prepared.notices:
            notify(notice)
    else:
        _finish_on_arrival(prepared)
    return list(prepared.new.values())


def restore_in_background(viewer: Any, source: str, then: Callable[[Opened], object] = lambda _: None) -> None:
    def done(prepared: PreparedWorkspace) -> None:
        if any(other is viewer for other in open_viewers(visible_only=True)):
            announce(opened := restore(viewer, prepared))
            then(opened)

    follow_settings()
    services_of(viewer).openings.start(("workspace", source), preparation(viewer, source), done)


def _finish_on_arrival(prepared: PreparedWorkspace) -> None:
    """napari does not tell a reader which viewer is asking, so this waits at each for the last layer."""
    viewers = open_viewers()
    restoration = Restoration(viewers, prepared)
    last = list(prepared.new.values())[-1][1]["metadata"][KEY]
    connections: list[tuple[Any, Any]] = []

    def stop_waiting() -> None:
        while connections:
            event, handler = connections.pop()
            event.disconnect(handler)

    def on_inserted(viewer: Any, event: Any) -> None:
        if event.value.metadata.get(KEY) is last:
            stop_waiting()
            announce(restoration.finish(viewer))

    for viewer in viewers:
        event = viewer.layers.events.inserted
        connections.append((event, event.connect(functools.partial(on_inserted, viewer), position="last")))
    QTimer.singleShot(0, stop_waiting)
