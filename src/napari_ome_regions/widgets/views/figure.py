"""The row that saves a figure."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QAbstractSpinBox, QLabel, QPushButton, QSpinBox
from superqt import ensure_main_thread

from napari_ome_regions.arrays.jobs import Job
from napari_ome_regions.export.save import Saved
from napari_ome_regions.viewer.figures.plan import LARGEST_SIDE, SMALLEST_SIDE, FigurePlan, figure_height
from napari_ome_regions.viewer.navigation.voxels import main_layer
from napari_ome_regions.viewer.tasks import Task
from napari_ome_regions.viewer.windows import services_of
from napari_ome_regions.widgets.base import Dock
from napari_ome_regions.widgets.region.files import ask_for_file

_TASK = "figure"


class FigureControls:
    def __init__(self, dock: Dock) -> None:
        self._dock = dock
        self.width = QSpinBox(minimum=SMALLEST_SIDE, maximum=LARGEST_SIDE, toolTip="The width of the figure, in pixels")
        self.width.setValue(2400)
        self.width.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
        self.height = QLabel()
        self.button = QPushButton(toolTip="The view as a PNG with a scale bar, as sharp as this size allows")
        self.button.setFixedWidth(130)
        self._timer = QTimer(dock, interval=250)  # each change redraws the whole window
        self._timer.timeout.connect(self.follow)
        self.width.valueChanged.connect(self.follow)
        self.button.clicked.connect(self._on_click)
        self.follow()

    def follow(self, _: object = None) -> None:
        viewer, task = self._dock.viewer, self._dock.tasks.running.get(_TASK)
        self.height.setText(f"× {figure_height(viewer, self.width.value())} px")
        self.button.setText(f"Cancel ({task.share:.0%})" if task else "Save figure…")
        self.button.setEnabled(bool(task or len(viewer.layers)))
        if bool(task) != self._timer.isActive():
            (self._timer.start if task else self._timer.stop)()

    def _on_click(self) -> None:
        from napari_ome_regions.viewer.figures.saving import make_figure

        dock, width = self._dock, self.width.value()
        if _TASK in dock.tasks.running:
            dock.tasks.stop(_TASK)
            dock.status.say("Cancelled. No figure was saved.")
            return
        layer = main_layer(dock.viewer)
        target = ask_for_file(dock, "Save the figure", "figure" if layer is None else layer.name, "PNG (*.png)", ".png")
        if target is None:
            return

        def work(task: Task) -> Saved:
            while _on_gui(self._is_opening):
                task.check()
                time.sleep(0.05)
            plan = _on_gui(functools.partial(FigurePlan.of, dock.viewer, width))
            return make_figure(plan, target, Job(task.report, task), _on_gui, overwrite=True)

        dock.status.say(f"Making {target.name}…")
        dock.tasks.start(_TASK, work, lambda saved: dock.status.say(f"Saved {saved.path}.", *saved.notices))

    def _is_opening(self) -> bool:
        return bool(services_of(self._dock.viewer).openings.running)


def _on_gui(step: Callable[[], Any]) -> Any:
    """Not through the task's own inbox, which drops the step that tidies up after a cancel."""
    return ensure_main_thread(step)().result()
