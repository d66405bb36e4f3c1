"""Places on labels that are being edited: in µm, or by their voxel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from napari_ome_regions.errors import RegionError
from napari_ome_regions.pyramids.pyramid import Pyramid


class Voxel(tuple[int, ...]):
    """`Voxel((t, z, y, x))`: a point by its indexes at level 0, along all axes of the labels."""


Point = Voxel | Sequence[float] | Mapping[str, float]
"""Unless it is a Voxel, (z, y, x) in µm."""


def voxel_at(labels: Pyramid, point: Point) -> Voxel:
    grid = labels.grid
    if not isinstance(point, Voxel):
        if any(size > 1 for axis, size in zip(grid.axes, grid.shape, strict=True) if axis not in grid.space):
            raise RegionError(f"{labels.name} has the axes {', '.join(grid.axes)}. Give a point as a Voxel of all.")
        if len(point) != len(grid.space):
            raise RegionError(f"A point on {labels.name} is {', '.join(grid.space)} in {labels.unit}.")
        position = point if isinstance(point, Mapping) else dict(zip(grid.space, point, strict=True))
        return Voxel(labels.voxel_at(position))
    if len(point) != len(grid.axes) or not all(0 <= at < size for at, size in zip(point, grid.shape, strict=True)):
        raise RegionError(f"{labels.name} has no voxel {tuple(point)}.")
    return Voxel(map(int, point))
