"""Connected components in three steps: label each block, join the pieces across seams, and write the ids."""

from __future__ import annotations

import functools
import math
import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.blocks import blocks_between, regular_edges
from napari_ome_regions.arrays.jobs import Box, Job, Progress
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.unchanged import sources_unchanged
from napari_ome_regions.errors import RegionError
from napari_ome_regions.export.arrays import chunking
from napari_ome_regions.export.copying import copy_blocks
from napari_ome_regions.export.parts import upright
from napari_ome_regions.export.save import FORMATS, Saved, format_for, is_export
from napari_ome_regions.export.seal import seal
from napari_ome_regions.export.target import check_target, source_paths, staged
from napari_ome_regions.export.uniform import is_uniform, sparing
from napari_ome_regions.formats.display import Legend
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.objects.components.foreground import Foreground
from napari_ome_regions.objects.components.keys import KeyGrid, groups
from napari_ome_regions.objects.components.pieces import NOTHING, Found, Numbered, PieceFiles, joins
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import plain

CONNECTIVITIES = {6: 1, 18: 2, 26: 3}
"""For each number of neighbours, along how many axes they may differ."""
_IN_A_PLANE = {4: 1, 8: 2}
_NARROWEST = np.uint16
"""It leaves room for ids that are painted later."""


@dataclass(frozen=True)
class SavedComponents(Saved):
    count: int
    """The ids are 1 to this."""
    too_small: int
    """How many more objects were left out."""

    def __str__(self) -> str:
        left_out = f", and left out {self.too_small} that were too small" if self.too_small else ""
        return f"Wrote {self.count} {'object' if self.count == 1 else 'objects'} to {plain(self.path)}{left_out}."


def components(
    source: Pyramid,
    target: str | os.PathLike[str],
    threshold: float | None = None,
    *,
    connectivity: int = 26,
    min_volume: float = 0,
    region: Region | None = None,
    level: int | str = 0,
    format: str | None = None,
    overwrite: bool = False,
    scheduler: Any = None,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
) -> SavedComponents:
    """Save labels with an id for each connected object of values >= `threshold`, as `scipy.ndimage.label` numbers them.

    Without a threshold, a mask's objects are all but 0, and those of a uint8 `_pred` begin at 128. Objects of less than
    `min_volume` µm³ are left out. Each time point and channel has objects of its own. Unknown voxels stay unknown.
    """
    part = upright(source.crop(region, level))
    foreground, fewest = Foreground.of(part, threshold), _fewest_voxels(part, min_volume)
    whole = KeyGrid(part.grid.shape, len(part.grid.space), _rank(part, connectivity))
    check, write = FORMATS[format_for(target, format)]
    labels = replace(part, name=f"{part.name}_objects", kind="labels", levels=part.levels[:1], channels=())
    notices = check([labels.with_type(np.dtype(_NARROWEST))])
    cancel = cancel or Cancel()
    is_unchanged = functools.partial(is_export, cancel=cancel)
    allowed = functools.partial(check_target, target, source_paths([source]), is_unchanged, overwrite=overwrite)
    path, voxels = allowed(), sparing(part.levels[0].voxels)

    def stage(start: float, stop: float, total: float) -> Job:
        return Job(progress and (lambda share: progress(start + share * (stop - start))), cancel, scheduler, total)

    writing = stage(0.55, 1, 0)
    with (
        staged(path, allowed, finish=functools.partial(seal, job=writing)) as new,
        tempfile.TemporaryDirectory(dir=new.parent) as scratch,
    ):
        # In the blocks that will be written, so that each scratch file is read once.
        edges = regular_edges(whole.shape, chunking(part.grid.axes, whole.shape, max(2, part.dtype.itemsize))[1])
        files = PieceFiles(Path(scratch), whole, edges)
        label = functools.partial(_label_block, files, foreground)
        with sources_unchanged([voxels], cancel):
            results, _ = copy_blocks(voxels, edges, label, stage(0, 0.5, voxels.nbytes), files.folder)
        foreground.check({value for _, values in results for value in values})
        found = [pieces for pieces, _ in results]
        offsets = np.cumsum([0, *(len(pieces.sizes) for pieces in found)])
        ids, too_small = _ids(found, _objects(files, offsets, stage(0.5, 0.55, 1)), fewest)
        count, has_unknown = int(ids.max(initial=0)), any(pieces.has_unknown for pieces in found)
        dtype = np.promote_types(_NARROWEST, np.min_scalar_type(count + 1))
        unknown = int(np.iinfo(dtype).max)
        stored = np.array([len(pieces.sizes) > 0 or pieces.has_unknown for pieces in found])
        numbered = Level("s0", part.grid, Numbered(files, stored, offsets, ids.astype(dtype), unknown))
        legend = Legend(unknown=unknown if has_unknown else None, class_name=part.legend.class_name)
        notices += write(new, [replace(labels, levels=(numbered,), legend=legend)], writing)
    if threshold is None and foreground.threshold is not None:
        notices.append(f"No threshold was given, so {foreground} count as inside.")
    if not count and not too_small:
        notices.append(f"{part.name} has no {foreground} here, at level {part.levels[0].name}.")
    return SavedComponents(path, tuple(notices), count, too_small)


