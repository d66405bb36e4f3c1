"""Making pyramids again from their recipes. It only reads."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from napari_ome_regions.arrays.blocks import memory_budget
from napari_ome_regions.catalog.opening import open_pyramid
from napari_ome_regions.catalog.sources import Options
from napari_ome_regions.errors import CancelledError, OmeRegionsError, RegionError, SourceError, TooLargeError
from napari_ome_regions.pyramids.placement import choose_image, fit_to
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
    Step,
    TakeChannel,
    WithVoxelSize,
)
from napari_ome_regions.pyramids.transforming import without_stated_transform
from napari_ome_regions.regions.pairing import on_grids_of
from napari_ome_regions.regions.plan import load, plan_crop
from napari_ome_regions.storage.address import Address
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import format_bytes


def _with_parts(recipe: Recipe) -> Iterator[Recipe]:
    yield recipe
    for step in recipe.steps:
        if isinstance(step, OnGridsOf):
            yield from _with_parts(step.image)


def _before_cut(recipe: Recipe) -> Recipe:
    steps = itertools.takewhile(lambda step: not isinstance(step, Crop | OnGridsOf | Loaded), recipe.steps)
    return replace(recipe, steps=tuple(steps))


class Replay:
    """Opens the sources of all `recipes` at once, and each of them only once."""

    def __init__(self, recipes: Sequence[Recipe], storage_options: Options, cancel: Cancel) -> None:
        self._options, self._cancel = storage_options, cancel
        self._recipes = list(dict.fromkeys(part for recipe in recipes for part in _with_parts(recipe)))
        self._made: dict[Recipe, Pyramid] = {}
        self._room = memory_budget()
        self._sources: dict[Address | None, Future[Pyramid]] = {}
        with ThreadPoolExecutor(16) as threads:
            for address in dict.fromkeys(recipe.source.address for recipe in self._recipes):
                assert address
                self._sources[address] = threads.submit(
                    open_pyramid, address, storage_options=storage_options, cancel=cancel
                )

    def pyramid(self, recipe: Recipe) -> Pyramid:
        if recipe in self._made:
            return self._made[recipe]
        pyramid = self._opened(recipe)
        done = pyramid.recipe.steps
        if recipe.steps[: len(done)] != done:  # every recipe that was made with a stated transform begins with it
            pyramid, done = without_stated_transform(pyramid), ()
        for step in recipe.steps[len(done) :]:
            self._cancel.check()
            pyramid = self._after(step, pyramid, recipe)
        if not (pyramid.is_labels and recipe.last(Loaded)):  # each layer is painted on by itself
            self._made[recipe] = pyramid
        return pyramid

    def _opened(self, recipe: Recipe) -> Pyramid:
        """Opening fits labels to their image, unless it is told their kind or voxel size."""
        address, first = recipe.source.address, recipe.steps[:2]
        assert address
        pyramid = self._sources[address].result()
        kind = first[0].kind if first and isinstance(first[0], AsKind) else None
        given = first[1:] if kind else first[:1]
        size = given[0].size if given and isinstance(given[0], WithVoxelSize) else None
        fitted_by_mistake = bool(pyramid.recipe.last(FitToImage) and (kind or size))
        if fitted_by_mistake or (kind and given == (FitToImage(),)):
            return open_pyramid(address, kind=kind, voxel_size=size, storage_options=self._options, cancel=self._cancel)
        if pyramid.is_labels and "t" in pyramid.grid.axes:  # they follow their image's clock, which leaves no step
            image = choose_image(pyramid, [item for item in self._images() if item.dataset == pyramid.dataset])
            return fit_to(pyramid, image) if image else pyramid
        return pyramid

    def _images(self) -> Iterator[Pyramid]:
        """The images among the recipes, uncut."""
        for recipe in map(_before_cut, self._recipes):
            source = self._sources[recipe.source.address]
            if not source.exception() and not source.result().is_labels and not recipe.last(AsKind):
                try:
                    if not recipe.last(FitToImage):
                        yield self.pyramid(recipe)
                except CancelledError:
                    raise
                except OmeRegionsError:  # its own layer says why
                    continue

    def _after(self, step: Step, pyramid: Pyramid, recipe: Recipe) -> Pyramid:
        match step:
            case AsKind(kind):
                return pyramid.as_kind(kind)
            case WithVoxelSize(size):
                return pyramid.with_voxel_size(size)
            case Move():
                return moved(pyramid, step)
            case NameAxes(names):
                return pyramid.with_space_names(names)
            case TakeChannel(number):
                check_channel(pyramid, number)
                return pyramid.channel(number)
            case Crop(region, level):
                return pyramid.crop(region, level)
            case FitToImage():
                return self._fitted(pyramid, recipe)
            case OnGridsOf(image):
                if not pyramid.is_labels:
                    raise SourceError(f"{pyramid.source} is an image, and only labels go on another's grid.")
                return on_grids_of(fit_to(pyramid, self.pyramid(_before_cut(image))), self.pyramid(image))
        return self._loaded(pyramid)

    def _fitted(self, labels: Pyramid, recipe: Recipe) -> Pyramid:
        """The step does not say to which image. A layer that is not cut has its place written out, and needs none."""
        if labels.recipe.last(FitToImage) or not recipe.crop:
            return labels
        on_grid = recipe.last(OnGridsOf)
        images = [self.pyramid(_before_cut(on_grid.image))] if on_grid else list(self._images())
        fitted = [item for image in images if (item := fit_to(labels, image)).recipe.last(FitToImage)]
        if not fitted or any(item.grid != fitted[0].grid for item in fitted):
            raise RegionError(f"{labels.source} takes its place from an image, and it is unclear from which.")
        return fitted[0]

    def _loaded(self, pyramid: Pyramid) -> Pyramid:
        plan = plan_crop(pyramid)
        if plan.memory_bytes > self._room:
            sizes = format_bytes(plan.memory_bytes), format_bytes(self._room)
            raise TooLargeError(f"It would be loaded into {sizes[0]} of memory, and {sizes[1]} are left for that.")
        (loaded,) = load(plan, cancel=self._cancel)
        self._room -= plan.memory_bytes
        return replace(loaded, recipe=pyramid.recipe.then(Loaded()))


def moved(pyramid: Pyramid, move: Move) -> Pyramid:
    if len(move.scale) != (count := len(pyramid.grid.space)):
        raise RegionError(f"{pyramid.source} has {count} space axes, and its place is given along {len(move.scale)}.")
    return pyramid.moved(move.scale, move.translation, move.affine)


def check_channel(pyramid: Pyramid, number: int) -> None:
    grid = pyramid.grid
    if "c" not in grid.axes or number >= grid.shape[grid.axes.index("c")]:
        raise SourceError(f"{pyramid.source} has no channel {number}.")
