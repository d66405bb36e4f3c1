"""A row of measurements as a mesh."""

from __future__ import annotations

from typing import Any

from napari_ome_regions.errors import RegionError
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.objects.measure import Measurements
from napari_ome_regions.viewer.layers.held import held_in
from napari_ome_regions.viewer.meshes.request import MeshRequest
from napari_ome_regions.viewer.meshes.scene import scene_of
from napari_ome_regions.viewer.meshes.source import source_of


def show_measured(viewer: Any, table: Measurements, row: int) -> None:
    """Go to the object in 3D. It is followed beyond the region that was measured."""
    region, scene = table.region_of(row), scene_of(viewer)
    index = {axis: int(table.columns[axis][row]) for axis in table.part.grid.axes if axis in table.columns}
    layer = _measured_layer(viewer, table, region)
    source = source_of(viewer, layer, index)
    scene.add(source, MeshRequest(int(table.columns["id"][row]), region=region, triangles=scene.triangles))
    others = source.others
    for number, axis in enumerate(others.axes, viewer.dims.ndim - layer.ndim):
        if axis in index:
            viewer.dims.set_point(number, others.centre(others.axes.index(axis), index[axis]))


def _measured_layer(viewer: Any, table: Measurements, region: Region) -> Any:
    """Where a loaded copy was painted and measured with its source, the object is in that copy."""
    labels = [held for held in reversed(held_in(viewer)) if held.is_labels]
    if (named := next((held for held in labels if held.name == table.part.name), None)) is None:
        raise RegionError(f"The layer {table.part.name} was removed or renamed. Measure again.")
    copies = [held for held in labels if table.part.levels[0].is_changed and held.was_loaded_from(named)]
    return next((held for held in copies if held.pyramid.region.intersect(region)), named).layers[0]
