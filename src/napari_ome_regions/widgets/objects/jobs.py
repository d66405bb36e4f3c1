"""The options and the work of each job on the Measure tab."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from qtpy.QtWidgets import QCheckBox, QLineEdit, QWidget

from napari_ome_regions.catalog.opening import Opening, open_pyramid
from napari_ome_regions.errors import RegionError
from napari_ome_regions.geometry.registration import level_for
from napari_ome_regions.geometry.units import format_lengths
from napari_ome_regions.objects.components.saving import components
from napari_ome_regions.objects.contacts.finding import coarse_notices, contacts
from napari_ome_regions.objects.measure import measure
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.plan import plan_each_level
from napari_ome_regions.viewer.layers.builder import LayerBuilder
from napari_ome_regions.viewer.layers.held import Held
from napari_ome_regions.viewer.meshes.source import index_shown
from napari_ome_regions.viewer.show import add_layers
from napari_ome_regions.viewer.tables.columns import columns_to_show
from napari_ome_regions.viewer.tables.result import Result
from napari_ome_regions.viewer.tables.rows import Rows
from napari_ome_regions.viewer.tables.subject import Changes, Subject
from napari_ome_regions.viewer.tasks import Task
from napari_ome_regions.widgets.base import Dock, row
from napari_ome_regions.widgets.objects.fields import Choice, form, number, stack_in
from napari_ome_regions.widgets.objects.scope import Chosen, level_line
from napari_ome_regions.widgets.region.files import ask_for_region

_MOST_TOTALS = 50


@dataclass(frozen=True)
class Work:
    run: Callable[[Task], Callable[[], Result | None]]
    """In the background. What it returns is called on the GUI thread."""
    changes: Changes | None = None


class JobForm(QWidget):
    verb: str
    takes_images = False

    def __init__(self, dock: Dock, on_change: Callable[[], None]) -> None:
        super().__init__()
        self._dock, self._viewer = dock, dock.viewer
        stack_in(self, form(*self._rows(lambda *_: on_change())))
        self.layout().setContentsMargins(0, 0, 0, 0)

    def _rows(self, on_change: Callable[..., None]) -> list[tuple[str, QWidget]]:
        raise NotImplementedError

    def follow_layers(self, layers: Sequence[Held]) -> None:
        """Offer them, where it has a choice of layers."""

    def preview(self, chosen: Chosen) -> list[str]:
        """What is worth knowing beforehand. It reads nothing."""
        return []

    def work(self, chosen: Chosen) -> Work | None:
        """None if the user has thought better of it."""
        raise NotImplementedError


def _level_like(other: Pyramid, part: Pyramid) -> int:
    return level_for([level.grid for level in other.levels], part.grid)


class ObjectsForm(JobForm):
    verb = "Measure"

    def _rows(self, on_change: Callable[..., None]) -> list[tuple[str, QWidget]]:
        self.shape = QCheckBox("Shape", checked=True, toolTip="Surface area, sphericity and the principal axes")
        self.skeleton = QCheckBox("Length", toolTip="Length, branches and mean radius, from a skeleton. It is slower")
        self.image = Choice("Its mean and deviation under each object")
        self.image_level = Choice("At first, the level with the labels' voxel size")
        self.mask = Choice("Totals are a share of this, such as the cell")
        self.mask_ids = QLineEdit(placeholderText="all its ids", toolTip="The ids that count as inside, such as 3, 4")
        self.mask_ids.setFixedWidth(80)
        self._levels_of: object = None
        self.image.activated.connect(on_change)
        return [
            ("Also", row(self.shape, self.skeleton)),
            ("Image", self.image),
            ("Image level", self.image_level),
            ("Share of", row(self.mask, self.mask_ids)),
        ]

    def follow_layers(self, layers: Sequence[Held]) -> None:
        self.image.offer_layers([held for held in layers if not held.is_labels], "No intensities")
        self.mask.offer_layers([held for held in layers if held.is_labels], "The region")

    def preview(self, chosen: Chosen) -> list[str]:
        image = Subject.of(self._viewer, self.image.value)
        plans = plan_each_level(image.held.pyramid, chosen.part.region) if image and chosen.part.has_units else []
        self.image_level.offer([(level_line(plan), plan.level) for plan in plans])
        self.image_level.setEnabled(bool(plans))
        if image and (levels_of := (id(image.layer), chosen.part.grid.scale)) != self._levels_of:
            self._levels_of = levels_of
            self.image_level.choose(min(_level_like(image.held.pyramid, chosen.part), len(plans) - 1))
        return []

    def work(self, chosen: Chosen) -> Work:
        image, mask = (Subject.of(self._viewer, box.value) for box in (self.image, self.mask))
        shape, skeleton, image_level = self.shape.isChecked(), self.skeleton.isChecked(), self.image_level.value
        subject, words = chosen.subject, self.mask_ids.text().replace(",", " ").split() if mask else []
        if not all(re.fullmatch(r"-?[0-9]{1,20}", word) for word in words):
            raise RegionError(f"The ids of the mask must be whole numbers, not {self.mask_ids.text()}.")
        changes = Changes(self._viewer, [item for item in (subject, image, mask) if item])

        def run(task: Task) -> Callable[[], Result]:
            labels = chosen.read()
            inside = mask.read(_level_like(mask.held.pyramid, chosen.part), chosen.region) if mask else None
            table = measure(
                labels.pyramid,
                chosen.region,
                labels.level,
                shape=shape,
                skeleton=skeleton,
                image=replace(image.held.pyramid, name=image.held.name) if image else None,
                image_level=image_level,
                mask=inside.pyramid if inside else None,
                mask_ids=list(map(int, words)) or None,
                progress=task.report,
                cancel=task,
            )
            lines = [chosen.describe(table.part), *map(str, table.all_totals[:_MOST_TOTALS])]
            if len(table.all_totals) > _MOST_TOTALS:
                lines.append(f"These are the first {_MOST_TOTALS} of {len(table.all_totals)} totals.")
            if mask and words:
                lines.append(f"Of {mask.held.name}, only {', '.join(words)} counts as inside.")
            if table.unknown_voxels:
                lines.append(f"{table.unknown_voxels:,} unknown voxels are left out.")
            lines += [*labels.notices, *(inside.notices if inside else ()), *table.notices]
            title, rows = f"Objects of {subject.held.name}", Rows(columns_to_show(table.columns))
            return lambda: Result(title, lines, table, rows, table.part, subject.layer, {"id": subject}, {}, changes)

        return Work(run, changes)


class ContactsForm(JobForm):
    verb = "Find contacts"

    def _rows(self, on_change: Callable[..., None]) -> list[tuple[str, QWidget]]:
        self.partner = Choice("The second labels. The same ones give the contacts among their objects")
        self.distance = number(30, "nm", 1, "The widest gap that counts as a contact")
        self.partner.activated.connect(on_change)
        self.distance.valueChanged.connect(on_change)
        return [("With", self.partner), ("Within", self.distance)]

    def follow_layers(self, layers: Sequence[Held]) -> None:
        self.partner.offer_layers([held for held in layers if held.is_labels], "Choose labels")

    def _second(self, chosen: Chosen) -> tuple[Subject, int]:
        if (partner := Subject.of(self._viewer, self.partner.value)) is None:
            raise RegionError("Choose the labels with which contacts are to be found.")
        return partner, _level_like(partner.held.pyramid, chosen.part) if chosen.plan.level else 0

    def preview(self, chosen: Chosen) -> list[str]:
        if self.partner.value is None or not chosen.part.has_units:
            return []
        partner, level = self._second(chosen)
        second = partner.held.pyramid.crop(None, level)
        read = f"{partner.held.name} is read at level {second.levels[0].name} ({second.describe_voxel()})."
        return [read, *coarse_notices(self.distance.value() / 1000, chosen.part, second)]

    def work(self, chosen: Chosen) -> Work:
        viewer, subject, (partner, level) = self._viewer, chosen.subject, self._second(chosen)
        distance, builder, changes = (
            self.distance.value() / 1000,
            LayerBuilder(viewer),
            Changes(viewer, [subject, partner]),
        )
        index: dict[str, int] = {}
        for item in (partner, subject):
            index |= index_shown(viewer, item.held.states[0], item.layer, item.held.pyramid)

        def run(task: Task) -> Callable[[], Result]:
            first = chosen.read()
            second = first if partner.layer is subject.layer else partner.read(level, chosen.region.grow(distance))
            table = contacts(
                *(first.pyramid, second.pyramid, distance, chosen.region, first.level),
                second_level=second.level,
                index=index,
                progress=task.report,
                cancel=task,
            )
            sites = table.sites(task) if len(table) else table.part
            opening = Opening(None, (sites,) if len(table) else ())
            layers, rows = builder.build(opening, task), Rows(columns_to_show(table.columns))
            ids = [table.columns["id_a"], table.columns["id_b"]] if second is first else [table.columns["id_a"]]
            touching, names = len(np.unique(np.concatenate(ids))), (subject.held.name, partner.held.name)
            area = f"{table.columns['area_um2'].sum():.4g} µm²"
            lines = [
                "".join(f"{axis} = {at}: " for axis, at in index.items()) + chosen.describe(table.part),
                f"{touching:,} of its objects {'touches' if touching == 1 else 'touch'} {names[1]} "
                f"({table.partner.describe_voxel()}) within {format_lengths([distance], True)}, over {area}.",
                *dict.fromkeys([*table.notices, *first.notices, *second.notices]),
            ]

            def show() -> Result:
                bright = [(data, options | {"opacity": 1.0}, kind) for data, options, kind in layers]
                layer = next(iter(add_layers(viewer, opening, bright)), None)
                title, objects = "Contacts of {} with {}".format(*names), {"id_a": subject, "id_b": partner}
                return Result(title, lines, table, rows, sites, layer, objects, index, changes)

            return show

        return Work(run, changes)


class ComponentsForm(JobForm):
    verb = "Save components…"
    takes_images = True

    def _rows(self, on_change: Callable[..., None]) -> list[tuple[str, QWidget]]:
        self.threshold = QLineEdit(placeholderText="128 for a _pred; for a mask, all but 0")
        self.threshold.setToolTip("Values from this one up are inside")
        self.connectivity = Choice(
            "How voxels must touch to be one object",
            ("Faces, edges or corners (26)", 26),
            ("Faces or edges (18)", 18),
            ("Faces (6)", 6),
        )
        self.smallest = number(0, "µm³", 6, "Smaller objects are left out. For a 2D layer it is an area, in µm²")
        return [("Threshold", self.threshold), ("Joined by", self.connectivity), ("At least", self.smallest)]

    def preview(self, chosen: Chosen) -> list[str]:
        self.smallest.setSuffix(" µm³" if len(chosen.part.grid.space) == 3 else " µm²")
        return ["Each connected object gets an id. The result is saved, and opens as a layer."]

    def work(self, chosen: Chosen) -> Work | None:
        try:
            threshold = float(text.replace(",", ".")) if (text := self.threshold.text().strip()) else None
        except ValueError:
            raise RegionError(f"The threshold must be a number, not {self.threshold.text()}.") from None
        if (answer := ask_for_region(self, f"{chosen.subject.held.name}_objects")) is None:
            return None
        (target, format), viewer, builder = answer, self._viewer, LayerBuilder(self._viewer)
        options: dict[str, Any] = {"connectivity": self.connectivity.value, "min_volume": self.smallest.value()}
        options |= {"region": chosen.region, "format": format, "overwrite": target.exists()}

        def run(task: Task) -> Callable[[], None]:
            source = chosen.read()
            stored = replace(source.pyramid, name=chosen.subject.held.pyramid.name)  # which tells a prediction
            saved = components(
                stored, target, threshold, level=source.level, progress=task.report, cancel=task, **options
            )
            task.post(lambda: self._dock.status.say(saved))  # also if it should not open
            opening = Opening(None, (open_pyramid(saved.path, kind="labels", cancel=task),))
            layers = builder.build(opening, task)

            def show() -> None:
                add_layers(viewer, opening, layers)
                self._dock.status.say(saved, *source.notices, *saved.notices)

            return show

        return Work(run)
