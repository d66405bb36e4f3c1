"""The commands of `ome-regions`, and how their errors reach the terminal."""

from __future__ import annotations

import argparse
import contextlib
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Sequence

from napari_ome_regions.arrays.interrupts import handle_stop_signals, interrupt
from napari_ome_regions.cli import cache, components, contacts, convert, crop, info, ls, measure, mesh, view
from napari_ome_regions.cli.options import add_voxel_size
from napari_ome_regions.errors import NothingStoredError, OmeRegionsError, TargetExistsError
from napari_ome_regions.text import plain

_HINTS: dict[type[OmeRegionsError], str] = {
    TargetExistsError: " The option for that is --overwrite.",
    NothingStoredError: " To save it all the same, add --allow-empty.",
}
"""The library's messages name no option, as the docks show them too."""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ome-regions",
        description="View, list, cut, measure and mesh volume EM. A SOURCE is a path, URL or link.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("view", help="open sources in napari; without any, the demo cell")
    command.add_argument("sources", nargs="*", metavar="SOURCE")
    command.add_argument("--screenshot", metavar="PNG", help="save a picture of the window, and exit")
    add_voxel_size(command)
    command.set_defaults(run=view.view)

    for module in (ls, info, crop, measure, contacts, components, mesh, convert, cache):
        module.add_command(commands)
    return parser


def _joined(arguments: Sequence[str]) -> list[str]:
    """argparse would take the `-1.5:2` of `--z -1.5:2` for an option, and `--voxel-size 40 4 4` for three arguments."""
    joined: list[str] = []
    for argument in arguments:
        last = joined[-1] if joined else ""
        if last in ("--z", "--y", "--x", "--point", "--voxel-size"):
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
    replaced = {}
    if arguments is None and options.run is not view.view:
        replaced = handle_stop_signals(interrupt)
        logging.getLogger("distributed.client").disabled = True  # it adds a traceback to our line on a lost scheduler
    try:
        options.run(options)
        sys.stdout.flush()
    except OmeRegionsError as error:
        print(f"ome-regions: {plain(error)}{_HINTS.get(type(error), '')}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        for number in replaced:  # one more would only spoil the exit with a traceback
            signal.signal(number, signal.SIG_IGN)
        with contextlib.suppress(OSError):  # after SIGHUP there is no terminal
            print("ome-regions: Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
