"""The options that several commands take."""

from __future__ import annotations

import argparse
from typing import Any

from napari_ome_regions.catalog.opening import open_pyramid, prepare
from napari_ome_regions.cli.common import as_labels
from napari_ome_regions.errors import OmeRegionsError, RegionError, SourceError
from napari_ome_regions.export.save import FORMATS
from napari_ome_regions.geometry.region import SPACE, Region
from napari_ome_regions.geometry.units import parse_voxel_size
from napari_ome_regions.pyramids.pyramid import Pyramid

Commands = Any
"""What `add_subparsers` returns, whose class is private."""


def _span(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not A:B, two numbers in µm such as 3.1:3.6") from None
    return low, high


def _voxel_size(text: str) -> list[float]:
    try:
        return parse_voxel_size(text)
    except OmeRegionsError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_voxel_size(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--voxel-size", type=_voxel_size, metavar="Z,Y,X", help="in µm, or ending in a unit such as nm"
    )


def add_level(command: argparse.ArgumentParser) -> None:
    command.add_argument("--level", default="0", metavar="N", help="by number or name (default: 0, the finest)")
    command.add_argument("--scheduler", metavar="ADDRESS", help="run on this dask cluster")


def add_export(command: argparse.ArgumentParser) -> None:
    command.add_argument("--format", metavar="F", help=f"{', '.join(FORMATS)} (default: by the target's name)")
    command.add_argument("--overwrite", action="store_true", help="replace an earlier export that is unchanged")


def add_json(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")


def add_region(command: argparse.ArgumentParser) -> None:
    for axis in SPACE:
        command.add_argument(f"--{axis}", type=_span, metavar="A:B", help=f"outer edges along {axis}, in µm")
    command.add_argument("--like", metavar="SOURCE", help="take the region from this crop or pyramid")
    command.add_argument("--margin", type=float, default=0, metavar="UM", help="grow the region on every side")


def region_from(options: argparse.Namespace) -> Region:
    """`--like`, with any axis that is given by itself in its place, and then the margin."""
    spans = Region(options.z, options.y, options.x).spans
    if options.like:
        like = open_pyramid(options.like)
        if not like.has_units:
            raise RegionError(f"{like.name} has no voxel size, so it does not mark a region in µm.")
        spans = like.region.spans | spans
    return Region(**spans).grow(options.margin)


def labels_from(options: argparse.Namespace, source: str | None = None) -> Pyramid:
    """The one label pyramid that `source` stands for, or else the command's own source."""
    opening = prepare(source or options.source, voxel_size=options.voxel_size)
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
    return as_labels(candidates[0])


def _index(text: str) -> tuple[str, int]:
    axis, _, number = text.partition("=")
    if not number.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not AXIS=N, such as t=3")
    return axis, int(number)


def add_index(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--index", type=_index, action="append", default=[], metavar="AXIS=N", help="a time point or channel: t=3"
    )
