"""Noticing that a source was replaced while a long job read it, whose result would then mix two volumes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.errors import ReadError
from napari_ome_regions.storage.chunks.decoded import oldest_cached
from napari_ome_regions.storage.chunks.source import ChunkSource, Index, IsUnchanged
from napari_ome_regions.storage.loop import Cancel, map_bounded, run
from napari_ome_regions.storage.stores.store import is_bulk

_ARRAYS_AT_ONCE = 32


@contextlib.contextmanager
def sources_unchanged(voxels: Iterable[Voxels], cancel: Cancel | None = None) -> Iterator[None]:
    """Raise ReadError on leaving if a stored array behind `voxels` was replaced or rewritten meanwhile.

    It is raised on entering if that has happened since the array was first read, as caches then hold old chunks.
    Only a sample is compared, so a change to a few other chunks goes unnoticed.
    """
    samples = _samples(voxels)
    sources = list(samples)
    cached = oldest_cached(sources)

    async def watch(source: ChunkSource) -> tuple[ChunkSource, IsUnchanged]:
        is_bulk.set(True)  # so that a rate limit is waited out
        if (is_unchanged := await source.watch(samples[source], cached.get(source.token, {}))) is None:
            raise ReadError(f"{source.address} has changed since it was opened. Open it again.")
        return source, is_unchanged

    async def check(watched: tuple[ChunkSource, IsUnchanged]) -> None:
        is_bulk.set(True)
        source, is_unchanged = watched
        if not await is_unchanged():
            raise ReadError(
                f"{source.address} was changed while it was read, so the result would mix old and new data. "
                "Open it again once it is complete."
            )

    watches = run(map_bounded(watch, sources, _ARRAYS_AT_ONCE), cancel)
    yield
    run(map_bounded(check, watches, _ARRAYS_AT_ONCE), cancel)


def _samples(voxels: Iterable[Voxels]) -> dict[ChunkSource, list[Index]]:
    """The first, middle and last chunk that is read of each array. A rewrite in order reaches one of them early."""
    samples: dict[ChunkSource, list[Index]] = {}
    for array in voxels:
        for chunks in array.touched(array.whole):
            if chunks.nbytes:
                places = [(along[0], along[len(along) // 2], along[-1]) for along in chunks.along]
                samples.setdefault(chunks.source, list(dict.fromkeys(zip(*places, strict=True))))
    return samples
