"""One surface from fragments, and a coarser one where it has too many triangles."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from napari_ome_regions.formats.precomputed.meshes import Triangles
from napari_ome_regions.storage.loop import Cancel

_CELLS = 2**20
"""Along each axis, so that a cell's three numbers fit in one."""


def joined(fragments: Iterable[Triangles]) -> Triangles:
    vertices, faces, count = [np.empty((0, 3))], [np.empty((0, 3), np.int64)], 0
    for fragment in fragments:
        vertices.append(fragment.vertices)
        faces.append(fragment.faces + count)
        count += len(fragment.vertices)
    return Triangles(np.concatenate(vertices), np.concatenate(faces))


def welded(surface: Triangles, cell: float = 0) -> Triangles:
    """The vertices in each cube of size `cell` become one. Without a size, those do that fragments share."""
    if not len(surface.faces):
        return surface
    rows = np.ascontiguousarray(surface.vertices.T)
    shifted = rows - rows.min(axis=1, keepdims=True)
    x, y, z = np.rint(shifted / (max(cell, shifted.max() / _CELLS) or 1)).astype(np.int64)
    _, numbers, counts = np.unique(x << 42 | y << 21 | z, return_inverse=True, return_counts=True)
    faces = numbers.take(surface.faces)
    first, second, third = faces.T
    faces = faces[(first != second) & (second != third) & (third != first)]
    is_used = np.bincount(faces.ravel(), minlength=len(counts)) > 0
    means = np.stack([np.bincount(numbers, row) / counts for row in rows], axis=1)
    return Triangles(means[is_used], (is_used.cumsum() - 1).take(faces))


def thinned(surface: Triangles, budget: int, cancel: Cancel) -> tuple[Triangles, float]:
    """Welded in cells that leave no more than `budget` triangles, and the size of those."""
    sample = surface.vertices[surface.faces[:: max(1, len(surface.faces) // 1000)]]
    cell = float(np.linalg.norm(sample[:, 0] - sample[:, 1], axis=1).mean())
    fewer = surface
    while len(fewer.faces) > budget:
        cancel.check()
        cell *= 1.05 * math.sqrt(len(fewer.faces) / budget)
        fewer = welded(surface, cell)
    return fewer, cell
