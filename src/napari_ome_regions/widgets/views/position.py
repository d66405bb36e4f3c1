"""The position box, and the number of the image's slice."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QComboBox, QLabel, QLineEdit, QSpinBox

from napari_ome_regions.errors import RegionError
from napari_ome_regions.formats.positions import parse_position
from napari_ome_regions.text import plain, without_markup
from napari_ome_regions.viewer.navigation.views import move_crosshair, point_of_interest
from napari_ome_regions.viewer.navigation.voxels import ImageVoxels
from napari_ome_regions.viewer.navigation.world import go_to, plane

_FORMS = {
    "voxels x, y, z": (True, "xyz"),
    "voxels z, y, x": (True, "zyx"),
    "µm x, y, z": (False, "xyz"),
    "µm z, y, x": (False, "zyx"),
}


class PositionControls:
    """`say` gets an error, or nothing once that is mended."""

    def __init__(self, viewer: Any, say: Callable[..., None]) -> None:
        self._viewer, self._say = viewer, say
        self.box = QLineEdit(placeholderText="Position")
        self.box.setToolTip("Type or paste a position, as Neuroglancer copies it too, and press Enter")
        self.form = QComboBox(toolTip="The unit and the order of the numbers. Voxels are those of the image.")
        self.form.addItems(list(_FORMS))
        self.slice_name, self.slice, self.last_slice = QLabel("Slice"), QSpinBox(), QLabel()
        self.last_slice.setTextFormat(Qt.TextFormat.PlainText)
        self.slice.setKeyboardTracking(False)
        self.slice.setMinimumWidth(90)
        self.slice.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._here: object = None
        self.box.returnPressed.connect(self._go)
        self.form.activated.connect(self.follow)
        self.slice.valueChanged.connect(self._go_to_slice)

    def _order(self, image: ImageVoxels) -> tuple[bool, list[str]]:
        in_voxels, order = _FORMS[self.form.currentText()]
        return in_voxels, [axis for axis in order if axis in image.axes]

    def _depth(self, image: ImageVoxels) -> str | None:
        return next((axis for axis in image.axes if axis not in plane(self._viewer)), None)

    def follow(self, _: object = None) -> None:
        image = ImageVoxels.of(self._viewer)
        depth = self._depth(image) if image else None
        self.box.setEnabled(image is not None)
        self.slice.setEnabled(depth is not None)
        self.slice_name.setText(f"Slice {depth or ''}".strip())
        if image is None:
            self.box.clear()
            self.last_slice.clear()
            return
        point = point_of_interest(self._viewer)
        voxel, (in_voxels, order) = image.voxel_at(point), self._order(image)
        # What the user is typing stays, until the view moves.
        if not self.box.isModified() or point != self._here:
            numbers = (str(voxel[axis]) if in_voxels else f"{round(point[axis], 5) + 0.0:.10g}" for axis in order)
            if (text := ", ".join(numbers)) != self.box.text():  # or what is selected, to be typed over, would not be
                self.box.setText(text)
        self._here = point
        if depth is None:
            self.last_slice.clear()
            return
        last = image.shape[depth] - 1
        with QSignalBlocker(self.slice):  # other layers may reach beyond the image
            self.slice.setRange(min(0, voxel[depth]), max(last, voxel[depth]))
            if self.slice.value() != voxel[depth]:
                self.slice.setValue(voxel[depth])
        self.last_slice.setText(plain(f"of 0–{last}"))
        self.slice.setToolTip(without_markup(f"The slice of {image.layer.name}, whatever napari's slider counts"))

    def _go(self) -> None:
        if (image := ImageVoxels.of(self._viewer)) is None:
            return
        in_voxels, order = self._order(image)
        try:
            typed = parse_position(self.box.text(), order, in_voxels=in_voxels)
            if not (typed.in_voxels or image.has_units):
                raise RegionError(f"{image.layer.name} has no voxel size, so a position in it is in voxels.")
            go_to(self._viewer, image.locate(typed, point_of_interest(self._viewer)))
        except RegionError as error:
            self._say(error, error=True)
        else:
            self._say()
            self.box.setModified(False)
            self.follow()

    def _go_to_slice(self, number: int) -> None:
        if (image := ImageVoxels.of(self._viewer)) and (depth := self._depth(image)):
            voxel = image.voxel_at(point_of_interest(self._viewer)) | {depth: number}
            move = go_to if self._viewer.dims.ndisplay == 3 else move_crosshair
            move(self._viewer, {depth: image.centre_of(voxel)[depth]})
