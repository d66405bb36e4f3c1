"""Reading a box of labels as runs, at a cost that follows what is stored and not the size of the box."""

from __future__ import annotations

import functools
import itertools
import math
import threading
from typing import Any

import numpy as np

from napari_ome_regions.arrays.chunked import ChunkedVoxels
from napari_ome_regions.arrays.jobs import Box
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import SelectedVoxels, Voxels
from napari_ome_regions.export.uniform import stored_box
from napari_ome_regions.objects.lattice import LabelRuns, Lattice, in_order, no_runs
from napari_ome_regions.objects.runs import run_borders
from napari_ome_regions.storage.chunks.fetcher import claim
from napari_ome_regions.storage.chunks.palette import expanded
from napari_ome_regions.storage.chunks.source import ABSENT, Held, Index


class TooManyRunsError(Exception):
    """A box has more runs than were allowed, as noise does."""


def read_runs(volume: Voxels, lattice: Lattice, box: Box, options: ReadOptions, most: float = math.inf) -> LabelRuns:
    """The runs of every value but 0. `box` has three axes; a 2D volume is its one plane."""
    view = stored_box(volume)
    if view is None:
        block = volume.read(box[-len(volume.shape) :], options)
        if block.size > most and np.count_nonzero(block[..., 1:] != block[..., :-1]) > most:
            raise TooManyRunsError
        return runs_of(block, lattice, box, volume.dtype)
    pieces = _runs_by_chunk(view, lattice, box, options, most)
    return _mended(in_order(pieces)) if pieces else no_runs(volume.dtype)


def runs_of(block: Block, lattice: Lattice, box: Box, dtype: np.dtype[Any]) -> LabelRuns:
    if not any(block.strides):  # a uniform chunk, of which one voxel is kept
        z, y = np.ix_(np.arange(box[0].start, box[0].stop), np.arange(box[1].start, box[1].stop))
        starts = lattice.key(z, y, box[2].start).reshape(-1)[: None if block.flat[0] else 0]
        return LabelRuns(np.full(len(starts), block.flat[0], dtype), starts, starts + len(box[2]))
    block = np.ascontiguousarray(block)
    borders = run_borders(block)
    values = block.reshape(-1)[borders[:-1]]
    kept = np.flatnonzero(values != 0)
    firsts = borders[kept]
    row = firsts // len(box[2])
    z = row // len(box[1])
    starts = lattice.key(z, row - z * len(box[1]), firsts - row * len(box[2]))
    starts += lattice.key(*(span.start for span in box))
    return LabelRuns(values[kept].astype(dtype, copy=False), starts, starts + (borders[kept + 1] - firsts))


def _runs_by_chunk(
    view: SelectedVoxels, lattice: Lattice, box: Box, options: ReadOptions, most: float
) -> list[LabelRuns]:
    """The block is never put together, so an absent chunk costs nothing, and the others are seen just once."""
    stored, picks = view.base, [pick for pick in view.picks if isinstance(pick, range)]
    assert isinstance(stored, ChunkedVoxels)
    spans = dict(zip(view.order, box[-len(view.order) :], strict=True))
    parts = [
        _parts_by_chunk(pick, spans.get(axis, range(1)), size)
        for axis, (pick, size) in enumerate(zip(picks, stored.chunk_shape, strict=True))
    ]
    order = [*(axis for axis in range(len(picks)) if axis not in view.order), *view.order]
    scan = functools.partial(runs_of, lattice=lattice, dtype=view.dtype)
    found: list[LabelRuns] = []
    count, counting = 0, threading.Lock()

    def deliver(index: Index, chunk: Held) -> None:
        nonlocal count
        if count > most:
            return
        if chunk is ABSENT:
            if not stored.fill:
                return
            chunk = np.broadcast_to(np.array(stored.fill, view.dtype), stored.chunk_shape)
        keys, places = zip(*(along[at] for along, at in zip(parts, index, strict=True)), strict=True)
        runs = scan(expanded(chunk)[keys].transpose(order), box=(range(1), *(places[axis] for axis in view.order))[-3:])
        if runs.size:
            with counting:
                found.append(runs)
                count += runs.size

    claim(stored.source, list(itertools.product(*parts)), options.urgency, deliver).wait(options.cancel)
    if count > most:
        raise TooManyRunsError
    return found


def _parts_by_chunk(pick: range, span: range, size: int) -> dict[int, tuple[slice, range]]:
    """For each chunk along an axis: which of its voxels lie in `span` of the view, and where."""
    parts, at = {}, span.start
    while at < span.stop:
        number, first = divmod(pick[at], size)
        count = min(size - first if pick.step > 0 else first + 1, span.stop - at)
        stop = first + count * pick.step
        parts[number] = slice(first, stop if stop >= 0 else None, pick.step), range(at, at + count)
        at += count
    return parts


def _mended(runs: LabelRuns) -> LabelRuns:
    """With the runs joined that the borders of chunks have cut."""
    ends = np.flatnonzero(np.append((runs.stops[:-1] != runs.starts[1:]) | (runs.ids[:-1] != runs.ids[1:]), True))
    return LabelRuns(runs.ids[ends], runs.starts[np.append(0, ends[:-1] + 1)], runs.stops[ends])
