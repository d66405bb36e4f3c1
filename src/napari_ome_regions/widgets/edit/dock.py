"""The Edit dock: correct labels, or draw new ones."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from magicgui.widgets import PushButton
from qtpy.QtWidgets import QFileDialog, QVBoxLayout

from napari_ome_regions.edits.opening import discard
from napari_ome_regions.errors import EditError, OmeRegionsError
from napari_ome_regions.export.save import save
from napari_ome_regions.viewer.editing.beginning import Beginning, Begun, bring_into_sight
from napari_ome_regions.viewer.editing.editor import Editor
from napari_ome_regions.viewer.editing.paintings import apply_layer, restoring
from napari_ome_regions.viewer.layers.builder import LayerBuilder
from napari_ome_regions.viewer.layers.held import Held, held_in
from napari_ome_regions.viewer.tasks import Task
from napari_ome_regions.viewer.windows import services_of
from napari_ome_regions.widgets.base import Dock, row
from napari_ome_regions.widgets.edit.layer_box import LayerBox
from napari_ome_regions.widgets.edit.start import Start
from napari_ome_regions.widgets.edit.tools import Tools
from napari_ome_regions.widgets.parts import holder_of
from napari_ome_regions.widgets.progress import Progress
from napari_ome_regions.widgets.region.files import ask_for_region, confirm

_OPEN, _SAVE = "open", "save"


class EditDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.editor: Editor | None = None
        self.tools: Tools | None = None
        self.start = Start(self.viewer)
        self.painted = LayerBox(self.viewer, lambda held: held.is_labels and held.is_in_memory, "Labels in memory")
        self.apply_button = PushButton(text="Apply", tooltip="Move what was painted on this layer into the edits")
        self._apply_row, self.progress = (
            row(self.painted, self.apply_button),
            Progress(self.status, self._cancel, self.tasks),
        )
        self._layout = QVBoxLayout(self)
        self._layout.setSpacing(4)
        self._layout.addWidget(self.start, 1)
        for part in (self._apply_row, self.progress, self.status):
            self._layout.addWidget(part)
        self.setMinimumWidth(340)

        start = self.start
        for button, act in (
            (start.edit_button, self._edit),
            (start.new_button, self._new_labels),
            (start.go_on_button, self._go_on),
            (start.open_button, self._open),
            (start.discard_button, self._discard),
            (self.apply_button, self._apply),
        ):
            button.clicked.connect(self._guarded(act))
        start.earlier.itemDoubleClicked.connect(self._guarded(self._go_on))
        events = self.viewer.layers.events
        for event in (events.inserted, events.removed, events.renamed, self.viewer.layers.selection.events.active):
            self.watch(event, self._on_layers)
        self.watch(services_of(self.viewer).keeper.kept, start.list_earlier)
        self._on_layers()
        start.list_earlier()

    def _guarded(self, act: Callable[[], None]) -> Callable[..., None]:
        def guarded(*_: object) -> None:
            try:
                self.status.say()
                act()
            except OmeRegionsError as error:
                self.on_error(error)

        return guarded

    def on_error(self, error: OmeRegionsError) -> None:
        if self.editor:
            self.editor.refuse(error)
        else:
            super().on_error(error)

    def on_tasks_changed(self) -> None:
        self.start.setEnabled(not self.is_busy)
        self.apply_button.enabled = not self.is_busy
        if self.tools:
            self.tools.save_button.setEnabled(_SAVE not in self.tasks.running)
        self.progress.follow()

    def _cancel(self) -> None:
        self.tasks.stop_all()
        self.status.say("Cancelled.")

    def _on_layers(self, _: object = None) -> None:
        if self.editor and self.editor.layer not in self.viewer.layers:
            self.stop()
        layers = held_in(self.viewer)
        self.start.follow_layers(layers)
        self.painted.offer(layers)
        self._apply_row.setVisible(bool(self.painted.count()))

    def _begin(self, how: Callable[[Beginning, Task], Begun], then: Callable[[], object] = lambda: None) -> None:
        beginning = Beginning(self.viewer)

        def done(begun: Begun) -> None:
            self.editor = Editor(beginning.show(begun), self.tasks)
            self.editor.said.connect(lambda line, is_error: self.status.say(line, error=is_error))
            self.tools = Tools(self.editor)
            self.tools.save_button.clicked.connect(self._guarded(self._save))
            self.tools.done_button.clicked.connect(self._guarded(self.stop))
            if holder := holder_of(self):  # or a click that is meant for the dock in front might delete an object
                holder.visibilityChanged.connect(self.tools.on_visibility)
            self.start.hide()
            self._layout.insertWidget(0, self.tools, 1)
            count = len(begun.edits.history)
            self.status.say(f"Going on from {count} earlier edit{'s' if count > 1 else ''}." if count else "")
            self.editor.new_id()  # napari begins with 1, which is some other object
            then()

        self.tasks.start(_OPEN, functools.partial(how, beginning), done)

    def stop(self) -> None:
        """The layer goes on showing the edits."""
        editor, tools, self.editor, self.tools = self.editor, self.tools, None, None
        if editor and tools:
            editor.close()
            tools.hide()
            tools.deleteLater()
            self.start.list_earlier()
            self.start.show()
            self.status.say(f"The edits are in {editor.edits.folder}.")

    def shut_down(self) -> None:
        self.stop()
        super().shut_down()

    def _edit(self) -> None:
        held = self.start.labels.held()
        self._begin(lambda beginning, task: beginning.over(held, task))

    def _new_labels(self) -> None:
        image, level = self.start.image.held().pyramid, self.start.level.currentIndex()
        self._begin(lambda beginning, task: beginning.on(image, level, task))

    def _go_on(self) -> None:
        folder, is_painting = self.start.selected
        if is_painting:
            work = functools.partial(restoring, folder, LayerBuilder(self.viewer))
            self.tasks.start(_OPEN, work, lambda add: add(self.viewer))
        else:
            self.open(folder)

    def _open(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Go on with an edits folder", str(Path.home())):
            self.open(Path(folder))

    def open(self, folder: Path) -> None:
        self.stop()
        chosen = self.start.labels.held() if self.start.labels.count() else None
        self._begin(lambda beginning, task: beginning.with_folder(folder, chosen, task))

    def _discard(self) -> None:
        folder, _ = self.start.selected
        if confirm(self, f"Delete all that is in {folder}? This cannot be undone.", "Delete"):
            discard(folder)
            self.start.list_earlier()

    def _save(self) -> None:
        assert self.editor
        if answer := ask_for_region(self, self.editor.edits.pyramid.name):
            (target, format), labels = answer, self.editor.target.origin.pyramid
            write = functools.partial(save, labels, target, format=format, overwrite=target.exists())
            self.tasks.start(
                _SAVE,
                lambda task: write(progress=task.report, cancel=task),
                lambda saved: self.status.say(f"Saved {saved.path}.", *saved.notices),
            )

    def _apply(self) -> None:
        painted = self.painted.held()
        if self.editor:
            self._apply_to_edits(painted)
            return
        sources = [held for held in held_in(self.viewer) if held.is_streamed and painted.was_loaded_from(held)]
        if not sources:
            raise EditError(f"Press Edit on the labels that {painted.name} should go into, and then Apply.")
        self._begin(lambda beginning, task: beginning.over(sources[0], task), lambda: self._apply_to_edits(painted))

    def _apply_to_edits(self, painted: Held) -> None:
        editor = self.editor
        assert editor

        def done(lines: list[str]) -> None:
            if painted.layers[0] in self.viewer.layers:  # or it would be saved beside the edits, as labels of its own
                self.viewer.layers.remove(painted.layers[0])
            bring_into_sight(self.viewer, editor.layer)
            self.status.say(*lines)

        editor.run(lambda progress, cancel: apply_layer(editor.edits, painted, cancel), done)
