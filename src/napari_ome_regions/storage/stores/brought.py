"""A zarr-python store that the user brings (Icechunk, obstore, fsspec, memory), as one of our stores.

Importing this imports zarr.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import zlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import zarr
from zarr.abc.store import ByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.abc.store import Store as ZarrStore
from zarr.buffer import cpu
from zarr.storage import MemoryStore, StorePath

from napari_ome_regions.errors import AccessDeniedError, ReadError
from napari_ome_regions.storage.address import Address
from napari_ome_regions.storage.loop import on_own_thread
from napari_ome_regions.storage.stores.brought_kinds import is_icechunk, local_place
from napari_ome_regions.storage.stores.store import MAX_READ_BYTES, Listing, Part, Reply, Store

T = TypeVar("T")

_DENIALS = ("PermissionError", "PermissionDeniedError", "UnauthenticatedError")
"""By name, as two of them are obstore's."""


class BroughtStore(Store):
    slots = 64

    def __init__(self, address: Address, store: ZarrStore) -> None:
        super().__init__(address)
        self.zarr_store = store
        self._local = local_place(store)
        self._is_icechunk = is_icechunk(store)
        self._opening = asyncio.Lock()
        """zarr refuses to open a store twice."""

    def local_address(self, key: str) -> Address | None:
        """Where on a drive the bytes of `key` lie, if that is known."""
        if self._local is None:
            return None
        return self._local.address / key if self._local.is_folder else self._local.address

    async def get(self, key: str, part: Part | None = None, limit: int = MAX_READ_BYTES) -> Reply | None:
        if self._is_icechunk and key.endswith("attributes.json"):
            return None  # it holds no N5, and raises for such keys
        try:
            data = await self._call(self._get_part if part else self._get, key, part)
        except Exception as error:  # each store has error types of its own
            failure = self._failure(key, error)
        else:
            return None if data is None else self._reply(key, data, part, limit)
        raise failure  # out here, so that it does not keep their error as its context

    def _reply(self, key: str, data: bytes, part: Part | None, limit: int) -> Reply:
        if part is None and len(data) > limit:
            raise self.too_large(key, limit)
        if part is None:
            return Reply(data, size=len(data))
        if len(data) > part.length:  # a server that ignores Range has sent the whole file
            return Reply(data[slice(*part.within(len(data)))], size=len(data))
        return Reply(data)

    async def _get(self, key: str, request: ByteRequest | None) -> bytes | None:
        buffer = await self.zarr_store.get(key, cpu.buffer_prototype, request)
        return None if buffer is None else buffer.to_bytes()

    async def _get_part(self, key: str, part: Part) -> bytes | None:
        try:
            if part.start < 0:
                return await self._get(key, SuffixByteRequest(-part.start))
            return await self._get(key, RangeByteRequest(part.start, part.start + part.length))
        except Exception:
            # Some stores refuse a range that reaches past the end of a file.
            start, stop = part.within(await self._size(key))
            if stop - start == part.length:
                raise
            return await self._get(key, RangeByteRequest(start, stop)) if stop > start else b""

    async def _size(self, key: str) -> int:
        try:
            return await self.zarr_store.getsize(key)
        except Exception:  # not every server answers HEAD
            if (data := await self._get(key, None)) is None:
                raise
            return len(data)

    async def list(self, folder: str) -> Listing | None:
        async def names() -> set[str]:
            return {name.rstrip("/") async for name in self.zarr_store.list_dir(folder)}

        found: set[str] = set()
        # Stores on plain web servers claim to list, and then fail or find nothing.
        with contextlib.suppress(Exception):
            found = {name for name in await self._call(names) if name.isprintable()}
        children = {name for name in found if name not in ("", ".", "..") and not {"/", "?"} & set(name)}
        # zarr does not say which are files, and only metadata files need to be known as such.
        files = {name for name in children if name.startswith(".") or name in ("zarr.json", "attributes.json")}
        return Listing(tuple(children - files), tuple(files)) if children else None

    async def _call(self, work: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """fsspec's connections belong to the loop on which they were first used, which is zarr's."""

        async def opened() -> T:
            # Opening a store that may write can create or empty it. Those of groups and arrays are open already.
            if self.zarr_store.read_only:
                async with self._opening:
                    await StorePath.open(self.zarr_store, "")
            return await work(*arguments)

        loop = await _zarr_loop()
        future = asyncio.run_coroutine_threadsafe(opened(), loop)
        try:
            return await asyncio.shield(asyncio.wrap_future(future))
        finally:
            if not loop.is_closed():  # at exit, zarr closes its loop before we stop our reads
                future.cancel()

    def _failure(self, key: str, error: Exception) -> ReadError:
        """Their messages may quote signed URLs or keys, so only the kind of error is passed on."""
        cause, status = type(error).__name__, getattr(error, "status", None)
        is_denied = cause in _DENIALS or status in (401, 403)
        if isinstance(status, int):
            cause += f", status {status}"
        elif isinstance(error, OSError) and isinstance(error.errno, int):
            cause += f", {os.strerror(error.errno)}"
        if is_denied:
            return AccessDeniedError(f"Access denied to {self.name(key)} ({cause}). Check the store's credentials.")
        return ReadError(
            f"Could not read {self.name(key)}: the store failed ({cause}). Read it with zarr to see the full message."
        )


def name_of(store: ZarrStore) -> str:
    """Tells it from other stores in this process. Its own name may hold secrets."""
    return f"{type(store).__name__}-{zlib.crc32(str(id(store)).encode()):08x}"


_zarr_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process, as zarr starts a new one after a fork


class _LoopFinder(MemoryStore):
    """zarr does not publish its loop, but a store can see on which it is called."""

    async def get(self, *arguments: Any, **options: Any) -> Any:
        _zarr_loops[os.getpid()] = asyncio.get_running_loop()
        return await super().get(*arguments, **options)


async def _zarr_loop() -> asyncio.AbstractEventLoop:
    if os.getpid() not in _zarr_loops:
        await on_own_thread(lambda: zarr.open_group(_LoopFinder(), mode="a"))
    return _zarr_loops[os.getpid()]
