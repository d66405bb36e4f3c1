"""The affines by which N5 Viewer and webKnossos move an image that has a place of its own. They list x first."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from napari_ome_regions.formats.fields import Fields, as_list, optional_number
from napari_ome_regions.formats.geometry import PyramidGeometry
from napari_ome_regions.formats.transforms import Transform, UnusableTransformError
from napari_ome_regions.geometry.region import SPACE

_MOST_STRETCH = 1e4
_FARTHEST_VOXELS = 1e9


def affine_from_rows(value: object) -> Transform:
    """Three rows of four numbers, perhaps with the fourth that every affine has."""
    rows = [[optional_number(item) for item in as_list(row)] for row in as_list(value)]
    if len(rows) < 3 or rows[3:] not in ([], [[0, 0, 0, 1]]) or any(len(row) != 4 or None in row for row in rows):
        raise UnusableTransformError("is not a 3 × 4 or 4 × 4 affine matrix")
    return np.array([*rows[:3], [0, 0, 0, 1]], float)


def with_transform(geometry: PyramidGeometry, affine: Transform) -> PyramidGeometry:
    """`affine` counts in the file's own unit of length."""
    grid, order = geometry.grids[0], [2, 1, 0, 3]
    units = np.array([*(geometry.conventions.units.get(axis, 1.0) for axis in SPACE), 1.0])
    with np.errstate(all="ignore"):
        transform = affine[np.ix_(order, order)] * units[:, None] / units
    linear, has_axis = transform[:3, :3], np.isin(SPACE, list(grid.space))
    if not np.isfinite(transform).all() or not grid.space:
        raise UnusableTransformError("is out of range")
    if not all(1 / _MOST_STRETCH < stretch < _MOST_STRETCH for stretch in np.linalg.svd(linear, compute_uv=False)):
        raise UnusableTransformError("flattens the image, or is out of range")
    if np.abs(transform[:3, 3]).max() > _FARTHEST_VOXELS * min(grid.voxel_size.values()):
        raise UnusableTransformError("is out of range")
    if linear[has_axis[:, None] != has_axis].any():
        raise UnusableTransformError("tilts a plane into 3D")
    if np.allclose(transform, np.eye(4), rtol=0, atol=1e-12):
        return geometry
    return replace(geometry, conventions=replace(geometry.conventions, transform=tuple(map(tuple, transform.tolist()))))


def note_unapplied(field: str, reason: object, fields: Fields) -> None:
    fields.note("transform-not-applied", f"`{field}` {reason}, so the image stays in its own coordinates.")
