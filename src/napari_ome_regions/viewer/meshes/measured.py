"""A row of a table as a mesh."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from napari_ome_regions.errors import RegionError
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.viewer.meshes.request import MeshRequest
from napari_ome_regions.viewer.meshes.scene import scene_of
from napari_ome_regions.viewer.meshes.source import go_to_index, source_of
from napari_ome_regions.viewer.tables.subject import Subject


def show_measured(viewer: Any, subject: Subject, value: int, region: Region, index: Mapping[str, int]) -> None:
    """Go to the object in 3D. It is followed beyond `region`, in which it was measured."""
    if subject.layer not in viewer.layers:
        raise RegionError(f"The layer {subject.held.name} was removed. Measure again.")
    # Where a loaded copy was painted and measured with its source, the object is in that copy.
    there = [
        copy for copy in subject.copies if copy.layers[0] in viewer.layers and copy.pyramid.region.intersect(region)
    ]
    held = next((copy for copy in reversed(there) if copy.is_edited), subject.held)
    own = {axis: at for axis, at in index.items() if axis in held.pyramid.grid.axes}
    scene = scene_of(viewer)
    scene.add(source_of(viewer, held.layers[0], own), MeshRequest(value, region=region, triangles=scene.triangles))
    go_to_index(viewer, held.states[0], held.pyramid, own)
