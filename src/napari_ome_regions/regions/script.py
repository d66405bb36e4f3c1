"""A region as Python to hand on. Addresses hold no secrets, so neither does this."""

from __future__ import annotations

from napari_ome_regions.errors import SourceError
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.plan import CropPlan


def _opening(pyramid: Pyramid) -> str:
    if not pyramid.source:
        raise SourceError(f"{pyramid.name} is not stored anywhere, so a script cannot open it. Save it first.")
    options = "" if pyramid.kind == "crop" else f", kind={pyramid.kind!r}"
    if pyramid.given_voxel_size:
        options += f", voxel_size={pyramid.given_voxel_size!r}"
    return f"omr.open_pyramid({pyramid.source!r}{options})"


def script_for(plan: CropPlan, *, labels_on_image_grid: bool = True) -> str:
    """Python that reads the same voxels as `plan`."""
    region = plan.region
    if plan.source.cut_by:  # a part of a part: no more than the first cut held
        region = plan.covered
    grid = "" if labels_on_image_grid else ", labels_on_image_grid=False"
    return "\n".join(
        [
            "import napari_ome_regions as omr",
            "",
            f"image = {_opening(plan.source)}",
            f"labels = [{', '.join(map(_opening, plan.parts[1:]))}]",
            f"region = omr.{region!r}",
            f"plan = omr.plan_crop(image, region, {plan.parts[0].levels[0].name!r}, labels{grid})",
            "print(plan)",
            "",
            "parts = omr.load(plan)  # the image, then its labels; or: omr.save(plan, 'region.zarr')",
            "arrays = [part.levels[0].data.compute() for part in parts]",
            "",
        ]
    )
