"""`view`."""

from __future__ import annotations

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_ome_regions.catalog.opening import prepare
from napari_ome_regions.cli.common import remark
from napari_ome_regions.errors import OmeRegionsError, TargetError
from napari_ome_regions.formats.workspace import names_workspace

_SCREENSHOT_SECONDS = 120
_WINDOW = 1500, 900
_OTHER_DOCKS = ("Region", "Objects", "Edit", "Views")


def _check_display() -> None:
    """Qt aborts the process when it cannot open a window, so on Linux another process tries first."""
    if sys.platform != "linux":
        return
    advice = "Run it on a desktop, or under xvfb-run."
    if not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))):
        raise OmeRegionsError(f"There is no display to open a window on. {advice}")
    trial = subprocess.run(
        [sys.executable, "-c", "from qtpy.QtGui import QGuiApplication; QGuiApplication([])"],
        capture_output=True,
        text=True,
        errors="replace",
    )
    if "QtBindingsNotFoundError" in trial.stderr:
        raise OmeRegionsError("No Qt binding is installed. Install this package with its `qt` extra.")
    if trial.returncode:
        cause = next(iter(trial.stderr.strip().splitlines()), "Qt stopped")
        raise OmeRegionsError(f"No window can be opened on this display ({cause}). {advice}")


def _give_first_size(viewer: Any) -> None:
    from napari_ome_regions.viewer.canvases import main_canvas

    window = main_canvas(viewer).window()
    room = window.screen().availableGeometry()
    window.resize(min(_WINDOW[0], room.width()), min(_WINDOW[1], room.height()))
    if window.size().width() < _WINDOW[0] or window.size().height() < _WINDOW[1]:
        window.showMaximized()  # which leaves room for the title bar


def _restore(viewer: Any, source: str, container: Any) -> None:
    from napari_ome_regions.viewer.workspaces.dropping import restore_in_background
    from napari_ome_regions.viewer.workspaces.opening import Opened

    def done(opened: Opened) -> None:
        remark(opened.notices)
        container.browse_around(opened)

    restore_in_background(viewer, source, done)


def view(options: argparse.Namespace) -> None:
    if options.screenshot and not Path(options.screenshot).absolute().parent.is_dir():
        raise TargetError(f"The folder of {options.screenshot} does not exist.")
    workspaces = list(filter(names_workspace, options.sources))
    for source in workspaces:  # so that a file that is no workspace gives an error here, and no window
        from napari_ome_regions.viewer.workspaces.files import read_workspace, workspace_path

        read_workspace(workspace_path(source))
    stores = [source for source in options.sources if source not in workspaces]
    openings = [prepare(source, voxel_size=options.voxel_size) for source in stores]
    _check_display()
    scratch = tempfile.TemporaryDirectory()
    if options.screenshot:  # napari would save the size of this window among the user's settings
        os.environ["NAPARI_CONFIG"] = os.path.join(scratch.name, "settings.yaml")
    import napari
    from napari.settings import get_settings
    from qtpy.QtWidgets import QApplication

    from napari_ome_regions.demo.store import demo_opening
    from napari_ome_regions.viewer.docks import open_dock
    from napari_ome_regions.viewer.plugin.opener import open_in_background
    from napari_ome_regions.viewer.windows import services_of

    openings = openings if options.sources else [demo_opening()]
    openings = [replace(opening, more=True) for opening in openings]  # so that the dock lists it
    viewer = napari.Viewer(title="ome-regions")
    try:
        if get_settings().application.window_size is None:
            _give_first_size(viewer)
        container = open_dock(viewer, "Container")
        for name in _OTHER_DOCKS:
            open_dock(viewer, name)
        services_of(viewer).last_state.is_on = not options.screenshot
        services_of(viewer).last_state.ignores_next_opening = not options.sources
        container.bring_to_front()
        QApplication.processEvents()
        open_in_background(viewer, lambda task: openings)
        for source in workspaces:
            _restore(viewer, source, container)
        remark(notice for opening in openings for notice in opening.notices)
        if not options.screenshot:
            gc.freeze()  # or each full garbage collection would stop the window to go through all of napari
            napari.run()
            return
        deadline, calm = time.monotonic() + _SCREENSHOT_SECONDS, 0
        while calm < 10 and time.monotonic() < deadline:
            QApplication.processEvents()
            time.sleep(0.02)
            is_busy = services_of(viewer).is_busy or any(dock.is_busy for dock in viewer.window.dock_widgets.values())
            calm = 0 if is_busy else calm + 1
        viewer.screenshot(options.screenshot, canvas_only=False, flash=False)
        if failure := services_of(viewer).failure:
            raise failure
        if calm < 10:
            raise OmeRegionsError(f"The view was still loading after {_SCREENSHOT_SECONDS} s; the picture shows that.")
    finally:
        if options.screenshot:
            viewer.close()
        scratch.cleanup()
