"""The voxels of an HDF5 dataset."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_ome_regions.catalog.files.hdf5_links import filters_of, missing_filters
from napari_ome_regions.storage.chunks.local_files import LocalFile, reading
from napari_ome_regions.storage.chunks.source import ABSENT, Chunk, Index

_GZIP, _SHUFFLE = 1, 2
_BAND_BYTES = 2**20


def _band(shape: Index, itemsize: int) -> Index:
    """For a dataset without chunks: about a megabyte that lies in one piece, and within one plane."""
    chunk, room, long_axes = [], max(1, _BAND_BYTES // itemsize), 0
    for size in reversed(shape):
        chunk.append(1 if long_axes >= 2 else min(size, 2 ** (room.bit_length() - 1)))
        room, long_axes = max(1, room // size), long_axes + (size > 4)
    return tuple(reversed(chunk))


@dataclass(frozen=True)
class Hdf5Chunks:
    """The `ChunkReader` of a dataset that `Hdf5Files` has found and checked."""

    files: Sequence[LocalFile]
    """The first has the dataset."""
    path: str
    shape: Index
    chunks: Index
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, files: Sequence[LocalFile], dataset: Any, *, unsigned: bool = False) -> Hdf5Chunks:
        """With `unsigned`, signed integers stand for the unsigned ones that have the same bits."""
        kind = "u" if dataset.dtype.kind == "b" or (unsigned and dataset.dtype.kind == "i") else dataset.dtype.kind
        dtype = np.dtype(f"{kind}{dataset.dtype.itemsize}")
        return cls(files, dataset.name, dataset.shape, dataset.chunks or _band(dataset.shape, dtype.itemsize), dtype)

    def read(self, indexes: Sequence[Index]) -> Iterator[Chunk]:
        import h5py

        for file in self.files:
            file.check()
        with reading(self.files[0].path), h5py.File(self.files[0].path, "r", rdcc_nbytes=0) as root:
            dataset = root[self.path]
            if dataset.is_virtual:  # its parts may need them, and a cluster's worker has not loaded them
                import hdf5plugin  # noqa: F401
            missing_filters(dataset)
            stored, filters = dataset.dtype, filters_of(dataset) if dataset.chunks else None
            # Only a type without padding bits has the same bytes in the file as in numpy.
            is_plain = filters in ([], [_GZIP], [_SHUFFLE, _GZIP]) and dataset.id.get_type() == h5py.h5t.py_create(
                stored
            )
            for index in indexes:
                start = tuple(at * size for at, size in zip(index, self.chunks, strict=True))
                chunk = self._unpacked(dataset.id, start, stored, filters or []) if is_plain else None
                if chunk is None and filters is not None and dataset.id.get_chunk_info_by_coord(start).size == 0:
                    yield ABSENT
                    continue
                if chunk is None:
                    chunk = dataset[tuple(slice(at, at + size) for at, size in zip(start, self.chunks, strict=True))]
                yield chunk.astype(stored.newbyteorder("="), copy=False).view(self.dtype)

    def _unpacked(self, dataset: Any, start: Index, stored: np.dtype[Any], filters: list[int]) -> Chunk | None:
        """h5py decodes under one lock, and with no bound on what a chunk expands to. None leaves a chunk to it."""
        import imagecodecs

        data: bytes | bytearray
        skipped, data = 1, b""
        with contextlib.suppress(RuntimeError, OSError):  # it was never written, or the library will say what is wrong
            skipped, data = dataset.read_direct_chunk(start)
        size = math.prod(self.chunks) * stored.itemsize
        if skipped:
            return None
        if filters:
            data = imagecodecs.deflate_decode(data, out=size)
        if len(data) != size:
            raise ValueError(f"a chunk has {len(data)} bytes instead of {size}")
        block = np.frombuffer(data, np.uint8)
        if _SHUFFLE in filters and stored.itemsize > 1:
            block = np.stack(list(block.reshape(stored.itemsize, -1)), axis=1)
        return block.view(stored).reshape(self.chunks)
