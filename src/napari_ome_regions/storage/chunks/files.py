"""Loading the chunks of one array, from a file each or from shards. The format supplies keys and decoding."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.errors import CorruptDataError, ReadError
from napari_ome_regions.storage.address import join
from napari_ome_regions.storage.cache import Cache
from napari_ome_regions.storage.loop import Shared
from napari_ome_regions.storage.stores.store import MAX_READ_BYTES, Part, Reply, Store

Index = tuple[int, ...]
Chunk = NDArray[Any]
Emit = Callable[[Index, Chunk | CorruptDataError], None]

ABSENT: Chunk = np.empty(0)
"""Stands for a chunk that is not stored, and so holds the fill value."""

_UNSTORED = 2**64 - 1
_MERGE_GAP = 2**14
_MERGE_BYTES = 2**22

_shard_indexes: Cache[tuple[Chunk, str | None]] = Cache(2**26)


class Encoding(Protocol):
    """How an array lies in files. The decoders raise ValueError for bytes that do not fit."""

    @property
    def chunk_bytes(self) -> int: ...
    @property
    def chunks_per_file(self) -> Index | None:
        """The shape of a shard in chunks, or None if each chunk is a file."""

    @property
    def document(self) -> str:
        """The name of the array's metadata file."""

    @property
    def index_part(self) -> tuple[int, int]: ...
    @property
    def separators(self) -> tuple[str, ...]:
        """What may stand between the numbers of a key: several, where the metadata leaves that open."""

    def key(self, file: Index, separator: str) -> str: ...
    def decode(self, data: bytes | memoryview, index: Index) -> Chunk: ...
    def decode_index(self, data: bytes) -> Chunk:
        """A shard's table of (offset, length), with the shape `chunks_per_file + (2,)`."""


class Chunks:
    """An array with one file per chunk."""

    def __init__(self, store: Store, path: str, encoding: Encoding) -> None:
        self.store = store
        self.path = path
        self.encoding = encoding
        self.token = f"{store.token}/{path}"
        self.nbytes = encoding.chunk_bytes
        self.slots = math.ceil(self.nbytes / 2**20)
        """What one chunk takes of the store's slots, which bounds the bytes on their way."""
        self.batch = max(1, store.batch // self.slots)
        self._checks: Shared[Reply | None] = Shared()
        self._separators = encoding.separators

    def group(self, index: Index) -> Hashable:
        """Chunks of one group may be loaded together."""
        return None

    def arrange(self, indexes: Sequence[Index]) -> Sequence[Index]:
        """`indexes` with the members of each group next to each other."""
        return indexes

    def _key(self, file: Index, separator: str) -> str:
        return join(self.path, self.encoding.key(file, separator))

    def _decode(self, key: str, data: bytes | memoryview, index: Index) -> Chunk | CorruptDataError:
        try:
            return self.encoding.decode(data, index)
        except ValueError as error:
            return CorruptDataError(f"The chunk {self.store.name(key)} is damaged: {error}.")

    async def load(self, indexes: Sequence[Index], emit: Emit, vacate: Callable[[], None]) -> None:
        """Call `emit` once for each chunk, from any thread, and `vacate` once no more bytes are on their way."""
        damaged: dict[Index, CorruptDataError] = {}
        absent: list[Index] = []

        def sort(index: Index, chunk: Chunk | CorruptDataError) -> None:
            if isinstance(chunk, CorruptDataError):
                damaged[index] = chunk
            elif chunk is ABSENT:
                absent.append(index)
            else:
                emit(index, chunk)

        await self._load(indexes, sort, fresh=False)
        # A reply without a length may have been cut off unnoticed, and a shard may have been replaced.
        if again := list(damaged):
            damaged.clear()
            await self._load(again, sort, fresh=True)
        for index, error in damaged.items():
            emit(index, error)
        if absent:
            vacate()
            if not self.encoding.chunks_per_file:  # shards check when they read their index
                await self._check_source()
            for index in absent:
                emit(index, ABSENT)

    async def _check_source(self) -> None:
        """Every chunk of an unplugged drive is absent, and must not be taken for the fill value."""
        key = join(self.path, self.encoding.document)
        if await self._checks.get_fresh(None, lambda: self.store.get(key)) is None:
            raise ReadError(f"{self.store.name(self.path)} is no longer there. Was it moved, or its drive unplugged?")

    async def _load(self, indexes: Sequence[Index], emit: Emit, *, fresh: bool) -> None:
        for separator in self._separators:
            indexes = await self._load_files(indexes, separator, emit)
        for index in indexes:
            emit(index, ABSENT)

    async def _load_files(self, indexes: Sequence[Index], separator: str, emit: Emit) -> list[Index]:
        """Returns those that are not stored under such keys."""
        keys = [self._key(index, separator) for index in indexes]
        absent = []

        def use(number: int, reply: Reply | None) -> None:
            if reply is None:
                absent.append(indexes[number])
            else:
                self._separators = (separator,)
                emit(indexes[number], self._decode(keys[number], reply.data, indexes[number]))

        if keys:
            await self.store.get_each([(key, None) for key in keys], min(2 * self.nbytes + 2**20, MAX_READ_BYTES), use)
        return absent


class ShardedChunks(Chunks):
    """An array whose files each hold many chunks and an index of them."""

    def __init__(self, store: Store, path: str, encoding: Encoding, per_file: Index) -> None:
        super().__init__(store, path, encoding)
        self._per_file = per_file
        self._requests: Shared[tuple[Chunk, str | None]] = Shared()
        self.batch = max(1, (64 if store.batch == 1 else store.batch) // self.slots)

    def group(self, index: Index) -> Index:
        return tuple(i // n for i, n in zip(index, self._per_file, strict=True))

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
            for start, length, index in members:
                if reply is None:
                    emit(index, changed)
                elif len(data := memoryview(reply.data)[start - part.start :][:length]) < length:
                    emit(index, CorruptDataError(f"The shard {self.store.name(key)} is cut short."))
                else:
                    emit(index, self._decode(key, data, index))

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
        _shard_indexes.put((self.token, key), entry, entry[0].nbytes)
        return entry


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


def open_chunks(store: Store, path: str, encoding: Encoding) -> Chunks:
    per_file = encoding.chunks_per_file
    return ShardedChunks(store, path, encoding, per_file) if per_file else Chunks(store, path, encoding)
