"""Loading the chunks of one array, from a file each. The format supplies keys and decoding."""

from __future__ import annotations

import asyncio
import functools
import math
import posixpath
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

import numpy as np

from napari_ome_regions.errors import CorruptDataError, ReadError
from napari_ome_regions.storage.address import join
from napari_ome_regions.storage.chunks.link import Link, Mark, link_of
from napari_ome_regions.storage.chunks.source import (
    ABSENT,
    Chunk,
    ChunkSource,
    ChunkStart,
    Emit,
    EmitOutcome,
    Index,
    IsUnchanged,
    Outcome,
    Want,
)
from napari_ome_regions.storage.chunks.starts import StoredSizes, StreamedEncoding, is_worth_cutting, stop_for
from napari_ome_regions.storage.chunks.witnesses import Witnesses
from napari_ome_regions.storage.loop import Shared
from napari_ome_regions.storage.stores.connection import Connection
from napari_ome_regions.storage.stores.local import LocalStore
from napari_ome_regions.storage.stores.store import MAX_READ_BYTES, Part, Read, Reply, Store, Use, enough_share
from napari_ome_regions.storage.stores.threads import decoders
from napari_ome_regions.storage.stores.whole_files import whole_files
from napari_ome_regions.storage.stores.zip import ZipStore

_CHECK_SECONDS = 0.02
"""Chunks that are found absent within this time share one look at their array."""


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


def _serves_pieces(store: Store) -> bool:
    """An archive checks a member only where it is read whole, and zarr's stores tell no versions."""
    if isinstance(store, ZipStore):
        return False
    return isinstance(store, LocalStore) or store.address.scheme in ("http", "https", "s3")


# Hundreds of loads are under way at once, and each object that they hold brings Python's next full garbage
# collection nearer, which stops the window. A closure is an object for each of its variables, so these are classes.


@dataclass(slots=True)
class _Sieve:
    """Passes sound chunks on, and holds back those that need a second look."""

    emit: EmitOutcome
    damaged: dict[Index, CorruptDataError] = field(default_factory=dict)
    absent: list[Index] = field(default_factory=list)

    def __call__(self, index: Index, outcome: Outcome) -> None:
        if isinstance(outcome, CorruptDataError):
            self.damaged[index] = outcome
        elif outcome is ABSENT:
            self.absent.append(index)
        else:
            self.emit(index, outcome)


@dataclass(slots=True)
class _Timed:
    """Tells the link of each reply, and passes it on."""

    link: Link
    asked: Mark
    use: Use

    def __call__(self, number: int, reply: Reply | None) -> None:
        self.link.record(self.asked, len(reply.data) if reply else 0)
        self.use(number, reply)


