"""Tables, points and shapes, which hold arrays but no images, and so are not searched."""

from __future__ import annotations

from typing import Self

from napari_ome_regions.catalog.drivers.driver import Driver, Place
from napari_ome_regions.formats.groups import is_table


class Table(Driver):
    @classmethod
    async def detect(cls, place: Place) -> Self | None:
        return cls(place) if is_table((await place.node()).attributes) else None
