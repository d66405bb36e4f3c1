"""The columns that say what shape an object has."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from napari_ome_regions.objects.intercepts import Lines, areas_of
from napari_ome_regions.objects.tally import AXES, Tally, by_axis

Floats = NDArray[np.float64]


def shape_columns(tally: Tally, lines: Lines, voxel: Floats) -> dict[str, Floats]:
    """`voxel` has the edges of one voxel in the world as its columns."""
    seen, closed = areas_of(tally, lines)
    size = tally["voxels"] * abs(np.linalg.det(voxel))
    axes = _principal_axes(tally, voxel)
    # Lines miss the corners of an object of a few voxels, which would make it rounder than a ball.
    if len(voxel) == 2:
        circularity = np.minimum(1, 4 * math.pi * size / closed**2)
        return {"perimeter_um": seen, "circularity": circularity, "major_axis_um": axes[1], "minor_axis_um": axes[0]}
    return {
        "surface_um2": seen,
        "sphericity": np.minimum(1, np.cbrt(36 * math.pi * size**2) / closed),
        "major_axis_um": axes[2],
        "middle_axis_um": axes[1],
        "minor_axis_um": axes[0],
    }


def _principal_axes(tally: Tally, voxel: Floats) -> Floats:
    """The diameters of the ellipsoid with the same second moments, in a row each, from the shortest."""
    axes, counts = AXES[-len(voxel) :], tally["voxels"]
    # Moments about a whole voxel near the centre are exact, and small enough for floats.
    near, rest = np.divmod(by_axis(tally, "sum", axes), counts[:, None])
    spread = np.empty((len(counts), len(axes), len(axes)))
    for i, j in zip(*np.triu_indices(len(axes)), strict=True):
        products = tally[f"sum_{axes[i]}{axes[j]}"]
        a, b = near[:, i].astype(products.dtype), near[:, j].astype(products.dtype)
        about_near = (products - a * b * counts - a * rest[:, j] - b * rest[:, i]).astype(float)
        spread[:, i, j] = spread[:, j, i] = (about_near - rest[:, i] * (rest[:, j] / counts)) / counts
    spread += np.eye(len(axes)) / 12  # a voxel is a box, not a point
    variances = np.linalg.eigvalsh(voxel @ spread @ voxel.T)
    return np.asarray(2 * np.sqrt((len(axes) + 2) * variances).T)


def mean_radii(tally: Tally, lines: Lines, voxel: Floats) -> Floats:
    """The radius of the tube with round ends that has an object's volume and surface. For a ball it is its own."""
    _, surface = areas_of(tally, lines)
    size = tally["voxels"] * abs(np.linalg.det(voxel))
    if len(voxel) == 2:  # size = surface r - π r²
        surface = np.maximum(surface, np.sqrt(4 * math.pi * size))
        return np.asarray(2 * size / (surface + np.sqrt(np.maximum(0, surface**2 - 4 * math.pi * size))))
    # size = surface r / 2 - 2 π r³ / 3, of whose three roots this is the middle one.
    surface = np.maximum(surface, np.cbrt(36 * math.pi * size**2))
    of_ball = np.sqrt(surface / (4 * math.pi))
    return np.asarray(2 * of_ball * np.sin(np.arcsin(np.minimum(1, 3 * size / (surface * of_ball))) / 3))
