"""Putting a workspace into a window. What the window holds already stays, and is not added a second time."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari.layers import Labels

from napari_ome_regions.catalog.sources import Options
from napari_ome_regions.errors import SourceError
from napari_ome_regions.formats.entries import Entry
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import without_markup
from napari_ome_regions.viewer.dock_state import dock_state_of
from napari_ome_regions.viewer.docks import open_dock
from napari_ome_regions.viewer.layers.arrival import Arrival
from napari_ome_regions.viewer.layers.origin import KEY
from napari_ome_regions.viewer.layers.ours import has_voxels
from napari_ome_regions.viewer.navigation.views import show_view
from napari_ome_regions.viewer.navigation.world import unwrapped, world_unit
from napari_ome_regions.viewer.places.collection import places_of
from napari_ome_regions.viewer.streaming.status import notify
from napari_ome_regions.viewer.with_meshes import switch, wait_for_meshes
from napari_ome_regions.viewer.workspaces.display import apply_display, apply_plane
from napari_ome_regions.viewer.workspaces.files import workspace_path
from napari_ome_regions.viewer.workspaces.layers import SavedLayer, SavedMesh, is_shown
from napari_ome_regions.viewer.workspaces.preparing import PreparedWorkspace, prepare_workspace
from napari_ome_regions.viewer.workspaces.snapshot import Snapshot, unopened

_MOST_NOTICES = 5


@dataclass(frozen=True)
class Opened:
    path: Path
    layers: tuple[Any, ...]
    """Its image and labels layers."""
    notices: tuple[str, ...]
    """Each layer that did not open, with the cause, and whatever else was left out."""


def open_workspace(viewer: Any, source: str | os.PathLike[str], *, storage_options: Options = None) -> Opened:
    """Restore a `.regions.json` in a viewer. A layer that cannot be opened is named in a notice, and the rest opens."""
    prepared = preparation(viewer, source, storage_options)(Cancel())
    announce(opened := restore(viewer, prepared))
    if any(isinstance(saved, SavedMesh) for saved in prepared.layers):
        wait_for_meshes(viewer)
    return opened


def preparation(
    viewer: Any, source: str | os.PathLike[str], storage_options: Options = None
) -> Callable[[Cancel], PreparedWorkspace]:
    """The slow half of opening, which may run on any thread. `restore` is the other."""
    window, unit = Snapshot.of(viewer), world_unit(viewer)
    return lambda cancel: prepare_workspace(workspace_path(source), window, unit, storage_options, cancel)


def restore(viewer: Any, prepared: PreparedWorkspace) -> Opened:
    viewer = unwrapped(viewer)
    restoration = Restoration([viewer], prepared)
    for data, options, kind in prepared.new.values():
        getattr(viewer, f"add_{kind}")(data, **options)
    return restoration.finish(viewer)


def announce(opened: Opened) -> None:
    first, rest = opened.notices[:_MOST_NOTICES], opened.notices[_MOST_NOTICES:]
    for notice in (*first, *([" ".join(rest)] if rest else [])):
        notify(notice[:2000])


class Restoration:
    """Made before the new layers are added to one of `viewers`, so that they read nothing until the view is there."""

    def __init__(self, viewers: Sequence[Any], prepared: PreparedWorkspace) -> None:
        self._prepared = prepared
        self._layers: dict[SavedLayer, Any] = {}
        if prepared.new:
            Arrival(viewers, [prepared.opening], list(prepared.new.values()), self._settle)

    def _settle(self, viewer: Any) -> None:
        """napari is still adding the last layer, so this adds and moves none."""
        prepared = self._prepared
        by_origin = {id(layer.metadata.get(KEY)): layer for layer in viewer.layers}
        self._layers = {saved: by_origin[id(data[1]["metadata"][KEY])] for saved, data in prepared.new.items()}
        for saved, layer in prepared.present.items():
            if layer in viewer.layers:
                self._layers[saved] = layer
                layer.name = without_markup(saved.name)
                switch(viewer, layer, on=is_shown(saved))
        for saved, layer in self._layers.items():
            apply_display(layer, Entry(saved.display, "display", prepared.notices))
        # Before the view, as meshes on their way keep napari from reading whole volumes for 3D.
        for saved in prepared.layers:
            if isinstance(saved, SavedMesh) and saved not in self._layers:
                with prepared.naming_failure(saved.name):
                    self._start_mesh(viewer, saved)
        if prepared.workspace.view and self._layers:
            show_view(viewer, prepared.workspace.view)
            for saved, layer in self._layers.items():
                apply_plane(layer, Entry(saved.display, "display", []))

    def _start_mesh(self, viewer: Any, mesh: SavedMesh) -> None:
        from napari_ome_regions.viewer.meshes.saved import restore_mesh

        named = (layer for saved, layer in self._layers.items() if saved.name == mesh.labels)
        if not isinstance(labels := next(named, None), Labels):
            raise SourceError(f"Its labels, {mesh.labels}, are not open.")
        restore_mesh(viewer, labels, mesh.objects, functools.partial(_on_mesh, viewer, mesh))

    def finish(self, viewer: Any) -> Opened:
        """Once all are added."""
        prepared, workspace = self._prepared, self._prepared.workspace
        if not prepared.new:
            self._settle(viewer)
        layers = [self._layers[saved] for saved in prepared.layers if saved in self._layers]
        if [layer for layer in viewer.layers if layer in layers] != layers:
            for layer in layers:
                viewer.layers.move(viewer.layers.index(layer), len(viewer.layers))
        _keep_unopened(viewer, [saved for saved in prepared.layers if saved not in self._layers])
        if workspace.places:
            places_of(viewer).add(*workspace.places)
            places_of(viewer).markers.draw()
        self._restore_docks(viewer)
        return Opened(prepared.path, tuple(filter(has_voxels, layers)), tuple(prepared.notices))

    def _restore_docks(self, viewer: Any) -> None:
        workspace, docks = self._prepared.workspace, dock_state_of(viewer)
        if hasattr(viewer, "window") and self._layers:
            if workspace.region and workspace.shows_box:
                open_dock(viewer, "Region")
            if workspace.shows_side_planes or workspace.places:
                open_dock(viewer, "Views")
        docks.region = workspace.region or docks.region
        docks.restored.emit(workspace)


def _on_mesh(viewer: Any, mesh: SavedMesh, layer: Any) -> None:
    layer.name, doubts = without_markup(mesh.name), list[str]()
    apply_display(layer, Entry(mesh.display, "display", doubts))
    switch(viewer, layer, on=is_shown(mesh))
    unopened[viewer][:] = [saved for saved in unopened[viewer] if saved is not mesh]
    if doubts:
        notify(" ".join(doubts))


def _keep_unopened(viewer: Any, layers: list[SavedLayer]) -> None:
    """Until the window is emptied."""
    if viewer not in unopened:
        viewer.layers.events.removed.connect(functools.partial(_forget_when_empty, unopened.setdefault(viewer, [])))
    unopened[viewer][:] = layers


def _forget_when_empty(layers: list[SavedLayer], event: Any) -> None:
    if not any(map(has_voxels, event.source)):
        layers.clear()
