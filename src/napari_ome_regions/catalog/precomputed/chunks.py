"""Loading the chunks of one scale, from a file each or from shards."""

from __future__ import annotations

import asyncio
import functools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from napari_ome_regions.arrays.chunked import ChunkedVoxels
from napari_ome_regions.errors import CorruptDataError
from napari_ome_regions.formats.precomputed.files import SUFFIXES, without_brotli
from napari_ome_regions.formats.precomputed.scale import SEGMENTATION, Scale
from napari_ome_regions.storage.address import join
from napari_ome_regions.storage.chunks.files import FileChunks
from napari_ome_regions.storage.chunks.minishards import Shards
from napari_ome_regions.storage.chunks.palette import Paletted
from napari_ome_regions.storage.chunks.shards import ShardedChunks
from napari_ome_regions.storage.chunks.source import ABSENT, Chunk, EmitOutcome, Index, Outcome, Want
from napari_ome_regions.storage.chunks.starts import StoredSizes
from napari_ome_regions.storage.loop import gather
from napari_ome_regions.storage.stores.connection import Connection
from napari_ome_regions.storage.stores.store import Part, Reply, enough_share
from napari_ome_regions.storage.stores.threads import lone_decoder
from napari_ome_regions.storage.stores.whole_files import whole_files

_INDEXES_AHEAD = 128
_SMALL_VOXELS = 2**19


def scale_voxels(connection: Connection, path: str, scale: Scale, meshes: str | None) -> ChunkedVoxels:
    source = (ScaleShards if scale.sharding else ScaleFiles)(connection, path, scale, meshes)
    return ChunkedVoxels(source, scale.with_channels(scale.size), scale.with_channels(scale.chunk_size), scale.dtype, 0)


class ScaleChunks(FileChunks):
    """`path` is the folder of the whole volume, which holds its `info`. `meshes` is that of its stored meshes."""

    def __init__(self, connection: Connection, path: str, scale: Scale, meshes: str | None) -> None:
        super().__init__(connection, path, scale)
        self.scale, self.meshes = scale, meshes
        self.token = f"{self.token}/{scale.folder}"
        self._sizes = StoredSizes(self.nbytes, (self.store.token, path))
        if scale.encoding == SEGMENTATION:  # which takes about a byte a voxel at most, stored or as a palette
            self.slots = math.ceil(self.slots / scale.dtype.itemsize)
            if math.prod(scale.chunk_size) <= _SMALL_VOXELS:
                self._decoders = lone_decoder

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.connection, self.path, self.scale, self.meshes)

    def _decode(
        self, key: str, want: Want, piece: bytes | memoryview, size: int | None, version: str | None
    ) -> Outcome:
        scale = self.scale
        try:
            if key.endswith(".br"):
                piece = without_brotli(piece, scale.most_bytes)
                size = len(piece)
            if scale.encoding != SEGMENTATION or scale.channels > 1:
                return super()._decode(key, want, piece, size, version)
            ((ids, numbers),) = scale.decode_palettes(piece, want.index)
        except ValueError as error:
            return CorruptDataError(f"The chunk {self.store.name(key)} is damaged: {error}.")
        if len(ids) == 1:
            return np.broadcast_to(ids[0], numbers.shape)
        # Whoever takes chunks takes them as the cache holds them too, and widening would cost more than decoding.
        return cast(Chunk, Paletted(ids, numbers)) if numbers.dtype == np.uint8 else ids.take(numbers)


