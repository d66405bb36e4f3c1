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

from napari_ome_regions.catalog.opening import prepare
from napari_ome_regions.cli.common import remark
from napari_ome_regions.errors import OmeRegionsError, TargetError

_SCREENSHOT_SECONDS = 120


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


def view(options: argparse.Namespace) -> None:
    if options.screenshot and not Path(options.screenshot).absolute().parent.is_dir():
        raise TargetError(f"The folder of {options.screenshot} does not exist.")
    openings = [prepare(source, voxel_size=options.voxel_size) for source in options.sources]
    _check_display()
    scratch = tempfile.TemporaryDirectory()
    if options.screenshot:  # napari would save the size of this window among the user's settings
        os.environ["NAPARI_CONFIG"] = os.path.join(scratch.name, "settings.yaml")
    import napari
    from napari.settings import get_settings
    from qtpy.QtWidgets import QApplication

    from napari_ome_regions.demo.store import demo_opening
    from napari_ome_regions.viewer.plugin.opener import open_in_background
    from napari_ome_regions.viewer.plugin.settings import PLUGIN
    from napari_ome_regions.viewer.windows import services_of

    openings = [replace(opening, more=True) for opening in openings or [demo_opening()]]  # so that the dock lists it
    viewer = napari.Viewer(title="ome-regions")
    try:
        if get_settings().application.window_size is None:
            viewer.window.resize(1500, 900)
        _, container = viewer.window.add_plugin_dock_widget(PLUGIN, "Container", tabify=True)
        viewer.window.add_plugin_dock_widget(PLUGIN, "Region", tabify=True)
        container.bring_to_front()
        QApplication.processEvents()
        open_in_background(viewer, lambda task: openings)
        remark(notice for opening in openings for notice in opening.notices)
        if not options.screenshot:
            gc.freeze()  # or each full garbage collection would stop the window to go through all of napari
            napari.run()
            return
        deadline, calm = time.monotonic() + _SCREENSHOT_SECONDS, 0
        while calm < 10 and time.monotonic() < deadline:
            QApplication.processEvents()
            time.sleep(0.02)
            calm = 0 if services_of(viewer).is_busy or container.is_busy else calm + 1
        viewer.screenshot(options.screenshot, canvas_only=False, flash=False)
        if failure := services_of(viewer).failure:
            raise failure
        if calm < 10:
            raise OmeRegionsError(f"The view was still loading after {_SCREENSHOT_SECONDS} s; the picture shows that.")
    finally:
        if options.screenshot:
            viewer.close()
        scratch.cleanup()
