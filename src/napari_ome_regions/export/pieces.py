"""A scratch copy of an array, which is written in blocks of one shape and read in blocks of another.

Each written block is a file: a table of where its pieces begin, and then the pieces. No piece crosses an edge of
either kind of block, so that no byte is read twice. zarr cannot do that, as the two kinds need not nest.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_ome_regions.arrays.blocks import Edges, merged_edges
from napari_ome_regions.arrays.derived import BoxVoxels
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.reading import ReadOptions

_OFFSET = np.dtype("<u8")


def blocks_meeting(edges: Sequence[int], span: range) -> list[range]:
    """Along one axis, the blocks that share an index with `span`."""
    first, last = bisect.bisect_right(edges, span.start) - 1, bisect.bisect_left(edges, span.stop)
    return list(itertools.starmap(range, itertools.pairwise(edges[first : last + 1])))


def place_in(box: Sequence[range], within: Sequence[range]) -> tuple[slice, ...]:
    """Where, in a block of `within`, the voxels lie that it shares with `box`."""
    return tuple(
        slice(max(span.start - outer.start, 0), min(span.stop, outer.stop) - outer.start)
        for span, outer in zip(box, within, strict=True)
    )


class Pieces(BoxVoxels):
    def __init__(self, stem: Path, dtype: np.dtype[Any], written: Edges, read: Edges) -> None:
        """The names of its files begin with `stem`."""
        self._stem, self._files, self._pieces = stem, written, merged_edges(written, read)
        self.shape, self.dtype = tuple(along[-1] for along in written), dtype

    def _path(self, file: Sequence[range]) -> Path:
        return self._stem.with_name("-".join([self._stem.name, *(str(span.start) for span in file)]))

    def write(self, file: Sequence[range], block: Block) -> None:
        from numcodecs import Zstd

        codec = Zstd(1)
        pieces = itertools.product(*map(blocks_meeting, self._pieces, file))
        packed = [codec.encode(np.ascontiguousarray(block[place_in(piece, file)], self.dtype)) for piece in pieces]
        table = np.cumsum([(len(packed) + 1) * _OFFSET.itemsize, *map(len, packed)], dtype=_OFFSET)
        with self._path(file).open("wb") as out:
            out.writelines([table.tobytes(), *packed])

    def remove_ending_in(self, axis: int, stops: range) -> None:
        """Delete the files whose blocks stop within `stops` along one axis."""
        spans = [blocks_meeting(along, range(size)) for along, size in zip(self._files, self.shape, strict=True)]
        spans[axis] = [span for span in spans[axis] if span.stop in stops]
        for file in itertools.product(*spans):
            self._path(file).unlink(missing_ok=True)

    def read_box(self, box: Sequence[range], options: ReadOptions) -> Block:
        from numcodecs import Zstd

        out, codec = np.empty([len(span) for span in box], self.dtype), Zstd()
        wanted = [set(blocks) for blocks in map(blocks_meeting, self._pieces, box)]
        for file in itertools.product(*map(blocks_meeting, self._files, box)):
            options.cancel.check()
            held = list(map(blocks_meeting, self._pieces, file))
            along = [[n for n, span in enumerate(spans) if span in wanted[axis]] for axis, spans in enumerate(held)]
            with self._path(file).open("rb", buffering=0) as stored:
                for index in itertools.product(*along):
                    stored.seek(int(np.ravel_multi_index(index, list(map(len, held)))) * _OFFSET.itemsize)
                    start, stop = np.frombuffer(stored.read(2 * _OFFSET.itemsize), _OFFSET).tolist()
                    stored.seek(start)
                    piece = [spans[n] for spans, n in zip(held, index, strict=True)]
                    values = np.frombuffer(codec.decode(stored.read(stop - start)), self.dtype)
                    out[place_in(piece, box)] = values.reshape(list(map(len, piece)))[place_in(box, piece)]
        return out
