"""Labels with the edits on them, at every level."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from napari_ome_regions.arrays.changing import Changing
from napari_ome_regions.arrays.picks import Block, Selection, indexes_of
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Derived, Voxels
from napari_ome_regions.geometry.grid import OUTSIDE, Grid
from napari_ome_regions.overlay.folder import FORMAT
from napari_ome_regions.overlay.header import Header
from napari_ome_regions.overlay.journal import Journal
from napari_ome_regions.overlay.painting import Sampling
from napari_ome_regions.overlay.state import State
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Recipe, Source
from napari_ome_regions.storage.address import parse_address
from napari_ome_regions.storage.cache import Cache

_under_drafts: Cache[Block] = Cache(2**26)
"""The view is read again at every move of the brush."""


class Blank(Voxels):
    """What new labels lie over."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.dtype = shape, np.dtype(np.uint8)

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        return np.zeros([len(pick) for pick in selection], self.dtype)


class Edited(Derived):
    """One level after some actions."""

    def __init__(self, base: Voxels, state: State, sampling: Sampling, dtype: np.dtype[Any]) -> None:
        super().__init__(base)
        self.state, self._sampling, self.dtype = state, sampling, dtype

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        block = self.state.renaming.applied_to(self.base.read(selection, options), self.dtype)
        self.state.paint(block, selection, self._sampling)
        return block


class BeingEdited(Changing):
    """One level with whatever its journal holds when it is read."""

    def __init__(self, base: Voxels, journal: Journal, sampling: Sampling) -> None:
        super().__init__(base)
        self.journal, self._sampling, self.dtype = journal, sampling, journal.header.dtype
        self._latest: dict[bool, Edited] = {}

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return Edited, (self.base, self.journal.state, self._sampling, self.dtype)

    def now(self, *, narrow: bool) -> Edited:
        state, latest = self.journal.state, self._latest.get(narrow)
        if latest is None or latest.state is not state:
            dtype = _narrowest(self.base.dtype, self.dtype, state.id_range) if narrow else self.dtype
            latest = self._latest[narrow] = Edited(self.base, state, self._sampling, dtype)
        return latest

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        draft = self.journal.draft  # first, as it is dropped only after it has joined the state
        edited = self.now(narrow=False)
        if draft is None:
            return edited.read(selection, options)
        key = edited, *(indexes_of(pick).tobytes() for pick in selection)
        if (under := _under_drafts.get(key)) is None:
            _under_drafts.put(key, under := edited.read(selection, options), under.nbytes)
        draft.paint(block := under.copy(), selection, self._sampling)
        return block


def _narrowest(source: np.dtype[Any], wide: np.dtype[Any], ids: tuple[int, int]) -> np.dtype[Any]:
    options = (np.dtype(f"{wide.kind}{size}") for size in (1, 2, 4, 8))
    return next(
        option
        for option in options
        if np.can_cast(source, option) and np.iinfo(option).min <= ids[0] and ids[1] <= np.iinfo(option).max
    )


def _sampling(finest: Grid, grid: Grid) -> Sampling:
    """A last voxel that overhangs level 0 follows its edge, as when the level was made. Any beyond follow nothing."""
    reach = max(math.ceil(abs(size / fine) / 2) for size, fine in zip(grid.scale, finest.scale, strict=True))
    centres = finest.indexes_for(grid, reach=reach)
    for along, size in zip(centres, finest.shape, strict=True):
        along[(along == OUTSIDE) & (np.maximum.accumulate(along) != OUTSIDE)] = size
    return Sampling(centres)


def blank_labels(header: Header) -> Pyramid:
    levels = tuple(Level(f"s{n}", grid, Blank(grid.shape)) for n, grid in enumerate(header.grids))
    return Pyramid(header.name, "labels", header.axes, levels, header.affine)


def with_edits(labels: Pyramid, journal: Journal) -> Pyramid:
    """Its recipe begins at the folder, which knows the rest."""
    levels = tuple(
        Level(level.name, level.grid, BeingEdited(level.voxels, journal, _sampling(labels.grid, level.grid)))
        for level in labels.levels
    )
    anchor = "centre" if labels.has_units else labels.recipe.anchor
    source = Source(parse_address(journal.folder), FORMAT, labels.dataset or labels.name, anchor)
    edited = replace(labels, levels=levels, recipe=Recipe(source))
    if journal.is_cut_short:
        return edited.noting("unfinished-edit", "The last edit was not written to its end, and is left out.")
    return edited


def without_edits(pyramid: Pyramid) -> Pyramid | None:
    """The levels under edited labels, unless those were cut or otherwise made into something else."""
    bases = [level.voxels.base for level in pyramid.levels if isinstance(level.voxels, BeingEdited)]
    if len(bases) < len(pyramid.levels):
        return None
    return replace(
        pyramid, levels=tuple(level.but(voxels=base) for level, base in zip(pyramid.levels, bases, strict=True))
    )


def journal_behind(pyramid: Pyramid) -> Journal | None:
    """That of the edits which a pyramid follows, if it does."""
    voxels: Any = pyramid.levels[0].voxels
    while not isinstance(voxels, BeingEdited | None):
        voxels = getattr(voxels, "base", None)
    return voxels.journal if voxels else None
