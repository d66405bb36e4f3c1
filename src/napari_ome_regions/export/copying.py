"""Reading a source in the blocks that a format writes: at most twice and in bounded memory, however it is chunked.

Chunks that are small beside the blocks are handed from block to block (`BorderChunks`). Any other source is
read once, in its own chunks, into scratch files (`Pieces`), which hold one layer of blocks at a time.
"""

from __future__ import annotations

import itertools
import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.blocks import (
    Edges,
    block_edges,
    blocks_between,
    grown_edges,
    largest_block,
    merged_edges,
    regular_edges,
    stored_edges,
)
from napari_ome_regions.arrays.jobs import Box, Job
from napari_ome_regions.arrays.picks import Block, indexes_of, simplify, take
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import SelectedVoxels, Voxels
from napari_ome_regions.errors import TargetError
from napari_ome_regions.export.pieces import Pieces, blocks_meeting
from napari_ome_regions.export.uniform import holds_only
from napari_ome_regions.geometry.grid import OUTSIDE
from napari_ome_regions.storage.chunks import borders
from napari_ome_regions.storage.loop import Cancel

T = TypeVar("T")

Positions = Sequence[NDArray[np.intp]]
"""For each axis, indexes that rise."""

MOST_READS = 2
"""How often a chunk may be read on average before scratch files are cheaper."""

_READ_BYTES = 2**25
_SMALL_CHUNK_VOXELS = 128**3
_CHUNK_BYTES_AT_ONCE = 2**28
_REREAD_SHARE = 0.6
"""Well below 1, as blocks that run side by side now and then both read a chunk."""


def copy_blocks(
    source: Voxels, edges: Edges, write: Callable[[Box, Block, Cancel], T], job: Job, folder: Path
) -> tuple[list[T], bool]:
    """What `write` returns for each block between `edges`, and whether the source had anything stored.

    `folder` takes scratch files. On a cluster, `write` is pickled.
    """
    repeats = reads_per_chunk(stored_edges(source), edges)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch, kept = Path(name), None
        if max(repeats) > 1 and job.scheduler is None and _suits_borders(source, repeats):
            kept = borders.BorderChunks(scratch, may_forget=_REREAD_SHARE * source.touched_bytes)
        elif math.prod(repeats) > MOST_READS and source.touched_bytes:
            return _copy_in_layers(source, edges, write, job, scratch)
        boxes = list(blocks_between(edges))
        results = _map_within_memory(job, _Copy(source, write, scratch), source, boxes, source.nbytes, kept)
    return [result for result, _ in results], any(found for _, found in results)


def reads_per_chunk(own: Edges, edges: Edges) -> list[float]:
    """Along each axis, how many of the blocks between `edges` read a chunk on average."""
    return [(len(both) - 1) / (len(along) - 1) for both, along in zip(merged_edges(own, edges), own, strict=True)]


def _copy_in_layers(
    source: Voxels, edges: Edges, write: Callable[[Box, Block, Cancel], T], job: Job, scratch: Path
) -> tuple[list[T], bool]:
    """Through scratch files, which are written just before a layer of blocks needs them, and removed after it."""
    scatter, tasks = _scattering(source, [([np.arange(size) for size in source.shape], edges)], scratch)
    ((_, copy),) = scatter.copies
    depths = zip(largest_block(tasks), largest_block(edges), source.shape, strict=True)
    axis = int(np.argmin([(task + block) / size for task, block, size in depths]))
    unread = list(blocks_between(tasks))
    results: dict[Box, tuple[T, bool]] = {}
    weight, stored = source.nbytes / 2, False
    per_task = weight / len(unread)
    for start, stop in itertools.pairwise(edges[axis]):
        due, unread = ([task for task in unread if (task[axis].start < stop) == is_due] for is_due in (True, False))
        stored |= any(_map_within_memory(job, scatter, source, due, per_task * len(due)))
        layer = list(blocks_between([*edges[:axis], [start, stop], *edges[axis + 1 :]]))
        written = job.map(_Copy(copy, write, scratch), layer, weight * (stop - start) / source.shape[axis])
        results.update(zip(layer, written, strict=True))
        copy.remove_ending_in(axis, range(start + 1, stop + 1))
    return [results[box][0] for box in blocks_between(edges)], stored


