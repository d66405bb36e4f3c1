"""`convert`."""

from __future__ import annotations

import argparse

from napari_ome_regions.cli.common import progress_bar, remark, say
from napari_ome_regions.cli.options import Commands, add_export, add_voxel_size
from napari_ome_regions.export.convert import convert


def add_command(commands: Commands) -> None:
    command = commands.add_parser("convert", help="save all of a TIFF, sections or any other source as OME-Zarr")
    command.add_argument("source", metavar="SOURCE")
    command.add_argument("out", metavar="OUT")
    command.add_argument("--labels", action="store_true", help="the values are ids")
    command.add_argument("--keep-gaps", action="store_true", help="leave missing sections blank")
    add_voxel_size(command)
    add_export(command)
    command.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    with progress_bar() as progress:
        saved = convert(
            options.source,
            options.out,
            voxel_size=options.voxel_size,
            labels=options.labels,
            keep_gaps=options.keep_gaps,
            format=options.format,
            overwrite=options.overwrite,
            progress=progress,
        )
    remark(saved.notices)
    say([f"Wrote {saved.path}"])
