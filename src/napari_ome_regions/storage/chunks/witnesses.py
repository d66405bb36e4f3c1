"""A few reads of an array that are repeated later, to learn whether it is still what it was."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from napari_ome_regions.storage.chunks.source import IsUnchanged
from napari_ome_regions.storage.loop import gather
from napari_ome_regions.storage.stores.store import Part, Reply, Store
from napari_ome_regions.storage.stores.whole_files import whole_files

_COMPARED_BYTES = 2**16


@dataclass(frozen=True)
class Witness:
    """What one read gave. A checksum of None means that the file was absent."""

    key: str
    part: Part | None
    checksum: int | None = None
    size: int | None = None
    version: str | None = None

    @classmethod
    def of(cls, key: str, part: Part | None, reply: Reply | None) -> Witness:
        if reply is None:
            return cls(key, part)
        if len(reply.data) <= _COMPARED_BYTES or (part and part.start < 0):
            return cls(key, part, zlib.crc32(reply.data), reply.size, reply.version)
        # A server that compresses its replies has one ETag for a whole file, and another for its ranges.
        start, version = (part.start, reply.version) if part else (0, None)
        return cls(key, Part(start, _COMPARED_BYTES), zlib.crc32(reply.data[:_COMPARED_BYTES]), reply.size, version)

    @classmethod
    async def read(cls, store: Store, key: str, part: Part | None) -> Witness:
        return cls.of(key, part, await store.get(key, part))

    async def still_holds(self, store: Store) -> bool:
        """Sizes and versions count only where both replies have one."""
        now = await self.read(store, self.key, self.part)
        pairs = ((self.size, now.size), (self.version, now.version))
        return now.checksum == self.checksum and all(old == new or None in (old, new) for old, new in pairs)


class Witnesses:
    """A sample of all reads: the first that found nothing, and the 1st, 16th, 256th, ... that found something.

    Caches answer from what these reads gave, so if one no longer holds, cached chunks would be mixed with new ones.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._sample: dict[int, Witness] = {}
        self._count, self._next = 0, 1

    def note(self, key: str, part: Part | None, reply: Reply | None) -> None:
        if reply is None:
            if 0 not in self._sample:
                self._sample[0] = Witness(key, part)
            return
        self._count += 1
        if self._count >= self._next:
            self._next *= 16
            self._sample[self._count] = Witness.of(key, part, reply)

    async def watch(self, document: str, files: Collection[str], *, are_large: bool) -> IsUnchanged | None:
        """As `ChunkSource.watch`: by an array's metadata file, the starts of some of its files, and this sample."""
        store = self._store
        store.recheck(document)
        seen = [await Witness.read(store, document, Part(0, _COMPARED_BYTES))]
        if are_large and whole_files.get((store.token, document)):  # Range is ignored, so each look is a download
            return lambda: self._all_hold(seen)
        if not await self._all_hold(list(self._sample.values())):
            return None
        for key in files:
            store.recheck(key)
        seen += await gather(Witness.read(store, key, Part(0, _COMPARED_BYTES)) for key in files)
        return lambda: self._all_hold([*seen, *self._sample.values()])

    async def _all_hold(self, witnesses: Sequence[Witness]) -> bool:
        for witness in witnesses:
            self._store.recheck(witness.key)
        return all(await gather(witness.still_holds(self._store) for witness in witnesses))
