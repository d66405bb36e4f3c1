"""From the metadata of a group or an array to a Pyramid."""

from __future__ import annotations

import functools
import math
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from napari_ome_regions.arrays.chunked import ChunkedVoxels, stored_voxels
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.catalog.tree import Node, Tree
from napari_ome_regions.formats import cellmap, display, groups, multiscales, native
from napari_ome_regions.formats.arrays import parse_array
from napari_ome_regions.formats.fields import Attributes, Fields, shown
from napari_ome_regions.formats.geometry import PyramidGeometry
from napari_ome_regions.formats.layout import ArrayLayout
from napari_ome_regions.formats.systems import Declaration
from napari_ome_regions.formats.transforms import parameter_paths
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Recipe, Source
from napari_ome_regions.storage.address import is_within, join
from napari_ome_regions.storage.loop import gather, on_own_thread

LEVEL_NAME = re.compile(r"s[0-9]+")
EXTRA_MULTISCALE = re.compile(r"multiscale\[([0-9]{1,4})\]")
"""The path, below its group, of a `multiscales` entry after the first."""


@dataclass(frozen=True)
class _Array:
    name: str
    node: Node
    layout: ArrayLayout
    dataset: Attributes


def is_prediction(name: str) -> bool:
    return name.casefold().endswith("_pred")


def _layout(tree: Tree, node: Node, into: Fields) -> ArrayLayout:
    fields = Fields(tree.store.name(node.array_key))
    layout = parse_array(node.array or {}, node.flavour or "zarr3", fields)
    into.findings += fields.findings
    return layout


