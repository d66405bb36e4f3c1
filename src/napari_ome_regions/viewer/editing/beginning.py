"""Opening edits for a viewer, and putting their layer in the place of the labels that they lie over."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari.layers import Image

from napari_ome_regions.catalog.opening import Opening, prepare
from napari_ome_regions.edits import places
from napari_ome_regions.edits.opening import annotate, check_editable, edit, go_on, is_source_of
from napari_ome_regions.edits.session import Edits
from napari_ome_regions.errors import OmeRegionsError, SourceError
from napari_ome_regions.overlay.folder import FORMAT, HEADER, edits_folder, edits_home
from napari_ome_regions.overlay.header import read_header
from napari_ome_regions.overlay.voxels import journal_behind
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.editing.target import Target
from napari_ome_regions.viewer.layers.build import LayerData
from napari_ome_regions.viewer.layers.builder import LayerBuilder
from napari_ome_regions.viewer.layers.held import Held, held_in
from napari_ome_regions.viewer.layers.origin import KEY
from napari_ome_regions.viewer.layers.ours import origin_of
from napari_ome_regions.viewer.show import add_layers
from napari_ome_regions.viewer.tables.tinted import own_opacity

_LOOK = ("blending", "contour", "brush_size")


@dataclass(frozen=True)
class Begun:
    edits: Edits
    opening: Opening
    layers: list[LayerData]
    held: Held | None = None
    """The layer that shows the edits already or, if there are `layers`, gives way to them."""


def bring_into_sight(viewer: Any, layer: Any) -> None:
    """Above every image, as that of a loaded region would cover it."""
    images = [place for place, other in enumerate(viewer.layers) if isinstance(other, Image)]
    if images and images[-1] > viewer.layers.index(layer):
        viewer.layers.move(viewer.layers.index(layer), images[-1] + 1)
    layer.visible, viewer.layers.selection.active = True, layer


class Beginning:
    """Made on the GUI thread. `over`, `on` and `with_folder` are for a background task."""

    def __init__(self, viewer: Any) -> None:
        self._viewer, self._builder = viewer, LayerBuilder(viewer)
        self._labels = [held for held in held_in(viewer) if held.is_labels and held.is_streamed]

    def over(self, held: Held, cancel: Cancel, folder: Path | None = None) -> Begun:
        if held.pyramid.format == FORMAT:
            return Begun(go_on(held.pyramid), Opening(None), [], held)
        check_editable(held.pyramid)
        return self._with_layers(edit(held.pyramid, folder or places.folder_for(held.pyramid)), cancel, held)

    def on(self, image: Pyramid, level: int, cancel: Cancel) -> Begun:
        folder = places.free_folder(edits_home(), image.dataset or image.name, "labels")
        return self._with_layers(annotate(image, folder, level), cancel)

    def with_folder(self, path: Path, chosen: Held | None, cancel: Cancel) -> Begun:
        """Over a layer, if one has its source. Where the source cannot be found, the `chosen` layer may be it."""
        if (folder := edits_folder(path)) is None:
            raise SourceError(f"{path} holds no edits: it has no {HEADER}.")
        header = read_header(folder)
        for held in self._labels:
            journal = journal_behind(held.pyramid)
            is_shown = journal is not None and journal.folder.resolve() == folder.resolve()
            if (is_shown or is_source_of(held.pyramid, header)) and held.pyramid.grid.shape == header.grids[0].shape:
                return self.over(held, cancel, folder)
        try:
            opening = prepare(folder, cancel=cancel)
        except SourceError as error:
            if chosen is None or chosen.pyramid.name != header.name:
                raise
            try:
                return self.over(chosen, cancel, folder)
            except OmeRegionsError:
                raise error from None
        return Begun(go_on(opening.chosen()), opening, self._builder.build(opening, cancel))

    def _with_layers(self, edits: Edits, cancel: Cancel, held: Held | None = None) -> Begun:
        opening = Opening(None, (edits.pyramid,))
        return Begun(edits, opening, self._builder.build(opening, cancel), held)

    def show(self, begun: Begun) -> Target:
        viewer, edits = self._viewer, begun.edits
        old = begun.held.layers[0] if begun.held and begun.held.layers[0] in viewer.layers else None
        if begun.layers:
            is_alone = not any(origin_of(layer) for layer in viewer.layers)
            layer = add_layers(
                viewer, begun.opening if is_alone else replace(begun.opening, subject=None), begun.layers
            )[-1]
        elif old is None:
            edits.close()
            raise SourceError("The layer was removed meanwhile.")
        else:
            layer = old
        if old is not None and old is not layer:
            layer.opacity = own_opacity(old)
            for name in _LOOK:
                setattr(layer, name, getattr(old, name))
            viewer.layers.move(viewer.layers.index(layer), viewer.layers.index(old))
            viewer.layers.remove(old)
            layer.name = f"{old.name} (edits)"
        bring_into_sight(viewer, layer)
        places.remember(edits.folder)
        return Target(viewer, layer, layer.metadata[KEY], edits)
