"""Paintera's fragments, read as the segments that they were merged into."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from napari_ome_regions.arrays.blocks import memory_budget
from napari_ome_regions.arrays.picks import Block, Selection
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Derived, Voxels
from napari_ome_regions.errors import SourceError, TooLargeError
from napari_ome_regions.formats.multisets import MAX_ID
from napari_ome_regions.overlay.renaming import IdTable
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.text import format_bytes

_WAY_OUT = "Open `data` beside it to see the fragments alone."


class Merges:
    """The table of fragments and their segments. A search does not need it, so it is read when first asked for."""

    def __init__(self, stored: Voxels, name: str) -> None:
        if len(stored.shape) != 2 or stored.shape[0] != 2 or stored.dtype.kind not in "iu":
            raise SourceError(f"{name} must hold a row of fragments and a row of segments. {_WAY_OUT}")
        self._stored, self._name = stored, name

    @functools.cached_property
    def table(self) -> IdTable:
        if (size := 16 * self._stored.shape[1]) > memory_budget() // 2:
            raise TooLargeError(f"{self._name} takes {format_bytes(size)}, too much for this memory. {_WAY_OUT}")
        is_stored: set[bool] = set()
        pairs = self._stored.read_all(ReadOptions(on_chunk=lambda _, found: is_stored.add(found))).astype(np.uint64)
        if is_stored == {True, False}:
            raise SourceError(f"{self._name} lacks some of its blocks. Copy it again. {_WAY_OUT}")
        # The background stays as it is. Of two entries for one fragment, Paintera keeps the later.
        fragments, segments = pairs[:, (pairs[0] != 0) & (pairs <= MAX_ID).all(axis=0)][:, ::-1]
        fragments, rows = np.unique(fragments, return_index=True)
        return IdTable(fragments, segments[rows])


class Segments(Derived):
    def __init__(self, fragments: Voxels, merges: Merges) -> None:
        super().__init__(fragments)
        self._merges, self.dtype = merges, np.dtype(np.uint64)

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        return self._merges.table.applied_to(self.base.read(selection, options), self.dtype)


def has_merges(labels: Pyramid) -> bool:
    voxels: object = labels.levels[0].voxels
    while not isinstance(voxels, Segments | None):
        voxels = getattr(voxels, "base", None)
    return voxels is not None


def fragments_under(labels: Pyramid) -> Pyramid | None:
    """Paintera's labels without their merges, if these are all of them with those."""
    bases = [level.voxels.base for level in labels.levels if isinstance(level.voxels, Segments)]
    if len(bases) < len(labels.levels) or labels.address is None:
        return None
    levels = tuple(level.but(voxels=base) for level, base in zip(labels.levels, bases, strict=True))
    recipe = replace(labels.recipe, source=replace(labels.recipe.source, address=labels.address / "data"))
    return replace(labels, levels=levels, recipe=recipe)
