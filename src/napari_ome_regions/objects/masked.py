"""How much of each object lies within a mask, such as the cell."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from napari_ome_regions.arrays.blocks import Edges, blocks_between
from napari_ome_regions.arrays.jobs import Box, Job
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.objects.lattice import LabelRuns, Lattice, no_runs, reached
from napari_ome_regions.objects.scanning import read_runs, runs_of
from napari_ome_regions.objects.tally import RunningTally, Tally, merged
from napari_ome_regions.objects.underlay import Underlay

_INSIDE, _UNKNOWN = 1, 2


@dataclass(frozen=True)
class Mask:
    """On the grid of the labels."""

    under: Underlay
    ids: tuple[int, ...] | None
    """The values that are inside. None stands for all but 0."""
    unknown: int | None
    is_annotation: bool
    """Whether nobody knows what lies beyond it. Beyond any other mask is outside."""

    def runs(self, lattice: Lattice, box: Box, options: ReadOptions) -> LabelRuns:
        """What is inside or unknown, marked as such."""
        values, covered = self.under.read(box[-len(self.under.voxels.shape) :], options)
        if self.ids is None:
            marks = (values != 0).view(np.uint8)
        else:
            marks = np.isin(values, np.array(self.ids, values.dtype)).view(np.uint8)
        if self.unknown is not None:
            marks[values == self.unknown] = _UNKNOWN
        if covered is not None:
            marks[~covered] = _UNKNOWN if self.is_annotation else 0
        return runs_of(marks, lattice, box, marks.dtype)


def overlaps(volume: Voxels, edges: Edges, mask: Mask, job: Job) -> tuple[Tally, int]:
    """Each value's voxels that are `inside` and that are `unjudged`, and all of the mask's. It advances by one."""
    running, sizes = RunningTally(), [0]

    def take(_: int, found: tuple[Tally, int]) -> None:
        running.add(found[0])
        sizes[0] += found[1]

    lattice = Lattice(tuple(along[-1] for along in edges), ((0, 0, 0),))
    job.feed(_Overlapper(volume, lattice, mask), list(blocks_between(edges)), 1, take)
    return running.total(), sizes[0]


@dataclass(frozen=True)
class _Overlapper:
    volume: Voxels
    lattice: Lattice
    mask: Mask

    def __call__(self, box: Box, options: ReadOptions) -> tuple[Tally, int]:
        marks = self.mask.runs(self.lattice, box, options)
        runs = read_runs(self.volume, self.lattice, box, options) if marks.size else no_runs(self.volume.dtype)
        running = RunningTally()
        for batch in runs.batches():
            for mine, theirs, _ in self.lattice.pairs(batch, marks):
                a, b = batch.take(mine), marks.take(theirs)
                shared = reached(a, b, 0)
                rows = {"id": a.ids, "inside": shared * (b.ids == _INSIDE), "unjudged": shared * (b.ids == _UNKNOWN)}
                running.add(merged([rows]))
        return running.total(), int(marks.lengths[marks.ids == _INSIDE].sum())
