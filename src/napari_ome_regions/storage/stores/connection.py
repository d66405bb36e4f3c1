"""Choosing the store for an address."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field, replace

from napari_ome_regions.storage.address import Address
from napari_ome_regions.storage.stores.access import Access
from napari_ome_regions.storage.stores.local import LocalStore
from napari_ome_regions.storage.stores.store import Store
from napari_ome_regions.storage.stores.zip import ZipStore, archive_path

_open: weakref.WeakValueDictionary[str, Store] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Connection:
    """An open store and the recipe to open it again in another process, which holds no secret."""

    address: Address
    access: Access
    store: Store = field(repr=False)

    def __reduce__(self) -> tuple[object, tuple[Address, Access, str]]:
        access = self.access
        if self.address.scheme == "s3":
            access = replace(access, endpoint_url=access.endpoint())
        return connect, (self.address, access, self.store.token)


def connect(address: Address, access: Access, token: str | None = None) -> Connection:
    """Open a store, without I/O. All tasks that a worker unpickles share the store that has their `token`."""
    if (store := _open.get(token or "")) is None:
        store = _make_store(address, access)
        store.token = token or store.token
        _open[store.token] = store
    return Connection(address, access, store)


def _make_store(address: Address, access: Access) -> Store:
    store = _plain_store(address, access)
    archive = archive_path(address)
    return store if archive is None else ZipStore(store, archive)


def _plain_store(address: Address, access: Access) -> Store:
    if address.is_local:
        return LocalStore(address)
    # aiohttp is imported only for remote sources: it would be a third of the command line's start-up.
    if address.scheme == "s3":
        from napari_ome_regions.storage.stores.s3 import S3Store

        return S3Store(address, access)
    from napari_ome_regions.storage.stores.http import HttpStore

    return HttpStore(address)
