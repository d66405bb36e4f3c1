"""What the docks have chosen for a window. It outlives them, so that a workspace can save and restore it."""

from __future__ import annotations

from dataclasses import dataclass

from psygnal import Signal

from napari_ome_regions.formats.workspace.records import Workspace
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.viewer.per_viewer import one_per_viewer


@dataclass(eq=False)
class DockState:
    region: Region | None = None
    shows_side_planes: bool = False
    """Whether they have been seen and are still switched on, even while their dock lies behind another."""
    has_crosshair: bool = False
    """Whether they show something at this moment."""

    changed = Signal()
    """A dock has changed it."""
    restored = Signal(Workspace)
    """A workspace has been opened, and the docks should follow it."""


dock_state_of = one_per_viewer(lambda viewer: DockState())
