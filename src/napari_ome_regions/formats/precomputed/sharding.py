"""The sharded format: values by 64-bit keys, found through a shard's index and then a minishard's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.formats.arrays import MAX_CHUNKS_PER_SHARD
from napari_ome_regions.formats.codecs import Bytes, Codec
from napari_ome_regions.formats.fields import Fields, optional_integer, shown

_TYPE = "neuroglancer_uint64_sharded_v1"
_MURMUR = "murmurhash3_x86_128"
_GZIP = Codec("gzip")
_MOST_INDEX_BYTES = 24 * MAX_CHUNKS_PER_SHARD
_LARGEST_FILE = 2**60


@dataclass(frozen=True)
class Sharding:
    preshift_bits: int
    minishard_bits: int
    shard_bits: int
    is_hashed: bool
    has_gzip_index: bool
    has_gzip_data: bool

    @property
    def index_bytes(self) -> int:
        """The length of the index with which each shard starts."""
        return 16 << self.minishard_bits

    def locate(self, key: int) -> tuple[str, int]:
        """The name of the shard that would hold a key, without its suffix, and the number of the minishard."""
        number = key >> self.preshift_bits
        if self.is_hashed:
            import mmh3

            number = mmh3.hash128(number.to_bytes(8, "little"), 0, False) % 2**64
        shard, minishard = divmod(number, 2**self.minishard_bits)
        return f"{shard % 2**self.shard_bits:0{-(-self.shard_bits // 4)}x}", minishard

    def decode_index(self, data: Bytes) -> NDArray[np.uint64]:
        """A minishard's three rows: its keys in order, where each value starts after the shard's index, its length."""
        if self.has_gzip_index:
            data = _GZIP.decode(data, _MOST_INDEX_BYTES, exact=True)
        if len(data) % 24 or len(data) > _MOST_INDEX_BYTES:
            raise ValueError(f"a minishard's index cannot have {len(data)} bytes")
        steps, gaps, sizes = np.frombuffer(data, "<u8").reshape(3, -1)
        # The sums wrap around, which is how a writer states a step backwards.
        table = np.stack([steps.cumsum(), (gaps + sizes).cumsum() - sizes, sizes])
        if table[1:].max(initial=0) > _LARGEST_FILE:
            raise ValueError("a minishard's index has an impossible entry")
        return np.asarray(table.take(table[0].argsort(kind="stable"), axis=1))

    def unpack(self, data: Bytes, limit: int) -> Bytes:
        """A value of at most `limit` bytes."""
        return _GZIP.decode(data, limit, exact=True) if self.has_gzip_data else data


def parse_sharding(value: object, fields: Fields) -> Sharding | None:
    if value is None:
        return None

    def choice(name: str, known: tuple[str, ...], default: str | None = None) -> str:
        given = fields.get(value, name)
        if (text := str(default if given is None else given).strip().lower()) not in known:
            raise fields.error(f"sharding.{name}", f"must be {' or '.join(known)}, but is {shown(given)}.")
        return text

    def bits(name: str, most: int) -> int:
        number = optional_integer(given := fields.get(value, name))
        if number is None or not 0 <= number <= most:
            raise fields.error(f"sharding.{name}", f"must be a whole number from 0 to {most}, but is {shown(given)}.")
        return number

    choice("@type", (_TYPE,), _TYPE)
    return Sharding(
        bits("preshift_bits", 64),
        bits("minishard_bits", 32),
        bits("shard_bits", 64),
        is_hashed=choice("hash", ("identity", _MURMUR)) == _MURMUR,
        has_gzip_index=choice("minishard_index_encoding", ("raw", "gzip"), "raw") == "gzip",
        has_gzip_data=choice("data_encoding", ("raw", "gzip"), "raw") == "gzip",
    )
