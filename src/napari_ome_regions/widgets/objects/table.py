"""The Table tab."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np
from qtpy.QtWidgets import QWidget

from napari_ome_regions.errors import RegionError, TooLargeError
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.objects.contacts.table import Contacts
from napari_ome_regions.viewer.docks import open_dock
from napari_ome_regions.viewer.tables.columns import CUT_OFF
from napari_ome_regions.viewer.tables.link import MOST_OUTLINES, CanvasLink
from napari_ome_regions.viewer.tables.result import Result
from napari_ome_regions.viewer.tasks import Task, Tasks
from napari_ome_regions.widgets.base import Dock, Message, row
from napari_ome_regions.widgets.objects.fields import attempt, button, number, stack_in
from napari_ome_regions.widgets.objects.look import Filter, Look
from napari_ome_regions.widgets.objects.measuring import JOB
from napari_ome_regions.widgets.objects.row_view import RowView
from napari_ome_regions.widgets.parts import Notes
from napari_ome_regions.widgets.region.files import ask_for_region, ask_for_table, confirm

_MOST_MESHES = 20


class TablePanel(QWidget):
    """`brief` runs what is too short for a progress bar."""

    def __init__(self, dock: Dock, link: CanvasLink, brief: Tasks) -> None:
        super().__init__()
        self._dock, self._link, self._brief = dock, link, brief
        self.result: Result | None = None
        self.caption, self.details = Message(), Message()
        self.to_mesh = button(dock, "Mesh", "See the selected objects whole, in 3D", self._mesh)
        self.to_region = button(dock, "Set region", "In the Region dock, to the selected objects", self._set_region)
        self.margin = number(0.1, "µm", 2, "The margin of Set region")
        self.margin.setFixedWidth(72)
        self.save = button(dock, "CSV…", "With all columns", self._save)
        self.save_sites = button(dock, "Sites…", "Save the contact sites as labels", self._save_sites)
        self.filter, self.look, self.view = Filter(dock), Look(dock, link), RowView()
        self.setStyleSheet("Notes, Notes QLabel { font-size: 8pt }")
        stack_in(
            self,
            Notes(self.caption, least=5, most=5),
            row(self.to_mesh, self.to_region, self.margin, self.save, self.save_sites),
            self.filter,
            self.look,
            self.view,
            Notes(self.details, least=6, most=6),
            grows=self.view,
        )
        self.view.horizontalHeader().sectionClicked.connect(self._sort)
        self.view.chosen.connect(self._go_to)

    def follow(self, result: Result) -> None:
        self._brief.stop("sort")
        if self.result:
            self.result.rows.selection_changed.disconnect(self._describe)
        self.result = result
        result.rows.selection_changed.connect(self._describe)
        for part in (self.view, self.filter, self.look):
            part.follow(result.rows)
        self.caption.say(*result.lines)
        self._describe()
        self.refresh()

    def refresh(self) -> None:
        is_free, table = JOB not in self._dock.tasks.running, self.result and self.result.table
        self.save.setEnabled(is_free)
        self.save_sites.setEnabled(is_free and isinstance(table, Contacts) and len(table) > 0)

    def _describe(self) -> None:
        """All that was measured of the current row, which a narrow table cannot show."""
        rows, values = self._shown.rows, []
        if (current := rows.current) is not None:
            columns = [column for column in rows.columns.values() if not column.is_position and column.key != CUT_OFF]
            values = [f"{c.name} {c.cell(current)} {c.unit}".strip() for c in columns if c.cell(current)]
            place = ", ".join(f"{axis} {at:.3f}" for axis, at in self._shown.place_of(current).items())
            values = [value.replace(" ", "\xa0") for value in (*values, f"at {place} µm")]
            if self._shown.table.columns[CUT_OFF][current]:
                values.insert(1, "cut off")
        is_many = np.count_nonzero(rows.is_selected) > MOST_OUTLINES
        count = f"{rows.describe()}{': too many to outline, but Hide others shows them' if is_many else ''}."
        self.details.say(count, ", ".join(values))

    @property
    def _shown(self) -> Result:
        assert self.result is not None
        return self.result

    def _selected(self) -> Any:
        if not len(selected := self._shown.rows.selected):
            raise RegionError("Click an object's row first.")
        return selected

    def _sort(self, section: int) -> None:
        rows, key = self._shown.rows, self.view.key_of(section)
        descending = rows.sorted_by == (key, False)
        self._brief.start(
            "sort",
            lambda _: rows.columns[key].order(descending=descending),
            lambda order: rows.set_order(order, key, descending=descending),
        )

    def _go_to(self, number: int) -> None:
        attempt(self._dock, functools.partial(self._link.go_to, number))

    def _mesh(self) -> None:
        if len(selected := self._selected()) > _MOST_MESHES:
            raise TooLargeError(f"Select at most {_MOST_MESHES} rows, or press All in region on the Meshes tab.")
        self._link.mesh(selected.tolist())

    def _set_region(self) -> None:
        table, selected = self._shown.table, self._selected()
        spans = {
            axis: (table.columns[f"min_{axis}_um"][selected].min(), table.columns[f"max_{axis}_um"][selected].max())
            for axis in table.part.grid.space
        }
        region_dock = open_dock(self._dock.viewer, "Region")
        region_dock.set_region(Region(**spans).grow(self.margin.value()))
        region_dock.choices.bounds.show_box.value = True
        region_dock.bring_to_front()

    def _save(self) -> None:
        table, rows, dock = self._shown.table, self._shown.rows, self._dock
        shown = rows.shown
        only_shown = bool(rows.limits) and confirm(self, f"Save only the {len(shown):,} rows that pass the filter?")
        if (target := ask_for_table(self, self._shown.labels.name)) is None:
            return

        def work(task: Task) -> object:
            part = replace(table, columns={k: v[shown] for k, v in table.columns.items()}) if only_shown else table
            return part.save_csv(target, overwrite=True, progress=task.report, cancel=task)

        count = len(shown) if only_shown else len(table)
        dock.tasks.start(JOB, work, lambda path: dock.status.say(f"Saved {count:,} of {len(table):,} rows as {path}."))

    def _save_sites(self) -> None:
        table, dock = self._shown.table, self._dock
        if isinstance(table, Contacts) and (answer := ask_for_region(self, self._shown.labels.name)):
            target, format = answer
            save = functools.partial(table.save_sites, target, format=format, overwrite=target.exists())
            dock.tasks.start(
                JOB,
                lambda task: save(progress=task.report, cancel=task),
                lambda saved: dock.status.say(f"Saved {saved.path}.", *saved.notices),
            )
