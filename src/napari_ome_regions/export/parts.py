"""What all output formats ask of a pyramid."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.pyramids.pyramid import Pyramid


def upright(pyramid: Pyramid) -> Pyramid:
    """The same voxels in the same places, with axes in the order t, c, z, y, x, and no axis running backwards."""
    own = pyramid.grid.axes
    axes = sorted(own, key=lambda name: 2 + SPACE.index(name) if name in SPACE else name != "t")
    levels = []
    for level in pyramid.levels:
        level = level.select(
            [range(n)[:: 1 if size > 0 else -1] for n, size in zip(level.shape, level.scale, strict=True)]
        )
        voxels = level.voxels.view(level.voxels.whole, [own.index(name) for name in axes])
        levels.append(replace(level, grid=level.grid.pick(axes), voxels=voxels))
    turned = replace(pyramid, levels=tuple(levels), axes=tuple(pyramid.axes[own.index(name)] for name in axes))
    return turned.with_type(np.dtype(np.uint8)) if pyramid.dtype.kind == "b" else turned


def provenance(pyramid: Pyramid) -> dict[str, Any]:
    """Where a part came from. Addresses hold no secrets."""
    region, level = pyramid.cut_by or (None, pyramid.levels[0].name)
    return {"source": pyramid.source, "region_um": region.spans if region else {}, "level": level}


def meaning(pyramid: Pyramid) -> dict[str, Any]:
    """What the output formats have no field for, and our reader looks for."""
    legend = pyramid.legend
    extra = {"unknown": legend.unknown, "class_name": legend.class_name, "affine": pyramid.affine}
    return {key: value for key, value in extra.items() if value is not None}
