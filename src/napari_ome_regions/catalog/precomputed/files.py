"""Reading the small files beside a volume's chunks, which may be compressed as those are."""

from __future__ import annotations

import asyncio

from napari_ome_regions.errors import CorruptDataError, MetadataError
from napari_ome_regions.formats.fields import MAX_DOCUMENT_BYTES, Attributes, Fields, parse_document
from napari_ome_regions.formats.precomputed.files import SUFFIXES, unpacked, without_brotli
from napari_ome_regions.formats.precomputed.info import parse_names
from napari_ome_regions.formats.precomputed.scale import INFO
from napari_ome_regions.storage.address import join
from napari_ome_regions.storage.loop import gather
from napari_ome_regions.storage.stores.store import Store


async def read_file(store: Store, key: str, limit: int) -> bytes | None:
    """The content of a file, with or without a compressor's suffix. None if there is none."""
    for suffixes in (SUFFIXES[:1], SUFFIXES[1:2], SUFFIXES[2:]):
        replies = await gather(store.get(key + suffix, limit=limit) for suffix in suffixes)
        for suffix, reply in zip(suffixes, replies, strict=True):
            if reply:
                return await asyncio.to_thread(_content, store, key, suffix, reply.data, limit)
    return None


def _content(store: Store, key: str, suffix: str, data: bytes, limit: int) -> bytes:
    try:
        if suffix == ".br":
            return without_brotli(data, limit)
        return bytes(unpacked(data, limit, None if suffix else len(data)))
    except ValueError as error:
        raise CorruptDataError(f"{store.name(key + suffix)} is damaged: {error}.") from None


async def read_document(store: Store, key: str) -> Attributes | None:
    data = await read_file(store, key, MAX_DOCUMENT_BYTES)
    return None if data is None else await asyncio.to_thread(parse_document, data, store.name(key))


async def read_names(store: Store, folder: str) -> dict[int, str]:
    """The names of segments, from a folder of segment properties."""
    key = join(folder, INFO)
    if (document := await read_document(store, key)) is None:
        raise MetadataError(f"{store.name(key)} does not exist.")
    return await asyncio.to_thread(parse_names, document, Fields(store.name(key)))
