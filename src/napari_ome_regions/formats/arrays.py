"""The metadata of an array as an ArrayLayout: zarr v2, zarr v3 (sharded too) and N5."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from napari_ome_regions.errors import MetadataError, TooLargeError
from napari_ome_regions.formats.codecs import N5_LZ4, Codec
from napari_ome_regions.formats.fields import Attributes, Fields, as_list, optional_integer, shown
from napari_ome_regions.formats.layout import ArrayLayout, Flavour, MultisetPacking, Packing
from napari_ome_regions.formats.unsafe_codecs import refuse_unsafe
from napari_ome_regions.text import format_bytes

MAX_CHUNK_BYTES = 2**31 - 1
MAX_AXES = 8
MAX_AXIS_LENGTH = 2**24
MAX_CHUNKS_PER_SHARD = 2**21

_N5_CODECS = {"gzip": "gzip", "zlib": "zlib", "bzip2": "bz2", "xz": "lzma", "blosc": "blosc", "zstd": "zstd"}
_N5_CODECS["lz4"] = N5_LZ4
_VOXEL_BY_VOXEL = ("astype", "bitround", "fixedscaleoffset", "quantize")
_CHECKSUMS = ("crc32c", "crc32", "adler32", "fletcher32", "jenkins_lookup3")
"""Each adds four bytes, so the length of a shard's index is known."""


class NeedsZarrError(MetadataError):
    """We do not decode the array, but zarr may: see `by_zarr`."""


def _needs_zarr(fields: Fields, field: str, message: str) -> NeedsZarrError:
    return NeedsZarrError(str(fields.error(field, message)))


def array_shape(document: Attributes, flavour: Flavour, fields: Fields) -> tuple[int, ...]:
    if flavour == "n5":
        return fields.whole_numbers(document.get("dimensions"), "dimensions")[::-1]
    return fields.whole_numbers(fields.get(document, "shape"), "shape")


def parse_array(document: Attributes, flavour: Flavour, fields: Fields) -> ArrayLayout:
    shape = array_shape(document, flavour, fields)
    if not 1 <= len(shape) <= MAX_AXES or not all(1 <= size <= MAX_AXIS_LENGTH for size in shape):
        raise fields.error(
            "shape",
            f"is {shown(shape)}; an array needs 1 to {MAX_AXES} axes of 1 to {MAX_AXIS_LENGTH} voxels.",
        )
    if flavour != "n5":  # which has no settings for codecs, and keeps its users' attributes in this file
        refuse_unsafe(document, fields)
    layout = {"zarr2": _zarr2, "zarr3": _zarr3, "n5": _n5}[flavour](document, shape, fields)
    if layout.chunk_bytes > MAX_CHUNK_BYTES:
        raise TooLargeError(
            f"{fields.place}: a chunk takes {format_bytes(layout.chunk_bytes)} in memory, over the limit of "
            f"{format_bytes(MAX_CHUNK_BYTES)}. Write the array with smaller chunks."
        )
    for codec in layout.packing.codecs:
        if problem := codec.problem():
            raise _needs_zarr(fields, "codecs", f"names the codec {shown(codec.name)}, which {problem}.")
    return layout


def _chunk_shape(value: object, field: str, ndim: int, fields: Fields) -> tuple[int, ...]:
    if len(chunks := fields.whole_numbers(value, field, least=1)) != ndim:
        raise fields.error(field, f"has {len(chunks)} numbers, but the array has {ndim} axes.")
    return chunks


def _dtype(value: object, field: str, fields: Fields) -> np.dtype[Any]:
    try:
        dtype = np.dtype(value) if isinstance(value, str) and value[-1:].isalnum() and "," not in value else None
    except (TypeError, ValueError, SyntaxError, DeprecationWarning):
        dtype = None
    if dtype is None or dtype.kind not in "biuf":
        raise fields.error(field, f"is {shown(value)}; only booleans, integers and floats can be shown.")
    return dtype


