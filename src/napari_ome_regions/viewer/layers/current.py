"""Layers as pyramids again: with their edits, and where the user may have moved them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_ome_regions.arrays.derived import Mosaic, Repeated
from napari_ome_regions.arrays.lazy import LazyArray
from napari_ome_regions.arrays.voxels import ArrayVoxels
from napari_ome_regions.errors import TargetError
from napari_ome_regions.formats.display import Channel
from napari_ome_regions.formats.fields import Fields
from napari_ome_regions.formats.geometry import StoredAxis, make_geometry
from napari_ome_regions.geometry.grid import Axis, Grid
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.viewer.layers.build import KEY, LayerData, Shown

_STATE = ("name", "multiscale", "metadata", "scale", "translate", "rotate", "shear", "units")


def current_pyramid(layer: Any) -> Pyramid:
    """What one of our layers holds now, with all channels of its image."""
    shown: Shown = layer.metadata[KEY]
    now = pyramid_of(
        layer.data,
        {key: getattr(layer, key) for key in _STATE} | {"affine": layer.affine.affine_matrix},
        shown.pyramid.is_labels,
    )
    if shown.channel is None or shown.pyramid.is_labels:
        return now
    was = shown.own_channel().grid
    return (
        shown.pyramid
        if was.voxel_size == now.grid.voxel_size and was.region == now.grid.region
        else shown.pyramid.with_grids([level.grid.mapped(was, now.grid) for level in shown.pyramid.levels])
    )


def pyramids_of(layers: Sequence[LayerData]) -> list[Pyramid]:
    """One image, with a channel for each image layer, and then the labels."""
    images, labels = (
        [pyramid_of(data, state, kind == "labels") for data, state, kind in layers if kind == wanted]
        for wanted in ("image", "labels")
    )
    return [_as_channels(images), *labels] if images else labels


def pyramid_of(data: Any, state: dict[str, Any], is_labels: bool) -> Pyramid:
    name, ndim = str(state["name"]), len(state["scale"])
    arrays = list(data) if state.get("multiscale") else [data]
    record = state.get("metadata", {}).get(KEY)
    shown: Shown | None = record if isinstance(record, Shown) and record.grid.shape == arrays[0].shape else None
    labels = [str(label) for label in state.get("axis_labels") or ()]
    names = (
        shown.grid.axes
        if shown
        else labels
        if {"y", "x"} <= set(labels)
        else [*(f"axis{n}" for n in range(ndim - 5)), *"tczyx"[-ndim:]]
    )
    units = [str(unit) for unit in state.get("units") or [""] * ndim]
    axes = [StoredAxis(axis, unit=unit) for axis, unit in zip(names, units, strict=True)]
    scale, translation = list(state["scale"]), list(state["translate"])
    if state.get("rgb"):
        axes, scale, translation = [*axes, StoredAxis("c")], [*scale, 1.0], [*translation, 0.0]
    affine = np.asarray(state.get("affine", np.eye(ndim + 1)))
    slots = [SPACE.index(axis) for axis in names if axis in SPACE]
    turn = np.eye(4)
    turn[np.ix_(slots, slots)] = affine[-len(slots) - 1 : -1, -len(slots) - 1 : -1]
    if not np.allclose(state.get("rotate", np.eye(ndim)), np.eye(ndim)) or np.any(state.get("shear", 0)):
        raise TargetError(f"{name} has a rotate or shear of its own, which cannot be saved. Put it into its affine.")
    translation[:ndim] += np.linalg.solve(affine[:-1, :-1], affine[:-1, -1])
    geometry = make_geometry(axes, [arrays[0].shape], [(scale, translation)], Fields(name))
    grid = geometry.grids[0]
    if shown and np.allclose(
        [grid.scale, grid.translation], [shown.grid.scale, shown.grid.translation], rtol=1e-12, atol=0
    ):
        grid = shown.grid  # not moved, so it keeps its exact numbers

    if shown and isinstance(arrays[0], LazyArray) and arrays[0].is_direct:
        pyramid = shown.own_channel()
        if grid != shown.grid:
            pyramid = pyramid.with_grids([level.grid.mapped(shown.grid, grid) for level in pyramid.levels])
    else:
        levels = tuple(
            Level(f"s{n}", grid.resized(array.shape) if n else grid, ArrayVoxels(array))
            for n, array in enumerate(arrays)
        )
        pyramid = Pyramid(name, "labels" if is_labels else "image", geometry.axes, levels)
        if shown:
            level = levels[0].but(name=shown.pyramid.levels[0].name)
            pyramid = replace(shown.own_channel(), axes=geometry.axes, levels=(level, *levels[1:]))
    pyramid = replace(pyramid, affine=None if np.allclose(turn, np.eye(4)) else tuple(map(tuple, turn.tolist())))
    if is_labels and not pyramid.is_labels:
        pyramid = pyramid.as_kind("labels")
    return pyramid


def _as_channels(images: Sequence[Pyramid]) -> Pyramid:
    first = images[0]
    if len(images) == 1:
        return first
    if any(image.grid != first.grid or image.dtype != first.dtype or "c" in image.grid.axes for image in images):
        raise TargetError("An OME-Zarr holds one image. Select one, or only images of the same shape, place and type.")
    channel_axis = Grid(("c",), (len(images),), (1.0,), (0.0,))
    levels = []
    for same in zip(*(image.levels for image in images), strict=False):
        if any(level.grid != same[0].grid for level in same):
            break
        tiles = {(n, 0): Repeated(level.voxels, 0, 1) for n, level in enumerate(same)}
        levels.append(same[0].but(grid=same[0].grid.with_axis(0, channel_axis), voxels=Mosaic(tiles, (0, 1))))
    channels = tuple(next(iter(image.channels), Channel(image.name)) for image in images)
    return replace(first, axes=(Axis("c", "channel"), *first.axes), levels=tuple(levels), channels=channels)
