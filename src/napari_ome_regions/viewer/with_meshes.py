"""What workspaces, side planes and figures ask about meshes. A window that has none never imports their code."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from napari.layers import Surface
from qtpy.QtWidgets import QApplication

from napari_ome_regions.storage.loop import Cancel


def _may_have_meshes(viewer: Any) -> bool:
    return viewer.dims.ndisplay == 3 or any(isinstance(layer, Surface) for layer in viewer.layers)


def is_switched_on(viewer: Any, layer: Any) -> bool:
    """As the user chose, although meshes hide the volumes in 3D, and are themselves hidden in 2D."""
    if layer.visible or not _may_have_meshes(viewer):
        return bool(layer.visible)
    from napari_ome_regions.viewer.meshes.saved import is_visible

    return is_visible(viewer, layer)


def switch(viewer: Any, layer: Any, *, on: bool) -> None:
    if not _may_have_meshes(viewer):
        layer.visible = on
        return
    from napari_ome_regions.viewer.meshes.saved import set_visible

    set_visible(viewer, layer, on)


def is_meshing(viewer: Any) -> bool:
    """Whether the view shows a coarse mesh or plane in place of the final one."""
    if not _may_have_meshes(viewer):
        return False
    from napari_ome_regions.viewer.meshes.saved import meshes_are_busy

    return meshes_are_busy(viewer)


def sharper_plane_of(viewer: Any, layer: Any, side: int) -> Callable[[Cancel], dict[str, Any]] | None:
    """If the layer is the plane through the meshes: what reads its `data` and `texture` with up to `side` voxels."""
    if not isinstance(layer, Surface):
        return None
    from napari_ome_regions.viewer.meshes.saved import is_mesh_plane, sharper_plane

    return sharper_plane(viewer, side) if is_mesh_plane(layer) else None


def wait_for_meshes(viewer: Any) -> None:
    """For a script, which has no event loop to bring them."""
    from napari_ome_regions.viewer.meshes.saved import meshes_are_busy

    while meshes_are_busy(viewer):
        QApplication.processEvents()
        time.sleep(0.01)
