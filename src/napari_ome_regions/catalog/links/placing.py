"""Whether a link leaves a layer where its store has it, and moving the layer where it does not."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from napari_ome_regions.errors import MetadataError
from napari_ome_regions.formats.neuroglancer.transforms import LinkTransform, ModelArray, land
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.transforming import Place, place_of, put_at, tidy

SAME_PLACE = 0.01
"""Links hold rounded decimals, so places that differ by fewer voxels than this are one."""


@dataclass(frozen=True, eq=False)
class LinkPlace:
    """Where Neuroglancer shows a layer."""

    place: Place
    has_units: bool
    stays: bool
    """Whether the link says nothing that the store does not."""


def voxels_apart(pyramid: Pyramid, place: Place) -> float:
    """How far any voxel of `pyramid` would move, in voxels, if it were put in `place`."""
    lengths = dict(zip(pyramid.grid.space, pyramid.grid.space_shape, strict=True))
    corners = np.array(list(itertools.product(*((0, lengths.get(axis, 0)) for axis in SPACE), [1]))).T
    return float(np.abs(np.linalg.solve(place_of(pyramid), place @ corners) - corners).max())


def lies_at(pyramid: Pyramid, place: Place, *, has_units: bool) -> bool:
    return has_units == pyramid.has_units and voxels_apart(pyramid, place) < SAME_PLACE


def link_place(pyramid: Pyramid, array: ModelArray, transform: LinkTransform | None, *, is_ours: bool) -> LinkPlace:
    """Where a link puts level 0. Raises MetadataError, with the reason, if a pyramid cannot be put there."""
    landing, axes = land(array, transform), pyramid.grid.space
    inner = list(axes.values())
    names = [landing.outputs[i].name for i in inner]
    if not set(names) & set(SPACE):  # such as `d0`, `d1` and `d2` of a bare array
        names = list(axes)
    others = [i for i in range(len(pyramid.axes)) if i not in inner]
    if sorted(names) != sorted(axes) or landing.linear[np.ix_(inner, others)].any():
        raise MetadataError("the link mixes its space axes with others")
    rows, columns = [SPACE.index(name) for name in names], [SPACE.index(axis) for axis in axes]
    place = np.eye(4)
    place[np.ix_(rows, columns)] = landing.linear[np.ix_(inner, inner)]
    stated = place.copy()
    stated[rows, 3] = landing.shift[inner]
    place[rows, 3] = (landing.shift + landing.own)[inner]
    sizes = np.linalg.norm(place[:3, :3], axis=0)
    if not (sizes.min() > 1e-12 and np.abs(place).max() < 1e15 and abs(np.linalg.det(place[:3, :3] / sizes)) > 1e-9):
        raise MetadataError("the link's transform flattens it")
    has_units = all(landing.outputs[i].is_length for i in inner)

    is_stored = functools.partial(lies_at, pyramid, has_units=has_units)
    if transform is None or is_stored(place):
        return LinkPlace(place, has_units, stays=True)
    if is_ours:
        return LinkPlace(place, has_units, stays=False)
    if transform.matrix is None:
        # It has no origin to give, so it differs only if it swaps axes or has another voxel size.
        at_origin = np.column_stack([place[:, :3], place_of(pyramid)[:, 3]])
        return LinkPlace(place, has_units, is_stored(at_origin) or (names == list(axes) and not transform.inputs))
    # OpenOrganelle writes a store's voxel size, flip and first centre into the transform. Neuroglancer takes that
    # centre for an edge or, in OME-Zarr, adds it to the one that it has read. It never repeats a voxel size itself.
    may_repeat = not array.space.has_origin or transform.inputs is not None
    return LinkPlace(place, has_units, may_repeat and is_stored(stated))


def moved_to(pyramid: Pyramid, place: Place, *, has_units: bool) -> Pyramid:
    if pyramid.has_units and not has_units:
        raise MetadataError("the link moves it without a unit of length")
    if has_units and not pyramid.has_units:
        sizes = np.linalg.norm(place[:3, :3], axis=0)
        pyramid = pyramid.with_voxel_size(tidy(sizes[[SPACE.index(axis) for axis in pyramid.grid.space]]))
    return put_at(pyramid, place)
