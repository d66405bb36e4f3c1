"""The connected pieces of each block, kept as runs in scratch files, so that the source is read only once."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.blocks import Edges
from napari_ome_regions.arrays.derived import BoxVoxels
from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.export.pieces import blocks_meeting, place_in
from napari_ome_regions.objects.components.keys import KeyGrid, Keys, Mask

_UNKNOWN = -1
"""In place of a piece's number."""


class Found(NamedTuple):
    """For each piece of a block: how many voxels it has, and the key of its first in the whole volume."""

    sizes: NDArray[np.int64]
    firsts: Keys
    has_unknown: bool = False


NOTHING = Found(np.empty(0, np.int64), np.empty(0, np.intp))


@dataclass(frozen=True)
class PieceFiles:
    """A block has two files: all its runs by its own keys, and those on its rim by the keys of the whole volume."""

    folder: Path
    whole: KeyGrid
    edges: Edges

    def number_of(self, box: Box) -> int:
        place = [bisect.bisect_left(along, span.start) for along, span in zip(self.edges, box, strict=True)]
        return int(np.ravel_multi_index(place, [len(along) - 1 for along in self.edges]))

    def keys_of(self, box: Box) -> KeyGrid:
        return replace(self.whole, shape=tuple(map(len, box)))

    def blocks_meeting(self, box: Sequence[range]) -> Iterator[Box]:
        return itertools.product(*map(blocks_meeting, self.edges, box))

    def _write(
        self, box: Box, kind: str, dtype: type[np.integer], starts: Keys, stops: Keys, pieces: NDArray[Any]
    ) -> None:
        from numcodecs import Zstd

        rows = np.stack([np.diff(starts, prepend=0), stops - starts, pieces], dtype=dtype)
        (self.folder / f"{self.number_of(box)}.{kind}").write_bytes(Zstd(1).encode(rows) if rows.size else b"")

    def _read(self, box: Box, kind: str, dtype: type[np.integer]) -> tuple[Keys, Keys, NDArray[Any]]:
        from numcodecs import Zstd

        packed = (self.folder / f"{self.number_of(box)}.{kind}").read_bytes()
        steps, lengths, pieces = np.frombuffer(packed and Zstd().decode(packed), dtype).reshape(3, -1)
        starts = np.cumsum(steps, dtype=np.intp)
        return starts, starts + lengths, pieces

    def runs(self, box: Box) -> tuple[Keys, Keys, NDArray[Any]]:
        return self._read(box, "runs", np.int32)

    def rim(self, box: Box) -> tuple[Keys, Keys, NDArray[Any]]:
        return self._read(box, "rim", np.int64)

    def add(self, box: Box, mask: Mask, unknown: Mask | None) -> Found:
        """Label a block. One with neither objects nor unknown voxels gets no files."""
        unknown = unknown if unknown is not None and unknown.any() else None
        if unknown is None and not mask.any():
            return NOTHING
        own = self.keys_of(box)
        starts, stops, pieces = own.label(mask)
        lengths, indexes = stops - starts, own.indexes(starts)
        on_rim = indexes[-1] + lengths == own.shape[-1]
        for at, size in zip(indexes[-own.space :], own.shape[-own.space :], strict=True):
            on_rim |= (at == 0) | (at == size - 1)
        keys = self.whole.keys([at + span.start for at, span in zip(indexes, box, strict=True)])
        self._write(box, "rim", np.int64, keys[on_rim], (keys + lengths)[on_rim], pieces[on_rim])
        sizes = np.bincount(pieces, lengths).astype(np.int64)
        firsts = np.full(len(sizes), np.iinfo(np.intp).max)
        np.minimum.at(firsts, pieces, keys)
        if unknown is not None:
            more_starts, more_stops = own.runs(unknown)
            at = np.searchsorted(starts, more_starts)
            starts, stops = np.insert(starts, at, more_starts), np.insert(stops, at, more_stops)
            pieces = np.insert(pieces, at, _UNKNOWN)
        self._write(box, "runs", np.int32, starts, stops, pieces)
        return Found(sizes, firsts, unknown is not None)


def joins(files: PieceFiles, offsets: NDArray[np.int64], box: Box, options: ReadOptions) -> NDArray[np.int64]:
    """Rows of two pieces that touch, from a block and one before it. `offsets` numbers each block's first piece."""
    space = files.whole.space
    around = [*box[:-space], *(range(max(span.start - 1, 0), span.stop + 1) for span in box[-space:])]
    around = [range(span.start, min(span.stop, size)) for span, size in zip(around, files.whole.shape, strict=True)]
    own, rims = files.number_of(box), []
    for other in files.blocks_meeting(around):
        if (number := files.number_of(other)) > own or offsets[number] == offsets[number + 1]:
            continue
        options.cancel.check()
        starts, stops, pieces = files.rim(other)
        *row, x = files.whole.indexes(starts)
        near = (x < around[-1].stop) & (x + (stops - starts) > around[-1].start)
        for at, span in zip(row, around, strict=False):
            near &= (span.start <= at) & (at < span.stop)
        rims.append((starts[near], stops[near], pieces[near] + offsets[number]))
    starts, stops, pieces = map(np.concatenate, zip(*rims, strict=True))
    order = np.argsort(starts, kind="stable")
    some, others = (pieces[order][runs] for runs in files.whole.touching(starts[order], stops[order]))
    later, earlier = np.maximum(some, others), np.minimum(some, others)
    across = (later >= offsets[own]) & (earlier < offsets[own])
    # One number for each pair, which cannot overflow: a block has few pieces.
    count = offsets[own + 1] - offsets[own]
    earlier, later = np.divmod(np.unique(earlier[across] * count + (later[across] - offsets[own])), count)
    return np.stack([earlier, later + offsets[own]], axis=1)


class Numbered(BoxVoxels):
    """The pieces of all blocks, each with the id of its object. Only writers read it, so a block may be a mere view."""

    def __init__(
        self, files: PieceFiles, stored: NDArray[np.bool_], offsets: NDArray[np.int64], ids: Block, unknown: int
    ) -> None:
        """`stored` says which blocks have files."""
        self._files, self._stored, self._offsets, self._ids, self._unknown = files, stored, offsets, ids, unknown
        self.shape, self.dtype = files.whole.shape, ids.dtype

    def read_box(self, box: Sequence[range], options: ReadOptions) -> Block:
        shape = [len(span) for span in box]
        blocks = [block for block in self._files.blocks_meeting(box) if self._stored[self._files.number_of(block)]]
        if not blocks:
            return np.broadcast_to(self.dtype.type(0), shape)
        if blocks == [tuple(box)]:
            return self._painted(blocks[0])[tuple(map(slice, shape))]
        out = np.zeros(shape, self.dtype)
        for block in blocks:
            options.cancel.check()
            out[place_in(block, box)] = self._painted(block)[place_in(box, block)]
        return out

    def _painted(self, block: Box) -> Block:
        number, keys = self._files.number_of(block), self._files.keys_of(block)
        starts, stops, pieces = self._files.runs(block)
        own = self._ids[self._offsets[number] : self._offsets[number + 1]]
        values = np.zeros(2 * len(starts) + 1, self.dtype)
        values[1::2] = np.append(own, np.array(self._unknown, self.dtype))[pieces]  # _UNKNOWN picks the last
        if (stops - starts).sum() == math.prod(keys.shape) and (values[1::2] == values[1]).all():
            return np.broadcast_to(values[1], keys.padded)
        borders = np.stack([starts, stops], axis=1).reshape(-1)
        return np.repeat(values, np.diff(borders, prepend=0, append=math.prod(keys.padded))).reshape(keys.padded)
