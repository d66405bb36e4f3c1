"""Reading a block without putting it together, where all its chunks are absent or hold one value."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from napari_ome_regions.arrays.chunked import ChunkedVoxels
from napari_ome_regions.arrays.picks import Block, Selection
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Derived, SelectedVoxels, Voxels
from napari_ome_regions.storage.chunks.borders import BorderChunks
from napari_ome_regions.storage.chunks.fetcher import claim
from napari_ome_regions.storage.chunks.palette import expanded
from napari_ome_regions.storage.chunks.source import Chunk, Held, Index

_HELD_BYTES = 2**28
_SAMPLE_STEP = 997


def is_uniform(block: Block) -> bool:
    """Whether it is one voxel that stands for all, as `Sparing` gives."""
    return not any(stride for stride, size in zip(block.strides, block.shape, strict=True) if size > 1)


def stored_box(voxels: Voxels) -> SelectedVoxels | None:
    """`voxels` as a plain box of a stored array, if they are one.

    In any others an absent chunk says nothing: edited labels may be painted just there.
    """
    view = voxels.view(voxels.whole)
    if not isinstance(view, SelectedVoxels) or not isinstance(view.base, ChunkedVoxels):
        return None
    return view if all(isinstance(pick, range) and abs(pick.step) == 1 for pick in view.picks) else None


def sparing(voxels: Voxels) -> Voxels:
    """The same voxels for a job that does not write to its blocks, and asks `is_uniform` of each."""
    return Sparing(voxels) if stored_box(voxels) else voxels


class Sparing(Derived):
    def read(self, selection: Selection, options: ReadOptions) -> Block:
        (touched,) = self.base.touched(selection)
        if not 0 < touched.nbytes <= _HELD_BYTES:
            return self.base.read(selection, options)
        source, fetched = touched.source, _Fetched(options.borders)

        def deliver(index: Index, chunk: Held) -> None:
            fetched.chunks[source.token, index] = expanded(chunk)

        missing = [index for index in touched.indexes() if not fetched.takes_over((source.token, index))]
        claim(source, missing, options.urgency, deliver).wait(options.cancel)
        chunks = list(fetched.chunks.values())
        value = next((chunk.flat[0] for chunk in chunks[:1] if chunk.size), self.fill)
        if not all(holds_only(chunk, value) if chunk.size else self.fill == value for chunk in chunks):
            return self.base.read(selection, replace(options, borders=fetched))
        if options.on_chunk:
            for chunk in chunks:
                options.on_chunk(source.nbytes, bool(chunk.size))
        return np.broadcast_to(np.array(value, self.dtype), [len(pick) for pick in selection])


def holds_only(chunk: Chunk, value: object) -> bool:
    if is_uniform(chunk):
        return bool(chunk.flat[0] == value)
    values = chunk.ravel("K")
    return bool((values[::_SAMPLE_STEP] == value).all() and values.min() == values.max())


class _Fetched(BorderChunks):
    """Hands a read the chunks that are here already, and passes on what it leaves for later blocks."""

    def __init__(self, shared: BorderChunks | None) -> None:
        self.chunks: dict[Hashable, Chunk] = {}
        self._shared = shared

    def takes_over(self, key: Hashable) -> bool:
        if self._shared and (chunk := self._shared.get(key)) is not None:
            self.chunks[key] = chunk
        return key in self.chunks

    def get(self, key: Hashable) -> Chunk | None:
        return self.chunks.get(key)

    def keep(self, key: Hashable, chunk: Chunk, *, is_local: bool) -> None:
        if self._shared:
            self._shared.keep(key, chunk, is_local=is_local)

    def drop(self, key: Hashable) -> None:
        if self._shared:
            self._shared.drop(key)
