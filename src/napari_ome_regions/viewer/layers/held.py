"""What the layers of a viewer hold, and which of them were loaded from which."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Crop, FitToImage, Loaded, OnGridsOf
from napari_ome_regions.viewer.layers.build import checksum_of
from napari_ome_regions.viewer.layers.channels import group_channels, pyramid_of_channels
from napari_ome_regions.viewer.layers.current import LayerState, common_unit, geometry_of, is_same_place
from napari_ome_regions.viewer.layers.ours import has_voxels
from napari_ome_regions.viewer.navigation.boxes import HELPER

if TYPE_CHECKING:
    from napari_ome_regions.edits.loaded import AsLoaded


@dataclass(frozen=True, eq=False)
class Held:
    """A labels layer, or the layers of an image's channels, as they were when this was made. Any thread may use it."""

    layers: list[Any]
    states: list[LayerState]
    unit: str | None
    is_duplicate: bool

    @property
    def name(self) -> str:
        return self.states[0].name

    @property
    def is_labels(self) -> bool:
        return self.states[0].is_labels

    @property
    def is_in_memory(self) -> bool:
        return all(isinstance(state.arrays[0], np.ndarray) for state in self.states)

    @property
    def is_streamed(self) -> bool:
        """Whether it holds one of our pyramids, as that is stored."""
        return self.states[0].origin is not None and not self.is_in_memory

    @property
    def as_loaded(self) -> AsLoaded | None:
        return self.states[0].as_loaded

    @property
    def is_outdated(self) -> bool:
        """Whether it was loaded from labels that were edited since."""
        return self.as_loaded is not None and self.as_loaded.is_outdated

    @functools.cached_property
    def pyramid(self) -> Pyramid:
        return pyramid_of_channels(self.states, self.unit)

    @functools.cached_property
    def is_edited(self) -> bool:
        """Whether labels differ from what they were given. It goes through all their voxels."""
        origin = self.states[0].origin
        return origin is None or (origin.array is not None and origin.checksum != checksum_of(origin.array))

    def was_loaded_from(self, other: Held) -> bool:
        """Whether the Region dock cut it from the other, and neither has been moved since."""
        provenance = self.states[0].provenance
        if provenance is None or self.is_duplicate or self.is_labels != other.is_labels:
            return False
        own, theirs = provenance.pyramid.recipe, other.pyramid.recipe
        first, later = own.steps[: len(theirs.steps)], own.steps[len(theirs.steps) :]
        return (
            (own.source, first) == (theirs.source, theirs.steps)
            and any(isinstance(step, Crop | OnGridsOf) for step in later)
            and all(isinstance(step, Crop | OnGridsOf | FitToImage | Loaded) for step in later)
            and is_same_place(geometry_of(self.states[0], self.unit).grids[0], provenance.grid)
        )


def held_in(viewer: Any) -> list[Held]:
    """From the bottom of the layer list."""
    layers = {
        LayerState.of(layer): layer for layer in viewer.layers if has_voxels(layer) and HELPER not in layer.metadata
    }
    unit = common_unit(layers)
    return [
        Held([layers[state] for state in group], group, unit, layers[group[0]].source.parent is not None)
        for group in group_channels(list(layers))
    ]
