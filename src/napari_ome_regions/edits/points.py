"""Places on labels that are being edited: in µm, or by their voxel."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from napari_ome_regions.errors import RegionError
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.objects.space import is_on, turned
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
        in_space = [float(position.get(axis, 0)) for axis in SPACE]
        own = dict(zip(SPACE, turned(in_space, labels.affine, back=True).tolist(), strict=True))
        if all(map(math.isfinite, own.values())):
            voxel = Voxel(math.floor(grid.voxels_to(i, own[a])) if a in own else 0 for i, a in enumerate(grid.axes))
            if is_on(grid, voxel):
                return voxel
        place = ", ".join(f"{axis} {at:g}" for axis, at in position.items())
        raise RegionError(f"The point {place} misses {labels.name}, which spans {labels.region.describe(labels.unit)}.")
    if len(point) != len(grid.axes) or not is_on(grid, point):
        raise RegionError(f"{labels.name} has no voxel {tuple(point)}.")
    return Voxel(map(int, point))
