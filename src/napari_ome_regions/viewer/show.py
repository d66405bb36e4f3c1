"""Putting pyramids into a viewer, with the view where it belongs before anything is read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from napari_ome_regions.catalog.opening import Opening
from napari_ome_regions.formats.display import type_limits
from napari_ome_regions.geometry.grid import Grid
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.layers.build import KEY, LayerData, LengthUnit, Shown, layers_of, placement, shown_by
from napari_ome_regions.viewer.navigation.world import (
    go_to,
    look_at_pyramid,
    our_layers,
    position,
    unwrapped,
    world_unit,
)
from napari_ome_regions.viewer.streaming.streamer import notify, session_of

_FIRST_VIEW_BYTES = 2**27
_WORTH_A_NOTICE = (
    "labels-outside",
    "axes-reversed",
    "unit-mix-up",
    "no-geometry",
    "transform-not-applied",
    "absent-wells",
)


def _comes_along(pyramid: Pyramid, opening: Opening) -> bool:
    return bool(opening.subject and opening.subject.is_labels and not pyramid.is_labels)


def _is_redundant(pyramid: Pyramid, opening: Opening, present: Sequence[Shown]) -> bool:
    whole = (shown.pyramid.address for shown in present if not shown.pyramid.recipe.crop)
    return _comes_along(pyramid, opening) and pyramid.address in whole


class Stage:
    """What `layers` needs to know of a viewer, so that it can run on another thread."""

    def __init__(self, viewer: Any | None) -> None:
        present = [shown for _, shown in our_layers(viewer)] if viewer else []
        self.unit: LengthUnit = world_unit(viewer) if viewer else LengthUnit()
        self._present = present

    def layers(self, opening: Opening, cancel: Cancel | None = None) -> list[LayerData]:
        """The layers of an opening, without an image that only comes along and is there already."""
        found: list[LayerData] = []
        for pyramid in opening.pyramids:
            if _is_redundant(pyramid, opening, self._present):
                continue
            grids: list[Grid] = [
                shown.grid for shown in (*self._present, *(options["metadata"][KEY] for _, options, _ in found))
            ]
            named = replace(pyramid, name=pyramid.dataset) if _comes_along(pyramid, opening) else pyramid
            for data, options, kind in layers_of(
                named, self.unit, max(grids, key=lambda g: len(g.axes), default=None), cancel
            ):
                found.append((data, options | {"visible": False} if pyramid in opening.hidden else options, kind))
        return found


def hold_back(viewer: Any, opening: Opening, layers: Sequence[LayerData]) -> list[LayerData]:
    """The same layers, hidden until the last has been added to `viewer` and the view is in place.

    napari slices a new layer at z = 0 before it moves the slider, and a hidden layer reads nothing.
    """
    viewer = unwrapped(viewer)
    session, was_empty = session_of(viewer), not viewer.layers
    added: list[Any] = []
    for screen in filter(None, (options["metadata"][KEY].screen for _, options, _ in layers)):
        screen.is_watched = True  # already, as a 2D layer reads while it is being made

    def on_inserted(layer: Any) -> None:
        # The caller of `viewer.open` may have replaced our metadata with its own, or our 0 with its own False.
        shown = layers[len(added)][1]["metadata"][KEY]
        if shown_by(layer) is shown or type(layer.visible) is int:
            layer.metadata[KEY] = shown
            added.append(layer)
        session.adopt(layer)
        if len(added) == len(layers):
            session.on_inserted = None
            _settle(viewer, opening, added, was_empty=was_empty)
            wanted = (options.get("visible", True) for _, options, _ in layers)
            revealed = [layer for layer, yes in zip(added, wanted, strict=True) if yes and layer.visible is not False]
            session.fetch_for(revealed)
            for layer in added:
                layer.visible = layer in revealed

    session.on_inserted = on_inserted if layers else None
    return [(data, options | {"visible": 0}, kind) for data, options, kind in layers]


def add_layers(viewer: Any, opening: Opening, layers: Sequence[LayerData]) -> list[Any]:
    viewer = unwrapped(viewer)
    # Two sets of labels that were opened at the same time have both brought their image.
    present = [shown for _, shown in our_layers(viewer)]
    layers = [layer for layer in layers if not _is_redundant(layer[1]["metadata"][KEY].pyramid, opening, present)]
    return [
        getattr(viewer, f"add_{kind}")(data, **options) for data, options, kind in hold_back(viewer, opening, layers)
    ]


def show(viewer: Any, *pyramids: Pyramid) -> list[Any]:
    """Add pyramids to a napari viewer, each in its place, and return the new layers."""
    opening = Opening(None, pyramids)
    return add_layers(viewer, opening, Stage(viewer).layers(opening))


def _settle(viewer: Any, opening: Opening, added: Sequence[Any], *, was_empty: bool) -> None:
    first: Shown = added[0].metadata[KEY]
    pyramid = first.pyramid
    for layer in added:
        if hasattr(layer, "contrast_limits_range"):  # room to widen the contrast, as napari ends its slider there
            low, high = layer.contrast_limits
            least, most = type_limits(layer.dtype) if layer.dtype.kind != "f" else (-math.inf, math.inf)
            room = max(high - low, 255 * (layer.dtype.kind != "f"))
            layer.contrast_limits_range = (min(low, max(least, low - room)), max(high, min(most, high + room)))
    viewer.canvas.overlays["scale_bar"].visible = True
    if was_empty:
        viewer.reset_view()
        if first.screen and math.inf > first.screen.budgets[-1] and _plane_bytes(first) > _FIRST_VIEW_BYTES:
            go_to(viewer, {}, min(pyramid.levels[-1].grid.voxel_size.values()))
        if not pyramid.affine:
            go_to(viewer, {axis: at for axis, at in pyramid.grid.middle.items() if axis == "z"})
    if opening.view.position:
        go_to(viewer, opening.view.position, opening.view.pixel_size)
    elif (subject := opening.subject) and (_comes_along(pyramid, opening) or not _is_in(viewer, subject)):
        look_at_pyramid(viewer, subject)
    notices = list(opening.notices)
    for item in opening.pyramids:
        if doubts := [finding.message for finding in item.findings if finding.code in _WORTH_A_NOTICE]:
            notices.append(f"{item.name}: {' '.join(doubts)}")
    for notice in notices[:5]:
        notify(notice)


def _is_in(viewer: Any, pyramid: Pyramid) -> bool:
    """Whether the middle of the view lies in a pyramid."""
    here = position(viewer)
    return all(low <= here.get(axis, low) <= high for axis, (low, high) in pyramid.region.spans.items())


def place_again(viewer: Any, layer: Any, image: Pyramid) -> None:
    """Move the layers of an image, which has been given a voxel size, and the labels that take theirs from it."""
    old, unit = layer.metadata[KEY].pyramid, world_unit(viewer)
    for other, shown in list(our_layers(viewer)):
        pyramid = image if shown.pyramid is old else shown.pyramid
        if (
            pyramid.is_labels
            and pyramid is not image
            and pyramid.has_units == old.has_units
            and pyramid.dataset == old.dataset
        ):
            grids = [level.grid.mapped(old.grid, image.grid) for level in pyramid.levels]
            pyramid = pyramid.with_voxel_size(list(grids[0].voxel_size.values())).with_grids(grids)
        if pyramid is not shown.pyramid:
            grid = shown.grid.mapped(old.grid, image.grid)
            other.metadata[KEY] = replace(shown, pyramid=pyramid, grid=grid)
            for name, value in placement(pyramid, grid, unit).items():
                setattr(other, name, value)
    viewer.reset_view()
    go_to(viewer, {axis: at for axis, at in image.grid.middle.items() if axis == "z"})


def _plane_bytes(shown: Shown) -> int:
    """What one whole plane of the coarsest stored level costs."""
    assert shown.screen
    voxels = shown.screen.levels[shown.screen.budgets.count(math.inf) - 1]
    return voxels.view([*(range(1) for _ in voxels.shape[:-2]), *voxels.whole[-2:]]).touched_bytes
