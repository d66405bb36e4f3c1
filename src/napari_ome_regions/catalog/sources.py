"""From whatever a user drops or pastes to a container."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from napari_ome_regions.catalog.container import Container
from napari_ome_regions.catalog.discovery import Entry
from napari_ome_regions.catalog.tree import CONTAINER_SUFFIX, DOCUMENTS, Tree
from napari_ome_regions.errors import (
    AccessDeniedError,
    ReadError,
    SourceError,
)
from napari_ome_regions.formats import links
from napari_ome_regions.storage.address import Address, join, parse_address, unwrap
from napari_ome_regions.storage.loop import Cancel, run
from napari_ome_regions.storage.stores.access import Access
from napari_ome_regions.storage.stores.connection import connect

Source = str | os.PathLike[str] | Address
Options = Mapping[str, Any] | None


def address_of(source: Source) -> Address:
    """The place that a path, URL, dataset page or Neuroglancer source stands for. Does no network I/O."""
    if isinstance(source, str) and ("://" in source or not os.path.exists(source)):
        source = links.plain_address(unwrap(source))
    address = source if isinstance(source, Address) else parse_address(source)
    return address.parent if address.name in (*DOCUMENTS, ".zmetadata") else address


def locate(source: Source, storage_options: Options, cancel: Cancel | None) -> Container:
    """The container at an address."""
    address = address_of(source)
    connection = connect(address, Access.from_options(storage_options))
    tree = run(_locate(Tree(connection, address.path)), cancel)
    return Container(tree, tree.path)


async def _locate(tree: Tree) -> Tree:
    """Check that something is there, and step from a dataset's prefix into its container, zarr before N5."""
    address = tree.store.address.at(tree.path)
    denied = None
    try:
        node = await tree.node(tree.path)
        if node.flavour or address.name.startswith("multiscale["):
            return tree
    except AccessDeniedError as error:  # also what a bucket that may not be listed says of a bare prefix
        denied = error
    listing = await tree.listing(tree.path)
    names = [f"{address.name}.zarr", f"{address.name}.n5"]
    others = (
        [name for name in listing.folders if CONTAINER_SUFFIX.search(name) and name not in names] if listing else []
    )
    for name in [] if others or CONTAINER_SUFFIX.search(address.name) else names:
        inner = Tree(tree.connection, join(tree.path, name))
        try:
            if name in listing.folders if listing else (await inner.node(inner.path)).flavour:
                return inner
        except AccessDeniedError:
            continue
    if denied and not (listing and listing.folders):
        raise denied
    if listing and listing.folders:
        return tree
    if listing is None:
        raise SourceError(
            f"Nothing was found at {address}: it has no zarr or N5 metadata, and the server cannot list it. "
            "Type the full path of a pyramid."
        )
    if listing.files or (address.is_local and os.path.exists(str(address))):
        raise SourceError(f"{address} is not zarr or N5: it has no zarr.json, .zattrs, .zgroup or attributes.json.")
    raise SourceError(f"{address} does not exist. Check the path.")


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
    choices = own[:1] or [entry for entry in entries if entry.role == "images"] or entries
    return tuple(choices), rest | ({entry.path for entry in entries} - {entry.path for entry in choices})
