"""The actions that have to read voxels. Each takes labels that hold still, and gives the pieces to paint."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_ome_regions.arrays.jobs import Job
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.edits.between import outline_of, shapes_between
from napari_ome_regions.edits.parts import Cell, Fragment, Parts
from napari_ome_regions.edits.repaint import repainted
from napari_ome_regions.edits.section import Section
from napari_ome_regions.edits.watershed import Cut
from napari_ome_regions.errors import EditError
from napari_ome_regions.overlay.pieces import Piece
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.storage.chunks.fetcher import Urgency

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
    job: Job

    def _space(self, voxel: Voxel) -> Section:
        return Section(voxel, sorted(self.levels[0].grid.space.values()))

    def _voxel_size(self, section: Section) -> list[float]:
        return [abs(self.levels[0].scale[axis]) for axis in section.axes]

    def _parts(self, value: int, section: Section, *, diagonal: bool = True) -> Parts:
        most = _MOST_OF_AN_OBJECT if value else _MOST_OF_THE_BACKGROUND
        return Parts(section.of(self.levels[0].voxels), value, self.job, diagonal=diagonal, most_voxels=most)

    def _read(self, box: Sequence[range]) -> Any:
        return self.levels[0].voxels.read(box, ReadOptions(cancel=self.job.cancel))

    def id_at(self, voxel: Voxel) -> int:
        return int(self._read([range(at, at + 1) for at in voxel]).item())

    def _part_at(self, parts: Parts, section: Section, voxel: Voxel) -> Fragment:
        if (part := parts.part_at(section.within(voxel))) is None:
            raise EditError(f"The point at voxel {tuple(voxel)} lies on id {self.id_at(voxel)}, not on {parts.value}.")
        return part

    def split(self, value: int, first: Voxel, second: Voxel) -> tuple[int, list[Piece]]:
        section = self._space(first)
        if any(a != b for axis, (a, b) in enumerate(zip(first, second, strict=True)) if axis not in section.axes):
            raise EditError("Both points must be at the same time point and in the same channel.")
        parts, seeds = self._parts(value, section), [section.within(first), section.within(second)]
        parts.follow_from(seeds)
        kept, part = (self._part_at(parts, section, voxel) for voxel in (first, second))
        cut = Cut(parts, part, seeds, self._voxel_size(section), self.job.cancel) if kept == part else None
        (new,) = self.new_ids(1)
        return new, repainted(
            parts, {part: new}, section, self.dtype, self.job.cancel, cut.second_side if cut else None
        )

    def split_parts(
        self, value: int, voxel: Voxel, painted: Sequence[Piece], *, is_on_it: bool
    ) -> tuple[list[int], list[Piece]]:
        """The part at `voxel` keeps the id if that `is_on_it`, and otherwise the largest."""
        section = self._space(voxel)
        parts = self._parts(value, section)
        cells = self._survey(parts, section)
        for piece in painted:  # a stroke may be too thin for any coarser level
            corners = np.add(np.nonzero(piece.marks()), np.reshape(piece.start, (-1, 1)))
            cells |= parts.cells_of(corners[list(section.axes)])
        parts.follow_all(cells | {parts.cell_of(section.within(voxel))})
        sizes = parts.sizes()
        order = sorted(sizes, key=lambda part: (-sizes[part], part))
        if is_on_it:
            order.insert(0, order.pop(order.index(self._part_at(parts, section, voxel))))
        if len(order) < 2:
            raise EditError(f"Id {value} is in one piece." if order else f"Id {value} was not found.")
        new = self.new_ids(len(order) - 1)
        return new, repainted(parts, dict(zip(order[1:], new, strict=True)), section, self.dtype, self.job.cancel)

    def _survey(self, parts: Parts, section: Section) -> set[Cell]:
        """The blocks in which to look: all of a small volume, and otherwise those where a coarser level has the id."""
        finest = self.levels[0].grid
        if math.prod(finest.space_shape) <= 2 * _SURVEY_VOXELS:
            return set(parts.all_cells())
        level = next((level for level in self.levels if math.prod(level.grid.space_shape) <= _SURVEY_VOXELS), None)
        if level is None:
            return set()
        voxel = [at * few // many for at, few, many in zip(section.voxel, level.shape, finest.shape, strict=True)]
        coarse = Section(voxel, section.axes).of(level.voxels).read_all(ReadOptions(cancel=self.job.cancel))
        centres = finest.indexes_for(level.grid, reach=max(finest.shape))
        found = np.nonzero(coarse == parts.value)
        return parts.cells_of([centres[axis][along] for axis, along in zip(section.axes, found, strict=True)])

    def fill(self, section: Section, old: int, new: int, *, contiguous: bool) -> list[Piece]:
        parts = self._parts(old, section, diagonal=False)
        if contiguous:
            parts.follow_from([section.within(section.voxel)])
        else:
            parts.follow_all(parts.all_cells())
        filled = [self._part_at(parts, section, section.voxel)] if contiguous else parts.sizes()
        return repainted(parts, dict.fromkeys(filled, new), section, self.dtype, self.job.cancel)

    def fill_between(
        self, value: int, first: Voxel, second: Voxel, axis: int, over: Sequence[int] | None
    ) -> list[Piece]:
        """`over` has the only ids that may be covered."""
        axes = [other for other in self._space(first).axes if other != axis]
        first, second = sorted((first, second), key=lambda voxel: voxel[axis])
        if any(a != b for i, (a, b) in enumerate(zip(first, second, strict=True)) if i not in (*axes, axis)):
            raise EditError("Both points must be at the same time point and in the same channel.")
        if (count := second[axis] - first[axis] - 1) < 1:
            raise EditError("No slice lies between the two points. Choose the second on a slice further away.")
        outlines = []
        for voxel in (first, second):
            section = Section(voxel, axes)
            parts = self._parts(value, section)
            parts.follow_from([section.within(voxel)])
            outlines.append(outline_of(parts, self._part_at(parts, section, voxel)))
        pieces: list[Piece] = []
        shapes = shapes_between(outlines[0], outlines[1], count, self._voxel_size(section))
        for step, (corner, mask) in enumerate(shapes, 1):
            self.job.cancel.check()
            section = Section([at + step * (i == axis) for i, at in enumerate(first)], axes)
            plane = section.of(self.levels[0].voxels)
            box = [
                range(max(at, 0), min(at + n, size))
                for at, n, size in zip(corner, mask.shape, plane.shape, strict=True)
            ]
            mask = mask[tuple(slice(span.start - at, span.stop - at) for span, at in zip(box, corner, strict=True))]
            if over is not None:
                mask &= np.isin(plane.read(box, ReadOptions(Urgency.PATCH, self.job.cancel)), over)
            pieces += section.pieces([span.start for span in box], np.full(mask.shape, value, self.dtype), mask)
        return pieces
