"""A CellMap ground-truth crop as one label pyramid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from napari_ome_regions.arrays.derived import ClassMask, Composed
from napari_ome_regions.catalog.assemble import path_of
from napari_ome_regions.catalog.drivers.driver import Driver, Place
from napari_ome_regions.catalog.drivers.multiscales import open_multiscale
from napari_ome_regions.catalog.tree import Node, Tree
from napari_ome_regions.errors import MetadataError
from napari_ome_regions.formats import cellmap
from napari_ome_regions.formats.groups import is_image
from napari_ome_regions.geometry.registration import level_for
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import gather


class GroundTruth(Driver):
    def __init__(self, place: Place, node: Node, classes: Sequence[str]) -> None:
        super().__init__(place)
        self._node, self._classes = node, classes

    @classmethod
    async def detect(cls, place: Place) -> Self | None:
        nodes = [await place.node()]
        if place.name == "all" and (above := await place.tree.parent(nodes[0])):
            nodes.insert(0, above)  # only the group above says what its values mean
        for node in nodes:
            classes = cellmap.ground_truth_classes(node.attributes)
            if classes is not None and node.array is None and not is_image(node.attributes):
                return cls(place, node, classes)
        return None

    async def open(self) -> Pyramid:
        return await _open(self.tree, self._node, self._classes, outline=self.place.outline)


async def _member(tree: Tree, group: Node, name: str, *, outline: bool) -> Pyramid | None:
    if (path := tree.inside(group.path, name)) is None:
        return None
    node = await tree.described(path, group.flavour)
    return await open_multiscale(tree, node, outline=outline) if is_image(node.attributes) else None


def _as_ground_truth(tree: Tree, node: Node, member: Pyramid, classes: Sequence[str], *, every_class: bool) -> Pyramid:
    address = tree.store.address.at(node.path)
    legend = cellmap.ground_truth_legend(classes, every_class=every_class)
    return replace(member.as_kind("labels"), kind="crop", legend=legend).opened_as(address.name, address=address)


async def _open(tree: Tree, node: Node, classes: Sequence[str], *, outline: bool) -> Pyramid:
    """Its `all` pyramid, or else its classes composed. An outline has the geometry of whichever answers first."""
    if outline:
        for names in (["all", *classes[:1]], classes[1:]):
            for member in filter(None, await gather(_member(tree, node, name, outline=True) for name in names)):
                return _as_ground_truth(tree, node, member, classes, every_class=False)
    elif merged := await _member(tree, node, "all", outline=False):
        return _as_ground_truth(tree, node, merged, classes, every_class=True)
    found = await gather(_member(tree, node, name, outline=False) for name in classes)
    members = {name: member for name, member in zip(classes, found, strict=True) if member}
    if not members:
        raise MetadataError(f"{tree.store.name(node.path)} is a crop, but none of its classes is stored.")
    first = min(members.values(), key=lambda member: len(member.levels))
    truth = _as_ground_truth(tree, node, first, classes, every_class=False)
    values = {name: value for value, name in truth.legend.names.items()}
    painted = [name for name in sorted(members, key=lambda name: -cellmap.breadth(name, classes)) if name in values]
    occupied = [name for name in painted if not await _is_empty(tree, node, members[name])]

    def compose(level: Level) -> Level:
        masks = []
        for name in occupied:
            member = members[name]
            source = member.levels[level_for([item.grid for item in member.levels], level.grid)]
            unknown = member.legend.unknown
            masks.append(ClassMask(values[name], source.on(level.grid, outside=unknown or 0).voxels, unknown))
        dtype = np.min_scalar_type(max(cellmap.UNKNOWN, *values.values()))
        return level.but(voxels=Composed(masks, level.voxels, dtype, cellmap.UNKNOWN))

    if len({member.grid.axes for member in members.values()}) > 1:
        raise MetadataError(f"The classes of {truth.source} have different axes. Open them one by one.")
    truth = replace(truth, levels=tuple(map(compose, truth.levels))).opened_as(truth.name, format="")
    if absent := [name for name in classes if name not in members]:
        return truth.noting("absent-class", f"These classes are declared, but not stored: {', '.join(absent)}.")
    return truth


async def _is_empty(tree: Tree, group: Node, member: Pyramid) -> bool:
    """Most classes of a crop are absent throughout, and say so."""
    finest = member.levels[0]
    if (path := path_of(finest)) is None:
        return False
    node = await tree.array(path, group.flavour, attributes=True)
    return cellmap.count_of(node.attributes, "absent") == math.prod(finest.shape)
