"""How one scale of a volume lies in files, and turning those files into chunks."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.formats import jpeg
from napari_ome_regions.formats.codecs import Bytes, Codec
from napari_ome_regions.formats.layout import Packing
from napari_ome_regions.formats.precomputed.files import SUFFIXES, compressor_of, unpacked
from napari_ome_regions.formats.precomputed.segmentation import Shape, decode_segmentation
from napari_ome_regions.formats.precomputed.sharding import Sharding
from napari_ome_regions.geometry.grid import centre_from_edge

INFO = "info"
SEGMENTATION = "compressed_segmentation"
PICTURES = {"jpeg": "imagecodecs_jpeg", "png": "imagecodecs_png", "jxl": "imagecodecs_jpegxl"}


@dataclass(frozen=True)
class Scale:
    """Vectors are in z, y, x. Chunks and their indexes have a channel axis before those, if there are several."""

    folder: str
    size: Shape
    resolution: tuple[float, ...]
    """In nm."""
    offset: Shape
    """How many voxels lie between the world's origin and the first outer edge."""
    chunk_size: Shape
    channels: int
    dtype: np.dtype[Any]
    encoding: str
    block_size: Shape = ()
    sharding: Sharding | None = None
    is_hidden: bool = False

    @property
    def first_centre(self) -> tuple[float, ...]:
        """In nm. At every scale, the voxel with the number 0 has its outer edge at the world's origin."""
        return tuple(centre_from_edge(at * size, size) for at, size in zip(self.offset, self.resolution, strict=True))

    def with_channels(self, space: Shape) -> Shape:
        return (self.channels, *space) if self.channels > 1 else space

    @functools.cached_property
    def chunk_bytes(self) -> int:
        return self.channels * math.prod(self.chunk_size) * self.dtype.itemsize

    @property
    def most_bytes(self) -> int:
        """Of an encoded chunk."""
        return 2 * self.chunk_bytes + 2**20

    @functools.cached_property
    def chunk_counts(self) -> Shape:
        return tuple(-(-length // size) for length, size in zip(self.size, self.chunk_size, strict=True))

    @property
    def document(self) -> str:
        return INFO

    @property
    def separators(self) -> tuple[str, ...]:
        """What a chunk's name may end in."""
        return SUFFIXES

    @property
    def chunks_per_file(self) -> Shape | None:
        """Keys may be hashed, so a shard may hold any of the chunks."""
        return self.chunk_counts if self.sharding else None

    @property
    def index_part(self) -> tuple[int, int]:
        return 0, self.sharding.index_bytes if self.sharding else 0

    def decode_index(self, data: bytes) -> NDArray[Any]:
        assert self.sharding
        return self.sharding.decode_index(data)

    def key(self, file: Shape, separator: str) -> str:
        """The file that holds the chunk with this index."""
        if self.sharding:
            return f"{self.folder}/{self.sharding.locate(self.morton_code(file))[0]}.shard"
        starts = [at + i * size for at, i, size in zip(self.offset, file[-3:], self.chunk_size, strict=True)]
        z, y, x = (f"{start}-{start + size}" for start, size in zip(starts, self._extent(file), strict=True))
        return f"{self.folder}/{x}_{y}_{z}{separator}"

    @functools.cached_property
    def _bit_places(self) -> list[Shape]:
        """For each axis, where its bits go in a Morton code: x first, and without those that no chunk needs."""
        bits = sorted(
            (bit, -axis) for axis, count in enumerate(self.chunk_counts) for bit in range((count - 1).bit_length())
        )
        return [tuple(place for place, (_, owner) in enumerate(bits) if owner == -axis) for axis in range(3)]

    def morton_code(self, index: Shape) -> int:
        """A chunk's key in the shards."""
        return sum(map(_spread, index[-3:], self._bit_places))

    def _extent(self, index: Shape) -> Shape:
        """Chunks at the far edges are stored smaller."""
        axes = zip(index[-3:], self.chunk_size, self.size, strict=True)
        return tuple(min(size, length - i * size) for i, size, length in axes)

    def _content(self, data: Bytes, plain_size: int | None = None) -> Bytes:
        limit = plain_size or self.most_bytes
        return self.sharding.unpack(data, limit) if self.sharding else unpacked(data, limit, plain_size)

    def decode(self, data: Bytes, index: Shape) -> NDArray[Any]:
        extent = self._extent(index)
        shape = self.with_channels(extent)
        size = math.prod(shape) * self.dtype.itemsize
        if self.encoding == SEGMENTATION:
            return np.stack([ids.take(numbers) for ids, numbers in self.decode_palettes(data, index)]).reshape(shape)
        if self.encoding == "raw":
            order = tuple(range(len(shape)))
            return Packing(shape, self.dtype.newbyteorder("<"), order).unpack(self._content(data, size))
        picture = self._content(data)
        # libjpeg would make up the missing rows.
        if self.encoding == "jpeg" and jpeg.END not in bytes(picture[-16:]):
            raise ValueError("it is not a whole JPEG")
        order = (1, 2, 3, 0) if self.channels > 1 else (0, 1, 2)
        return Packing(shape, self.dtype, order, (Codec(PICTURES[self.encoding]),)).unpack(picture)

    def decode_palettes(self, data: Bytes, index: Shape) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """Of compressed_segmentation: for each channel its ids, and for each voxel the number of one."""
        return decode_segmentation(self._content(data), self.channels, self._extent(index), self.block_size, self.dtype)

    @property
    def depth_axis(self) -> int | None:
        return 0 if self.encoding in ("raw", "jpeg") and self.channels == 1 and self.chunk_size[0] > 1 else None

    def share_for(self, depth: int) -> float:
        return depth / self.chunk_size[0]

    def decode_start(self, data: Bytes, size: int, index: Shape) -> NDArray[Any] | None:
        """The whole planes in `data`, which is the start of `size` bytes. None if only all of it can tell."""
        extent = self._extent(index)
        if self.encoding == "jpeg":
            return _first_planes_of_jpeg(data, extent)
        if self.sharding:
            codec = Codec("gzip") if self.sharding.has_gzip_data else None
        else:
            codec = compressor_of(data)
            may_be_plain = size == math.prod(extent) * self.dtype.itemsize
            if (codec.step is None or may_be_plain) if codec else not may_be_plain:
                return None
        packing = Packing(extent, self.dtype.newbyteorder("<"), (0, 1, 2), (codec,) if codec else ())
        return packing.unpack_start(data, size, 0)


def _first_planes_of_jpeg(data: Bytes, extent: Shape) -> NDArray[Any] | None:
    if (samples := jpeg.first_samples(data, math.prod(extent))) is None:
        return None
    plane = extent[1] * extent[2]
    return samples[: len(samples) // plane * plane].reshape(-1, *extent[1:]).copy()  # not to keep the made-up rest


@functools.lru_cache(2**14)
def _spread(number: int, places: Shape) -> int:
    return sum((number >> bit & 1) << place for bit, place in enumerate(places))
