"""Which layer, region and level a job is to read."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_ome_regions.errors import OmeRegionsError, RegionError
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.plan import CropPlan, plan_each_level
from napari_ome_regions.text import format_bytes
from napari_ome_regions.viewer.dock_state import dock_state_of
from napari_ome_regions.viewer.layers.held import held_in
from napari_ome_regions.viewer.navigation.world import visible_region
from napari_ome_regions.viewer.tables.subject import Reading, Subject
from napari_ome_regions.widgets.objects.fields import Choice, form

WHOLE, BOUNDS, VIEW = "The whole layer", "The bounds of the Region dock", "What is in view"
_QUICK_VOXELS = 1024**3
"""Unless a level is picked, it is the finest that has no more."""


def level_line(plan: CropPlan) -> str:
    """`s1 · 10.48 × 8 × 8 nm · 0.9 MB`"""
    part = plan.parts[0]
    return f"{part.levels[0].name} · {part.describe_voxel()} · {format_bytes(plan.memory_bytes)}"


def extent_of(part: Pyramid) -> str:
    return ", ".join(f"{axis} {low:.5g} to {high:.5g}" for axis, (low, high) in part.region.spans.items()) + " µm"


@dataclass(frozen=True)
class Chosen:
    subject: Subject
    region: Region
    plan: CropPlan

    @property
    def part(self) -> Pyramid:
        return self.plan.parts[0]

    def read(self) -> Reading:
        return self.subject.read(self.plan.level, self.region)

    def describe(self, part: Pyramid) -> str:
        """`part` is what was read in the end."""
        where = extent_of(part) if self.region.spans else "whole"
        return f"{self.subject.held.name}, {where}, level {part.levels[0].name} ({part.describe_voxel()})."


class Scope(QWidget):
    """`on_change` is called whenever `chosen` may give something else."""

    def __init__(self, viewer: Any, on_change: Callable[[], None]) -> None:
        super().__init__()
        self._viewer, self._on_change = viewer, on_change
        self.takes_images = False
        self._picked: tuple[Any, int] | None = None
        """A level that the user chose, and of which layer."""
        self.layer = Choice("It follows the selected layer")
        self.region = Choice("Objects are cut off at its faces", *((text, text) for text in (WHOLE, BOUNDS, VIEW)))
        self.level = Choice("Of this layer, with its own voxel size. Thin parts vanish at coarse levels")
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(form(("Layer", self.layer), ("Region", self.region), ("Level", self.level)))
        self.layer.activated.connect(lambda _: on_change())
        self.region.activated.connect(lambda _: on_change())
        self.level.activated.connect(lambda _: self.choose(self.layer.value, self.region.value, self.level.value))

    def follow_layers(self) -> None:
        self.layer.offer_layers([held for held in held_in(self._viewer) if held.is_labels or self.takes_images])

    def choose(self, layer: Any, region: str, level: int) -> None:
        self.layer.choose(layer)
        self.region.choose(region)
        self._picked = layer, level
        self._on_change()

    def chosen(self) -> Chosen:
        """From what the layer holds now. It lists the levels anew."""
        try:
            if (subject := Subject.of(self._viewer, self.layer.value)) is None:
                raise RegionError("There are no labels to measure. Open some.")
            region = self._region()
            plans = plan_each_level(subject.held.pyramid, region)
        except OmeRegionsError:
            self.level.offer([])
            raise
        quick = next((plan for plan in plans if math.prod(plan.parts[0].grid.shape) <= _QUICK_VOXELS), plans[-1])
        is_kept = self._picked and self._picked[0] is subject.layer and self._picked[1] < len(plans)
        plan = plans[self._picked[1]] if self._picked and is_kept else quick
        self.level.offer([(level_line(item), item.level) for item in plans])
        self.level.choose(plan.level)
        return Chosen(subject, region, plan)

    def _region(self) -> Region:
        if self.region.value == WHOLE:
            return Region()
        if self.region.value == VIEW:
            return visible_region(self._viewer)
        if (region := dock_state_of(self._viewer).region) is None:
            raise RegionError("Open the Region dock, and set the bounds there.")
        return region
