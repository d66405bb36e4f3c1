"""The upper half of the Region dock: what is to be cut, where, and at which level."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, LineEdit, PushButton
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QListWidget, QListWidgetItem, QSizePolicy, QVBoxLayout, QWidget

from napari_ome_regions.errors import OmeRegionsError, RegionError
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import WithVoxelSize
from napari_ome_regions.regions.plan import CropPlan, finest_that_fits
from napari_ome_regions.viewer.layers.choice import RegionChoice
from napari_ome_regions.viewer.layers.held import Held, held_in
from napari_ome_regions.viewer.navigation.world import layer_region, visible_region
from napari_ome_regions.widgets.base import Message, row
from napari_ome_regions.widgets.region.bounds import Bounds

ALL_LEVELS = -1


class Choices(QWidget):
    """`plans` has one plan per level, or none while the choices do not make one. Then `on_change` is called."""

    def __init__(self, viewer: Any, on_change: Callable[[], None]) -> None:
        super().__init__()
        self._viewer, self._on_change = viewer, on_change
        self._held: list[Held] = []
        self._listed: list[Any] = []
        """The layer of each row of `labels`."""
        self._unticked: weakref.WeakSet[Any] = weakref.WeakSet()
        self._picked_level: int | None = None
        self._planned: Any = None
        self._choice: RegionChoice | None = None
        self.plans: list[CropPlan] = []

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
        """For the dock to place under its buttons, where it may grow."""
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for part in (self.source, self._voxel_row, self.bounds, self.labels, self.on_image_grid, self.level):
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
    def choice(self) -> RegionChoice:
        if self._choice is None:
            raise RegionError(self.summary.text())
        return self._choice

    @property
    def is_lazy(self) -> bool:
        return bool(self.level.value == ALL_LEVELS)

    def held_by(self, layer: Any) -> Held | None:
        return next((held for held in self._held if any(layer is other for other in held.layers)), None)

    def follow_layers(self) -> None:
        self._held, previous = held_in(self._viewer), self.source.value
        sources = sorted(self._held, key=lambda held: (held.is_labels, held.states[0].provenance is None))
        with self.source.changed.blocked():
            self.source.choices = ()
            self.source.choices = [(held.name, held.layers[0]) for held in sources]
            if held := self.held_by(previous):
                self.source.value = held.layers[0]
        self.bounds.follow_layers()
        self._on_source()

    def _source_pyramid(self) -> Pyramid | None:
        with contextlib.suppress(OmeRegionsError):  # the summary says why
            return held.pyramid if (held := self.held_by(self.source.value)) else None
        return None

    def _on_source(self) -> None:
        layer, pyramid = self.source.value, self._source_pyramid()
        if layer is not self._planned:
            had_one, self._planned, self._picked_level = self._planned is not None, layer, None
            keeps_region, self.bounds.is_inherited = had_one or self.bounds.is_inherited, False
            if pyramid and not (keeps_region and self._touches(pyramid)):
                self.bounds.set_region(pyramid.region if pyramid.has_units else Region())
        self.bounds.set_axes(pyramid.grid.space if pyramid and pyramid.has_units else ())
        self.bounds.setEnabled(bool(pyramid and pyramid.has_units))
        self._voxel_row.setVisible(bool(pyramid and (not pyramid.has_units or pyramid.recipe.last(WithVoxelSize))))
        self._listed = [held.layers[0] for held in self._held if held.is_labels and held.layers[0] is not layer]
        with QSignalBlocker(self.labels):
            self.labels.clear()
            for item in self._listed:
                line = QListWidgetItem(item.name, self.labels)
                line.setCheckState(Qt.CheckState.Unchecked if item in self._unticked else Qt.CheckState.Checked)
        self.labels.setFixedHeight(min(len(self._listed), 8) * max(self.labels.sizeHintForRow(0), 0) + 8)
        self.labels.setVisible(bool(self._listed))
        self.on_image_grid.native.setVisible(bool(self._listed))
        self.replan()

    def _touches(self, pyramid: Pyramid) -> bool:
        try:
            region = self.bounds.region
        except RegionError:
            return False
        return bool(region.spans) and pyramid.has_units and pyramid.region.intersect(region) is not None

    def _on_label_tick(self, item: QListWidgetItem) -> None:
        layer = self._listed[self.labels.row(item)]
        if item.checkState() == Qt.CheckState.Checked:
            self._unticked.discard(layer)
        else:
            self._unticked.add(layer)
        self.replan()

    def _on_level(self) -> None:
        self._picked_level = self.level.value
        self.replan()

    def replan(self) -> None:
        """From what the layers hold now, and where they lie."""
        self._held, self._choice, self.plans = held_in(self._viewer), None, []
        try:
            if source := self.held_by(self.source.value):
                others = [held for held in self._held if held is not source and held.layers[0] not in self._unticked]
                choice = RegionChoice.of(source, others, self.bounds.region, on_image_grid=self.on_image_grid.value)
                self.plans, self._choice = choice.plans(), choice
            else:
                self.summary.say("Open an image to cut a region from it.")
        except OmeRegionsError as error:
            self.summary.say(error, error=True)
        self._list_levels()
        if self._choice:
            refusal = None if self.is_lazy else self.plan.refusal(self.plans)
            self.summary.say(refusal, *self.plan.summary(), *self._remarks(self._choice), error=bool(refusal))
        self._on_change()

    def _list_levels(self) -> None:
        with self.level.changed.blocked():
            self.level.choices = ()
            if not self.plans:
                return
            rows = [(plan.row, plan.level) for plan in self.plans]
            self.level.choices = [*rows, ("all levels · lazy, nothing is loaded", ALL_LEVELS)]
            kept = self._picked_level is not None and self._picked_level < len(self.plans)
            self.level.value = self._picked_level if kept else finest_that_fits(self.plans).level
        self.level.tooltip = self.plan.row
        self.level.native.view().setMinimumWidth(self.level.native.view().sizeHintForColumn(0) + 30)

    def _remarks(self, choice: RegionChoice) -> Iterator[str]:
        if copies := [held.name for held in choice.copies if held.is_labels and held.is_in_memory]:
            yield f"Any edits in {', '.join(copies)} come along."
        taken = [held.layers[0] for held in (*choice.labels, *choice.copies)]
        if outside := [layer.name for layer in self._listed if layer not in taken and layer not in self._unticked]:
            yield f"Not in the region: {', '.join(outside)}."

    def left_out(self) -> list[Held]:
        """The labels in memory that a save would not hold whole, and so may have edits that it would not hold."""
        choice, covered = self.choice, self.plan.covered.grow(1e-6)

        def is_held_whole(held: Held) -> bool:
            if held not in (choice.source, *choice.labels, *choice.copies):
                return False
            return covered.intersect(held.pyramid.region) == held.pyramid.region

        return [held for held in self._held if held.is_labels and held.is_in_memory and not is_held_whole(held)]

    def _from_view(self) -> None:
        self._fill(visible_region(self._viewer))

    def _from_layer(self) -> None:
        layer = self._viewer.layers.selection.active
        layer = self.source.value if layer in (None, self.bounds.boxes.layer) else layer
        self._held = held_in(self._viewer)
        self._fill(held.pyramid.region if (held := self.held_by(layer)) else layer_region(self._viewer, layer))

    def _fill(self, region: Region) -> None:
        source = self._source_pyramid()
        self.bounds.set_region((source and source.region.intersect(region)) or region)
        self.bounds.show_box.value = True