class ScaleFiles(ScaleChunks):
    """A chunk's name may have a compressor's suffix. Writes with other settings leave several kinds in one folder."""

    def __init__(self, connection: Connection, path: str, scale: Scale, meshes: str | None) -> None:
        super().__init__(connection, path, scale, meshes)
        self._separators = ("",)
        self.suffixes: set[str] = set()
        """Those that chunks have been found under."""

    async def _load(self, wants: Sequence[Want], emit: EmitOutcome, *, fresh: bool) -> None:
        before = enough_share.set(max(map(self._share, wants)))
        try:
            tried: set[str] = set()
            while wants and (suffixes := self._next_suffixes(tried)):
                tries = [self._load_named(wants, suffix, emit, fresh=fresh) for suffix in suffixes]
                absent = await tries[0] if len(tries) == 1 else set.intersection(*await gather(tries))
                wants, tried = [want for want in wants if want.index in absent], tried | suffixes
        finally:
            enough_share.reset(before)
        for want in wants:
            emit(want.index, ABSENT)

    def _next_suffixes(self, tried: set[str]) -> set[str]:
        """The last that was found, then the likely ones. A server is not asked for the rest once it has shown one."""
        if not tried:
            return set(self._separators)
        rest = SUFFIXES if self._is_local or not self.suffixes else ()
        return {*SUFFIXES[:2], *self.suffixes} - tried or set(rest) - tried

    async def _load_named(self, wants: Sequence[Want], suffix: str, emit: EmitOutcome, *, fresh: bool) -> set[Index]:
        """Returns the chunks that have no file with this suffix."""
        if suffix == ".br":
            wants = [Want(want.index) for want in wants]
        reads = self._reads(wants, suffix, fresh=fresh)
        absent: list[Want] = []
        use = functools.partial(self._use, wants, reads, suffix, emit, absent)
        await self._get_each(reads, self.file_limit, use)
        if len(absent) < len(wants):
            self.suffixes.add(suffix)
        return {want.index for want in absent}


class ScaleShards(ScaleChunks, ShardedChunks):
    """A group is a minishard, whose chunks lie in the order of their keys."""

    def __init__(self, connection: Connection, path: str, scale: Scale, meshes: str | None) -> None:
        super().__init__(connection, path, scale, meshes)
        assert scale.sharding
        self._separators = ("",)
        self._locate = functools.lru_cache(2**12)(scale.sharding.locate)
        self._shards = Shards(self.store, join(path, scale.folder), scale.sharding, self._accept_index)
        self._expected: list[tuple[str, int]] = []

    @property
    def lane_slots(self) -> int:
        """Chunks that lie side by side share a request."""
        return self.store.slots if self._is_local else 2 * self.store.slots

    def _minishard_of(self, index: Index) -> tuple[str, int]:
        return self._locate(self.scale.morton_code(index))

    def group(self, index: Index) -> Index:
        shard, number = self._minishard_of(index)
        return int(shard, 16), number

    def _file(self, index: Index) -> Index:
        return index

    def _minishards_of(self, indexes: Sequence[Index]) -> list[tuple[str, int]]:
        if self._is_local or whole_files.get((self.store.token, self._document)):  # an index would cost its shard
            return []
        return list(dict.fromkeys(map(self._minishard_of, indexes)))[:_INDEXES_AHEAD]

    def expect(self, indexes: Sequence[Index]) -> None:
        """The first load reads the indexes of the later ones too, which would each wait two round trips for theirs."""
        self._expected = self._minishards_of(indexes)

    def prepare(self, indexes: Sequence[Index]) -> None:
        for place in self._minishards_of(indexes):
            self._meanwhile(self._shards.minishard(*place))

    async def _accept_index(self, file: str, part: Part, reply: Reply | None, asked_at: float) -> bool:
        if reply is None and not await self._is_really_absent(asked_at):
            return False
        if file.endswith(".shard"):  # and not an early one, whose index is another file
            self._witnesses.note(file, part, reply)
        return True

    async def _load(self, wants: Sequence[Want], emit: EmitOutcome, *, fresh: bool) -> None:
        expected, self._expected = self._expected, []
        ahead = [asyncio.ensure_future(self._shards.minishard(*place)) for place in expected]
        try:
            await self._load_group(wants, emit, fresh=fresh)
        finally:
            for task in ahead:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # the load that needs this index reports it

    async def _load_group(self, wants: Sequence[Want], emit: EmitOutcome, *, fresh: bool) -> None:
        place = self._minishard_of(wants[0].index)
        minishard = await self._shards.minishard(*place)
        if fresh:
            self.store.forget(minishard.file)
            minishard = await self._shards.minishard(*place, fresh=True)
        places = [minishard.find(self.scale.morton_code(want.index)) for want in wants]
        is_unchanged = functools.partial(self._shards.is_unchanged, *place, minishard)
        await self._load_from(minishard.file, minishard.version, wants, places, emit, is_unchanged)
