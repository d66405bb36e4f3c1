"""A CellMap ground-truth crop as one label pyramid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_ome_regions.arrays.chunked import ChunkedVoxels
from napari_ome_regions.arrays.derived import ClassMask, Composed
from napari_ome_regions.catalog.assemble import from_multiscale
from napari_ome_regions.catalog.tree import Node, Tree
from napari_ome_regions.errors import MetadataError
from napari_ome_regions.formats import cellmap
from napari_ome_regions.formats.groups import is_image
from napari_ome_regions.geometry.registration import level_for
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import gather


async def _member(tree: Tree, crop: Node, name: str, *, outline: bool) -> Pyramid | None:
    if (path := tree.inside(crop.path, name)) is None:
        return None
    node = await tree.described(path, crop.flavour)
    return await from_multiscale(tree, node, outline=outline) if is_image(node.attributes) else None


def _as_ground_truth(tree: Tree, node: Node, member: Pyramid, classes: Sequence[str], *, every_class: bool) -> Pyramid:
    address = tree.store.address.at(node.path)
    legend = cellmap.ground_truth_legend(classes, every_class=every_class)
    return replace(member.as_kind("labels"), kind="crop", legend=legend).opened_as(address.name, address=address)


async def from_ground_truth(tree: Tree, node: Node, classes: Sequence[str], *, outline: bool = False) -> Pyramid:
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
    crop = _as_ground_truth(tree, node, first, classes, every_class=False)
    values = {name: value for value, name in crop.legend.names.items()}
    painted = [name for name in sorted(members, key=lambda name: -cellmap.breadth(name, classes)) if name in values]
    occupied = [name for name in painted if not await _is_empty(tree, node, members[name])]

    def compose(level: Level) -> Level:
        masks = []
        for name in occupied:
            member = members[name]
            source = member.levels[level_for([item.grid for item in member.levels], level.grid)]
            masks.append(ClassMask(values[name], source.on(level.grid).voxels, member.legend.unknown))
        dtype = np.min_scalar_type(max(cellmap.UNKNOWN, *values.values()))
        return level.but(voxels=Composed(masks, level.voxels, dtype, cellmap.UNKNOWN))

    if len({member.grid.axes for member in members.values()}) > 1:
        raise MetadataError(f"The classes of {crop.source} have different axes. Open them one by one.")
    crop = replace(crop, levels=tuple(map(compose, crop.levels))).opened_as(crop.name, format="")
    if absent := [name for name in classes if name not in members]:
        return crop.noting("absent-class", f"These classes are declared, but not stored: {', '.join(absent)}.")
    return crop


async def _is_empty(tree: Tree, crop: Node, member: Pyramid) -> bool:
    """Most classes of a crop are absent throughout, and say so."""
    finest = member.levels[0].voxels
    if not isinstance(finest, ChunkedVoxels):
        return False
    node = await tree.array(finest.source.address.path, crop.flavour, attributes=True)
    return cellmap.count_of(node.attributes, "absent") == math.prod(finest.shape)
