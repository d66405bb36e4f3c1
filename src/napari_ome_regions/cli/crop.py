"""`crop`."""

from __future__ import annotations

import argparse

from napari_ome_regions.catalog.opening import open_pyramid, prepare
from napari_ome_regions.cli.common import as_labels, progress_bar, remark, say
from napari_ome_regions.cli.options import Commands, add_export, add_level, add_region, add_voxel_size, region_from
from napari_ome_regions.errors import SourceError
from napari_ome_regions.export.save import save
from napari_ome_regions.pyramids.placement import placement_findings
from napari_ome_regions.regions.plan import plan_crop


def add_command(commands: Commands) -> None:
    command = commands.add_parser("crop", help="save a region, in place")
    command.add_argument("source", metavar="SOURCE")
    command.add_argument("out", metavar="OUT")
    command.add_argument("--labels", action="append", default=[], metavar="SOURCE", help="cut these too; repeatable")
    command.add_argument("--no-labels", action="store_true", help="leave out the labels that the image itself lists")
    command.add_argument("--allow-empty", action="store_true", help="save even if nothing is stored in the region")
    command.add_argument("--dry-run", action="store_true", help="print the plan, and write nothing")
    add_region(command)
    add_level(command)
    add_voxel_size(command)
    add_export(command)
    command.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    region = region_from(options)
    opening = prepare(options.source, voxel_size=options.voxel_size)
    source = opening.chosen()
    labels = [as_labels(open_pyramid(item)) for item in options.labels]
    if not labels and not options.no_labels and not source.is_labels and opening.subject:
        if opening.notices:
            raise SourceError(f"{opening.notices[0]} Use --no-labels to cut the image alone.")
        labels = list(opening.pyramids[1:])
    plan = plan_crop(source, region, options.level, labels)
    remark(
        finding for item in labels for finding in placement_findings(item, source) if finding.code != "fractional-ratio"
    )
    say([plan.row, *plan.summary()])
    with progress_bar() as progress:
        saved = save(
            plan,
            options.out,
            format=options.format,
            overwrite=options.overwrite,
            allow_empty=options.allow_empty,
            dry_run=options.dry_run,
            scheduler=options.scheduler,
            progress=progress,
        )
    remark(saved.notices)
    say([f"Would write {saved.path}" if options.dry_run else f"Wrote {saved.path}"])
