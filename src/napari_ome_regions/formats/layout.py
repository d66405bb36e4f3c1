"""How an array lies in files, and turning those files into chunks."""

from __future__ import annotations

import functools
import math
import operator
import struct
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.formats.codecs import Bytes, Codec
from napari_ome_regions.text import format_shape

Flavour = Literal["zarr2", "zarr3", "n5"]
ARRAY_DOCUMENTS: dict[Flavour, str] = {"zarr3": "zarr.json", "zarr2": ".zarray", "n5": "attributes.json"}


@dataclass(frozen=True)
class Packing:
    """How one block of numbers became bytes: its axes were put in `order`, then `codecs` were applied."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: tuple[int, ...]
    codecs: tuple[Codec, ...] = ()

    def unpack(self, data: Bytes) -> NDArray[Any]:
        size = math.prod(self.shape) * self.dtype.itemsize
        for number in reversed(range(len(self.codecs))):
            exact = all(codec.keeps_size for codec in self.codecs[:number])
            data = self.codecs[number].decode(data, size, exact=exact)
        if len(data) != size:
            raise ValueError(f"it has {len(data)} bytes instead of {size}")
        block = np.frombuffer(data, self.dtype).reshape([self.shape[axis] for axis in self.order])
        if self.order != tuple(range(len(self.shape))):
            block = block.transpose(np.argsort(self.order))
        return block.astype(self.dtype.newbyteorder("="), copy=False)


@dataclass(frozen=True)
class ArrayLayout:
    """Axes are in C order, so those of N5 are reversed."""

    flavour: Flavour
    shape: tuple[int, ...]
    packing: Packing
    fill: Any = 0
    prefix: str = ""
    separators: tuple[str, ...] = ("/",)
    index: Packing | None = None
    """Of a shard's table of chunks."""
    index_first: bool = False
    dimension_names: tuple[str, ...] | None = None

    @property
    def chunks(self) -> tuple[int, ...]:
        return self.packing.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.packing.dtype.newbyteorder("=")

    @property
    def document(self) -> str:
        return ARRAY_DOCUMENTS[self.flavour]

    @functools.cached_property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    @property
    def chunks_per_file(self) -> tuple[int, ...] | None:
        return self.index.shape[:-1] if self.index else None

    @property
    def index_part(self) -> tuple[int, int]:
        size = 8 * math.prod(self.index.shape) + 4 * len(self.index.codecs) if self.index else 0
        return 0 if self.index_first else -size, size

    def key(self, file: tuple[int, ...], separator: str) -> str:
        return self.prefix + separator.join(map(str, file[::-1] if self.flavour == "n5" else file))

    def decode_index(self, data: bytes) -> NDArray[Any]:
        return (self.index or self.packing).unpack(data)

    def decode(self, data: Bytes, index: tuple[int, ...]) -> NDArray[Any]:
        if self.flavour != "n5":
            return self.packing.unpack(data)
        header = struct.Struct(f">HH{len(self.shape)}I")
        if len(data) < header.size:
            raise ValueError("it is shorter than an N5 block header")
        mode, ndim, *sizes = header.unpack_from(data)
        if mode:
            kind = {1: "varlength", 2: "object"}.get(mode, "unknown")
            raise ValueError(f"its N5 block mode is {mode} ({kind}), and only the default mode is supported")
        shape = tuple(sizes[::-1])
        if ndim != len(shape) or any(map(operator.gt, shape, self.chunks)):
            raise ValueError(f"its header says {format_shape(shape)}, but blocks are {format_shape(self.chunks)}")
        block = replace(self.packing, shape=shape).unpack(memoryview(data)[header.size :])
        # A block may be shorter than its place, as when the array has grown since. tensorstore reads the rest as 0.
        place = [min(c, n - i * c) for c, n, i in zip(self.chunks, self.shape, index, strict=True)]
        lacking = [(0, max(0, needed - size)) for needed, size in zip(place, shape, strict=True)]
        return np.pad(block, lacking) if any(map(any, lacking)) else block
