"""Loading chunks from shards: files that each hold many chunks and an index of them."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

import numpy as np

from napari_ome_regions.errors import CorruptDataError
from napari_ome_regions.storage.cache import Cache
from napari_ome_regions.storage.chunks.files import Encoding, FileChunks
from napari_ome_regions.storage.chunks.source import ABSENT, Chunk, Emit, Index
from napari_ome_regions.storage.loop import Shared
from napari_ome_regions.storage.stores.connection import Connection
from napari_ome_regions.storage.stores.store import MAX_READ_BYTES, Part, Reply

_UNSTORED = 2**64 - 1
_MERGE_GAP = 2**14
_MERGE_BYTES = 2**22

_shard_indexes: Cache[tuple[Chunk, str | None]] = Cache(2**26)


class ShardedChunks(FileChunks):
    def __init__(self, connection: Connection, path: str, encoding: Encoding) -> None:
        super().__init__(connection, path, encoding)
        self._per_file = encoding.chunks_per_file or ()
        self._requests: Shared[tuple[Chunk, str | None]] = Shared()
        self.batch = max(1, (64 if self.store.batch == 1 else self.store.batch) // self.slots)

    def group(self, index: Index) -> Index:
        return tuple(i // n for i, n in zip(index, self._per_file, strict=True))

    def _file(self, index: Index) -> Index:
        return self.group(index)

    def arrange(self, indexes: Sequence[Index]) -> Sequence[Index]:
        groups: dict[Index, list[Index]] = {}
        for index in indexes:
            groups.setdefault(self.group(index), []).append(index)
        # Writers lay chunks out in C or Morton order. In both, the chunks of a small cube lie in few runs.
        return [index for members in groups.values() for index in sorted(members, key=_cube_first)]

    async def _load(self, indexes: Sequence[Index], emit: Emit, *, fresh: bool) -> None:
        key = self._key(self.group(indexes[0]), self._separators[0])
        if fresh:
            self.store.forget(key)
        cached = None if fresh else _shard_indexes.get((self.token, key))
        table, version = cached or await self._requests.get(key, lambda: self._read_index(key))
        pieces = []
        for index in indexes:
            inner = tuple(i % n for i, n in zip(index, self._per_file, strict=True))
            start, length = (_UNSTORED, _UNSTORED) if table is ABSENT else table[inner].tolist()
            if start == length == _UNSTORED:
                emit(index, ABSENT)
            elif not 0 < length <= 2 * self.nbytes + 2**20 or start >= 2**62:
                emit(
                    index,
                    CorruptDataError(f"The shard {self.store.name(key)} has an impossible index entry."),
                )
            else:
                pieces.append((start, length, index))
        runs = _merge(sorted(pieces))
        changed = CorruptDataError(f"The shard {self.store.name(key)} changed while it was read. Try again.")
        unconfirmed: list[tuple[int, Reply | None]] = []

        def use(number: int, reply: Reply | None) -> None:
            part, members = runs[number]
            outcomes: dict[Index, Chunk | CorruptDataError] = {}
            for start, length, index in members:
                if reply is None:
                    outcomes[index] = changed
                elif len(data := memoryview(reply.data)[start - part.start :][:length]) < length:
                    outcomes[index] = CorruptDataError(f"The shard {self.store.name(key)} is cut short.")
                else:
                    outcomes[index] = self._decode(key, data, index)
            if not any(isinstance(outcome, CorruptDataError) for outcome in outcomes.values()):
                self._witnesses.note(key, part, reply)
            for index, outcome in outcomes.items():
                emit(index, outcome)

        def check(number: int, reply: Reply | None) -> None:
            if reply and version is not None and reply.version == version:
                use(number, reply)
            else:
                unconfirmed.append((number, reply))

        await self.store.get_each([(key, part) for part, _ in runs], MAX_READ_BYTES, check)
        if unconfirmed:
            # Without matching versions, only an index read after the data shows that the data belongs to it.
            unchanged = np.array_equal((await self._read_index(key))[0], table)
            for number, reply in unconfirmed:
                await asyncio.to_thread(use, number, reply if unchanged else None)

    async def _read_index(self, key: str) -> tuple[Chunk, str | None]:
        reply = await self.store.get(key, Part(*self.encoding.index_part))
        try:
            entry = (ABSENT, None) if reply is None else (self.encoding.decode_index(reply.data), reply.version)
        except ValueError as error:
            self.store.forget(key)
            raise CorruptDataError(f"The index of the shard {self.store.name(key)} is damaged: {error}.") from None
        if reply is None:
            await self._check_source()
            self._witnesses.note(key, Part(*self.encoding.index_part), None)
        _shard_indexes.put((self.token, key), entry, entry[0].nbytes)
        return entry


def _cube_first(index: Index) -> tuple[Index, Index]:
    return tuple(i // 4 for i in index), index


def _merge(pieces: list[tuple[int, int, Index]]) -> list[tuple[Part, list[tuple[int, int, Index]]]]:
    """Join byte ranges that nearly touch into one request each."""
    runs: list[tuple[Part, list[tuple[int, int, Index]]]] = []
    for piece in pieces:
        start, length, _ = piece
        if runs and start - sum(last := runs[-1][0]) <= _MERGE_GAP and last.length < _MERGE_BYTES:
            runs[-1][1].append(piece)
            runs[-1] = Part(last.start, max(last.length, start + length - last.start)), runs[-1][1]
        else:
            runs.append((Part(start, length), [piece]))
    return runs
