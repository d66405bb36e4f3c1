"""Voxels that are made from other voxels as they are read."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.arrays.blocks import blocks_between, regular_edges
from napari_ome_regions.arrays.downsample import halve
from napari_ome_regions.arrays.picks import Block, Pick, Selection, indexes_of, inside, simplify, take
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Derived, TouchedChunks, Voxels
from napari_ome_regions.errors import RegionError
from napari_ome_regions.geometry.grid import OUTSIDE, halved_shape

_READ_BYTES = 2**28


def read_each(parts: Sequence[tuple[Voxels, Selection]], options: ReadOptions) -> Iterator[Block]:
    """Read several arrays side by side, and yield them in order, with a bounded number of them in memory."""
    if options.urgency.is_on_screen:  # the cache holds what comes early
        claims = [chunks.claim(options.urgency) for voxels, selection in parts for chunks in voxels.touched(selection)]
        try:
            yield from (voxels.read(selection, options) for voxels, selection in parts)
        finally:
            for held in claims:
                held.release()
        return
    size = max((voxels.dtype.itemsize * np.prod([len(p) for p in picks]) for voxels, picks in parts), default=0)
    width = int(np.clip(_READ_BYTES // max(size, 1), 1, 32))
    with ThreadPoolExecutor(width) as threads:
        for start in range(0, len(parts), width):
            yield from threads.map(lambda part: part[0].read(part[1], options), parts[start : start + width])


@dataclass(frozen=True)
class ClassMask:
    value: int
    voxels: Voxels
    unknown: int | None


class Composed(Derived):
    """One id per voxel from a mask per class, where later classes cover earlier ones.

    A voxel that no class claims is `unknown` if any class is unknown there, and 0 otherwise.
    """

    def __init__(self, masks: Sequence[ClassMask], like: Voxels, dtype: np.dtype[Any], unknown: int) -> None:
        super().__init__(like)
        self._masks, self._unknown, self.dtype, self.fill = masks, unknown, dtype, 0

    def touched(self, selection: Selection) -> Iterator[TouchedChunks]:
        return (chunks for mask in self._masks for chunks in mask.voxels.touched(selection))

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        out = np.zeros([len(pick) for pick in selection], self.dtype)
        blocks = read_each([(mask.voxels, selection) for mask in self._masks], options)
        for mask, block in zip(self._masks, blocks, strict=True):
            if not (present := block != 0).any():
                continue
            if mask.unknown is not None and (unknown := block == mask.unknown).any():
                out[unknown & (out == 0)] = self._unknown
                present &= ~unknown
            out[present] = mask.value
        return out


class Mosaic(Voxels):
    """Tiles in the cells of a table along two axes. What no tile covers is 0."""

    def __init__(self, tiles: Mapping[tuple[int, int], Voxels], axes: tuple[int, int]) -> None:
        self._tiles, self._axes = tiles, axes
        self._first = next(iter(tiles.values()))
        self.cell = tuple(map(max, zip(*(tile.shape for tile in tiles.values()), strict=True)))
        counts = dict(zip(axes, (max(places) + 1 for places in zip(*tiles, strict=True)), strict=True))
        self.shape = tuple(size * counts.get(axis, 1) for axis, size in enumerate(self.cell))
        self.dtype = np.result_type(*{tile.dtype for tile in tiles.values()})

    def cells(self, axis: int, pick: Pick) -> NDArray[np.intp]:
        tile, inner = np.divmod(indexes_of(pick), self.cell[axis])
        return np.asarray(
            tile * self.cell[axis] + self._first.cells(axis, np.minimum(inner, self._first.shape[axis] - 1))
        )

    def _parts(self, selection: Selection) -> Iterator[tuple[Voxels, list[Pick], tuple[slice, ...]]]:
        split = [np.divmod(indexes_of(pick), size) for pick, size in zip(selection, self.cell, strict=True)]
        for row, column in itertools.product(*(np.unique(split[axis][0]).tolist() for axis in self._axes)):
            if (tile := self._tiles.get((row, column))) is None:
                continue
            place = dict(zip(self._axes, (row, column), strict=True))
            hits = [
                np.flatnonzero((cells == place.get(axis, 0)) & (inner < tile.shape[axis]))
                for axis, (cells, inner) in enumerate(split)
            ]
            if all(map(len, hits)):
                target = tuple(slice(hit[0], hit[-1] + 1) for hit in hits)
                yield tile, [inner[part] for (_, inner), part in zip(split, target, strict=True)], target

    def touched(self, selection: Selection) -> Iterator[TouchedChunks]:
        return (chunks for tile, picks, _ in self._parts(selection) for chunks in tile.touched(picks))

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        out = np.zeros([len(pick) for pick in selection], self.dtype)
        parts = list(self._parts(selection))
        for (*_, target), block in zip(parts, read_each([part[:2] for part in parts], options), strict=True):
            out[target] = block
        return out


class Repeated(Voxels):
    """Another array with a new axis, along which nothing changes."""

    def __init__(self, base: Voxels, axis: int, length: int) -> None:
        self._base, self._axis = base, axis
        self.shape = (*base.shape[:axis], length, *base.shape[axis:])
        self.dtype, self.fill = base.dtype, base.fill

    def _others(self, selection: Selection) -> Selection:
        return [pick for axis, pick in enumerate(selection) if axis != self._axis]

    def cells(self, axis: int, pick: Pick) -> NDArray[np.intp]:
        return indexes_of(pick) if axis == self._axis else self._base.cells(axis - (axis > self._axis), pick)

    def touched(self, selection: Selection) -> Iterator[TouchedChunks]:
        return self._base.touched(self._others(selection))

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        block = np.expand_dims(self._base.read(self._others(selection), options), self._axis)
        return np.repeat(block, len(selection[self._axis]), self._axis)


class Converted(Derived):
    def __init__(self, base: Voxels, dtype: np.dtype[Any]) -> None:
        super().__init__(base)
        self.dtype = dtype

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        return self.base.read(selection, options).astype(self.dtype)


class WithUnknown(Converted):
    """Labels in which `value` is kept for unannotated voxels. Any that they have already are marked by `old`."""

    def __init__(self, base: Voxels, name: str, dtype: np.dtype[Any], value: int, old: int | None = None) -> None:
        super().__init__(base, dtype)
        self._name, self._value, self._old = name, value, old

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        block = super().read(selection, options)
        if (block == self._value).any():
            raise RegionError(
                f"{self._name} holds the id {self._value}, which is needed to mark unannotated voxels. "
                "Keep it on its own grid, and save it as OME-Zarr."
            )
        if self._old is not None:
            block[block == self._old] = self._value
        return block


class Patched(Derived):
    """`base` within the box `kept`, and `patch` around it."""

    def __init__(self, base: Voxels, kept: Sequence[range], patch: Voxels) -> None:
        super().__init__(base)
        self._kept, self._patch = kept, patch

    def _around(self, selection: Selection) -> Iterator[tuple[tuple[slice, ...], list[Pick]]]:
        """The slabs of a read that lie around the box: where each goes in the result, and its picks."""
        target = [slice(None)] * len(selection)
        for axis, kept in enumerate(self._kept):
            indexes = indexes_of(selection[axis])
            within = inside(np.where((indexes >= kept.start) & (indexes < kept.stop), indexes, OUTSIDE))
            for side in (slice(0, within.start), slice(within.stop, None)):
                target[axis] = side
                picks = [pick[part] for pick, part in zip(selection, target, strict=True)]
                if all(map(len, picks)):
                    yield tuple(target), picks
            target[axis] = within

    def touched(self, selection: Selection) -> Iterator[TouchedChunks]:
        yield from self.base.touched(selection)
        for _, picks in self._around(selection):
            yield from self._patch.touched(picks)

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        block = self.base.read(selection, options)
        for target, picks in self._around(selection):
            block[target] = self._patch.read(picks, options)
        return block


class BoxVoxels(Voxels):
    """Voxels that can only be made a box at a time."""

    @abstractmethod
    def read_box(self, box: Sequence[range], options: ReadOptions) -> Block: ...

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        if not all(map(len, selection)):
            return np.empty([len(pick) for pick in selection], self.dtype)
        box = [range(min(pick[0], pick[-1]), max(pick[0], pick[-1]) + 1) for pick in selection]
        inner = [simplify(indexes_of(pick) - span.start) for pick, span in zip(selection, box, strict=True)]
        return take(self.read_box(box, options), inner)


class Halved(BoxVoxels):
    """A coarser level of an image."""

    def __init__(self, base: Voxels, axes: Sequence[int]) -> None:
        self._base, self._axes = base, axes
        self.shape = halved_shape(base.shape, axes)
        self.dtype = base.dtype

    def read_box(self, box: Sequence[range], options: ReadOptions) -> Block:
        out = np.empty([len(span) for span in box], self.dtype)
        # In pieces, as the finer voxels take eight times the room.
        for piece in blocks_between(regular_edges(out.shape, [*[128] * (out.ndim - 1), out.shape[-1]])):
            finer = [span[part.start : part.stop] for span, part in zip(box, piece, strict=True)]
            for axis in self._axes:
                finer[axis] = range(2 * finer[axis].start, min(2 * finer[axis].stop, self._base.shape[axis]))
            target = tuple(slice(part.start, part.stop) for part in piece)
            out[target] = halve(self._base.read(finer, options), self._axes, labels=False)
        return out
