"""TIFF stacks and folders of sections as OME-Zarr pyramids. Values and ids are never rescaled."""

from __future__ import annotations

import contextlib
import functools
import os
from dataclasses import replace
from pathlib import Path

from napari_ome_regions.arrays.jobs import Job, Progress
from napari_ome_regions.arrays.unchanged import sources_unchanged
from napari_ome_regions.catalog.sections import Sections, open_sections
from napari_ome_regions.errors import RegionError
from napari_ome_regions.export.parts import upright
from napari_ome_regions.export.save import FORMATS, Saved, format_for, is_export
from napari_ome_regions.export.seal import seal
from napari_ome_regions.export.target import check_target, staged
from napari_ome_regions.formats.fields import Fields
from napari_ome_regions.formats.geometry import StoredAxis, make_geometry
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.pyramid import Pyramid, VoxelSize
from napari_ome_regions.pyramids.recipe import Recipe, Source
from napari_ome_regions.storage.address import Address, parse_address
from napari_ome_regions.storage.loop import Cancel


def convert(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    voxel_size: VoxelSize | None = None,
    labels: bool = False,
    format: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
) -> Saved:
    """`voxel_size`, in µm, is needed where the file has none, and overrides the one that it has."""
    address = parse_address(source)
    path = Path(str(address))
    check, write = FORMATS[format_for(target, format)]
    job = Job(progress, cancel or Cancel(), total=0)
    is_unchanged = functools.partial(is_export, cancel=job.cancel)
    allowed = functools.partial(check_target, target, [path.resolve()], is_unchanged, overwrite=overwrite)
    with contextlib.closing(open_sections(path)) as sections:
        if voxel_size is None and (
            lacking := [a for a in "zyx" if a in sections.axes and a not in sections.voxel_size]
        ):
            raise RegionError(
                f"{path} has no voxel size along {', '.join(lacking)}. Give one in µm (--voxel-size Z,Y,X)."
            )
        stored = _pyramid(sections, address, path.stem.removesuffix(".ome"))
        first = stored.as_kind("labels") if labels else stored
        if voxel_size is not None:
            first = first.with_voxel_size(voxel_size)
            first = first.with_grids([replace(first.grid, translation=stored.grid.translation)])
        parts = [upright(first)]
        for item in sections.labels:
            part = _pyramid(item, address, item.name)
            parts.append(upright(part.with_grids([part.grid.mapped(stored.grid, first.grid)])))
        notices = check(parts)
        if sections.left_out:
            notices.append(f"{path} holds {sections.left_out + 1} images; only the first was converted.")
        with (
            staged(result := allowed(), allowed, finish=functools.partial(seal, job=job)) as new,
            sources_unchanged([first.levels[0].voxels], job.cancel),
        ):
            notices += write(new, parts, job)
    return Saved(result, tuple(notices))


def _pyramid(sections: Sections, address: Address, name: str) -> Pyramid:
    """An axis without a voxel size has one of 1 µm."""
    scale = [sections.voxel_size.get(axis, 1.0) for axis in sections.axes]
    origin = [sections.origin.get(axis, 0.0) for axis in sections.axes]
    axes = [StoredAxis(axis, unit="um") for axis in sections.axes]
    geometry = make_geometry(axes, [sections.shape], [(scale, origin)], Fields(str(address)))
    levels = (Level("s0", geometry.grids[0], sections.voxels(address)),)
    image = Pyramid(name, "image", geometry.axes, levels, channels=sections.channels, recipe=Recipe(Source(address)))
    return image if sections.legend is None else replace(image.as_kind("labels"), legend=sections.legend)
