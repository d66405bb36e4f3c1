"""Contacts between two label pyramids, block by block."""

from __future__ import annotations

import itertools
import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from napari_ome_regions.arrays.blocks import blocks_between, grown_edges, memory_budget, stored_edges
from napari_ome_regions.arrays.jobs import Box, Job, Progress
from napari_ome_regions.arrays.unchanged import sources_unchanged
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.errors import RegionError, TooLargeError
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.geometry.registration import level_for
from napari_ome_regions.geometry.units import format_lengths
from napari_ome_regions.objects.contacts.areas import rim_for
from napari_ome_regions.objects.contacts.pairs import merged, no_pairs
from napari_ome_regions.objects.contacts.search import Search
from napari_ome_regions.objects.contacts.sides import Side, frame_of
from napari_ome_regions.objects.contacts.table import Contacts, columns_of
from napari_ome_regions.objects.space import space_only
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import AsKind, Crop, FitToImage, Loaded, OnGridsOf, Replaced, WithVoxelSize
from napari_ome_regions.storage.chunks.borders import BorderChunks
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import format_bytes

_BLOCK_VOXELS = 2**22
_LARGER_ON_A_CLUSTER = 4
"""Its workers cannot hand on the chunks that their blocks share, so they have fewer seams instead."""
_BLOCKS_IN_MEMORY = 8


def contacts(
    first: Pyramid,
    second: Pyramid,
    distance: float = 0.03,
    region: Region | None = None,
    level: int | str = 0,
    *,
    second_level: int | str | None = None,
    index: Mapping[str, int] | None = None,
    sites: bool = True,
    scheduler: Any = None,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
) -> Contacts:
    """Each pair of an object of `first` and one of `second` that come within `distance` µm, on any two grids.

    `region` and `level` are of `first`; a partner may lie outside the region. `second` is read at its finest level, or
    for a coarser `level` at the one that matches. `index` picks a time point or channel, as in `{"t": 3}`.
    Without `sites`, the voxels of the contacts are not kept, and memory grows with the pairs alone.
    """
    if not (math.isfinite(distance) and distance >= 0):
        raise RegionError(f"The distance must be 0 or more µm, not {distance}.")
    same, index = _have_the_same_ids(first, second), index or {}
    if strange := sorted(index.keys() - {*first.grid.axes, *second.grid.axes}):
        raise RegionError(f"Neither {first.name} nor {second.name} has an axis {strange[0]} to take an index along.")
    whole = _volume(first, level, index)
    if second_level is None:
        grids = [item.grid for item in second.levels]
        second_level = level_for(grids, whole.grid) if first.level_number(level) else 0
    partner = whole if second is first and second_level == level else _volume(second, second_level, index)
    part, frame = _volume(first, level, index, region), frame_of(whole)
    box = whole.grid.ranges(part.grid.region)
    search = Search(Side(whole, frame, box), Side(partner, frame), distance, same=same, sites=sites)
    notices = coarse_notices(distance, part, partner) + _coverage_notices(part, partner, search.reach)
    boxes = _blocks(search, _BLOCK_VOXELS * (1 if scheduler is None else _LARGER_ON_A_CLUSTER), partner.name)
    job = Job(progress, cancel or Cancel(), scheduler)
    read = [part.levels[0].voxels, _near(search)]
    with sources_unchanged(read, job.cancel), tempfile.TemporaryDirectory() as scratch:
        borders = BorderChunks(Path(scratch), may_forget=np.finfo(float).max)
        found = list(filter(None, job.map(search, boxes, 1, borders)))
    pairs, (_, *numbers) = merged([no_pairs(whole.dtype, partner.dtype), *(item.pairs for item in found)])
    columns = columns_of(pairs, whole, search.lines.unit)
    marked = [(item.marks, columns["site"][own]) for item, own in zip(found, numbers, strict=True)] if sites else None
    return Contacts(columns, part, partner, distance, tuple(notices), marked)


def _volume(labels: Pyramid, level: int | str, index: Mapping[str, int], region: Region | None = None) -> Pyramid:
    if not labels.has_units:
        raise RegionError(f"{labels.name} has no voxel size, so it has no distances in µm. Give a voxel size first.")
    labels = labels if labels.is_labels else labels.as_kind("labels")
    return space_only(labels.crop(region, level), {axis: at for axis, at in index.items() if axis in labels.grid.axes})


