"""`ls`."""

from __future__ import annotations

import argparse
import json

from napari_ome_regions.catalog.opening import open_container
from napari_ome_regions.cli.common import facts_of, remark, say, table_lines
from napari_ome_regions.cli.options import Commands, add_json, add_region, region_from
from napari_ome_regions.errors import SourceError


def add_command(commands: Commands) -> None:
    command = commands.add_parser("ls", help="list a container's images, labels and crops")
    command.add_argument("source", metavar="SOURCE")
    command.add_argument("--class", "--annotates", dest="annotates", metavar="NAME", help="only crops with this class")
    add_json(command)
    add_region(command)
    command.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    region = region_from(options)
    container = open_container(options.source)
    entries = container.find(region=region if region.spans else None, annotates=options.annotates)
    if options.json:
        print(json.dumps([{"path": e.path, "role": e.role, **facts_of(e.outline)} for e in entries], indent=1))
    elif entries:
        rows = [[e.path or ".", e.kind, e.outline.describe_voxel(), e.region.describe(e.outline.unit)] for e in entries]
        say(table_lines([["path", "kind", "voxel", "extent"], *rows]))
    remark(container.findings)
    if not entries and not region.spans and not options.annotates and not container.findings:
        raise SourceError(f"{container.source} holds no pyramid or image array.")
