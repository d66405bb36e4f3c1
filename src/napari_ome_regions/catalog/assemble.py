"""What the drivers for zarr and N5 share: from stored arrays and their geometry to a Pyramid."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from napari_ome_regions.arrays.chunked import ChunkedVoxels, stored_voxels
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import SelectedVoxels
from napari_ome_regions.arrays.whole_numbers import WholeNumbers
from napari_ome_regions.catalog.surroundings import paintera_merges
from napari_ome_regions.catalog.tree import Node, Tree
from napari_ome_regions.errors import SourceError
from napari_ome_regions.formats import cellmap, display, groups, multisets, native
from napari_ome_regions.formats.arrays import NeedsZarrError, parse_array
from napari_ome_regions.formats.fields import Attributes, Fields, shown
from napari_ome_regions.formats.geometry import PyramidGeometry
from napari_ome_regions.formats.layout import ArrayLayout, Flavour, MultisetPacking
from napari_ome_regions.formats.ordering import from_finest
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Recipe, Source
from napari_ome_regions.storage.chunks.files import FileChunks
from napari_ome_regions.storage.loop import gather, on_own_thread

_SAMPLE_SIDE = 128


@dataclass(frozen=True)
class StoredArray:
    name: str
    node: Node
    layout: ArrayLayout
    dataset: Attributes


def is_prediction(name: str) -> bool:
    return name.casefold().endswith("_pred")


async def layout_of(tree: Tree, node: Node, into: Fields) -> ArrayLayout:
    fields = Fields(tree.store.name(node.array_key))
    document, flavour = node.array or {}, node.flavour or "zarr3"
    try:
        layout = parse_array(document, flavour, fields)
    except NeedsZarrError as problem:
        layout = await on_own_thread(functools.partial(_parse_with_zarr, document, flavour, fields, problem))
    into.findings += fields.findings
    return layout


def _parse_with_zarr(document: Attributes, flavour: Flavour, fields: Fields, problem: NeedsZarrError) -> ArrayLayout:
    from napari_ome_regions.formats.by_zarr import parse_with_zarr  # zarr is slow to import

    return parse_with_zarr(document, flavour, fields, problem)


async def stored_levels(
    tree: Tree, node: Node, datasets: dict[str, Attributes], fields: Fields, *, attributes: bool
) -> list[StoredArray]:
    """The levels that are stored, from the finest."""
    paths = []
    for name in datasets:
        if (path := tree.inside(node.path, name)) is None:
            raise fields.error("datasets", f"has the path {shown(name)}, which leaves the container.")
        paths.append(path)
    reads = [tree.array(path, node.flavour, attributes=attributes) for path in paths]
    nodes = [await reads[0]] if len(reads) == 1 else await gather(reads)  # a search reads one level of thousands
    arrays: list[StoredArray] = []
    for (name, dataset), item in zip(datasets.items(), nodes, strict=True):
        if item.array is None:
            fields.note("absent-level", f"The level {shown(name)} is declared, but not stored.")
        elif all(item.path != other.node.path for other in arrays):
            arrays.append(StoredArray(name.strip("./") or name, item, await layout_of(tree, item, fields), dataset))
    statements = [{**array.node.attributes, **array.dataset} for array in arrays]
    order = from_finest(statements, [array.layout.shape for array in arrays], fields)
    ordered = [arrays[number] for number in order]
    if order != sorted(order):
        fields.note("level-order", "The levels are not listed from the finest, and were sorted.")
    if len({len(array.layout.shape) for array in ordered}) > 1:
        raise fields.error("datasets", "lists arrays with different numbers of axes.")
    alike = [array for array in ordered if array.layout.dtype == ordered[0].layout.dtype]
    if len(alike) < len(ordered):
        fields.note("level-type", "Levels with another data type than the finest were left out.")
    return alike


async def _under_labels(tree: Tree, path: str) -> bool:
    if "labels" not in path.casefold().split("/"):
        return False
    root = await tree.root()
    return "labels" in path[len(posixpath.dirname(root)) :].casefold().split("/")


def _voxels(tree: Tree, array: StoredArray) -> ChunkedVoxels:
    voxels = stored_voxels(tree.connection, array.node.path, array.layout)
    if isinstance(array.layout.packing, MultisetPacking) and isinstance(voxels.source, FileChunks):
        voxels.source.file_limit = multisets.MAX_BLOCK_BYTES
    return voxels


def _has_whole_numbers(levels: Sequence[Level]) -> bool:
    """Judged by the middle chunk of the finest and of the coarsest level."""
    for level in {levels[0], levels[-1]}:
        edges = [level.voxels.chunk_edges(axis) for axis in range(len(level.shape))]
        middle = [range(along[len(along) // 2 - 1], along[len(along) // 2])[:_SAMPLE_SIDE] for along in edges]
        try:
            level.of_labels("").voxels.read(middle, ReadOptions())
        except SourceError:
            return False
    return True


async def build_pyramid(
    tree: Tree,
    node: Node,
    arrays: Sequence[StoredArray],
    geometry: PyramidGeometry,
    fields: Fields,
    *,
    is_marked: bool = False,
) -> Pyramid:
    """`is_marked` says that a file beside it calls it labels."""
    attributes = node.attributes
    geometry = native.with_saved_rotation(native.with_mib_position(geometry, attributes, fields), attributes, fields)
    address = tree.store.address.at(node.path)
    above = posixpath.dirname(node.path)
    name = tree.name_of(above if "painteraData" in attributes else node.path)
    levels = tuple(
        Level(array.name, level_grid, _voxels(tree, array), name)
        for array, level_grid in zip(arrays, geometry.grids, strict=True)
    )
    legend = cellmap.class_legend(attributes, [array.node.attributes for array in arrays])
    is_marked |= display.has_label_metadata(attributes, fields)
    is_marked |= groups.is_paintera_labels(attributes, arrays[0].node.attributes)
    is_cellmap = legend is not None or "cellmap" in attributes
    if arrays[0].layout.dtype.kind != "f":
        is_labels = is_marked or is_cellmap or (not is_prediction(name) and await _under_labels(tree, node.path))
    else:  # predictions lie among labels too, and have CellMap's attributes
        is_labels = is_marked and await on_own_thread(functools.partial(_has_whole_numbers, levels))
        if not is_labels and (is_marked or is_cellmap):
            fields.note("float-labels", "It is marked as labels, but holds floats, so it is shown as an image.")
    if is_labels:
        levels = tuple(level.of_labels(name) for level in levels)
    if is_labels and "painteraData" in attributes and await paintera_merges(tree, above, node.flavour):
        fields.note("paintera-merges", "The ids are Paintera's fragments. Open the group above to have its merges.")
    grid = geometry.grids[0]
    count = grid.shape[grid.axes.index("c")] if "c" in grid.axes else 1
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


def path_of(level: Level) -> str | None:
    """Where in its store the array of a level lies, if the level is one stored array."""
    voxels = level.voxels
    while isinstance(voxels, SelectedVoxels | WholeNumbers):
        voxels = voxels.base
    return voxels.source.path if isinstance(voxels, ChunkedVoxels) and isinstance(voxels.source, FileChunks) else None


def first_voxel(level: Level) -> tuple[int, ...]:
    """Where in its stored array a level begins: not at 0, if a webKnossos layer was cut to its bounding box."""
    if isinstance(voxels := level.voxels, SelectedVoxels):
        return tuple(int(voxels.picks[axis][0]) for axis in voxels.order)
    return (0,) * len(level.shape)
