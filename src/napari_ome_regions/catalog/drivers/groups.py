"""A plain group or folder: no pyramid itself, but it may hold some."""

from __future__ import annotations

from typing import Self

from napari_ome_regions.catalog.drivers.driver import Driver, Place
from napari_ome_regions.catalog.drivers.known import file_suffixes
from napari_ome_regions.catalog.drivers.sections import with_sections_gathered
from napari_ome_regions.text import natural_order


class Group(Driver):
    @classmethod
    async def detect(cls, place: Place) -> Self:
        return cls(place)

    async def children(self) -> list[str] | None:
        if (names := await self.tree.children(await self.place.node())) is None:
            return None
        # The N5 copy of a dataset may lie differently from its zarr copy, so the two are never listed together.
        left_out = {name.removesuffix(".zarr") + ".n5" for name in names if name.endswith(".zarr")}
        left_out.add("coordinateTransformations")  # where scenes keep deformation fields
        listing, suffixes = await self.tree.listing(self.place.path), file_suffixes()
        files = [name for name in listing.files if name.lower().endswith(suffixes)] if listing else []
        visible = sorted((name for name in files if not name.startswith(".")), key=natural_order)
        visible = await with_sections_gathered(self.place, visible)
        return [name for name in (*names, *visible) if name not in left_out]
