"""Choosing the store for an address."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from napari_ome_regions.errors import SourceError
from napari_ome_regions.storage.address import BROUGHT_SCHEME, Address
from napari_ome_regions.storage.stores.access import Access
from napari_ome_regions.storage.stores.local import LocalStore
from napari_ome_regions.storage.stores.store import Store
from napari_ome_regions.storage.stores.zip import ZipStore, archive_path

if TYPE_CHECKING:
    import zarr
    from zarr.abc.store import Store as ZarrStore
    from zarr.storage import StorePath

    from napari_ome_regions.storage.stores.brought import BroughtStore

S = TypeVar("S", bound=Store)
ZarrObject: TypeAlias = "ZarrStore | StorePath | zarr.Group | zarr.Array[Any]"


_open: weakref.WeakValueDictionary[str, Store] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Connection:
    """An open store and the recipe to open it again in another process, which holds no secret."""

    address: Address
    access: Access
    store: Store = field(repr=False)

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        access = self.access
        if self.address.scheme == "s3":
            access = replace(access, endpoint_url=access.endpoint(self.address))
        return connect, (self.address, access, self.store.token)

    def __deepcopy__(self, memo: object) -> Connection:
        return self

    def local_address(self, key: str) -> Address | None:
        """Where `key` lies on a drive, if its address does not say so."""
        return None


@dataclass(frozen=True)
class BroughtConnection(Connection):
    """Only the user's store can open itself elsewhere, so a pickle holds what that store puts into its own."""

    store: BroughtStore = field(repr=False)

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return _connect_brought, (self.address, self.store.zarr_store, self.store.token)

    def local_address(self, key: str) -> Address | None:
        return self.store.local_address(key)


def connect(address: Address, access: Access, token: str | None = None) -> Connection:
    """Open a store, without I/O. All tasks that a worker unpickles share the store that has their `token`."""
    if (store := _open.get(token or "")) is None:
        store = _remember(_make_store(address, access), token)
    return Connection(address, access, store)


def connect_zarr(source: ZarrObject) -> Connection:
    """Open a zarr-python store, group or array, without I/O. The connection's address is that of `source`."""
    from zarr.abc.store import Store as ZarrStore
    from zarr.storage import StorePath

    from napari_ome_regions.storage.stores.brought import name_of
    from napari_ome_regions.storage.stores.brought_kinds import text_address

    place = StorePath(source) if isinstance(source, ZarrStore) else getattr(source, "store_path", source)
    if not isinstance(place, StorePath):
        raise SourceError(
            f"A {type(source).__name__} cannot be opened. Give a path, a URL, or a zarr store, group or array."
        )
    if address := text_address(place.store, is_in_use=place.store is not source):
        return connect(address / place.path, Access())
    return _connect_brought(Address(BROUGHT_SCHEME, name_of(place.store), place.path), place.store)


def _connect_brought(address: Address, zarr_store: ZarrStore, token: str | None = None) -> Connection:
    from napari_ome_regions.storage.stores.brought import BroughtStore

    if not isinstance(store := _open.get(token or ""), BroughtStore):
        store = _remember(BroughtStore(address, zarr_store), token)
    return BroughtConnection(address, Access(), store)


def _remember(store: S, token: str | None) -> S:
    store.token = token or store.token
    _open[store.token] = store
    return store


def _make_store(address: Address, access: Access) -> Store:
    store = _plain_store(address, access)
    archive = archive_path(address)
    return store if archive is None else ZipStore(store, archive)


def _plain_store(address: Address, access: Access) -> Store:
    if address.is_brought:
        raise SourceError(f"{address} lies in a zarr store that has no address. Pass the store itself.")
    if address.is_local:
        return LocalStore(address)
    # aiohttp is imported only for remote sources: it would be a third of the command line's start-up.
    if address.scheme == "s3":
        from napari_ome_regions.storage.stores.s3 import S3Store

        return S3Store(address, access)
    from napari_ome_regions.storage.stores.http import HttpStore

    return HttpStore(address)
