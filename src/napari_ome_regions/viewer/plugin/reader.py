"""napari's reader and samples."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from napari_ome_regions.catalog.opening import Opening, prepare
from napari_ome_regions.catalog.tree import CONTAINER_SUFFIX, DOCUMENTS
from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.formats.links import OPENORGANELLE
from napari_ome_regions.text import without_markup

Paths = str | Sequence[str]

_MARKS = {*DOCUMENTS, ".zmetadata"}


def get_reader(path: Paths) -> Callable[[Paths], list[Any]] | None:
    """napari offers every dropped folder, so this looks only at local names."""
    return read if all(map(_may_be_ours, _each(path))) else None


def _each(path: Paths) -> list[str]:
    return [os.fspath(path)] if isinstance(path, str | os.PathLike) else [os.fspath(item) for item in path]


def _may_be_ours(path: str) -> bool:
    parts = os.path.abspath(path).split(os.sep)
    if "://" in path or parts[-1] in _MARKS or any(CONTAINER_SUFFIX.search(part) for part in parts):
        return True
    # A folder with metadata, a dataset's folder with its containers, or a bare group of levels.
    inside = [*_MARKS, f"{parts[-1]}.zarr", f"{parts[-1]}.n5", *(os.path.join("s0", name) for name in DOCUMENTS)]
    return any(os.path.exists(os.path.join(path, name)) for name in inside)


def _caller() -> tuple[Any | None, bool]:
    """The viewer that is calling a reader, if it has a window, and whether its own menus or a drop asked it to.

    napari passes neither, and `current_viewer()` is whichever window was last clicked.
    """
    from napari import Viewer
    from napari.components import ViewerModel

    viewer = None
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if isinstance(owner := frame.f_locals.get("self"), ViewerModel):
            viewer = owner
        elif viewer is not None:
            break
    if not isinstance(viewer, Viewer):
        return None, False
    return viewer, bool(frame) and frame.f_globals.get("__name__", "").startswith("napari._qt.")


def read(path: Paths) -> list[Any]:
    try:
        return _layers([prepare(item) for item in _each(path)])
    except OmeRegionsError as error:
        if not _caller()[1]:
            raise
        from napari.utils.notifications import show_error

        # napari would bury the cause under advice to try another plugin.
        show_error(without_markup(error))
        return [(None,)]


def _layers(openings: Sequence[Opening]) -> list[Any]:
    from napari_ome_regions.viewer.show import Stage, hold_back
    from napari_ome_regions.viewer.streaming.streamer import PLUGIN

    viewer, _ = _caller()
    if unchosen := next((item for item in openings if not item.pyramids and viewer is None), None):
        raise unchosen.choice_error()
    stage = Stage(viewer)
    layers = [layer for opening in openings for layer in stage.layers(opening)]
    if viewer is None:
        return layers
    if openings[0].more:
        _, picker = viewer.window.add_plugin_dock_widget(PLUGIN, "Container", tabify=True)
        picker.browse(openings[0].container)
        picker.bring_to_front()
    return hold_back(viewer, openings[0], layers) or [(None,)]


def demo_cell() -> list[Any]:
    from napari_ome_regions.demo.store import demo_opening

    return _layers([demo_opening()])


def hela_2() -> list[Any]:
    return _layers([prepare(f"{OPENORGANELLE}/jrc_hela-2/jrc_hela-2.zarr")])
