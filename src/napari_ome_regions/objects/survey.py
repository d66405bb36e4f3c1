"""One pass over a volume of labels: where each id lies, and how its voxels neighbour each other."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_ome_regions.arrays.blocks import Edges, blocks_between
from napari_ome_regions.arrays.jobs import Box, Job
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.objects.intercepts import (
    FACE_STEPS,
    Lines,
    Rim,
    no_steps,
    rims_of,
    steps_between,
    steps_outside,
)
from napari_ome_regions.objects.lattice import LabelRuns, Lattice
from napari_ome_regions.objects.scanning import read_runs
from napari_ome_regions.objects.seams import Faces, Seams, faces_of
from napari_ome_regions.objects.tally import RunningTally, Tally, looked_up, tally_of


def survey(volume: Voxels, edges: Edges, unknown: int | None, lines: Lines | None, job: Job, most: float) -> Tally:
    """The columns of `tally_of` and of `steps_between`, for every value but 0. It advances the job by one.

    `edges` has three axes, also for a plane. Without `lines`, steps only find what lies beside unknown voxels.
    A block with more than `most` runs raises TooManyRunsError.
    """
    steps = lines or Lines(dict.fromkeys(() if unknown is None else FACE_STEPS, 0), 0)
    lattice = Lattice(tuple(along[-1] for along in edges), tuple(steps.weights))
    work = _Surveyor(volume, lattice, steps, unknown, rims_of(steps, lattice.shape), most, has_shape=lines is not None)
    seams, boxes = Seams(edges, lattice), list(blocks_between(edges))
    places, neighbours = RunningTally(), RunningTally()

    def take(number: int, found: _Found) -> None:
        places.add(found.places)
        neighbours.add(found.neighbours)
        for one, other in seams.meet(boxes[number], found.faces):
            neighbours.add(work.steps(one, other))
            for rim in work.rims_near(boxes[number]):
                mine, theirs = (lattice.on_plane(runs, rim.axis, rim.at) for runs in (one, other))
                if mine.size and theirs.size:
                    neighbours.add(rim.steps_between(mine, theirs, lattice, unknown))

    job.feed(work, boxes, 1, take)
    tally = places.total()
    return tally | looked_up(neighbours.total(), tally["id"])


class _Found(NamedTuple):
    places: Tally
    neighbours: Tally
    faces: Faces


@dataclass(frozen=True)
class _Surveyor:
    volume: Voxels
    lattice: Lattice
    lines: Lines
    unknown: int | None
    rims: list[Rim]
    most: float
    has_shape: bool

    def __call__(self, box: Box, options: ReadOptions) -> _Found:
        runs = read_runs(self.volume, self.lattice, box, options, self.most)
        places, neighbours = RunningTally(), RunningTally(no_steps(runs.ids))
        needs_steps = self._needs_steps(runs)
        for batch in runs.batches():
            options.cancel.check()
            places.add(tally_of(batch, self.lattice, box, products=self.has_shape))
            if needs_steps:
                neighbours.add(steps_between(batch, runs, self.lattice, self.lines, self.unknown))
            if needs_steps and self.has_shape:
                neighbours.add(steps_outside(batch, self.lattice, self.lines))
        for rim in self.rims_near(box):
            if (plane := self.lattice.on_plane(runs, rim.axis, rim.at)).size:
                neighbours.add(rim.all_steps(plane, self.lattice))
                neighbours.add(rim.steps_between(plane, plane, self.lattice, self.unknown))
        faces = faces_of(runs, self.lattice, box) if self.lattice.steps else {}
        return _Found(places.total(), neighbours.total(), faces)

    def rims_near(self, box: Box) -> list[Rim]:
        return [rim for rim in self.rims if rim.at in box[rim.axis]]

    def steps(self, one: LabelRuns, other: LabelRuns) -> Tally:
        if self._needs_steps(one) or self._needs_steps(other):
            return steps_between(one, other, self.lattice, self.lines, self.unknown)
        return no_steps(one.ids)

    def _needs_steps(self, runs: LabelRuns) -> bool:
        if self.has_shape:
            return runs.size > 0
        return self.unknown is not None and bool(np.any(runs.ids == self.unknown))
