"""A zarr or N5 array: a bare one, or one level of the pyramid above it."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from typing import Self

from napari_ome_regions.catalog.assemble import StoredArray, build_pyramid, layout_of, path_of
from napari_ome_regions.catalog.drivers.driver import Driver, Place
from napari_ome_regions.catalog.drivers.levels import LEVEL_NAME, Levels
from napari_ome_regions.catalog.drivers.multiscales import open_multiscale
from napari_ome_regions.catalog.drivers.webknossos import Layer
from napari_ome_regions.catalog.surroundings import with_inherited
from napari_ome_regions.catalog.tree import Node
from napari_ome_regions.formats.fields import Fields, as_list
from napari_ome_regions.formats.multiscales import multiscales_of
from napari_ome_regions.formats.native import native_geometry
from napari_ome_regions.pyramids.pyramid import Pyramid


class BareArray(Driver):
    @classmethod
    async def detect(cls, place: Place) -> Self | None:
        return None if (await place.node()).array is None else cls(place)

    async def open(self) -> Pyramid | None:
        node = await self.place.node()
        if self.place.inherited is None and (level := await self._level_of_parent(node)):
            return level
        document = node.array or {}
        if self.place.outline and len(as_list(document.get("shape") or document.get("dimensions"))) < 2:
            return None
        fields = Fields(self.tree.store.name(node.attributes_key))
        array = StoredArray("s0", node, await layout_of(self.tree, node, fields), {})
        whole = await with_inherited(self.tree, node)
        inherited = {key: value for key, value in whole.attributes.items() if key not in node.attributes}
        geometry = native_geometry(inherited, [node.attributes], [array.layout], fields)
        return await build_pyramid(self.tree, whole, [array], geometry, fields)

    async def _level_of_parent(self, node: Node) -> Pyramid | None:
        """An array that was opened by its own path takes its geometry from the pyramid that it is a level of."""
        place = Place(self.tree, posixpath.dirname(node.path))
        if layer := await Layer.with_levels(place, [self.place.name]):
            return self._level_in(await layer.open())
        above = await self.tree.parent(node)
        for distance in range(2):  # some writers put each level in a group of its own
            if above is None:
                break
            count = len(multiscales_of(above.attributes, Fields()))
            for number in range(count):
                if level := self._level_in(await open_multiscale(self.tree, above, number)):
                    return level
            may_be_level = not count and not distance and LEVEL_NAME.fullmatch(self.place.name)
            if may_be_level and (levels := await Levels.detect(Place.of(self.tree, above))):
                return self._level_in(await levels.open())
            above = await self.tree.parent(above)
        return None

    def _level_in(self, pyramid: Pyramid) -> Pyramid | None:
        """The level of `pyramid` that this array is, as a pyramid of its own."""
        for level in pyramid.levels:
            if path_of(level) == self.place.path:
                address = self.tree.store.address.at(self.place.path)
                return replace(pyramid, levels=(level,)).opened_as(f"{pyramid.name} {level.name}", address=address)
        return None
