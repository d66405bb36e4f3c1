"""A region as Python to hand on. Addresses hold no secrets, so neither does this."""

from __future__ import annotations

import itertools
from dataclasses import replace

from napari_ome_regions.errors import SourceError
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import (
    AsKind,
    Crop,
    FitToImage,
    Loaded,
    Move,
    NameAxes,
    OnGridsOf,
    Recipe,
    Replaced,
    TakeChannel,
    WithVoxelSize,
)
from napari_ome_regions.regions.plan import CropPlan


def _expression(pyramid: Pyramid, recipe: Recipe, whole_image: str | None = None) -> str:
    """Python that makes a pyramid by `recipe`. Labels without geometry take it from `whole_image`, if given."""
    if recipe.source.address is None or recipe.last(Replaced):
        raise SourceError(f"{pyramid.name} holds voxels that are not stored anywhere. Save it, and open that instead.")
    if recipe.source.address.is_brought:
        raise SourceError(f"{pyramid.name} came from a zarr store without an address, which a script cannot open.")
    text = f"omr.open_pyramid({str(recipe.source.address)!r})"
    for step in recipe.steps:
        match step:
            case AsKind(kind):
                text += f".as_kind({kind!r})"
            case WithVoxelSize(size):
                text += f".with_voxel_size({size!r})"
            case Move(scale, translation, affine):
                text += f".moved({scale!r}, {translation!r}, {affine!r})"
            case NameAxes(names):
                text += f".with_space_names({names!r})"
            case FitToImage() if whole_image:
                text = f"omr.plan_crop({whole_image}, labels=[{text}], labels_on_image_grid=False).parts[1]"
            case TakeChannel(number):
                text += f".channel({number})"
            case Crop(region, level):
                text += f".crop(omr.{region!r}, {level})"
            case Loaded():  # that leaves one level, which changes what later steps pair it with
                text = f"omr.load(omr.plan_crop({text}))[0]"
            case OnGridsOf(image):
                text = f"omr.plan_crop({_expression(pyramid, image)}, labels=[{text}]).parts[1]"
    return text


def script_for(plan: CropPlan, *, labels_on_image_grid: bool = True) -> str:
    """Python that reads the same voxels as `plan`."""
    recipe = plan.source.recipe
    before_cut = tuple(itertools.takewhile(lambda step: not isinstance(step, Crop | OnGridsOf), recipe.steps))
    whole = _expression(plan.source, replace(recipe, steps=before_cut))
    # The last plan can fit labels to the image by itself only as long as neither has been cut.
    labels = [
        _expression(item, item.recipe, whole if recipe.crop or item.recipe.crop else None) for item in plan.labels
    ]
    grid = "" if labels_on_image_grid else ", labels_on_image_grid=False"
    return "\n".join(
        [
            "import napari_ome_regions as omr",
            "",
            f"image = {_expression(plan.source, recipe)}",
            f"labels = [{', '.join(labels)}]",
            f"region = omr.{plan.region!r}",
            f"plan = omr.plan_crop(image, region, {plan.level}, labels{grid})",
            "print(plan)",
            "",
            "parts = omr.load(plan)  # the image, then its labels; or: omr.save(plan, 'region.zarr')",
            "arrays = [part.levels[0].data.compute() for part in parts]",
            "",
        ]
    )
