"""Giving runs of voxels other ids."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from napari_ome_regions.arrays.derived import read_each
from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.edits.section import Section
from napari_ome_regions.objects.following import following_edges
from napari_ome_regions.objects.runs import Runs, box_of
from napari_ome_regions.objects.spans import expanded, group_starts
from napari_ome_regions.overlay.pieces import Piece

_MARGIN = 32
"""The voxels around a change are painted as they are. A coarse voxel may show an object that does not reach its
centre, and would otherwise keep the old id, as a speck."""


def voxels_in(runs: Runs) -> tuple[Block, tuple[Block, Block, Block]]:
    """For each voxel the number of its run, and its z, y and x."""
    numbers, x = expanded(runs[:, 2], runs[:, 3])
    return numbers, (runs[numbers, 0], runs[numbers, 1], x)


def repainted(
    labels: Voxels,
    section: Section,
    runs: Runs,
    ids: Block,
    options: ReadOptions,
    only: Callable[[tuple[Block, Block, Block]], Any] | None = None,
) -> list[Piece]:
    """`runs` are a Follower's, so each lies in one block, and `ids` has one for each. `only` picks among voxels."""
    volume = section.of(labels)
    edges = following_edges(volume)
    places = [np.searchsorted(along, runs[:, axis], "right") - 1 for axis, along in enumerate(edges)]
    order = np.lexsort(places[::-1])
    groups = np.split(order, group_starts(*(along[order] for along in places))[1:])
    boxes: list[Box] = []
    for group in groups:
        blocks = (along[place[group[0]] :][:2] for along, place in zip(edges, places, strict=True))
        spans = zip(box_of(runs[group]), blocks, strict=True)
        boxes.append(tuple(range(max(s.start - _MARGIN, low), min(s.stop + _MARGIN, high)) for s, (low, high) in spans))
    pieces: list[Piece] = []
    for group, box, block in zip(groups, boxes, read_each([(volume, box) for box in boxes], options), strict=True):
        options.cancel.check()
        numbers, voxels = voxels_in(runs[group])
        chosen = only(voxels) if only else np.ones(len(numbers), bool)
        if chosen.any():
            values = block.astype(ids.dtype)
            values[tuple(at[chosen] - span.start for at, span in zip(voxels, box, strict=True))] = ids[group][
                numbers[chosen]
            ]
            pieces += section.pieces([span.start for span in box], values)
    return pieces
