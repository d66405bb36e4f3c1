"""The native zarr v2 arrays that Bootstrapper and other funlib tools train on: `raw`, and `labels/<name>`.

Those tools need whole nanometres, and an offset that is a multiple of the voxel size. They refuse OME metadata that
disagrees, so the exact geometry goes into an attribute of our own.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from napari_ome_regions.arrays.jobs import Job
from napari_ome_regions.arrays.reading import nothing_stored
from napari_ome_regions.errors import TargetError
from napari_ome_regions.export.arrays import write_array, write_group
from napari_ome_regions.export.parts import meaning, provenance
from napari_ome_regions.export.target import folder_names
from napari_ome_regions.formats import writing
from napari_ome_regions.formats.fields import OWN_KEY
from napari_ome_regions.geometry.grid import Grid
from napari_ome_regions.geometry.units import convert
from napari_ome_regions.pyramids.pyramid import Pyramid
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


def write_funlib(path: Path, parts: Sequence[Pyramid], job: Job) -> list[str]:
    names = iter(folder_names(part.name for part in parts if part.is_labels))
    folders = [f"labels/{next(names)}" if part.is_labels else "raw" for part in parts]
    job.total += sum(part.levels[0].voxels.nbytes for part in parts)
    write_group(path, {OWN_KEY: provenance(parts[0]) | {"members": folders}}, 2)
    if any(part.is_labels for part in parts):
        write_group(path / "labels", {}, 2)
    notices = []
    for part, folder in zip(parts, folders, strict=True):
        grid, rounded = part.grid, _whole_nanometres(part.grid)
        exact = rounded | {"scale": grid.scale, "translation": grid.translation}
        attributes: dict[str, Any] = {
            **rounded,
            "axis_names": [axis if axis in grid.space else f"{axis}^" for axis in grid.axes],
            "units": ["nm"] * len(grid.space),
            OWN_KEY: provenance(part) | meaning(part) | {"geometry": exact},
        }
        if part.is_labels:
            attributes[OWN_KEY]["image-label"] = writing.image_label(part.legend, has_image=False)
        _, found = write_array(path / folder, part.levels[0].voxels, grid.axes, 2, job, attributes)
        notices += [nothing_stored(part.name)] * (not found and not part.is_labels)
    return notices
