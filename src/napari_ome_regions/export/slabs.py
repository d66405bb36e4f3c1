"""Chunks and shards for a source that is stored in sections, so that it is read once and needs no scratch copy."""

from __future__ import annotations

import math
from collections.abc import Sequence

from napari_ome_regions.arrays.blocks import largest_block, regular_edges, stored_edges
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.export.copying import MOST_READS, reads_per_chunk, stored_chunk_bytes
from napari_ome_regions.geometry.region import SPACE

Shape = tuple[int, ...]

_SLAB_BYTES = 2**26
_CHUNK_VOXELS = 64**3


def fitted_to_sections(source: Voxels, axes: Sequence[str], chunks: Shape, block: Shape) -> tuple[Shape, Shape]:
    """`chunks` and `block` as they are, unless the source's pieces are longer than that block, and another holds them.

    Where they are huge, as a PNG or a chunk that is a whole plane may be, chunks get shallower and wider.
    """
    own, itemsize = stored_edges(source), source.dtype.itemsize
    pieces = largest_block(own)
    is_enlarged = math.prod(pieces) > stored_chunk_bytes(source)  # as labels on a finer grid are: cheap to read again
    if is_enlarged or all(piece <= length for piece, length in zip(pieces, block, strict=True)):
        return chunks, block
    space = [i for i, axis in enumerate(axes) if axis in SPACE]
    across = min(space, key=lambda i: pieces[i] / chunks[i]) if len(space) == 3 else None
    plane = [i for i in space if i != across]
    fitted = list(chunks)
    while True:
        slab = [-(-piece // size) * size for piece, size in zip(pieces, fitted, strict=True)]
        is_small = math.prod(slab) * itemsize <= 2 * _SLAB_BYTES
        if is_small or across is None or fitted[across] <= pieces[across]:
            break
        fitted[across] = 2 ** ((fitted[across] - 1).bit_length() - 1)
        if 4 * math.prod(fitted) <= _CHUNK_VOXELS:
            fitted = [min(2 * size, source.shape[i]) if i in plane else size for i, size in enumerate(fitted)]
    for i in (*reversed(plane), *([] if across is None else [across])):
        while slab[i] < min(block[i], source.shape[i]) and 4 * math.prod(slab) * itemsize <= _SLAB_BYTES:
            slab[i] *= 2
    if math.prod(reads_per_chunk(own, regular_edges(source.shape, slab))) <= MOST_READS:
        is_better = is_small or math.prod(slab) <= 2 * math.prod(pieces)
    else:  # tiles that do not line up with the slabs can at least be handed from one to the next
        is_better = is_small and across is not None and pieces[across] < fitted[across]
    return (tuple(fitted), tuple(slab)) if is_better else (chunks, block)
