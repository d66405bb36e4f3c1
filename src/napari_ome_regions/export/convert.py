"""Open and save in one call. Values and ids are never rescaled."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from napari_ome_regions.arrays.jobs import Progress
from napari_ome_regions.catalog.drivers.sections import VOLUMES, pictures_among
from napari_ome_regions.catalog.files.sections import KEEP_GAPS
from napari_ome_regions.catalog.opening import Opening, prepare
from napari_ome_regions.catalog.sources import Options, Source
from napari_ome_regions.errors import RegionError, SourceError
from napari_ome_regions.export.save import Saved, save
from napari_ome_regions.export.target import check_target
from napari_ome_regions.formats.section_names import is_pattern, series_in
from napari_ome_regions.pyramids.pyramid import Pyramid, VoxelSize
from napari_ome_regions.regions.pairing import on_grids_of
from napari_ome_regions.storage.loop import Cancel

_SAID_OTHERWISE = ("no-unit", "unknown-unit", "palette")


def convert(
    source: Source,
    target: str | os.PathLike[str],
    *,
    voxel_size: VoxelSize | None = None,
    labels: bool = False,
    keep_gaps: bool = False,
    format: str | None = None,
    overwrite: bool = False,
    storage_options: Options = None,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
) -> Saved:
    """Save all of an image with its own labels, or of labels, from any source.

    `voxel_size`, in µm, is needed where the source has none, and overrides the one that it has. `keep_gaps` leaves
    missing sections blank, which are otherwise an error.
    """
    if isinstance(source, str | os.PathLike) and os.path.exists(source):  # before thousands of files are looked at
        check_target(target, [Path(source).resolve()], lambda _: True, overwrite=overwrite)
    opening = prepare(_meant_by(source, keep_gaps=keep_gaps), storage_options=storage_options, cancel=cancel)
    stored = opening.chosen()
    if opening.notices and not stored.is_labels:
        raise SourceError(f"Not all of {stored.source} can be converted. {opening.notices[0]}")
    first = _sized(stored.as_kind("labels") if labels and not stored.is_labels else stored, voxel_size)
    parts = [first]
    for item in opening.pyramids[1:] if stored is opening.pyramids[0] else ():
        if item.is_labels:
            moved = item.with_grids([level.grid.mapped(stored.grid, first.grid) for level in item.levels])
            in_units = moved if moved.has_units else replace(moved, axes=moved.with_voxel_size(1).axes)
            parts.append(on_grids_of(in_units, first))
    saved = save(parts, target, format=format, overwrite=overwrite, progress=progress, cancel=cancel)
    remarks = [finding.message for finding in first.findings if finding.code not in _SAID_OTHERWISE]
    return replace(saved, notices=(*remarks, *saved.notices, *_left_out(opening, stored, len(parts), cancel)))


def _meant_by(source: Source, *, keep_gaps: bool) -> Source:
    """A folder with one series of sections stands for those, whatever else lies in it."""
    if not isinstance(source, str | os.PathLike):
        return source
    path = os.path.expanduser(source)
    held = os.listdir(path) if os.path.isdir(path) and os.access(path, os.R_OK) else []
    names = pictures_among(held)
    has_more = any(name.lower().endswith(VOLUMES) or os.path.isdir(os.path.join(path, name)) for name in held)
    if has_more and len(names) > 2 and len(series := series_in(names)) == 1:
        source = path = os.path.join(path, *series)
    is_sections = bool(names) or (is_pattern(os.path.basename(path)) and not os.path.exists(path))
    return os.path.join(path, KEEP_GAPS) if keep_gaps and is_sections else source


def _sized(pyramid: Pyramid, voxel_size: VoxelSize | None) -> Pyramid:
    """A stated position stays as it is."""
    if voxel_size is None:
        if lacking := [axis.name for axis in pyramid.axes if axis.kind == "space" and not axis.unit]:
            sizes = sorted(pyramid.grid.voxel_size.items(), reverse=True)
            example = ",".join(axis.upper() if axis in lacking else f"{size:g}" for axis, size in sizes)
            raise RegionError(
                f"{pyramid.source} has no voxel size along {', '.join(lacking)}. "
                f"Give one in µm (--voxel-size {example})."
            )
        return pyramid
    sized = pyramid.with_voxel_size(voxel_size)
    if not pyramid.conventions.units:
        return sized
    kept = replace(sized.grid, translation=pyramid.grid.translation)
    return sized.with_grids([level.grid.mapped(sized.grid, kept) for level in sized.levels])


def _left_out(opening: Opening, stored: Pyramid, count: int, cancel: Cancel | None) -> list[str]:
    if not (opening.more and opening.container) or stored.is_labels:
        return []
    total = len(opening.container.find(cancel=cancel))
    if total <= count:
        return []
    return [f"{opening.container.source} holds {total} images; only the first was converted. `ls` lists the others."]