def _rank(part: Pyramid, connectivity: int) -> int:
    choices = CONNECTIVITIES | (_IN_A_PLANE if len(part.grid.space) < 3 else {})
    if connectivity not in choices:
        raise RegionError(f"The connectivity is 6 (faces), 18 (edges too) or 26 (corners too), not {connectivity!r}.")
    return choices[connectivity]


def _fewest_voxels(part: Pyramid, volume: float) -> int:
    if not (math.isfinite(volume) and volume >= 0):
        raise RegionError(f"The smallest volume must be 0 or more µm³, not {volume}.")
    if volume and not part.has_units:
        raise RegionError(f"{part.name} has no voxel size, so its objects have no volume. Give a voxel size first.")
    voxel = math.prod(part.grid.voxel_size.values()) * (abs(np.linalg.det(part.affine)) if part.affine else 1)
    return math.ceil(volume / voxel * (1 - 1e-9))  # an object of just that volume stays, however it was rounded


def _label_block(
    files: PieceFiles, foreground: Foreground, box: Box, block: Block, cancel: Cancel
) -> tuple[Found, set[float]]:
    if is_uniform(block) and not any(np.any(found) for found in foreground.masks(block.flat[:1])):
        return NOTHING, set()
    mask, unknown = foreground.masks(block)
    values = foreground.mask_values(block, mask)
    return files.add(box, mask, unknown), values


def _objects(files: PieceFiles, offsets: NDArray[np.int64], job: Job) -> NDArray[Any]:
    """For each piece, a number that it shares with the pieces of the same object."""
    boxes = [box for box, count in zip(blocks_between(files.edges), np.diff(offsets), strict=True) if count]
    pairs = job.map(functools.partial(joins, files, offsets), boxes[1:], 1)
    return groups(int(offsets[-1]), *np.concatenate([np.empty((0, 2), np.int64), *pairs]).T)


def _ids(found: list[Found], objects: NDArray[Any], fewest: int) -> tuple[NDArray[np.int64], int]:
    """The id of each piece, or 0, and how many objects are too small. Ids follow the objects' first voxels."""
    count = int(objects.max(initial=-1)) + 1
    sizes, firsts = np.zeros(count, np.int64), np.full(count, np.iinfo(np.intp).max)
    np.add.at(sizes, objects, np.concatenate([pieces.sizes for pieces in found]))
    np.minimum.at(firsts, objects, np.concatenate([pieces.firsts for pieces in found]))
    kept, ids = np.flatnonzero(sizes >= fewest), np.zeros(count, np.int64)
    ids[kept[np.argsort(firsts[kept])]] = np.arange(1, len(kept) + 1)
    return ids[objects], count - len(kept)
