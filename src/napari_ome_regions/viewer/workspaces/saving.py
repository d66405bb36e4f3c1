"""Saving a workspace."""

from __future__ import annotations

import os
from typing import Any

from napari_ome_regions.export.save import Saved
from napari_ome_regions.export.target import source_paths
from napari_ome_regions.viewer.streaming.status import notify
from napari_ome_regions.viewer.workspaces.files import check_workspace_target, write_workspace
from napari_ome_regions.viewer.workspaces.snapshot import Snapshot


def save_workspace(viewer: Any, target: str | os.PathLike[str]) -> Saved:
    """Write a viewer's layers, view, region and places to a `.regions.json`. It replaces only an earlier workspace.

    The result's `notices` name each layer that it could not hold, and napari shows them.
    """
    saved = save_snapshot(Snapshot.of(viewer), target)
    if saved.notices:
        notify(" ".join(saved.notices))
    return saved


def save_snapshot(snapshot: Snapshot, target: str | os.PathLike[str]) -> Saved:
    """On any thread."""
    sources = source_paths(snapshot.pyramids)
    path = check_workspace_target(target, sources)
    workspace, notices = snapshot.workspace(path.parent)
    write_workspace(workspace, path, sources)
    return Saved(path, tuple(notices))
