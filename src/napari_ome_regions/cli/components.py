"""`components`."""

from __future__ import annotations

import argparse

from napari_ome_regions.catalog.opening import open_pyramid
from napari_ome_regions.cli.common import progress_bar, remark, say
from napari_ome_regions.cli.options import Commands, add_export, add_level, add_region, add_voxel_size, region_from
from napari_ome_regions.objects.components.saving import components


def add_command(commands: Commands) -> None:
    command = commands.add_parser("components", help="give each connected object of a mask or prediction an id")
    command.add_argument("source", metavar="SOURCE")
    command.add_argument("out", metavar="OUT")
    command.add_argument(
        "--threshold",
        type=float,
        metavar="T",
        help="values from T up are inside (default: all but 0 in a mask, and 128 in a uint8 _pred)",
    )
    command.add_argument(
        "--connectivity",
        type=int,
        default=26,
        metavar="N",
        help="6: by faces; 18: edges too; 26: corners too (default)",
    )
    command.add_argument("--min-volume", type=float, default=0, metavar="UM3", help="leave out smaller objects")
    add_region(command)
    add_level(command)
    add_voxel_size(command)
    add_export(command)
    command.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    region = region_from(options)
    source = open_pyramid(options.source, voxel_size=options.voxel_size)
    with progress_bar() as progress:
        saved = components(
            source,
            options.out,
            options.threshold,
            connectivity=options.connectivity,
            min_volume=options.min_volume,
            region=region,
            level=options.level,
            format=options.format,
            overwrite=options.overwrite,
            scheduler=options.scheduler,
            progress=progress,
        )
    remark(saved.notices)
    say([saved])
