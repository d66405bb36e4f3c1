"""The upper half of the Region dock: what is to be cut, where, and at which level."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, LineEdit, PushButton
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QListWidget, QListWidgetItem, QSizePolicy, QVBoxLayout, QWidget

from napari_ome_regions.errors import OmeRegionsError, RegionError
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.pyramids.placement import lies_on
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import WithVoxelSize
from napari_ome_regions.regions.plan import CropPlan, finest_that_fits, plan_each_level
from napari_ome_regions.viewer.layers.build import shown_by
from napari_ome_regions.viewer.layers.current import current_pyramid
from napari_ome_regions.viewer.navigation.world import layer_region, our_layers, visible_region
from napari_ome_regions.widgets.base import Message, row
from napari_ome_regions.widgets.region.bounds import Bounds

ALL_LEVELS = -1


class Choices(QWidget):
    """`plans` has one plan per level, or none while the choices do not make one. Then `on_change` is called."""

    def __init__(self, viewer: Any, on_change: Callable[[], None]) -> None:
        super().__init__()
        self._viewer, self._on_change = viewer, on_change
        self._label_layers: list[Any] = []
        self._unticked: list[Any] = []
        self._picked_level: int | None = None
        self._planned: Any = None
        self.plans: list[CropPlan] = []
        self.label_layers: list[Any] = []
        """The ticked ones that reach into the region."""

        self.source = ComboBox(name="source", tooltip="The layer to cut")
        self.voxel_size = LineEdit(name="voxel_size", tooltip="In µm, or ending in a unit: 0.04, 0.004, 0.004 or 8 nm")
        self.voxel_size.native.setPlaceholderText("Voxel size: z, y, x in µm")
        self.set_voxel_size = PushButton(text="Set")
        self._voxel_row = row(self.voxel_size, self.set_voxel_size)
        self.bounds = Bounds(viewer, self.replan)
        self.labels = QListWidget(toolTip="The labels that are cut along with it")
        self.labels.setStyleSheet("QListWidget::item { margin: 0; padding: 1px; min-height: 16px; background: none }")
        self.on_image_grid = CheckBox(value=True, text="Labels on the image's grid")
        self.on_image_grid.tooltip = "Otherwise each label layer keeps its own voxel size"
        self.level = ComboBox(name="level")
        self.level.native.setStyleSheet("font-size: 8pt")
        self.summary = Message()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for part in (
            self.source,
            self._voxel_row,
            self.bounds,
            self.labels,
            self.on_image_grid,
            self.level,
            self.summary,
        ):
            layout.addWidget(getattr(part, "native", part))
        for combo in (self.source, self.level):
            combo.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

        self.source.changed.connect(self._on_source)
        self.level.changed.connect(self._on_level)
        self.on_image_grid.changed.connect(self.replan)
        self.labels.itemChanged.connect(self._on_label_tick)
        self.bounds.from_view.clicked.connect(self._from_view)
        self.bounds.from_layer.clicked.connect(self._from_layer)

    @property
    def plan(self) -> CropPlan:
        if not self.plans:
            raise RegionError(self.summary.text())
        return self.plans[max(0, self.level.value)]

    @property
    def is_lazy(self) -> bool:
        return bool(self.level.value == ALL_LEVELS)

    @property
    def _ticked(self) -> list[Any]:
        return [layer for layer in self._label_layers if layer not in self._unticked and layer is not self.source.value]

    @property
    def key(self) -> object:
        """Equal for as long as the choices mean the same voxels."""
        layers = tuple(map(id, (self.source.value, *self.label_layers)))
        return self.plans and (layers, self.plan.ranges, self.level.value, self.on_image_grid.value)

    def follow_layers(self) -> None:
        ours = list(our_layers(self._viewer))
        sources = list({shown.subject(layer): layer for layer, shown in reversed(ours)}.values())[::-1]
        labels = [layer for layer, shown in ours if shown.pyramid.is_labels]
        cut = [layer for layer, shown in ours if shown.pyramid.recipe.crop and layer not in self._label_layers]
        self._unticked = [layer for layer in labels if layer in self._unticked or layer in cut]
        self._label_layers = labels
        previous = self.source.value
        with self.source.changed.blocked():
            self.source.choices = ()
            self.source.choices = [(layer.name, layer) for layer in sorted(sources, key=lambda item: item in labels)]
            if any(previous is layer for layer in sources):
                self.source.value = previous
        self.bounds.follow_layers()
        self._on_source()

    def _on_source(self) -> None:
        layer = self.source.value
        shown = shown_by(layer) if layer is not None else None
        if layer is not self._planned:
            was = shown_by(self._planned) if self._planned is not None else None
            self._planned, self._picked_level = layer, None
            if shown and was:  # a cut image goes with the labels that were cut with it
                cuts = {item: item_shown.pyramid.recipe.crop for item, item_shown in our_layers(self._viewer)}
                self._unticked = [item for item in self._label_layers if cuts[item] != shown.pyramid.recipe.crop]
            if shown and not (was and self._touches(shown.pyramid)):
                self.bounds.set_region(shown.pyramid.region if shown.pyramid.has_units else Region())
        self.bounds.set_axes(shown.grid.space if shown and shown.pyramid.has_units else ())
        self.bounds.setEnabled(bool(shown and shown.pyramid.has_units))
        self._voxel_row.setVisible(
            bool(shown and (not shown.pyramid.has_units or shown.pyramid.recipe.last(WithVoxelSize)))
        )
        others = [item for item in self._label_layers if item is not layer]
        with QSignalBlocker(self.labels):
            self.labels.clear()
            for item in others:
                line = QListWidgetItem(item.name, self.labels)
                line.setCheckState(Qt.CheckState.Unchecked if item in self._unticked else Qt.CheckState.Checked)
        self.labels.setFixedHeight(min(len(others), 5) * max(self.labels.sizeHintForRow(0), 0) + 8)
        self.labels.setVisible(bool(others))
        self.on_image_grid.native.setVisible(bool(others))
        self.replan()

    def _touches(self, pyramid: Pyramid) -> bool:
        try:
            region = self.bounds.region
        except RegionError:
            return False
        return bool(region.spans) and pyramid.has_units and pyramid.region.intersect(region) is not None

    def _on_label_tick(self, _: object = None) -> None:
        others = [item for item in self._label_layers if item is not self.source.value]
        self._unticked = [
            item for n, item in enumerate(others) if self.labels.item(n).checkState() != Qt.CheckState.Checked
        ]
        self.replan()

    def _on_level(self) -> None:
        self._picked_level = self.level.value
        self.replan()

    def replan(self) -> None:
        self.plans = []
        try:
            if self.source.value is None:
                self.summary.say("Open an image to cut a region from it.")
            else:
                source, region = current_pyramid(self.source.value), self.bounds.region
                ticked = {layer: current_pyramid(layer) for layer in self._ticked}
                self.label_layers = [layer for layer in ticked if lies_on(ticked[layer], source, region)]
                labels = [ticked[layer] for layer in self.label_layers]
                on_grid = self.on_image_grid.value
                self.plans = plan_each_level(source, region, labels, labels_on_image_grid=on_grid)
        except OmeRegionsError as error:
            self.summary.say(error, error=True)
        rows = [(plan.row, plan.level) for plan in self.plans]
        rows += [("all levels · lazy, nothing is loaded", ALL_LEVELS)] * bool(rows)
        with self.level.changed.blocked():
            self.level.choices = ()
            self.level.choices = rows
            if self.plans:
                kept = self._picked_level is not None and self._picked_level < len(self.plans)
                self.level.value = self._picked_level if kept else finest_that_fits(self.plans).level
        if self.plans:
            outside = [layer.name for layer in self._ticked if layer not in self.label_layers]
            lines = [*self.plan.summary(), *[f"Not in the region: {', '.join(outside)}."] * bool(outside)]
            refusal = None if self.is_lazy else self.plan.refusal(self.plans)
            self.summary.say(*lines, refusal, error=bool(refusal))
            self.level.tooltip = self.plan.row
            self.level.native.view().setMinimumWidth(self.level.native.view().sizeHintForColumn(0) + 30)
        self._on_change()

    def _from_view(self) -> None:
        self._fill(visible_region(self._viewer))

    def _from_layer(self) -> None:
        layer = self._viewer.layers.selection.active
        self._fill(layer_region(self._viewer, self.source.value if layer in (None, self.bounds.boxes.layer) else layer))

    def _fill(self, region: Region) -> None:
        self.bounds.set_region(current_pyramid(self.source.value).region.intersect(region) or region)
        self.bounds.show_box.value = True
