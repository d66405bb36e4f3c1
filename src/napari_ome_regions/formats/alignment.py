"""Where coarser levels lie when `multiscales` gives them no translation.

By the spec their first centres then coincide. That is right for levels that were sampled. An averaged or resized
level shares the finest one's outer edge instead, and would be off by almost half of its own voxel.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from napari_ome_regions.formats.fields import Attributes, Fields, objects_in
from napari_ome_regions.formats.geometry import PyramidGeometry
from napari_ome_regions.formats.ordering import stated_scale
from napari_ome_regions.geometry.grid import Grid

Method = Literal["sampled", "averaged", "resized"]

_WORDS: dict[Method, str] = {
    "sampled": r"(sub ?)?sampl(e|ed|ing)|strid(e|ed|ing)|decimat\w+|simple ?image ?scaler|pyr ?down",
    "averaged": r"mean|averag\w+|avg|area|median|mode|majority|max|min|bin|binn\w+|block ?reduce|coarsen|pool\w*",
    "resized": r"resiz\w+|rescal\w+|(bi|tri)?(linear|cubic)|lanczos\d?|pyramid (gaussian|reduce)",
}
"""Not "nearest", "gaussian" or "zoom": libraries differ on where those put a voxel."""


def stated_method(multiscale: Attributes) -> Method | None:
    fields = Fields()
    for text in (fields.text(multiscale, "type"), fields.text(multiscale, "metadata", "method")):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", (text or "")[:1000]).lower()
        words = re.sub(r"\b(down|re) sampl", "", words)
        found = [method for method, pattern in _WORDS.items() if re.search(rf"\b({pattern})\b", words)]
        if found == ["sampled"] or (found and "sampled" not in found):
            return found[0]
    return None


def _has_translation(dataset: Attributes) -> bool:
    fields = Fields()
    return any(
        fields.get(step, key) or fields.text(step, "type") == key
        for step in objects_in(dataset)
        for key in ("translation", "translate", "affine")
    )


def _sharing_edge(grid: Grid, finest: Grid) -> Grid:
    factors = [size / first for size, first in zip(grid.scale, finest.scale, strict=True)]
    return replace(grid, translation=finest.rescaled(factors, grid.shape).translation)


def _has_box_of(grid: Grid, finest: Grid) -> bool:
    return all(abs(finest.shape[i] * finest.scale[i] / grid.scale[i] - grid.shape[i]) <= 1 for i in grid.space.values())


def aligned(
    geometry: PyramidGeometry, datasets: Sequence[Attributes], method: Method | None, fields: Fields
) -> PyramidGeometry:
    finest = geometry.grids[0]
    if all(grid.scale == finest.scale for grid in geometry.grids) or any(map(_has_translation, datasets)):
        return geometry
    if method == "sampled":
        return replace(geometry, grids=tuple(replace(grid, translation=finest.translation) for grid in geometry.grids))
    # Resizing keeps the box, so levels with boxes of their own were made in another way.
    if method == "averaged" or (method == "resized" and all(_has_box_of(grid, finest) for grid in geometry.grids)):
        return replace(geometry, grids=tuple(_sharing_edge(grid, finest) for grid in geometry.grids))
    if any(map(stated_scale, datasets[1:])):
        fields.note(
            "level-alignment",
            "The levels have no translation, and do not say how they were made. If they were averaged, objects at a "
            "coarser level lie up to half of its voxel too near the origin. Level 0 is exact.",
        )
    return geometry
