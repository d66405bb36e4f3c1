"""The one cache of decoded chunks."""

from collections.abc import Sequence

import numpy as np
import psutil

from napari_ome_regions.storage.cache import Cache
from napari_ome_regions.storage.chunks.palette import Paletted, expanded, paletted
from napari_ome_regions.storage.chunks.source import ABSENT, Chunk, ChunkSource, ChunkStart, Held, Index, down_to


def default_cache_bytes() -> int:
    return min(psutil.virtual_memory().total // 4, 8 * 10**9)


_DEFAULT_BYTES = default_cache_bytes()

cache: Cache[Held | ChunkStart] = Cache(_DEFAULT_BYTES)


def set_cache_bytes(limit: int | None) -> None:
    """Bound the cache of decoded chunks. None is a quarter of the machine's memory, and at most 8 GB."""
    cache.resize(default_cache_bytes() if limit is None else limit)


def patch_bytes() -> int:
    """How far patches fill the cache: all of a bound that was set, or else an eighth, as data loaders have many."""
    return cache.limit // 8 if cache.limit == _DEFAULT_BYTES else cache.limit


def uncached(chunks: ChunkSource, indexes: Sequence[Index], depth: int | None) -> list[Index]:
    """Those of which the cache has fewer than `depth` planes, or, for None, less than all."""
    held = cache.get_all([(chunks.token, index) for index in indexes])
    return [index for index, entry in zip(indexes, held, strict=True) if down_to(entry, depth) is None]


def oldest_cached(sources: Sequence[ChunkSource]) -> dict[str, dict[Index, Chunk]]:
    """By token, the stored chunk of each array that has lain unused in the cache for longest."""
    tokens, found = {source.token for source in sources}, {}
    for (token, index), chunk in cache.entries():
        if token in tokens and token not in found and not isinstance(chunk, ChunkStart) and chunk is not ABSENT:
            found[token] = {index: expanded(chunk)}
    return found


def for_cache(chunk: Held) -> tuple[Held, int]:
    """In the least room that can still be sliced quickly, and that room."""
    if isinstance(chunk, Paletted):
        return chunk, chunk.nbytes
    chunk, size = compact(chunk)
    if size and (packed := paletted(chunk)):
        return packed, packed.nbytes
    return chunk, size


def compact(chunk: Chunk) -> tuple[Chunk, int]:
    """The same values in less room, and that room. Most label chunks are uniform, and most wide ids are small."""
    if chunk.dtype.kind == "f" or not chunk.size:
        return chunk, chunk.nbytes
    values = chunk.ravel("K")
    sample = values[::997]
    if (sample == values[0]).all() and values.min() == values.max():
        return np.broadcast_to(values[0], chunk.shape), 0
    if chunk.dtype.kind == "u" and chunk.itemsize > 2 and np.min_scalar_type(sample.max()) != chunk.dtype:
        chunk = chunk.astype(np.min_scalar_type(values.max()), copy=False)
    return chunk, chunk.nbytes
