"""Loading chunks from shards: files that each hold many chunks and an index of them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from napari_ome_regions.errors import CorruptDataError
from napari_ome_regions.storage.cache import Cache
from napari_ome_regions.storage.chunks.files import Encoding, FileChunks
from napari_ome_regions.storage.chunks.source import ABSENT, Chunk, EmitOutcome, Index, IsUnchanged, Outcome, Want
from napari_ome_regions.storage.loop import Shared
from napari_ome_regions.storage.stores.connection import Connection
from napari_ome_regions.storage.stores.store import MAX_READ_BYTES, Part, Reply
from napari_ome_regions.storage.stores.whole_files import whole_files

_UNSTORED = 2**64 - 1
_MERGE_GAP = 2**14
_MERGE_BYTES = 2**22
_INDEXES_AHEAD = 32

_shard_indexes: Cache[tuple[Chunk, str | None]] = Cache(2**26)


class _Piece(NamedTuple):
    """The bytes of a shard that are asked for on behalf of one chunk, which has `size` in all."""

    start: int
    length: int
    size: int
    want: Want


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
        # Writers lay chunks out in C or Morton order. In both, the chunks of a small cube lie in few runs.
        return _grouped(indexes, self.group)

    def arrange_in_order(self, indexes: Sequence[Index]) -> Sequence[Index]:
        """Cube by cube. Heavy chunks gain little by sharing a request, so their cubes are small."""
        weight = self._sizes.mean
        side = 1 if weight >= 2**19 else 2 if weight >= 2**15 and not self._is_local else 4
        return _grouped(indexes, lambda index: (self.group(index), *(i // side for i in index)))

    def prepare(self, indexes: Sequence[Index]) -> None:
        """Read the shards' indexes now, or the link would stand idle for each later."""
        if whole_files.get((self.store.token, self._document)):  # Range is ignored, and an index costs its shard
            return
        files = list(dict.fromkeys(map(self.group, indexes)))
        for file in files[: min(_INDEXES_AHEAD, _MERGE_BYTES // self.encoding.index_part[1])]:
            self._meanwhile(self._index(self._key(file, self._separators[0]), fresh=False))

    async def _index(self, key: str, *, fresh: bool) -> tuple[Chunk, str | None]:
        cached = None if fresh else _shard_indexes.get((self.token, key))
        try:
            return cached or await self._requests.get(key, lambda: self._read_index(key))
        except CorruptDataError:  # it may have been a copy of a bad reply, which is forgotten now
            return await self._requests.get(key, lambda: self._read_index(key))

    async def _load(self, wants: Sequence[Want], emit: EmitOutcome, *, fresh: bool) -> None:
        key = self._key(self.group(wants[0].index), self._separators[0])
        if fresh:
            self.store.forget(key)
        table, version = await self._index(key, fresh=fresh)

        async def is_unchanged() -> bool:
            return np.array_equal((await self._read_index(key))[0], table)

        places = [self._place_in(table, want.index) for want in wants]
        await self._load_from(key, version, wants, places, emit, is_unchanged)

    def _place_in(self, table: Chunk, index: Index) -> Part | None:
        inner = tuple(i % n for i, n in zip(index, self._per_file, strict=True))
        start, size = (_UNSTORED, _UNSTORED) if table is ABSENT else table[inner].tolist()
        return None if start == size == _UNSTORED else Part(start, size)

    async def _load_from(
        self,
        key: str,
        version: str | None,
        wants: Sequence[Want],
        places: Sequence[Part | None],
        emit: EmitOutcome,
        is_index_unchanged: IsUnchanged,
    ) -> None:
        """Load chunks from the `places` that an index of a shard in that `version` gives them."""
        pieces = []
        for want, place in zip(wants, places, strict=True):
            if place is None:
                emit(want.index, ABSENT)
            elif not 0 < place.length <= self.file_limit or place.start >= 2**62:
                emit(want.index, CorruptDataError(f"The shard {self.store.name(key)} has an impossible index entry."))
            else:
                self._sizes.note(place.length)
                pieces.append(self._piece(want, *place, version))
        runs = _merge(sorted(pieces, key=lambda piece: piece.start))
        unconfirmed: list[tuple[int, Reply | None]] = []

        def use(number: int, reply: Reply | None) -> None:
            part, members = runs[number]
            outcomes = {piece.want.index: self._cut(key, piece, part, reply) for piece in members}
            if not any(isinstance(outcome, CorruptDataError) for outcome in outcomes.values()):
                self._witnesses.note(key, part, reply)  # before a reader has its chunks, and may start a job
            for index, outcome in outcomes.items():
                emit(index, outcome)

        def check(number: int, reply: Reply | None) -> None:
            if reply and version is not None and reply.version == version:
                use(number, reply)
            else:
                unconfirmed.append((number, reply))

        await self._get_each([(key, part) for part, _ in runs], MAX_READ_BYTES, check)
        if unconfirmed:
            # Without matching versions, only an index read after the data shows that the data belongs to it.
            is_unchanged = await is_index_unchanged()
            for number, reply in unconfirmed:
                await asyncio.to_thread(use, number, reply if is_unchanged else None)

    def _piece(self, want: Want, start: int, size: int, version: str | None) -> _Piece:
        if version is None or (want.start and (want.start.version, want.start.size) != (version, size)):
            want = Want(want.index)
        have = len(want.start.data) if want.start else 0
        return _Piece(start + have, (self._stop(want, size) or size) - have, size, want)

    def _cut(self, key: str, piece: _Piece, part: Part, reply: Reply | None) -> Outcome:
        if reply is None:
            return CorruptDataError(f"The shard {self.store.name(key)} changed while it was read. Try again.")
        data = memoryview(reply.data)[piece.start - part.start :][: piece.length]
        if len(data) < piece.length:
            return CorruptDataError(f"The shard {self.store.name(key)} is cut short.")
        return self._decode(key, piece.want, data, piece.size, reply.version)

    async def _read_index(self, key: str) -> tuple[Chunk, str | None]:
        asked_at = time.monotonic()
        reply = await self.store.get(key, Part(*self.encoding.index_part))
        try:
            entry = (ABSENT, None) if reply is None else (self.encoding.decode_index(reply.data), reply.version)
        except ValueError as error:
            self.store.forget(key)
            raise CorruptDataError(f"The index of the shard {self.store.name(key)} is damaged: {error}.") from None
        if reply is None:
            if not await self._is_really_absent(asked_at):
                return await self._read_index(key)
            self._witnesses.note(key, Part(*self.encoding.index_part), None)
        _shard_indexes.put((self.token, key), entry, entry[0].nbytes)
        return entry


def _grouped(indexes: Sequence[Index], group: Callable[[Index], Hashable]) -> list[Index]:
    """Each group where its first member stands, and within it cube by cube."""
    groups: dict[Hashable, list[Index]] = {}
    for index in indexes:
        groups.setdefault(group(index), []).append(index)
    return [index for members in groups.values() for index in sorted(members, key=_cube_first)]


def _cube_first(index: Index) -> tuple[Index, Index]:
    return tuple(i // 4 for i in index), index


def _merge(pieces: list[_Piece]) -> list[tuple[Part, list[_Piece]]]:
    """Join byte ranges that nearly touch into one request each."""
    runs: list[tuple[Part, list[_Piece]]] = []
    for piece in pieces:
        if runs and piece.start - sum(last := runs[-1][0]) <= _MERGE_GAP and last.length < _MERGE_BYTES:
            runs[-1][1].append(piece)
            runs[-1] = Part(last.start, max(last.length, piece.start + piece.length - last.start)), runs[-1][1]
        else:
            runs.append((Part(piece.start, piece.length), [piece]))
    return runs
