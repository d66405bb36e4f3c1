"""The Cut-outs tab: an export around each of many places."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QFileDialog, QLineEdit, QListWidget, QListWidgetItem, QWidget

from napari_ome_regions.catalog.opening import open_container
from napari_ome_regions.errors import NothingStoredError, OmeRegionsError, RegionError, TargetExistsError
from napari_ome_regions.export.cutouts.crops import crop_cutouts
from napari_ome_regions.export.cutouts.plan import Cutout, CutoutPlan, plan_cutouts
from napari_ome_regions.export.cutouts.rows import read_cutouts
from napari_ome_regions.export.cutouts.saving import SavedCutouts, save_cutouts
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.text import plain
from napari_ome_regions.viewer.layers.held import held_in
from napari_ome_regions.viewer.tables.result import Result
from napari_ome_regions.viewer.tables.subject import Changes, Subject
from napari_ome_regions.viewer.tasks import Task
from napari_ome_regions.widgets.base import Dock, Message, row
from napari_ome_regions.widgets.objects.fields import Choice, button, form, number, stack_in
from napari_ome_regions.widgets.objects.measuring import JOB
from napari_ome_regions.widgets.parts import Notes
from napari_ome_regions.widgets.region.files import REGION_FORMATS, confirm

ROWS, CSV, CROPS = "The selected rows", "The rows of a CSV", "Each ground-truth crop"
_PLAN = "plan cut-outs"

_Finder = Callable[[Pyramid, Task], tuple[list[Cutout], list[Any]]]
"""For the image, the cut-outs and what is to be said about them."""


class CutoutPanel(QWidget):
    """Nothing is saved before its size has been shown. Any change of a choice withdraws that."""

    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self._dock, self._viewer = dock, dock.viewer
        self._result: Result | None = None
        self._listed: list[Any] = []
        """The layer of each line of `labels`."""
        self._plan: CutoutPlan | None = None
        self._changes: Changes | None = None
        self._folder = Path.home()
        self.around = Choice("One export is saved for each", *((text, text) for text in (ROWS, CSV, CROPS)))
        self.csv = QLineEdit(placeholderText="A table with boxes or points, in µm")
        self.browse = button(dock, "…", "Choose the CSV", self._browse)
        self._csv_row = row(self.csv, self.browse)
        self.classes = QLineEdit(placeholderText="All, or such as: mito, er")
        self.classes.setToolTip("Only the crops that annotate these, with labels for each")
        self.image, self.level = Choice("The layer to cut"), Choice("Of that layer. The labels come on its grid")
        self.labels = QListWidget(toolTip="The labels that are cut along with it. A crop brings its own")
        self.labels.setStyleSheet("QListWidget::item { margin: 0; padding: 1px; min-height: 16px; background: none }")
        self.labels.setFixedHeight(66)
        self.margin = number(0.1, "µm", 3, "On every side")
        formats = ((text.partition(" (")[0], format) for text, (format, _) in REGION_FORMATS.items())
        self.format = Choice("Of each export", *formats)
        self.plan_button = button(dock, "Show size", "It downloads no voxels", self._show_size)
        self.save_button = button(
            dock, "Save into…", "A folder. Saving there again does only what is missing", self._save
        )
        self.summary = Message()
        fields = form(
            ("Around", self.around),
            ("CSV", self._csv_row),
            ("Classes", self.classes),
            ("Image", self.image),
            ("Level", self.level),
            ("Labels", self.labels),
            ("Margin", self.margin),
            ("Format", self.format),
        )
        stack_in(self, fields, row(self.plan_button, self.save_button), Notes(self.summary, least=2, most=8))
        for signal in (self.csv.textChanged, self.classes.textChanged, self.labels.itemChanged):
            signal.connect(self._withdraw)
        for signal in (self.around.activated, self.level.activated, self.margin.valueChanged):
            signal.connect(self._withdraw)
        self.image.activated.connect(lambda _: self.follow_layers())
        self._withdraw()

    def follow(self, result: Result) -> None:
        if self._result:
            self._result.rows.selection_changed.disconnect(self._on_selection)
        self._result = result
        result.rows.selection_changed.connect(self._on_selection)
        self.follow_layers([subject.layer for subject in result.objects.values()])
        self._on_selection()

    def follow_layers(self, ticked: list[Any] | None = None) -> None:
        layers, before = held_in(self._viewer), self._choices()
        # The lowest image first, which is the EM.
        self.image.offer_layers(sorted(layers, key=lambda held: held.is_labels)[::-1])
        image = next((held for held in layers if held.layers[0] is self.image.value), None)
        try:
            parts = [image.pyramid.crop(None, n) for n in range(len(image.pyramid.levels))] if image else []
        except OmeRegionsError:  # Show size says why
            parts = []
        self.level.offer([(f"{part.levels[0].name} · {part.describe_voxel()}", n) for n, part in enumerate(parts)])
        ticked = self._ticked() if ticked is None else ticked
        self._listed = [held.layers[0] for held in reversed(layers) if held.is_labels and held is not image]
        with QSignalBlocker(self.labels):
            self.labels.clear()
            for layer in self._listed:
                line = QListWidgetItem(plain(layer.name), self.labels)
                line.setCheckState(Qt.CheckState.Checked if layer in ticked else Qt.CheckState.Unchecked)
        if self._choices() != before:
            self._withdraw()

    def _ticked(self) -> list[Any]:
        states = (self.labels.item(n).checkState() for n in range(len(self._listed)))
        return [layer for layer, state in zip(self._listed, states, strict=True) if state == Qt.CheckState.Checked]

    def _choices(self) -> list[Any]:
        return [self.image.value, self.level.value, *self._ticked()]

    def refresh(self) -> None:
        running = self._dock.tasks.running
        self.plan_button.setEnabled(_PLAN not in running)
        self.save_button.setEnabled(self._plan is not None and JOB not in running)
        self._csv_row.setEnabled(self.around.value == CSV)
        self.classes.setEnabled(self.around.value == CROPS)

    def stop_watching(self) -> None:
        if self._changes:
            self._changes.stop()
        self._changes = None

    def _on_selection(self) -> None:
        if self.around.value == ROWS:
            self._withdraw()

    def _withdraw(self, _: object = None) -> None:
        self._plan = None
        self.stop_watching()
        self._dock.tasks.stop(_PLAN)
        self.summary.say("Press Show size, and then save.")
        self.refresh()

    def _browse(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Cut-outs", self.csv.text(), "Tables (*.csv *.tsv *.txt)")[0]:
            self.csv.setText(path)

    def _finder(self) -> _Finder:
        if self.around.value == CROPS:
            return functools.partial(_crops, re.findall(r"[^\s,;]+", self.classes.text()))
        if self.around.value == CSV:
            if not (path := self.csv.text().strip()):
                raise RegionError("Choose the CSV first.")
            return lambda image, task: (read_cutouts(path), [])
        if self._result is None or not len(selected := self._result.rows.selected):
            raise RegionError("Select rows on the Table tab first. Ctrl+A there selects all that pass the filter.")
        table = self._result.table
        return lambda image, task: (table.cutouts(selected.tolist()), [])

    def _show_size(self) -> None:
        self._withdraw()
        found = [Subject.of(self._viewer, layer) for layer in (self.image.value, *self._ticked())]
        if found[0] is None:
            raise RegionError("Open an image to cut from.")
        subjects, find = list(filter(None, found)), self._finder()
        level, margin = self.level.value or 0, self.margin.value()

        def work(task: Task) -> tuple[CutoutPlan, list[Any]]:
            readings = [subject.read(0 if n else level, Region()) for n, subject in enumerate(subjects)]
            image, *labels = (
                replace(reading.pyramid, name=subject.held.pyramid.name)
                for reading, subject in zip(readings, subjects, strict=True)
            )
            cutouts, lines = find(image, task)
            plan = plan_cutouts(image, cutouts, readings[0].level, labels, margin, progress=task.report, cancel=task)
            return plan, [str(plan), *lines, *(notice for reading in readings for notice in reading.notices)]

        def done(planned: tuple[CutoutPlan, list[Any]]) -> None:
            self._plan = planned[0]
            self.summary.say(*planned[1])

        self._changes = Changes(self._viewer, subjects)
        self._changes.noticed.connect(self._withdraw)
        self._changes.start()
        self._dock.tasks.start(_PLAN, work, done)

    def _save(self) -> None:
        plan, format, dock = self._plan, self.format.value, self._dock
        if plan is None or not (folder := QFileDialog.getExistingDirectory(self, "Save into", str(self._folder))):
            return
        self._folder, agreed = Path(folder), dict[str, Any]()

        def work(task: Task) -> SavedCutouts | OmeRegionsError:
            try:
                return save_cutouts(plan, folder, format=format, progress=task.report, cancel=task, **agreed)
            except (TargetExistsError, NothingStoredError) as error:
                return error

        def done(saved: SavedCutouts | OmeRegionsError) -> None:
            if isinstance(saved, SavedCutouts):
                dock.status.say(f"{saved} They are listed in {saved.index.name}.", *saved.notices)
                return
            is_taken = isinstance(saved, TargetExistsError)
            option, question = (
                ("overwrite", "Replace what is there?") if is_taken else ("allow_empty", "Save all the same?")
            )
            if option in agreed or not confirm(self, f"{saved} {question}"):
                raise saved
            agreed[option] = True
            dock.tasks.start(JOB, work, done)

        dock.tasks.start(JOB, work, done)


def _crops(classes: list[str], image: Pyramid, task: Task) -> tuple[list[Cutout], list[Any]]:
    if image.address is None:
        raise RegionError(f"{image.name} is in no container, so it has no crops. Choose the EM as the image.")
    container = open_container(image.address, cancel=task).whole(task)
    return crop_cutouts(container, image, classes, cancel=task), list(container.findings)
