"""Fetching the meshes that are stored beside a segmentation."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from typing import Any

from napari_ome_regions.catalog.precomputed.files import read_document, read_file
from napari_ome_regions.errors import CorruptDataError, TooLargeError
from napari_ome_regions.formats.fields import MAX_DOCUMENT_BYTES, Fields, parse_document, shown
from napari_ome_regions.formats.precomputed.meshes import (
    Detail,
    DracoMeshes,
    Triangles,
    decode_legacy,
    legacy_fragment_names,
    parse_manifest,
    parse_mesh_info,
)
from napari_ome_regions.formats.precomputed.scale import INFO
from napari_ome_regions.storage.address import join, resolve
from napari_ome_regions.storage.chunks.minishards import Shards
from napari_ome_regions.storage.loop import map_bounded
from napari_ome_regions.storage.stores.store import Part, Store

_FRAGMENTS_AT_ONCE = 32
_LEGACY_BYTES = 18
"""For each triangle: its own twelve, and half a vertex."""


@dataclass(frozen=True)
class StoredDetail:
    """One object at one level of detail."""

    number: int
    nbytes: int
    fetch: Callable[[], Coroutine[Any, Any, Iterator[Triangles]]]
    """Its fragments are decoded as they are taken, which is for another thread than the I/O loop."""


class MeshFolder:
    """No object may have more than `most_triangles`."""

    def __init__(self, store: Store, folder: str, draco: DracoMeshes | None, most_triangles: int) -> None:
        self._store, self._folder, self._draco, self._most = store, folder, draco, most_triangles
        self._shards = Shards(store, folder, draco.sharding) if draco and draco.sharding else None

    @classmethod
    async def open(cls, store: Store, folder: str, most_triangles: int) -> MeshFolder:
        reply = await store.get(key := join(folder, INFO), limit=MAX_DOCUMENT_BYTES)
        document = reply and parse_document(reply.data, store.name(key))
        return cls(store, folder, parse_mesh_info(document, Fields(store.name(key))), most_triangles)

    async def details(self, value: int) -> list[StoredDetail]:
        """From the finest. Empty if the id has no mesh."""
        if self._draco is None:
            return await self._legacy(value)
        file, manifest, end, version = join(self._folder, str(value)), None, None, None
        if self._shards and (sharding := self._draco.sharding):
            minishard = await self._shards.minishard(*sharding.locate(value), fresh=True)
            if part := minishard.find(value):
                file, end, version = minishard.file, part.start, minishard.version
                data = await self._read(file, part, version, MAX_DOCUMENT_BYTES)
                with self._decoding(file):
                    manifest = await asyncio.to_thread(sharding.unpack, data, MAX_DOCUMENT_BYTES)
        else:
            manifest = await read_file(self._store, f"{file}.index", MAX_DOCUMENT_BYTES)
        if manifest is None:
            return []
        with self._decoding(file if self._shards else f"{file}.index"):
            details = await asyncio.to_thread(parse_manifest, manifest)
            # In a shard, the fragments lie just before their manifest.
            if (start := 0 if end is None else end - sum(detail.nbytes for detail in details)) < 0:
                raise ValueError("a mesh would start before the file does")
        fetch = functools.partial(self._fetch_draco, self._draco, file, start, version)
        return [StoredDetail(item.number, item.nbytes, functools.partial(fetch, item)) for item in details]

    async def _fetch_draco(
        self, draco: DracoMeshes, file: str, start: int, version: str | None, detail: Detail
    ) -> Iterator[Triangles]:
        part = Part(start + detail.start, detail.nbytes)
        data = memoryview(await self._read(file, part, version, _LEGACY_BYTES * self._most))

        def decode() -> Iterator[Triangles]:
            count = 0
            for number, (low, high) in enumerate(itertools.pairwise([0, *itertools.accumulate(detail.sizes)])):
                if high > low:
                    with self._decoding(file):
                        fragment = draco.decode(data[low:high], detail, number)
                    if (count := count + len(fragment.faces)) > self._most:
                        raise self._too_large(file)
                    yield fragment

        return decode()

    async def _read(self, file: str, part: Part, version: str | None, limit: int) -> bytes:
        if part.length > limit:
            raise self._too_large(file)
        reply = await self._store.get(file, part)
        if reply is None and not self._shards and (whole := await read_file(self._store, file, limit)):
            data = whole[part.start : sum(part)]
        else:
            data = reply.data if reply else b""
        with self._decoding(file):
            if reply and version and reply.version not in (None, version):
                raise ValueError("it changed while it was read")
            if len(data) < part.length:
                raise ValueError("it is missing or cut short")
        return data

    async def _legacy(self, value: int) -> list[StoredDetail]:
        key = join(self._folder, f"{value}:0")
        if (manifest := await read_document(self._store, key)) is None:
            return []
        fields, files = Fields(self._store.name(key)), []
        for name in legacy_fragment_names(manifest, fields):
            if (file := resolve(self._folder, name, self._folder)) is None:
                raise fields.error("fragments", f"names {shown(name)}, which is outside the folder of meshes.")
            files.append(file)
        return [StoredDetail(0, 0, functools.partial(self._fetch_legacy, key, files))] if files else []

    async def _fetch_legacy(self, manifest: str, files: list[str]) -> Iterator[Triangles]:
        room = _LEGACY_BYTES * self._most

        async def read(file: str) -> bytes:
            nonlocal room
            if (data := await read_file(self._store, file, room)) is None:
                raise CorruptDataError(f"{self._store.name(file)} is missing, and is a part of a stored mesh.")
            if (room := room - len(data)) < 0:
                raise self._too_large(manifest)
            return data

        def decode(file: str, data: bytes) -> Triangles:
            with self._decoding(file):
                return decode_legacy(data)

        return map(decode, files, await map_bounded(read, files, _FRAGMENTS_AT_ONCE))

    @contextlib.contextmanager
    def _decoding(self, file: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self._store.forget(file)
            raise CorruptDataError(f"The stored mesh in {self._store.name(file)} is damaged: {error}.") from None

    def _too_large(self, file: str) -> TooLargeError:
        return TooLargeError(
            f"The stored mesh in {self._store.name(file)} does not fit in memory. Choose a level to make one from."
        )
