"""`measure`."""

from __future__ import annotations

import argparse
import sys

from napari_ome_regions.arrays.jobs import Job
from napari_ome_regions.catalog.opening import open_pyramid
from napari_ome_regions.cli.common import progress_bar, remark
from napari_ome_regions.cli.options import Commands, add_level, add_region, add_voxel_size, labels_from, region_from
from napari_ome_regions.objects.measure import measure
from napari_ome_regions.objects.table import check_table_target, csv_pieces, save_table
from napari_ome_regions.objects.totals import totals_columns


def add_command(commands: Commands) -> None:
    command = commands.add_parser("measure", help="tabulate each id's size, place and shape")
    command.add_argument("source", metavar="LABELS")
    command.add_argument("-o", "--output", metavar="CSV", help="instead of standard output")
    command.add_argument(
        "--overwrite", action="store_true", help="replace a file that is not an earlier, unchanged table"
    )
    command.add_argument("--shape", action="store_true", help="add surface area, sphericity and principal axes")
    command.add_argument("--skeleton", action="store_true", help="add length, branches and mean radius")
    command.add_argument("--image", metavar="SOURCE", help="add this image's mean and deviation under each object")
    command.add_argument(
        "--image-level", metavar="N", help="default: 0 for the labels' level 0, and else the one of their voxel size"
    )
    command.add_argument("--mask", metavar="SOURCE", help="give the share of this mask, and not of the region")
    command.add_argument(
        "--mask-id", type=int, action="append", metavar="N", help="the mask is this id, and not all; repeatable"
    )
    command.add_argument("--totals", action="store_true", help="give the table of totals instead of the objects")
    add_region(command)
    add_level(command)
    add_voxel_size(command)
    command.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    region = region_from(options)
    labels = labels_from(options)
    image, mask = (open_pyramid(source) if source else None for source in (options.image, options.mask))
    sources = [item for item in (labels, image, mask) if item]
    if options.output:
        check_table_target(options.output, sources, overwrite=options.overwrite)
    with progress_bar() as progress:
        table = measure(
            labels,
            region,
            options.level,
            shape=options.shape,
            skeleton=options.skeleton,
            image=image,
            image_level=options.image_level,
            mask=mask,
            mask_ids=options.mask_id,
            scheduler=options.scheduler,
            progress=progress,
        )
    columns = totals_columns(table.all_totals) if options.totals else table.columns
    if options.output:
        save_table(columns, options.output, sources, Job(), overwrite=options.overwrite)
    else:
        sys.stdout.writelines(csv_pieces(columns, Job()))
    remark([table, *table.notices, *table.all_totals])
