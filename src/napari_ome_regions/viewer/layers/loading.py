"""A region as new layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from napari.layers import Image, Labels

from napari_ome_regions.arrays.jobs import Progress
from napari_ome_regions.catalog.opening import Opening
from napari_ome_regions.edits.loaded import AsLoaded
from napari_ome_regions.edits.packed import Packed
from napari_ome_regions.overlay.voxels import journal_behind
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.plan import CropPlan, load
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.layers.build import LayerData
from napari_ome_regions.viewer.layers.builder import LayerBuilder
from napari_ome_regions.viewer.layers.choice import Part, RegionChoice
from napari_ome_regions.viewer.layers.held import Held
from napari_ome_regions.viewer.layers.origin import KEY
from napari_ome_regions.viewer.show import add_layers


@dataclass(frozen=True)
class RegionLayers:
    choice: RegionChoice
    opening: Opening
    layers: list[LayerData]
    present: list[Any]
    """The layers that hold a part of it already."""

    @property
    def remarks(self) -> list[str]:
        findings = (finding for pyramid in self.opening.pyramids for finding in pyramid.findings)
        return [finding.message for finding in findings if finding.code == "nothing-stored"]

    def add_to(self, viewer: Any) -> list[Any]:
        """All layers that hold the region. They cover what they were cut from, but no other labels, and no box."""
        added = add_layers(viewer, self.opening, self.layers)
        own = [layer for layer in (*self.present, *added) if layer in viewer.layers]
        covered = [
            layer for held in (self.choice.source, *self.choice.labels, *self.choice.copies) for layer in held.layers
        ]

        def height(layer: Any) -> int:
            if layer in own:
                return 1 if isinstance(layer, Image) else 3
            return 0 if isinstance(layer, Image) or layer in covered else 2 if isinstance(layer, Labels) else 4

        for place, layer in enumerate(sorted(viewer.layers, key=height)):
            viewer.layers.move(viewer.layers.index(layer), place)
        for layer in own:
            layer.visible |= layer in self.present
            viewer.layers.selection.active = layer
        return own


def load_region(
    choice: RegionChoice,
    plan: CropPlan,
    builder: LayerBuilder,
    contrast: Sequence[Sequence[float]],
    *,
    lazy: bool,
    copy_source: bool,
    progress: Progress,
    cancel: Cancel,
) -> RegionLayers:
    """For a background task. `contrast` has the limits of each of the source's layers.

    What a layer holds already is not loaded again. With `copy_source`, the source's own layer does not count as one.
    """
    everything = choice.parts(plan.level)
    twins = [
        _lazy_twin(choice, part)
        if lazy
        else choice.in_memory(part, only_copies=copy_source and part.held is choice.source)
        for part in everything
    ]
    parts = [part for part, twin in zip(everything, twins, strict=True) if twin is None]
    journals = [journal_behind(part.pyramid) for part in parts]
    actions = [journal.state.actions if journal else () for journal in journals]
    missing = replace(plan, parts=tuple(part.pyramid for part in parts))
    opening = Opening(None, missing.parts if lazy else tuple(load(missing, progress=progress, cancel=cancel)))
    layers = builder.build(opening, cancel)
    for _, options, _ in layers:
        origin = options["metadata"][KEY]
        options["name"] += f" ({_whereabouts(everything[0].pyramid, lazy=lazy)})"
        if origin.checksum is not None:
            n = [pyramid.recipe for pyramid in opening.pyramids].index(origin.pyramid.recipe)
            as_loaded = AsLoaded(Packed.of(origin.array), origin.pyramid.source, journals[n], actions[n])
            checksum = None if parts[n].edits else origin.checksum  # so it differs from its source at once
            options["metadata"][KEY] = replace(origin, checksum=checksum, as_loaded=as_loaded)
    for (_, options, _), limits in zip(layers, () if twins[0] else contrast, strict=False):
        options["contrast_limits"] = limits
    return RegionLayers(choice, opening, layers, [layer for twin in twins if twin for layer in twin.layers])


def _lazy_twin(choice: RegionChoice, part: Part) -> Held | None:
    twins = (copy for copy in choice.copies if copy.is_streamed and copy.pyramid.recipe == part.pyramid.recipe)
    return None if part.edits else next(twins, None)


def _whereabouts(part: Pyramid, *, lazy: bool) -> str:
    """`s1 at 1.34, 2.4, 6.5 µm`"""
    centre = ", ".join(f"{round(at, 6):.4g}" for at in part.region.centre.values())
    return f"{'region' if lazy else part.levels[0].name} at {centre} {part.unit}"