def read_shared_once(levels: Sequence[Voxels], job: Job, scratch: Path) -> list[Voxels]:
    """`levels`, where those that are gathered from one stored array now come from a single pass over it.

    Labels with fewer levels than their image would otherwise be read once for each level.
    """
    groups: dict[int, dict[int, SelectedVoxels]] = {}
    for number, level in enumerate(levels):
        if isinstance(level, SelectedVoxels) and level.touched_bytes:
            groups.setdefault(id(level.base), {})[number] = level
    result = list(levels)
    for views in (group for group in groups.values() if len(group) > 1):
        used = [[np.setdiff1d(indexes_of(pick), [OUTSIDE]) for pick in view.picks] for view in views.values()]
        union = [np.unique(np.concatenate(along)) for along in zip(*used, strict=True)]
        wanted = [
            (list(map(np.searchsorted, union, indexes)), regular_edges(list(map(len, indexes)), [128] * len(union)))
            for indexes in used
        ]
        source = next(iter(views.values())).base.view(union)
        job.total += source.nbytes / 2
        scatter, tasks = _scattering(source, wanted, Path(tempfile.mkdtemp(dir=scratch)))
        _map_within_memory(job, scatter, source, list(blocks_between(tasks)), source.nbytes / 2)
        for (number, view), indexes, (_, copy) in zip(views.items(), used, scatter.copies, strict=True):
            picks = [
                np.where(pick == OUTSIDE, OUTSIDE, np.searchsorted(along, pick))
                for along, pick in zip(indexes, map(indexes_of, view.picks), strict=True)
            ]
            result[number] = copy.view(picks, view.order, outside=view.outside)
    return result


def stored_chunk_bytes(source: Voxels) -> int:
    return max((chunks.source.nbytes for chunks in source.touched(source.whole)), default=0)


def _suits_borders(source: Voxels, repeats: Sequence[float]) -> bool:
    """Borders that do not fit in memory are read back whole for each block, so they must be few or small."""
    touched = source.touched_bytes
    if touched <= borders.MEMORY_BYTES:
        return True
    is_small = stored_chunk_bytes(source) <= _SMALL_CHUNK_VOXELS * source.dtype.itemsize
    is_enlarged = math.prod(repeats) * touched <= 2 * source.nbytes
    return is_small and (max(repeats) <= 2 or is_enlarged)


def _map_within_memory(
    job: Job,
    work: Callable[[Box, ReadOptions], T],
    source: Voxels,
    boxes: Sequence[Box],
    weight: float,
    kept: borders.BorderChunks | None = None,
) -> list[T]:
    """Each running task holds a chunk, so where those are huge, few run at a time."""
    size = stored_chunk_bytes(source)
    width = max(1, _CHUNK_BYTES_AT_ONCE // size) if size > _READ_BYTES and job.scheduler is None else len(boxes) or 1
    turns = [boxes[start : start + width] for start in range(0, len(boxes), width)]
    return [result for turn in turns for result in job.map(work, turn, weight * len(turn) / len(boxes), kept)]


def _read(source: Voxels, box: Box, options: ReadOptions, scratch: Path) -> tuple[Block, bool]:
    """A block that is about to be written, and whether anything of it is stored."""
    result = source.read_result(box, options)
    if not scratch.exists():
        raise TargetError(f"{scratch.parent} is gone, or a cluster's worker cannot see it. Use a shared folder.")
    return result.block, not result.nothing_stored


@dataclass(frozen=True)
class _Copy(Generic[T]):
    source: Voxels
    write: Callable[[Box, Block, Cancel], T]
    scratch: Path

    def __call__(self, box: Box, options: ReadOptions) -> tuple[T, bool]:
        block, found = _read(self.source, box, options, self.scratch)
        return self.write(box, block, options.cancel), found


def _scattering(source: Voxels, wanted: Sequence[tuple[Positions, Edges]], scratch: Path) -> tuple[_Scatter, Edges]:
    """What reads `source` once into a copy for each of `wanted`, and the blocks to run it on.

    Each of `wanted` is some of its voxels, and the blocks in which those will be read.
    """
    reads = tasks = block_edges(source, _READ_BYTES)
    limit = _READ_BYTES // source.dtype.itemsize
    if math.prod(largest_block(tasks)) > limit:  # a huge chunk is held once, and never copied whole
        steps = regular_edges(source.shape, [128] * len(tasks))
        reads = merged_edges(tasks, grown_edges(merged_edges(tasks, steps), limit))
    copies = []
    for number, (positions, edges) in enumerate(wanted):
        files = [np.unique(np.searchsorted(*pair)).tolist() for pair in zip(positions, reads, strict=True)]
        copies.append((positions, Pieces(scratch / str(number), source.dtype, files, edges)))
    return _Scatter(source, reads, copies, scratch), tasks


@dataclass(frozen=True)
class _Scatter:
    source: Voxels
    reads: Edges
    copies: Sequence[tuple[Positions, Pieces]]
    scratch: Path

    def __call__(self, task: Box, options: ReadOptions) -> bool:
        boxes = list(itertools.product(*map(blocks_meeting, self.reads, task)))
        if len(boxes) > 1:
            options = replace(options, borders=borders.BorderChunks(None))
        stored = False
        for box in boxes:
            block, found = _read(self.source, box, options, self.scratch)
            stored |= found
            is_even = block.dtype.kind in "iu" and holds_only(block, block.flat[0])
            for positions, copy in self.copies:
                file, picks = [], []
                for along, span in zip(positions, box, strict=True):
                    start, stop = np.searchsorted(along, [span.start, span.stop]).tolist()
                    file.append(range(start, stop))
                    picks.append(simplify(along[start:stop] - span.start))
                if all(file):
                    shape = list(map(len, file))
                    copy.write(file, np.broadcast_to(block.flat[0], shape) if is_even else take(block, picks))
        return stored
