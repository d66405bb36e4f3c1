"""What can be told about a zarr-python store from its class. Importing this imports zarr."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from zarr.abc.store import Store as ZarrStore
from zarr.storage import FsspecStore, LocalStore, ObjectStore, ZipStore

from napari_ome_regions.storage.address import Address, parse_address
from napari_ome_regions.storage.stores.zip import archive_path


@dataclass(frozen=True)
class LocalPlace:
    address: Address
    is_folder: bool
    """Whether the store's keys are paths below it."""


def text_address(store: ZarrStore, *, is_in_use: bool) -> Address | None:
    """The address of a store that our own stores read just as well. Subclasses may read in ways of their own."""
    if type(store) is LocalStore:
        return parse_address(store.root)
    # An archive that is being written has no directory yet.
    if type(store) is ZipStore and (store.read_only or not is_in_use) and (place := local_place(store)):
        return place.address if archive_path(place.address) else None
    return None


def local_place(store: ZarrStore) -> LocalPlace | None:
    for layer in _layers(store):
        if isinstance(layer, LocalStore):
            return LocalPlace(parse_address(layer.root), is_folder=True)
        if isinstance(layer, ZipStore) and layer.path:
            return LocalPlace(parse_address(layer.path), is_folder=False)
        if isinstance(layer, ObjectStore):
            import obstore.store

            if isinstance(layer.store, obstore.store.LocalStore):
                return LocalPlace(parse_address(Path(layer.store.prefix or "/")), is_folder=True)
        if isinstance(layer, FsspecStore) and (folder := _fsspec_folder(layer.fs, layer.path)):
            return LocalPlace(parse_address(Path(folder)), is_folder=True)
    return None


def _fsspec_folder(system: object, path: str) -> str | None:
    from fsspec.implementations.dirfs import DirFileSystem
    from fsspec.implementations.local import LocalFileSystem

    if isinstance(system, LocalFileSystem):
        return path or "/"
    if isinstance(system, DirFileSystem):
        return _fsspec_folder(system.fs, f"{system.path}/{path}")
    # The wrapper that makes a file system async, and those that cache.
    inner = vars(system).get("sync_fs") or vars(system).get("fs")
    return None if inner is None else _fsspec_folder(inner, path)


def is_icechunk(store: ZarrStore) -> bool:
    return any(type(layer).__module__.partition(".")[0] == "icechunk" for layer in _layers(store))


def _layers(store: ZarrStore) -> Iterator[ZarrStore]:
    """A store and those that it wraps, whatever it calls them."""
    yield store
    for value in vars(store).values():
        if isinstance(value, ZarrStore) and value is not store:
            yield from _layers(value)