async def from_multiscale(
    tree: Tree, node: Node, number: int = 0, *, outline: bool = False, array_attributes: bool = True
) -> Pyramid:
    """With `outline`, only as much is read as it takes to know the finest level."""
    fields = Fields(tree.store.name(node.attributes_key))
    multiscale = multiscales.multiscales_of(node.attributes, fields)[number]
    datasets = multiscales.datasets_of(multiscale, fields)
    stated = multiscales.states_geometry(multiscale, fields)
    finest = multiscales.finest_dataset(datasets) if outline else None
    arrays = await _arrays(tree, node, {finest: datasets[finest]}, fields, attributes=False) if finest else []
    arrays = arrays or await _arrays(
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
    if (
        stated
        and not geometry.affine
        and node.flavour != "n5"
        and all(axis.unit for axis in geometry.axes if axis.kind == "space")
    ):
        for array, grid in zip(arrays, geometry.grids, strict=True):
            native.check_agreement(grid, array.node.attributes, Fields(tree.store.name(array.node.attributes_key)))
    pyramid = await _pyramid(tree, node, arrays, geometry, fields)
    if not number:
        return pyramid
    name = f"multiscale[{number}]"
    address = tree.store.address.at(join(node.path, name))
    return pyramid.opened_as(fields.text(multiscale, "name") or name, address=address)


async def from_array(tree: Tree, node: Node) -> Pyramid:
    fields = Fields(tree.store.name(node.attributes_key))
    array = _Array("s0", node, _layout(tree, node, fields), {})
    return await _pyramid(
        tree, node, [array], native.native_geometry({}, [node.attributes], [array.layout], fields), fields
    )


async def from_levels(tree: Tree, node: Node, names: Sequence[str]) -> Pyramid | None:
    """A group of `s0`, `s1`, ... without `multiscales`, or None if those are not ever smaller arrays."""
    names = [name for name in names if LEVEL_NAME.fullmatch(name)]
    if not 0 < len(names) <= multiscales.MAX_LEVELS:
        return None
    first = await tree.node(join(node.path, names[0]), node.flavour)
    if first.array is None:
        return None
    node = replace(node, flavour=first.flavour)
    fields = Fields(tree.store.name(node.attributes_key))
    arrays = await _arrays(tree, node, {name: {} for name in names}, fields, attributes=True)
    if len({array.layout.shape for array in arrays}) < min(2, len(names)):
        return None
    attributes, layouts = [array.node.attributes for array in arrays], [array.layout for array in arrays]
    return await _pyramid(
        tree, node, arrays, native.native_geometry(node.attributes, attributes, layouts, fields), fields
    )


async def _arrays(
    tree: Tree, node: Node, datasets: dict[str, Attributes], fields: Fields, *, attributes: bool
) -> list[_Array]:
    """The levels that are stored, from the finest."""
    paths = []
    for name in datasets:
        if (path := tree.inside(node.path, name)) is None:
            raise fields.error("datasets", f"has the path {shown(name)}, which leaves the container.")
        paths.append(path)
    nodes = await gather(tree.array(path, node.flavour, attributes=attributes) for path in paths)
    arrays: list[_Array] = []
    for (name, dataset), item in zip(datasets.items(), nodes, strict=True):
        if item.array is None:
            fields.note("absent-level", f"The level {shown(name)} is declared, but not stored.")
        elif all(item.path != other.node.path for other in arrays):
            arrays.append(_Array(name.strip("./") or name, item, _layout(tree, item, fields), dataset))
    ordered = sorted(arrays, key=lambda array: -math.prod(array.layout.shape))
    if [array.name for array in ordered] != [array.name for array in arrays]:
        fields.note("level-order", "The levels are not listed from the finest, and were sorted.")
    if len({len(array.layout.shape) for array in ordered}) > 1:
        raise fields.error("datasets", "lists arrays with different numbers of axes.")
    alike = [array for array in ordered if array.layout.dtype == ordered[0].layout.dtype]
    if len(alike) < len(ordered):
        fields.note("level-type", "Levels with another data type than the finest were left out.")
    return alike


async def _declaration(tree: Tree, path: str, content: Attributes) -> Declaration:
    parameters = {}
    for name in dict.fromkeys(parameter_paths(content)):
        node = await tree.node(inner) if (inner := tree.inside(path, name)) else None
        if node and node.array:
            stored = stored_voxels(tree.connection, node.path, _layout(tree, node, Fields()))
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


async def _under_labels(tree: Tree, path: str) -> bool:
    if "labels" not in path.casefold().split("/"):
        return False
    root = await tree.root()
    return "labels" in path[len(posixpath.dirname(root)) :].casefold().split("/")


async def _pyramid(
    tree: Tree, node: Node, arrays: Sequence[_Array], geometry: PyramidGeometry, fields: Fields
) -> Pyramid:
    attributes = node.attributes
    geometry = native.with_saved_rotation(native.with_mib_position(geometry, attributes, fields), attributes, fields)
    address = tree.store.address.at(node.path)
    name = tree.name_of(node.path)
    legend = cellmap.class_legend(attributes, arrays[0].node.attributes)
    marked = legend is not None or "cellmap" in attributes or display.has_label_metadata(attributes, fields)
    is_labels = marked or (not is_prediction(name) and await _under_labels(tree, node.path))
    if is_labels and arrays[0].layout.dtype.kind == "f":
        if marked:
            fields.note("float-labels", "It is marked as labels, but holds floats, so it is shown as an image.")
        is_labels = False
    grid = geometry.grids[0]
    count = grid.shape[grid.axes.index("c")] if "c" in grid.axes else 1
    levels = tuple(
        Level(
            array.name,
            level_grid,
            stored_voxels(tree.connection, array.node.path, array.layout),
            None if is_labels else name,
        )
        for array, level_grid in zip(arrays, geometry.grids, strict=True)
    )
    return Pyramid(
        name=name,
        kind="labels" if is_labels else "image",
        axes=geometry.axes,
        levels=levels,
        recipe=Recipe(Source(address, arrays[0].layout.flavour, tree.dataset_name(node.path), geometry.anchor)),
        conventions=geometry.conventions,
        channels=() if is_labels else display.parse_channels(attributes, count, fields),
        legend=legend or display.parse_legend(attributes, fields),
        findings=tuple(fields.findings),
        affine=geometry.affine,
    )


def single_level(pyramid: Pyramid, path: str) -> Pyramid | None:
    """The level of `pyramid` that is stored at `path`, as a pyramid of its own."""
    for level in pyramid.levels:
        if isinstance(level.voxels, ChunkedVoxels) and level.voxels.source.address.path == path and pyramid.address:
            alone = replace(pyramid, levels=(level,))
            return alone.opened_as(f"{pyramid.name} {level.name}", address=pyramid.address.at(path))
    return None
