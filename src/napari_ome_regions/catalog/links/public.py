"""The source by which Neuroglancer, in anyone's browser, can read a pyramid."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass, replace
from urllib.parse import quote, urlsplit

from napari_ome_regions.catalog.container import Container
from napari_ome_regions.catalog.links.spaces import (
    inherited_attributes,
    level_paths,
    read_finest,
    read_space,
    stored_array,
)
from napari_ome_regions.catalog.precomputed.chunks import ScaleChunks, ScaleFiles
from napari_ome_regions.catalog.segments import has_merges
from napari_ome_regions.catalog.tree import Tree
from napari_ome_regions.errors import AccessDeniedError, CancelledError, MetadataError, OmeRegionsError
from napari_ome_regions.formats.neuroglancer import sources
from napari_ome_regions.formats.neuroglancer.transforms import ModelArray, ModelLevel, SourceSpace
from napari_ome_regions.formats.precomputed.info import PRECOMPUTED
from napari_ome_regions.geometry.grid import Grid
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import AsKind, Crop, FitToImage, Move, NameAxes, TakeChannel, WithVoxelSize
from napari_ome_regions.storage.address import Address, is_within, join
from napari_ome_regions.storage.loop import Cancel, gather, run
from napari_ome_regions.storage.stores.connection import Connection, connect
from napari_ome_regions.storage.stores.store import Part
from napari_ome_regions.storage.stores.zip import archive_path

_KEEPS_VOXELS = (AsKind, WithVoxelSize, FitToImage, Move, NameAxes, TakeChannel)
_CHANGED = "its voxels are not those on the server"
_FRAGMENTS = "is in the link as Paintera's fragments, without its merges"


@dataclass(frozen=True)
class LinkSource:
    url: str
    array: ModelArray | None
    """Its finest level, or None if no transform can be given for it."""


@dataclass(frozen=True)
class PublicSource:
    stored: Pyramid
    """As the store has it, with all its channels."""
    for_us: LinkSource
    for_neuroglancer: LinkSource | None
    losses: tuple[str, ...]
    """Clauses that follow the layer's name."""


def public_source(pyramid: Pyramid, cancel: Cancel | None) -> PublicSource | str:
    """The source, or a clause that says why there is none."""
    address = pyramid.address
    # A cut without a region only chooses a level.
    steps = [step for step in pyramid.recipe.steps if not isinstance(step, Crop) or step.region.spans]
    if address is None or address.is_local or any(isinstance(step, Crop) for step in steps):
        return "it is local or cut"
    if address.is_brought:
        return "it came from a zarr store without an address"
    if not all(isinstance(step, _KEEPS_VOXELS) for step in steps) or pyramid.levels[0].is_changed:
        return _CHANGED
    if (array := stored_array(pyramid.levels[0].voxels)) is None:
        return "it is not stored as zarr, N5 or precomputed"
    connection, is_merged = array.connection, has_merges(pyramid)
    address = address / "data" if is_merged else address
    bare = replace(connection.address.at(array.path if pyramid.recipe.crop else address.path), query="", login="")
    tree = Tree(connect(bare, replace(connection.access, anonymous=True)), bare.path)
    try:
        stored = Container(tree, bare.path).open(cancel=cancel)
        if isinstance(array, ScaleChunks):  # a scale has no address of its own
            stored = stored.crop(None, array.scale.folder)
        if stored.grid.space_shape != pyramid.grid.space_shape or stored.format != pyramid.format:
            return _CHANGED
        source = run(_source(tree, server_url(tree.connection), stored, array.path), cancel)
        if isinstance(array, ScaleFiles) and (suffix := max(array.suffixes, default="")):
            loss = f"is left out in Neuroglancer, as it does not find chunks that are named {suffix}"
            return replace(source, for_neuroglancer=None, losses=(loss,))
        return replace(source, losses=(*source.losses, _FRAGMENTS)) if is_merged else source
    except CancelledError:
        raise
    except OmeRegionsError as error:
        if connection.address.query or connection.address.login or isinstance(error, AccessDeniedError):
            return "it needs a token or a key, and a link holds none"
        return f"it could not be checked ({error})"


async def _source(tree: Tree, server: str, stored: Pyramid, finest: str) -> PublicSource:
    # Neuroglancer knows pyramids, not crops: it gets the crop's `all`, which stands for the crop in the Container dock.
    path = tree.path
    if stored.kind == "crop" and stored.format and is_within(finest, join(path, "all")):
        path = join(path, "all")
    options = "#dimension_separator=/" if await _has_undeclared_folders(tree, finest, stored) else ""

    def source_at(path: str, array: ModelArray | None) -> LinkSource:
        return LinkSource(_source_url(server, tree.store.address.at(path), stored.format or "zarr") + options, array)

    try:
        for_us = source_at(path, await read_finest(tree, path, stored))
    except MetadataError:
        for_us = source_at(path, None)
    losses = []
    try:
        shared, space, failure = await _readable_part(tree, stored, path, finest)
    except MetadataError as reason:
        return PublicSource(stored, for_us, None, (f"is left out in Neuroglancer, as {reason}",))
    if failure and len(stored.levels) > 1:
        losses.append(f"has only its finest level in Neuroglancer, as {failure}")
    axes = zip(stored.axes, stored.grid.shape, strict=True)
    if stepped := [axis.name for axis, length in axes if axis.kind in ("time", "other") and length > 1]:
        losses.append(f"is in the link without its position along {', '.join(stepped)}")
    if is_mixed_content(server):
        losses.append("is on a server without HTTPS, which browsers do not let Neuroglancer's page read")
    level = level_paths(stored, path)[0] if stored.format == PRECOMPUTED else finest[len(shared) :].strip("/")
    if level is None or level not in space.levels:
        return PublicSource(stored, for_us, None, ("is left out in Neuroglancer, as it would not find its chunks",))
    theirs = source_at(shared, ModelArray(space, space.levels[level]))
    return PublicSource(stored, for_us, theirs, tuple(losses))


