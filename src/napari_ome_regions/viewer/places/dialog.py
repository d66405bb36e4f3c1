"""Asking for the name and the note of a place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QDialog, QDialogButtonBox, QFormLayout, QLineEdit

from napari_ome_regions.formats.places import Place
from napari_ome_regions.viewer.canvases import main_canvas
from napari_ome_regions.viewer.layers.ours import has_voxels
from napari_ome_regions.viewer.navigation.views import current_view
from napari_ome_regions.viewer.places.collection import places_of
from napari_ome_regions.viewer.streaming.status import notify


class PlaceDialog(QDialog):
    """`done` gets the place as the user has named it."""

    def __init__(self, viewer: Any, title: str, place: Place, done: Callable[[Place], object]) -> None:
        super().__init__(main_canvas(viewer).window())
        self._place, self._done = place, done
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(420)
        self.name, self.note = QLineEdit(place.name), QLineEdit(place.note)
        self.name.selectAll()
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.accepted.connect(self._on_accepted)
        form = QFormLayout(self)
        form.addRow("Name", self.name)
        form.addRow("Note", self.note)
        form.addRow(buttons)

    def _on_accepted(self) -> None:
        name = self.name.text().strip() or self._place.name
        self._done(replace(self._place, name=name, note=self.note.text().strip()))


def mark_place(viewer: Any) -> None:
    if not any(map(has_voxels, viewer.layers)):
        notify("There is no place to mark yet. Open an image first.")
        return
    places = places_of(viewer)
    PlaceDialog(viewer, "Mark this place", Place(places.free_name(), current_view(viewer)), places.add).open()


def edit_place(viewer: Any, place: Place) -> None:
    PlaceDialog(viewer, "Edit the place", place, lambda new: places_of(viewer).replace(place, new)).open()
