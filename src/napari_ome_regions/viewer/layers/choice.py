"""A region of some layers, with the edits that the user sees in it.

Load puts a copy of each layer into the viewer, and labels are painted on that copy. So where a copy was edited, it
takes the place of the layer that it came from, and where it was not, it adds nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_ome_regions.arrays.pasted import Pasted
from napari_ome_regions.geometry.grid import SNAP
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.placement import lies_on
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.pairing import on_grids_of
from napari_ome_regions.regions.plan import CropPlan, plan_crop, plan_each_level
from napari_ome_regions.viewer.layers.current import as_in_layer, is_same_place
from napari_ome_regions.viewer.layers.held import Held


@dataclass(frozen=True)
class Part:
    """What one layer gives to a region."""

    held: Held
    pyramid: Pyramid
    edits: Sequence[Held] = ()
    """The copies that were laid over it."""


@dataclass(frozen=True)
class RegionChoice:
    source: Held
    labels: Sequence[Held]
    copies: Sequence[Held]
    """Loaded from the source or from one of the labels, from the top of the layer list."""
    region: Region
    on_image_grid: bool

    @classmethod
    def of(cls, source: Held, others: Sequence[Held], region: Region, *, on_image_grid: bool) -> RegionChoice:
        """`others` are the ticked labels and all images, from the bottom of the layer list."""
        labels = [held for held in others if held.is_labels and lies_on(held.pyramid, source.pyramid, region)]
        copies = [held for held in labels if any(map(held.was_loaded_from, [source, *labels]))]
        copies += [held for held in others if not held.is_labels and held.was_loaded_from(source)]
        return cls(source, [held for held in labels if held not in copies], copies[::-1], region, on_image_grid)

    def plans(self) -> list[CropPlan]:
        """For each level. Copies do not count, as only reading them shows whether they were edited."""
        labels = [held.pyramid for held in self.labels]
        return plan_each_level(self.source.pyramid, self.region, labels, labels_on_image_grid=self.on_image_grid)

    def parts(self, level: int) -> list[Part]:
        """The source and then its labels, cut and lazy. It goes through the copies, so it is for a background task."""
        spare = [held for held in self.copies if held.is_labels and held.is_edited]
        parts = []
        for held in (self.source, *self.labels):
            pyramid = self._cut(held, level)
            edits = [] if held.is_in_memory else _pastable([c for c in spare if c.was_loaded_from(held)], pyramid)
            spare = [copy for copy in spare if copy not in edits]
            for copy in edits:
                pyramid = _pasted(pyramid, _brought_up_to_date(copy, held))
            parts.append(Part(held, pyramid, edits))
        # Edits that would coarsen their source, or hide other edits, stay labels of their own.
        return parts + [Part(copy, self._cut(copy, level)) for copy in reversed(spare)]

    def to_save(self, level: int) -> list[Pyramid]:
        """As `parts`, but whatever is in memory already is taken from there, as it is now."""
        pyramids = []
        for part in self.parts(level):
            twin = None if part.edits else self.in_memory(part)
            pyramids.append(_alike(twin.pyramid, part.pyramid) if twin and twin is not part.held else part.pyramid)
        return pyramids

    def in_memory(self, part: Part, *, only_copies: bool = False) -> Held | None:
        """The layer that holds just this part."""
        copies = [copy for copy in self.copies if copy.was_loaded_from(part.held)]
        if part.held.is_labels:
            copies = list(part.edits) or [copy for copy in copies if not copy.is_edited]
            copies = [copy for copy in copies if not copy.is_outdated]
        grid = part.pyramid.grid
        candidates = copies if only_copies else [part.held, *copies]
        for held in candidates if len(part.edits) < 2 else ():
            own = held.pyramid.grid
            if held.is_in_memory and set(own.axes) == set(grid.axes) and is_same_place(own.pick(grid.axes), grid):
                return held
        return None

    def arrays_held_by(self, saved: Pyramid, left_out: Sequence[Held]) -> list[Any]:
        """Those of the labels in memory that a save on this grid holds in full detail."""
        whole = [held for held in (self.source, *self.labels, *self.copies) if held.is_in_memory and held.is_labels]
        outside = [layer for held in left_out for layer in held.layers]
        return [
            held.states[0].arrays[0]
            for held in whole
            if held.layers[0] not in outside and _is_as_fine(saved, held.pyramid)
        ]

    def _cut(self, held: Held, level: int) -> Pyramid:
        labels = [] if held is self.source else [held.pyramid]
        return plan_crop(
            self.source.pyramid, self.region, level, labels, labels_on_image_grid=self.on_image_grid
        ).parts[-1]


def _alike(pyramid: Pyramid, model: Pyramid) -> Pyramid:
    return replace(pyramid.with_axes(model.grid.axes), name=model.name)


def _is_as_fine(pyramid: Pyramid, other: Pyramid) -> bool:
    sizes = other.grid.voxel_size
    return all(size <= sizes.get(axis, size) * (1 + SNAP) for axis, size in pyramid.grid.voxel_size.items())


def _pastable(copies: Sequence[Held], part: Pyramid) -> list[Held]:
    """Those that lose no detail of the part, and have no other on top of them."""
    chosen: list[Held] = []
    for copy in copies:
        own = copy.pyramid
        if _is_as_fine(own, part) and not any(own.region.intersect(other.pyramid.region) for other in chosen):
            chosen.append(copy)
    return chosen


def _brought_up_to_date(copy: Held, source: Held) -> Pyramid:
    """What was painted on a copy must not take back the edits that its source has had since it was loaded."""
    if not (copy.as_loaded and copy.is_outdated):
        return copy.pyramid
    painted = as_in_layer(copy.states[0], copy.unit)
    now = np.asarray(copy.states[0].arrays[0])
    current = on_grids_of(source.pyramid.with_axes(painted.grid.axes), painted).levels[0].voxels.read_all()
    return painted.with_data(np.where(now != copy.as_loaded.voxels.unpack(), now, current))


def _pasted(part: Pyramid, copy: Pyramid) -> Pyramid:
    patch = copy.with_axes(part.grid.axes).levels[0]
    levels = tuple(
        Level(
            level.name,
            level.grid,
            Pasted(level.voxels, patch.voxels, patch.grid.indexes_for(level.grid)),
            is_changed=True,
        )
        for level in part.levels
    )
    return replace(part, levels=levels)
