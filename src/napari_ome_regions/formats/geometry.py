"""What every metadata dialect boils down to: named axes, and a grid in µm for each level."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal

from napari_ome_regions.formats.fields import Fields, shown
from napari_ome_regions.geometry import units
from napari_ome_regions.geometry.grid import Axis, Grid
from napari_ome_regions.geometry.region import SPACE, Matrix

Shape = tuple[int, ...]
Anchor = Literal["centre", "edge", "missing"]
"""What the metadata places the voxels by: their centres, funlib's `offset` (an outer edge), or nothing at all."""

_NAMES = {"t": "t", "time": "t", "c": "c", "channel": "c", "channels": "c", "z": "z", "y": "y", "x": "x"}


@dataclass(frozen=True)
class StoredAxis:
    """An axis as a file has it."""

    name: str
    kind: str | None = None
    unit: str | None = None


@dataclass(frozen=True)
class Conventions:
    """How an image's own file counts lengths. Labels that other tools made from it often count alike."""

    units: Mapping[str, float] = field(default_factory=dict)
    """How many µm the file's own unit is, per space axis."""
    rounded: Grid | None = None
    """The whole-nanometre grid that funlib tools see, where level 0 is one of our exports for them."""
    transform: Matrix | None = None
    """What its writer's viewer applies to (z, y, x) in µm, after the place that the arrays have by themselves."""


@dataclass(frozen=True)
class PyramidGeometry:
    axes: tuple[Axis, ...]
    grids: tuple[Grid, ...]
    anchor: Anchor = "centre"
    affine: Matrix | None = None
    """A rotation or shear of space, applied after the grids."""
    conventions: Conventions = field(default_factory=Conventions)


def implied_axes(shape: Shape, fields: Fields) -> list[StoredAxis]:
    if len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) > 16:
        names = ["y", "x", "c"]
    else:
        names = [*(f"axis{n}" for n in range(len(shape) - 5)), *"tczyx"[-len(shape) :]]
    fields.note("implied-axes", f"The axes are not named, and were taken as {', '.join(names)}.")
    return [StoredAxis(name) for name in names]


def name_axes(stored: Sequence[StoredAxis], fields: Fields) -> tuple[tuple[Axis, ...], list[Decimal | int]]:
    """Axes with our names and units, and what to multiply the file's numbers along each by."""
    given = [axis.name.strip().casefold() for axis in stored]
    if len(set(given)) < len(given):
        raise fields.error("axes", f"repeats a name: {shown([axis.name for axis in stored])}.")
    kinds = [(axis.kind or "").strip().casefold() for axis in stored]
    names = [_NAMES.get(name.removesuffix("^"), "") for name in given]
    for i, kind in enumerate(kinds):
        typed = {"time": "t", "channel": "c"}.get(kind, "c" if given[i].endswith("^") and names[i] != "t" else "")
        if typed and (names[i] in SPACE or typed not in names):
            names[i] = typed
        elif kind == "space" and names[i] not in SPACE:
            names[i] = ""
    names = [name if name not in names[:i] else "" for i, name in enumerate(names)]
    # Space axes with other names (i, j, k; dim_0) take the free letters, from x backwards.
    enough = sum(name in SPACE for name in names) >= 2
    for i in reversed(range(len(names))):
        free = [name for name in SPACE if name not in names]
        if not names[i] and free and (kinds[i] == "space" or (kinds[i] in ("", "array") and not enough)):
            names[i] = free[-1]
    if sum(name in SPACE for name in names) < 2:
        raise fields.error("axes", f"needs two or three space axes, but is {shown([axis.name for axis in stored])}.")
    axes: list[Axis] = []
    factors: list[Decimal | int] = []
    for i, (name, axis) in enumerate(zip(names, stored, strict=True)):
        unit = axis.unit or ""
        factor = units.micrometres_per(unit) if name in SPACE else None
        if name in SPACE:
            if kinds[i] not in ("", "space", "array"):
                fields.note("untyped-axes", f"The axis {name} has the type {shown(axis.kind)}, and was taken as space.")
            axes.append(Axis(name, "space", units.MICROMETRE if factor else None))
            if not factor and not units.means_no_unit(unit):
                fields.note("unknown-unit", f"The unit {shown(unit)} of {name} is not a known length.")
        elif name:
            axes.append(Axis("t", "time", units.time_unit(unit)) if name == "t" else Axis("c", "channel"))
        else:
            axes.append(Axis(axis.name if given[i] and given[i] not in _NAMES else f"axis{i}", "other"))
        factors.append(factor or 1)
    return tuple(axes), factors