def _fill(value: object, dtype: np.dtype[Any], fields: Fields) -> Any:
    try:
        if dtype.kind == "f" and isinstance(value, str) and value.startswith("0x"):
            return np.frombuffer(bytes.fromhex(value[2:]), dtype.newbyteorder(">"))[0].item()
        if value is None or isinstance(value, bool):
            return dtype.type(bool(value)).item()
        if isinstance(value, int | float | str):
            with np.errstate(over="ignore"):
                return dtype.type(float(value) if dtype.kind == "f" else int(str(optional_integer(value)))).item()
    except (ValueError, OverflowError, IndexError):
        pass
    raise fields.error("fill_value", f"is {shown(value)}, which is not a {dtype.name}.")


def _separator(value: object, default: str, fields: Fields) -> str:
    if value not in (None, ".", "/"):
        raise fields.error("separator", f'must be "." or "/", not {shown(value)}.')
    return str(value or default)


def _zarr2(document: Attributes, shape: tuple[int, ...], fields: Fields) -> ArrayLayout:
    steps = [*as_list(fields.get(document, "filters")), *as_list(fields.get(document, "compressor"))]
    codecs = tuple(
        Codec(str(fields.get(step, "id")).strip().lower(), step if isinstance(step, dict) else {}) for step in steps
    )
    dtype = _dtype(fields.get(document, "dtype"), "dtype", fields)
    order = (fields.text(document, "order") or "C").upper()
    if order not in ("C", "F"):
        raise fields.error("order", f'must be "C" or "F", not {shown(order)}.')
    chunks = _chunk_shape(fields.get(document, "chunks"), "chunks", len(shape), fields)
    separator = fields.get(document, "dimension_separator")
    return ArrayLayout(
        "zarr2",
        shape,
        Packing(chunks, dtype, tuple(range(len(shape)))[:: 1 if order == "C" else -1], codecs),
        _fill(fields.get(document, "fill_value"), dtype, fields),
        # OME-NGFF 0.2 nested its chunks in folders before zarr had a field to say so.
        separators=(_separator(separator, ".", fields),) if separator else (".", "/"),
    )


def step_of(value: object, fields: Fields) -> tuple[str, Attributes]:
    """The name and settings of a codec, a chunk grid or a key encoding."""
    name = value if isinstance(value, str) else fields.text(value, "name") or ""
    config = fields.get(value, "configuration")
    return name, config if isinstance(config, dict) else {}


def _packing(steps: object, shape: tuple[int, ...], dtype: np.dtype[Any], fields: Fields) -> Packing:
    order = tuple(range(len(shape)))
    codecs: list[Codec] = []
    for name, config in (step_of(step, fields) for step in as_list(steps)):
        if name == "transpose":
            if any(codec.name not in _VOXEL_BY_VOXEL for codec in codecs):  # we transpose last
                raise _needs_zarr(fields, "codecs", "transposes what another codec gave, which is not supported.")
            given = {"C": list(order), "F": list(order[::-1])}.get(str(config.get("order")), config.get("order"))
            if sorted(permutation := fields.whole_numbers(given, "transpose")) != sorted(order):
                raise fields.error("transpose", f"is not an order of {len(shape)} axes.")
            order = tuple(order[axis] for axis in permutation)
        elif name in ("bytes", "endian"):
            if (endian := str(config.get("endian") or "little").lower()) not in ("little", "big"):
                raise fields.error("endian", f'must be "little" or "big", not {shown(endian)}.')
            if endian == "big" and codecs:
                codecs.append(_byte_swap(codecs, dtype))
            else:
                dtype = dtype.newbyteorder(">" if endian == "big" else "<")
        else:
            codecs.append(Codec(name.removeprefix("numcodecs."), config))
    return Packing(shape, dtype, order, tuple(codecs))


def _byte_swap(filters: list[Codec], dtype: np.dtype[Any]) -> Codec:
    """What was swapped is the numbers that the filters gave, so that has to be undone before them."""
    size = dtype.itemsize
    for codec in filters:
        if given := codec.config.get("astype") or codec.config.get("encode_dtype"):
            size = np.dtype(given).itemsize
    return Codec("astype", {"encode_dtype": f">u{size}", "decode_dtype": f"<u{size}"})


