"""The surface of an object, and making it from the object's runs."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.blocks import memory_budget
from napari_ome_regions.arrays.jobs import Box, Job
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.errors import TooLargeError
from napari_ome_regions.geometry.region import SPACE, Region
from napari_ome_regions.geometry.units import format_lengths
from napari_ome_regions.objects.meshes.marching import count_triangles, march
from napari_ome_regions.objects.meshes.smoothing import smoothed
from napari_ome_regions.objects.runs import Runs, box_of, pooled, voxel_count
from napari_ome_regions.objects.space import turned
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import plain

_RUNS_AT_ONCE = 2**13
"""Enough that numpy's calls cost little, and few enough that their arrays stay in the processor's cache."""
_KEPT_BYTES, _WORKING_BYTES = 24, 250
"""For each triangle: of a mesh, and while it is made."""


@dataclass(frozen=True, eq=False, repr=False)
class Mesh:
    """A closed surface. `trimesh.Trimesh(mesh.vertices, mesh.faces)` and `viewer.add_surface` take it as it is."""

    id: int
    vertices: NDArray[np.float64]
    """A row of z, y and x for each, in µm."""
    faces: NDArray[np.int32]
    """Three rows of `vertices` for each triangle, anticlockwise from outside if z, y, x is taken as right-handed."""
    labels: Pyramid
    level: str
    """The level that was read."""
    voxel_size: tuple[float, ...]
    """Of the voxels that it was made from, which are larger than the level's if that had too much detail."""
    counted_volume: float
    """That of its voxels at the level, in µm³. Smoothing makes `volume` come as close to it as it can."""
    may_go_on: bool = False
    """Whether a finer level has more of the object, and is too large to follow it there."""

    @functools.cached_property
    def region(self) -> Region:
        """Its bounding box."""
        return Region(**{axis: (row.min(), row.max()) for axis, row in zip(SPACE, self.vertices.T, strict=True)})

    @property
    def volume(self) -> float:
        """In µm³."""
        return float(((self.vertices[self.faces[:, 0]] - self.vertices[0]) * self._normals()).sum() / 6)

    @property
    def area(self) -> float:
        """In µm²."""
        return float(np.linalg.norm(self._normals(), axis=1).sum() / 2)

    def _normals(self) -> NDArray[np.float64]:
        first, second, third = (self.vertices.take(corner, axis=0) for corner in self.faces.T)
        return np.asarray(np.cross(second - first, third - first))

    def __repr__(self) -> str:
        return (
            f"<Mesh of id {self.id} in {plain(self.labels.name)}: {len(self.faces)} triangles, "
            f"level {plain(self.level)}, {format_lengths(self.voxel_size, True)}>"
        )


@dataclass(frozen=True, eq=False)
class Found:
    """The voxels of an object at one level."""

    id: int
    level: int
    runs: Runs
    may_go_on: bool = False
    factors: tuple[int, ...] = (1, 1, 1)
    """How many of the level's voxels are to be joined along each axis."""

    @property
    def joined_runs(self) -> Runs:
        return pooled(self.runs, self.factors) if max(self.factors) > 1 else self.runs


def most_triangles() -> int:
    """Of one mesh, so that there is memory to make it."""
    return memory_budget() // _WORKING_BYTES


def triangle_counts(objects: Sequence[Found], cancel: Cancel) -> list[int]:
    def count(batch: Box, _: ReadOptions) -> list[int]:
        return list(count_triangles([objects[n].joined_runs for n in batch[0]]).tolist())

    return list(itertools.chain.from_iterable(Job(cancel=cancel).map(count, _batches(objects), 0)))


def within(objects: Sequence[Found], labels: Pyramid, budget: int, cancel: Cancel) -> list[Found]:
    """Objects of one level, in the finest voxels with which they have no more than `budget` triangles together."""
    sizes = labels.levels[objects[0].level].scale
    fitted, ratio = list(objects), 1
    while (count := sum(triangle_counts(fitted, cancel))) > budget:
        if ratio > max(len(span) for item in objects for span in box_of(item.runs)) * max(sizes) / min(sizes):
            raise TooLargeError(f"{len(objects)} objects need more than {budget} triangles. Choose fewer.")
        ratio = max(ratio + 1, math.floor(ratio * math.sqrt(count / budget)))
        factors = tuple(max(1, round(ratio * min(sizes) / size)) for size in sizes)
        fitted = [replace(item, factors=factors) for item in objects]
    return fitted


def meshes_of(objects: Sequence[Found], labels: Pyramid, job: Job, *, smooth: bool = True) -> list[Mesh]:
    """`labels` has only the axes of space. It advances the job by one."""
    _check_room(objects, labels, job.cancel)

    def make(batch: Box, options: ReadOptions) -> list[Mesh]:
        return _meshes([objects[n] for n in batch[0]], labels, options.cancel, smooth=smooth)

    return list(itertools.chain.from_iterable(job.map(make, _batches(objects), 1)))


def _check_room(objects: Sequence[Found], labels: Pyramid, cancel: Cancel) -> None:
    # A voxel has six sides, and each makes about two triangles. Where even that fits, nothing needs counting.
    if 14 * _WORKING_BYTES * sum(voxel_count(item.runs) for item in objects) <= memory_budget():
        return
    counts = triangle_counts(objects, cancel)
    if _KEPT_BYTES * sum(counts) + _WORKING_BYTES * max(counts) > memory_budget():
        raise TooLargeError(
            f"{sum(counts)} triangles of {labels.name} do not fit in memory. Choose a coarser level, or fewer objects."
        )


def _batches(objects: Sequence[Found]) -> list[Box]:
    """The numbers of objects that follow each other, lie on the same grid, and are together small."""
    firsts, size, grid = [], 0, None
    for number, item in enumerate(objects):
        if (item.level, item.factors) != grid or size + len(item.runs) > _RUNS_AT_ONCE:
            firsts.append(number)
            size, grid = 0, (item.level, item.factors)
        size += len(item.runs)
    return [(range(*ends),) for ends in itertools.pairwise([*firsts, len(objects)])]


def _meshes(objects: Sequence[Found], labels: Pyramid, cancel: Cancel, *, smooth: bool) -> list[Mesh]:
    level, factors = labels.levels[objects[0].level], objects[0].factors
    grid = level.grid.rescaled(factors, [math.ceil(n / factor) for n, factor in zip(level.shape, factors, strict=True)])
    surfaces = march([item.joined_runs for item in objects])
    bounds = np.array([np.subtract(level.grid.span(i), grid.translation[i]) / grid.scale[i] for i in range(3)])
    rows, counts = surfaces.vertices, np.array([voxel_count(item.runs) for item in objects])
    if smooth:
        rows = smoothed(surfaces, grid.scale, (counts / math.prod(factors)).tolist(), bounds, cancel)
    elif max(factors) > 1:
        rows = np.clip(rows, bounds[:, :1], bounds[:, 1:])
    vertices = np.ascontiguousarray(turned(grid.centres(rows.T), labels.affine))
    stretch = np.linalg.det(labels.affine) if labels.affine else 1.0
    volumes = (counts * math.prod(level.scale) * abs(stretch)).tolist()
    faces = surfaces.faces[:, ::-1] if stretch < 0 else surfaces.faces
    vertex_spans, face_spans = (itertools.pairwise(borders.tolist()) for borders in surfaces[2:])
    return [
        Mesh(item.id, vertices[a:b], faces[c:d] - a, labels, level.name, grid.scale, volume, item.may_go_on)
        for item, volume, (a, b), (c, d) in zip(objects, volumes, vertex_spans, face_spans, strict=True)
    ]
