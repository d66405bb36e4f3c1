"""TIFF stacks and folders of sections as OME-Zarr pyramids. Values and ids are never rescaled."""

from __future__ import annotations

import contextlib
import functools
import os
from dataclasses import replace
from pathlib import Path

from napari_ome_regions.arrays.jobs import Job, Progress
from napari_ome_regions.catalog.sections import open_sections
from napari_ome_regions.errors import RegionError
from napari_ome_regions.export.arrays import write_array
from napari_ome_regions.export.parts import upright
from napari_ome_regions.export.save import FORMATS, Saved, format_for, is_export
from napari_ome_regions.export.target import check_target, staged
from napari_ome_regions.formats.fields import Fields
from napari_ome_regions.formats.geometry import StoredAxis, make_geometry
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.pyramid import Pyramid, VoxelSize
from napari_ome_regions.pyramids.recipe import Recipe, Source
from napari_ome_regions.storage.address import parse_address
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
    allowed = functools.partial(check_target, target, [path.resolve()], is_export, overwrite=overwrite)
    with contextlib.closing(open_sections(path)) as sections:
        if voxel_size is None and (
            lacking := [a for a in "zyx" if a in sections.axes and a not in sections.voxel_size]
        ):
            raise RegionError(
                f"{path} has no voxel size along {', '.join(lacking)}. Give one in µm (--voxel-size Z,Y,X)."
            )
        scale = [sections.voxel_size.get(axis, 1.0) for axis in sections.axes]
        origin = [sections.origin.get(axis, 0.0) for axis in sections.axes]
        axes = [StoredAxis(axis, unit="um") for axis in sections.axes]
        geometry = make_geometry(axes, [sections.shape], [(scale, origin)], Fields(str(path)))
        name = path.stem.removesuffix(".ome")
        pyramid = Pyramid(
            name, "image", geometry.axes, (Level("s0", geometry.grids[0], sections),), recipe=Recipe(Source(address))
        )
        pyramid = pyramid.as_kind("labels" if labels else "image")
        pyramid = pyramid if voxel_size is None else pyramid.with_voxel_size(voxel_size)
        grid = replace(pyramid.grid, translation=tuple(origin))
        notices = check([upright(pyramid)])
        notices += [f"{path} holds {sections.left_out + 1} images; only the first was converted."] * bool(
            sections.left_out
        )

        with staged(result := allowed(), allowed) as new:
            # Planes come whole and shards are cubes, so the planes are first cut into tiles on disk.
            inside = [n >= len(grid.axes) - sections.plane_ndim for n in range(len(grid.axes))]
            tile = tuple(min(512, size) if yes else 1 for size, yes in zip(grid.shape, inside, strict=True))
            plane = tuple(
                -(-size // step) * step if yes else 1 for size, step, yes in zip(grid.shape, tile, inside, strict=True)
            )
            job = Job(progress, cancel or Cancel(), total=2.15 * sections.nbytes)
            tiles, _ = write_array(new.with_name("tiles"), sections, grid.axes, 3, job, shapes=(tile, plane))
            job.total = sections.nbytes
            notices += write(new, [upright(replace(pyramid, levels=(Level("s0", grid, tiles),)))], job)
    return Saved(result, tuple(notices))
