"""The places of a window."""

from __future__ import annotations

from typing import Any

from psygnal import Signal

from napari_ome_regions.formats.places import MAX_PLACES, Place
from napari_ome_regions.viewer.per_viewer import one_per_viewer
from napari_ome_regions.viewer.places.markers import Markers


class Places:
    changed = Signal()

    def __init__(self, viewer: Any) -> None:
        self.items: tuple[Place, ...] = ()
        self.markers = Markers(viewer)

    def free_name(self) -> str:
        taken = {place.name for place in self.items}
        names = (f"Place {n}" for n in range(len(self.items) + 1, 2 * len(self.items) + 2))
        return next(name for name in names if name not in taken)

    def add(self, *places: Place) -> None:
        """Those that are here already are not added again."""
        known = set(map(repr, self.items))
        self.markers.is_wanted = True
        self._set((*self.items, *(place for place in places if repr(place) not in known))[:MAX_PLACES])

    def replace(self, old: Place, new: Place) -> None:
        self._set(tuple(new if place is old else place for place in self.items))

    def remove(self, old: Place) -> None:
        self._set(tuple(place for place in self.items if place is not old))

    def _set(self, places: tuple[Place, ...]) -> None:
        self.items = places
        self.markers.show(places)
        self.changed.emit()


places_of = one_per_viewer(Places)
