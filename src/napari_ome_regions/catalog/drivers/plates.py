"""A whole plate as one image: the first field of each well, laid out by row and column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from napari_ome_regions.arrays.derived import Mosaic
from napari_ome_regions.catalog.drivers.driver import Driver, Place
from napari_ome_regions.catalog.drivers.multiscales import open_multiscale
from napari_ome_regions.catalog.tree import Node, Tree
from napari_ome_regions.errors import MetadataError
from napari_ome_regions.formats.groups import Well, is_image, listed_fields, wells_of
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import gather


class Plate(Driver):
    def __init__(self, place: Place, wells: Sequence[Well]) -> None:
        super().__init__(place)
        self._wells = wells

    @classmethod
    async def detect(cls, place: Place) -> Self | None:
        wells = wells_of((await place.node()).attributes)
        return cls(place, wells) if wells else None

    async def children(self) -> list[str]:
        return [well.path for well in self._wells]

    async def open(self) -> Pyramid:
        return await _overview(self.tree, await self.place.node(), self._wells, outline=self.place.outline)


async def _first_field(tree: Tree, plate: Node, well: Well, *, outline: bool) -> Pyramid | str:
    """The image, or why there is none."""
    try:
        if path := tree.inside(plate.path, well.path):
            names = listed_fields((await tree.described(path, plate.flavour)).attributes)
            if path := tree.inside(path, names[0] if names else "0"):
                node = await tree.described(path, plate.flavour)
                if is_image(node.attributes):
                    return await open_multiscale(tree, node, outline=outline, array_attributes=False)
    except MetadataError as error:
        return f"{well.path} ({error})"
    return well.path


async def _overview(tree: Tree, node: Node, wells: Sequence[Well], *, outline: bool) -> Pyramid:
    found = await gather(_first_field(tree, node, well, outline=outline) for well in wells)
    fields = {
        (well.row, well.column): item for well, item in zip(wells, found, strict=True) if isinstance(item, Pyramid)
    }
    if not fields:
        raise MetadataError(f"{tree.store.name(node.path)} is a plate, but no well of it has an image: {found[0]}.")
    first = next(iter(fields.values()))
    space = list(first.grid.space.values())
    fields = {place: field for place, field in fields.items() if field.grid.axes == first.grid.axes}
    mosaics = [
        Mosaic({place: field.levels[n].voxels for place, field in fields.items()}, (space[-2], space[-1]))
        for n in range(min(len(field.levels) for field in fields.values()))
    ]
    whole = replace(first.grid, shape=mosaics[0].shape)
    address = tree.store.address.at(node.path)
    levels = tuple(
        level.but(grid=whole.resized(mosaic.shape), voxels=mosaic)
        for level, mosaic in zip(first.levels, mosaics, strict=False)
    )
    plate = replace(first, levels=levels).opened_as(tree.name_of(node.path), address=address, format="")
    plate = plate.noting(
        "plate-overview", "An overview: each well's first field, side by side, not at its stage position."
    )
    gaps = [
        item if isinstance(item, str) else well.path
        for well, item in zip(wells, found, strict=True)
        if (well.row, well.column) not in fields
    ]
    if gaps:
        return plate.noting(
            "absent-wells",
            f"Wells without a usable image are blank ({len(gaps)} in all): {', '.join(gaps[:5])}.",
        )
    return plate
