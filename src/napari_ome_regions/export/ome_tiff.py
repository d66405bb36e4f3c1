"""One level as an uncompressed OME-TIFF for Fiji: the image is the first series, and each label pyramid another."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_ome_regions.arrays.blocks import BLOCK_BYTES, Edges, grown_edges, largest_block, stored_edges
from napari_ome_regions.arrays.derived import WithUnknown
from napari_ome_regions.arrays.jobs import Box, Job
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.errors import TargetError
from napari_ome_regions.export.copying import copy_blocks
from napari_ome_regions.export.parts import check_stored, description
from napari_ome_regions.formats.writing import TIFF_SOFTWARE
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.regions.pairing import unknown_value
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import plain

_FIJI_EXACT = 2**24
_SHORTEST_WRITE = 1024
"""Each part of a row takes a call to the system, so shorter ones cost more than a scratch copy."""


def _stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """OME-TIFF has no 64-bit integers and no 16-bit floats."""
    return np.dtype({"u8": "<u4", "i8": "<i4", "f2": "<f4"}.get(dtype.str[1:], dtype.newbyteorder("<")))


def check_ome_tiff(parts: Sequence[Pyramid]) -> list[str]:
    for part in parts:
        if part.grid.axes[-2:] != ("y", "x") or not set(part.grid.axes) <= set("tczyx"):
            raise TargetError(
                f"OME-TIFF holds the axes t, c, z, y, x, but {part.name} has {', '.join(part.grid.axes)}."
            )
    if any(part.affine for part in parts):
        return ["OME-TIFF cannot hold a rotation, so the image is saved unrotated."]
    return []


def _with_narrow_unknown(part: Pyramid) -> Pyramid:
    """An unknown value that needs 64 bits becomes the largest that is stored."""
    old = unknown_value(part)
    if old is None or (limits := np.iinfo(_stored_type(part.dtype))).min <= old <= limits.max:
        return part
    level = part.levels[0].but(voxels=WithUnknown(part.levels[0].voxels, part.name, part.dtype, limits.max, old))
    return replace(part, levels=(level,), legend=replace(part.legend, unknown=limits.max))


def _metadata(part: Pyramid) -> dict[str, Any]:
    grid = part.grid
    metadata: dict[str, Any] = {
        "axes": "".join(grid.axes).upper(),
        "Name": plain(part.name),
        "Description": json.dumps(description(part)),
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


def _block_edges(voxels: Voxels) -> Edges:
    """Whole chunks with long rows or, where those would be too large, whole rows regardless of chunks."""
    *outer, columns = edges = stored_edges(voxels)
    *lengths, width = largest_block(edges)
    limit, row = BLOCK_BYTES // voxels.dtype.itemsize, voxels.shape[-1]
    room = limit // math.prod(lengths)
    if room < row:
        if room // width * width * voxels.dtype.itemsize >= _SHORTEST_WRITE:
            return [*outer, [*columns[: -1 : room // width], row]]
        outer = [list(range(size + 1)) for size in voxels.shape[:-1]]
    return grown_edges([*outer, [0, row]], limit // 2)


@dataclass(frozen=True)
class _Writer:
    name: str
    shape: tuple[int, ...]
    unknown: int | None
    path: Path
    offset: int

    def __call__(self, box: Box, block: Block, cancel: Cancel) -> bool:
        """Says whether Fiji would round a value."""
        dtype = _stored_type(block.dtype)
        largest = int(block.max()) if dtype.kind in "iu" and dtype.itemsize == 4 else 0
        if block.dtype.itemsize > dtype.itemsize:
            for value in (int(block.min()), largest):
                if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                    raise TargetError(
                        f"{self.name} holds the id {value}, and OME-TIFF holds at most 32 bits. Save it as OME-Zarr."
                    )
        if largest == self.unknown:
            largest = int(block.max(where=block != self.unknown, initial=0))
        row_bytes = self.shape[-1] * dtype.itemsize
        with self.path.open("r+b") as file:
            for at, rows in zip(itertools.product(*box[:-2]), block.reshape(-1, *block.shape[-2:]), strict=True):
                cancel.check()
                first = int(np.ravel_multi_index((*at, box[-2].start, box[-1].start), self.shape))
                plane = np.ascontiguousarray(rows, dtype)
                for number, run in enumerate([plane] if len(box[-1]) == self.shape[-1] else plane):
                    file.seek(self.offset + first * dtype.itemsize + number * row_bytes)
                    file.write(run.data)
        return largest > _FIJI_EXACT


def write_ome_tiff(path: Path, parts: Sequence[Pyramid], job: Job) -> list[str]:
    import tifffile

    parts = [_with_narrow_unknown(part) for part in parts]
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
                software=TIFF_SOFTWARE,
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
        writer = _Writer(part.name, voxels.shape, unknown_value(part), path, offset)
        rounded, found = copy_blocks(voxels, _block_edges(voxels), writer, job, path.parent)
        notices += check_stored(part, found, job)
        if any(rounded):
            notices.append(f"{part.name} has values above {_FIJI_EXACT}. The file is exact, but Fiji rounds those.")
    return notices
