"""`crop`, `measure` and `convert`."""

from __future__ import annotations

import argparse
import sys

from napari_ome_regions.catalog.opening import open_pyramid, prepare
from napari_ome_regions.cli.common import progress_bar, region_from, remark, say
from napari_ome_regions.errors import SourceError
from napari_ome_regions.export import convert as converting
from napari_ome_regions.export.save import save
from napari_ome_regions.objects import measure as measuring
from napari_ome_regions.pyramids.placement import placement_findings
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.plan import plan_crop


def _as_labels(pyramid: Pyramid) -> Pyramid:
    if pyramid.is_labels:
        return pyramid
    labels = pyramid.as_kind("labels")
    remark([f"{pyramid.source} is not marked as labels; its values are taken as ids."])
    return labels


def crop(options: argparse.Namespace) -> None:
    region = region_from(options)
    opening = prepare(options.source, voxel_size=options.voxel_size)
    source = opening.chosen()
    labels = [_as_labels(open_pyramid(item)) for item in options.labels]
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


def measure(options: argparse.Namespace) -> None:
    region = region_from(options)
    opening = prepare(options.source, voxel_size=options.voxel_size)
    candidates = [pyramid for pyramid in opening.pyramids if pyramid.is_labels] or opening.pyramids
    if len(candidates) > 1:
        raise SourceError(
            f"There are several label pyramids. Give one: {', '.join(item.source for item in candidates)}."
        )
    if not candidates:
        raise opening.choice_error()
    if opening.more and not candidates[0].is_labels:
        raise SourceError(
            f"{candidates[0].name} is an image. Add the path of its labels, which `ome-regions ls` lists."
        )
    labels = _as_labels(candidates[0])
    if options.output:
        measuring.check_table_target(options.output, labels, overwrite=options.overwrite)
    with progress_bar() as progress:
        table = measuring.measure(labels, region, options.level, scheduler=options.scheduler, progress=progress)
    if options.output:
        table.save_csv(options.output, overwrite=options.overwrite)
    else:
        sys.stdout.write(table.to_csv())
    remark([table])


def convert(options: argparse.Namespace) -> None:
    with progress_bar() as progress:
        saved = converting.convert(
            options.source,
            options.out,
            voxel_size=options.voxel_size,
            labels=options.labels,
            format=options.format,
            overwrite=options.overwrite,
            progress=progress,
        )
    remark(saved.notices)
    say([f"Wrote {saved.path}"])
