"""The `info` file of a volume, and that of its segment properties."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_ome_regions.errors import MetadataError, TooLargeError
from napari_ome_regions.formats.arrays import MAX_AXIS_LENGTH, MAX_CHUNK_BYTES
from napari_ome_regions.formats.fields import Attributes, Fields, as_list, optional_integer, shown
from napari_ome_regions.formats.geometry import PyramidGeometry, StoredAxis, make_geometry
from napari_ome_regions.formats.multiscales import MAX_LEVELS
from napari_ome_regions.formats.precomputed.scale import PICTURES, SEGMENTATION, Scale
from napari_ome_regions.formats.precomputed.sharding import parse_sharding
from napari_ome_regions.text import format_bytes

PRECOMPUTED = "precomputed"

_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64")
_TYPES_OF = {"raw": _TYPES, SEGMENTATION: ("uint32", "uint64"), "jpeg": ("uint8",)}
_MAX_CHANNELS = 4096
_NOT_VOLUMES = {
    "neuroglancer_legacy_mesh": "meshes",
    "neuroglancer_multilod_draco": "meshes",
    "neuroglancer_skeletons": "skeletons",
    "neuroglancer_annotations_v1": "annotations",
    "neuroglancer_segment_properties": "segment properties",
}


@dataclass(frozen=True)
class Info:
    scales: tuple[Scale, ...]
    """From the finest."""
    is_segmentation: bool
    meshes: str | None
    properties: str | None
    """Folders, as the file names them."""


def content_of(document: Attributes) -> str | None:
    """What a file named `info` describes: "volume", "meshes" and so on, or None if it is not Neuroglancer's."""
    fields = Fields()
    if content := _NOT_VOLUMES.get(_word(document, "@type", fields)):
        return content
    marks = [fields.get(document, name) is not None for name in ("scales", "data_type", "num_channels")]
    return "volume" if sum(marks) >= 2 else None


def _word(source: object, name: str, fields: Fields) -> str:
    return (fields.text(source, name) or "").strip().lower()


def parse_info(document: Attributes, fields: Fields) -> Info:
    if (dtype := _word(document, "data_type", fields)) not in _TYPES:
        given = shown(fields.get(document, "data_type"))
        raise fields.error("data_type", f"is {given}, and must be one of {', '.join(_TYPES)}.")
    channels = optional_integer(count := fields.get(document, "num_channels"))
    if channels is None or not 1 <= channels <= _MAX_CHANNELS:
        raise fields.error("num_channels", f"must be a whole number from 1 to {_MAX_CHANNELS}, but is {shown(count)}.")
    listed = fields.objects(fields.get(document, "scales"))
    if not 1 <= len(listed) <= MAX_LEVELS:
        raise fields.error("scales", f"must list 1 to {MAX_LEVELS} scales, but lists {len(listed)}.")
    scales = [_parse_scale(item, channels, dtype, fields) for item in listed]
    ordered = sorted(scales, key=lambda scale: math.prod(scale.resolution))
    if ordered != scales:
        fields.note("level-order", "The levels are not listed from the finest, and were sorted.")
    if (kind := _word(document, "type", fields)) not in ("image", "segmentation"):
        kind = "segmentation" if ordered[0].encoding == SEGMENTATION else "image"
        fields.note("unknown-type", f"`type` is {shown(fields.get(document, 'type'))}, and was taken as {kind}.")
    is_segmentation = kind == "segmentation"
    if is_segmentation and dtype.startswith("float"):
        fields.note("float-labels", "It is marked as labels, but holds floats, so it is shown as an image.")
        is_segmentation = False
    meshes, properties = (fields.text(document, name) or None for name in ("mesh", "segment_properties"))
    return Info(tuple(ordered), is_segmentation, meshes, properties)


def _vector(value: object, field: str, fields: Fields, least: int = 1, most: int = MAX_AXIS_LENGTH) -> tuple[int, ...]:
    """Three whole numbers, turned from x, y, z to z, y, x."""
    numbers = [n for item in as_list(value) if (n := optional_integer(item)) is not None and least <= n <= most]
    if not len(numbers) == len(as_list(value)) == 3:
        raise fields.error(field, f"must hold three whole numbers from {least} to {most}, but is {shown(value)}.")
    return tuple(numbers[::-1])


