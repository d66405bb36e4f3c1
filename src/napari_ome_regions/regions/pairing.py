"""Labels gathered onto the voxels of an image. What a voxel gets depends on its place alone, never on the cut."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_ome_regions.arrays.derived import Patched, WithUnknown
from napari_ome_regions.arrays.picks import Pick, inside
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.formats.display import Legend
from napari_ome_regions.geometry.grid import OUTSIDE, Grid
from napari_ome_regions.geometry.registration import level_for, snap_factor
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import OnGridsOf


def is_annotation(legend: Legend) -> bool:
    """Whether 0 means that someone found nothing there, so that it may not stand for where nobody looked."""
    return legend.unknown is not None or legend.class_name is not None


def unknown_value(labels: Pyramid) -> int | None:
    """What marks unannotated voxels, if these are labels and their type can hold it."""
    value = labels.legend.unknown
    if value is None or not labels.is_labels or labels.dtype.kind not in "iu":
        return None
    return value if np.iinfo(labels.dtype).min <= value <= np.iinfo(labels.dtype).max else None


def on_grids_of(labels: Pyramid, image: Pyramid) -> Pyramid:
    """`labels` with one level on the grid of each level of `image`, from the label level of that voxel size."""
    grids = [level.grid for level in labels.levels]
    numbers = [level_for(grids, level.grid) for level in image.levels]
    targets = [grids[n].with_space_of(level.grid) for n, level in zip(numbers, image.levels, strict=True)]
    lacks_unknown = is_annotation(labels.legend) and unknown_value(labels) is None
    if lacks_unknown and any(OUTSIDE in pick for target in targets for pick in labels.grid.indexes_for(target)):
        labels = _with_unknown_value(labels)
    levels = []
    for number, target, level in zip(numbers, targets, image.levels, strict=True):
        voxels = _gathered(labels.levels[: number + 1], target, unknown_value(labels))
        levels.append(labels.levels[number].but(name=level.name, grid=target, voxels=voxels))
    return labels.after(OnGridsOf(image.recipe), levels=tuple(levels))


def _with_unknown_value(labels: Pyramid) -> Pyramid:
    """For a class whose instances are numbered through 255, or whose type cannot hold the value that it declares."""
    value = labels.legend.unknown
    if value is None or not 0 < value < 2**32:
        value = 2**16 - 1 if labels.dtype.itemsize == 1 else 2**32 - 1
    dtype = np.promote_types(labels.dtype, np.min_scalar_type(value))
    levels = (level.but(voxels=WithUnknown(level.voxels, labels.name, dtype, value)) for level in labels.levels)
    return replace(labels, levels=tuple(levels), legend=replace(labels.legend, unknown=value))


def _gathered(levels: Sequence[Level], target: Grid, unknown: int | None) -> Voxels:
    """The last of `levels` on `target`. Where a level rounds down and stops short, the next finer one goes on."""
    finest = levels[0].grid.indexes_for(target)
    voxels = levels[0].voxels.view(finest, outside=unknown or 0)
    reached = [pick != OUTSIDE for pick in finest]
    for level in levels[1:]:
        picks: list[Pick] = list(level.grid.indexes_for(target))
        if unknown is not None:
            # A level that rounds up overhangs what was annotated. Only its own voxels may say what lies there.
            for i in target.space.values():
                if not _shares_voxels(level.grid, target, i):
                    picks[i] = np.where(finest[i] == OUTSIDE, OUTSIDE, picks[i])
        own = [np.not_equal(pick, OUTSIDE) for pick in picks]
        finer, voxels = voxels, level.voxels.view(picks, outside=unknown or 0)
        if any((before & ~now).any() for before, now in zip(reached, own, strict=True)):
            voxels = Patched(voxels, [range(len(pick))[inside(pick)] for pick in picks], finer)
        reached = [before | now for before, now in zip(reached, own, strict=True)]
    return voxels


def _shares_voxels(grid: Grid, other: Grid, i: int) -> bool:
    return snap_factor(abs(grid.scale[i] / other.scale[i])) == 1 and grid.voxels_to(i, other.edge(i)).is_integer()
