"""Surface area from how often lines of voxels cross a surface (Crofton's formula).

Counting faces gives 1.5 times a ball's area, however fine the voxels. But lines in all directions cross any surface
equally often for its area, and 13 directions stand in for all (4 in a plane).
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.objects.lattice import Integers, LabelRuns, Lattice, Step, reached
from napari_ome_regions.objects.tally import Tally, merged

FACE_STEPS: tuple[Step, ...] = ((0, 0, 1), (0, 1, 0), (1, 0, 0))

_LARGEST_WEIGHT = 2**20
_LONGEST_STEP = 32


@dataclass(frozen=True)
class Lines:
    weights: dict[Step, int]
    """What a crossing counts for. Whole numbers add up alike in any order."""
    unit: float
    """The area in µm² for a weight of 1, or in a plane the length."""


def lines_for(voxel: NDArray[np.float64]) -> Lines:
    """`voxel` has the edges of one voxel in the world as its columns, in 2D or 3D."""
    dimensions, sizes = len(voxel), np.linalg.norm(voxel, axis=0)
    # Between thick sections, the next voxel across a corner lies almost straight above. A line at about 45° skips some.
    strides = np.minimum(np.floor(sizes.max() / sizes + 0.501), _LONGEST_STEP).astype(int)
    signs = [sign for sign in itertools.product((-1, 0, 1), repeat=dimensions) if sign > (0,) * dimensions]
    steps = np.array(signs) * strides
    steps //= np.gcd.reduce(steps, axis=1)[:, None]
    vectors = steps @ voxel.T
    lengths = np.linalg.norm(vectors, axis=1)
    # Each line stands for a bundle with this cross-section, and crosses an area of 2 (a length of π/2) per unit of it.
    sections = abs(np.linalg.det(voxel)) / lengths
    areas = _shares(vectors / lengths[:, None]) * sections * (2 if dimensions == 3 else math.pi / 2)
    unit = float(areas.max()) / _LARGEST_WEIGHT
    padded = np.pad(steps, ((0, 0), (3 - dimensions, 0))).tolist()
    return Lines({(z, y, x): round(area / unit) for (z, y, x), area in zip(padded, areas.tolist(), strict=True)}, unit)


def _shares(directions: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each direction, the share of all directions that are nearer to it than to any other."""
    from scipy.spatial import SphericalVoronoi

    cells = SphericalVoronoi(np.concatenate([directions, -directions])).calculate_areas()[: len(directions)]
    return np.asarray(cells / cells.sum())


def steps_between(one: LabelRuns, other: LabelRuns, lattice: Lattice, lines: Lines, unknown: int | None) -> Tally:
    """For each id, the weighted steps from `one` to `other` that stay `within` it, and those that are `hidden`.

    A step is hidden if it joins the id to an unknown voxel. `beside` counts those across a face.
    """
    within = np.zeros(one.size, np.int64)
    pieces = []
    for mine, theirs, offsets in lattice.pairs(one, other, lines.weights):
        a, b = one.take(mine), other.take(theirs)
        counts = {step: reached(a, b, offset) for step, offset in offsets.items()}
        weighted = np.sum([count * lines.weights[step] for step, count in counts.items()], axis=0)
        is_same = a.ids == b.ids
        np.add.at(within, mine, weighted * is_same)
        if unknown is not None and (found := ~is_same & ((a.ids == unknown) | (b.ids == unknown))).any():
            faces = sum(count[found] for step, count in counts.items() if step in FACE_STEPS)
            ids = np.where(a.ids == unknown, b.ids, a.ids)[found]
            pieces.append(_steps(ids, hidden=weighted[found], beside=faces))
    return merged([_steps(one.ids, within=within), *pieces])


def steps_outside(runs: LabelRuns, lattice: Lattice, lines: Lines) -> Tally:
    """The steps that leave the volume, which are hidden too."""
    near = lattice.near_face(runs, tuple(map(range, lattice.shape)))
    runs = runs.take(np.logical_or.reduce(list(near.values())))
    (z, y, x), lengths = lattice.place(runs.starts), runs.lengths
    hidden = np.zeros(runs.size, np.int64)
    for (step, weight), sign in itertools.product(lines.weights.items(), (1, -1)):
        dz, dy, dx = (sign * part for part in step)
        row_is_inside = (z + dz >= 0) & (z + dz < lattice.shape[0]) & (y + dy >= 0) & (y + dy < lattice.shape[1])
        inside = np.maximum(np.minimum(x + lengths + dx, lattice.shape[2]) - np.maximum(x + dx, 0), 0)
        hidden += weight * (lengths - inside * row_is_inside)
    return merged([_steps(runs.ids, hidden=hidden)])


class Rim(NamedTuple):
    """An outermost plane of the volume.

    A slanting step from there leaves the volume, and sees nothing of the surface that it passes on its way out. That
    would lose most of a thin stack's surface. So its shadow on the plane counts for that part.
    """

    axis: int
    at: int
    lines: Lines

    def steps_between(self, one: LabelRuns, other: LabelRuns, lattice: Lattice, unknown: int | None) -> Tally:
        """Those of `all_steps` that cross no surface after all."""
        found = steps_between(one, other, lattice, self.lines, unknown)
        return _steps(found["id"], hidden=2 * found["within"] + found["hidden"])

    def all_steps(self, runs: LabelRuns, lattice: Lattice) -> Tally:
        """Every step on the plane, as one that is no longer hidden."""
        every = _steps(runs.ids, hidden=-2 * sum(self.lines.weights.values()) * runs.lengths)
        return merged([every, steps_outside(runs, lattice, self.lines)])


def rims_of(lines: Lines, shape: tuple[int, ...]) -> list[Rim]:
    rims = []
    for axis, size in enumerate(shape):
        weights: Counter[Step] = Counter()
        for step, weight in lines.weights.items():
            shadow = [0 if i == axis else part for i, part in enumerate(step)]
            if step[axis] and (times := math.gcd(*shadow)):
                z, y, x = (part // times for part in shadow)
                weights[max((z, y, x), (-z, -y, -x))] += weight * times * min(abs(step[axis]), size) // 2
        rims += [Rim(axis, at, Lines(dict(weights), lines.unit)) for at in (0, size - 1) if weights]
    return rims


def no_steps(ids: NDArray[np.integer]) -> Tally:
    return _steps(ids[:0])


def _steps(ids: NDArray[np.integer], **counts: Integers | int) -> Tally:
    none = np.zeros(len(ids), np.int64)
    return {"id": ids, **{name: none + counts.get(name, 0) for name in ("within", "hidden", "beside")}}


def areas_of(tally: Tally, lines: Lines) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each id's surface that was seen, and that with the faces at which it is cut off."""
    # Either term may wrap around for a vast object, but their difference is small, and so is right.
    crossings = 2 * (tally["voxels"] * sum(lines.weights.values()) - tally["within"])
    return (crossings - tally["hidden"]) * lines.unit, crossings * lines.unit
