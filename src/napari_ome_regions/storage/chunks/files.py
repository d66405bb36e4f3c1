"""Loading the chunks of one array, from a file each. The format supplies keys and decoding."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Protocol

from napari_ome_regions.errors import CorruptDataError, ReadError
from napari_ome_regions.storage.address import join
from napari_ome_regions.storage.chunks.source import ABSENT, Chunk, ChunkSource, Emit, Index, IsUnchanged
from napari_ome_regions.storage.chunks.witnesses import Witness, Witnesses
from napari_ome_regions.storage.loop import Shared, gather
from napari_ome_regions.storage.stores.connection import Connection
from napari_ome_regions.storage.stores.store import MAX_READ_BYTES, Part, Reply
from napari_ome_regions.storage.stores.zip import ZipStore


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


class FileChunks(ChunkSource):
    """An array with one file per chunk."""

    def __init__(self, connection: Connection, path: str, encoding: Encoding) -> None:
        self.connection, self.path, self.encoding = connection, path, encoding
        self.store = store = connection.store
        self.address = store.address.at(path)
        self.token = f"{store.token}/{path}"
        self.nbytes = encoding.chunk_bytes
        self.slots = math.ceil(self.nbytes / 2**20)
        self.batch = max(1, store.batch // self.slots)
        self._checks: Shared[Reply | None] = Shared()
        self._separators = encoding.separators
        self._witnesses = Witnesses()

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.connection, self.path, self.encoding)

    @property
    def lane(self) -> Hashable:
        return self.store.lane

    @property
    def lane_slots(self) -> int:
        return self.store.slots

    def _key(self, file: Index, separator: str) -> str:
        return join(self.path, self.encoding.key(file, separator))

    def _decode(self, key: str, data: bytes | memoryview, index: Index) -> Chunk | CorruptDataError:
        try:
            return self.encoding.decode(data, index)
        except ValueError as error:
            return CorruptDataError(f"The chunk {self.store.name(key)} is damaged: {error}.")

    async def load(self, indexes: Sequence[Index], emit: Emit, vacate: Callable[[], None]) -> None:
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
                self._witnesses.note(self._key(absent[0], self._separators[0]), None, None)
            for index in absent:
                emit(index, ABSENT)

    async def _check_source(self) -> None:
        """Every chunk of an unplugged drive is absent, and must not be taken for the fill value."""
        key = join(self.path, self.encoding.document)
        if await self._checks.get_fresh(None, lambda: self.store.get(key)) is None:
            raise ReadError(f"{self.store.name(self.path)} is no longer there. Was it moved, or its drive unplugged?")

    async def watch(self, indexes: Sequence[Index], cached: Mapping[Index, Chunk]) -> IsUnchanged | None:
        """Compares the metadata file, the starts of the sample's files, and a sample of all earlier reads."""
        document = join(self.path, self.encoding.document)
        files = {self._key(self._file(index), separator) for index in indexes for separator in self._separators}
        # Looking at a shard again would download all of it from a server that ignores Range.
        is_cheap = not self.encoding.chunks_per_file or await self._has_ranges()

        async def all_hold(witnesses: Sequence[Witness]) -> bool:
            asked = [witness for witness in witnesses if is_cheap or witness.key == document]
            for witness in asked:
                self.store.forget(witness.key)
            return all(await gather(witness.still_holds(self.store) for witness in asked))

        if not await all_hold(self._witnesses.sample()):
            return None
        for key in (document, *files) if is_cheap else (document,):
            self.store.forget(key)
        starts = [Witness.read_start(self.store, key) for key in files if is_cheap]
        seen = await gather([Witness.read(self.store, document, None), *starts])
        return lambda: all_hold([*seen, *self._witnesses.sample()])

    def _file(self, index: Index) -> Index:
        return index

    async def _has_ranges(self) -> bool:
        """Asked for a range past the end of a file, a server that ignores Range sends the file."""
        if self.address.is_local or isinstance(self.store, ZipStore):
            return True
        key = join(self.path, self.encoding.document)
        self.store.forget(key)
        reply = await self.store.get(key, Part(2**30, 1))
        return reply is None or reply.size is None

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
                chunk = self._decode(keys[number], reply.data, indexes[number])
                if not isinstance(chunk, CorruptDataError):
                    self._witnesses.note(keys[number], None, reply)
                emit(indexes[number], chunk)

        if keys:
            await self.store.get_each([(key, None) for key in keys], min(2 * self.nbytes + 2**20, MAX_READ_BYTES), use)
        return absent
