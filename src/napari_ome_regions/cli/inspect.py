"""`ls` and `info`."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from typing import Any

from napari_ome_regions.catalog.opening import open_container, prepare
from napari_ome_regions.cli.common import region_from, remark, say
from napari_ome_regions.errors import SourceError
from napari_ome_regions.pyramids.placement import register
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.text import format_shape


def _facts(pyramid: Pyramid) -> dict[str, Any]:
    return {
        "kind": pyramid.kind,
        "name": pyramid.name,
        "source": pyramid.source,
        "dtype": pyramid.dtype.name,
        "axes": pyramid.grid.axes,
        "shape": pyramid.grid.shape,
        "unit": "micrometer" if pyramid.has_units else None,
        "voxel_size": pyramid.grid.voxel_size,
        "region": pyramid.region.spans,
        "classes": pyramid.classes,
        "findings": [asdict(finding) for finding in pyramid.findings],
    }


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def ls(options: argparse.Namespace) -> None:
    region = region_from(options)
    container = open_container(options.source)
    entries = container.find(region=region if region.spans else None, annotates=options.annotates)
    if options.json:
        print(json.dumps([{"path": e.path, "role": e.role, **_facts(e.outline)} for e in entries], indent=1))
    elif entries:
        rows = [[e.path or ".", e.kind, e.outline.describe_voxel(), e.region.describe(e.outline.unit)] for e in entries]
        say(_table([["path", "kind", "voxel", "extent"], *rows]))
    remark(container.findings)
    if not entries and not region.spans and not options.annotates and not container.findings:
        raise SourceError(f"{container.source} holds no pyramid or image array.")


def info(options: argparse.Namespace) -> None:
    opening = prepare(options.source, voxel_size=options.voxel_size)
    pyramid = opening.chosen()
    facts: dict[str, Any] = _facts(pyramid) | {
        "levels": [
            {"name": level.name, "shape": level.shape, "scale": level.scale, "translation": level.translation}
            for level in pyramid.levels
        ],
        "affine": pyramid.affine,
        "channels": [channel.name for channel in pyramid.channels],
        "labels": [item.source for item in opening.pyramids[1:] if item.is_labels and item is not pyramid],
    }
    lines = [f"{pyramid.name}: {pyramid.kind}, {pyramid.dtype}, axes {' '.join(pyramid.grid.axes)}", pyramid.source]
    lines += [f"Covers {pyramid.region.describe(pyramid.unit)}{', rotated' * bool(pyramid.affine)}.", ""]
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
    lines += [*_table([["level", "name", "shape", "voxel", f"first centre, {pyramid.unit}"], *rows]), ""]
    lines += [f"Classes: {', '.join(pyramid.classes)}"] * bool(pyramid.classes)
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
