"""One level as an uncompressed OME-TIFF for Fiji: the image is the first series, and each label pyramid another."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_ome_regions.arrays.blocks import BLOCK_BYTES, blocks_between
from napari_ome_regions.arrays.jobs import Box, Job
from napari_ome_regions.arrays.reading import ReadOptions, nothing_stored
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.errors import TargetError
from napari_ome_regions.export.parts import provenance
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.text import plain

_CREATOR = "napari-ome-regions"
_FIJI_EXACT = 2**24


def is_own_tiff(path: Path) -> bool:
    import tifffile

    with contextlib.suppress(OSError, ValueError, IndexError), tifffile.TiffFile(path) as file:
        return bool(file.pages.first.software == _CREATOR)
    return False


def _stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """OME-TIFF has no 64-bit integers and no 16-bit floats."""
    return np.dtype({"u8": "<u4", "i8": "<i4", "f2": "<f4"}.get(dtype.str[1:], dtype.newbyteorder("<")))


def check_ome_tiff(parts: Sequence[Pyramid]) -> list[str]:
    for part in parts:
        if part.grid.axes[-2:] != ("y", "x") or not set(part.grid.axes) <= set("tczyx"):
            raise TargetError(
                f"OME-TIFF holds the axes t, c, z, y, x, but {part.name} has {', '.join(part.grid.axes)}."
            )
    return ["OME-TIFF cannot hold a rotation, so the image is saved unrotated."] * any(part.affine for part in parts)


def _metadata(part: Pyramid) -> dict[str, Any]:
    grid = part.grid
    metadata: dict[str, Any] = {
        "axes": "".join(grid.axes).upper(),
        "Name": plain(part.name),
        "Description": json.dumps(provenance(part)),
    }
    if part.channels:
        metadata["Channel"] = {"Name": [plain(c.name or f"channel {n}") for n, c in enumerate(part.channels)]}
    if part.has_units:
        planes = list(np.ndindex(*grid.shape[:-2]))
        metadata["Plane"] = {}
        for axis, i in grid.space.items():
            name = axis.upper()
            metadata |= {f"PhysicalSize{name}": grid.scale[i], f"PhysicalSize{name}Unit": "µm"}
            metadata["Plane"][f"Position{name}"] = [grid.centre(i, (*plane, 0, 0)[i]) for plane in planes]
            metadata["Plane"][f"Position{name}Unit"] = ["µm"] * len(planes)
    return metadata


@dataclass(frozen=True)
class _Writer:
    name: str
    source: Voxels
    path: Path
    offset: int

    def __call__(self, box: Box, options: ReadOptions) -> tuple[bool, int]:
        """Write whole rows. Says whether the source had anything stored, and gives the largest 32-bit integer."""
        result = self.source.read_result(box, options)
        block, dtype = result.block, _stored_type(self.source.dtype)
        largest = int(block.max()) if dtype.kind in "iu" and dtype.itemsize == 4 else 0
        if block.dtype.itemsize > dtype.itemsize:
            for value in (int(block.min()), largest):
                if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                    raise TargetError(
                        f"{self.name} holds the id {value}, and OME-TIFF holds at most 32 bits. Save it as OME-Zarr."
                    )
        with self.path.open("r+b") as file:
            for at, rows in zip(itertools.product(*box[:-2]), block.reshape(-1, *block.shape[-2:]), strict=True):
                file.seek(
                    self.offset + int(np.ravel_multi_index((*at, box[-2].start, 0), self.source.shape)) * dtype.itemsize
                )
                file.write(np.ascontiguousarray(rows, dtype).data)
        return not result.nothing_stored, largest


def write_ome_tiff(path: Path, parts: Sequence[Pyramid], job: Job) -> list[str]:
    import tifffile

    total = sum(part.levels[0].voxels.nbytes for part in parts)
    job.total += total
    offsets = []
    with tifffile.TiffWriter(path, bigtiff=total > 2**31, byteorder="<", ome=True) as file:
        for part in parts:
            sizes = part.grid.voxel_size
            placed = file.write(
                shape=part.grid.shape,
                dtype=_stored_type(part.dtype),
                photometric="minisblack",
                metadata=_metadata(part),
                software=_CREATOR,
                resolution=(1e4 / sizes["x"], 1e4 / sizes["y"])
                if part.has_units and min(sizes.values()) > 1e-5
                else None,
                resolutionunit="CENTIMETER" if part.has_units else None,
                returnoffset=True,
            )
            offsets.append(placed[0] if placed else 0)
    notices = []
    for part, offset in zip(parts, offsets, strict=True):
        voxels = part.levels[0].voxels
        edges = [voxels.chunk_edges(axis) for axis in range(len(voxels.shape) - 1)]
        slab = math.prod(max(np.diff(along)) for along in edges) * voxels.shape[-1] * voxels.dtype.itemsize
        edges[-1] = [*edges[-1][: -1 : max(1, BLOCK_BYTES // 2 // slab)], edges[-1][-1]]
        boxes = list(blocks_between([*edges, [0, voxels.shape[-1]]]))
        found, largest = zip(*job.map(_Writer(part.name, voxels, path, offset), boxes, voxels.nbytes), strict=True)
        notices += [nothing_stored(part.name)] * (not any(found) and not part.is_labels)
        if max(largest) > _FIJI_EXACT:
            notices.append(f"{part.name} has values above {_FIJI_EXACT}. The file is exact, but Fiji rounds those.")
    return notices
