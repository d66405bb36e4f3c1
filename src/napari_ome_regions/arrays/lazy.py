"""Voxels as a dask array whose plain slices skip the scheduler.

A dask array costs about 2 ms per chunk and fetches one chunk per core. Here a basic slice is a view, and
`np.asarray` of it is one batched, concurrent read. Everything else is ordinary dask, over large blocks.
"""

from __future__ import annotations

import itertools
import uuid
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import dask.array as da
import numpy as np
import psutil

from napari_ome_regions.arrays.blocks import block_edges
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.reading import ReadOptions, nothing_stored
from napari_ome_regions.arrays.voxels import ArrayVoxels, Voxels
from napari_ome_regions.errors import NothingStoredWarning, TooLargeError
from napari_ome_regions.storage.chunks.decoded import cache
from napari_ome_regions.storage.chunks.fetcher import Urgency
from napari_ome_regions.text import format_bytes, format_shape

Reader = Callable[[Voxels], Block]


def read_now(voxels: Voxels, image: str | None = None) -> Block:
    """Read all of `voxels`. `image` names them if it is worth a warning that nothing is stored there."""
    if voxels.nbytes > (available := psutil.virtual_memory().available):
        raise TooLargeError(
            f"Reading {format_shape(voxels.shape)} voxels takes {format_bytes(voxels.nbytes)}, but only "
            f"{format_bytes(available)} of memory is free. Choose a coarser level or a smaller region."
        )
    # Someone who takes a plane out of its chunks will soon want the next; a block is read once.
    browsing = 2 * voxels.nbytes < voxels.touched_bytes <= cache.limit // 2 and 1 in (
        *voxels.shape,
        len(voxels.shape) - 1,
    )
    result = voxels.read_result(voxels.whole, ReadOptions(Urgency.VISIBLE if browsing else Urgency.BULK))
    if image and result.nothing_stored:
        warnings.warn(nothing_stored(image), NothingStoredWarning, stacklevel=3)
    return result.block


def basic_view(voxels: Voxels, key: Any) -> Voxels | None:
    """`voxels[key]`, or None if the key has more than integers, slices and an ellipsis."""
    parts = list(key) if isinstance(key, tuple) else [key]
    ellipses = [n for n, part in enumerate(parts) if part is Ellipsis] or [len(parts)]
    rest = len(voxels.shape) - sum(part is not Ellipsis for part in parts)
    parts[ellipses[0] : ellipses[0] + 1] = [slice(None)] * rest
    if rest < 0 or not all(isinstance(part, slice | np.integer) or type(part) is int for part in parts):
        return None
    picks = [range(size)[part] for size, part in zip(voxels.shape, parts, strict=True)]
    return voxels.view(
        [pick if isinstance(pick, range) else range(pick, pick + 1) for pick in picks],
        [axis for axis, pick in enumerate(picks) if isinstance(pick, range)],
    )


class _Source:
    """What dask's tasks slice."""

    def __init__(self, voxels: Voxels) -> None:
        self.voxels = voxels
        self.shape, self.dtype, self.ndim = voxels.shape, voxels.dtype, len(voxels.shape)

    def __getitem__(self, key: Any) -> Block:
        view = basic_view(self.voxels, key)
        return self.voxels.read_all()[key] if view is None else view.read_all()


def _plain_array(voxels: Voxels, edges: Sequence[Sequence[int]] | None) -> da.Array:
    chunks = tuple(tuple(b - a for a, b in itertools.pairwise(along)) for along in edges or block_edges(voxels))
    meta = np.empty((0,) * len(voxels.shape), voxels.dtype)
    name = f"ome-regions-{uuid.uuid4().hex}"
    array: da.Array = da.from_array(_Source(voxels), chunks, name=name, meta=meta, fancy=False, inline_array=True)
    return array


class LazyArray(da.Array):
    voxels: Voxels
    reader: Reader
    _untouched: str

    @classmethod
    def over(cls, voxels: Voxels, reader: Reader, edges: Sequence[Sequence[int]] | None = None) -> Self:
        """`edges` gives the dask chunks, which are large blocks by default."""
        plain = _plain_array(voxels, edges)
        if da.array_expr_enabled():  # with `array.query-planning`, an array is made from an expression
            array = cls(plain.expr)  # type: ignore[call-arg, attr-defined]
        else:
            array = cls(plain.dask, plain.name, plain.chunks, dtype=plain.dtype)
        array.voxels, array.reader, array._untouched = voxels, reader, array.name
        return array

    @property
    def is_direct(self) -> bool:
        """Assigning to a dask array changes its graph in place, and then only the graph is right."""
        return bool(self.name == self._untouched)

    def __getitem__(self, key: Any) -> Any:
        view = basic_view(self.voxels, key) if self.is_direct else None
        return super().__getitem__(key) if view is None else LazyArray.over(view, self.reader)

    def __array__(self, dtype: Any = None, copy: bool | None = None, **kwargs: Any) -> Block:
        return np.asarray(self.reader(self.voxels) if self.is_direct else super().compute(), dtype)

    def compute(self, **kwargs: Any) -> Any:
        return super().compute(**kwargs) if kwargs or not self.is_direct else self.reader(self.voxels)[()]

    def copy(self) -> Any:
        if not self.is_direct:
            return super().copy()
        return self.over(self.voxels, self.reader, [[0, *itertools.accumulate(sizes)] for sizes in self.chunks])


def voxels_of(array: Any) -> Voxels:
    """The voxels of any array. One of ours gives its own, which know their chunks and sources."""
    return array.voxels if isinstance(array, LazyArray) and array.is_direct else ArrayVoxels(array)
