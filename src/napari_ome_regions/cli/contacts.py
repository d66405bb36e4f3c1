"""`contacts`."""

from __future__ import annotations

import argparse
import sys

from napari_ome_regions.arrays.jobs import Job
from napari_ome_regions.cli.common import progress_bar, remark
from napari_ome_regions.cli.options import (
    Commands,
    add_index,
    add_level,
    add_region,
    add_voxel_size,
    labels_from,
    region_from,
)
from napari_ome_regions.export.save import FORMATS, format_for
from napari_ome_regions.objects.contacts.finding import contacts
from napari_ome_regions.objects.contacts.table import check_sites_target
from napari_ome_regions.objects.table import check_table_target, csv_pieces


def add_command(commands: Commands) -> None:
    command = commands.add_parser("contacts", help="tabulate the pairs of objects that come within a distance")
    command.add_argument("first", metavar="A", help="the labels whose area is measured")
    command.add_argument("second", metavar="B", help="their partners, on any grid; may be A again")
    command.add_argument("--distance", type=float, default=0.03, metavar="UM", help="in µm (default: 0.03)")
    command.add_argument("-o", "--output", metavar="CSV", help="instead of standard output")
    command.add_argument("--sites", metavar="OUT", help="also save the contacts as labels")
    command.add_argument("--format", metavar="F", help=f"of the sites: {', '.join(FORMATS)} (default: by the name)")
    command.add_argument("--overwrite", action="store_true", help="replace a table, or sites that are unchanged")
    add_region(command)
    add_level(command)
    command.add_argument("--second-level", metavar="N", help="of B (default: 0, or the one that matches --level)")
    add_index(command)
    add_voxel_size(command)
    command.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    region = region_from(options)
    first, second = labels_from(options, options.first), labels_from(options, options.second)
    if options.output:
        check_table_target(options.output, [first, second], overwrite=options.overwrite)
    if options.sites:
        format_for(options.sites, options.format)
        check_sites_target(options.sites, [first, second], overwrite=options.overwrite)
    with progress_bar() as progress:
        table = contacts(
            first,
            second,
            options.distance,
            region,
            options.level,
            second_level=options.second_level,
            index=dict(options.index),
            sites=bool(options.sites),
            scheduler=options.scheduler,
            progress=progress,
        )
    if options.output:
        table.save_csv(options.output, overwrite=options.overwrite)
    else:
        sys.stdout.writelines(csv_pieces(table.columns, Job()))
    remark([table])
    if options.sites:
        with progress_bar() as progress:
            saved = table.save_sites(
                options.sites, format=options.format, overwrite=options.overwrite, progress=progress
            )
        remark([*saved.notices, f"Wrote {saved.path}"])
