"""What a window holds at one moment. It is taken on the GUI thread, which is quick, and worked out on any."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from napari.layers import Surface

from napari_ome_regions.catalog.links.spaces import stored_array
from napari_ome_regions.errors import OmeRegionsError, SourceError, TargetError, TooLargeError
from napari_ome_regions.formats.workspace.records import MAX_LAYERS, Workspace
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import FitToImage, Move, WithVoxelSize
from napari_ome_regions.pyramids.recipe_json import NOT_STORED
from napari_ome_regions.viewer.dock_state import dock_state_of
from napari_ome_regions.viewer.layers.current import LayerState, common_unit, geometry_of, in_place
from napari_ome_regions.viewer.layers.held import Held
from napari_ome_regions.viewer.layers.ours import has_voxels
from napari_ome_regions.viewer.navigation.boxes import HELPER, REGION
from napari_ome_regions.viewer.navigation.views import current_view
from napari_ome_regions.viewer.navigation.world import unwrapped
from napari_ome_regions.viewer.places.collection import places_of
from napari_ome_regions.viewer.windows import services_of
from napari_ome_regions.viewer.with_meshes import is_switched_on
from napari_ome_regions.viewer.workspaces.colours import image_colours, label_colours
from napari_ome_regions.viewer.workspaces.display import settings_of
from napari_ome_regions.viewer.workspaces.layers import SavedLayer, SavedMesh, SavedVoxels, layer_fields

unopened: weakref.WeakKeyDictionary[Any, list[SavedLayer]] = weakref.WeakKeyDictionary()
"""For each viewer, the layers of its workspace that did not open. Saving keeps them, as their drive may come back."""


@dataclass(frozen=True, eq=False)
class LayerSnapshot:
    layer: Any
    """Only to know it again."""
    name: str
    display: dict[str, Any] = field(default_factory=dict)
    state: LayerState | None = None
    colormap: Any = None
    mesh: SavedMesh | None = None


@dataclass(frozen=True)
class Description:
    layers: list[tuple[Any, SavedLayer]]
    """Each layer that a workspace can hold, and how."""
    left_out: list[str]
    remarks: list[str]


@dataclass(frozen=True)
class Snapshot:
    layers: Sequence[LayerSnapshot] = ()
    unopened: Sequence[SavedLayer] = ()
    rest: Workspace = field(default_factory=Workspace)
    """All but the layers."""

    @classmethod
    def of(cls, viewer: Any) -> Snapshot:
        viewer = unwrapped(viewer)
        docks = dock_state_of(viewer)
        rest = Workspace(
            view=current_view(viewer, with_crosshair=docks.shows_side_planes) if len(viewer.layers) else None,
            region=docks.region if docks.region and docks.region.spans else None,
            shows_box=any(layer.metadata.get(HELPER) == REGION for layer in viewer.layers),
            shows_side_planes=docks.shows_side_planes,
            places=places_of(viewer).items,
        )
        layers = [item for layer in viewer.layers if (item := _layer_snapshot(viewer, layer))]
        return cls(layers, tuple(unopened.get(viewer, ())), rest)

    @property
    def pyramids(self) -> list[Pyramid]:
        return [origin.pyramid for item in self.layers if item.state and (origin := item.state.provenance)]

    def describe(self) -> Description:
        """It goes through the voxels of labels in memory, to see whether they were painted on."""
        unit = common_unit(item.state for item in self.layers if item.state)
        found = Description([], [], [])
        for item in sorted(self.layers, key=lambda item: item.mesh is not None):  # meshes need their labels
            try:
                if len(found.layers) + len(self.unopened) >= MAX_LAYERS:
                    raise SourceError(f"a workspace holds at most {MAX_LAYERS} layers")
                saved = _saved_voxels(item, item.state, unit, found.remarks) if item.state else _saved_mesh(item, found)
                saved.content()
            except OmeRegionsError as reason:
                found.left_out.append(f"{item.name} is left out, as {reason}.")
            else:
                found.layers.append((item.layer, saved))
        order = [item.layer for item in self.layers]
        found.layers.sort(key=lambda pair: order.index(pair[0]))
        return found

    def workspace(self, folder: Path | None) -> tuple[Workspace, list[str]]:
        """With paths that count from `folder`, and a sentence for each thing that it does not hold as it is."""
        found = self.describe()
        layers = [saved for _, saved in found.layers]
        contents = [layer.content() for layer in layers]
        absent = [layer for layer in self.unopened if layer.content() not in contents]
        kept = [f"{layer.name} did not open, and stays in the workspace as it was." for layer in absent]
        fields = tuple(layer_fields(layer, folder) for layer in (*layers, *absent))
        workspace = replace(self.rest, layers=fields, left_out=tuple(found.left_out))
        return workspace, [*found.left_out, *found.remarks, *kept]


def _layer_snapshot(viewer: Any, layer: Any) -> LayerSnapshot | None:
    """None for a layer that comes back by itself."""
    if layer.metadata.get(HELPER):
        return None
    if not has_voxels(layer) and not isinstance(layer, Surface):
        return LayerSnapshot(layer, layer.name)
    display = {"visible": is_switched_on(viewer, layer), **settings_of(layer)}
    if has_voxels(layer):
        return LayerSnapshot(layer, layer.name, display, LayerState.of(layer), _own_colormap(viewer, layer))
    from napari_ome_regions.viewer.meshes.saved import describe_mesh, is_mesh_plane

    found = describe_mesh(layer)
    mesh = SavedMesh(layer.name, display, found[0].name, found[1]) if found else None
    return None if is_mesh_plane(layer) else LayerSnapshot(layer, layer.name, mesh=mesh)


def _own_colormap(viewer: Any, layer: Any) -> Any:
    """In 3D, labels are lent one in which the classes that fill all space are clear."""
    return services_of(viewer).volumes.own_colormap(layer) if viewer.dims.ndisplay == 3 else layer.colormap


def _access_remark(name: str, pyramid: Pyramid) -> str | None:
    address, array = pyramid.address, stored_array(pyramid.levels[0].voxels)
    if address and (address.query or address.login):
        return f"{name} was opened with a token or a login, which a workspace never holds."
    access = array.connection.access if array and address and address.scheme == "s3" else None
    if access and (access.endpoint_url or access.names_credentials):
        return f"{name} was opened with an endpoint, a profile or a key, which a workspace never holds."
    return None


def _saved_mesh(item: LayerSnapshot, found: Description) -> SavedMesh:
    if item.mesh is None:
        kind = type(item.layer).__name__
        raise SourceError("it is no mesh of labels that are open" if kind == "Surface" else f"it is a {kind} layer")
    if not any(saved.name == item.mesh.labels for _, saved in found.layers):
        raise SourceError(f"its labels, {item.mesh.labels}, are left out")
    return item.mesh


def _saved_voxels(item: LayerSnapshot, state: LayerState, unit: str | None, remarks: list[str]) -> SavedVoxels:
    """Raises, with a clause that says why, if the layer would not come back as it is."""
    origin = state.origin
    if origin is None or any(level.is_changed for level in origin.pyramid.levels):
        raise SourceError(NOT_STORED)
    if origin.pyramid.is_labels and Held([item.layer], [state], unit, is_duplicate=False).is_edited:
        raise SourceError("what was painted on it is only in memory. Save it with the Region dock, and open that")
    try:
        pyramid = in_place(origin.pyramid, geometry_of(state, unit))
    except TargetError:
        raise SourceError("it has a rotate or shear of its own. Put that into its affine") from None
    if state.is_labels != pyramid.is_labels:
        pyramid = pyramid.as_kind("labels" if state.is_labels else "image")
    recipe, display = pyramid.recipe, dict(item.display)
    if remark := _access_remark(item.name, pyramid):
        remarks.append(remark)
    try:
        if not state.is_labels:
            display["colormap"] = image_colours(item.colormap)
        elif colours := label_colours(item.colormap, pyramid.legend, state.arrays[0].dtype):
            display["colormap"] = colours
    except TooLargeError as reason:
        remarks.append(f"{item.name} will come back in its usual colours, as {reason}.")
    place = None
    if not recipe.crop and (recipe.last(FitToImage) or (origin.pyramid.is_labels and recipe.last(WithVoxelSize))):
        grid = pyramid.grid.pick(list(pyramid.grid.space))
        place = Move(grid.scale, grid.translation, pyramid.affine)
    return SavedVoxels(item.name, display, state.is_labels, recipe, origin.channel, place)
