"""Chunks and shards for a source that is stored in sections, so that it is read once and needs no scratch copy."""

from __future__ import annotations

import math
from collections.abc import Sequence

from napari_ome_regions.arrays.blocks import largest_block, stored_edges
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.storage.chunks.local_files import LocalChunks

Shape = tuple[int, ...]

_SLAB_BYTES = 2**26
_CHUNK_VOXELS = 64**3


def fitted_to_sections(source: Voxels, axes: Sequence[str], chunks: Shape, block: Shape) -> tuple[Shape, Shape]:
    """`chunks` and `block` as they are, unless the source is an image file whose pieces that block would cut.

    A block then holds whole pieces. Where those are huge, as a PNG's is, chunks get shallower and wider.
    """
    touched = list(source.touched(source.whole))
    if not touched or not all(isinstance(item.source, LocalChunks) for item in touched):
        return chunks, block
    pieces = largest_block(stored_edges(source))
    if all(piece <= length for piece, length in zip(pieces, block, strict=True)):
        return chunks, block
    plane = [i for i, axis in enumerate(axes) if axis in SPACE][-2:]
    across = next((i for i, axis in enumerate(axes) if axis in SPACE and i not in plane), None)
    fitted = list(chunks)
    while True:
        slab = [-(-piece // size) * size for piece, size in zip(pieces, fitted, strict=True)]
        is_small = math.prod(slab) * source.dtype.itemsize <= 2 * _SLAB_BYTES
        if is_small or across is None or fitted[across] <= pieces[across]:
            break
        fitted[across] = 2 ** ((fitted[across] - 1).bit_length() - 1)
        if 4 * math.prod(fitted) <= _CHUNK_VOXELS:
            fitted = [min(2 * size, source.shape[i]) if i in plane else size for i, size in enumerate(fitted)]
    for i in (*reversed(plane), *([] if across is None else [across])):
        while slab[i] < min(block[i], source.shape[i]) and 4 * math.prod(slab) * source.dtype.itemsize <= _SLAB_BYTES:
            slab[i] *= 2
    return tuple(fitted), tuple(slab)
