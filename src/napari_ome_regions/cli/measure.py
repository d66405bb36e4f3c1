"""`measure`."""

from __future__ import annotations

import argparse
import sys

from napari_ome_regions.arrays.jobs import Job
from napari_ome_regions.cli.common import progress_bar, remark
from napari_ome_regions.cli.options import Commands, add_level, add_region, add_voxel_size, labels_from, region_from
from napari_ome_regions.objects.measure import measure
from napari_ome_regions.objects.table import check_table_target, csv_pieces


def add_command(commands: Commands) -> None:
    command = commands.add_parser("measure", help="tabulate each id's size and place")
    command.add_argument("source", metavar="LABELS")
    command.add_argument("-o", "--output", metavar="CSV", help="instead of standard output")
    command.add_argument(
        "--overwrite", action="store_true", help="replace a file that is not an earlier, unchanged table"
    )
    add_region(command)
    add_level(command)
    add_voxel_size(command)
    command.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    region = region_from(options)
    labels = labels_from(options)
    if options.output:
        check_table_target(options.output, labels, overwrite=options.overwrite)
    with progress_bar() as progress:
        table = measure(labels, region, options.level, scheduler=options.scheduler, progress=progress)
    if options.output:
        table.save_csv(options.output, overwrite=options.overwrite)
    else:
        sys.stdout.writelines(csv_pieces(table.columns, Job()))
    remark([table])
