"""The native zarr v2 arrays that Bootstrapper and other funlib tools train on: `raw`, labels and their masks.

Those tools need whole nanometres, and an offset that is a multiple of the voxel size. They refuse OME metadata that
disagrees, so the exact geometry goes into an attribute of our own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_ome_regions.arrays.jobs import Job
from napari_ome_regions.arrays.picks import Block, Selection
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import Derived, Voxels
from napari_ome_regions.errors import TargetError
from napari_ome_regions.export.arrays import write_array, write_group
from napari_ome_regions.export.parts import check_stored, description, provenance
from napari_ome_regions.export.target import folder_names
from napari_ome_regions.formats.fields import OWN_KEY
from napari_ome_regions.geometry.grid import Grid
from napari_ome_regions.geometry.units import convert
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.pairing import is_annotation, unknown_value
from napari_ome_regions.text import format_shape


def _whole_nanometres(grid: Grid) -> dict[str, list[int]]:
    # Rounding off float noise first, so that 2.5 nm is a tie whatever arithmetic led to it.
    sizes = [round(round(convert(size, 1000), 9)) for size in grid.voxel_size.values()]
    voxels = [round(round(grid.edge(i) / grid.scale[i], 3) + 1e-6) for i in grid.space.values()]
    return {"voxel_size": sizes, "offset": [count * size for count, size in zip(voxels, sizes, strict=True)]}


def check_funlib(parts: Sequence[Pyramid]) -> list[str]:
    raw = parts[0]
    if not raw.has_units or raw.affine:
        fault = "is rotated" if raw.affine else "has no voxel size; give it one"
        raise TargetError(f"funlib arrays need a straight grid in nanometres, but {raw.name} {fault}.")
    if other := next((part for part in parts if part.grid.with_space_of(raw.grid) != part.grid), None):
        raise TargetError(f"funlib needs labels on the raw's grid, but {other.name} is on its own.")
    exact = [convert(size, 1000) for size in raw.grid.voxel_size.values()]
    rounded = _whole_nanometres(raw.grid)["voxel_size"]
    stated = " × ".join(f"{size:.8g}" for size in exact)
    if not all(rounded):
        raise TargetError(
            f"The voxel size {stated} nm rounds to 0 nm, which funlib cannot hold. Choose a coarser level."
        )
    if all(abs(a - b) < 1e-9 for a, b in zip(exact, rounded, strict=True)):
        return []
    return [f"funlib needs whole nanometres: the voxel size {stated} nm is written as {format_shape(rounded)} nm."]


class _Annotated(Derived):
    """1 where someone annotated, be it as absent, and 0 elsewhere."""

    def __init__(self, labels: Voxels, unknown: int | None) -> None:
        super().__init__(labels)
        self._unknown, self.dtype, self.fill = unknown, np.dtype(np.uint8), 0

    def read(self, selection: Selection, options: ReadOptions) -> Block:
        if self._unknown is None:
            return np.ones([len(pick) for pick in selection], self.dtype)
        return np.asarray(self.base.read(selection, options) != self._unknown, self.dtype)


def _attributes(grid: Grid, own: dict[str, Any]) -> dict[str, Any]:
    rounded = _whole_nanometres(grid)
    return {
        **rounded,
        "axis_names": [axis if axis in grid.space else f"{axis}^" for axis in grid.axes],
        "units": ["nm"] * len(grid.space),
        OWN_KEY: own | {"geometry": rounded | {"scale": grid.scale, "translation": grid.translation}},
    }


def write_funlib(path: Path, parts: Sequence[Pyramid], job: Job) -> list[str]:
    names = iter(folder_names(part.name for part in parts if part.is_labels))
    folders = [f"labels/{next(names)}" if part.is_labels else "raw" for part in parts]
    # Other labels get none: their 0 may mean "not traced yet", and Bootstrapper then trains on the objects alone.
    masks = {
        folder: folder.replace("labels", "labels_mask", 1)
        for part, folder in zip(parts, folders, strict=True)
        if part.is_labels and is_annotation(part.legend)
    }
    for part, folder in zip(parts, folders, strict=True):
        job.total += part.levels[0].voxels.nbytes
        if folder in masks:
            job.total += math.prod(part.grid.shape)
    write_group(path, {OWN_KEY: provenance(parts[0])}, 2)
    if any(part.is_labels for part in parts):
        write_group(path / "labels", {}, 2)
    if masks:
        write_group(path / "labels_mask", {}, 2)
    notices = []
    for part, folder in zip(parts, folders, strict=True):
        grid, unknown = part.grid, unknown_value(part)
        attributes = _attributes(grid, description(part))
        written, found = write_array(
            path / folder, part.levels[0].voxels, grid.axes, 2, job, attributes, fill=unknown or 0
        )
        notices += check_stored(part, found, job)
        if folder in masks:
            # Marked as labels, so that `raw` stays the only image of the container.
            attributes = _attributes(grid, provenance(part)) | {"image-label": {}}
            write_array(path / masks[folder], _Annotated(written, unknown), grid.axes, 2, job, attributes)
    return notices
