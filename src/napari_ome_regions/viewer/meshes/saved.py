"""What workspaces and figures need of meshes: above all their layers as plain values, and made again from those."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from napari_ome_regions.formats.entries import Entry
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.meshes.request import DETAIL, MOST_OBJECTS, MeshRequest
from napari_ome_regions.viewer.meshes.scene import scene_of
from napari_ome_regions.viewer.meshes.source import source_of
from napari_ome_regions.viewer.navigation.world import unwrapped
from napari_ome_regions.viewer.windows import open_viewers

_LEAST_ID, _MOST_ID = -(2**63), 2**64 - 1


def describe_mesh(layer: Any) -> tuple[Any, dict[str, Any]] | None:
    """The labels layer of a mesh layer, and JSON values. None for any other layer, or if its labels are gone."""
    for viewer in open_viewers():
        if (found := scene_of(viewer).layer_of(layer)) and found.source.layer in viewer.layers:
            request, names = found.request, [level.name for level in found.source.volume.levels]
            values = {
                "id": request.id,
                "point": request.point and dict(zip(SPACE, request.point, strict=True)),
                "reach": request.reach,
                "region": {axis: list(span) for axis, span in request.region.spans.items()},
                "without": sorted(request.without),
                "index": dict(request.index),
                "triangles": request.triangles,
            }
            made_from = found.meshes[0].level
            level = {"level": names.index(made_from)} if made_from in names else {}  # a stored mesh has none
            return found.source.layer, {key: value for key, value in values.items() if value} | level
    return None


def restore_mesh(viewer: Any, labels: Any, values: object, then: Callable[[Any], None] | None = None) -> None:
    """Make a described layer in the background, and leave the view as it is. `then` gets the layer when it is done."""
    request = _parse(Entry(values, "mesh", []))
    source = source_of(unwrapped(viewer), labels, request.index)
    scene_of(viewer).add(source, request, is_quiet=True, then=then)


def _parse(entry: Entry) -> MeshRequest:
    point = entry.entry("point")
    without = [Entry({"without": item}, entry.place, []) for item in entry.items("without", 10 * MOST_OBJECTS)]
    return MeshRequest(
        id=entry.integer("id", _LEAST_ID, _MOST_ID) if "id" in entry else None,
        point=(point.number("z"), point.number("y"), point.number("x")) if "point" in entry else None,
        reach=entry.number("reach", 0) if "reach" in entry else 0,
        region=entry.region("region"),
        without=frozenset(item.integer("without", _LEAST_ID, _MOST_ID) for item in without),
        index={axis: entry.entry("index").integer(axis) for axis in entry.entry("index").values},
        level=entry.integer("level") if "level" in entry else None,
        triangles=entry.integer("triangles", 100, max(DETAIL.values())) if "triangles" in entry else DETAIL["Normal"],
    )


def is_mesh_plane(layer: Any) -> bool:
    """Whether it is the plane through the meshes, which comes back with them."""
    return any(scene_of(viewer).plane.surface is layer for viewer in open_viewers())


def sharper_plane(viewer: Any, side: int) -> Callable[[Cancel], dict[str, Any]] | None:
    """For a figure with more pixels than the screen. None if there is no plane."""
    return scene_of(viewer).plane.sharper(side)


def is_visible(viewer: Any, layer: Any) -> bool:
    """As the user chose, although 3D with meshes hides the volumes, and 2D the meshes."""
    return scene_of(viewer).stage.is_visible(layer)


def set_visible(viewer: Any, layer: Any, visible: bool) -> None:
    scene_of(viewer).stage.set_visible(layer, visible)


def meshes_are_busy(viewer: Any) -> bool:
    """Whether a mesh is not at its finest yet, or the plane not sharp."""
    return scene_of(viewer).is_busy
