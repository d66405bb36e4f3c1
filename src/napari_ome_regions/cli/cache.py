"""`ome-regions cache`: show or clear the disk cache."""

from __future__ import annotations

import argparse
from typing import Any

from napari_ome_regions.cli.common import say
from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.text import format_bytes


def add_command(commands: Any) -> None:
    command = commands.add_parser("cache", help="show the disk cache of chunks from servers")
    command.add_argument("--clear", action="store_true", help="empty it")
    command.set_defaults(run=cache)


def cache(options: argparse.Namespace) -> None:
    import sqlite3

    from napari_ome_regions.storage.stores.disk.folder import Folder
    from napari_ome_regions.storage.stores.disk.settings import cache_folder

    folder = Folder(cache_folder())
    try:
        if options.clear:
            folder.clear()
        used, limit = folder.usage()
    except (OSError, sqlite3.Error) as error:
        step = "Delete that folder." if options.clear else "Empty it with `ome-regions cache --clear`."
        raise OmeRegionsError(f"The disk cache in {folder.path} cannot be used: {error}. {step}") from None
    say(
        [
            f"Folder: {folder.path}",
            f"Used:   {format_bytes(used)}",
            f"Limit:  {format_bytes(limit) if limit else 'off'}",
        ]
    )
