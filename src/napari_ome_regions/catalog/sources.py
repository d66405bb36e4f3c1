"""From whatever a user drops or pastes to a container."""

from __future__ import annotations

import asyncio
import os
import posixpath
from collections.abc import Mapping
from typing import Any, TypeAlias

from napari_ome_regions.catalog.container import Container
from napari_ome_regions.catalog.detection import detect_marked
from napari_ome_regions.catalog.discovery import Entry
from napari_ome_regions.catalog.drivers.driver import FileDriver, Place
from napari_ome_regions.catalog.drivers.known import file_suffixes, format_names, marking_documents
from napari_ome_regions.catalog.tree import CONSOLIDATED, CONTAINER_SUFFIX, DOCUMENTS, Tree
from napari_ome_regions.errors import (
    AccessDeniedError,
    ReadError,
    SourceError,
)
from napari_ome_regions.formats import links
from napari_ome_regions.formats.unsupported import unsupported
from napari_ome_regions.storage.address import Address, join, parse_address, unwrap
from napari_ome_regions.storage.loop import Cancel, run
from napari_ome_regions.storage.stores.access import Access
from napari_ome_regions.storage.stores.connection import ZarrObject, connect, connect_zarr
from napari_ome_regions.storage.stores.store import Listing

Source: TypeAlias = "str | os.PathLike[str] | Address | ZarrObject"
Options = Mapping[str, Any] | None

_IMAGE_FILES = ("tiff", "picture", "sections", "mrc", "hdf5")


def address_of(source: Source) -> Address:
    """The place that a path, URL, dataset page or Neuroglancer source stands for. Does no network I/O."""
    if not isinstance(source, str | os.PathLike | Address):
        return connect_zarr(source).address
    if isinstance(source, str) and ("://" in source or not os.path.exists(source)):
        source = links.plain_address(unwrap(source))
    address = source if isinstance(source, Address) else parse_address(source)
    return address.parent if address.name in (*DOCUMENTS, CONSOLIDATED) else address


def locate(source: Source, storage_options: Options, cancel: Cancel | None) -> Container:
    """The container at an address, or in a zarr-python store, group or array."""
    if isinstance(source, str | os.PathLike | Address):
        connection = connect(address_of(source), Access.from_options(storage_options))
    elif storage_options:
        raise SourceError("A zarr store has options of its own. Give them to it, and leave out storage_options.")
    else:
        connection = connect_zarr(source)
    tree = run(_locate(Tree(connection, connection.address.path)), cancel)
    return Container(tree, tree.path)


async def _locate(tree: Tree) -> Tree:
    """Check that something is there, and step from a dataset's prefix into its container."""
    address, place = tree.store.address.at(tree.path), Place(tree, tree.path)
    denied = None
    try:
        driver = await detect_marked(place)
        if isinstance(driver, FileDriver):
            return Tree(tree.connection, tree.path, file=driver.file.path)
        if not driver and (message := unsupported([str(address)])) and await _is_file(tree):
            raise SourceError(message)
        if driver or (await place.node()).flavour:
            return tree
    except AccessDeniedError as error:  # also what a bucket that may not be listed says of a bare prefix
        denied = error
    listing = await tree.listing(tree.path)
    if place.name in marking_documents() and not (listing and (listing.folders or listing.files)):
        return await _locate(Tree(tree.connection, address.parent.path))
    if inner := await _container_inside(tree, listing):
        return inner
    if listing and (listing.folders or any(name.lower().endswith(file_suffixes()) for name in listing.files)):
        return tree
    if denied:
        raise denied
    if listing and (message := unsupported(listing.files)):
        raise SourceError(f"{address} holds nothing that can be opened: {message}")
    if listing is None:
        raise SourceError(
            f"Nothing was found at {address}: it has no metadata of a known format, and the server cannot list it. "
            "Type the full path of a pyramid. Folders of sections are read only from a drive."
        )
    if listing.files or (address.is_local and await asyncio.to_thread(os.path.exists, str(address))):
        *others, last = format_names()
        formats = f"{', '.join(others)} or {last}"
        raise SourceError(f"{address} is not {formats}: it has none of {', '.join(marking_documents())}.")
    raise SourceError(f"{address} does not exist. Check the path.")


async def _is_file(tree: Tree) -> bool:
    """Converters often name a zarr group after the file that it came from."""
    beside = await tree.listing(posixpath.dirname(tree.path))
    return posixpath.basename(tree.path) in beside.files if beside else not (await tree.node(tree.path)).flavour


async def _container_inside(tree: Tree, listing: Listing | None) -> Tree | None:
    """The container that is named after a dataset's folder, zarr before N5, unless there are others beside it."""
    dataset = tree.store.address.at(tree.path).name
    names = [f"{dataset}.zarr", f"{dataset}.n5"]
    others = [name for name in listing.folders if name not in names] if listing else []
    if any(CONTAINER_SUFFIX.search(name) for name in (dataset, *others)):
        return None
    for name in names:
        inner = Tree(tree.connection, join(tree.path, name))
        try:
            if name in listing.folders if listing else (await inner.node(inner.path)).flavour:
                return inner
        except AccessDeniedError:
            continue
    return None


def candidates(container: Container, cancel: Cancel | None) -> tuple[tuple[Entry, ...], set[str]]:
    """What one might mean by a container, and the places in it that may hold more."""
    quick = container.images(cancel)
    entries, rest = quick.entries, {*quick.skipped, *(finding.code for finding in quick.findings)}
    # An image that could not be fetched may be the one that was meant.
    if failure := next((error for error in quick.errors if type(error) is ReadError), None):
        raise failure
    if not entries:
        entries, rest = container.find(cancel=cancel), {finding.code for finding in container.findings}
    if not entries:
        stopped = "".join(f" {finding.message}" for finding in container.findings)
        raise SourceError(f"{container.source} holds no pyramid or image array.{stopped}")
    own = [entry for entry in entries if not entry.path or entry.path.startswith("multiscale[")]
    images = [entry for entry in entries if entry.role == "images"] or list(entries)
    # A TIFF beside a container is most often what it was made from, or an export of it.
    in_containers = [entry for entry in images if entry.outline.format not in _IMAGE_FILES]
    choices = own[:1] or in_containers or images
    return tuple(choices), rest | ({entry.path for entry in entries} - {entry.path for entry in choices})
