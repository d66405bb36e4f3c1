"""The row that saves a figure."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

from qtpy.QtWidgets import QAbstractSpinBox, QLabel, QPushButton, QSpinBox

from napari_ome_regions.arrays.jobs import Job
from napari_ome_regions.export.save import Saved
from napari_ome_regions.viewer.figures.plan import LARGEST_SIDE, SMALLEST_SIDE, FigurePlan, figure_height
from napari_ome_regions.viewer.gui_thread import on_gui_thread
from napari_ome_regions.viewer.navigation.voxels import main_layer
from napari_ome_regions.viewer.tasks import Task
from napari_ome_regions.viewer.windows import services_of
from napari_ome_regions.viewer.with_meshes import is_meshing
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
        self.button = QPushButton(
            "Save figure…", toolTip="The view as a PNG with a scale bar, as sharp as its size allows"
        )
        self.width.valueChanged.connect(self.follow)
        self.button.clicked.connect(self._on_click)
        self.follow()

    def follow(self, _: object = None) -> None:
        viewer = self._dock.viewer
        self.height.setText(f"× {figure_height(viewer, self.width.value())} px")
        self.button.setEnabled(bool(len(viewer.layers)) and _TASK not in self._dock.tasks.running)

    def _on_click(self) -> None:
        from napari_ome_regions.viewer.figures.saving import make_figure

        dock, width = self._dock, self.width.value()
        layer = main_layer(dock.viewer)
        target = ask_for_file(dock, "Save the figure", "figure" if layer is None else layer.name, "PNG (*.png)", ".png")
        if target is None:
            return

        def work(task: Task) -> Saved:
            while (plan := _on_gui(functools.partial(self._plan, width))) is None:
                task.check()
                time.sleep(0.05)
            return make_figure(plan, target, Job(task.report, task), _on_gui, overwrite=True)

        dock.status.say(f"Making {target.name}…")
        dock.tasks.start(_TASK, work, lambda saved: dock.status.say(f"Saved {saved.path}.", *saved.notices))

    def _plan(self, width: int) -> FigurePlan | None:
        """None while layers or meshes are still on their way."""
        viewer = self._dock.viewer
        return None if services_of(viewer).openings.running or is_meshing(viewer) else FigurePlan.of(viewer, width)


def _on_gui(step: Callable[[], Any]) -> Any:
    """Not through the task's own inbox, which drops the step that tidies up after a cancel."""
    return on_gui_thread(step).result()
