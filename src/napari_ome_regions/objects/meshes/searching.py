"""Where an object is: near a point, or wherever its id is."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from napari_ome_regions.arrays.blocks import block_edges, blocks_between, memory_budget
from napari_ome_regions.arrays.derived import read_each
from napari_ome_regions.arrays.jobs import Box, Job
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.errors import RegionError, TooLargeError
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.objects.meshes.surface import Found
from napari_ome_regions.objects.runs import Runs, joined, runs_by_value
from napari_ome_regions.objects.space import Point, is_on, voxel_at
from napari_ome_regions.pyramids.pyramid import Pyramid

_BLOCK_BYTES = 2**23
_NEAR, _FARTHEST = 2, 32
"""In voxels of each level: how far from a point its object is looked for."""
_MOST_SEARCHED = 2**32
"""Voxels. A mistyped id must not start a download of terabytes."""


def id_at(labels: Pyramid, level: int, point: Point, options: ReadOptions) -> int:
    grid, where = labels.levels[level].grid, ", ".join(f"{at:.6g}" for at in point)
    if not is_on(grid, voxel := voxel_at(grid, labels.affine, point)):
        raise RegionError(f"The point ({where}) misses {labels.name}, which spans {labels.region}.")
    value = int(labels.levels[level].voxels.read([range(at, at + 1) for at in voxel], options).item())
    if value in (0, labels.legend.unknown):
        raise RegionError(f"{labels.name} has no object at ({where}). Choose a point inside one.")
    return value


def starts_near(
    labels: Pyramid, levels: Sequence[int], value: int, point: Point, reach: float, options: ReadOptions
) -> dict[int, tuple[int, ...]]:
    """For each level that has the id close to the point, or within `reach` µm of it, the nearest such voxel."""
    boxes, middles = {}, {}
    for number in levels:
        grid = labels.levels[number].grid
        middles[number] = voxel_at(grid, labels.affine, point)
        reaches = [min(max(_NEAR, math.ceil(reach / size)), _FARTHEST) for size in grid.scale]
        box = [
            range(max(at - far, 0), min(at + far + 1, size))
            for at, far, size in zip(middles[number], reaches, grid.shape, strict=True)
        ]
        if all(box):
            boxes[number] = box
    blocks = read_each([(labels.levels[number].voxels, box) for number, box in boxes.items()], options)
    starts = {}
    for (number, box), block in zip(boxes.items(), blocks, strict=True):
        if len(voxels := np.argwhere(block == value) + [span.start for span in box]):
            distances = np.linalg.norm((voxels - middles[number]) * labels.levels[number].scale, axis=1)
            starts[number] = tuple(voxels[distances.argmin()].tolist())
    return starts


def finest_with(labels: Pyramid, most_voxels: int, region: Region | None = None) -> int:
    """The finest level that has no more voxels than this in the region, or else the coarsest."""
    levels = labels.crop(region).levels
    return next((n for n, level in enumerate(levels) if math.prod(level.shape) <= most_voxels), len(levels) - 1)


def scan(
    labels: Pyramid, level: int, ids: Collection[int] | None, job: Job, region: Region | None = None
) -> dict[int, Found]:
    """All voxels in the region of these ids, or of every id, in ascending order. It advances the job by one."""
    ranges = labels.levels[level].grid.ranges(labels.on_grids(region or Region()))
    voxels = labels.levels[level].voxels
    edges = block_edges(voxels.view(ranges), _BLOCK_BYTES)
    boxes = list(blocks_between([[span.start + at for at in along] for span, along in zip(ranges, edges, strict=True)]))
    pieces: dict[int, list[Runs]] = defaultdict(list)
    room = memory_budget() // 2

    def take(_: int, found: dict[int, Runs]) -> None:
        nonlocal room
        for value, runs in found.items():
            pieces[value].append(runs)
            room -= runs.nbytes + 500
        if room < 0:
            raise TooLargeError(f"The objects of {labels.name} do not fit in memory. Choose a coarser level, or fewer.")

    only = None if ids is None else np.array(list(ids), voxels.dtype)
    job.feed(functools.partial(_scan_block, voxels, only), boxes, 1, take)
    values = sorted(value for value in pieces if value != labels.legend.unknown)
    return {value: Found(value, level, joined(pieces.pop(value))) for value in values}


def _scan_block(voxels: Voxels, only: Block | None, box: Box, options: ReadOptions) -> dict[int, Runs]:
    return runs_by_value(voxels.read(box, options), box, only)


def search(
    labels: Pyramid, levels: Sequence[int], ids: Sequence[int], job: Job, region: Region | None = None
) -> list[Found]:
    """Each id at the first of `levels` that has it. It advances the job by one for each level that it reads."""
    found: dict[int, Found] = {}
    missing, advice = list(ids), "Check the id."
    for level in levels:
        if level != levels[0] and math.prod(labels.crop(region, level).grid.shape) > _MOST_SEARCHED:
            advice = "Finer levels are too large to search. Give a region, or a point in the object."
            break
        found |= scan(labels, level, missing, job, region)
        if not (missing := [value for value in missing if value not in found]):
            return [found[value] for value in ids]
        searched = labels.levels[level].name
        advice = "Check the id, or choose a finer level." if level else "Check the id."
    listed = ", ".join(map(str, missing[:5])) + (", …" if missing[5:] else "")
    raise RegionError(f"{labels.name} has no id {listed} here at level {searched}. {advice}")
