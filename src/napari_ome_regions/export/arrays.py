"""Writing one zarr array, a shard at a time.

zarr writes the metadata. Chunks are packed here, with numcodecs: through zarr's own pipeline a save takes half as
long again, and its faster pipelines can only be chosen in its global configuration.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from napari_ome_regions.arrays.blocks import chunks_per_block, regular_edges
from napari_ome_regions.arrays.chunked import stored_voxels
from napari_ome_regions.arrays.jobs import Box, Job
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.arrays.voxels import Voxels
from napari_ome_regions.export.copying import copy_blocks
from napari_ome_regions.export.slabs import fitted_to_sections
from napari_ome_regions.export.uniform import is_uniform
from napari_ome_regions.formats.arrays import parse_array
from napari_ome_regions.formats.fields import Fields
from napari_ome_regions.formats.layout import ARRAY_DOCUMENTS, ArrayLayout, Flavour
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.storage.address import parse_address
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.storage.stores.access import Access
from napari_ome_regions.storage.stores.connection import connect

ZarrFormat = Literal[2, 3]

_ZSTD_LEVEL = 1
"""On EM, higher levels are slower and hardly smaller."""
_SHARD_BYTES = 2**25


def write_group(path: Path, attributes: Mapping[str, Any], zarr_format: ZarrFormat) -> None:
    import zarr

    zarr.create_group(path, zarr_format=zarr_format, attributes=dict(attributes))


def chunking(axes: Sequence[str], shape: Sequence[int], itemsize: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape of a chunk (64³, or 512² in 2D) and of the block that one task writes, which is a shard."""
    space = [i for i, axis in enumerate(axes) if axis in SPACE and shape[i] > 1]
    side = 64 if len(space) == 3 and shape[space[0]] >= 32 else 256 if len(space) == 3 else 512
    chunks = [min(side, size) if i in space else 1 for i, size in enumerate(shape)]
    counts = [-(-size // side) if i in space else 1 for i, size in enumerate(shape)]
    steps = chunks_per_block(chunks, counts, min(256**3, _SHARD_BYTES // itemsize))
    return tuple(chunks), tuple(step * size for step, size in zip(steps, chunks, strict=True))


@dataclass(frozen=True)
class _Writer:
    folder: Path
    layout: ArrayLayout

    def __call__(self, box: Box, block: Block, cancel: Cancel) -> None:
        import google_crc32c
        from numcodecs import Zstd

        if is_uniform(block) and _is_blank(np.array(block.flat[:1]), self.layout.fill):
            return
        chunks, codec = self.layout.chunks, Zstd(_ZSTD_LEVEL)
        first = [span.start // size for span, size in zip(box, chunks, strict=True)]
        packed: dict[tuple[int, ...], bytes] = {}
        is_repeated = is_uniform(block) and not np.mod(block.shape, chunks).any()
        for index in np.ndindex(*(-(-size // chunk) for size, chunk in zip(block.shape, chunks, strict=True))):
            cancel.check()
            if is_repeated and packed:
                packed[index] = next(iter(packed.values()))
            elif not _is_blank(part := _whole_chunk(block, index, self.layout), self.layout.fill):
                packed[index] = codec.encode(part)
        if (per_file := self.layout.chunks_per_file) is None:
            for index, data in packed.items():
                self._write(tuple(np.add(first, index).tolist()), [data])
        elif packed:
            table, offset = np.full((*per_file, 2), 2**64 - 1, "<u8"), 0
            for index, data in packed.items():
                table[index] = offset, len(data)
                offset += len(data)
            checksum = google_crc32c.value(table.tobytes()).to_bytes(4, "little")
            self._write(tuple(np.floor_divide(first, per_file).tolist()), [*packed.values(), table.tobytes(), checksum])

    def _write(self, file: tuple[int, ...], pieces: Sequence[bytes]) -> None:
        key = Path(self.layout.key(file, "/"))
        if not (self.folder / key.parent).is_dir():
            # Never the array's own folder: a worker that outlives a cancelled job would bring the export back.
            for parent in reversed(key.parents[:-1]):
                (self.folder / parent).mkdir(exist_ok=True)
        with (self.folder / key).open("wb") as out:
            out.writelines(pieces)


def _whole_chunk(block: Block, index: tuple[int, ...], layout: ArrayLayout) -> Block:
    part = block[tuple(slice(i * size, (i + 1) * size) for i, size in zip(index, layout.chunks, strict=True))]
    if part.shape == layout.chunks:
        return np.ascontiguousarray(part, layout.packing.dtype)
    whole = np.full(layout.chunks, layout.fill, layout.packing.dtype)
    whole[tuple(map(slice, part.shape))] = part
    return whole


def _is_blank(chunk: Block, fill: Any) -> bool:
    if chunk.flat[0] != fill:
        return False
    return not (chunk != fill).any() if fill else not chunk.view(np.uint8).any()  # by bytes, which keeps -0.0


def write_array(
    path: Path,
    source: Voxels,
    axes: Sequence[str],
    zarr_format: ZarrFormat,
    job: Job,
    attributes: Mapping[str, Any] | None = None,
    *,
    fill: int = 0,
) -> tuple[Voxels, bool]:
    """The array as it is now stored, and whether the source had anything stored."""
    import zarr
    from numcodecs import Zstd
    from zarr.codecs import ZstdCodec

    chunks, block = fitted_to_sections(source, axes, *chunking(axes, source.shape, source.dtype.itemsize))
    options: dict[str, Any] = (
        {"shards": block, "compressors": ZstdCodec(level=_ZSTD_LEVEL), "dimension_names": list(axes)}
        if zarr_format == 3
        else {"compressors": Zstd(_ZSTD_LEVEL), "chunk_key_encoding": {"name": "v2", "separator": "/"}}
    )
    zarr.create_array(
        path,
        shape=source.shape,
        dtype=source.dtype,
        chunks=chunks,
        fill_value=fill,
        zarr_format=zarr_format,
        attributes=dict(attributes or {}),
        **options,
    )
    flavour: Flavour = "zarr3" if zarr_format == 3 else "zarr2"
    layout = parse_array(json.loads((path / ARRAY_DOCUMENTS[flavour]).read_bytes()), flavour, Fields())
    _, found = copy_blocks(source, regular_edges(source.shape, block), _Writer(path, layout), job, path)
    address = parse_address(path)
    return stored_voxels(connect(address, Access()), address.path, layout), found
