"""Which voxels of a mask or a prediction belong to an object."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.catalog.assemble import is_prediction
from napari_ome_regions.errors import SourceError
from napari_ome_regions.objects.components.keys import Mask
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.pairing import unknown_value

_PREDICTED = 128
"""The upper half of a uint8 `_pred` is inside."""


@dataclass(frozen=True)
class Foreground:
    name: str
    threshold: float | None
    """None for all values but 0."""
    unknown: int | None
    must_be_mask: bool
    """An image without a threshold may have only one value besides 0. Otherwise nearly all of it would be object."""

    @classmethod
    def of(cls, source: Pyramid, threshold: float | None) -> Foreground:
        if threshold is not None and not math.isfinite(threshold):
            raise SourceError(f"The threshold for {source.name} must be a finite number, not {threshold}.")
        if threshold is None and not source.is_labels and is_prediction(source.name) and source.dtype == np.uint8:
            threshold = _PREDICTED
        if threshold is not None and source.dtype.kind != "f":
            threshold = math.ceil(threshold)  # so that the voxels are compared as they are, and not as floats
        return cls(source.name, threshold, unknown_value(source), threshold is None and not source.is_labels)

    def masks(self, block: Block) -> tuple[Mask, Mask | None]:
        """The voxels of objects, and those that are unknown."""
        mask = block != 0 if self.threshold is None else block >= self.threshold
        if self.unknown is None:
            return mask, None
        unknown = block == self.unknown
        return mask & ~unknown, unknown

    def mask_values(self, block: Block, mask: Mask) -> set[float]:
        """The one value besides 0, where that has to be compared between blocks."""
        if not self.must_be_mask or not mask.any():
            return set()
        inside = block[mask]
        values = {inside.min().item(), inside.max().item()}
        self.check(values)
        return values

    def check(self, values: set[float]) -> None:
        if len(values) > 1:
            raise SourceError(
                f"{self.name} is not a mask: it has several values besides 0. Give a threshold, from which a voxel "
                "counts as inside."
            )

    def __str__(self) -> str:
        return "values other than 0" if self.threshold is None else f"values of {self.threshold:g} or more"
