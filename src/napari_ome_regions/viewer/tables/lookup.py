"""Labels in other colours, for any number of ids of any size.

napari can colour single ids only up to 65535 unless numba is installed. So the ids are replaced by small numbers as
they are read, and a short cycle colours those.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.utils.colormaps import CyclicLabelColormap, ensure_colormap
from numpy.typing import NDArray

from napari_ome_regions.arrays.picks import Block, Selection
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Derived, Voxels

STEPS = 120
"""Of the ramp, from 1. With `NO_VALUE` they fit every type of labels."""
NO_VALUE = STEPS + 1
_WIDE = 1000


def ramp() -> NDArray[np.float32]:
    return np.asarray(ensure_colormap("viridis").map(np.linspace(0, 1, STEPS)), np.float32)


def ramp_colormap() -> Any:
    colours = np.vstack([(0, 0, 0, 0), ramp(), (0.6, 0.6, 0.6, 1)])
    return CyclicLabelColormap(colors=colours, controls=np.linspace(0, 1, len(colours) + 1))


@dataclass(frozen=True)
class Scale:
    """The numbers that the ramp spans."""

    low: Any
    high: Any

    @classmethod
    def of(cls, numbers: NDArray[Any]) -> Scale | None:
        known = numbers[np.isfinite(numbers)]
        return cls(known.min().item(), known.max().item()) if len(known) else None

    @property
    def is_logarithmic(self) -> bool:
        """Or a few large objects would leave one colour to all the rest."""
        return bool(self.low > 0 and self.high > _WIDE * self.low)

    def steps(self, numbers: NDArray[Any]) -> NDArray[np.uint8]:
        """Of numbers within it, or NaN."""
        if self.is_logarithmic:
            shares = np.log(numbers / self.low) / np.log(self.high / self.low)
        else:
            shares = (numbers - self.low) / float(self.high - self.low or 1)
        return np.asarray(np.nan_to_num(1 + np.round(shares * (STEPS - 1)), nan=NO_VALUE), np.uint8)


@dataclass(frozen=True, eq=False)
class Lookup:
    """What is drawn in the place of each id."""

    ids: NDArray[Any]
    """Ascending."""
    steps: NDArray[np.uint8] | None
    """Of the ramp, for each id. Without them, the ids keep their own colours."""
    other: int = 0
    """For all other ids."""
    unknown: int | None = None

    def __call__(self, block: Block) -> Block:
        flat = block.ravel()
        if not len(flat):
            return block
        starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))  # one search for each run
        found = flat[starts]
        drawn = np.where((found == 0) | (found == (self.unknown or 0)), 0, self.other).astype(block.dtype)
        if len(self.ids):
            places = np.minimum(np.searchsorted(self.ids, found.astype(self.ids.dtype)), len(self.ids) - 1)
            is_listed = self.ids[places] == found
            drawn[is_listed] = found[is_listed] if self.steps is None else self.steps[places[is_listed]]
        return np.repeat(drawn, np.diff(starts, append=len(flat))).reshape(block.shape)


class LookedUp(Derived):
    """`lookup` may be replaced at any time."""

    def __init__(self, source: Voxels, lookup: Lookup) -> None:
        super().__init__(source)
        self.lookup, self.fill = lookup, 0

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        return self.lookup(self.base.read(selection, options))
