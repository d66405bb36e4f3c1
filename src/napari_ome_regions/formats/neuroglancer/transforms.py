"""The `transform` of a layer's source, and where it puts the voxels.

Neuroglancer counts a source in model coordinates: steps of each dimension's size, in which a level's voxel 0 spans
0 to 1 unless OME metadata says otherwise. A transform's matrix turns lengths into lengths, but its last column counts
in steps of the output dimensions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.errors import MetadataError
from napari_ome_regions.formats.fields import as_list, optional_integer, optional_number
from napari_ome_regions.geometry import units

Rows = tuple[tuple[float, ...], ...]

_SECONDS = {"picosecond": 1e-12, "nanosecond": 1e-9, "microsecond": 1e-6, "millisecond": 1e-3, "second": 1}
_SECONDS |= {"minute": 60, "hour": 3600, "day": 86400}


@dataclass(frozen=True)
class Dimension:
    name: str
    size: float = 1.0
    """Of one step: in µm for a length, and otherwise in `unit`."""
    unit: str = ""
    """`m` for any length, `s` for any time, or empty. Neuroglancer refuses a whole state for a unit in words."""

    @classmethod
    def of(cls, name: str, size: float, unit: str) -> Dimension:
        """From a size in any unit."""
        if factor := units.micrometres_per(unit):
            return cls(name, units.convert(size, factor), "m")
        if seconds := _SECONDS.get(units.time_unit(unit) or ""):
            return cls(name, size * seconds, "s")
        return cls(name, size)

    @property
    def is_length(self) -> bool:
        return self.unit == "m"


@dataclass(frozen=True)
class LinkTransform:
    outputs: tuple[Dimension, ...]
    inputs: tuple[Dimension, ...] | None = None
    """Sizes that replace the source's own, by name. Without them, the matrix follows the source's order."""
    matrix: Rows | None = None
    added: int = 0
    """How many of the last dimensions the source does not have."""


@dataclass(frozen=True)
class ModelLevel:
    """A level's voxel size and first centre, in model coordinates."""

    scale: tuple[float, ...]
    translation: tuple[float, ...]


@dataclass(frozen=True)
class SourceSpace:
    """A source as Neuroglancer reads it. Tuples are in C order, like the axes of a pyramid."""

    dimensions: tuple[Dimension, ...]
    levels: Mapping[str, ModelLevel]
    """By their path below the source, which is empty for a single array."""
    is_reversed: bool = False
    """Whether Neuroglancer lists the dimensions the other way round, as it does for N5 and precomputed."""
    has_origin: bool = False
    """Whether it takes an origin from the store, as it does only for OME-Zarr and precomputed."""


@dataclass(frozen=True)
class ModelArray:
    """One level of a source, as Neuroglancer reads it."""

    space: SourceSpace
    level: ModelLevel


@dataclass(frozen=True)
class Landing:
    """Voxel `index` has its centre at `linear @ index + own + shift`, along `outputs`."""

    outputs: tuple[Dimension, ...]
    linear: NDArray[np.float64]
    own: NDArray[np.float64]
    """The part of the offset that comes from the source."""
    shift: NDArray[np.float64]
    """The part that comes from the link."""


def parse_dimensions(value: object) -> tuple[Dimension, ...]:
    dimensions = []
    for name, item in value.items() if isinstance(value, dict) else ():
        if isinstance(item, dict):  # labelled coordinates, such as the names of channels
            dimensions.append(Dimension(name))
            continue
        size, unit = (*as_list(item), None, None)[:2]
        number = optional_number(size)
        if number is None or not 1e-15 < number < 1e15 or not isinstance(unit, str):
            raise MetadataError(f"the dimension {name} has no valid size")
        dimensions.append(Dimension.of(name, number, unit))
    return tuple(dimensions)


def parse_transform(value: object) -> LinkTransform:
    if not isinstance(value, dict) or not (outputs := parse_dimensions(value.get("outputDimensions"))):
        raise MetadataError("its transform has no output dimensions")
    rank = len(outputs)
    inputs = parse_dimensions(value["inputDimensions"]) if "inputDimensions" in value else None
    source_rank = optional_integer(value.get("sourceRank", rank))
    if source_rank is None or not 0 <= source_rank <= rank or (inputs is not None and len(inputs) != rank):
        raise MetadataError("the dimensions of its transform do not match")
    matrix = _rows(value["matrix"], rank) if "matrix" in value else None
    return LinkTransform(outputs, inputs, matrix, rank - source_rank)


def parse_layer_transform(value: object) -> LinkTransform:
    """Older states have a 4 × 4 matrix in nanometres on the layer itself, in rows or as one list."""
    rows = as_list(value)
    if len(rows) == 16:
        rows = [rows[start : start + 4] for start in (0, 4, 8)]
    return LinkTransform(tuple(Dimension.of(axis, 1, "nm") for axis in "xyz"), matrix=_rows(rows[:3], 3))


def _rows(value: object, rank: int) -> Rows:
    rows = [[optional_number(item) for item in as_list(row)] for row in as_list(value)]
    numbers = tuple(tuple(item for item in row if item is not None and abs(item) < 1e15) for row in rows)
    if not [len(row) for row in rows] == [len(row) for row in numbers] == [rank + 1] * rank:
        raise MetadataError(f"its transform is not a matrix of {rank} × {rank + 1} numbers")
    return numbers


def land(array: ModelArray, transform: LinkTransform | None) -> Landing:
    """Where Neuroglancer puts a level. Dimensions that the transform does not name stay as the source has them."""
    space, level = array.space, array.level
    rank = len(space.dimensions)
    inputs, outputs = list(space.dimensions), list(space.dimensions)
    matrix, shift = np.eye(rank), np.zeros(rank)
    if transform:
        slots = _slots(space, transform)
        for axis, slot in slots.items():
            outputs[axis] = transform.outputs[slot]
            if transform.inputs:
                inputs[axis] = transform.inputs[slot]
            if transform.matrix:
                matrix[axis, list(slots)] = [transform.matrix[slot][other] for other in slots.values()]
                shift[axis] = transform.matrix[slot][-1] * outputs[axis].size
    per_step = matrix * [dimension.size for dimension in inputs]
    return Landing(tuple(outputs), per_step * level.scale, per_step @ level.translation, shift)


def _slots(space: SourceSpace, transform: LinkTransform) -> dict[int, int]:
    """For each axis of the source that the transform covers, the number of its row, which is that of its column."""
    own: Sequence[Dimension] = space.dimensions[::-1] if space.is_reversed else space.dimensions
    names = [dimension.name for dimension in transform.inputs or own][: len(transform.outputs) - transform.added]
    return {axis: names.index(item.name) for axis, item in enumerate(space.dimensions) if item.name in names}
