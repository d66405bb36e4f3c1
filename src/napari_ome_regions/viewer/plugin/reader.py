"""napari's reader and samples."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from napari_ome_regions.catalog.drivers.known import may_be_ours
from napari_ome_regions.catalog.opening import prepare
from napari_ome_regions.formats.links import OPENORGANELLE
from napari_ome_regions.formats.workspace import names_workspace
from napari_ome_regions.viewer.caller import find_caller

Paths = str | Sequence[str]


def get_reader(path: Paths) -> Callable[[Paths], list[Any]] | None:
    """napari offers every dropped folder, so this looks only at local names."""
    if find_caller().is_by_hand and all(map(os.path.isdir, _each(path))):  # the user has chosen us in napari's dialog
        return read
    return read if all(names_workspace(item) or may_be_ours(item) for item in _each(path)) else None


def _each(path: Paths) -> list[str]:
    return [os.fspath(path)] if isinstance(path, str | os.PathLike) else [os.fspath(item) for item in path]


def read(path: Paths) -> list[Any]:
    stores = [item for item in _each(path) if not names_workspace(item)]
    layers = [layer for item in filter(names_workspace, _each(path)) for layer in _read_workspace(item)]
    if stores:
        layers += [layer for layer in _read_stores(stores) if layer[0] is not None]
    return layers or [(None,)]


def _read_stores(paths: Sequence[str]) -> list[Any]:
    from napari_ome_regions.viewer.plugin.opener import open_for_napari

    sources = [functools.partial(prepare, item) for item in paths]
    return open_for_napari(sources, is_remote=any("://" in item for item in paths))


def _read_workspace(path: str) -> list[Any]:
    from napari_ome_regions.viewer.workspaces.dropping import read_for_napari

    return read_for_napari(path)


def demo_cell() -> list[Any]:
    from napari_ome_regions.demo.store import demo_opening
    from napari_ome_regions.viewer.plugin.opener import open_for_napari

    return open_for_napari([lambda cancel: demo_opening()], is_remote=False)


def hela_2() -> list[Any]:
    return read(f"{OPENORGANELLE}/jrc_hela-2/jrc_hela-2.zarr")
