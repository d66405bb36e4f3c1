"""The layers of an image's channels as one pyramid again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from napari_ome_regions.arrays.derived import Mosaic, Repeated
from napari_ome_regions.errors import TargetError
from napari_ome_regions.formats.display import Channel
from napari_ome_regions.geometry.grid import Axis, Grid
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Replaced
from napari_ome_regions.viewer.layers.current import LayerState, geometry_of, in_place, is_same_place, pyramid_of


def group_channels(states: Sequence[LayerState]) -> list[list[LayerState]]:
    """The channels of an image go together while they lie alike. A second layer of one channel is by itself."""
    groups: list[list[LayerState]] = []
    for state in states:
        if group := next((group for group in groups if all(_are_siblings(state, other) for other in group)), None):
            group.append(state)
        else:
            groups.append([state])
    return groups


def _are_siblings(a: LayerState, b: LayerState) -> bool:
    first, second = a.provenance, b.provenance
    if a.is_labels or b.is_labels or not first or not second:
        return False
    lie_alike = a.arrays[0].shape == b.arrays[0].shape and all(
        list(a.options[key]) == list(b.options[key]) for key in ("scale", "translate")
    )
    return first.pyramid is second.pyramid and first.channel != second.channel and lie_alike


def pyramid_of_channels(states: Sequence[LayerState], unit: str | None = None) -> Pyramid:
    """A pyramid with a channel for each layer."""
    origins = [state.origin for state in states]
    first = origins[0]
    if first and first.channel is not None and not states[0].is_labels and len(group_channels(states)) == 1:
        count = first.pyramid.grid.shape[first.pyramid.grid.axes.index("c")]
        if all(origins) and len(states) == count and not first.pyramid.is_labels:
            return in_place(first.pyramid, geometry_of(states[0], unit))
    if len(group_channels(states)) == 1:
        states = sorted(states, key=lambda state: (state.provenance and state.provenance.channel) or 0)
    images = [pyramid_of(state, unit) for state in states]
    return images[0] if len(images) == 1 else _stacked(images)


def _stacked(images: Sequence[Pyramid]) -> Pyramid:
    first = images[0]
    images = [
        image.with_axes(first.grid.axes) if set(image.grid.axes) == set(first.grid.axes) else image for image in images
    ]
    if "c" in first.grid.axes or not all(is_same_place(image.grid, first.grid) for image in images):
        raise TargetError("An OME-Zarr holds one image. Select one, or only images of the same shape and place.")
    channel_axis = Grid(("c",), (len(images),), (1.0,), (0.0,))
    levels = []
    for same in zip(*(image.levels for image in images), strict=False):
        if not all(is_same_place(level.grid, same[0].grid) for level in same):
            break
        tiles = {(n, 0): Repeated(level.voxels, 0, 1) for n, level in enumerate(same)}
        model = max(same, key=lambda level: level.is_changed)
        levels.append(model.but(grid=same[0].grid.with_axis(0, channel_axis), voxels=Mosaic(tiles, (0, 1))))
    channels = tuple(next(iter(image.channels), Channel(image.name)) for image in images)
    stacked = replace(first, axes=(Axis("c", "channel"), *first.axes), levels=tuple(levels), channels=channels)
    return stacked.after(Replaced(first.name))
