"""Labels in memory on their way into edits, and back from where they were kept."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_ome_regions.catalog.opening import Opening
from napari_ome_regions.edits import loaded
from napari_ome_regions.edits.session import Edits
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.editing.unsaved import count_as_saved
from napari_ome_regions.viewer.layers.build import checksum_of
from napari_ome_regions.viewer.layers.builder import LayerBuilder
from napari_ome_regions.viewer.layers.current import as_in_layer
from napari_ome_regions.viewer.layers.held import Held
from napari_ome_regions.viewer.layers.origin import KEY
from napari_ome_regions.viewer.show import add_layers
from napari_ome_regions.viewer.windows import services_of


def apply_layer(edits: Edits, held: Held, cancel: Cancel) -> list[str]:
    """For a background task. Returns what there is to tell."""
    array = held.states[0].arrays[0]
    checksum = checksum_of(array)
    applied = loaded.apply(edits, as_in_layer(held.states[0], held.unit), held.as_loaded, cancel)
    lines = [f"Applied {held.name}."]
    if renumbered := [f"{old} is now {new}" for old, new in applied.renumbered.items()]:
        lines.append(f"Its new ids were taken, so {', '.join(renumbered[:5])}{'…' if renumbered[5:] else '.'}")
    if applied.is_whole:
        count_as_saved(array, checksum)
    else:
        lines.append("Some of it is finer than the edited labels, or lies outside them, so it is kept as well.")
    return lines


def restoring(folder: Path, builder: LayerBuilder, cancel: Cancel) -> Callable[[Any], None]:
    """For a background task. The result takes a viewer, and adds the layer."""
    painted, before = loaded.restore(folder, cancel)
    opening = Opening(None, (painted,), subject=painted)
    layers = builder.build(opening, cancel)
    for _, options, _ in layers:
        options["metadata"][KEY] = replace(options["metadata"][KEY], as_loaded=before)

    def add(viewer: Any) -> None:
        for layer in add_layers(viewer, opening, layers):
            services_of(viewer).keeper.came_from(layer, folder)

    return add
