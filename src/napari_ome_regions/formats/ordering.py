"""Which level is the finest, and which way vectors run, from what levels state and from their shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from napari_ome_regions.formats.fields import Attributes, Fields, as_list, objects_in, optional_number
from napari_ome_regions.formats.geometry import Shape


def stated_scale(dataset: Attributes) -> list[float]:
    """The voxel size that an entry of `datasets` declares, before any further transform, or an empty list."""
    fields = Fields()
    holders = objects_in([fields.get(dataset, "coordinateTransformations"), fields.get(dataset, "transform")])
    return next(filter(None, (_sizes(fields.get(holder, "scale")) for holder in holders)), [])


def _sizes(value: object) -> list[float]:
    return [abs(optional_number(size) or 1) for size in as_list(Fields().get(value, "dimensions") or value)]


def voxel_volumes(levels: Sequence[Attributes]) -> list[float] | None:
    """In any unit, if every level states another. A level is its entry of `datasets`, or its array's attributes."""
    sizes = [
        stated_scale(level)
        or _sizes(level.get("pixelResolution") or level.get("voxel_size") or level.get("resolution"))
        for level in levels
    ]
    factors = [math.prod(_sizes(level.get("downsamplingFactors"))) for level in levels]
    own = [math.prod(size) if all(sizes) else 1 for size in sizes]
    volumes = own if len(set(own)) == len(own) else [size * factor for size, factor in zip(own, factors, strict=True)]
    return volumes if len(set(volumes)) == len(volumes) and all(0 < volume < math.inf for volume in volumes) else None


def from_finest(levels: Sequence[Attributes], shapes: Sequence[Shape], fields: Fields) -> list[int]:
    """The levels' numbers in order. A stated scale outranks a shape, as arrays may be padded."""
    counts = [math.prod(shape) for shape in shapes]
    by_shape = sorted(range(len(shapes)), key=lambda n: -counts[n])
    if len(shapes) < 2 or (volumes := voxel_volumes(levels)) is None:
        return by_shape
    by_scale = sorted(by_shape, key=volumes.__getitem__)
    ratios = [volume / count for volume, count in zip(volumes, counts, strict=True)]
    if by_scale[::-1] == by_shape == sorted(by_shape) and max(ratios) < 1.5 * min(ratios):
        fields.note(
            "inverted-scales",
            "The scales shrink along with the arrays, as if divided where they should be multiplied. "
            "Only the first level can be trusted, and the others were left out.",
        )
        return by_shape[:1]
    return by_scale


def runs_backwards(scales: Sequence[Sequence[float]], shapes: Sequence[Shape]) -> bool | None:
    """Whether the levels' scales fit their shapes only in reverse (True), or only as they are (False)."""
    if any(len(scale) != len(shape) or not all(scale) for scale, shape in zip(scales, shapes, strict=True)):
        return None

    def fits(step: int) -> bool:
        return all(
            abs(full * abs(first / size) - length) <= 1
            for scale, shape in zip(scales[1:], shapes[1:], strict=True)
            for first, size, full, length in zip(scales[0][::step], scale[::step], shapes[0], shape, strict=True)
        )

    return None if fits(1) == fits(-1) else fits(-1)
