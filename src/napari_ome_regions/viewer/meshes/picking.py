"""Which object lies under a click."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.objects.meshes.surface import Mesh
from napari_ome_regions.objects.space import Point, is_on, voxel_at
from napari_ome_regions.storage.chunks.fetcher import Urgency
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.meshes.source import Source
from napari_ome_regions.viewer.navigation.world import space_axes, world_unit

_STEPS_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class Click:
    """A place in µm and, in 3D, the line of sight through it."""

    position: NDArray[np.float64]
    direction: NDArray[np.float64] | None = None

    @classmethod
    def of(cls, viewer: Any, event: Any) -> Click | None:
        """None if the viewer shows no volume."""
        if len(axes := list(space_axes(viewer).values())) < 3:
            return None
        position = np.asarray(event.position, float)[axes] * world_unit(viewer).micrometres
        if viewer.dims.ndisplay == 2:
            return cls(position)
        direction = np.asarray(event.view_direction, float)[axes]
        return cls(position, direction / np.linalg.norm(direction))


@dataclass(frozen=True)
class Picked:
    source: Source
    id: int
    point: Point
    reach: float
    """The size of the voxel that was hit."""


def mesh_under(click: Click, meshes: Iterable[Mesh]) -> tuple[float, Mesh] | None:
    """The nearest, and how far along the line of sight it is. A line through a surface passes close to a vertex."""
    assert click.direction is not None
    hits = []
    for mesh in meshes:
        centre, size = (np.array(list(part.values())) for part in (mesh.region.centre, mesh.region.size))
        if np.linalg.norm(np.cross(centre - click.position, click.direction)) > np.linalg.norm(size) / 2:
            continue
        offsets = mesh.vertices - click.position
        depths = offsets @ click.direction
        if (is_near := np.einsum("ij,ij->i", offsets, offsets) - depths**2 <= max(mesh.voxel_size) ** 2).any():
            hits.append((float(depths[is_near].min()), mesh))
    return min(hits, key=lambda hit: hit[0], default=None)


def object_under(
    click: Click, sources: Sequence[Source], cancel: Cancel, voxel_size: float | None = None
) -> Picked | None:
    """At a point, that of the first source which has one. Along a line, the nearest that the view shows.

    It is read from the level that is shown, or from that with voxels of `voxel_size`.
    """
    found: list[tuple[float, Picked]] = []
    for source in sources:
        levels = source.volume.levels
        sizes = np.array([max(level.scale) for level in levels])
        level = source.shown_level if voxel_size is None else int(np.abs(np.log(sizes / voxel_size)).argmin())
        if hit := _first_object(source, level, _points(click, source, level), ReadOptions(Urgency.PATCH, cancel)):
            if click.direction is None:
                return hit
            found.append((float(click.direction @ hit.point), hit))
    return min(found, key=lambda pair: pair[0])[1] if found else None


def _points(click: Click, source: Source, level: int) -> NDArray[np.float64]:
    if click.direction is None:
        return click.position[None]
    corners = np.array(list(itertools.product(*source.volume.region.spans.values())))
    depths = (corners - click.position) @ click.direction
    steps = np.arange(depths.min(), depths.max(), min(source.volume.levels[level].scale) / 2)
    return np.asarray(click.position + steps[:, None] * click.direction)


def _first_object(source: Source, number: int, points: NDArray[np.float64], options: ReadOptions) -> Picked | None:
    level, volume = source.volume.levels[number], source.volume
    # napari's 3D does not show the classes that fill all space.
    passed = {0, volume.legend.unknown, *(source.fillers if len(points) > 1 else ())}
    way = [(point, voxel) for point in points if is_on(level.grid, voxel := voxel_at(level.grid, volume.affine, point))]
    for start in range(0, len(way), _STEPS_AT_ONCE):
        places, voxels = map(np.array, zip(*way[start : start + _STEPS_AT_ONCE], strict=True))
        low, high = voxels.min(axis=0), voxels.max(axis=0)
        block = level.voxels.read([range(a, b + 1) for a, b in zip(low, high, strict=True)], options)
        values = block[tuple((voxels - low).T)]
        for (z, y, x), value, colour in zip(places.tolist(), values.tolist(), source.colours(values), strict=True):
            if value not in passed and colour[3] > 0:
                return Picked(source, value, (z, y, x), max(level.scale))
    return None
