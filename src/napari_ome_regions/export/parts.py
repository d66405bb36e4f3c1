"""What all output formats ask of a pyramid."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from napari_ome_regions.arrays.changing import frozen
from napari_ome_regions.arrays.jobs import Job
from napari_ome_regions.arrays.reading import nothing_stored
from napari_ome_regions.errors import NothingStoredError
from napari_ome_regions.formats import writing
from napari_ome_regions.geometry.region import SPACE, Region
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Crop


def upright(pyramid: Pyramid) -> Pyramid:
    """The same voxels in the same places, with axes in the order t, c, z, y, x, and no axis running backwards.

    Labels that are being edited are taken as they are now.
    """
    own = pyramid.grid.axes
    axes = sorted(own, key=lambda name: 2 + SPACE.index(name) if name in SPACE else name != "t")
    levels = []
    # What was assigned to the first level is in no coarser one, so those are made anew.
    for level in pyramid.levels[:1] if pyramid.levels[0].is_changed else pyramid.levels:
        level = level.but(voxels=frozen(level.voxels, narrow=True)).select(
            [range(n)[:: 1 if size > 0 else -1] for n, size in zip(level.shape, level.scale, strict=True)]
        )
        voxels = level.voxels.view(level.voxels.whole, [own.index(name) for name in axes])
        levels.append(level.but(grid=level.grid.pick(axes), voxels=voxels))
    turned = replace(pyramid, levels=tuple(levels), axes=tuple(pyramid.axes[own.index(name)] for name in axes))
    return turned.with_type(np.dtype(np.uint8)) if pyramid.dtype.kind == "b" else turned


def provenance(pyramid: Pyramid) -> dict[str, Any]:
    """Where a part came from. Addresses hold no secrets."""
    crop = pyramid.recipe.crop or Crop(Region(), 0, pyramid.levels[0].name)
    return {"source": pyramid.source, "region_um": crop.region.spans, "level": crop.level_name}


def meaning(pyramid: Pyramid) -> dict[str, Any]:
    """What the output formats have no field for, and our reader looks for."""
    legend = pyramid.legend
    extra = {"unknown": legend.unknown, "class_name": legend.class_name, "affine": pyramid.affine}
    return {key: value for key, value in extra.items() if value is not None}


def description(pyramid: Pyramid) -> dict[str, Any]:
    """Our attribute for a format that has no OME-NGFF metadata, and so no field for names and colours either."""
    own = provenance(pyramid) | meaning(pyramid)
    own.pop("affine", None)  # these formats hold the voxels unrotated
    if pyramid.is_labels:
        own["image-label"] = writing.image_label(pyramid.legend, has_image=False)
    return own


def check_stored(pyramid: Pyramid, found: bool, job: Job) -> list[str]:
    """Refuse an image whose first level was not `found` to have any chunk, unless the job allows that with a notice."""
    if found and any(finding.code == "nothing-stored" for finding in pyramid.findings):
        # It was loaded empty, and may have been filled since.
        block = pyramid.levels[0].voxels.read_all()
        found = bool((block != block.flat[0]).any())
    if found or pyramid.is_labels:
        return []
    if not job.allow_empty:
        raise NothingStoredError(
            f"No data is stored for {pyramid.source or pyramid.name} in this region at level "
            f"{pyramid.levels[0].name}, so the export would be blank. Choose another region or level."
        )
    return [nothing_stored(pyramid.name)]
