"""The Measure tab: choosing a job, and running it."""

from __future__ import annotations

from collections.abc import Callable

from qtpy.QtWidgets import QButtonGroup, QRadioButton, QSizePolicy, QStackedWidget, QWidget

from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.text import format_shape
from napari_ome_regions.viewer.layers.held import held_in
from napari_ome_regions.viewer.tables.result import Result
from napari_ome_regions.viewer.tables.subject import Changes
from napari_ome_regions.viewer.tasks import Task
from napari_ome_regions.widgets.base import Dock, Message, row
from napari_ome_regions.widgets.objects.fields import button, stack_in
from napari_ome_regions.widgets.objects.jobs import ComponentsForm, ContactsForm, JobForm, ObjectsForm
from napari_ome_regions.widgets.objects.scope import Scope, extent_of
from napari_ome_regions.widgets.parts import Notes

JOB = "job"
"""The name of the one long task that the dock runs at a time."""


class MeasurePanel(QWidget):
    def __init__(self, dock: Dock, on_result: Callable[[Result], None]) -> None:
        super().__init__()
        self._dock, self._on_result = dock, on_result
        self._changes: Changes | None = None
        """Of what the running job reads."""
        self.scope = Scope(dock.viewer, self.preview)
        self.objects = ObjectsForm(dock, self.preview)
        self.contacts = ContactsForm(dock, self.preview)
        self.components = ComponentsForm(dock, self.preview)
        self._forms, self._group = QStackedWidget(), QButtonGroup(self)
        self._forms.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self.jobs: dict[JobForm, QRadioButton] = {
            self.objects: QRadioButton("Objects", checked=True, toolTip="A row for each id, and totals"),
            self.contacts: QRadioButton("Contacts", toolTip="A row for each pair of objects that come close"),
            self.components: QRadioButton("Components", toolTip="From a mask or a prediction to one id per object"),
        }
        for form, radio in self.jobs.items():
            self._group.addButton(radio, self._forms.addWidget(form))
        self._group.idClicked.connect(lambda _: self.follow_layers())
        self.run_button = button(dock, "Measure", "", self.run)
        self.summary = Message()
        notes = Notes(self.summary, least=2, most=10)
        stack_in(self, row(*self.jobs.values()), self.scope, self._forms, self.run_button, notes)

    @property
    def form(self) -> JobForm:
        return next(form for form, radio in self.jobs.items() if radio.isChecked())

    def follow_layers(self, *, to_active: bool = False) -> None:
        self._forms.setCurrentWidget(self.form)
        self.run_button.setText(self.form.verb)
        self.scope.takes_images = self.form.takes_images
        self.scope.follow_layers()
        if to_active:
            self.scope.layer.choose(self._dock.viewer.layers.selection.active)
        self.form.follow_layers(held_in(self._dock.viewer))
        self.preview()

    def preview(self) -> None:
        try:
            chosen = self.scope.chosen()
            self.summary.say(
                f"{format_shape(chosen.part.grid.shape)} voxels: {extent_of(chosen.part)}."
                if chosen.part.has_units
                else "",
                *self.form.preview(chosen),
            )
        except OmeRegionsError as error:
            self.summary.say(error, error=self.scope.layer.value is not None)
        self.refresh()

    def refresh(self) -> None:
        is_running = JOB in self._dock.tasks.running
        self.run_button.setEnabled(not is_running and self.scope.layer.value is not None)
        if not is_running:
            self.stop_watching()

    def stop_watching(self) -> None:
        if self._changes:
            self._changes.stop()
            self._changes = None

    def run(self) -> None:
        self.preview()
        if (work := self.form.work(self.scope.chosen())) is None:
            return

        def run(task: Task) -> Callable[[], Result | None]:
            if work.changes:
                work.changes.remember()
            return work.run(task)

        def done(show: Callable[[], Result | None]) -> None:
            self._changes = None  # the result's from now on
            if result := show():
                self._on_result(result)

        self._dock.tasks.start(JOB, run, done)
        if work.changes:
            self._changes = work.changes
            work.changes.start()
