"""The parts of a view whose chunks are at hand."""

from __future__ import annotations

from collections.abc import Iterator

from napari_ome_regions.arrays.picks import Selection, run_edges
from napari_ome_regions.arrays.voxels import Voxels

Box = tuple[slice, ...]


def cached_boxes(voxels: Voxels, selection: Selection) -> Iterator[Box]:
    """Boxes of the selection that can be read without waiting, found by halving it at the edges of chunks."""

    def search(edges: list[list[int]]) -> Iterator[Box]:
        box = tuple(slice(along[0], along[-1]) for along in edges)
        touched = voxels.touched([pick[part] for pick, part in zip(selection, box, strict=True)])
        axis = max(range(len(edges)), key=lambda axis: len(edges[axis]))
        if not any(chunks.missing() for chunks in touched):
            yield box
        elif (middle := len(edges[axis]) // 2) and len(edges[axis]) > 2:
            for half in (edges[axis][: middle + 1], edges[axis][middle:]):
                yield from search([*edges[:axis], half, *edges[axis + 1 :]])

    return search([run_edges(voxels.cells(axis, pick)) for axis, pick in enumerate(selection)])
