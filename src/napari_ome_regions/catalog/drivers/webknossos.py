"""A webKnossos dataset, and its layers: folders of mags, named `1`, `2-2-1` and so on."""

from __future__ import annotations

import posixpath
from collections.abc import Collection
from dataclasses import replace
from typing import Self

from napari_ome_regions.catalog.assemble import StoredArray, build_pyramid, layout_of
from napari_ome_regions.catalog.drivers.driver import Driver, Place
from napari_ome_regions.catalog.tree import Node, Tree
from napari_ome_regions.errors import AccessDeniedError
from napari_ome_regions.formats import webknossos
from napari_ome_regions.formats.fields import Attributes, Fields, shown
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.address import join, resolve
from napari_ome_regions.storage.loop import gather


async def _properties(tree: Tree, folder: str) -> Attributes:
    try:
        return await tree.document(join(folder, webknossos.PROPERTIES)) or {}
    except AccessDeniedError:  # as some servers say of what is absent
        return {}


class Dataset(Driver):
    """On a server that cannot list it. Elsewhere it is a plain group."""

    def __init__(self, place: Place, layers: list[str]) -> None:
        super().__init__(place)
        self._layers = layers

    @classmethod
    async def detect(cls, place: Place) -> Self | None:
        if place.inherited or await place.tree.children(await place.node()) is not None:
            return None
        layers = webknossos.layer_names(await _properties(place.tree, place.path))
        return cls(place, layers) if layers else None

    async def children(self) -> list[str]:
        return self._layers


class Layer(Driver):
    def __init__(self, place: Place, node: Node, layer: webknossos.Layer, fields: Fields) -> None:
        super().__init__(place)
        self._node, self._layer, self._fields = node, layer, fields

    @classmethod
    async def detect(cls, place: Place) -> Self | None:
        """A layer without OME metadata. It may have folders of meshes and mappings too."""
        names = await place.tree.children(await place.node()) or []
        return await cls.with_levels(place, [name for name in names if webknossos.are_mags([name])])

    @classmethod
    async def with_levels(cls, place: Place, names: Collection[str]) -> Self | None:
        if not place.path or not webknossos.are_mags(names):
            return None
        folder = posixpath.dirname(place.path)
        fields = Fields(place.tree.store.name(join(folder, webknossos.PROPERTIES)))
        layer = webknossos.parse_layer(await _properties(place.tree, folder), place.name, fields)
        return cls(place, await place.node(), layer, fields) if layer else None

    async def _array(self, mag: webknossos.Mag) -> StoredArray | None:
        """A stated path may be that on the machine of the writer, or lead out of the dataset."""
        folder, path = posixpath.dirname(self._node.path), self._node.path
        stated = mag.path and resolve(folder, mag.path, folder)
        for option in dict.fromkeys(filter(None, (stated, *(join(path, name) for name in mag.names)))):
            node = await self.tree.array(option, self._node.flavour, attributes=False)
            if node.array:
                return StoredArray(posixpath.basename(option), node, await layout_of(self.tree, node, self._fields), {})
        self._fields.note("absent-level", f"The level {shown(mag.names[0])} is declared, but not stored.")
        return None

    async def _mapping_folders(self) -> list[str]:
        """Older datasets do not declare their mappings."""
        listing = await self.tree.listing(self._node.path)
        return [f"{name}/" for name in webknossos.MAPPING_FOLDERS if listing and name in listing.folders]

    async def open(self) -> Pyramid:
        layer, fields = self._layer, self._fields
        found = zip(layer.mags, await gather(map(self._array, layer.mags)), strict=True)
        stored = [(mag, array) for mag, array in found if array]
        if not stored:
            raise fields.error("mags", f"of {shown(self.place.name)} are not stored in its folder.")
        mags, arrays = [mag for mag, _ in stored], [array for _, array in stored]
        layouts = [array.layout for array in arrays]
        if len({(len(layout.shape), layout.dtype) for layout in layouts}) > 1:
            raise fields.error("mags", f"of {shown(self.place.name)} differ in their axes or their data type.")
        geometry = webknossos.layer_geometry(layer, mags, layouts, fields)
        cuts = [webknossos.data_ranges(layer, mag, array.layout, fields) for mag, array in stored]
        if not all(cuts[0]):
            fields.note("empty-box", "`boundingBox` holds no voxel of the arrays, which are shown whole.")
        if layer.is_labels and (names := layer.mappings or await self._mapping_folders()):
            fields.note(
                "webknossos-mappings",
                f"The ids are as stored; no mapping is applied ({shown(names)}). To have the merged ids, let "
                "webKnossos write a layer with one applied.",
            )
        pyramid = await build_pyramid(self.tree, self._node, arrays, geometry, fields, is_marked=layer.is_labels)
        if all(cuts[0]):
            levels = (level.select(cut) for level, cut in zip(pyramid.levels, cuts, strict=True) if all(cut))
            pyramid = replace(pyramid, levels=tuple(levels))
        is_single = dict(zip(pyramid.grid.axes, pyramid.grid.shape, strict=True)).get("c", 1) == 1
        if layer.channel and is_single and not pyramid.is_labels:
            return replace(pyramid, channels=(layer.channel,))
        return pyramid
