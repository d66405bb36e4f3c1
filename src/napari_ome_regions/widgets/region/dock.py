"""The Region dock: load, save, measure or see in 3D what its upper half has chosen."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from magicgui.widgets import PushButton
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QFrame, QScrollArea, QVBoxLayout, QWidget

from napari_ome_regions.errors import NothingStoredError, OmeRegionsError, RegionError, TooLargeError
from napari_ome_regions.export.save import save
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.geometry.units import parse_voxel_size
from napari_ome_regions.regions.plan import CropPlan, finest_that_fits
from napari_ome_regions.regions.script import script_for
from napari_ome_regions.viewer.docks import open_dock
from napari_ome_regions.viewer.editing.unsaved import saving
from napari_ome_regions.viewer.layers.builder import LayerBuilder
from napari_ome_regions.viewer.layers.loading import RegionLayers, load_region
from napari_ome_regions.viewer.layers.ours import has_voxels
from napari_ome_regions.viewer.layers.voxel_size import give_voxel_size
from napari_ome_regions.viewer.navigation.volume import VolumeView
from napari_ome_regions.viewer.tasks import Task
from napari_ome_regions.widgets.base import Dock, row
from napari_ome_regions.widgets.progress import Progress
from napari_ome_regions.widgets.region.choices import Choices
from napari_ome_regions.widgets.region.files import ask_for_region, confirm

_JOB, _LOAD = "job", "load"


def _action(method: Callable[[RegionDock], None]) -> Callable[[RegionDock], None]:
    """A button's work, whose errors go to the dock's status line."""

    @functools.wraps(method)
    def guarded(self: RegionDock) -> None:
        try:
            self.choices.replan()
            method(self)
        except OmeRegionsError as error:
            self.on_error(error)

    return guarded


class RegionDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self._volume: VolumeView | None = None

        self.load_button = PushButton(text="Load", tooltip="Read the region into memory, where labels can be painted")
        self.save_button = PushButton(
            text="Save…", tooltip="Write the region, with any edits, so that it reopens in place"
        )
        self.volume_button = PushButton(text="3D", tooltip="Show the region in 3D; Shift-drag moves the image plane")
        self.measure_button = PushButton(
            text="Measure", tooltip="In the Objects dock: the selected label layer, or else the first ticked one"
        )
        self.script_button = PushButton(text="Copy Python", tooltip="A script that reads this region")
        self.progress = Progress(self.status, self._cancel, self.tasks)
        self.cancel_button = self.progress.cancel_button
        self.choices = Choices(self.viewer, self.on_tasks_changed)

        content = QWidget()
        layout = QVBoxLayout(content)
        layout.setSpacing(4)
        buttons = (
            row(self.load_button, self.save_button, self.volume_button),
            row(self.measure_button, self.script_button),
        )
        for part in (self.choices, *buttons, self.progress, self.status, self.choices.summary):
            layout.addWidget(part)
        layout.addStretch(1)
        scroll = QScrollArea(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
        scroll.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        scroll.setWidget(content)
        outer = QVBoxLayout(self)
        outer.setContentsMargins(0, 0, 0, 0)
        outer.addWidget(scroll)
        self.setMinimumWidth(370)

        self.load_button.clicked.connect(self._load)
        self.save_button.clicked.connect(self._save)
        self.volume_button.clicked.connect(self._toggle_3d)
        self.measure_button.clicked.connect(self._measure)
        self.script_button.clicked.connect(self._copy_script)
        self.choices.set_voxel_size.clicked.connect(self._set_voxel_size)
        self.watch(self.viewer.layers.events.inserted, self._on_added_or_removed)
        self.watch(self.viewer.layers.events.removed, self._on_added_or_removed)
        self.watch(self.viewer.layers.events.renamed, self._on_layers)
        self.choices.follow_layers()

    def set_region(self, region: Region) -> None:
        self.choices.bounds.set_region(region)

    def _on_added_or_removed(self, event: Any) -> None:
        if has_voxels(event.value):
            self._on_layers()
        else:  # a box or a mesh changes no plan, and planning would hold it up
            self.choices.bounds.follow_layers()

    def _on_layers(self, _: object = None) -> None:
        source = self.choices.source.value
        if source is not None and source not in self.viewer.layers and _LOAD in self.tasks.running:
            self._cancel()
        self.choices.follow_layers()

    def on_tasks_changed(self) -> None:
        plans = self.choices.plans
        ready = bool(plans) and not self.is_busy
        for button in (self.load_button, self.save_button, self.measure_button, self.script_button):
            button.enabled = ready
        self.volume_button.enabled = bool(self._volume) or (ready and len(plans[0].source.grid.space) == 3)
        self.volume_button.text = "Back to 2D" if self._volume else "3D"
        self.progress.follow()

    def shut_down(self) -> None:
        super().shut_down()
        self.choices.bounds.boxes.hide()

    def _cancel(self) -> None:
        self.tasks.stop_all()
        self.status.say("Cancelled. Nothing was changed.")

    @_action
    def _load(self) -> None:
        self._start_load(self.choices.plan, lazy=self.choices.is_lazy)

    def _start_load(self, plan: CropPlan, *, lazy: bool, then: Callable[[list[Any]], None] | None = None) -> None:
        if not lazy and (refusal := plan.refusal(self.choices.plans)):
            raise TooLargeError(refusal)
        choice, builder = self.choices.choice, LayerBuilder(self.viewer)
        contrast = [] if choice.source.is_labels else [layer.contrast_limits for layer in choice.source.layers]

        def work(task: Task) -> RegionLayers:
            return load_region(
                choice, plan, builder, contrast, lazy=lazy, copy_source=not then, progress=task.report, cancel=task
            )

        def done(region: RegionLayers) -> None:
            layers, what = region.add_to(self.viewer), "all levels of the region" if lazy else plan.row
            self.status.say(f"Added {what}." if region.layers else f"Already there: {what}.", *region.remarks)
            if then:
                then(layers)

        self.status.say()
        self.tasks.start(_LOAD, work, done)

    @_action
    def _save(self) -> None:
        choice, plan, left_out = self.choices.choice, self.choices.plan, self.choices.left_out()
        if (answer := ask_for_region(self, f"{choice.source.name} {plan.parts[0].levels[0].name}")) is None:
            return
        target, format = answer
        write = functools.partial(save, target=target, format=format, overwrite=target.exists())

        def work(task: Task, *, allow_empty: bool = False) -> list[str] | NothingStoredError:
            try:
                parts = choice.to_save(plan.level)
                with saving(choice.arrays_held_by(parts[0], left_out)):
                    saved = write(parts, allow_empty=allow_empty, progress=task.report, cancel=task)
            except NothingStoredError as error:
                return error
            lines = [f"Saved {saved.path}.", *saved.notices]
            if edited := [held.name for held in left_out if held.is_edited]:
                lines.append(f"Not all of {', '.join(edited)} is in it. To save it all, tick it and press From layer.")
            return lines

        def done(result: list[str] | NothingStoredError) -> None:
            if isinstance(result, list):
                self.status.say(*result)
            elif confirm(self, f"{result} Save it all the same?"):
                self.tasks.start(_JOB, functools.partial(work, allow_empty=True), done)

        self.status.say()
        self.tasks.start(_JOB, work, done)

    @_action
    def _toggle_3d(self) -> None:
        if self._volume:
            self._volume.leave()
            self._volume = None
            self.on_tasks_changed()
            return
        plan = finest_that_fits(self.choices.plans[self.choices.plan.level :])
        if not plan.fits_3d:
            raise TooLargeError("At every level the region is too long a side for 3D. Choose a smaller one.")
        self._start_load(plan, lazy=False, then=self._enter_3d)

    def _enter_3d(self, layers: list[Any]) -> None:
        self._volume = VolumeView(self.viewer, layers, self._on_left_3d)

    def _on_left_3d(self) -> None:
        self._volume = None
        self.on_tasks_changed()

    @_action
    def _measure(self) -> None:
        choice, plan = self.choices.choice, self.choices.plan
        candidates = [self.choices.held_by(self.viewer.layers.selection.active), choice.source, *choice.labels]
        held = next((held for held in candidates if held and held.is_labels), None)
        if held is None:
            raise RegionError("There are no labels to measure. Open some, and select or tick them.")
        objects = open_dock(self.viewer, "Objects")
        self.status.say()
        objects.measure_bounds(held.layers[0], plan.level if held is choice.source else plan.label_level(held.pyramid))

    @_action
    def _copy_script(self) -> None:
        script = script_for(self.choices.plan, labels_on_image_grid=self.choices.on_image_grid.value)
        QApplication.clipboard().setText(script)
        self.status.say("The script is copied.")

    @_action
    def _set_voxel_size(self) -> None:
        if source := self.choices.held_by(self.choices.source.value):
            size = parse_voxel_size(self.choices.voxel_size.value)
            image = give_voxel_size(self.viewer, source.layers, source.pyramid, size)
            self.choices.follow_layers()
            self.set_region(image.region)
