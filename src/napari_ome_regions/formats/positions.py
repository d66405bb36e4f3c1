"""A position as people type it, and as Neuroglancer copies it: `2914, 3088, 4045` or `x 2914  y 3088  z 4045`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from napari_ome_regions.errors import RegionError
from napari_ome_regions.geometry.units import convert, means_no_unit, micrometres_per

_PART = re.compile(
    r"""[\s,;]* (?: ["']?(?P<axis>[xyz])["']? \s*[:=]?\s* )?
    (?P<number> [-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})? ) (?![\d.+-])
    (?: \s* (?P<unit> (?![xyz](?![^\W\d]))[^\W\d]+ ) )?""",
    re.IGNORECASE | re.VERBOSE,
)
_AROUND = re.compile(r"""^["']?position["']?\s*[:=]|[][(){}]|^["']|["']$""", re.IGNORECASE)


@dataclass(frozen=True)
class TypedPosition:
    values: dict[str, float]
    in_voxels: bool
    """Otherwise in µm."""


def parse_position(text: str, order: Sequence[str], *, in_voxels: bool) -> TypedPosition:
    """Bare numbers go with the axes of `order`. Axes and units in the text count for more than both options."""
    rest = _AROUND.sub(" ", text[:200].strip()).replace("\N{MINUS SIGN}", "-").rstrip(" \t\r\n,;")
    parts = list(_PART.finditer(rest))
    axes = [part["axis"].lower() for part in parts if part["axis"]] or list(order)
    if not parts or "".join(part[0] for part in parts) != rest or not len(set(axes)) == len(axes) == len(parts):
        raise RegionError(
            f"{text[:60]!r} is not a position. Give {len(order)} numbers for {', '.join(order)}, with a point for "
            f"decimals, or name each, as in {order[0]} 120."
        )
    if unknown := set(axes) - set(order):
        raise RegionError(f"The image has no {min(unknown)} axis.")
    numbers = [float(part["number"]) for part in parts]
    units = [part["unit"] or parts[-1]["unit"] for part in parts]
    if not any(units) or all(unit and means_no_unit(unit) for unit in units):
        return TypedPosition(dict(zip(axes, numbers, strict=True)), in_voxels or any(units))
    factors = [factor for unit in units if unit and (factor := micrometres_per(unit))]
    if len(factors) != len(units):
        raise RegionError(f"The units of {text[:60]!r} are unclear. End it with one of voxels, nm and µm.")
    return TypedPosition(dict(zip(axes, map(convert, numbers, factors), strict=True)), in_voxels=False)
