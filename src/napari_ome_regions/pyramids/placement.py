"""Labels on their image: completing geometry that they lack, and saying what looks wrong. Nothing moves on a guess."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import replace

from napari_ome_regions.errors import RegionError
from napari_ome_regions.findings import Finding
from napari_ome_regions.formats.geometry import level_factors
from napari_ome_regions.geometry.grid import Grid
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.geometry.registration import Registration, copied_origin, register_grids, relate
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import FitToImage
from napari_ome_regions.pyramids.transforming import with_stated_transform, without_stated_transform


def register(labels: Pyramid, image: Pyramid) -> Registration:
    """The levels of `labels` in the scale space of `image`."""
    labels = fit_to(labels, image)
    if labels.has_units != image.has_units:
        lacking = image if labels.has_units else labels
        raise RegionError(f"{lacking.name} has no voxel size, so the two cannot be compared. Give it one first.")
    grids = [_world_grids(pyramid, straight=turned_alike(labels, image)) for pyramid in (labels, image)]
    return register_grids(*grids)


def turned_alike(a: Pyramid, b: Pyramid) -> bool:
    if a.affine is None or b.affine is None:
        return a.affine is b.affine
    return all(abs(x - y) < 1e-9 for p, q in zip(a.affine, b.affine, strict=True) for x, y in zip(p, q, strict=True))


def _world_grids(pyramid: Pyramid, *, straight: bool) -> list[Grid]:
    return [
        level.grid if straight else level.grid.covering(pyramid.in_world(level.grid.region)) for level in pyramid.levels
    ]


def needs_image(labels: Pyramid) -> bool:
    """Whether `fit_to` could move these labels."""
    return labels.is_labels and (labels.recipe.anchor != "centre" or not labels.has_units)


def fit_to(labels: Pyramid, image: Pyramid) -> Pyramid:
    """`labels`, with whatever their own metadata leaves open taken from the image that they belong to."""
    labels = _with_time_of(labels, image)
    if not needs_image(labels) or not labels.grid.space.keys() <= image.grid.space.keys():
        return labels
    if (transform := image.conventions.transform) and image.has_units and not labels.has_units:
        own = fit_to(labels, without_stated_transform(image))
        stated = replace(own, conventions=replace(own.conventions, transform=transform))
        return with_stated_transform(stated) if own.has_units else own
    if labels.recipe.anchor == "edge":
        return _land_native(labels, image)
    grid = labels.grid
    # Writers put a scale of 1 where they know none; but beside an image that has it too, it is meant.
    is_one = all(grid.scale[i] == 1 and not grid.translation[i] for i in grid.space.values())
    image_is_one = all(
        math.isclose(size, image.conventions.units.get(a, 1)) for a, size in image.grid.voxel_size.items()
    )
    blank = labels.recipe.anchor == "missing" or (is_one and not image_is_one)
    target = _grid_of_same_volume(grid, image) if blank else None
    if target:
        grids = [level.grid.mapped(grid, grid.with_space_of(target)) for level in labels.levels]
    elif labels.recipe.anchor != "missing" and image.has_units:
        grids = [level.grid.stretched(image.conventions.units) for level in labels.levels]
    elif blank and image.recipe.anchor != "missing":
        return labels.noting(
            "no-geometry", f"The labels have no geometry, and their shape fits no level of {image.name}."
        )
    else:
        return labels
    if grids[0] == grid and not image.has_units:
        return labels
    units = {axis.name: axis.unit for axis in image.axes if axis.kind == "space"}
    return replace(
        labels.with_grids(grids),
        axes=tuple(replace(axis, unit=units.get(axis.name, axis.unit)) for axis in labels.axes),
        findings=tuple(finding for finding in labels.findings if finding.code != "no-unit"),
        recipe=labels.recipe.then(FitToImage()) if image.has_units else labels.recipe,
        affine=image.affine,
    ).noting("geometry-from-image", f"The labels have no voxel size in a unit, and take it from {image.name}.")


def _with_time_of(labels: Pyramid, image: Pyramid) -> Pyramid:
    """Labels for each time point of an image, with no clock of their own, follow the image's."""
    if "t" not in labels.grid.axes or "t" not in image.grid.axes:
        return labels
    at, clock = labels.grid.axes.index("t"), image.grid.pick(["t"])
    theirs = image.axes[image.grid.axes.index("t")]
    if (
        labels.axes[at].unit
        or labels.grid.shape[at] != clock.shape[0]
        or labels.grid.scale[at] not in (1, clock.scale[0])
    ):
        return labels
    others = [axis for axis in labels.grid.axes if axis != "t"]
    grids = [level.grid.pick(others).with_axis(at, clock.resized([level.shape[at]])) for level in labels.levels]
    return replace(labels.with_grids(grids), axes=(*labels.axes[:at], theirs, *labels.axes[at + 1 :]))


