"""From a workspace to the data of its layers, on any thread. It only reads."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_ome_regions.catalog.opening import Opening
from napari_ome_regions.catalog.replay import Replay, check_channel, moved
from napari_ome_regions.catalog.sources import Options
from napari_ome_regions.errors import CancelledError, OmeRegionsError, SourceError
from napari_ome_regions.formats.display import Channel
from napari_ome_regions.formats.entries import Entry
from napari_ome_regions.formats.workspace.records import Workspace
from napari_ome_regions.geometry.grid import Grid
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Move
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import without_markup
from napari_ome_regions.viewer.layers.build import LayerData, layers_of
from napari_ome_regions.viewer.layers.current import is_same_place
from napari_ome_regions.viewer.layers.origin import KEY
from napari_ome_regions.viewer.navigation.world import LengthUnit
from napari_ome_regions.viewer.workspaces.display import contrast_in
from napari_ome_regions.viewer.workspaces.files import read_workspace
from napari_ome_regions.viewer.workspaces.layers import SavedLayer, SavedVoxels, is_shown, parse_layer
from napari_ome_regions.viewer.workspaces.snapshot import Snapshot


@dataclass
class PreparedWorkspace:
    path: Path
    workspace: Workspace
    layers: list[SavedLayer] = field(default_factory=list)
    """All that could be read from the file, from the bottom."""
    new: dict[SavedLayer, LayerData] = field(default_factory=dict)
    present: dict[SavedLayer, Any] = field(default_factory=dict)
    """Those that the window holds already."""
    notices: list[str] = field(default_factory=list)

    @property
    def opening(self) -> Opening:
        pyramids = (options["metadata"][KEY].pyramid for _, options, _ in self.new.values())
        return Opening(None, tuple(dict.fromkeys(pyramids)))

    @contextlib.contextmanager
    def naming_failure(self, name: str) -> Iterator[None]:
        """A layer that fails is named, and the rest opens."""
        try:
            yield
        except CancelledError:
            raise
        except OmeRegionsError as error:
            self.notices.append(f"{name} did not open: {error}")


def prepare_workspace(
    path: Path, window: Snapshot, unit: LengthUnit, storage_options: Options, cancel: Cancel
) -> PreparedWorkspace:
    """`window` is the one that will get the layers, and `unit` that of its world."""
    prepared = PreparedWorkspace(path, workspace := read_workspace(path))
    doubts = list(workspace.doubts)
    for n, values in enumerate(workspace.layers):
        with prepared.naming_failure(str(values.get("name") or f"Layer {n + 1}")[:80]):
            prepared.layers.append(parse_layer(Entry(values, f"layers[{n}]", doubts), path.parent))
    held = [(layer, saved.content()) for layer, saved in window.describe().layers]
    for saved in prepared.layers:
        content = saved.content() if held else None
        if (at := next((n for n, (_, other) in enumerate(held) if other == content), None)) is not None:
            prepared.present[saved] = held.pop(at)[0]
    voxels = [saved for saved in prepared.layers if isinstance(saved, SavedVoxels)]
    wanted = [saved for saved in voxels if saved not in prepared.present]
    # Labels may take their place from an image that is there already.
    needed = voxels if any(saved.recipe.steps for saved in wanted) else wanted
    maker = _LayerMaker(Replay([saved.recipe for saved in needed], storage_options, cancel), unit, cancel)
    maker.grids += [origin.grid for item in window.layers if item.state and (origin := item.state.origin)]
    for saved in wanted:
        with prepared.naming_failure(saved.name):
            prepared.new[saved] = maker.layer(saved)
    prepared.notices += [*(f"When it was saved: {sentence}" for sentence in workspace.left_out), *doubts]
    return prepared


class _LayerMaker:
    def __init__(self, replay: Replay, unit: LengthUnit, cancel: Cancel) -> None:
        self._replay, self._unit, self._cancel = replay, unit, cancel
        self.grids: list[Grid] = []
        self._spare: dict[tuple[Pyramid, Move | None], dict[int | None, LayerData]] = {}
        """The other channels of an image, which are made together so that they stay one image."""

    def layer(self, saved: SavedVoxels) -> LayerData:
        pyramid = self._replay.pyramid(saved.recipe)
        if saved.channel is not None:
            check_channel(pyramid, saved.channel)
        spare = self._spare.setdefault((pyramid, saved.place), {})
        if saved.channel not in spare:
            fullest = max(self.grids, key=lambda grid: len(grid.axes), default=None)
            made = layers_of(_as_saved(pyramid, saved), self._unit, fullest, self._cancel)
            spare |= {layer[1]["metadata"][KEY].channel: layer for layer in made}
        if saved.channel not in spare:
            raise SourceError(f"{pyramid.source} does not have the channels that it had. Open it by itself.")
        data, options, kind = spare.pop(saved.channel)
        self.grids.append(options["metadata"][KEY].grid)
        return data, options | {"name": without_markup(saved.name), "visible": is_shown(saved)}, kind


def _as_saved(pyramid: Pyramid, saved: SavedVoxels) -> Pyramid:
    if saved.is_labels != pyramid.is_labels:
        pyramid = pyramid.as_kind("labels" if saved.is_labels else "image")
    if saved.place:
        pyramid = _placed(pyramid, saved.place)
    if not pyramid.is_labels and pyramid.dataset and saved.name.startswith(pyramid.dataset):
        pyramid = replace(pyramid, name=pyramid.dataset)
    window = contrast_in(Entry(saved.display, "display", []))
    if window and not pyramid.channels and "c" not in pyramid.grid.axes:  # or voxels would be read to estimate one
        pyramid = replace(pyramid, channels=(Channel(window=window),))
    return pyramid


def _placed(pyramid: Pyramid, place: Move) -> Pyramid:
    if not pyramid.has_units:
        pyramid = pyramid.with_voxel_size([abs(size) for size in place.scale])
    there = moved(pyramid, place)
    is_turned_alike = np.allclose(pyramid.affine or np.eye(4), there.affine or np.eye(4))
    return pyramid if is_same_place(pyramid.grid, there.grid) and is_turned_alike else there