async def _readable_part(tree: Tree, stored: Pyramid, path: str, finest: str) -> tuple[str, SourceSpace, str]:
    """The whole pyramid if Neuroglancer reads that rightly, or else the array of its finest level, and why."""
    if not stored.format and stored.kind == "crop":
        raise MetadataError("it cannot compose a ground-truth crop that has no `all`. Share its classes one by one")
    if not stored.format:
        raise MetadataError("it cannot lay several images side by side. Share them one by one")
    if stored.format == PRECOMPUTED:
        return path, await read_space(tree, path, stored), ""
    try:
        return path, await _checked_space(tree, path, stored), ""
    except MetadataError as reason:
        return finest, await _checked_space(tree, finest, replace(stored, levels=stored.levels[:1])), str(reason)


async def _checked_space(tree: Tree, path: str, stored: Pyramid) -> SourceSpace:
    space = await read_space(tree, path, stored)
    if stored.format == "n5" and "" not in space.levels:
        attributes = await inherited_attributes(tree, await tree.node(path))
        if sources.n5_level_factors(attributes) is None and await tree.listing(path) is None:
            raise MetadataError("it would have to list the levels, and the server cannot")
    paths = level_paths(stored, path)
    if paths[0] not in space.levels:
        raise MetadataError("it shows another image of the group")
    if not space.levels.keys() <= set(paths):
        raise MetadataError("it needs every level that is declared")
    flavour = (await tree.node(path)).flavour
    for node in await gather(tree.array(join(path, name), flavour, attributes=False) for name in space.levels):
        sources.check_array(node.array or {}, stored.format)
    finest = _model_grid(stored.grid, space.levels[paths[0] or ""])
    for name, level in zip(paths, stored.levels, strict=True):
        if name is not None and name in space.levels:
            ours, theirs = level.grid.mapped(stored.grid, finest), _model_grid(level.grid, space.levels[name])
            if not _is_near(ours, theirs):
                raise MetadataError(f"it would misplace the level {level.name}")
    return space


def _model_grid(grid: Grid, level: ModelLevel) -> Grid:
    return replace(grid, scale=level.scale, translation=level.translation)


def _is_near(a: Grid, b: Grid) -> bool:
    """Within half a voxel, which is less than a screen pixel wherever Neuroglancer draws that level."""
    return all(
        abs(a.edge(i, index) - b.edge(i, index)) <= 0.501 * abs(a.scale[i])
        for i in a.space.values()
        for index in (0, a.shape[i])
    )


async def _has_undeclared_folders(tree: Tree, path: str, stored: Pyramid) -> bool:
    """We find chunks at `0/0/0` where `.zarray` does not say so. Neuroglancer has to be told."""
    if stored.format != "zarr2" or "dimension_separator" in (await tree.document(join(path, ".zarray")) or {}):
        return False
    return await tree.store.get(join(path, *"0" * len(stored.axes)), Part(0, 1)) is not None


def server_url(connection: Connection) -> str:
    """To Neuroglancer, `s3://` is always AWS. Google's buckets answer other sites' pages only as `gs://`."""
    root = connection.address.at("")
    if root.scheme != "s3":
        return "gs://" if root.host == "storage.googleapis.com" else f"{root.scheme}://{root.host}/"
    from napari_ome_regions.storage.stores.s3 import S3Store

    url = urlsplit(S3Store(root, connection.access).base())
    if url.netloc.endswith(".amazonaws.com") and "us-gov-" not in url.netloc:
        return f"s3://{root.host}/"
    return f"s3+{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}/"


def is_mixed_content(server: str) -> bool:
    """Whether browsers keep an HTTPS page from reading it. They trust this computer itself."""
    url = urlsplit(server)
    if not url.scheme.endswith("http") or url.hostname == "localhost":
        return False
    try:
        return not ipaddress.ip_address(url.hostname or "").is_loopback
    except ValueError:
        return True


def _source_url(server: str, address: Address, driver: str) -> str:
    if (archive := archive_path(address)) is None:
        return f"{driver}://{server}{quote(address.path, errors='replace')}"
    outer, inner = (quote(part, errors="replace") for part in (archive, address.path[len(archive) :].strip("/")))
    driver = "neuroglancer-precomputed" if driver == PRECOMPUTED else driver
    return f"{server}{outer}|zip:{inner and inner + '/'}|{driver}:"
