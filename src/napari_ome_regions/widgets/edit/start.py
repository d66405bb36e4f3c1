"""The Edit dock before editing: what to edit, and what there is to go on with."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from magicgui.widgets import PushButton
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QListWidget, QListWidgetItem, QVBoxLayout, QWidget

from napari_ome_regions.edits.places import Listed, earlier_edits, kept_paintings
from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.overlay.folder import edits_home
from napari_ome_regions.text import plain, without_markup
from napari_ome_regions.viewer.layers.held import Held
from napari_ome_regions.widgets.base import Message, row
from napari_ome_regions.widgets.edit.history import format_time
from napari_ome_regions.widgets.edit.layer_box import LayerBox, NarrowBox


class Start(QWidget):
    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.labels = LayerBox(viewer, lambda held: held.is_labels and held.is_streamed, "The labels to correct")
        self.edit_button = PushButton(text="Edit", tooltip="Correct these labels. They are never written to")
        self.image = LayerBox(viewer, lambda held: not held.is_labels, "The image to draw new labels on")
        self.level = NarrowBox("The voxel size of the new labels")
        self.new_button = PushButton(text="New labels", tooltip="Empty labels on this image, which take no memory")
        self.place, self.heading = Message(), Message()
        self.earlier = QListWidget()
        self.earlier.setStyleSheet("QListWidget::item { margin: 0; padding: 2px; min-height: 16px }")
        self.earlier.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.earlier.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.go_on_button = PushButton(text="Go on", tooltip="With the selected edits, or unsaved painting")
        self.open_button = PushButton(text="Open…", tooltip="Go on with an edits folder elsewhere")
        self.discard_button = PushButton(text="Delete…", tooltip="The selected edits, for good")
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for part in (
            row(self.labels, self.edit_button),
            row(self.image, self.new_button),
            self.level,
            self.place,
            self.heading,
            self.earlier,
            row(self.go_on_button, self.open_button, self.discard_button),
        ):
            layout.addWidget(part)
        self.edit_button.min_width = self.new_button.min_width = 90
        self.place.say(f"Each edit is saved at once, in {edits_home()}")
        self.heading.say("Earlier work:")
        self.image.currentIndexChanged.connect(self._list_levels)
        self.earlier.currentRowChanged.connect(self.enable)
        self._listed: list[Listed] = []
        self._kept: list[Listed] = []

    def follow_layers(self, layers: Sequence[Held]) -> None:
        self.labels.offer(layers)
        self.image.offer(layers)
        self._list_levels()
        self.enable()

    def _list_levels(self) -> None:
        rows = []
        if self.image.count():
            with contextlib.suppress(OmeRegionsError):  # New labels will say why
                image = self.image.held().pyramid
                rows = [f"{plain(level.name)} · {image.describe_voxel(n)}" for n, level in enumerate(image.levels)]
        self.level.set_lines(rows)

    def list_earlier(self) -> None:
        self._kept = kept_paintings()
        self._listed = [*self._kept, *earlier_edits()]
        self.earlier.clear()
        for item in self._listed:
            name = f"{'Unsaved painting: ' if item in self._kept else ''}{plain(item.folder.stem)}"
            QListWidgetItem(f"{format_time(item.changed)}  {name}", self.earlier).setToolTip(
                without_markup(item.folder)
            )
        self.earlier.setCurrentRow(0)
        self.enable()

    def enable(self) -> None:
        self.edit_button.enabled, self.new_button.enabled = bool(self.labels.count()), bool(self.image.count())
        self.go_on_button.enabled = self.discard_button.enabled = self.earlier.currentRow() >= 0

    @property
    def selected(self) -> tuple[Path, bool]:
        """A folder, and whether it holds unsaved painting."""
        item = self._listed[self.earlier.currentRow()]
        return item.folder, item in self._kept
