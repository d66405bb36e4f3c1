"""`info`."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from typing import Any

from napari_ome_regions.catalog.opening import prepare
from napari_ome_regions.cli.common import facts_of, remark, say, table_lines
from napari_ome_regions.cli.options import Commands, add_json, add_voxel_size
from napari_ome_regions.pyramids.placement import register
from napari_ome_regions.text import format_shape


def add_command(commands: Commands) -> None:
    command = commands.add_parser("info", help="show a pyramid's levels and findings")
    command.add_argument("source", metavar="SOURCE")
    add_json(command)
    add_voxel_size(command)
    command.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    opening = prepare(options.source, voxel_size=options.voxel_size)
    pyramid = opening.chosen()
    facts: dict[str, Any] = facts_of(pyramid) | {
        "levels": [
            {"name": level.name, "shape": level.shape, "scale": level.scale, "translation": level.translation}
            for level in pyramid.levels
        ],
        "affine": pyramid.affine,
        "channels": [channel.name for channel in pyramid.channels],
        "labels": [item.source for item in opening.pyramids[1:] if item.is_labels and item is not pyramid],
    }
    lines = [f"{pyramid.name}: {pyramid.kind}, {pyramid.dtype}, axes {' '.join(pyramid.grid.axes)}", pyramid.source]
    rotated = ", rotated" if pyramid.affine else ""
    lines += [f"Covers {pyramid.region.describe(pyramid.unit)}{rotated}.", ""]
    rows = [
        [
            str(n),
            level.name,
            format_shape(level.shape),
            pyramid.describe_voxel(n),
            ", ".join(f"{t:.8g}" for t in level.translation),
        ]
        for n, level in enumerate(pyramid.levels)
    ]
    lines += [*table_lines([["level", "name", "shape", "voxel", f"first centre, {pyramid.unit}"], *rows]), ""]
    if pyramid.classes:
        lines.append(f"Classes: {', '.join(pyramid.classes)}")
    lines += [f"Labels: {source}" for source in facts["labels"]]
    if (image := opening.pyramids[0]) is not pyramid and not image.is_labels:
        fit = register(pyramid, image)
        facts |= {"image": image.source, "registration": asdict(fit)}
        factors = " × ".join(f"{value:.6g}" for value in fit.factors[0])
        offset = ", ".join(f"{value:.6g}" for value in fit.offset)
        lines += [f"Image: {image.source}", f"In its voxels: size {factors}, offset {offset}; {fit.relation}."]
    if options.json:
        print(json.dumps(facts, indent=1))
    else:
        say([*lines, *(f"Finding ({finding.code}): {finding.message}" for finding in pyramid.findings)])
    remark(opening.notices)
