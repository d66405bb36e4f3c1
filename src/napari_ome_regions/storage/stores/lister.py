"""Listing a folder on a server, in whichever way that server has."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from napari_ome_regions.errors import ReadError, TooLargeError
from napari_ome_regions.storage.address import join
from napari_ome_regions.storage.cache import Cache
from napari_ome_regions.storage.loop import Shared, gather
from napari_ome_regions.storage.stores.listing import parse_bucket_page, parse_index_page
from napari_ome_regions.storage.stores.store import MAX_LISTED, Listing

if TYPE_CHECKING:
    from napari_ome_regions.storage.stores.http import HttpStore

_PAGE_BYTES = 2**26

_Way = Callable[[str, str], Awaitable[Listing | None]]
"""Takes a folder and a name. Given a name, it may leave out all other entries."""


class Lister:
    def __init__(self, store: HttpStore, *, is_bucket: bool) -> None:
        self._store, self._is_bucket = store, is_bucket
        self._whole_host: _Way = functools.partial(self._list_bucket, "")
        self._way: _Way | None = self._whole_host if is_bucket else None
        self._can_list: bool | None = None
        self._trials: Shared[Listing | None] = Shared()
        self._index_pages: Cache[Listing] = Cache(2**24)

    async def list(self, folder: str, name: str = "") -> Listing | None:
        if self._way:
            return await self._way(folder, name)
        ways = [self._list_first_folder, self._whole_host, self._list_index]

        async def attempt(way: _Way) -> Listing | ReadError | None:
            try:
                return await way(folder, name)
            except ReadError as error:
                return error

        outcomes = await gather(map(attempt, ways))
        for way, outcome in zip(ways, outcomes, strict=True):
            if isinstance(outcome, Listing) and outcome != Listing():
                self._way = way
                return outcome
        # A server that is no bucket may well choke on a bucket's query.
        for outcome in outcomes if self._is_bucket else outcomes[-1:]:
            if isinstance(outcome, ReadError):
                raise outcome
        return None

    async def is_listed(self, key: str, known: str) -> bool:
        """Whether a listing shows the file `key`. The file `known` exists, and serves to find a way to list."""
        if self._can_list is None:
            self._can_list = await self._trials.get(None, lambda: self.list(*posixpath.split(known))) is not None
        folder, name = posixpath.split(key)
        listing = await self.list(folder, name) if self._can_list else None
        return listing is not None and name in listing.files

    async def _list_first_folder(self, folder: str, name: str) -> Listing | None:
        bucket, _, inner = folder.partition("/")
        return await self._list_bucket(bucket, inner, name, azure=".blob." in self._store.address.host)

    async def _list_bucket(self, bucket: str, folder: str, name: str, *, azure: bool = False) -> Listing | None:
        place = self._store.name(join(bucket, folder))
        prefix = folder and folder + "/"
        query = {"restype": "container", "comp": "list"} if azure else {"list-type": "2"}
        query |= {"prefix": prefix + name, "delimiter": "/"}
        if name:  # which comes first among all that start with it
            query["maxresults" if azure else "max-keys"] = "1"
        folders: list[str] = []
        files: list[str] = []
        onward: dict[str, str] = {}
        for _ in range(MAX_LISTED // 100):
            response = await self._store.request(bucket, _PAGE_BYTES, query=query | onward)
            page = parse_bucket_page(response.body, prefix) if response.status == 200 else None
            if page is None and onward:
                raise ReadError(f"The listing of {place} broke off. Try again.")
            if page is None:
                return None
            self._is_bucket = True
            folders += page.listing.folders
            files += page.listing.files
            if page.onward is None or name:
                return Listing(tuple(dict.fromkeys(folders)), tuple(dict.fromkeys(files)))
            if page.onward in ({}, onward):
                raise ReadError(f"The server lists only the first part of {place}. Type a full path.")
            if len(folders) + len(files) > MAX_LISTED:
                break
            onward = page.onward
        raise TooLargeError(f"{place} holds over {MAX_LISTED} entries. Type a full path.")

    async def _list_index(self, folder: str, name: str) -> Listing | None:
        if not name:
            return await self._read_index(folder)
        return self._index_pages.get(folder) or await self._trials.get(folder, lambda: self._read_index(folder))

    async def _read_index(self, folder: str) -> Listing | None:
        response = await self._store.request(folder and folder + "/", _PAGE_BYTES, {"Accept": "text/html"})
        if response.status != 200 or len(response.body) > _PAGE_BYTES:
            return None
        listing = parse_index_page(response.body, str(response.url.with_query(None)))
        self._index_pages.put(folder, listing, len(response.body))
        return listing
