"""The rows of a table on the canvas: outlines, colours, going to a row, and finding the row under a click."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from psygnal import Signal

from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.errors import RegionError
from napari_ome_regions.objects.underlay import space_grid, volume_at, world_matrix
from napari_ome_regions.storage.chunks.fetcher import Urgency
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.layers.current import LayerState
from napari_ome_regions.viewer.meshes.measured import show_measured
from napari_ome_regions.viewer.meshes.source import go_to_index, index_shown
from napari_ome_regions.viewer.navigation.boxes import Boxes
from napari_ome_regions.viewer.navigation.world import look_at, plane, space_axes, world_unit
from napari_ome_regions.viewer.tables.lookup import NO_VALUE, Lookup, Scale
from napari_ome_regions.viewer.tables.result import Result
from napari_ome_regions.viewer.tables.subject import Subject
from napari_ome_regions.viewer.tables.tint import Tint
from napari_ome_regions.viewer.timers import timer_of

MOST_OUTLINES = 40
"""napari draws each anew at every slice."""
_SITE_PIXELS = 5
"""How far from a site, which is one voxel thin, a click may be."""


class CanvasLink:
    """It follows one result at a time, and leaves nothing behind when that is None."""

    changed = Signal()
    """`colour_key`, `hides_others` or `scale`."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        self.result: Result | None = None
        self.colour_key: str | None = None
        self.hides_others = False
        """All but the selected objects or, while none is selected, all but those that pass the filter."""
        self.scale: Scale | None = None
        self._boxes = Boxes(viewer, "selected rows", "#00e5ff")
        self._tints: dict[Any, Tint] = {}
        self._index: Mapping[str, int] = {}
        self._is_tint_outdated = False
        # Not within napari's events, and once for all that a click changes.
        self._soon = timer_of(self)
        self._soon.setSingleShot(True)
        self._soon.timeout.connect(self._draw)

    @property
    def is_busy(self) -> bool:
        return bool(self._soon.isActive())

    def follow(self, result: Result | None) -> None:
        for event, callback in self._connections():
            event.disconnect(callback)
        self.result = result
        for event, callback in self._connections():
            event.connect(callback)
        self.set_look(None, hides_others=False)
        self._draw()

    def _connections(self) -> list[tuple[Any, Callable[..., None]]]:
        if (result := self.result) is None:
            return []
        return [
            (result.rows.selection_changed, self._on_selection),
            (result.rows.filtered, self._tint_soon),
            (result.changes.noticed, self._end_look),
            (self._viewer.dims.events.point, self._on_point),
            (self._viewer.dims.events.ndisplay, self._on_selection),
        ]

    def set_look(self, colour_key: str | None, *, hides_others: bool) -> None:
        self.colour_key, self.hides_others = colour_key, hides_others
        self._tint_soon()
        self.changed.emit()

    def _end_look(self) -> None:
        if self.colour_key or self.hides_others:
            self.set_look(None, hides_others=False)

    def _tint_soon(self) -> None:
        self._is_tint_outdated = True
        self._soon.start()

    def _on_selection(self, _: object = None) -> None:
        self._is_tint_outdated |= self.hides_others
        self._soon.start()

    def _on_point(self, _: object = None) -> None:
        if self.result and self.result.other_axes and self._index_now() != self._index:
            self._tint_soon()

    def _index_now(self) -> dict[str, int]:
        result = self.result
        if result is None or not result.other_axes or result.layer not in self._viewer.layers:
            return {}
        return index_shown(self._viewer, LayerState.of(result.layer), result.layer, result.labels)

    def _draw(self) -> None:
        self._soon.stop()
        self._index = self._index_now()
        self._draw_outlines()
        if self._is_tint_outdated:
            self._is_tint_outdated = False
            self._draw_tints()

    def _draw_outlines(self) -> None:
        result, regions = self.result, {}
        if result and result.layer in self._viewer.layers and self._viewer.dims.ndisplay == 2:
            rows = np.flatnonzero(result.rows.is_selected & result.rows_at(self._index))
            if len(rows) > MOST_OUTLINES:
                rows = np.array([] if result.rows.current is None else [result.rows.current], int)
            regions = {result.rows.key.cell(row): result.table.region_of(row) for row in rows.tolist()}
        if regions or (result and self._boxes.is_shown and result.layer in self._viewer.layers):
            self._boxes.show(regions)  # also with none, as adding and removing a layer takes napari long
        elif self._boxes.layer is not None:
            self._boxes.hide()

    def _draw_tints(self) -> None:
        result, self.scale, layers = self.result, None, []
        if result and (self.colour_key or self.hides_others) and (subject := Subject.of(self._viewer, result.layer)):
            layers, lookup = subject.layers, self._lookup(result)
        for layer in [layer for layer in self._tints if layer not in layers]:
            self._tints.pop(layer).remove()
        for layer in layers:
            if layer in self._tints:
                self._tints[layer].show(lookup)
            else:
                self._tints[layer] = Tint(self._viewer, layer, lookup, self._end_look)
        self.changed.emit()

    def _lookup(self, result: Result) -> Lookup:
        rows, steps = result.rows, None
        wanted = rows.is_selected if self.hides_others and rows.is_selected.any() else rows.passes
        listed = np.flatnonzero(wanted & result.rows_at(self._index))
        ids = rows.key.values[listed]
        if (ids[1:] < ids[:-1]).any():
            listed, ids = listed[np.argsort(ids)], np.sort(ids)
        if self.colour_key:
            numbers = rows.columns[self.colour_key].numbers
            self.scale = Scale.of(numbers[rows.passes])
            steps = self.scale.steps(numbers[listed]) if self.scale else np.full(len(ids), NO_VALUE, np.uint8)
        return Lookup(ids, steps, 0 if self.hides_others else NO_VALUE, result.labels.legend.unknown)

    def go_to(self, row: int) -> None:
        """In 3D there may be nothing to see where the object is, so there it is shown as a mesh."""
        viewer, result = self._viewer, self.result
        assert result is not None
        if viewer.dims.ndisplay == 3:
            self.mesh([row])
            return
        subject = next(iter(result.objects.values()))
        if subject.layer in viewer.layers:
            go_to_index(viewer, subject.held.states[0], subject.held.pyramid, result.index_of(row))
        region = result.table.region_of(row)
        if "site" in result.table.columns:  # with some of the two objects
            region = region.grow(max(20 * max(result.labels.grid.voxel_size.values()), *region.size.values()) / 2)
        look_at(viewer, region, result.place_of(row))

    def mesh(self, rows: list[int]) -> None:
        """Their objects, whole. For a contact, both."""
        result, seen = self.result, set()
        assert result is not None
        for row, (key, subject) in itertools.product(rows, reversed(list(result.objects.items()))):
            value, index, region = (
                int(result.table.columns[key][row]),
                result.index_of(row),
                result.table.region_of(row),
            )
            if (mark := (subject.layer, value, *index.values())) not in seen:
                seen.add(mark)
                show_measured(self._viewer, subject, value, region.grow(getattr(result.table, "distance", 0)), index)

    def finder(self, position: Any) -> Callable[[Cancel], int]:
        """For a background task: it reads the value at a position in the world of a 2D view, or 0."""
        viewer, result = self._viewer, self.result
        assert result is not None
        labels, unit, axes = result.labels, world_unit(viewer).micrometres, space_axes(viewer)
        grid, index = space_grid(labels), self._index_now()
        reach = _SITE_PIXELS if "site" in result.table.columns else 0
        steps = sorted(itertools.product(range(-reach, reach + 1), repeat=2), key=lambda step: math.hypot(*step))
        points = np.tile([*(position[axes[axis]] * unit for axis in grid.axes), 1.0], (len(steps), 1))
        for axis, along in zip(plane(viewer), np.transpose(steps), strict=True):
            if axis in grid.axes:
                points[:, grid.axes.index(axis)] += along * unit / viewer.scene.camera.zoom
        places = np.floor(np.linalg.solve(world_matrix(labels, grid), points.T)[:-1].T + 0.5).astype(int)
        places = places[((places >= 0) & (places < grid.shape)).all(axis=1)]
        is_there = result.rows_at(index).any()

        def find(cancel: Cancel) -> int:
            if not (len(places) and is_there):
                return 0
            low, high = places.min(axis=0), places.max(axis=0)
            box = [range(a, b + 1) for a, b in zip(low, high, strict=True)]
            values = volume_at(labels, index).read(box, ReadOptions(Urgency.PATCH, cancel))[tuple((places - low).T)]
            return next((value for value in values.tolist() if value not in (0, labels.legend.unknown)), 0)

        return find

    def select(self, value: int, *, toggle: bool) -> None:
        """The row of a value in the labels, or for 0 none."""
        if (result := self.result) is None:
            return
        rows = result.rows
        found = np.flatnonzero((rows.key.values == value) & result.rows_at(self._index_now())).tolist()
        if value and not found:
            raise RegionError(f"The table has no row for {value}. Measure again, in a region that holds it.")
        if found and not rows.passes[found[0]]:
            raise RegionError(f"The filter hides the row of {value}. Clear it to select that.")
        if not toggle:
            rows.select(found, next(iter(found), None))
        elif found:
            rows.toggle(found[0])
