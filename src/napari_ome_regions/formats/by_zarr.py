"""Arrays that our own parser does not decode, but zarr does: nested or compressed shards, and others' codecs.

We still fetch each chunk, and know which are absent. zarr is handed the bytes, as the only chunk of an array in
memory. Importing this imports zarr.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.buffer import cpu
from zarr.storage import MemoryStore

from napari_ome_regions.errors import MetadataError, ReadError, TooLargeError
from napari_ome_regions.formats.arrays import MAX_CHUNKS_PER_SHARD, NeedsZarrError, parse_array, step_of
from napari_ome_regions.formats.codecs import Bytes, Codec
from napari_ome_regions.formats.fields import Attributes, Fields, as_list, objects_in
from napari_ome_regions.formats.layout import ARRAY_DOCUMENTS, ArrayLayout, Flavour
from napari_ome_regions.formats.unsafe_codecs import refuse_installed_aliases
from napari_ome_regions.text import plain

_PLAIN = [{"name": "bytes", "configuration": {"endian": "little"}}]


@dataclass(frozen=True)
class ZarrCodec(Codec):
    """All the steps from stored bytes to plain ones. Its `config` is the metadata of an array of one chunk."""

    dtype: str = ""
    """Of the plain bytes."""

    def problem(self) -> None:
        return None

    def decode(self, data: Bytes, size: int, *, exact: bool) -> Bytes:
        if not len(data):
            raise ValueError("it is empty")
        files: dict[str, Any] = {}
        try:
            array = _open(self.config, files)
        except Exception as error:  # it was opened before, so this is another process
            raise ReadError(f"zarr lacks a codec here ({error}). Install it on every worker.") from None
        files[array.metadata.encode_chunk_key((0,) * array.ndim)] = cpu.Buffer.from_bytes(bytes(data))
        try:
            return np.ascontiguousarray(array[...], self.dtype).reshape(-1).view(np.uint8).data
        except Exception as error:  # each codec has its own error types for bad input
            raise ValueError(f"zarr cannot decode it ({error})") from None


@dataclass(frozen=True)
class ZarrKeyedLayout(ArrayLayout):
    """An array whose chunk keys follow a rule that was added to zarr."""

    metadata: Any = field(default=None, compare=False)

    def key(self, file: tuple[int, ...], separator: str) -> str:
        return str(self.metadata.encode_chunk_key(file))


def parse_with_zarr(document: Attributes, flavour: Flavour, fields: Fields, problem: NeedsZarrError) -> ArrayLayout:
    """The layout of an array for which `parse_array` raised `problem`. Blocks."""
    refuse_installed_aliases(document, fields)
    if flavour == "zarr2":
        return _zarr2(document, fields, problem)
    keys = fields.get(document, "chunk_key_encoding")
    if step_of(keys or "default", fields)[0] in ("default", "v2"):
        return _zarr3(document, fields, problem)
    layout = _zarr3({**document, "chunk_key_encoding": "default"}, fields, problem)
    keyed = _checked({**_one_chunk(layout, layout.chunks, _PLAIN), "chunk_key_encoding": keys}, problem)
    if ".." in keyed.metadata.encode_chunk_key((0,) * keyed.ndim).replace("\\", "/").split("/"):
        raise fields.error("chunk_key_encoding", "gives keys that leave the array.")
    parts = {name: getattr(layout, name) for name in layout.__dataclass_fields__}
    return ZarrKeyedLayout(**parts, metadata=keyed.metadata)


def _zarr2(document: Attributes, fields: Fields, problem: NeedsZarrError) -> ArrayLayout:
    layout = parse_array({**document, "filters": None, "compressor": None}, "zarr2", fields)
    chunk = {
        "zarr_format": 2,
        "shape": layout.chunks,
        "chunks": layout.chunks,
        "dtype": layout.packing.dtype.str,
        "fill_value": None,
        "order": (fields.text(document, "order") or "C").upper(),
        "filters": as_list(fields.get(document, "filters")) or None,
        "compressor": fields.get(document, "compressor"),
    }
    in_c_order = replace(layout.packing, order=tuple(range(len(layout.shape))))
    return _decoded_by_zarr(replace(layout, packing=in_c_order), chunk, problem, fields)


def _zarr3(document: Attributes, fields: Fields, problem: NeedsZarrError) -> ArrayLayout:
    """As little as possible goes to zarr at once: a shard's chunks where we can find them, or else a whole file."""
    try:
        return parse_array(document, "zarr3", fields)
    except NeedsZarrError as error:
        problem = error
    steps = as_list(fields.get(document, "codecs"))
    name, shard = step_of(steps[-1], fields)
    if name == "sharding_indexed":
        emptied = {"name": name, "configuration": {**shard, "codecs": _PLAIN}}
        try:
            layout = parse_array({**document, "codecs": [*steps[:-1], emptied]}, "zarr3", fields)
        except NeedsZarrError:
            pass
        else:
            shape = fields.whole_numbers(shard.get("chunk_shape"), "chunk_shape")
            return _decoded_by_zarr(layout, _one_chunk(layout, shape, shard.get("codecs")), problem, fields)
    layout = parse_array({**document, "codecs": _PLAIN}, "zarr3", fields)
    return _decoded_by_zarr(layout, _one_chunk(layout, layout.chunks, steps), problem, fields)


def _one_chunk(layout: ArrayLayout, shape: tuple[int, ...], steps: object) -> Attributes:
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": layout.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shape}},
        "chunk_key_encoding": {"name": "default"},
        "fill_value": layout.fill,
        "codecs": steps,
    }


def _decoded_by_zarr(layout: ArrayLayout, chunk: Attributes, problem: NeedsZarrError, fields: Fields) -> ArrayLayout:
    for step in objects_in(chunk.get("codecs")):
        name, config = step_of(step, fields)
        if name == "sharding_indexed":
            inner = fields.whole_numbers(config.get("chunk_shape"), "chunk_shape", least=1)
            if math.prod(layout.chunks) // math.prod(inner) > MAX_CHUNKS_PER_SHARD:
                raise TooLargeError(f"{fields.place}: a shard holds more than {MAX_CHUNKS_PER_SHARD} chunks.")
    _checked(chunk, problem)
    codec = ZarrCodec("zarr", chunk, layout.packing.dtype.str)
    return replace(layout, packing=replace(layout.packing, codecs=(codec,)))


def _checked(document: Attributes, problem: NeedsZarrError) -> zarr.Array[Any]:
    try:
        for step in objects_in(document.get("codecs")):
            name, config = step_of(step, Fields())
            if name.startswith("numcodecs."):  # zarr would not look for these until the first chunk
                numcodecs.get_codec({**config, "id": name.removeprefix("numcodecs.")})
        return _open(document, {})
    except Exception as error:  # zarr passes on whatever a codec raises for its settings
        cause = plain(f"{type(error).__name__}: {error}")[:300]
        raise MetadataError(
            f"{problem} zarr cannot read it either ({cause}). Check its settings, and that its package is installed."
        ) from None


def _open(document: Attributes, files: dict[str, Any]) -> zarr.Array[Any]:
    """An array in memory, whose store is `files`."""
    version = document["zarr_format"]
    files[ARRAY_DOCUMENTS["zarr2" if version == 2 else "zarr3"]] = cpu.Buffer.from_bytes(json.dumps(document).encode())
    return zarr.open_array(MemoryStore(files, read_only=True), mode="r", zarr_format=version)
