"""Decoding compressed_segmentation: each small block has a table of its ids, and a few bits for each voxel.

The library of that name trusts the offsets in the data, and gives eight bytes a voxel where the cache wants one.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.formats.codecs import Bytes

Shape = tuple[int, ...]
Words = NDArray[np.uint32]


def decode_segmentation(
    data: Bytes, channels: int, shape: Shape, block: Shape, dtype: np.dtype[Any]
) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """For each channel `ids` and `numbers`, such that its voxels are `ids[numbers]`. Shapes are in z, y, x."""
    if len(data) % 4 or len(data) < 4 * channels:
        raise ValueError("it is cut short")
    words = np.frombuffer(data, "<u4")
    if words[0] != channels:
        raise ValueError("it does not start as compressed_segmentation does")
    try:
        return [_channel(words[start:], shape, block, dtype) for start in words[:channels].tolist()]
    except IndexError:
        raise ValueError("it points past its own end") from None


def _channel(words: Words, shape: Shape, block: Shape, dtype: np.dtype[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    grid = [-(-length // size) for length, size in zip(shape, block, strict=True)]
    count, voxels, step = math.prod(grid), math.prod(block), dtype.itemsize // 4
    if len(words) < 2 * count:
        raise ValueError("it is cut short")
    first, starts = words[: 2 * count].reshape(count, 2).T.astype(np.intp)
    tables, widths = first & 0xFFFFFF, first >> 24

    # Blocks of one width are decoded together. Each has a row of `entries`, and its codes count along that row.
    groups = []
    for bits in np.flatnonzero(np.bincount(widths)).tolist():
        if bits not in (0, 1, 2, 4, 8, 16, 32):
            raise ValueError(f"a block has {bits} bits for each voxel")
        members = np.flatnonzero(widths == bits)
        codes = _codes(words, starts[members], bits, voxels) if bits else None
        if codes is None:
            entries = np.zeros((len(members), 1), np.intp)
        elif 2**bits > voxels:
            entries, codes = codes.astype(np.intp), None
        else:  # a table's length is not stated, and what follows its last entry is no id
            last = codes.max(axis=1, keepdims=True)
            entries = np.minimum(np.arange(int(last.max()) + 1), last)
        groups.append((members, codes, _ids_at(words, tables[members, None] + step * entries, dtype)))

    ordered = np.sort(np.concatenate([table.ravel() for _, _, table in groups]))
    ids = ordered[np.concatenate(([True], ordered[1:] != ordered[:-1]))]
    if len(ids) == 1:
        return ids, np.broadcast_to(np.uint8(0), shape)
    numbers = np.empty((count, voxels), np.min_scalar_type(len(ids) - 1))
    for members, codes, table in groups:
        numbers[members] = _looked_up(np.searchsorted(ids, table).astype(numbers.dtype), codes)
    return ids, _joined(numbers, grid, block)[: shape[0], : shape[1], : shape[2]]


def _codes(words: Words, starts: NDArray[np.intp], bits: int, voxels: int) -> NDArray[Any]:
    """A row for each block."""
    length = -(-voxels * bits // 32)
    if starts.max() + length > len(words):
        raise IndexError
    packed = np.ndarray((len(words) - length + 1, length), words.dtype, words, strides=(4, 4))[starts]
    if bits >= 8:
        return packed.view(f"<u{bits // 8}")[:, :voxels]
    return _spread(bits).take(packed.view(np.uint8)).view(np.uint8)[:, :voxels]


@functools.cache
def _spread(bits: int) -> NDArray[Any]:
    """For each byte, one number that has a byte for each of its codes."""
    codes = np.arange(256)[:, None] >> np.arange(0, 8, bits) & 2**bits - 1
    return np.asarray(codes.astype(np.uint8).view(f"u{8 // bits}").ravel())


def _ids_at(words: Words, places: NDArray[np.intp], dtype: np.dtype[Any]) -> NDArray[Any]:
    low = words.take(places).astype(dtype)
    return low if dtype.itemsize == 4 else low | words.take(places + 1).astype(dtype) << 32


def _looked_up(rows: NDArray[Any], codes: NDArray[Any] | None) -> NDArray[Any]:
    """Each row of `codes` in its own of `rows`."""
    if codes is None:
        return rows
    if rows.shape[1] == 2:  # most blocks that are not uniform, and far quicker than a lookup
        return np.asarray(rows[:, :1] + codes * (rows[:, 1:] - rows[:, :1]))
    firsts = np.arange(0, rows.size, rows.shape[1], dtype=np.min_scalar_type(rows.size))
    return np.asarray(rows.ravel().take(codes + firsts[:, None]))


def _joined(numbers: NDArray[Any], grid: list[int], block: Shape) -> NDArray[Any]:
    """Blocks side by side. Their rows are moved as single values, which is many times faster."""
    rows = numbers.view(f"V{block[2] * numbers.itemsize}").reshape(*grid, *block[:2])
    joined = np.ascontiguousarray(rows.transpose(0, 3, 1, 4, 2)).view(numbers.dtype)
    return joined.reshape([count * size for count, size in zip(grid, block, strict=True)])
