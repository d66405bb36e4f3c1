"""A box in micrometres."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from napari_ome_regions.errors import RegionError

SPACE = ("z", "y", "x")

Span = tuple[float, float]
Matrix = tuple[tuple[float, ...], ...]
"""A homogeneous 4 × 4 transform of (z, y, x) positions."""


@dataclass(frozen=True, repr=False)
class Region:
    """`Region(z=(3.1, 3.6), x=(25.8, 27.8))`: outer edges in µm. An omitted axis is whole."""

    z: Span | None = None
    y: Span | None = None
    x: Span | None = None

    def __post_init__(self) -> None:
        for axis, span in self.spans.items():
            try:
                low, high = (float(edge) for edge in span)
            except (TypeError, ValueError):
                raise RegionError(f"The region's {axis} must be two numbers in µm, not {span!r}.") from None
            if not (math.isfinite(low) and math.isfinite(high)):
                raise RegionError(f"The region's {axis} is not finite. Omit an axis to take all of it.")
            if low >= high:
                fault = "empty" if low == high else "reversed"
                raise RegionError(
                    f"The region is {fault} along {axis} ({low:g} to {high:g} µm). Give the lower edge first, "
                    "then a higher one."
                )
            object.__setattr__(self, axis, (low, high))

    @property
    def spans(self) -> dict[str, Span]:
        """The bounded axes, in z, y, x order."""
        return {axis: span for axis in SPACE if (span := getattr(self, axis)) is not None}

    @property
    def size(self) -> dict[str, float]:
        return {axis: high - low for axis, (low, high) in self.spans.items()}

    @property
    def centre(self) -> dict[str, float]:
        return {axis: (low + high) / 2 for axis, (low, high) in self.spans.items()}

    def grow(self, margin: float) -> Region:
        """The region with `margin` µm more on every side."""
        return Region(**{axis: (low - margin, high + margin) for axis, (low, high) in self.spans.items()})

    def intersect(self, other: Region) -> Region | None:
        """What lies in both, or None. Boxes that only touch share nothing."""
        spans = other.spans
        for axis, (low, high) in self.spans.items():
            other_low, other_high = spans.get(axis, (low, high))
            spans[axis] = max(low, other_low), min(high, other_high)
            if spans[axis][1] - spans[axis][0] <= 1e-9 * min(high - low, other_high - other_low):
                return None
        return Region(**spans)

    def transformed(self, matrix: Matrix, *, inverse: bool = False) -> Region:
        """The bounding box of this box after `matrix`. Omitted axes count as 0 and stay omitted."""
        corners = itertools.product(*(self.spans.get(axis, (0.0,)) for axis in SPACE), (1.0,))
        moved = np.array(list(corners)) @ (np.linalg.inv(matrix) if inverse else np.array(matrix)).T
        return Region(
            **{axis: (moved[:, i].min(), moved[:, i].max()) for i, axis in enumerate(SPACE) if axis in self.spans}
        )

    def describe(self, unit: str = "µm") -> str:
        parts = [f"{axis} {round(low, 9):.6g} to {high:.6g}" for axis, (low, high) in self.spans.items()]
        return f"{', '.join(parts)} {unit}" if parts else "everything"

    def __str__(self) -> str:
        return self.describe()

    def __repr__(self) -> str:
        parts = (f"{axis}=({low:.12g}, {high:.12g})" for axis, (low, high) in self.spans.items())
        return f"Region({', '.join(parts)})"
