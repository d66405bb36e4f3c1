"""The arguments of `ome-regions`, and how its errors reach the terminal."""

from __future__ import annotations

import argparse
import io
import os
import re
import signal
import sys
from collections.abc import Sequence

from napari_ome_regions.cli import inspect, jobs, view
from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.export.save import FORMATS
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.geometry.units import parse_voxel_size
from napari_ome_regions.text import plain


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


def make_parser() -> argparse.ArgumentParser:
    size, region, level, output, as_json = (argparse.ArgumentParser(add_help=False) for _ in range(5))
    size.add_argument("--voxel-size", type=_voxel_size, metavar="Z,Y,X", help="in µm, or ending in a unit such as nm")
    for axis in SPACE:
        region.add_argument(f"--{axis}", type=_span, metavar="A:B", help=f"outer edges along {axis}, in µm")
    region.add_argument("--like", metavar="SOURCE", help="take the region from this crop or pyramid")
    region.add_argument("--margin", type=float, default=0, metavar="UM", help="grow the region on every side")
    level.add_argument("--level", default="0", metavar="N", help="by number or name (default: 0, the finest)")
    level.add_argument("--scheduler", metavar="ADDRESS", help="run on this dask cluster")
    output.add_argument("--format", metavar="F", help=f"{', '.join(FORMATS)} (default: by the target's name)")
    output.add_argument("--overwrite", action="store_true", help="replace an earlier export")
    as_json.add_argument("--json", action="store_true", help="print JSON")

    parser = argparse.ArgumentParser(
        prog="ome-regions", description="View, list, cut and measure OME-Zarr and N5. A SOURCE is a path, URL or link."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("view", parents=[size], help="open sources in napari; without any, the demo cell")
    command.add_argument("sources", nargs="*", metavar="SOURCE")
    command.add_argument("--screenshot", metavar="PNG", help="save a picture of the window, and exit")
    command.set_defaults(run=view.view)

    command = commands.add_parser("ls", parents=[as_json, region], help="list a container's images, labels and crops")
    command.add_argument("source", metavar="SOURCE")
    command.add_argument("--class", "--annotates", dest="annotates", metavar="NAME", help="only crops with this class")
    command.set_defaults(run=inspect.ls)

    command = commands.add_parser("info", parents=[as_json, size], help="show a pyramid's levels and findings")
    command.add_argument("source", metavar="SOURCE")
    command.set_defaults(run=inspect.info)

    command = commands.add_parser("crop", parents=[region, level, size, output], help="save a region, in place")
    command.add_argument("source", metavar="SOURCE")
    command.add_argument("out", metavar="OUT")
    command.add_argument("--labels", action="append", default=[], metavar="SOURCE", help="cut these too; repeatable")
    command.add_argument("--no-labels", action="store_true", help="leave out the labels that the image itself lists")
    command.add_argument("--allow-empty", action="store_true", help="save even if nothing is stored in the region")
    command.add_argument("--dry-run", action="store_true", help="print the plan, and write nothing")
    command.set_defaults(run=jobs.crop)

    command = commands.add_parser("measure", parents=[region, level, size], help="tabulate each id's size and place")
    command.add_argument("source", metavar="LABELS")
    command.add_argument("-o", "--output", metavar="CSV", help="instead of standard output")
    command.add_argument("--overwrite", action="store_true", help="replace a file that is not an earlier table")
    command.set_defaults(run=jobs.measure)

    command = commands.add_parser("convert", parents=[size, output], help="turn a TIFF stack or sections into OME-Zarr")
    command.add_argument("source", metavar="TIFF_OR_FOLDER")
    command.add_argument("out", metavar="OUT")
    command.add_argument("--labels", action="store_true", help="the values are ids")
    command.set_defaults(run=jobs.convert)
    return parser


def _joined(arguments: Sequence[str]) -> list[str]:
    """argparse would take the `-1.5:2` of `--z -1.5:2` for an option, and `--voxel-size 40 4 4` for three arguments."""
    joined: list[str] = []
    for argument in arguments:
        last = joined[-1] if joined else ""
        if last in ("--z", "--y", "--x", "--voxel-size"):
            joined[-1] += f"={argument}"
        elif last.startswith("--voxel-size=") and last.count(",") < 2 and re.fullmatch(r"[\d.]+", argument):
            joined[-1] += f",{argument}"
        else:
            joined.append(argument)
    return joined


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(_joined(sys.argv[1:] if arguments is None else arguments))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for terminals that have no µ or ×
    if arguments is None and options.run is not view.view:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a half-written export is removed
    try:
        options.run(options)
        sys.stdout.flush()
    except OmeRegionsError as error:
        print(f"ome-regions: {plain(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("ome-regions: Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
