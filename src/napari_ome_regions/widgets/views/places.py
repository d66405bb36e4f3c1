"""The list of places, and its buttons."""

from __future__ import annotations

from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHeaderView, QPushButton, QTreeWidget, QTreeWidgetItem

from napari_ome_regions.formats.places import Place
from napari_ome_regions.text import plain, without_markup
from napari_ome_regions.viewer.layers.ours import has_voxels
from napari_ome_regions.viewer.navigation.views import show_view
from napari_ome_regions.viewer.places.collection import places_of
from napari_ome_regions.viewer.places.dialog import edit_place, mark_place
from napari_ome_regions.viewer.places.key import KEY


class PlaceList(QTreeWidget):
    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer, self._places = viewer, places_of(viewer)
        self._listed: tuple[Place, ...] = ()
        self.setHeaderLabels(["Place", "Note"])
        self.header().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setMinimumHeight(70)
        self.mark_button = QPushButton("Mark place", toolTip=f"Give this view a name and a note ({KEY} on the canvas)")
        self.edit_button, self.remove_button = QPushButton("Edit…"), QPushButton("Remove")
        self.export_button = QPushButton("Export…", toolTip="All places as CSV, in µm")

        self.itemClicked.connect(self._visit)
        self.itemActivated.connect(self._visit)
        self.itemSelectionChanged.connect(self.enable_buttons)
        self.mark_button.clicked.connect(self._mark)
        self.edit_button.clicked.connect(self._edit)
        self.remove_button.clicked.connect(self._remove)
        self.follow()

    @property
    def selected(self) -> Place | None:
        return next((self._listed[self.indexOfTopLevelItem(item)] for item in self.selectedItems()), None)

    def follow(self) -> None:
        """A new place is selected. Otherwise the same row stays so."""
        old, row = self._listed, self.indexOfTopLevelItem(self.currentItem())
        self.clear()
        self._listed = self._places.items
        for place in self._listed:
            item = QTreeWidgetItem(self, [plain(place.name), plain(place.note)])
            item.setToolTip(0, without_markup(place.name))
            item.setToolTip(1, without_markup(place.note))
        count = len(self._listed)
        self.setCurrentItem(self.topLevelItem(count - 1 if count == len(old) + 1 else min(row, count - 1)))
        self.enable_buttons()

    def enable_buttons(self) -> None:
        self.mark_button.setEnabled(any(map(has_voxels, self._viewer.layers)))
        for button in (self.edit_button, self.remove_button):
            button.setEnabled(bool(self.selectedItems()))
        self.export_button.setEnabled(bool(self._listed))

    def keyPressEvent(self, event: Any) -> None:
        """The arrow keys go from place to place."""
        before = self.selected
        super().keyPressEvent(event)
        if self.selected is not before:
            self._visit()

    def _visit(self, *_: object) -> None:
        if place := self.selected:
            show_view(self._viewer, place.view)

    def _mark(self) -> None:
        mark_place(self._viewer)

    def _edit(self) -> None:
        if place := self.selected:
            edit_place(self._viewer, place)

    def _remove(self) -> None:
        if place := self.selected:
            self._places.remove(place)
