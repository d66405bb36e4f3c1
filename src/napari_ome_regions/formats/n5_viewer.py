"""The conventions of N5 Viewer, Paintera and BigDataViewer. Their vectors list x first, in N5 and in zarr alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_ome_regions.formats.array_axes import axis_names, named_axes
from napari_ome_regions.formats.fields import Attributes, Fields, as_list, optional_number
from napari_ome_regions.formats.geometry import PyramidGeometry, level_factors, make_geometry
from napari_ome_regions.formats.layout import ArrayLayout
from napari_ome_regions.formats.ordering import runs_backwards
from napari_ome_regions.formats.stated_transforms import affine_from_rows, note_unapplied, with_transform
from napari_ome_regions.formats.transforms import Transform, UnusableTransformError
from napari_ome_regions.geometry.grid import centre_from_edge

_SIZE_KEYS = "pixelResolution", "resolution", "res", "voxel_size"


def lists_x_first(
    group: Attributes, arrays: Sequence[Attributes], layouts: Sequence[ArrayLayout], fields: Fields
) -> bool:
    """Whether these are the conventions in use. funlib has `resolution` and `offset` too, and lists z first."""
    top = {**group, **arrays[0]}
    if layouts[0].flavour == "n5":
        return not (top.get("axis_names") and top.get("voxel_size"))
    if top.get("voxel_size") or top.get("axis_names"):
        return False
    factors = [as_list(attributes.get("downsamplingFactors")) for attributes in arrays]
    numbers = [[optional_number(item) or 1 for item in level] or [1] * len(layouts[0].shape) for level in factors]
    backwards = runs_backwards(numbers, [layout.shape for layout in layouts])
    if not top.get("resolution"):
        return "pixelResolution" in top or "affineTransform" in top or (any(factors) and backwards is not False)
    if "painteraData" in group:
        return True
    if "resolution" in group and (backwards is not None or group.get("multiScale")):
        return backwards is not False
    vectors = [as_list(top.get(key)) for key in ("resolution", "offset")]
    if (any(factors) or not top.keys().isdisjoint(("maxId", "multiScale"))) and any(v != v[::-1] for v in vectors):
        fields.note(
            "axis-order",
            "`resolution` and `offset` were read as z, y, x, as funlib writes them, but Paintera's attributes are here "
            "too, and it writes x, y, z. Check the voxel size; `axis_names` settles it.",
        )
    return False


def stated_vector(
    attributes: Attributes, keys: Sequence[str], ndim: int, neutral: float, fields: Fields
) -> list[float]:
    """The first of `keys` that is there, in C order, or an empty list."""
    key = next((key for key in keys if attributes.get(key) is not None), None)
    if key is None:
        return []
    value = as_list(fields.get(attributes[key], "dimensions") or attributes[key])
    if ndim == 2 and len(value) == 3 and key in ("pixelResolution", "downsamplingFactors"):
        value = value[:2]  # Fiji writes three numbers for a single section too
    # A short vector lists x, y, z of an array that has further axes after them.
    return fields.vector(value[::-1], key, ndim, neutral)


def stated_factors(group: Attributes, arrays: Sequence[Attributes], ndim: int, fields: Fields) -> list[list[float]]:
    """How much coarser each level is by its own word or its group's, or an empty list."""
    listed = as_list(group.get("scales") or group.get("downsamplingFactors"))
    in_group = listed if len(listed) >= len(arrays) else [None] * len(arrays)
    return [
        stated_vector({**attributes, "scales": item}, ("downsamplingFactors", "scales"), ndim, 1, fields)
        for attributes, item in zip(arrays, in_group, strict=False)
    ]


def n5_viewer_geometry(
    group: Attributes, arrays: Sequence[Attributes], layouts: Sequence[ArrayLayout], fields: Fields
) -> PyramidGeometry:
    """A voxel with a factor is the average of so many, and lies in their middle. Sampled levels have factors of 1."""
    shapes, top = [layout.shape for layout in layouts], {**group, **arrays[0]}
    ndim = len(shapes[0])
    stated = stated_vector(top, _SIZE_KEYS, ndim, 1, fields)
    base, origin = stated or [1.0] * ndim, stated_vector(top, ("offset", "off"), ndim, 0, fields) or [0.0] * ndim
    placements = []
    for attributes, shape, factors in zip(arrays, shapes, stated_factors(group, arrays, ndim, fields), strict=True):
        size = stated_vector(attributes, _SIZE_KEYS, ndim, 1, fields) or base
        if size == base or attributes.get("downsamplingFactors") is not None:
            averaged, factors = size, factors or level_factors(shapes[0], shape)
        else:  # a voxel size of its own, and no word on how it was made
            averaged, factors = base, [1.0] * ndim
        scale = [s * f for s, f in zip(size, factors, strict=True)]
        offset = stated_vector(attributes, ("offset", "off"), ndim, 0, fields) or origin
        if offset == origin:
            edges = (centre_from_edge(at, -s) for at, s in zip(origin, averaged, strict=True))
            offset = list(map(centre_from_edge, edges, scale))
        placements.append((scale, offset))
    unit = fields.get(top, "pixelResolution", "unit") or top.get("units") or top.get("unit")
    names = as_list(top.get("axes"))[::-1] or axis_names(top, layouts[0], fields)
    axes = named_axes(names, unit[::-1] if isinstance(unit, list) else unit, layouts[0], fields)
    geometry = make_geometry(axes, shapes, placements, fields)
    if top.get("affineTransform"):
        try:
            geometry = with_transform(geometry, _affine(group, arrays, min(map(abs, base[-3:]))))
        except UnusableTransformError as reason:
            note_unapplied("affineTransform", reason, fields)
    return geometry if stated else replace(geometry, anchor="missing")


def _affine(group: Attributes, arrays: Sequence[Attributes], smallest_side: float) -> Transform:
    """On a level, it counts in the unit of `pixelResolution`.

    Only the first N5 Viewer read it from a group, and its world counted in the smallest side of a voxel.
    """
    stated = [affine_from_rows(own["affineTransform"]) for own in arrays if own.get("affineTransform")]
    if any(not np.array_equal(affine, stated[0]) for affine in stated):
        raise UnusableTransformError("differs from level to level")
    if stated:
        return stated[0]
    affine = affine_from_rows(group.get("affineTransform"))
    affine[:3, 3] = [shift * smallest_side for shift in affine[:3, 3].tolist()]
    return affine
