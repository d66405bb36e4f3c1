"""Voxels as a dask array whose plain slices skip the scheduler.

A dask array costs about 2 ms per chunk and fetches one chunk per core. Here a basic slice is a view, and
`np.asarray` of it is one batched, concurrent read. So it stays after pickling, and after steps that treat each voxel
alike. Everything else is ordinary dask, over large blocks.
"""

from __future__ import annotations

import itertools
import operator
import uuid
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import dask.array as da
import numpy as np
import psutil

from napari_ome_regions.arrays.blocks import BLOCK_BYTES, block_edges
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.reading import ReadOptions, nothing_stored
from napari_ome_regions.arrays.stepped import Step, Stepped
from napari_ome_regions.arrays.voxels import ArrayVoxels, Voxels
from napari_ome_regions.errors import NothingStoredWarning, TooLargeError
from napari_ome_regions.storage.chunks.decoded import cache, patch_bytes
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
    result = voxels.read_result(voxels.whole, ReadOptions(_urgency_of(voxels)))
    if image and result.nothing_stored:
        warnings.warn(nothing_stored(image), NothingStoredWarning, stacklevel=3)
    return result.block


def _urgency_of(voxels: Voxels) -> Urgency:
    """Someone who takes a plane or a patch out of its chunks will soon want another. A large block is read once."""
    is_plane = 1 in voxels.shape or len(voxels.shape) == 2
    touched = voxels.touched_bytes
    if is_plane and 2 * voxels.nbytes < touched <= cache.limit // 2:
        return Urgency.PLANE
    return Urgency.PATCH if voxels.nbytes <= BLOCK_BYTES and touched <= patch_bytes() // 2 else Urgency.BULK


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


def _plain_array(voxels: Voxels, edges: Sequence[Sequence[int]] | None, name: str) -> da.Array:
    chunks = tuple(tuple(b - a for a, b in itertools.pairwise(along)) for along in edges or block_edges(voxels))
    meta = np.empty((0,) * len(voxels.shape), voxels.dtype)
    array: da.Array = da.from_array(_Source(voxels), chunks, name=name, meta=meta, fancy=False, inline_array=True)
    return array


class LazyArray(da.Array):
    voxels: Voxels
    reader: Reader
    _untouched: str
    _label: str
    _has_steps = False

    @classmethod
    def over(
        cls, voxels: Voxels, reader: Reader, edges: Sequence[Sequence[int]] | None = None, label: str | None = None
    ) -> Self:
        """`edges` gives the dask chunks, which are large blocks by default. dask's name is made from `label`."""
        label = label or f"ome-regions-{uuid.uuid4().hex}"
        plain = _plain_array(voxels, edges, label)
        if da.array_expr_enabled():  # with `array.query-planning`, an array is made from an expression
            array = cls(plain.expr)  # type: ignore[call-arg, attr-defined]
        else:
            array = cls(plain.dask, plain.name, plain.chunks, dtype=plain.dtype)
        array.voxels, array.reader, array._untouched, array._label = voxels, reader, array.name, label
        return array

    def __reduce__(self) -> Any:
        if not self.is_direct:
            return super().__reduce__()
        return LazyArray.over, (self.voxels, self.reader, self._edges, self._label), {"_has_steps": self._has_steps}

    @property
    def _edges(self) -> list[list[int]]:
        return [[0, *itertools.accumulate(sizes)] for sizes in self.chunks]

    @property
    def is_direct(self) -> bool:
        """Assigning to a dask array changes its graph in place, and then only the graph is right."""
        return bool(self.name == self._untouched)

    @property
    def _is_one_read(self) -> bool:
        """Steps on more than a block are left to dask, which shares them among the cores and needs less memory."""
        return self.is_direct and not (self._has_steps and self.voxels.nbytes > BLOCK_BYTES)

    def __getitem__(self, key: Any) -> Any:
        view = basic_view(self.voxels, key) if self.is_direct else None
        if view is None:
            return super().__getitem__(key)
        array = LazyArray.over(view, self.reader)
        array._has_steps = self._has_steps
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None, **kwargs: Any) -> Block:
        return np.asarray(self.reader(self.voxels) if self._is_one_read else super().compute(), dtype)

    def compute(self, **kwargs: Any) -> Any:
        return super().compute(**kwargs) if kwargs or not self._is_one_read else self.reader(self.voxels)[()]

    def copy(self) -> Any:
        if not self.is_direct:
            return super().copy()
        array = self.over(self.voxels, self.reader, self._edges)
        array._has_steps = self._has_steps
        return array

    def _with(self, step: Step) -> LazyArray:
        """dask would apply the step to whole blocks before it takes a patch out of them."""
        array = LazyArray.over(Stepped(self.voxels, step), self.reader, self._edges)
        array._has_steps = True
        return array

    def _takes_step(self, *others: Any) -> bool:
        return self.is_direct and all(isinstance(other, int | float | np.number | np.bool_) for other in others)

    def astype(self, dtype: Any, **kwargs: Any) -> Any:
        if not self.is_direct or np.dtype(dtype) == self.dtype or np.dtype(dtype).kind not in "biuf":
            return super().astype(dtype, **kwargs)
        return self._with(Step(np.ndarray.astype, after=(np.dtype(dtype),), keywords=kwargs))

    def clip(self, min: Any = None, max: Any = None) -> Any:
        if not self._takes_step(*(bound for bound in (min, max) if bound is not None)):
            return super().clip(min, max)
        return self._with(Step(np.clip, after=(min, max)))

    def __array_ufunc__(self, numpy_ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        others = [value for value in inputs if value is not self]
        is_plain = method == "__call__" and numpy_ufunc.nout == 1 and not numpy_ufunc.signature and not kwargs
        if not is_plain or len(others) != len(inputs) - 1 or not self._takes_step(*others):
            return super().__array_ufunc__(numpy_ufunc, method, *inputs, **kwargs)
        place = [value is self for value in inputs].index(True)
        return self._with(Step(numpy_ufunc, inputs[:place], inputs[place + 1 :]))


def _add_operator(name: str, function: Callable[..., Any], *, is_reflected: bool = False) -> None:
    def method(self: LazyArray, *others: Any) -> Any:
        if not self._takes_step(*others):
            return getattr(super(LazyArray, self), name)(*others)
        return self._with(Step(function, before=others) if is_reflected else Step(function, after=others))

    setattr(LazyArray, name, method)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"):
    _add_operator(f"__{_name}__", getattr(operator, f"__{_name}__"))
    _add_operator(f"__r{_name}__", getattr(operator, f"__{_name}__"), is_reflected=True)
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert"):
    _add_operator(f"__{_name}__", getattr(operator, f"__{_name}__"))


def voxels_of(array: Any) -> Voxels:
    """The voxels of any array. One of ours gives its own, which know their chunks and sources."""
    return array.voxels if isinstance(array, LazyArray) and array.is_direct else ArrayVoxels(array)
