"""An OME-NGFF image or labels: a group with `multiscales`."""

from __future__ import annotations

import functools
import posixpath
import re
from typing import Self

from napari_ome_regions.arrays.chunked import stored_voxels
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.catalog.assemble import build_pyramid, layout_of, stored_levels
from napari_ome_regions.catalog.drivers.driver import Driver, Place
from napari_ome_regions.catalog.drivers.webknossos import Layer
from napari_ome_regions.catalog.surroundings import with_inherited
from napari_ome_regions.catalog.tree import Node, Tree
from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.formats import alignment, display, groups, multiscales, native, webknossos
from napari_ome_regions.formats.fields import Attributes, Fields, shown
from napari_ome_regions.formats.systems import Declaration
from napari_ome_regions.formats.transforms import parameter_paths
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.address import is_within, join
from napari_ome_regions.storage.loop import on_own_thread

_LATER_NAME = re.compile(r"multiscale\[([0-9]{1,4})\]")
_MAX_MULTISCALES = 10_000


class Multiscale(Driver):
    def __init__(self, place: Place, node: Node, count: int) -> None:
        super().__init__(place)
        self._node, self._count = node, count

    @classmethod
    async def detect(cls, place: Place) -> Self | None:
        node = await place.node()
        count = len(multiscales.multiscales_of(node.attributes, Fields()))
        return cls(place, node, count) if count and node.array is None else None

    async def children(self) -> list[str]:
        names = [f"multiscale[{number}]" for number in range(1, min(self._count, _MAX_MULTISCALES))]
        if self.place.outline and await self._has_labels():
            names.append("labels")
        return names

    async def _has_labels(self) -> bool:
        node = self._node
        if node.flavour == "n5" or "labels" in node.path[len(self.tree.path) :].split("/"):
            return False
        try:
            return (await self.tree.group(join(node.path, "labels"), node.flavour)).flavour is not None
        except OmeRegionsError:
            return True  # visiting it reports the fault, and leaves the image alone

    async def open(self) -> Pyramid:
        return await open_multiscale(self.tree, self._node, outline=self.place.outline)


class LaterMultiscale(Driver):
    """An entry of `multiscales` after the first. It has the path `multiscale[1]`, and so on, below its group."""

    def __init__(self, place: Place, group: Node, number: int) -> None:
        super().__init__(place)
        self._group, self._number = group, number

    @classmethod
    async def detect(cls, place: Place) -> Self | None:
        if not (match := _LATER_NAME.fullmatch(place.name)):
            return None
        group, number = await place.tree.node(posixpath.dirname(place.path), place.inherited), int(match[1])
        return (
            cls(place, group, number) if number < len(multiscales.multiscales_of(group.attributes, Fields())) else None
        )

    async def open(self) -> Pyramid:
        return await open_multiscale(self.tree, self._group, self._number, outline=self.place.outline)


async def open_multiscale(
    tree: Tree, node: Node, number: int = 0, *, outline: bool = False, array_attributes: bool = True
) -> Pyramid:
    """With `outline`, only as much is read as it takes to know the finest level."""
    fields = Fields(tree.store.name(node.attributes_key))
    multiscale = multiscales.multiscales_of(node.attributes, fields)[number]
    datasets = multiscales.datasets_of(multiscale, fields)
    if not number and (layer := await Layer.with_levels(Place.of(tree, node), datasets)):
        return await layer.open()
    node = await with_inherited(tree, node)
    stated = multiscales.states_geometry(multiscale, fields)
    # In N5 the coarser levels may tell the order of the axes, and for floats whether they are labels.
    finest = multiscales.finest_dataset(datasets) if outline and stated and node.flavour != "n5" else None
    arrays = await stored_levels(tree, node, {finest: datasets[finest]}, fields, attributes=False) if finest else []
    if arrays and arrays[0].layout.dtype.kind == "f" and display.has_label_metadata(node.attributes, fields):
        arrays = []
    arrays = arrays or await stored_levels(
        tree, node, datasets, fields, attributes=not stated or (array_attributes and not outline)
    )
    if not arrays:
        raise fields.error("datasets", f"lists {shown(list(datasets))}, but none of these arrays is stored.")
    layouts = [array.layout for array in arrays]
    if stated:
        own = await _declaration(tree, node.path, multiscale)
        around = await _declarations_around(tree, node) if fields.get(multiscale, "coordinateSystems") else []
        geometry = multiscales.multiscale_geometry(own, around, [array.dataset for array in arrays], layouts, fields)
    else:
        attributes = [{**array.node.attributes, **array.dataset} for array in arrays]
        geometry = native.native_geometry(node.attributes, attributes, layouts, fields)
    if stated or geometry.anchor == "missing":
        multiscales.check_version(node.attributes, multiscale, node.flavour == "zarr3", fields)
        method = "averaged" if webknossos.is_writer(multiscale, datasets) else alignment.stated_method(multiscale)
        geometry = alignment.aligned(geometry, [array.dataset for array in arrays], method, fields)
    if (
        stated
        and not geometry.affine
        and node.flavour != "n5"
        and all(axis.unit for axis in geometry.axes if axis.kind == "space")
    ):
        for array, grid in zip(arrays, geometry.grids, strict=True):
            native.check_agreement(grid, array.node.attributes, Fields(tree.store.name(array.node.attributes_key)))
    pyramid = await build_pyramid(tree, node, arrays, geometry, fields)
    if not number:
        return pyramid
    name = f"multiscale[{number}]"
    address = tree.store.address.at(join(node.path, name))
    return pyramid.opened_as(fields.text(multiscale, "name") or name, address=address)


async def _declaration(tree: Tree, path: str, content: Attributes) -> Declaration:
    parameters = {}
    for name in dict.fromkeys(parameter_paths(content)):
        node = await tree.node(inner) if (inner := tree.inside(path, name)) else None
        if node and node.array:
            stored = stored_voxels(tree.connection, node.path, await layout_of(tree, node, Fields()))
            if stored.nbytes <= 1024:
                result = await on_own_thread(functools.partial(stored.read_result, stored.whole, ReadOptions()))
                if not result.nothing_stored:
                    parameters[name] = result.block.tolist()
    return Declaration(path, content, parameters)


async def _declarations_around(tree: Tree, node: Node) -> list[Declaration]:
    """The scenes above a group and, for labels, their image."""
    root = await tree.root()
    around = []
    above = await tree.parent(node)
    while above and is_within(above.path, root):
        content = groups.scene_of(above.attributes) or next(
            iter(multiscales.multiscales_of(above.attributes, Fields())), None
        )
        if content:
            around.append(await _declaration(tree, above.path, content))
        above = await tree.parent(above)
    return around
