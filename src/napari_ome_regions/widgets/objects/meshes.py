"""The part of the Objects dock that is about meshes."""

from __future__ import annotations

from collections.abc import Callable

from magicgui.widgets import ComboBox, Label, PushButton
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QSlider, QWidget

from napari_ome_regions.errors import RegionError
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.objects.meshes.files import FORMATS, save_meshes
from napari_ome_regions.viewer.docks import find_dock, open_dock
from napari_ome_regions.viewer.layers.ours import our_layers
from napari_ome_regions.viewer.meshes.request import DETAIL
from napari_ome_regions.viewer.meshes.scene import MeshScene
from napari_ome_regions.viewer.navigation.world import visible_region
from napari_ome_regions.widgets.base import Dock, row
from napari_ome_regions.widgets.objects.fields import attempt, stack_in
from napari_ome_regions.widgets.objects.mesh_list import MeshList
from napari_ome_regions.widgets.region.files import ask_for_file

_PLANES = {"xy": "z", "xz": "y", "yz": "x", "none": None}
_STEPS = 500


class MeshPanel(QWidget):
    def __init__(self, dock: Dock, scene: MeshScene) -> None:
        super().__init__()
        self._dock, self._scene = dock, scene
        self.detail = ComboBox(
            choices=list(DETAIL.items()), value=scene.triangles, tooltip="How many triangles the next meshes may have"
        )
        self.in_view = PushButton(text="All in view", tooltip="Of the selected labels, or else the topmost")
        self.in_region = PushButton(text="All in region", tooltip="Within the bounds of the Region dock")
        self.view_button = PushButton(text="3D")
        self.plane = ComboBox(choices=list(_PLANES), tooltip="The plane of the image that is shown with the meshes")
        self.slider = QSlider(Qt.Orientation.Horizontal, maximum=_STEPS, toolTip="Move the plane")
        self.list = MeshList()
        self.fit_button = PushButton(text="Fit all", tooltip="Look at all meshes")
        self.remove_button = PushButton(text="Remove", tooltip="The selected meshes")
        self.clear_button = PushButton(text="Clear", tooltip="Remove all meshes")
        self.export_button = PushButton(text="Export…", tooltip="All meshes that are not hidden, in µm")
        self.format = ComboBox(choices=[(name.upper(), name) for name in FORMATS], tooltip="STL has no colours")

        planes = row(Label(value="Plane"), self.plane, self.slider, Label(value="Detail"), self.detail)
        planes.layout().setStretch(2, 1)
        stack_in(
            self,
            row(self.in_view, self.in_region, self.view_button),
            planes,
            row(self.fit_button, self.remove_button, self.clear_button, self.export_button, self.format),
            self.list,
            grows=self.list,
        )

        actions: dict[PushButton, Callable[[], object]] = {
            self.in_view: lambda: self._add_all(visible_region(dock.viewer)),
            self.in_region: self._add_region,
            self.view_button: lambda: scene.stage.leave() if scene.stage.is_on else scene.go_to(scene.meshes),
            self.fit_button: lambda: scene.go_to(scene.meshes),
            self.remove_button: lambda: scene.remove(self.list.selected),
            self.clear_button: lambda: scene.remove(scene.meshes),
            self.export_button: self._export,
        }
        for button, action in actions.items():
            button.min_height = 26  # as tall as napari's theme makes a disabled one, so that no row moves
            button.native.clicked.connect(lambda *_, action=action: attempt(dock, action))
        self.list.clicked.connect(lambda *_: attempt(dock, lambda: scene.go_to(self.list.selected)))
        self.detail.changed.connect(self._set_detail)
        self.plane.changed.connect(self._set_plane)
        self.slider.valueChanged.connect(lambda value: scene.plane.move_to(value / _STEPS))

    def refresh(self, *, is_working: bool) -> None:
        scene = self._scene
        self.list.show_layers(scene.layers)
        for button in (self.fit_button, self.remove_button, self.clear_button):
            button.enabled = bool(scene.layers)
        self.export_button.enabled = bool(scene.layers) and not is_working
        self.view_button.enabled = bool(scene.layers) or scene.stage.is_on
        self.view_button.text = "Back to 2D" if scene.stage.is_on else "3D"
        with self.plane.changed.blocked():
            self.plane.value = next(name for name, axis in _PLANES.items() if axis == scene.plane.axis)
        self.slider.setEnabled(scene.stage.is_on and scene.plane.axis is not None)
        self.slider.blockSignals(True)
        self.slider.setValue(round(_STEPS * scene.plane.share))
        self.slider.blockSignals(False)

    def _set_detail(self, triangles: int) -> None:
        self._scene.triangles = triangles

    def _set_plane(self, name: str) -> None:
        self._scene.plane.axis = _PLANES[name]
        self._scene.plane.draw()
        self._scene.changed.emit()

    def _add_region(self) -> None:
        if (dock := find_dock(self._dock.viewer, "Region")) is None:
            open_dock(self._dock.viewer, "Region")
            raise RegionError("Set the bounds in the Region dock, and press All in region again.")
        self._add_all(dock.choices.bounds.region)

    def _add_all(self, region: Region) -> None:
        source = self._scene.add_all(region)
        advice = " For other labels, select their layer." if len(self._scene.labels()) > 1 else ""
        self._dock.status.say(f"These are the objects of {source.layer.name}, cut off at the bounds.{advice}")

    def _export(self) -> None:
        scene, dock = self._scene, self._dock
        layers = [layer for layer in scene.layers if scene.stage.is_visible(layer.surface)]
        if not (meshes := [mesh for layer in layers for mesh in layer.meshes]):
            raise RegionError("All meshes are hidden. Show the layers of those that are to be exported.")
        if unitless := [layer.source.whole.name for layer in layers if not layer.source.whole.has_units]:
            raise RegionError(f"{unitless[0]} has no voxel size. Give it one in the Region dock, and pick again.")
        name, suffix = layers[0].surface.name if len(layers) == 1 else "meshes", f".{self.format.value}"
        filters = f"{self.format.current_choice} (*{suffix})"
        if (target := ask_for_file(self, "Export meshes", name, filters, suffix, any_suffix=True)) is None:
            return
        colours = {mesh: colour for layer in layers for mesh, colour in zip(layer.meshes, layer.colours(), strict=True)}
        protect, overwrite = [origin.pyramid for _, origin in our_layers(dock.viewer)], target.exists()
        count = f"{len(meshes)} {'mesh' if len(meshes) == 1 else 'meshes'}"
        dock.tasks.start(
            "export",
            lambda task: save_meshes(
                meshes, target, overwrite=overwrite, colours=colours, protect=protect, cancel=task
            ),
            lambda _: dock.status.say(f"Saved {count} as {target}."),
        )
