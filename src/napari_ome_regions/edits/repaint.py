"""Giving parts of an id other ids."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.edits.parts import Fragment, Parts
from napari_ome_regions.edits.section import Section
from napari_ome_regions.overlay.pieces import Mask, Piece
from napari_ome_regions.storage.loop import Cancel


def repainted(
    parts: Parts,
    new_ids: Mapping[Fragment, int],
    section: Section,
    dtype: np.dtype[Any],
    cancel: Cancel,
    only: Callable[[Box], Mask] | None = None,
) -> list[Piece]:
    """`only` says which voxels of a box may change."""
    pieces: list[Piece] = []
    for cell, block in sorted(parts.blocks.items()):
        cancel.check()
        own = parts.parts_in(cell)
        if new_ids.keys().isdisjoint(own):
            continue
        numbers = block.numbers.unpack()
        changed = np.array([False, *(part in new_ids for part in own)]).take(numbers)
        if only:
            changed &= only(block.box)
        values = block.values.unpack().astype(dtype, copy=False)
        values[changed] = np.array([0, *(new_ids.get(part, 0) for part in own)], dtype).take(numbers[changed])
        pieces += section.pieces_around([span.start for span in block.box], values, changed)
    return pieces
