"""An image or labels at several resolutions, each level in its own place in the world."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from napari_ome_regions.arrays.derived import Converted
from napari_ome_regions.arrays.voxels import ArrayVoxels
from napari_ome_regions.errors import RegionError, SourceError
from napari_ome_regions.findings import Finding
from napari_ome_regions.formats.display import Channel, Legend
from napari_ome_regions.formats.geometry import Conventions
from napari_ome_regions.geometry.grid import Axis, Grid
from napari_ome_regions.geometry.region import Matrix, Region
from napari_ome_regions.geometry.units import MICROMETRE, format_lengths
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.recipe import (
    AsKind,
    Crop,
    Kind,
    Loaded,
    Move,
    NameAxes,
    Recipe,
    Step,
    TakeChannel,
    WithVoxelSize,
)
from napari_ome_regions.storage.address import Address
from napari_ome_regions.text import format_shape, plain

VoxelSize = float | Sequence[float]
"""In µm: one number for all axes, or one each for z, y and x."""

ROTATED = "The image is rotated, so the cut takes all voxels of the region's bounding box."


@dataclass(frozen=True, eq=False, repr=False)
class Pyramid:
    """`pyramid.levels[2].data` is a lazy array; `pyramid.crop(Region(z=(3.1, 3.6)))` is a Pyramid again."""

    name: str
    kind: Kind
    axes: tuple[Axis, ...]
    levels: tuple[Level, ...]
    affine: Matrix | None = None
    """A rotation or shear of (z, y, x), applied after each level's scale and translation."""
    channels: tuple[Channel, ...] = ()
    legend: Legend = field(default_factory=Legend)
    recipe: Recipe = field(default_factory=Recipe)
    conventions: Conventions = field(default_factory=Conventions)
    findings: tuple[Finding, ...] = ()
    as_ids: Callable[[Pyramid], Pyramid] | None = None
    """What makes ids of a picture's colours, where it is taken as labels."""

    def __deepcopy__(self, memo: object) -> Pyramid:
        return self

    @property
    def address(self) -> Address | None:
        """Where it was read from."""
        return self.recipe.source.address

    @property
    def format(self) -> str:
        return self.recipe.source.format

    @property
    def dataset(self) -> str:
        return self.recipe.source.dataset

    @property
    def classes(self) -> tuple[str, ...]:
        """What a ground-truth crop annotates."""
        return self.legend.classes

    @property
    def source(self) -> str:
        """The path or URL that opens it again, without any secret."""
        return str(self.address or "")

    @property
    def grid(self) -> Grid:
        return self.levels[0].grid

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.levels[0].dtype

    @property
    def is_labels(self) -> bool:
        return self.kind != "image"

    @property
    def has_units(self) -> bool:
        """False where the store gives no voxel size in a unit of length, so that lengths are in pixels."""
        return all(axis.unit for axis in self.axes if axis.kind == "space")

    @property
    def unit(self) -> str:
        return "µm" if self.has_units else "px"

    @property
    def region(self) -> Region:
        """The box that level 0 covers."""
        return self.in_world(self.grid.region)

    def in_world(self, region: Region) -> Region:
        return region.transformed(self.affine) if self.affine else region

    def describe_voxel(self, level: int = 0) -> str:
        return format_lengths(list(self.levels[level].grid.voxel_size.values()), self.has_units)

    def level_number(self, level: int | str) -> int:
        """The number of a level that is given by number or name. One that does not exist is an error."""
        names = [item.name for item in self.levels]
        if isinstance(level, str):
            number = int(level) if level.isdecimal() else names.index(level) if level in names else -1
        else:
            number = operator.index(level)
        if not 0 <= number < len(names):
            raise RegionError(
                f"{self.name} has no level {level}. Its levels are 0 to {len(names) - 1} ({', '.join(names)})."
            )
        return number

    def on_grids(self, region: Region) -> Region:
        """`region` in the coordinates of the levels' grids: for a rotated image, its bounding box there."""
        unknown = [axis.name for axis in self.axes if axis.name in region.spans and not axis.unit]
        if unknown:
            raise RegionError(
                f"{self.name} has no voxel size along {', '.join(unknown)}. Give it one, and it can be cut in µm."
            )
        if not region.spans:
            return region
        if (shared := self.region.intersect(region)) is None:
            raise RegionError(f"The region ({region}) misses {self.name}, which spans {self.region}.")
        return shared.transformed(self.affine, inverse=True) if self.affine else region

    def crop(self, region: Region | None = None, level: int | str = 0) -> Pyramid:
        """The voxels that `region` touches, lazily, from `level` down. Each level is cut on its own grid."""
        box = self.on_grids(region or Region())
        number = self.level_number(level)
        chosen, *coarser = self.levels[number:]
        levels = [chosen.select(chosen.grid.ranges(box))]
        for item in coarser:
            try:
                levels.append(item.select(item.grid.ranges(box)))
            except RegionError:  # levels that round down stop short of the far edge
                break
        part = self.after(Crop(region or Region(), number, chosen.name), levels=tuple(levels))
        if rounded := self.conventions.rounded:
            part = replace(part, conventions=replace(self.conventions, rounded=part.grid.mapped(self.grid, rounded)))
        return part.noting("rotated", ROTATED) if self.affine and box.spans else part

    def after(self, step: Step, **changes: Any) -> Pyramid:
        """The pyramid with some fields changed, and the step that changed them in its recipe."""
        return replace(self, recipe=self.recipe.then(step), **changes)

    def opened_as(self, name: str, **source: Any) -> Pyramid:
        """For a driver that builds one pyramid from another: a new name, and a recipe that starts at a new source."""
        return replace(self, name=name, recipe=Recipe(replace(self.recipe.source, **source)))

    def noting(self, code: str, message: str) -> Pyramid:
        finding = Finding(code, self.source, message)
        return self if finding in self.findings else replace(self, findings=(*self.findings, finding))

    def with_grids(self, grids: Sequence[Grid]) -> Pyramid:
        return replace(self, levels=tuple(level.but(grid=g) for level, g in zip(self.levels, grids, strict=True)))

    def moved(self, scale: Sequence[float], translation: Sequence[float], affine: Matrix | None = None) -> Pyramid:
        """The same voxels elsewhere. Level 0 gets this voxel size and first centre (z, y, x), and the others follow."""
        old = self.grid.pick(list(self.grid.space))
        new = replace(old, scale=tuple(map(float, scale)), translation=tuple(map(float, translation)))
        moved = self.with_grids([level.grid.mapped(old, new) for level in self.levels])
        return moved.after(Move(new.scale, new.translation, affine), affine=affine)

    def with_space_names(self, names: Sequence[str]) -> Pyramid:
        """The same arrays, whose space axes have these names, in the order in which they are stored."""
        own = [axis for axis in self.grid.axes if axis in self.grid.space]
        if sorted(names) != sorted(own):
            raise RegionError(f"{self.name} has the space axes {', '.join(own)}, which can only swap their names.")
        new = dict(zip(own, names, strict=True))
        axes = tuple(replace(axis, name=new.get(axis.name, axis.name)) for axis in self.axes)
        grids = [replace(level.grid, axes=tuple(axis.name for axis in axes)) for level in self.levels]
        return self.with_grids(grids).after(NameAxes(tuple(names)), axes=axes)

    def with_data(self, block: Any) -> Pyramid:
        """A pyramid like this one with a single level, which is in memory."""
        return self.after(Loaded(), levels=(Level(self.levels[0].name, self.grid, ArrayVoxels(block)),))

    def channel(self, number: int) -> Pyramid:
        """One channel, without the channel axis."""
        at = self.grid.axes.index("c")
        kept = [i for i in range(len(self.axes)) if i != at]
        levels = []
        for level in self.levels:
            index = range(number * level.shape[at] // self.grid.shape[at], level.shape[at])[:1]
            voxels = level.voxels.view([index if i == at else pick for i, pick in enumerate(level.voxels.whole)], kept)
            levels.append(level.but(grid=level.grid.pick([self.grid.axes[i] for i in kept]), voxels=voxels))
        axes = tuple(self.axes[i] for i in kept)
        return self.after(
            TakeChannel(number), axes=axes, levels=tuple(levels), channels=self.channels[number : number + 1]
        )

    def with_axes(self, axes: Sequence[str]) -> Pyramid:
        """The same voxels in the same places, with their axes in this order."""
        order = [self.grid.axes.index(axis) for axis in axes]
        levels = tuple(
            level.but(grid=level.grid.pick(axes), voxels=level.voxels.view(level.voxels.whole, order))
            for level in self.levels
        )
        return replace(self, levels=levels, axes=tuple(self.axes[i] for i in order))

    def with_type(self, dtype: np.dtype[Any]) -> Pyramid:
        return replace(self, levels=tuple(level.but(voxels=Converted(level.voxels, dtype)) for level in self.levels))

    def with_voxel_size(self, size: VoxelSize) -> Pyramid:
        """The pyramid with level-0 voxels of `size` µm. The other levels and the origin scale along."""
        axes = list(self.grid.space)
        sizes = np.atleast_1d(np.asarray(size, float)).tolist()
        sizes = sizes * len(axes) if len(sizes) == 1 else sizes[-len(axes) :] if len(sizes) == 3 else sizes
        if len(sizes) != len(axes) or not all(math.isfinite(item) and item > 0 for item in sizes):
            raise RegionError(
                f"A voxel size for {self.name} is one positive number in µm, or one each for {', '.join(axes)}."
            )
        factors = {axis: item / self.grid.voxel_size[axis] for axis, item in zip(axes, sizes, strict=True)}
        units = {axis: factor * self.conventions.units.get(axis, 1) for axis, factor in factors.items()}
        return self.with_grids([level.grid.stretched(factors) for level in self.levels]).after(
            WithVoxelSize(tuple(sizes)),
            axes=tuple(replace(axis, unit=MICROMETRE) if axis.kind == "space" else axis for axis in self.axes),
            findings=tuple(item for item in self.findings if item.code not in ("no-unit", "unknown-unit")),
            conventions=replace(self.conventions, units=units),
        )

    def as_kind(self, kind: Kind) -> Pyramid:
        """The same voxels, shown as an image or as labels."""
        if kind not in ("image", "labels", self.kind):
            raise SourceError(f'The kind must be "image" or "labels", not {kind!r}.')
        if kind == self.kind:
            return self
        if self.as_ids and kind == "labels":
            return self.as_ids(replace(self, as_ids=None)).as_kind(kind)
        levels = tuple(
            level.of_image(self.name) if kind == "image" else level.of_labels(self.name) for level in self.levels
        )
        return self.after(AsKind(kind), kind=kind, levels=levels)

    def __repr__(self) -> str:
        head = f"<Pyramid {plain(self.name)}: {self.kind}, {self.dtype}, axes {' '.join(map(plain, self.grid.axes))}"
        rows = [
            f"  {n}  {plain(level.name)} · {self.describe_voxel(n)} · {format_shape(level.shape)}"
            for n, level in enumerate(self.levels)
        ]
        return "\n".join([f"{head}, {self.region.describe(self.unit)}", *rows]) + ">"
