"""The Objects dock: measure the objects of labels, and see them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication, QFrame, QLabel, QScrollArea, QTabWidget

from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.objects.meshes.surface import Mesh
from napari_ome_regions.viewer.dock_state import dock_state_of
from napari_ome_regions.viewer.meshes.picking import Click, Picked
from napari_ome_regions.viewer.meshes.scene import scene_of
from napari_ome_regions.viewer.meshes.source import sources_of
from napari_ome_regions.viewer.tables.link import CanvasLink
from napari_ome_regions.viewer.tables.result import Result
from napari_ome_regions.viewer.tasks import Tasks
from napari_ome_regions.viewer.windows import services_of
from napari_ome_regions.widgets.base import Dock, Message, row
from napari_ome_regions.widgets.objects.cutouts import CutoutPanel
from napari_ome_regions.widgets.objects.fields import Choice, attempt, stack_in
from napari_ome_regions.widgets.objects.measuring import MeasurePanel
from napari_ome_regions.widgets.objects.meshes import MeshPanel
from napari_ome_regions.widgets.objects.plot import PlotPanel
from napari_ome_regions.widgets.objects.scope import BOUNDS
from napari_ome_regions.widgets.objects.table import TablePanel
from napari_ome_regions.widgets.parts import Notes
from napari_ome_regions.widgets.progress import Progress

MESH, SELECT = "meshes", "selects"
_MOST_TABLES = 6


class ObjectsDock(Dock):
    """It holds what its tabs share: the tables, clicks on the canvas, progress, Cancel and the status line."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        viewer = self.viewer
        self.scene = scene = scene_of(viewer)
        self.link, self._results = CanvasLink(viewer), dict[str, Result]()
        self._brief = brief = Tasks(self.on_error, lambda: None)
        self.destroyed.connect(lambda *_: brief.abandon())
        self.measuring = MeasurePanel(self, self.show_result)
        self.table = TablePanel(self, self.link, brief)
        self.plot = PlotPanel(self, brief)
        self.cutouts = CutoutPanel(self)
        self.meshes = MeshPanel(self, scene)
        self.progress = Progress(self.status, self._cancel, self.tasks, scene.tasks)
        self.results = Choice("The tables that were made here", ("No table yet", None))
        self.click = Choice(
            "What a click on the canvas does. Ctrl adds to the selected rows",
            (MESH, MESH),
            (SELECT, SELECT),
            ("is off", None),
        )
        self.click.setFixedWidth(100)
        self.outdated = Message()
        self.tabs = QTabWidget(usesScrollButtons=False)
        self.tabs.setStyleSheet("QTabBar::tab { padding: 3px 6px; min-width: 0 }")
        for title, panel in (
            ("Measure", self.measuring),
            ("Table", self.table),
            ("Plot", self.plot),
            ("Cut-outs", self.cutouts),
            ("Meshes", self.meshes),
        ):
            self.tabs.addTab(panel, title)
        # What comes and goes lies under the tabs, whose lists give way, so that no button moves.
        notes = Notes(self.outdated, self.status, least=1, most=4)
        # It scrolls only where it shares a small screen's height with another dock.
        scroll = QScrollArea(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
        scroll.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        scroll.setWidget(self.tabs)
        stack_in(self, row(self.results, QLabel("A click"), self.click), scroll, notes, self.progress, grows=scroll)
        self.setMinimumWidth(390)

        self._layers_changed = QTimer(self, singleShot=True, interval=0)
        self._layers_changed.timeout.connect(self._follow_layers)
        self._active: Any = None
        layers = viewer.layers
        for event in (
            layers.events.inserted,
            layers.events.removed,
            layers.events.renamed,
            layers.selection.events.active,
        ):
            self.watch(event, self._follow_layers_soon)
        self.watch(dock_state_of(viewer).changed, self._follow_layers_soon)
        self.watch(scene.changed, self.on_tasks_changed)
        self.watch(scene.went_to, self.meshes.list.select)
        self.results.activated.connect(lambda _: self._follow_result())
        self.tabs.currentChanged.connect(lambda _: self._on_tab())
        self.tabs.tabBarClicked.connect(self._clear_error)
        scene.tell = self._tell
        viewer.mouse_drag_callbacks.append(self._on_press)
        self._enable_tabs()
        self._follow_layers()
        self.on_tasks_changed()

    def shut_down(self) -> None:
        super().shut_down()
        self._brief.abandon()
        self._layers_changed.stop()
        self.measuring.stop_watching()
        self.cutouts.stop_watching()
        while self._results:
            self._results.popitem()[1].changes.stop()
        if self._on_press in self.viewer.mouse_drag_callbacks:
            self.viewer.mouse_drag_callbacks.remove(self._on_press)
            self.scene.tell = lambda error: False
            self.link.follow(None)

    @property
    def is_busy(self) -> bool:
        is_drawing = bool(self._brief.running) or self.link.is_busy or self.plot.is_busy
        return super().is_busy or self.scene.is_busy or is_drawing or self._layers_changed.isActive()

    def measure_bounds(self, layer: Any, level: int) -> None:
        """Measure labels within the bounds of the Region dock."""
        panel = self.measuring
        panel.jobs[panel.objects].setChecked(True)
        self._follow_layers()
        panel.scope.choose(layer, BOUNDS, level)
        self.tabs.setCurrentWidget(panel)
        self.bring_to_front()
        if panel.run_button.isEnabled():
            attempt(self, panel.run)

    def show_result(self, result: Result) -> None:
        """It takes the place of an earlier table of the same labels, and of the layer of that one's sites."""
        old = self._results.pop(result.title, None)
        self._results[result.title] = result
        for gone in filter(None, [old, *(self._results.pop(key) for key in list(self._results)[:-_MOST_TABLES])]):
            gone.changes.stop()
        result.changes.noticed.connect(self._say_outdated)
        self.results.offer([(title, item) for title, item in reversed(self._results.items())])
        self.results.choose(result)
        self._follow_result()
        if old and "site" in old.table.columns and old.layer in self.viewer.layers:
            self.viewer.layers.remove(old.layer)
            if result.layer is not None:
                result.layer.name = old.layer.name
        self._active = self.viewer.layers.selection.active if "site" in result.table.columns else self._active
        self.tabs.setCurrentWidget(self.table)
        self._on_tab()

    def _follow_result(self) -> None:
        if (result := self.results.value) is not None and result is not self.link.result:
            for part in (self.link, self.table, self.plot, self.cutouts):
                part.follow(result)
            self._enable_tabs()
            self._say_outdated()

    def _enable_tabs(self) -> None:
        for panel in (self.table, self.plot):
            self.tabs.setTabEnabled(self.tabs.indexOf(panel), self.link.result is not None)

    def _say_outdated(self) -> None:
        self.outdated.say(self.link.result and self.link.result.changes.reason, error=True)

    def _clear_error(self, _: int) -> None:
        """The user has gone on to something else."""
        if self.status.styleSheet():
            self.status.say()

    def _on_tab(self) -> None:
        panel = self.tabs.currentWidget()
        if self.click.value and panel in (self.table, self.plot, self.meshes):
            self.click.choose(MESH if panel is self.meshes else SELECT)
        if panel is self.measuring:
            self.measuring.preview()

    def _follow_layers_soon(self, _: object = None) -> None:
        self._layers_changed.start()

    def _follow_layers(self) -> None:
        active = self.viewer.layers.selection.active
        self.measuring.follow_layers(to_active=active is not self._active)
        self.cutouts.follow_layers()
        self._active = active

    @property
    def _is_in_front(self) -> bool:
        return not self.visibleRegion().isEmpty()

    def _tell(self, error: OmeRegionsError) -> bool:
        self.on_error(error)
        return self._is_in_front

    def _on_press(self, viewer: Any, event: Any) -> Iterator[None]:
        """A click picks, unless it is meant for a tool of napari's or for another dock."""
        active, action = viewer.layers.selection.active, self.click.value
        keys = {key.name for key in event.modifiers}
        if not (action and self._is_in_front and event.button == 1):
            return
        if keys - ({"Control", "Meta"} if action == SELECT else set()):
            return
        if services_of(viewer).has_click_tool or (active is not None and active.mode != "pan_zoom"):
            return
        click, position, start, farthest = Click.of(viewer, event), event.position, np.array(event.pos), 0.0
        yield
        while True:
            farthest = max(farthest, float(np.linalg.norm(event.pos - start)))
            if event.type != "mouse_move":
                break
            yield
        if farthest >= QApplication.startDragDistance() / 2:
            return
        if action == SELECT:
            attempt(self, lambda: self._select_at(position, click, toggle=bool(keys)))
        elif click:
            self.tabs.setCurrentWidget(self.meshes)
            attempt(self, lambda: self.scene.pick(click))

    def _select_at(self, position: Any, click: Click | None, *, toggle: bool) -> None:
        result, select = self.link.result, functools.partial(self.link.select, toggle=toggle)
        if result is None or result.layer not in self.viewer.layers:
            self.status.say("There is no table of labels that are open, so no row to select. Press Measure first.")
        elif self.viewer.dims.ndisplay == 2:
            self._brief.start("pick", self.link.finder(position), select)
        elif click:
            own = [mesh for layer in self.scene.layers if layer.source.layer is result.layer for mesh in layer.meshes]

            def done(found: Mesh | Picked | None) -> None:
                attempt(self, lambda: select(found.id if found and (isinstance(found, Picked) or found in own) else 0))

            self.scene.find(click, sources_of(self.viewer, [result.layer]), done)

    def on_tasks_changed(self) -> None:
        is_working = bool(self.tasks.running or self.scene.tasks.running)
        self.meshes.refresh(is_working=is_working)
        self.measuring.refresh()
        self.table.refresh()
        self.cutouts.refresh()
        # Not at every change: the bar paints the window at once, which may be half way from 2D to 3D.
        if is_working == self.progress.isHidden():
            self.progress.follow()

    def _cancel(self) -> None:
        was_meshing = bool(self.scene.tasks.running)
        self.tasks.stop_all()
        self.scene.tasks.stop_all()
        self.status.say("Cancelled. Meshes stay as fine as they had become." if was_meshing else "Cancelled.")
