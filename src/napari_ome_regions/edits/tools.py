"""The actions that have to read voxels. Each takes labels that hold still, and gives the pieces to paint."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_ome_regions.arrays.jobs import Progress
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.edits.between import shapes_between
from napari_ome_regions.edits.repaint import repainted, voxels_in
from napari_ome_regions.edits.section import Section
from napari_ome_regions.edits.stroke import clipped
from napari_ome_regions.edits.watershed import Cut
from napari_ome_regions.errors import EditError, TooLargeError
from napari_ome_regions.objects.components.keys import KeyGrid, groups
from napari_ome_regions.objects.following import Follower
from napari_ome_regions.objects.runs import Runs, are_at
from napari_ome_regions.overlay.pieces import Piece
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.storage.chunks.fetcher import Urgency
from napari_ome_regions.storage.loop import Cancel

Voxel = Sequence[int]

_MOST_OF_AN_OBJECT, _MOST_OF_THE_BACKGROUND = 2**35, 2**27
"""In voxels read. A fill of the background that goes further has leaked out of an open outline."""
_SURVEY_VOXELS = 2**27


@dataclass(frozen=True)
class Tools:
    levels: Sequence[Level]
    dtype: np.dtype[Any]
    """That which holds any new id."""
    new_ids: Callable[[int], list[int]]
    progress: Progress | None
    cancel: Cancel

    @property
    def _options(self) -> ReadOptions:
        """What is followed is read again to be painted, so it is cached."""
        return ReadOptions(Urgency.PATCH, self.cancel)

    def _space(self, first: Voxel, *others: Voxel) -> Section:
        axes = sorted(self.levels[0].grid.space.values())
        if any(voxel[axis] != at for voxel in others for axis, at in enumerate(first) if axis not in axes):
            raise EditError("Both points must be at the same time point and in the same channel.")
        return Section(first, axes)

    def id_at(self, voxel: Voxel) -> int:
        return int(self.levels[0].voxels.read([range(at, at + 1) for at in voxel], self._options).item())

    def _check_on(self, value: int, *voxels: Voxel) -> None:
        for voxel in voxels:
            if (found := self.id_at(voxel)) != value:
                raise EditError(f"The point at voxel {tuple(voxel)} lies on id {found}, not on {value}.")

    def _follower(self, value: int, section: Section, start: Voxel | None, *, diagonal: bool = True) -> Follower:
        within = None if start is None else section.within(start)
        return Follower(section.of(self.levels[0].voxels), value, within, self._options, diagonal=diagonal)

    def _followed(self, follower: Follower, value: int) -> Runs:
        while not follower.is_done:
            follower.advance()
            if follower.voxels_read > (most := _MOST_OF_AN_OBJECT if value else _MOST_OF_THE_BACKGROUND):
                raise TooLargeError(f"Id {value} reaches through more than {most:,} voxels. Nothing was changed.")
            if self.progress:
                self.progress(follower.share)
        return follower.runs()

    def _repainted(self, section: Section, runs: Runs, ids: int | Block, only: Any = None) -> list[Piece]:
        each = np.broadcast_to(np.asarray(ids, self.dtype), len(runs))
        return repainted(self.levels[0].voxels, section, runs, each, self._options, only)

    def split(self, value: int, first: Voxel, second: Voxel) -> tuple[int, list[Piece]]:
        section = self._space(first, second)
        self._check_on(value, first, second)
        runs, only = self._followed(self._follower(value, section, second), value), None
        if are_at(runs, section.within(first)).any():
            seeds = [section.within(first), section.within(second)]
            only = Cut(runs, seeds, section.voxel_size(self.levels[0].scale)).second_side
        (new,) = self.new_ids(1)
        return new, self._repainted(section, runs, new, only)

    def split_parts(
        self, value: int, voxel: Voxel, painted: Sequence[Piece], *, is_on_it: bool
    ) -> tuple[list[int], list[Piece]]:
        """The part at `voxel` keeps the id if that `is_on_it`, and otherwise the largest."""
        section = self._space(voxel)
        if is_on_it:
            self._check_on(value, voxel)
        follower = self._follower(value, section, None)
        follower.expect(_single(np.array(section.within(voxel))[:, None]))
        self._survey(follower, value, section)
        for piece in painted:  # a stroke may be too thin for any coarser level
            marked = np.add(np.nonzero(piece.marks()), np.reshape(piece.start, (-1, 1)))
            follower.expect(_single(marked[list(section.axes)]))
        runs = self._followed(follower, value)
        runs = runs[np.lexsort(runs.T[2::-1])]
        grid = KeyGrid(section.of(self.levels[0].voxels).shape, 3, 3)
        starts, lengths = grid.keys(list(runs.T[:3])), runs[:, 3] - runs[:, 2]
        parts = groups(len(runs), *grid.touching(starts, starts + lengths))
        order = np.argsort(-np.bincount(parts, lengths), kind="stable")
        if len(order) < 2:
            raise EditError(f"Id {value} is in one piece." if len(order) else f"Id {value} was not found.")
        kept = parts[are_at(runs, section.within(voxel))][0] if is_on_it else order[0]
        ids = np.zeros(len(order), self.dtype)
        ids[order[order != kept]] = new = self.new_ids(len(order) - 1)
        return new, self._repainted(section, runs[parts != kept], ids[parts[parts != kept]])

    def _survey(self, follower: Follower, value: int, section: Section) -> None:
        """Have it look at all of a small volume, and otherwise where a coarser level has the id."""
        finest = self.levels[0].grid
        if math.prod(finest.space_shape) <= 2 * _SURVEY_VOXELS:
            follower.expect_everywhere()
        elif level := next((item for item in self.levels if math.prod(item.grid.space_shape) <= _SURVEY_VOXELS), None):
            voxel = [at * few // many for at, few, many in zip(section.voxel, level.shape, finest.shape, strict=True)]
            coarse = Section(voxel, section.axes).of(level.voxels).read_all(ReadOptions(cancel=self.cancel))
            centres = finest.indexes_for(level.grid, reach=max(finest.shape))
            found = np.nonzero(coarse == value)[-len(section.axes) :]
            follower.expect(
                _single(np.array([centres[axis][at] for axis, at in zip(section.axes, found, strict=True)]))
            )

    def fill(self, section: Section, old: int, new: int, *, contiguous: bool) -> list[Piece]:
        if not 1 <= len(section.axes) <= 3:
            raise EditError("A fill goes along one to three axes.")
        follower = self._follower(old, section, section.voxel if contiguous else None, diagonal=False)
        if not contiguous:
            if math.prod(section.of(self.levels[0].voxels).shape) > _MOST_OF_AN_OBJECT:
                raise TooLargeError(f"That would read the whole volume. To give all of {old} another id, merge it.")
            follower.expect_everywhere()
        return self._repainted(section, self._followed(follower, old), new)

    def fill_between(self, value: int, first: Voxel, second: Voxel, axis: int, *, preserve_labels: bool) -> list[Piece]:
        axes = [other for other in self._space(first, second).axes if other != axis]
        first, second = sorted((first, second), key=lambda voxel: voxel[axis])
        if (count := second[axis] - first[axis] - 1) < 1:
            raise EditError("No slice lies between the two points. Choose the second on a slice further away.")
        self._check_on(value, first, second)
        ends = (self._followed(self._follower(value, Section(end, axes), end), value) for end in (first, second))
        lower, upper = (np.transpose(voxels_in(runs)[1][1:]) for runs in ends)
        shapes = shapes_between(lower, upper, count, Section(first, axes).voxel_size(self.levels[0].scale)[1:])
        pieces: list[Piece] = []
        for step, (corner, shape) in enumerate(shapes, 1):
            self.cancel.check()
            section = Section([at + step * (i == axis) for i, at in enumerate(first)], axes)
            plane = section.of(self.levels[0].voxels)
            box, mask = clipped(([0, *corner.tolist()], shape[None]), plane.shape)
            if preserve_labels:
                mask &= plane.read(box, self._options) == 0
            pieces += section.pieces([span.start for span in box], np.full(mask.shape, value, self.dtype), mask)
            if self.progress:
                self.progress(step / count)
        return pieces


def _single(voxels: Block) -> Runs:
    """Runs of one voxel, from a row of indexes for each of two or three axes."""
    z, y, x = [np.zeros_like(voxels[0]), *voxels][-3:]
    return np.stack([z, y, x, x + 1], axis=1)
