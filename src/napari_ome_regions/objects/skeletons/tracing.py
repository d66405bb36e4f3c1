"""The second pass over the labels, which traces all objects at once.

An object within one block is finished there. Of the others, only their graphs are kept until the end.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.blocks import Edges, blocks_between
from napari_ome_regions.arrays.jobs import Box, Job
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.objects.intercepts import Lines, areas_of
from napari_ome_regions.objects.lattice import Integers, LabelRuns, Lattice, Step, in_order
from napari_ome_regions.objects.scanning import read_runs
from napari_ome_regions.objects.seams import Faces, Seams, faces_of
from napari_ome_regions.objects.shape import Floats, mean_radii
from napari_ome_regions.objects.skeletons.lines import centre_lines
from napari_ome_regions.objects.skeletons.pieces import (
    Graph,
    cut_at_cells,
    distinct,
    fused,
    graph_of_runs,
    side_by_side,
    touching,
)
from napari_ome_regions.objects.tally import RunningTally, Tally, by_axis, looked_up

_CELL_RADII = 0.7
_BAND_RADII, _BAND_CELLS = 2, 3
_MOST_CELLS = 2**17
"""About how many cells one object's surface may cross. A vast one gets larger cells."""
_PIECES_AT_ONCE = 2**16
_RUNS_AT_ONCE = 2**16

_STEPS: tuple[Step, ...] = tuple(
    (z, y, x) for z, y, x in itertools.product((-1, 0, 1), repeat=3) if (z, y, x) > (0, 0, 0)
)


def skeleton_columns(
    volume: Voxels, edges: Edges, tally: Tally, lines: Lines, voxel: Floats, job: Job
) -> dict[str, NDArray[Any]]:
    """For the rows of a survey. `voxel` has the edges of one voxel in the world as its columns. It advances by one."""
    radii = mean_radii(tally, lines, voxel)
    sides = np.maximum(_CELL_RADII * radii, (areas_of(tally, lines)[1] / _MOST_CELLS) ** (1 / (len(voxel) - 1)))
    sizes, missing = np.linalg.norm(voxel, axis=0), 3 - len(voxel)
    cells = np.maximum(1, np.rint(sides[:, None] / sizes)).astype(np.int64)
    widths = np.maximum(_BAND_RADII * radii, _BAND_CELLS * (cells * sizes).max(axis=1))
    lows, highs = (
        np.stack([np.searchsorted(along, at, "right") for along, at in zip(edges, by_axis(tally, name).T, strict=True)])
        for name in ("low", "high")
    )
    tracer = _Tracer(
        volume,
        Lattice(tuple(along[-1] for along in edges), _STEPS),
        np.pad(voxel, (missing, 0)),
        tally["id"],
        np.pad(cells, ((0, 0), (missing, 0)), constant_values=1),
        radii,
        widths,
        (lows != highs).any(axis=0),
    )
    found = looked_up(_trace(tracer, edges, job), np.arange(len(radii)))
    return {"length_um": found["high_length"], "branches": found["branches"], "mean_radius_um": radii}


class _Traced(NamedTuple):
    finished: Tally
    rest: Graph
    faces: Faces
    """Their ids are the row of the table times 2³², plus the number of the piece in `rest`."""


@dataclass(frozen=True)
class _Tracer:
    volume: Voxels
    lattice: Lattice
    voxel: Floats
    ids: NDArray[Any]
    cells: Integers
    radii: Floats
    widths: Floats
    is_split: NDArray[np.bool_]

    def __call__(self, box: Box, options: ReadOptions) -> _Traced:
        runs = read_runs(self.volume, self.lattice, box, options)
        rows = np.minimum(np.searchsorted(self.ids, runs.ids), len(self.ids) - 1)
        runs = runs._replace(ids=rows).take(self.ids[rows] == runs.ids)  # the others are unknown
        finished = RunningTally(_nothing())
        graphs, borders, count = [], [], 0
        for some in _whole_objects(runs):
            options.cancel.check()
            some = cut_at_cells(some, self.cells, self.lattice)
            graph, numbers = fused(graph_of_runs(some, self.lattice), self.cells, self.lattice)
            goes_on = self.is_split[graph.owners]
            finished.add(self.lines(graph.of(~goes_on)))
            graphs.append(graph.of(goes_on))
            pieces = count + np.cumsum(goes_on) - 1
            borders.append(some._replace(ids=some.ids << 32 | pieces[numbers]).take(goes_on[numbers]))
            count += len(graphs[-1].keys)
        return _Traced(finished.total(), side_by_side(graphs), faces_of(in_order(borders), self.lattice, box))

    def lines(self, graph: Graph) -> Tally:
        return centre_lines(graph, self.voxel, self.radii, self.widths) if len(graph.keys) else _nothing()


def _nothing() -> Tally:
    return {"id": np.zeros(0, np.int64), "high_length": np.zeros(0), "branches": np.zeros(0, np.int64)}


def _batches(owners: Integers, size: int) -> Integers:
    """For each item the number of its batch, which has about `size` items and all of each owner's."""
    _, numbers, counts = np.unique(owners, return_inverse=True, return_counts=True)
    return np.asarray(((np.cumsum(counts) - counts) // size)[numbers])


def _whole_objects(runs: LabelRuns) -> Iterator[LabelRuns]:
    batches = _batches(runs.ids, _RUNS_AT_ONCE)
    for number in np.unique(batches).tolist() or [0]:
        yield runs.take(batches == number)


def _trace(tracer: _Tracer, edges: Edges, job: Job) -> Tally:
    finished, seams, boxes = RunningTally(_nothing()), Seams(edges, tracer.lattice), list(blocks_between(edges))
    graphs: list[Graph] = []
    links, count = [], 0

    def take(number: int, traced: _Traced) -> None:
        nonlocal count
        finished.add(traced.finished)
        faces = {face: runs._replace(ids=runs.ids + count) for face, runs in traced.faces.items()}
        for one, other in seams.meet(boxes[number], faces):
            mine, theirs = touching(
                one._replace(ids=one.ids >> 32), other._replace(ids=other.ids >> 32), tracer.lattice
            )
            links.append(distinct(np.stack([one.ids[mine], other.ids[theirs]]) & (2**32 - 1)))
        if len(traced.rest.keys):
            graphs.append(traced.rest)
            count += len(traced.rest.keys)

    job.feed(tracer, boxes if len(tracer.ids) else [], 0.9, take)
    job.advance(0 if len(tracer.ids) else 0.9)
    if not graphs:
        job.advance(0.1)
        return finished.total()
    graph = side_by_side(graphs)
    graphs.clear()
    graph = graph._replace(links=np.concatenate([graph.links, *links], axis=1))
    for some in graph.divided(_batches(graph.owners, _PIECES_AT_ONCE)):
        job.cancel.check()
        finished.add(tracer.lines(fused(some, tracer.cells, tracer.lattice)[0]))
        job.advance(0.1 * len(some.keys) / count)
    return finished.total()
