"""Voxels with a step applied to each, such as `.astype` or `/ 255`, as they are read."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from napari_ome_regions.arrays.picks import Block, Selection
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Derived, Voxels


@dataclass(frozen=True)
class Step:
    """`function(*before, block, *after, **keywords)`, in a form that pickles."""

    function: Callable[..., Any]
    before: tuple[Any, ...] = ()
    after: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, block: Block) -> Block:
        return np.asarray(self.function(*self.before, block, *self.after, **self.keywords))


class Stepped(Derived):
    def __init__(self, base: Voxels, step: Step) -> None:
        super().__init__(base)
        self._step = step
        with np.errstate(all="ignore"):
            fill = step(np.full(1, base.fill).astype(base.dtype))
        self.dtype, self.fill = fill.dtype, fill.item()

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        return self._step(self.base.read(selection, options))