class FileChunks(ChunkSource):
    """An array with one file per chunk."""

    def __init__(self, connection: Connection, path: str, encoding: Encoding) -> None:
        self.connection, self.path, self.encoding = connection, path, encoding
        self.store = store = connection.store
        self.address = connection.local_address(path) or store.address.at(path)
        self.token = f"{store.token}/{path}"
        self.nbytes = encoding.chunk_bytes
        self.file_limit = min(2 * self.nbytes + 2**20, MAX_READ_BYTES)
        self.slots = math.ceil(self.nbytes / 2**20)
        self.batch = max(1, store.batch // self.slots)
        self._checks: Shared[Reply | None] = Shared()
        self._separators = encoding.separators
        self._prefix = f"{path}/" if path else ""
        self._shares: dict[int, float] = {}
        self._document = join(path, encoding.document)
        self._witnesses = Witnesses(store)
        self._is_local = self.address.is_local
        self._sizes = StoredSizes(self.nbytes, (store.token, posixpath.dirname(path)))
        self._errands: set[asyncio.Task[object]] = set()
        self._streamed = encoding if isinstance(encoding, StreamedEncoding) and _serves_pieces(store) else None
        self.depth_axis = self._streamed.depth_axis if self._streamed else None
        self._decoders = decoders
        self._can_resume = True
        self._back_at = -math.inf
        """When the array was first seen again after it had been gone."""
        self._suspects: set[Index] = set()
        """Chunks that were damaged. Their starts alone might pass for sound."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.connection, self.path, self.encoding)

    @property
    def lane(self) -> Hashable:
        return self.store.lane

    @property
    def lane_slots(self) -> int:
        return self.store.slots

    @property
    def _link(self) -> Link | None:
        return None if self._is_local else link_of(self.lane)

    @property
    def knows_wire_bytes(self) -> bool:
        return self._sizes.are_known

    def wire_bytes(self, want: Want) -> float:
        if self._is_local:
            return 0
        if want.start and want.start.size:
            return (self._stop(want, want.start.size) or want.start.size) - len(want.start.data)
        return min(self._stop(want) or math.inf, self._sizes.mean)

    def ping(self) -> None:
        async def measure(link: Link, started: float) -> None:
            self.store.recheck(self._document)
            try:
                await self.store.get(self._document, Part(0, 1))
            finally:
                link.latency = min(time.monotonic() - started, 1)

        if (link := self._link) and link.pinged_at is None:
            link.pinged_at = time.monotonic()
            self._meanwhile(measure(link, link.pinged_at))

    def expect(self, indexes: Sequence[Index]) -> None:
        if not self._is_local and not self.encoding.chunks_per_file:
            self.store.expect([self._key(index, self._separators[0]) for index in indexes])

    def prepare(self, indexes: Sequence[Index]) -> None:
        """A view that lies in the disk cache is then confirmed in one round, and not in one for each window."""
        self._meanwhile(self.store.confirm([self._key(index, self._separators[0]) for index in indexes]))

    def refusal(self) -> ReadError | None:
        return self.store.refusal()

    def _meanwhile(self, errand: Coroutine[Any, Any, object]) -> None:
        """Start a read that nobody waits for. If it fails, so will those of the chunks, which tell of it."""

        def end(task: asyncio.Task[object]) -> None:
            self._errands.discard(task)
            if not task.cancelled():
                task.exception()

        self._errands.add(task := asyncio.create_task(errand))
        task.add_done_callback(end)

    def _key(self, file: Index, separator: str) -> str:
        return self._prefix + self.encoding.key(file, separator)

    def _file(self, index: Index) -> Index:
        return index

    def _stop(self, want: Want, size: int | None = None) -> int | None:
        """How many of a chunk's `size` stored bytes to have after this request. None for all."""
        share, stored = self._share(want), size or self._sizes.large
        return stop_for(want, share, stored, self._link) if share < 1 and is_worth_cutting(stored) else None

    def _share(self, want: Want) -> float:
        """How much of a chunk has to be read."""
        if want.depth is None or not self._streamed or not self._can_resume or want.index in self._suspects:
            return 1
        if want.depth not in self._shares:
            self._shares[want.depth] = self._streamed.share_for(want.depth)
        return self._shares[want.depth]

    def _decode(
        self, key: str, want: Want, piece: bytes | memoryview, size: int | None, version: str | None
    ) -> Outcome:
        """What `piece` makes of a chunk of `size` stored bytes, after the start that has come before."""
        start = want.start
        if start and (version, size) != (start.version, start.size):
            self._can_resume = False  # the servers behind one name may each have their own ETag
            return CorruptDataError(f"The chunk {self.store.name(key)} changed while it was read. Try again.")
        data = start.data + piece if start else piece
        try:
            if size == len(data) or not self._streamed or self.depth_axis is None:
                return self.encoding.decode(data, want.index)
            if size is None or not len(piece):
                raise ValueError("the server does not say how long it is")
            block = self._streamed.decode_start(data, size, want.index)
        except ValueError as error:
            return CorruptDataError(f"The chunk {self.store.name(key)} is damaged: {error}.")
        if block is None:  # its neighbours will be of the same kind
            block, self._can_resume = np.empty((0,) * len(want.index)), False
        if version is None or whole_files.get((self.store.token, key)):  # no validator, or Range is ignored
            self._can_resume = False
        depth, pieces = block.shape[self.depth_axis], start.pieces + 1 if start else 1
        if self._is_local:  # the system has these bytes in its own cache, so the chunk is read anew for the rest
            return ChunkStart(block, depth, b"", size, None, pieces)
        return ChunkStart(block, depth, bytes(data), size, version, pieces)

    async def load(self, indexes: Sequence[Index], emit: Emit, vacate: Callable[[], None]) -> None:
        await self.load_wanted([Want(index) for index in indexes], cast(EmitOutcome, emit), vacate)

    async def load_wanted(self, wants: Sequence[Want], emit: EmitOutcome, vacate: Callable[[], None]) -> None:
        asked_at, sieve = time.monotonic(), _Sieve(emit)
        # Without a version, nothing shows that two pieces are of the same file.
        wants = [Want(want.index) if want.start and not want.start.version else want for want in wants]
        await self._load(wants, sieve, fresh=False)
        # A reply without a length may have been cut off unnoticed, and a file may have been replaced.
        if again := [Want(index) for index in sieve.damaged]:
            sieve.damaged.clear()
            await self._load(again, sieve, fresh=True)
        for index, error in sieve.damaged.items():
            self._suspects.add(index)
            emit(index, error)
        if absent := sieve.absent:
            for _ in absent:
                self._sizes.note(0)
            vacate()
            if not self.encoding.chunks_per_file:  # shards check when they read their index
                if not await self._is_really_absent(asked_at):
                    return await self.load_wanted([Want(index) for index in absent], emit, vacate)
                self._witnesses.note(self._key(absent[0], self._separators[0]), None, None)
            for index in absent:
                emit(index, ABSENT)

    async def _is_really_absent(self, asked_at: float) -> bool:
        """Every chunk of an unplugged drive is absent, and must not be taken for the fill value.

        False if the array is back now, but may have been away for reads that began at `asked_at`.
        """
        if await self._checks.get_fresh(None, lambda: self.store.get(self._document), _CHECK_SECONDS) is None:
            self._back_at = math.inf
            raise ReadError(f"{self.store.name(self.path)} is no longer there. Was it moved, or its drive unplugged?")
        self._back_at = min(self._back_at, time.monotonic())
        return asked_at >= self._back_at

    async def watch(self, indexes: Sequence[Index], cached: Mapping[Index, Chunk]) -> IsUnchanged | None:
        files = {self._key(self._file(index), separator) for index in indexes for separator in self._separators}
        return await self._witnesses.watch(self._document, files, are_large=bool(self.encoding.chunks_per_file))

    def _get_each(self, reads: Sequence[Read], limit: int, use: Use) -> Awaitable[None]:
        """`Store.get_each`, with the replies timed."""
        link = self._link
        return self.store.get_each(reads, limit, _Timed(link, link.mark(), use) if link else use, self._decoders)

    async def _load(self, wants: Sequence[Want], emit: EmitOutcome, *, fresh: bool) -> None:
        limit = self.file_limit
        # An earlier run has guessed other lengths, and what it has left on the disk would never be quite enough.
        before = enough_share.set(max(map(self._share, wants)))
        try:
            for separator in self._separators:
                reads = self._reads(wants, separator, fresh=fresh)
                absent: list[Want] = []
                use = functools.partial(self._use, wants, reads, separator, emit, absent)
                await self._get_each(reads, limit, use)
                if not (wants := absent):
                    return
        finally:
            enough_share.reset(before)
        for want in wants:
            emit(want.index, ABSENT)

    def _reads(self, wants: Sequence[Want], separator: str, *, fresh: bool) -> list[Read]:
        reads = [(self._key(want.index, separator), self._part(want)) for want in wants]
        if fresh:
            for key, _ in reads:
                self.store.forget(key)
        return reads

    def _part(self, want: Want) -> Part | None:
        if want.start and want.start.size:
            have = len(want.start.data)
            return Part(have, (self._stop(want, want.start.size) or want.start.size) - have)
        return Part(0, stop) if (stop := self._stop(want)) else None

    def _use(
        self,
        wants: Sequence[Want],
        reads: Sequence[Read],
        separator: str,
        emit: EmitOutcome,
        absent: list[Want],
        number: int,
        reply: Reply | None,
    ) -> None:
        want, (key, part) = wants[number], reads[number]
        if reply is None:
            absent.append(want)
            return
        self._separators = (separator,)
        if reply.is_short:
            part = Part(0, len(reply.data))
        size = reply.size if part else len(reply.data)
        if size is None:
            self._can_resume = False
        elif not want.start:
            self._sizes.note(size)
        outcome = self._decode(key, want, reply.data, size, reply.version)
        if not isinstance(outcome, CorruptDataError):
            self._witnesses.note(key, part, reply)
        emit(want.index, outcome)
