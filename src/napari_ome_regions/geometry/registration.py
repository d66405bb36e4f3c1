"""The levels of a label pyramid in the scale space of its image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from napari_ome_regions.geometry.grid import SNAP, Grid, centre_from_edge, snap

Relation = Literal["same", "inside", "overlapping", "apart"]

_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Registration:
    """How labels lie on a reference. Tuples follow `axes`; lengths are in level-0 voxels of the reference."""

    axes: tuple[str, ...]
    factors: tuple[tuple[float, ...], ...]
    """Each label level's voxel size: 128 nm labels on 8 nm EM give 16, 32, 64 and so on."""
    whole: bool
    """Whether every factor is a whole number."""
    offset: tuple[float, ...]
    """From the reference's lower outer edge to that of the labels."""
    relation: Relation
    pairs: tuple[int | None, ...]
    """For each label level, the reference level with the same voxel size, if there is one."""
    reason: str = ""
    """Why labels that lie apart are not paired."""


def snap_factor(factor: float) -> float:
    """`factor` as a whole number, or one over a whole number, if it is within 0.1% of one."""
    if factor < 1 - _TOLERANCE:
        return 1 / snap_factor(1 / factor)
    return float(round(factor)) if abs(factor - round(factor)) <= _TOLERANCE * factor else factor


def _factors(grid: Grid, reference: Grid) -> tuple[float, ...]:
    sizes = reference.voxel_size
    return tuple(snap_factor(size / sizes[axis]) for axis, size in grid.voxel_size.items() if axis in sizes)


def relate(labels: Grid, reference: Grid) -> Relation:
    """Compare two extents. Downsampled shapes are rounded, so edges may differ by one label voxel."""
    same = inside = True
    for axis in labels.space.keys() & reference.space.keys():
        low, high = labels.span(labels.space[axis])
        first, last = reference.span(reference.space[axis])
        own, theirs = labels.voxel_size[axis], reference.voxel_size[axis]
        if min(high, last) - max(low, first) <= SNAP * min(own, theirs):
            return "apart"
        slack = max(theirs / 2, own) * (1 + SNAP)
        same &= abs(low - first) <= slack and abs(high - last) <= slack
        inside &= low >= first - slack and high <= last + slack
    return "same" if same else "inside" if inside else "overlapping"


def register_grids(labels: Sequence[Grid], reference: Sequence[Grid]) -> Registration:
    base, finest = reference[0], labels[0]
    axes = tuple(axis for axis in finest.space if axis in base.space)
    factors = tuple(_factors(grid, base) for grid in labels)
    relation = relate(finest, base)
    apart = relation == "apart"
    return Registration(
        axes=axes,
        factors=factors,
        whole=all(factor.is_integer() for level in factors for factor in level),
        offset=tuple(
            snap((finest.region.spans[axis][0] - base.region.spans[axis][0]) / base.voxel_size[axis]) for axis in axes
        ),
        relation=relation,
        pairs=tuple(
            next(
                (n for n, other in enumerate(reference) if not apart and set(_factors(grid, other)) == {1}),
                None,
            )
            for grid in labels
        ),
        reason=f"The labels span {finest.region}, but the image spans {base.region}." if apart else "",
    )


def level_for(levels: Sequence[Grid], target: Grid) -> int:
    """The coarsest of `levels` that loses no detail on `target`, or else the finest."""
    fine_enough = [
        n
        for n, grid in enumerate(levels)
        if all(a <= max(1, b) for a, b in zip(_factors(grid, target), _factors(levels[0], target), strict=True))
    ]
    return max(fine_enough, key=lambda n: (math.prod(levels[n].voxel_size.values()), -n))


def copied_origin(native: Grid, image: Grid) -> tuple[Grid, Grid] | None:
    """`image` as funlib tools see it, and as it is, if `native` was made from it by such a tool; else None.

    They take its first centre for an edge, and perhaps round that and its voxel size to whole nanometres.
    """
    exact = image.pick(list(native.space))
    for digits in (12, 3):
        scale, edges = ([round(value, digits) for value in vector] for vector in (exact.scale, exact.translation))
        if not all(scale):
            return None
        seen = Grid(exact.axes, exact.shape, tuple(scale), tuple(map(centre_from_edge, edges, scale)))
        steps = (seen.voxels_to(n, native.edge(i)) for n, i in enumerate(native.space.values()))
        if set(_factors(native, seen)) == {1} and all(step.is_integer() for step in steps):
            return seen, exact
    return None
