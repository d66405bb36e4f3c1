"""A group of ever coarser arrays named `s0`, `s1`, ..., without `multiscales`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from napari_ome_regions.catalog.assemble import StoredArray, build_pyramid, stored_levels
from napari_ome_regions.catalog.drivers.driver import Driver, Place
from napari_ome_regions.catalog.surroundings import bdv_geometry, is_channel_group, with_inherited
from napari_ome_regions.catalog.tree import Node
from napari_ome_regions.formats.fields import Fields
from napari_ome_regions.formats.multiscales import MAX_LEVELS
from napari_ome_regions.formats.native import native_geometry
from napari_ome_regions.formats.ordering import voxel_volumes
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.address import join

LEVEL_NAME = re.compile(r"s[0-9]+")


class Levels(Driver):
    def __init__(
        self, place: Place, node: Node, arrays: Sequence[StoredArray], others: list[str], fields: Fields
    ) -> None:
        super().__init__(place)
        self._node, self._arrays, self._others, self._fields = node, arrays, others, fields

    @classmethod
    async def detect(cls, place: Place) -> Self | None:
        tree, node = place.tree, await place.node()
        names = await tree.children(node)
        if names is None:
            names = await tree.numbered(node, "s") if place.flavour else []
        levels = [name for name in names if LEVEL_NAME.fullmatch(name)]
        if not 0 < len(levels) <= MAX_LEVELS:
            return None
        first = await tree.node(join(node.path, levels[0]), node.flavour)
        if first.array is None:
            return None
        node = replace(node, flavour=first.flavour)
        fields = Fields(tree.store.name(node.attributes_key))
        arrays = await stored_levels(tree, node, {name: {} for name in levels}, fields, attributes=True)
        is_padded = len(arrays) > 1 and voxel_volumes([array.node.attributes for array in arrays]) is not None
        if len({array.layout.shape for array in arrays}) < min(2, len(levels)) and not is_padded:
            return None
        return cls(place, node, arrays, [name for name in names if name not in levels], fields)

    async def children(self) -> list[str]:
        return self._others

    async def open(self) -> Pyramid:
        node, fields = await with_inherited(self.tree, self._node), self._fields
        attributes = [array.node.attributes for array in self._arrays]
        layouts = [array.layout for array in self._arrays]
        group = node.attributes
        if is_channel_group(node) and len(layouts[0].shape) == 4 and "pixelResolution" in attributes[0]:
            group = {"axes": list("xyzt"), **group}  # Fiji has split the channels, and kept the time
        placed = await bdv_geometry(self.tree, node, attributes, [layout.shape for layout in layouts], fields)
        geometry = placed or native_geometry(group, attributes, layouts, fields)
        return await build_pyramid(self.tree, node, self._arrays, geometry, fields)
