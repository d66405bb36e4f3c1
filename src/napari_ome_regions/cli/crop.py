"""`crop`."""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from typing import Any

from napari_ome_regions.catalog.opening import Opening, open_pyramid, prepare
from napari_ome_regions.cli.common import as_labels, progress_bar, remark, say
from napari_ome_regions.cli.options import Commands, add_export, add_level, add_region, add_voxel_size, region_from
from napari_ome_regions.errors import RegionError, SourceError
from napari_ome_regions.export.cutouts.crops import crop_cutouts
from napari_ome_regions.export.cutouts.plan import Cutout, plan_cutouts
from napari_ome_regions.export.cutouts.rows import read_cutouts
from napari_ome_regions.export.cutouts.saving import save_cutouts
from napari_ome_regions.export.save import save
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.pyramids.placement import placement_findings
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.plan import CropPlan, plan_crop


def add_command(commands: Commands) -> None:
    command = commands.add_parser("crop", help="save a region, or many, in place")
    command.add_argument("source", metavar="SOURCE")
    command.add_argument("out", metavar="OUT", help="with --each or --each-crop, a folder")
    each = command.add_mutually_exclusive_group()
    each.add_argument("--each", metavar="CSV", help="one export for each row, such as those of `measure`")
    each.add_argument("--each-crop", action="store_true", help="one export for each ground-truth crop")
    command.add_argument(
        "--class",
        action="append",
        default=[],
        dest="classes",
        metavar="NAME",
        help="with --each-crop: only this class, of the crops that annotate it; repeatable",
    )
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
    if options.classes and not options.each_crop:
        raise RegionError("--class chooses among ground-truth crops, so it needs --each-crop.")
    if options.each and region.spans:
        raise RegionError("With --each, the table gives the regions. Leave out --z, --y, --x and --like.")
    opening = prepare(options.source, voxel_size=options.voxel_size)
    source = opening.chosen()
    labels = [as_labels(open_pyramid(item)) for item in options.labels]
    if not labels and not options.no_labels and not source.is_labels and opening.subject:
        if opening.notices:
            raise SourceError(f"{opening.notices[0]} Use --no-labels to cut the image alone.")
        labels = list(opening.pyramids[1:])
    remark(
        finding for item in labels for finding in placement_findings(item, source) if finding.code != "fractional-ratio"
    )
    if options.each:
        _save_each(options, source, read_cutouts(options.each), labels)
    elif options.each_crop:
        _save_each(options, source, _crops(options, opening, region), labels)
    else:
        _save_one(options, plan_crop(source, region, options.level, labels))


def _crops(options: argparse.Namespace, opening: Opening, region: Region) -> list[Cutout]:
    source = opening.chosen()
    if opening.container is None or source.is_labels:
        raise SourceError(f"{source.name} is no image of a container. Give the image that the crops lie on.")
    container = opening.container.whole()
    cutouts = crop_cutouts(container, source, options.classes, region.grow(-options.margin))
    remark(container.findings)
    return [replace(cutout, labels=()) for cutout in cutouts] if options.no_labels else cutouts


def _save_each(options: argparse.Namespace, source: Pyramid, cutouts: list[Cutout], labels: list[Pyramid]) -> None:
    plan = plan_cutouts(source, cutouts, options.level, labels, options.margin)
    say([plan])
    sys.stdout.flush()
    with progress_bar() as progress:
        saved = save_cutouts(plan, options.out, progress=progress, **_saving(options))
    remark(saved.notices)
    say([f"Would write {len(saved.written):,} of them to {saved.path}" if options.dry_run else saved])


def _saving(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("format", "overwrite", "allow_empty", "dry_run", "scheduler")}


def _save_one(options: argparse.Namespace, plan: CropPlan) -> None:
    say([plan.row, *plan.summary()])
    with progress_bar() as progress:
        saved = save(plan, options.out, progress=progress, **_saving(options))
    remark(saved.notices)
    say([f"Would write {saved.path}" if options.dry_run else f"Wrote {saved.path}"])