def _zarr3(document: Attributes, shape: tuple[int, ...], fields: Fields) -> ArrayLayout:
    dtype = _dtype(fields.get(document, "data_type"), "data_type", fields)
    grid, grid_config = step_of(fields.get(document, "chunk_grid"), fields)
    keys, key_config = step_of(fields.get(document, "chunk_key_encoding") or "default", fields)
    if grid != "regular":
        raise fields.error("chunk_grid", f"is {shown(grid)}; only regular grids are read." if grid else "has no name.")
    if document.get("storage_transformers"):
        raise fields.error("storage_transformers", "are not supported.")
    if keys not in ("default", "v2"):
        raise _needs_zarr(fields, "chunk_key_encoding", f"is {shown(keys)}, which is not supported.")
    files = _chunk_shape(fields.get(grid_config, "chunk_shape"), "chunk_shape", len(shape), fields)
    separator = _separator(key_config.get("separator"), "/" if keys == "default" else ".", fields)
    names = as_list(fields.get(document, "dimension_names"))
    steps = as_list(fields.get(document, "codecs"))
    layout = ArrayLayout(
        "zarr3",
        shape,
        _packing(steps, files, dtype, fields),
        _fill(fields.get(document, "fill_value"), dtype, fields),
        prefix=f"c{separator}" if keys == "default" else "",
        separators=(separator,),
        dimension_names=tuple(map(str, names)) if len(names) == len(shape) and all(names) else None,
    )
    if [codec.name for codec in layout.packing.codecs] != ["sharding_indexed"]:
        return layout
    # A transpose outside the shard turns the whole shard, and so its chunks and its index alike.
    config, turn = layout.packing.codecs[0].config, layout.packing.order
    inner = _chunk_shape(config.get("chunk_shape"), "chunk_shape", len(shape), fields)
    chunks = tuple(inner[turn.index(axis)] for axis in range(len(shape)))
    per_file = tuple(size // chunk for size, chunk in zip(files, chunks, strict=True))
    if any(size % chunk for size, chunk in zip(files, chunks, strict=True)):
        raise fields.error("chunk_shape", f"{shown(chunks)} does not divide the shard's {shown(files)}.")
    if math.prod(per_file) > MAX_CHUNKS_PER_SHARD:
        raise TooLargeError(f"{fields.place}: a shard holds more than {MAX_CHUNKS_PER_SHARD} chunks.")
    packing = _packing(config.get("codecs"), chunks, dtype, fields)
    index = _packing(config.get("index_codecs"), (*per_file, 2), np.dtype("u8"), fields)
    if other := {codec.name for codec in index.codecs} - set(_CHECKSUMS):
        raise _needs_zarr(fields, "index_codecs", f"names the codec {shown(min(other))}, which is not supported there.")
    return replace(
        layout,
        packing=replace(packing, order=tuple(turn[axis] for axis in packing.order)),
        index=replace(index, order=tuple((*turn, len(turn))[axis] for axis in index.order)),
        index_first=config.get("index_location") == "start",
    )


def _n5(document: Attributes, shape: tuple[int, ...], fields: Fields) -> ArrayLayout:
    kind = fields.text(document, "compression", "type") or fields.text(document, "compressionType") or "raw"
    if kind != "raw" and kind not in _N5_CODECS:
        raise fields.error("compression", f"names the codec {shown(kind)}, which is not supported.")
    chunks = _chunk_shape(document.get("blockSize"), "blockSize", len(shape), fields)[::-1]
    dtype = _dtype(document.get("dataType"), "dataType", fields).newbyteorder(">")
    codecs = () if kind == "raw" else (Codec(_N5_CODECS[kind]),)
    order = tuple(range(len(shape)))
    if document.get("isLabelMultiset"):
        return ArrayLayout("n5", shape, MultisetPacking(chunks, np.dtype(np.uint64), order, codecs))
    return ArrayLayout("n5", shape, Packing(chunks, dtype, order, codecs))
