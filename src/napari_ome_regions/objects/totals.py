"""What the objects of one volume come to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.text import plain


@dataclass(frozen=True)
class Totals:
    """Volumes are in µm³ and surfaces in µm². For 2D labels they are areas in µm² and perimeters in µm."""

    place: dict[str, int]
    """The time point and channel, where there are several."""
    dimensions: int
    count: int
    cut_off: int
    """How many touch the edge, and so may be larger than they were measured."""
    volume: float
    surface: float | None
    """None if the shape was not measured."""
    mask: str | None
    """The name of the mask that the rest refers to. Without one, it refers to the region."""
    reference: float
    """The volume of the mask or the region, without what is unknown in the labels or in the mask."""
    inside: float
    """The volume of the objects within that."""
    count_inside: int
    """The objects of which at least half is inside."""

    @property
    def share(self) -> float:
        return self.inside / self.reference if self.reference else math.nan

    def __str__(self) -> str:
        volume, surface = ("µm³", "µm² of surface") if self.dimensions == 3 else ("µm²", "µm of perimeter")
        place = "".join(f"{axis} = {index}: " for axis, index in self.place.items())
        count = f"{self.count:,} {'object' if self.count == 1 else 'objects'}"
        cut_off = f" ({self.cut_off:,} cut off)" if self.cut_off else ""
        sizes = f"{self.volume:.5g} {volume}" + ("" if self.surface is None else f" and {self.surface:.5g} {surface}")
        whole = "the region" if self.mask is None else plain(self.mask)
        share = f"{100 * self.share:.3g}% of {whole} ({self.reference:.5g} {volume})"
        if not self.reference:
            share = f"nothing is known to be in {whole}"
        elif self.mask is not None:
            share += f", which holds {self.count_inside:,} of them"
        return f"{place}{count}{cut_off} with {sizes}: {share}."


def totals_columns(totals: Sequence[Totals]) -> dict[str, NDArray[Any]]:
    """A table with a row for each, whose columns name their units."""
    unit, volume, surface = (
        ("um3", "volume", "surface_um2") if totals[0].dimensions == 3 else ("um2", "area", "perimeter_um")
    )
    rows = [
        {
            **item.place,
            "count": item.count,
            "cut_off": item.cut_off,
            f"{volume}_{unit}": item.volume,
            **({} if item.surface is None else {surface: item.surface}),
            "reference": item.mask or "region",
            f"reference_{unit}": item.reference,
            f"inside_{unit}": item.inside,
            "count_inside": item.count_inside,
            "share": item.share,
        }
        for item in totals
    ]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
