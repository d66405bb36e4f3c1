"""Putting a pyramid where a matrix says, by steps that its recipe keeps.

A place is a 4 × 4 matrix from the (z, y, x) of a voxel of level 0 to its centre in the world.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.pyramids.pyramid import Pyramid

Place = NDArray[np.float64]


def place_of(pyramid: Pyramid) -> Place:
    place, grid = np.eye(4), pyramid.grid
    for axis, i in grid.space.items():
        slot = SPACE.index(axis)
        place[slot, [slot, 3]] = grid.scale[i], grid.translation[i]
    return np.array(pyramid.affine) @ place if pyramid.affine else place


def put_at(pyramid: Pyramid, place: Place) -> Pyramid:
    linear = place[:3, :3]
    sizes = np.linalg.norm(linear, axis=0)
    slots = [SPACE.index(axis) for axis in pyramid.grid.space]
    if np.abs((linear - np.diag(np.diag(linear))) / sizes).max() < 1e-9:
        return pyramid.moved(tidy(np.diag(linear)[slots]), tidy(place[slots, 3]))
    # The origin stays in the grids, so that layers which are turned alike share one affine.
    turn = np.eye(4)
    turn[:3, :3] = linear / sizes
    origin = np.linalg.solve(turn, place[:, 3])
    return pyramid.moved(tidy(sizes[slots]), tidy(origin[slots]), tuple(map(tuple, turn.tolist())))


def tidy(numbers: Iterable[float]) -> list[float]:
    """6.398 µm, where the arithmetic gives 6.398000000000001."""
    return [float(f"{number:.13g}") for number in numbers]


def _transformed(pyramid: Pyramid, transform: Place) -> Pyramid:
    """An axis that comes to run along another of the world takes its name, as napari slices only along axes."""
    place = transform @ place_of(pyramid)
    place[:3][np.abs(place[:3]) < 1e-9 * np.linalg.norm(place[:3, :3], axis=0).min()] = 0  # what rounding left
    used = place[:3, :3] != 0
    if used.sum() == 3 and not used.diagonal().all():
        names = {axis: SPACE[row] for axis, row in zip(SPACE, used.argmax(axis=0), strict=True)}
        pyramid = pyramid.with_space_names([names[axis] for axis in pyramid.grid.axes if axis in names])
        place = place[:, [*used.argmax(axis=1), 3]]
    return put_at(pyramid, place)


def with_stated_transform(pyramid: Pyramid) -> Pyramid:
    """A pyramid that was just opened, where the viewer of its writer shows it."""
    if (transform := pyramid.conventions.transform) is None:
        return pyramid
    if pyramid.is_labels and not pyramid.has_units:
        return _left_in_place(pyramid, "labels without a unit take their place from their image")
    return _transformed(pyramid, np.array(transform))


def without_stated_transform(pyramid: Pyramid) -> Pyramid:
    """Undoes `with_stated_transform`, for a workspace or edits that have it in its own coordinates."""
    if (transform := pyramid.conventions.transform) is None:
        return pyramid
    back = _transformed(pyramid, np.asarray(np.linalg.inv(transform), float))
    return _left_in_place(back, "the workspace or the edits were made without it")


def _left_in_place(pyramid: Pyramid, reason: str) -> Pyramid:
    pyramid = replace(pyramid, conventions=replace(pyramid.conventions, transform=None))
    return pyramid.noting("transform-not-applied", f"The transformation that its files state is not applied: {reason}.")
