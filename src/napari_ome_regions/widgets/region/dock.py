"""The Region dock: load, save, measure or see in 3D what its upper half has chosen."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from magicgui.widgets import PushButton
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication, QFileDialog, QFrame, QProgressBar, QScrollArea, QVBoxLayout, QWidget

from napari_ome_regions.catalog.opening import Opening
from napari_ome_regions.errors import OmeRegionsError, RegionError, TooLargeError
from napari_ome_regions.export.save import Saved, save
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.geometry.units import parse_voxel_size
from napari_ome_regions.objects.measure import measure
from napari_ome_regions.pyramids.placement import fit_to
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.plan import CropPlan, finest_that_fits, load
from napari_ome_regions.regions.script import script_for
from napari_ome_regions.viewer.layers.build import KEY, LayerData, shown_by
from napari_ome_regions.viewer.layers.current import current_pyramid
from napari_ome_regions.viewer.navigation.volume import VolumeView
from napari_ome_regions.viewer.navigation.world import look_at, our_layers
from napari_ome_regions.viewer.show import Stage, add_layers, place_again
from napari_ome_regions.widgets.base import Dock, Task, row
from napari_ome_regions.widgets.region.choices import Choices
from napari_ome_regions.widgets.region.table import MeasurementTable

SAVE_FORMATS = {
    "OME-Zarr 0.5 (*.zarr)": ("ome-zarr", ".ome.zarr"),
    "OME-Zarr 0.4 (*.zarr)": ("ome-zarr-0.4", ".ome.zarr"),
    "OME-TIFF for Fiji (*.tif)": ("ome-tiff", ".ome.tif"),
    "funlib arrays (*.zarr)": ("funlib", ".zarr"),
}
_JOB = "job"


@dataclass(frozen=True)
class _Loaded:
    key: object
    layers: list[Any]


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
        self._loaded: _Loaded | None = None
        self._volume: VolumeView | None = None
        self._edited: list[Any] = []

        self.load_button = PushButton(text="Load", tooltip="Read the region into memory, where labels can be painted")
        self.save_button = PushButton(
            text="Save…", tooltip="Write the region, with any edits, so that it reopens in place"
        )
        self.volume_button = PushButton(text="3D", tooltip="Show the region in 3D; Shift-drag moves the image plane")
        self.measure_button = PushButton(
            text="Measure", tooltip="The selected label layer, or else the first ticked one"
        )
        self.script_button = PushButton(text="Copy Python", tooltip="A script that reads this region")
        self.progress, self.cancel_button = QProgressBar(), PushButton(text="Cancel")
        self._progress_timer = QTimer(self, interval=250)  # each step of the bar redraws the whole window
        self._progress_timer.timeout.connect(self._show_progress)
        self._progress_row = row(self.progress, self.cancel_button)
        self.choices, self.table = Choices(self.viewer, self.on_tasks_changed), MeasurementTable()

        content = QWidget()
        layout = QVBoxLayout(content)
        layout.setSpacing(4)
        buttons = (
            row(self.load_button, self.save_button, self.volume_button),
            row(self.measure_button, self.script_button),
        )
        for part in (self.choices, *buttons, self._progress_row, self.status):
            layout.addWidget(part)
        layout.addWidget(self.table, 100)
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
        self.cancel_button.clicked.connect(self._cancel)
        self.choices.set_voxel_size.clicked.connect(self._set_voxel_size)
        self.table.view.clicked.connect(self._go_to_object)
        self.table.to_region.clicked.connect(self._region_from_object)
        self.table.save.clicked.connect(self._save_table)
        self.watch(self.viewer.layers.events.inserted, self._on_layers)
        self.watch(self.viewer.layers.events.removed, self._on_layers)
        self.watch(self.viewer.layers.events.renamed, self._on_layers)
        self.choices.follow_layers()

    def set_region(self, region: Region) -> None:
        self.choices.bounds.set_region(region)

    def _on_layers(self, _: object = None) -> None:
        source = self.choices.source.value
        if source is not None and source not in self.viewer.layers and "load" in self.tasks:
            self._cancel()
        self._edited = [layer for layer in self._edited if layer in self.viewer.layers]
        self.choices.follow_layers()

    def on_tasks_changed(self) -> None:
        plans = self.choices.plans
        ready = bool(plans) and not self.is_busy
        for button in (self.load_button, self.save_button, self.measure_button, self.script_button):
            button.enabled = ready
        self.volume_button.enabled = bool(self._volume) or (ready and len(plans[0].source.grid.space) == 3)
        self.volume_button.text = "Back to 2D" if self._volume else "3D"
        self._progress_row.setVisible(self.is_busy)
        self._show_progress()
        (self._progress_timer.start if self.is_busy else self._progress_timer.stop)()

    def _show_progress(self) -> None:
        self.progress.setValue(round(100 * max((task.share for task in self.tasks.values()), default=0)))

    def shut_down(self) -> None:
        super().shut_down()
        self.choices.bounds.boxes.hide()

    def _cancel(self) -> None:
        self.stop_all()
        self.status.say("Cancelled. Nothing was changed.")

    def _in_memory(self) -> list[Any]:
        """The layers of the last Load, while they are still what the choices mean."""
        loaded = self._loaded
        intact = (
            loaded and loaded.key == self.choices.key and all(layer in self.viewer.layers for layer in loaded.layers)
        )
        return loaded.layers if loaded and intact else []

    def _parts(self) -> Sequence[Pyramid]:
        """The chosen region: as it was loaded and perhaps painted, or else from its source."""
        layers = {layer.metadata[KEY].subject(layer): layer for layer in self._in_memory()}
        return [current_pyramid(layer) for layer in layers.values()] or self.choices.plan.parts

    @_action
    def _load(self) -> None:
        self._start_load(self.choices.plan, lazy=self.choices.is_lazy)

    def _start_load(self, plan: CropPlan, *, lazy: bool, then: Callable[[list[Any]], None] | None = None) -> None:
        if not lazy and (refusal := plan.refusal(self.choices.plans)):
            raise TooLargeError(refusal)
        stage, key = Stage(self.viewer), self.choices.key if plan is self.choices.plan else None
        image = self.choices.source.value.metadata[KEY].pyramid
        contrast = [
            layer.contrast_limits
            for layer, shown in our_layers(self.viewer)
            if shown.pyramid is image and not image.is_labels
        ]
        suffix = "region" if lazy else plan.parts[0].levels[0].name

        def work(task: Task) -> tuple[Opening, list[LayerData]]:
            parts = plan.parts if lazy else load(plan, progress=task.report, cancel=task)
            opening = Opening(None, tuple(parts))
            return opening, stage.layers(opening, task)

        def done(result: tuple[Opening, list[LayerData]]) -> None:
            opening, layers = result
            named = [
                (data, options | {"name": f"{options['name']} ({suffix})"}, kind) for data, options, kind in layers
            ]
            for (_, options, _), limits in zip(named, contrast, strict=False):
                options["contrast_limits"] = limits
            added = add_layers(self.viewer, opening, named)
            for layer in added:
                if hasattr(layer.events, "paint"):
                    layer.events.paint.connect(self._on_paint)
            self._loaded = _Loaded(key, added)
            empty = [f.message for part in opening.pyramids for f in part.findings if f.code == "nothing-stored"]
            self.status.say(f"Added {'all levels of the region' if lazy else plan.row}.", *empty)
            if then:
                then(added)

        self.status.say()
        self.start("load", work, done)

    def _on_paint(self, event: Any) -> None:
        if event.source not in self._edited:
            self._edited.append(event.source)

    @_action
    def _save(self) -> None:
        parts = self._parts()
        saved_layers = [*self._in_memory(), self.choices.source.value, *self.choices.label_layers]
        left_out = [layer.name for layer in self._edited if layer not in saved_layers]
        target, chosen = QFileDialog.getSaveFileName(self, "Save the region", "", ";;".join(SAVE_FORMATS))
        if not target:
            return
        format, suffix = SAVE_FORMATS.get(chosen, (None, ".ome.zarr"))
        # The dialog has asked about replacing only the name that was typed.
        typed = target.lower().endswith((".zarr", ".tif", ".tiff"))
        format = "ome-tiff" if target.lower().endswith((".tif", ".tiff")) else format
        target += "" if typed else suffix

        def done(saved: Saved) -> None:
            edits = left_out and f"The edits in {', '.join(left_out)} are not part of it: tick that layer to save them."
            self.status.say(f"Saved {saved.path}.", *saved.notices, edits)

        self.status.say()
        self.start(
            _JOB,
            lambda task: save(parts, target, format=format, overwrite=typed, progress=task.report, cancel=task),
            done,
        )

    @_action
    def _toggle_3d(self) -> None:
        if self._volume:
            self._volume.leave()
            self._volume = None
        elif (layers := self._in_memory()) and not self.choices.is_lazy and self.choices.plan.fits_3d:
            self._enter_3d(layers)
        else:
            plans = self.choices.plans
            plan = finest_that_fits(plans[self.choices.plan.level :])
            if not plan.fits_3d:
                raise TooLargeError("At every level the region is too long a side for 3D. Choose a smaller one.")
            self._start_load(plan, lazy=False, then=self._enter_3d)
        self.on_tasks_changed()

    def _enter_3d(self, layers: list[Any]) -> None:
        self._volume = VolumeView(self.viewer, layers)

    @_action
    def _measure(self) -> None:
        plan, active = self.choices.plan, self.viewer.layers.selection.active
        candidates = [active, *self._in_memory(), self.choices.source.value, *self.choices.label_layers]
        layer = next(
            (item for item in candidates if item and (shown := shown_by(item)) and shown.pyramid.is_labels), None
        )
        if layer is None:
            raise RegionError("There are no labels to measure. Open some, and select or tick them.")
        labels = replace(fit_to(current_pyramid(layer), plan.source), name=layer.name)
        level = plan.level if layer is self.choices.source.value else plan.label_level(labels)
        self.status.say()
        self.start(
            _JOB,
            lambda task: measure(labels, plan.region, level, progress=task.report, cancel=task),
            self.table.show_table,
        )

    def _go_to_object(self) -> None:
        if self.table.table and (selected := self.table.selected) is not None:
            look_at(self.viewer, self.table.table.region_of(selected), self.table.table.centroid_of(selected))

    @_action
    def _region_from_object(self) -> None:
        if not self.table.table or (selected := self.table.selected) is None:
            raise RegionError("Click an object's row first.")
        self.set_region(self.table.table.region_of(selected).grow(self.table.margin.value))
        self.choices.bounds.show_box.value = True

    @_action
    def _save_table(self) -> None:
        target, _ = QFileDialog.getSaveFileName(self, "Save the table", "", "CSV (*.csv)")
        if target and self.table.table is not None:
            self.status.say(f"Saved {self.table.table.save_csv(target, overwrite=True)}.")

    @_action
    def _copy_script(self) -> None:
        script = script_for(self.choices.plan, labels_on_image_grid=self.choices.on_image_grid.value)
        QApplication.clipboard().setText(script)
        self.status.say("The script is copied.")

    @_action
    def _set_voxel_size(self) -> None:
        image = current_pyramid(self.choices.source.value).with_voxel_size(
            parse_voxel_size(self.choices.voxel_size.value)
        )
        place_again(self.viewer, self.choices.source.value, image)
        self.choices.follow_layers()
        self.set_region(image.region)
