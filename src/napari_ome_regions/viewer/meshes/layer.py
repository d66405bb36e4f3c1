"""Meshes as a napari Surface layer."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from napari.layers import Surface
from numpy.typing import NDArray

from napari_ome_regions.formats.display import Colour
from napari_ome_regions.geometry.grid import Grid
from napari_ome_regions.geometry.region import SPACE, Region
from napari_ome_regions.objects.meshes.surface import Mesh
from napari_ome_regions.text import without_markup
from napari_ome_regions.viewer.layers.build import placement
from napari_ome_regions.viewer.meshes.request import MeshRequest
from napari_ome_regions.viewer.meshes.source import Source
from napari_ome_regions.viewer.navigation.world import world_unit
from napari_ome_regions.viewer.tables.tinted import colours_of


def surface_grid(source: Source) -> Grid:
    """What a Surface layer counts its vertices in.

    Its steps are equal, or vispy would shade it wrongly, and no finer than any of the source's, or the sliders' would
    become so too.
    """
    return Grid(SPACE, (1, 1, 1), (max(source.volume.grid.scale),) * 3, (0.0, 0.0, 0.0))


def surface_placement(viewer: Any, source: Source, grid: Grid) -> dict[str, Any]:
    return placement(replace(source.whole, affine=None), grid, world_unit(viewer))


def insert_quietly(viewer: Any, layer: Any, at: int) -> None:
    """napari would select it, and then go through all its triangles at every move of the pointer."""
    selected = list(viewer.layers.selection)
    viewer.layers.insert(at, layer)
    viewer.layers.selection = selected


@dataclass(frozen=True, eq=False)
class Batch:
    """Meshes, with all that takes time to work out about them. It is made off the GUI thread."""

    meshes: Sequence[Mesh]
    regions: Sequence[Region]
    vertices: NDArray[np.float64]
    faces: NDArray[np.int32]

    @classmethod
    def of(cls, meshes: Sequence[Mesh], source: Source) -> Batch:
        firsts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)]).tolist()
        vertices = np.concatenate([mesh.vertices for mesh in meshes]) / surface_grid(source).scale[0]
        if source.index:  # so that it shows only at its own time point
            before = [source.index.get(axis, 0) for axis in source.others.axes]
            vertices = np.hstack([np.tile(before, (len(vertices), 1)), vertices])
        faces = np.concatenate([mesh.faces + first for mesh, first in zip(meshes, firsts, strict=False)])
        return cls(meshes, [mesh.region for mesh in meshes], vertices, faces)


class MeshLayer:
    """A Surface layer, and what it was made from."""

    def __init__(self, viewer: Any, source: Source, request: MeshRequest, batch: Batch) -> None:
        self.source, self.request, self.batch = source, request, batch
        grid = surface_grid(source).with_axis(0, source.others) if source.index else surface_grid(source)
        what = "meshes" if request.id is None else source.volume.legend.names.get(request.id, request.id)
        place = "".join(f" {axis}={at}" for axis, at in source.index.items())
        self.surface = Surface(
            (batch.vertices, batch.faces),
            vertex_colors=self._vertex_colours(),
            name=without_markup(f"{source.layer.name} {what}{place}"),
            shading="smooth",
            blending="translucent",
            contrast_limits=(0, 1),
            cache=False,
            visible=False,
            **surface_placement(viewer, source, grid),
        )

    @property
    def meshes(self) -> Sequence[Mesh]:
        return self.batch.meshes

    def colours(self) -> list[Colour]:
        return [(r, g, b, a) for r, g, b, a in np.round(255 * self._colours()).astype(int).tolist()]

    def _colours(self) -> NDArray[np.float32]:
        """Those of the labels, and grey for an id that they give none."""
        colours = self.source.colours(mesh.id for mesh in self.meshes)
        colours[~colours.any(axis=1)] = 0.7
        colours[:, 3] = 1
        return colours

    def _vertex_colours(self) -> NDArray[np.float32]:
        self._drawn = self._colours()
        return np.repeat(self._drawn, [len(mesh.vertices) for mesh in self.meshes], axis=0)

    def show(self, batch: Batch) -> None:
        self.batch, surface = batch, self.surface
        # Hidden, or napari would draw the new vertices with the old colours in between.
        was_visible, surface.visible = surface.visible, False
        surface.data = batch.vertices, batch.faces
        surface.vertex_colors = self._vertex_colours()
        surface.visible = was_visible

    def follow_colours(self) -> None:
        self.source = replace(self.source, colormap=colours_of(self.source.layer))
        if not np.array_equal(self._drawn, self._colours()):
            self.surface.vertex_colors = self._vertex_colours()

    def drop(self, gone: Collection[Mesh]) -> None:
        """Some of its meshes, but not all."""
        ids = {mesh.id for mesh in self.meshes if mesh in gone}
        self.request = replace(self.request, without=self.request.without | ids)
        self.show(Batch.of([mesh for mesh in self.meshes if mesh not in gone], self.source))
