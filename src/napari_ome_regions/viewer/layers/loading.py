"""A region as new layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from napari_ome_regions.arrays.jobs import Progress
from napari_ome_regions.catalog.opening import Opening
from napari_ome_regions.regions.plan import CropPlan, load
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.layers.build import LayerData
from napari_ome_regions.viewer.layers.builder import LayerBuilder
from napari_ome_regions.viewer.layers.choice import RegionChoice
from napari_ome_regions.viewer.layers.origin import KEY


@dataclass(frozen=True)
class RegionLayers:
    opening: Opening
    layers: list[LayerData]

    @property
    def remarks(self) -> list[str]:
        findings = (finding for pyramid in self.opening.pyramids for finding in pyramid.findings)
        return [finding.message for finding in findings if finding.code == "nothing-stored"]


def load_region(
    choice: RegionChoice,
    plan: CropPlan,
    builder: LayerBuilder,
    contrast: Sequence[Sequence[float]],
    *,
    lazy: bool,
    progress: Progress,
    cancel: Cancel,
) -> RegionLayers:
    """For a background task. `contrast` has the limits of each of the source's layers."""
    parts = choice.parts(plan.level)
    plan = replace(plan, parts=tuple(part.pyramid for part in parts))
    opening = Opening(None, plan.parts if lazy else tuple(load(plan, progress=progress, cancel=cancel)))
    with_edits = [pyramid for pyramid, part in zip(opening.pyramids, parts, strict=True) if part.edits]
    suffix = "region" if lazy else plan.parts[0].levels[0].name
    layers = builder.build(opening, cancel)
    for _, options, _ in layers:
        options["name"] += f" ({suffix})"
        if (origin := options["metadata"][KEY]).pyramid in with_edits:  # so it differs from its source at once
            options["metadata"][KEY] = replace(origin, checksum=None)
    for (_, options, _), limits in zip(layers, contrast, strict=False):
        options["contrast_limits"] = limits
    return RegionLayers(opening, layers)