def _have_the_same_ids(first: Pyramid, second: Pyramid) -> bool:
    """Whether they are the same labels, be they opened twice or cut differently. Moved ones are others."""
    own, other = (labels.levels[0].voxels for labels in (first, second))
    if getattr(own, "array", own) is getattr(other, "array", other) and first.region == second.region:
        return True
    harmless = (AsKind, Crop, FitToImage, OnGridsOf, WithVoxelSize)
    steps = [[step for step in labels.recipe.steps if not isinstance(step, harmless)] for labels in (first, second)]
    if first.address is None or any(isinstance(step, Loaded | Replaced) for step in steps[0]):
        return False
    return first.address == second.address and steps[0] == steps[1]


def coarse_notices(distance: float, *labels: Pyramid) -> list[str]:
    """For each of `labels` whose first level has voxels that are longer than the distance."""
    notices = [
        f"The voxels of {item.name} ({item.describe_voxel()}) are too coarse for a distance of "
        f"{format_lengths([distance], True)}: contacts may be missed or invented, and areas are rough. "
        "Use finer labels or a larger distance."
        for item in labels
        if max(item.grid.voxel_size.values()) > distance * (1 + 1e-6)
    ]
    return list(dict.fromkeys(notices))


def _coverage_notices(part: Pyramid, partner: Pyramid, reach: float) -> list[str]:
    own, theirs = part.region, partner.region
    if own.intersect(theirs.grow(reach)) is None:
        raise RegionError(f"{part.name} ({own}) and {partner.name} ({theirs}) lie apart, so they have no contacts.")
    # Levels round their shapes up or down, so less than a voxel is no difference.
    covered = theirs.grow(max(*part.grid.voxel_size.values(), *partner.grid.voxel_size.values()))
    if own.intersect(covered) == own:
        return []
    return [f"{partner.name} covers only part of the region ({theirs}), and no contact is found beyond that."]


def _all_corners(side: Side) -> Box:
    return tuple(range(span.start, span.stop + 1) for span in side.region)


def _near(search: Search) -> Voxels:
    """The voxels of the second volume that may be read."""
    corners = search.second.corners_near(search.first, _all_corners(search.first), search.reach)
    return search.second.voxels.view([range(max(span.start - 1, 0), max(span.stop - 1, 0)) for span in corners])


def _blocks(search: Search, most: int, partner: str) -> list[Box]:
    """Of the first volume's corners, such that the voxels of neither side are many."""
    first, second = search.first, search.second
    limit = max(1, int(most * min(1.0, second.size.prod() / first.size.prod())))
    # A block is read with a rim. Begun that far into a chunk, it needs none of those before, which may be gone by then.
    rims = np.maximum(rim_for(search.lines), np.ceil(search.reach / first.size).astype(int) + 1) + 1
    edges = []
    for along, span, rim in zip(_edges(first, limit), first.region, rims.tolist(), strict=True):
        inner = [span.start + edge + rim for edge in along[1:-1]]
        edges.append([span.start, *(edge for edge in inner if edge < span.stop), span.stop + 1])
    boxes = list(blocks_between(edges))
    samples = boxes[:: max(1, len(boxes) // 101)]
    voxels = max(math.prod(map(len, second.corners_near(first, box, search.reach))) for box in samples)
    if (nbytes := voxels * (second.voxels.dtype.itemsize + 1)) * _BLOCKS_IN_MEMORY > memory_budget():
        raise TooLargeError(
            f"A distance of {search.distance:g} µm needs {format_bytes(nbytes)} of {partner} around each block. "
            "Choose a coarser level, or a smaller distance: it is in µm, so 30 nm is 0.03."
        )
    return boxes


def _edges(side: Side, limit: int) -> list[list[int]]:
    """Blocks of the region in whole chunks, or in equal parts of chunks that are too large or too flat."""
    edges = stored_edges(side.voxels.view(side.region))
    longest = 2 * max(1, round(limit ** (1 / 3) / 2))
    sides = [max(np.diff(along)) for along in edges]
    if math.prod(sides) > limit or max(sides) > 2 * longest:
        edges = [
            [*(edge for span in itertools.pairwise(along) for edge in range(*span, longest)), along[-1]]
            for along in edges
        ]
    return grown_edges(edges, limit)