def level_factors(finest: Shape, shape: Shape) -> list[float]:
    """How much coarser a level is, from shapes alone: a whole factor wherever rounding explains the shape."""
    factors = []
    for full, size in zip(finest, shape, strict=True):
        ratio = full / size
        guesses = (
            2 ** max(0, round(math.log2(ratio))),
            2 ** max(0, math.floor(math.log2(ratio))),
            max(1, round(ratio)),
        )
        factors.append(float(next((f for f in guesses if size in (full // f, -(-full // f))), ratio)))
    return factors


def make_geometry(
    stored: Sequence[StoredAxis],
    shapes: Sequence[Shape],
    placements: Sequence[tuple[Sequence[float], Sequence[float]] | None],
    fields: Fields,
    anchor: Anchor = "centre",
) -> PyramidGeometry:
    """From each level's (scale, translation) in the file's units. A level without them follows from its shape."""
    axes, factors = name_axes(stored, fields)
    names = tuple(axis.name for axis in axes)
    grids: dict[int, Grid] = {}
    for n, (shape, placement) in enumerate(zip(shapes, placements, strict=True)):
        if placement is None:
            continue
        scale, translation = (tuple(map(units.convert, vector, factors)) for vector in placement)
        # Writers put 0 where a single section or channel has no size.
        scale = tuple(
            s or float(size == 1 or name not in SPACE) for s, size, name in zip(scale, shape, names, strict=True)
        )
        grids[n] = grid = Grid(names, shape, scale, translation)
        if not all(1e-12 < abs(s) < 1e15 and abs(t) < 1e12 * abs(s) for s, t in zip(scale, translation, strict=True)):
            raise fields.error(
                "scale", f"{shown(list(placement[0]))} at {shown(list(placement[1]))} cannot be a voxel size."
            )
        first = next(iter(grids.values()))
        if grid.scale == first.scale and max(level_factors(first.shape, shape)) >= 1.5:
            del grids[n]
    if not grids:
        anchor = "missing"
        grids[0] = Grid(names, shapes[0], (1.0,) * len(names), (0.0,) * len(names))
    if len(grids) < len(shapes):
        fields.note("scales-from-shapes", "Some levels have no voxel size of their own; it follows from their shapes.")
    known = next(iter(grids.values()))
    finest = grids.get(0) or known.rescaled([1 / f for f in level_factors(shapes[0], known.shape)], shapes[0])
    if anchor == "missing":
        axes = tuple(Axis(axis.name, axis.kind) for axis in axes)
    elif all(axis.unit or size == 1 for axis, size in zip(axes, finest.shape, strict=True) if axis.kind == "space"):
        axes = tuple(Axis(a.name, a.kind, units.MICROMETRE) if a.kind == "space" else a for a in axes)
    if not all(axis.unit for axis in axes if axis.kind == "space"):
        fields.note("no-unit", "The voxel size has no unit, so lengths are in pixels. Give one to work in µm.")
    return PyramidGeometry(
        axes,
        tuple(grids.get(n) or finest.rescaled(level_factors(finest.shape, s), s) for n, s in enumerate(shapes)),
        anchor,
        conventions=Conventions(
            {a.name: float(f) for a, f in zip(axes, factors, strict=True) if a.kind == "space" and a.unit}
        ),
    )