def _parse_scale(item: Attributes, channels: int, dtype: str, fields: Fields) -> Scale:
    if not (folder := fields.text(item, "key")):
        raise fields.error("key", "is missing from a scale, so its chunks cannot be found.")
    resolution = fields.numbers(given := fields.get(item, "resolution"), "resolution")
    if len(resolution) != 3 or not all(1e-6 < size < 1e15 for size in resolution):
        raise fields.error("resolution", f"must hold three voxel sizes in nm, but is {shown(given)}.")
    # Where there are several sizes, the volume is stored once in each.
    sizes = as_list(fields.get(item, "chunk_sizes"))
    chunk_size = _vector(sizes[0] if sizes and isinstance(sizes[0], list) else sizes, "chunk_sizes", fields)
    offset, encoding = fields.get(item, "voxel_offset"), _word(item, "encoding", fields)
    block = f"{SEGMENTATION}_block_size"
    scale = Scale(
        folder,
        _vector(fields.get(item, "size"), "size", fields),
        tuple(resolution[::-1]),
        (0, 0, 0) if offset is None else _vector(offset, "voxel_offset", fields, -(2**32), 2**32),
        chunk_size,
        channels,
        np.dtype(dtype),
        encoding,
        _vector(fields.get(item, block), block, fields) if encoding == SEGMENTATION else (),
        parse_sharding(fields.get(item, "sharding"), fields),
        is_hidden=fields.get(item, "hidden") is True,
    )
    _check_bounds(scale, fields)
    return scale


def _check_bounds(scale: Scale, fields: Fields) -> None:
    if scale.chunk_bytes > MAX_CHUNK_BYTES:
        raise TooLargeError(
            f"{fields.place}: a chunk takes {format_bytes(scale.chunk_bytes)} in memory, over the limit of "
            f"{format_bytes(MAX_CHUNK_BYTES)}. Write the volume with smaller chunks."
        )
    if scale.block_size:
        padded = math.prod(-(-n // size) * size for n, size in zip(scale.chunk_size, scale.block_size, strict=True))
        most = min(max(16 * math.prod(scale.chunk_size), 2**21), MAX_CHUNK_BYTES // scale.dtype.itemsize)
        if padded > most or padded * scale.channels * scale.dtype.itemsize > MAX_CHUNK_BYTES:
            raise fields.error(f"{SEGMENTATION}_block_size", "is far larger than a chunk.")
    if scale.sharding and sum((count - 1).bit_length() for count in scale.chunk_counts) > 64:
        raise fields.error("sharding", "has keys of 64 bits, which are too few for so many chunks.")


def _problem(scale: Scale) -> str | None:
    if scale.encoding not in (*_TYPES_OF, *PICTURES):
        known = ", ".join({**_TYPES_OF, **PICTURES})
        return f"is {shown(scale.encoding)}, which is not supported. Write the volume as one of {known}."
    if scale.dtype.name not in _TYPES_OF.get(scale.encoding, ("uint8", "uint16")):
        return f"is {scale.encoding}, which cannot hold {scale.dtype} values."
    return None


def usable_scales(scales: Sequence[Scale], fields: Fields) -> list[Scale]:
    """Without those that Neuroglancer hides, a second of one voxel size, and coarser ones that we cannot decode."""
    usable: list[Scale] = []
    for scale in scales:
        if scale.is_hidden and not all(other.is_hidden for other in scales):
            fields.note("hidden-level", f"The level {shown(scale.folder)} is marked as hidden, and was left out.")
        elif problem := _problem(scale):
            if not usable:
                raise fields.error("encoding", problem)
            fields.note("level-encoding", f"The level {shown(scale.folder)} was left out. Its encoding {problem}")
        elif any(scale.resolution == other.resolution for other in usable):
            fields.note("repeated-level", f"The level {shown(scale.folder)} repeats a voxel size, and was left out.")
        else:
            usable.append(scale)
    return usable


def geometry_of(scales: Sequence[Scale], fields: Fields) -> PyramidGeometry:
    channel = [StoredAxis("c", "channel")] if scales[0].channels > 1 else []
    placements = [
        ((1, *scale.resolution), (0, *scale.first_centre)) if channel else (scale.resolution, scale.first_centre)
        for scale in scales
    ]
    axes = [*channel, *(StoredAxis(name, "space", "nm") for name in "zyx")]
    return make_geometry(axes, [scale.with_channels(scale.size) for scale in scales], placements, fields)


def parse_names(document: Attributes, fields: Fields) -> dict[int, str]:
    """From segment properties: each id's label or, where there are none, its description or first text."""
    ids = as_list(fields.get(document, "inline", "ids"))
    properties = fields.objects(fields.get(document, "inline", "properties"))
    texts = [item for kind in ("label", "description", "string") for item in properties if item.get("type") == kind]
    if not texts:
        return {}
    values = as_list(fields.get(texts[0], "values"))
    if len(values) != len(ids):
        raise MetadataError(f"{fields.place} has {len(values)} names for {len(ids)} ids.")
    pairs = zip(map(optional_integer, ids), values, strict=True)
    return {key: name for key, name in pairs if key is not None and 0 <= key < 2**64 and name and isinstance(name, str)}
