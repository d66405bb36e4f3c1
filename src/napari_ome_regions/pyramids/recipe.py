"""How a pyramid was made: a source, and the steps that were applied to it. All of it is plain, frozen values."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from napari_ome_regions.formats.geometry import Anchor
from napari_ome_regions.geometry.region import Matrix, Region
from napari_ome_regions.storage.address import Address

Kind = Literal["image", "labels", "crop"]
"""A "crop" is a ground-truth crop: one label pyramid that stands for all its classes."""


@dataclass(frozen=True)
class Source:
    """What was opened."""

    address: Address | None = None
    """None for voxels that were never stored, such as those of a new layer."""
    format: str = ""
    """That of its arrays, or empty where it is composed of several pyramids."""
    dataset: str = ""
    anchor: Anchor = "centre"


@dataclass(frozen=True)
class AsKind:
    kind: Kind


@dataclass(frozen=True)
class WithVoxelSize:
    size: tuple[float, ...]
    """In µm, along the space axes in z, y, x order."""


@dataclass(frozen=True)
class FitToImage:
    """Labels took the geometry that they lack from their image, as they do whenever they are paired with it."""


@dataclass(frozen=True)
class Move:
    """Level 0 was given this voxel size and first centre, in µm along the space axes in z, y, x order."""

    scale: tuple[float, ...]
    translation: tuple[float, ...]
    affine: Matrix | None = None


@dataclass(frozen=True)
class NameAxes:
    """The space axes swapped their names, as in a quarter turn."""

    names: tuple[str, ...]
    """Of the space axes, in the order in which they are stored."""


@dataclass(frozen=True)
class TakeChannel:
    number: int


@dataclass(frozen=True)
class Crop:
    region: Region
    level: int
    level_name: str


@dataclass(frozen=True)
class OnGridsOf:
    """Labels were gathered onto the voxels of another pyramid."""

    image: Recipe


@dataclass(frozen=True)
class Loaded:
    """The voxels are held in memory, where they may have been changed."""


@dataclass(frozen=True)
class Replaced:
    """The voxels are no longer those of the source: something else was computed from them, or put in their place."""

    name: str
    """What holds them now."""


Step = AsKind | WithVoxelSize | FitToImage | Move | NameAxes | TakeChannel | Crop | OnGridsOf | Loaded | Replaced
S = TypeVar("S", bound=Step)


@dataclass(frozen=True)
class Recipe:
    source: Source = field(default_factory=Source)
    steps: tuple[Step, ...] = ()

    def then(self, step: Step) -> Recipe:
        return replace(self, steps=(*self.steps, step))

    def last(self, kind: type[S]) -> S | None:
        return next((step for step in reversed(self.steps) if isinstance(step, kind)), None)

    @property
    def crop(self) -> Crop | None:
        """The last cut, where this is a part of what is stored. Labels on an image's grid share its cut."""
        for step in reversed(self.steps):
            if isinstance(step, Crop):
                return step
            if isinstance(step, OnGridsOf):
                return step.image.crop
        return None

    @property
    def anchor(self) -> Anchor:
        """That of the source, until a step has settled where the voxels lie."""
        if any(isinstance(step, WithVoxelSize | FitToImage | Move | OnGridsOf) for step in self.steps):
            return "centre"
        return self.source.anchor