def _grid_of_same_volume(grid: Grid, image: Pyramid) -> Grid | None:
    axes = list(grid.space)
    levels = [level.grid.pick(axes) for level in image.levels]
    if match := next((level for level in levels if level.shape == grid.space_shape), None):
        return match
    factors = level_factors(levels[0].shape, grid.space_shape)
    # An image is downsampled alike along y and x, and by a whole factor; any other shape may be a part of it.
    alike = all(factor.is_integer() for factor in factors) and factors[-1] == factors[-2]
    return levels[0].rescaled(factors, grid.space_shape) if alike else None


def _land_native(labels: Pyramid, image: Pyramid) -> Pyramid:
    """funlib tools copy an OME image's translation, a voxel's centre, into the `offset` of labels made from it."""
    if image.recipe.anchor != "centre" or not image.has_units:
        return labels
    if image.conventions.rounded:
        pair: tuple[Grid, Grid] | None = image.conventions.rounded, image.grid
    else:
        pair = next(filter(None, (copied_origin(labels.grid, level.grid) for level in image.levels)), None)
    if pair is None:
        return labels
    landed = labels.with_grids([level.grid.mapped(*pair) for level in labels.levels]).after(FitToImage())
    return landed.noting("offset-from-image", f"`offset` was copied from {image.name}; the labels are on its voxels.")


def lies_on(labels: Pyramid, image: Pyramid, region: Region | None = None) -> bool:
    """Whether labels have any voxels on an image, or on its part within `region`."""
    labels, box = fit_to(labels, image), image.region.intersect(region or Region())
    return labels.has_units == image.has_units and box is not None and labels.region.intersect(box) is not None


def placed_on(labels: Pyramid, image: Pyramid) -> Pyramid:
    """`labels` fitted to `image`, with findings for what looks wrong about their place."""
    labels = fit_to(labels, image)
    fresh = [finding for finding in placement_findings(labels, image) if finding not in labels.findings]
    return replace(labels, findings=(*labels.findings, *fresh))


def choose_image(labels: Pyramid, images: Sequence[Pyramid]) -> Pyramid | None:
    """The image that labels belong to: one that they lie on, then the nearest in the container, then the finest."""

    def rank(image: Pyramid) -> tuple[object, ...]:
        paths = [pyramid.address.path.split("/") if pyramid.address else [] for pyramid in (labels, image)]
        shared = len(os.path.commonprefix(paths))
        return shared == len(paths[1]), lies_on(labels, image), shared, -min(image.grid.voxel_size.values())

    return max(images, key=rank, default=None)


def placement_findings(labels: Pyramid, image: Pyramid) -> list[Finding]:
    """What looks wrong about where `labels` lie on `image`."""
    labels = fit_to(labels, image)
    if labels.has_units != image.has_units:
        return []
    fit = register(labels, image)
    own, reference = labels.grid, image.grid
    spans = [pyramid.region.describe(pyramid.unit) for pyramid in (labels, image)]
    extents = f"The labels span {spans[0]}; {image.name} spans {spans[1]}."
    found = {}
    if fit.relation in ("apart", "overlapping"):
        where = "outside" if fit.relation == "apart" else "partly outside"
        found["labels-outside"] = f"The labels lie {where} their image. {extents}"
        axes = list(own.space)
        backwards = replace(own.pick(axes), axes=tuple(axes[::-1]))
        # A writer may have reversed only the array, and left the voxel size and origin in order.
        if "same" in (
            relate(backwards, reference),
            relate(replace(own.pick(axes), shape=own.space_shape[::-1]), reference),
        ):
            found["axes-reversed"] = f"The extents would match with the axes reversed ({', '.join(axes[::-1])})."
    ratio = min(fit.factors[0])
    for factor, hint in (
        (1000, "µm were written as nm"),
        (1e-3, "nm were written as µm"),
        (1e-6, "nm were written as mm"),
    ):
        fixed = relate(own.stretched(dict.fromkeys(own.space, factor)), reference)
        plausible = fixed == "same" or (
            fixed == "inside" and not 1 / 30 < ratio < 300 and 1 / 30 < ratio * factor < 300
        )
        if plausible and fit.relation != "same":
            found["unit-mix-up"] = (
                f"The labels would fit if their lengths were multiplied by {factor:g}: perhaps {hint}."
            )
    if not all(factor.is_integer() or (1 / factor) == round(1 / factor) for factor in fit.factors[0]):
        ratios = " × ".join(f"{factor:.4g}" for factor in fit.factors[0])
        found["fractional-ratio"] = f"A label voxel is {ratios} voxels of {image.name}, so their edges do not line up."
    return [Finding(code, labels.source, message) for code, message in found.items()]
