"""The layers of an opening, made to suit a viewer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from napari_ome_regions.catalog.opening import Opening
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.layers.build import LayerData, layers_of
from napari_ome_regions.viewer.layers.origin import KEY, LayerOrigin
from napari_ome_regions.viewer.layers.ours import our_layers
from napari_ome_regions.viewer.navigation.world import LengthUnit, world_unit


def _comes_along(pyramid: Pyramid, opening: Opening) -> bool:
    """Whether it is the image of the labels that were asked for."""
    return bool(opening.subject and opening.subject.is_labels and not pyramid.is_labels)


class LayerBuilder:
    """Made on the GUI thread, from the viewers that may get the layers. `build` reads a little, on any thread."""

    def __init__(self, *viewers: Any) -> None:
        self._present = [[origin for _, origin in our_layers(viewer)] for viewer in viewers]
        self._unit = world_unit(viewers[0]) if viewers else LengthUnit()

    def is_redundant(self, pyramid: Pyramid, opening: Opening) -> bool:
        """An image that only comes along, and is there already."""

        def has_it(present: Sequence[LayerOrigin]) -> bool:
            return any(item.pyramid.address == pyramid.address and not item.pyramid.recipe.crop for item in present)

        return _comes_along(pyramid, opening) and bool(self._present) and all(map(has_it, self._present))

    def build(self, opening: Opening, cancel: Cancel | None = None) -> list[LayerData]:
        found: list[LayerData] = []
        grids = [origin.grid for present in self._present[:1] for origin in present]
        for pyramid in opening.pyramids:
            if self.is_redundant(pyramid, opening):
                continue
            named = replace(pyramid, name=pyramid.dataset) if _comes_along(pyramid, opening) else pyramid
            fullest = max(grids, key=lambda grid: len(grid.axes), default=None)
            for data, options, kind in layers_of(named, self._unit, fullest, cancel):
                grids.append(options["metadata"][KEY].grid)
                found.append((data, options | {"visible": False} if pyramid in opening.hidden else options, kind))
        return found
