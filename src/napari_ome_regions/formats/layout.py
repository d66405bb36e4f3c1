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

from napari_ome_regions.formats import multisets
from napari_ome_regions.formats.codecs import Bytes, Codec
from napari_ome_regions.text import format_bytes, format_shape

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
        return self._array(data, self.shape)

    @functools.cached_property
    def _compressors(self) -> list[Codec]:
        return [codec for codec in self.codecs if not codec.is_trailer]

    @functools.cached_property
    def depth_axis(self) -> int | None:
        """The axis whose planes lie one after another, if the first of them can be decoded without the rest."""
        if len(self._compressors) > 1 or not all(codec.step for codec in self._compressors):
            return None
        return next((axis for axis in self.order if self.shape[axis] > 1), None)

    def share_for(self, depth: int) -> float:
        size = math.prod(self.shape) * self.dtype.itemsize
        step = max((codec.step or 1 for codec in self._compressors), default=1)
        return math.ceil(size * depth / self.shape[self.depth_axis or 0] / step) * step / size

    def unpack_start(self, data: Bytes, stored: int, axis: int) -> NDArray[Any]:
        """The whole planes along `axis` in `data`, the start of `stored` bytes. Checksums have to wait for the rest."""
        size = math.prod(self.shape) * self.dtype.itemsize
        with_trailers = size + 4 * (len(self.codecs) - len(self._compressors))
        if self._compressors:
            data = self._compressors[0].decode_start(data, with_trailers)
        elif stored != with_trailers:
            raise ValueError(f"it has {stored} bytes instead of {with_trailers}")
        plane = size // self.shape[axis]
        depth = min(len(data), size) // plane
        return self._array(data, (*self.shape[:axis], depth, *self.shape[axis + 1 :]))

    def _array(self, data: Bytes, shape: tuple[int, ...]) -> NDArray[Any]:
        """Over the start of `data`."""
        # Not through a memoryview where that can be helped: the garbage collector would track one for each chunk.
        buffer: Any = data
        if isinstance(data, memoryview) and data.nbytes == memoryview(data.obj).nbytes:
            buffer = data.obj
        block = np.frombuffer(buffer, self.dtype, math.prod(shape)).reshape([shape[axis] for axis in self.order])
        if self.order != tuple(range(len(self.shape))):
            block = block.transpose(np.argsort(self.order))
        return block.astype(self.dtype.newbyteorder("="), copy=False)


class MultisetPacking(Packing):
    """One of Paintera's blocks of label multisets, after its shape: a count of bytes, and those bytes."""

    def unpack(self, data: Bytes) -> NDArray[Any]:
        size, data = int.from_bytes(data[:4]), data[4:]
        if size > multisets.MAX_BLOCK_BYTES:
            raise ValueError(f"its label multisets take {format_bytes(size)}, which is too much")
        for codec in self.codecs:
            data = codec.decode(data, size, exact=True)
        if len(data) != size:
            raise ValueError(f"it has {len(data)} bytes instead of {size}")
        return multisets.commonest_ids(data, math.prod(self.shape)).reshape(self.shape)

    @functools.cached_property
    def depth_axis(self) -> int | None:
        return None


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
        packing, header = self._packing_of(data)
        block = packing.unpack(memoryview(data)[header:] if header else data)
        if block.shape == self.chunks:
            return block
        # An N5 block may be shorter than its place, as when the array has grown. tensorstore reads the rest as 0.
        lacking = self._lacking(block.shape, index)
        return np.pad(block, [(0, count) for count in lacking]) if any(lacking) else block

    @property
    def depth_axis(self) -> int | None:
        return self.packing.depth_axis

    def share_for(self, depth: int) -> float:
        return self.packing.share_for(depth)

    def decode_start(self, data: Bytes, size: int, index: tuple[int, ...]) -> NDArray[Any] | None:
        packing, header = self._packing_of(data)
        if any(self._lacking(packing.shape, index)):  # rare enough to wait for all of it
            return None
        return packing.unpack_start(memoryview(data)[header:], size - header, self.depth_axis or 0)

    def _lacking(self, shape: tuple[int, ...], index: tuple[int, ...]) -> list[int]:
        """By how much a block falls short of the part of the array that it stands for."""
        axes = zip(self.chunks, self.shape, index, shape, strict=True)
        return [max(0, min(chunk, length - i * chunk) - size) for chunk, length, i, size in axes]

    def _packing_of(self, data: Bytes) -> tuple[Packing, int]:
        """How a chunk is packed, and the length of the header before it. N5 blocks each state their shape."""
        if self.flavour != "n5":
            return self.packing, 0
        header = struct.Struct(f">HH{len(self.shape)}I")
        if len(data) < header.size:
            raise ValueError("it is shorter than an N5 block header")
        mode, ndim, *sizes = header.unpack_from(data)
        if mode != isinstance(self.packing, MultisetPacking):
            kind = {0: "default", 1: "varlength", 2: "object"}.get(mode, "unknown")
            raise ValueError(f"its N5 block mode is {mode} ({kind}), which does not fit `isLabelMultiset`")
        shape = tuple(sizes[::-1])
        if ndim != len(shape) or any(map(operator.gt, shape, self.chunks)):
            raise ValueError(f"its header says {format_shape(shape)}, but blocks are {format_shape(self.chunks)}")
        return replace(self.packing, shape=shape), header.size
