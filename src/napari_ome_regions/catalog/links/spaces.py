"""Reading a store's metadata as Neuroglancer does."""

from __future__ import annotations

import contextlib
import posixpath
from dataclasses import replace
from typing import Any

from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.catalog.assemble import first_voxel
from napari_ome_regions.catalog.precomputed.chunks import ScaleChunks
from napari_ome_regions.catalog.tree import Node, Tree
from napari_ome_regions.errors import MetadataError
from napari_ome_regions.formats.fields import Fields
from napari_ome_regions.formats.neuroglancer import sources
from napari_ome_regions.formats.neuroglancer.transforms import Dimension, ModelArray, ModelLevel, SourceSpace
from napari_ome_regions.formats.precomputed.info import PRECOMPUTED, parse_info
from napari_ome_regions.formats.precomputed.scale import INFO
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.address import is_within, join
from napari_ome_regions.storage.chunks.files import FileChunks


def stored_array(voxels: Voxels) -> FileChunks | None:
    """The stored array that the first voxel comes from."""
    touched = next(voxels.touched([range(1)] * len(voxels.shape)), None)
    return touched.source if touched and isinstance(touched.source, FileChunks) else None


def level_paths(pyramid: Pyramid, path: str) -> list[str | None]:
    """Where each level is stored, as seen from the source at `path`."""
    arrays = [stored_array(level.voxels) for level in pyramid.levels]
    folders = [_folder_of(array) if array else None for array in arrays]
    return [None if item is None or not is_within(item, path) else item[len(path) :].strip("/") for item in folders]


def _folder_of(array: FileChunks) -> str:
    return join(array.path, array.scale.folder) if isinstance(array, ScaleChunks) else array.path


async def read_space(tree: Tree, path: str, pyramid: Pyramid) -> SourceSpace:
    """Neuroglancer's view of the group or array at `path`, which holds `pyramid`. Raises if it would refuse that."""
    rank = len(pyramid.axes)
    if pyramid.format == PRECOMPUTED:
        return sources.precomputed_space(parse_info(await tree.document(join(path, INFO)) or {}, Fields()).scales)
    if pyramid.format not in ("zarr2", "zarr3", "n5"):
        raise MetadataError("it does not read this format")
    node = await tree.node(path)
    if pyramid.format == "n5":
        names = [name for name in level_paths(pyramid, path) if name]
        levels = {name: (await tree.node(join(path, name), "n5")).attributes for name in names}
        return sources.n5_space(await inherited_attributes(tree, node), levels, rank)
    if node.array:
        space = sources.zarr_array_space(node.array, node.attributes, pyramid.format, rank)
    else:
        space = sources.ome_space(node.attributes, pyramid.format, rank)
    models = dict(space.levels)
    for name, level in zip(level_paths(pyramid, path), pyramid.levels, strict=True):
        if name is not None and (model := models.get(name)):  # Neuroglancer shows the whole array, where we may cut it
            steps = zip(model.translation, model.scale, first_voxel(level), strict=True)
            models[name] = replace(model, translation=tuple(at + size * index for at, size, index in steps))
    return replace(space, levels=models)


async def read_finest(tree: Tree, path: str, pyramid: Pyramid) -> ModelArray:
    """Level 0 as Neuroglancer reads it or, if version 2.41 refuses the source, as one that shows it would.

    The space then lists no levels.
    """
    with contextlib.suppress(MetadataError):
        space = await read_space(tree, path, pyramid)
        if level := space.levels.get(level_paths(pyramid, path)[0] or ""):
            return ModelArray(space, level)
    if pyramid.affine:
        raise MetadataError("the link and the store both transform it, and it is unclear in which order")
    grid, is_n5 = pyramid.grid, pyramid.format == "n5"
    dimensions = tuple(
        Dimension("c'" if axis.name == "c" else axis.name, abs(size), "m" if axis.kind == "space" and axis.unit else "")
        for axis, size in zip(pyramid.axes, grid.scale, strict=True)
    )
    if is_n5:
        return ModelArray(
            SourceSpace(dimensions, {}, is_reversed=True), sources.level_from_origin([1] * len(grid.axes))
        )
    origin = tuple(at / item.size for at, item in zip(grid.translation, dimensions, strict=True))
    return ModelArray(SourceSpace(dimensions, {}, has_origin=True), ModelLevel((1.0,) * len(origin), origin))


async def inherited_attributes(tree: Tree, node: Node) -> dict[str, Any]:
    """In Neuroglancer, an N5 group or array also has the attributes of the groups above it."""
    attributes, path, root = dict(node.attributes), node.path, await tree.root()
    while path != root and is_within(path, root):
        path = posixpath.dirname(path)
        attributes = {**(await tree.group(path, "n5")).attributes, **attributes}
    return attributes
