"""The triangles for each of the 256 cases of marching cubes, worked out from one rule.

A cube's corners are the centres of eight voxels. Its case has bit `4 * x + 2 * z + y` set if the corner (z, y, x) is
inside. The rule is that on each side of the cube, inside corners are joined, also across a diagonal. Two cubes agree on
the side that they share, so every surface is closed. The classic table does not ensure that.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Corner = tuple[int, ...]
Triangle = tuple[int, int, int]


def _corner(axis: int, along: int, second: int, third: int) -> Corner:
    """From coordinates along `axis` and the two axes that follow it in turn."""
    return tuple((along, second, third)[(i - axis) % 3] for i in range(3))


_EDGES = [(_corner(axis, 0, *at), _corner(axis, 1, *at)) for axis in range(3) for at in np.ndindex(2, 2)]
"""Edge `4 * axis` starts at the corner (0, 0, 0), and the three after it are parallel to it."""
_NUMBERS = {frozenset(edge): number for number, edge in enumerate(_EDGES)}
_MIDDLES = [tuple((a + b) / 2 for a, b in zip(*edge, strict=True)) for edge in _EDGES]
_SIDES = [
    [_corner(axis, end, *at) for at in ((0, 0), (1, 0), (1, 1), (0, 1))][:: 1 if end else -1]
    for axis, end in np.ndindex(3, 2)
]
"""The corners of each side, anticlockwise from outside the cube."""


class Cases(NamedTuple):
    crossed: NDArray[np.bool_]
    """For each edge and case, whether the surface crosses the edge."""
    counts: NDArray[np.intp]
    """The number of triangles of each case."""
    corners: NDArray[np.intp]
    """The edge on which each corner of each triangle lies, case after case."""
    firsts: NDArray[np.intp]
    """Where each case begins in `corners`."""


@functools.cache
def cases() -> Cases:
    triangles = [[triangle for loop in _loops(case) for triangle in _best_filling(loop)] for case in range(256)]
    crossed = np.array([[_is_inside(case, a) != _is_inside(case, b) for case in range(256)] for a, b in _EDGES])
    counts = np.array(list(map(len, triangles)))
    corners = np.array(list(itertools.chain.from_iterable(triangles))).ravel()
    return Cases(crossed, counts, corners, 3 * (np.cumsum(counts) - counts))


def _is_inside(case: int, corner: Corner) -> bool:
    z, y, x = corner
    return bool(case >> (4 * x + 2 * z + y) & 1)


def _loops(case: int) -> Iterator[tuple[int, ...]]:
    """The outlines of the surface on the cube, as the edges that they cross, anticlockwise from outside."""
    following = {}
    for side in _SIDES:
        steps = zip(side, side[1:] + side[:1], strict=True)
        crossings = [(a, b) for a, b in steps if _is_inside(case, a) != _is_inside(case, b)]
        for n, (a, b) in enumerate(crossings):
            if _is_inside(case, b):  # this cuts off the outside corners since the last crossing
                following[_NUMBERS[frozenset((a, b))]] = _NUMBERS[frozenset(crossings[n - 1])]
    while following:
        loop = [min(following)]
        while (edge := following.pop(loop[-1])) != loop[0]:
            loop.append(edge)
        yield tuple(loop)


@functools.cache
def _best_filling(loop: tuple[int, ...]) -> tuple[Triangle, ...]:
    if len(loop) < 3:
        return ()
    fillings = [
        (*_best_filling(loop[: n + 1]), (loop[0], loop[n], loop[-1]), *_best_filling(loop[n:]))
        for n in range(1, len(loop) - 1)
    ]
    return min(fillings, key=lambda filling: sum(map(_cost, filling)))


@functools.cache
def _cost(triangle: Triangle) -> float:
    """Its perimeter. A line on a side of the cube counts far more: the next cube might draw the same one."""
    lines = list(itertools.combinations([_MIDDLES[edge] for edge in triangle], 2))
    on_a_side = sum(any(p == q != 0.5 for p, q in zip(a, b, strict=True)) for a, b in lines)
    return sum(math.dist(a, b) for a, b in lines) + 100 * on_a_side
