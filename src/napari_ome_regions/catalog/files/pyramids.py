"""From what a file holds to a Pyramid."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from napari_ome_regions.arrays.chunked import ChunkedVoxels
from napari_ome_regions.arrays.colours import ColourIds
from napari_ome_regions.arrays.voxels import SelectedVoxels, Voxels
from napari_ome_regions.catalog.files.stack import Stack
from napari_ome_regions.errors import SourceError, TooLargeError
from napari_ome_regions.formats.display import Channel, Legend
from napari_ome_regions.formats.fields import Fields
from napari_ome_regions.formats.geometry import PyramidGeometry
from napari_ome_regions.pyramids.level import Level
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import Recipe, Source
from napari_ome_regions.storage.address import Address
from napari_ome_regions.storage.chunks.local_files import ChunkReader, LocalChunks
from napari_ome_regions.storage.stores.store import MAX_READ_BYTES
from napari_ome_regions.text import format_shape

_LONGEST_AXIS = 2**24
_MOST_CHANNELS = 1024
_COLOURS = (
    Channel("red", (255, 0, 0, 255)),
    Channel("green", (0, 255, 0, 255)),
    Channel("blue", (0, 0, 255, 255)),
    Channel("alpha", active=False),
)


def file_voxels(home: Address, reader: ChunkReader, fill: Any = 0) -> Voxels:
    """`home` is the file or folder, which exports then keep away from."""
    if max(reader.shape) > _LONGEST_AXIS or math.prod(reader.chunks) * reader.dtype.itemsize > MAX_READ_BYTES:
        raise TooLargeError(
            f"{home} claims {format_shape(reader.shape)} voxels in pieces of {format_shape(reader.chunks)}. "
            f"The limits are {_LONGEST_AXIS} along an axis, and 2 GB a piece."
        )
    return ChunkedVoxels(LocalChunks(home, reader), reader.shape, reader.chunks, reader.dtype, fill)


def file_pyramid(
    name: str, source: Source, levels: Sequence[Voxels], geometry: PyramidGeometry, fields: Fields, *, is_labels: bool
) -> Pyramid:
    pairs = enumerate(zip(geometry.grids, levels, strict=True))
    return Pyramid(
        name=name,
        kind="labels" if is_labels else "image",
        axes=geometry.axes,
        levels=tuple(Level(f"s{n}", grid, voxels, None if is_labels else name) for n, (grid, voxels) in pairs),
        affine=geometry.affine,
        recipe=Recipe(replace(source, anchor=geometry.anchor)),
        conventions=geometry.conventions,
        findings=tuple(fields.findings),
    )


def stack_pyramid(stack: Stack, name: str, source: Source, home: Address) -> Pyramid:
    fields, form, stacks = Fields(str(source.address)), stack.form, (stack, *stack.coarser)
    fields.findings += stack.findings
    levels = [file_voxels(home, item) for item in stacks]
    count = stack.shape[stack.axes.index("c")] if "c" in stack.axes else 1
    if count > _MOST_CHANNELS:
        raise TooLargeError(f"{source.address} claims {count} channels, and the limit is {_MOST_CHANNELS}.")
    geometry = stack.calibration.geometry(stack.axes, [item.shape for item in stacks], fields)
    is_labels = stack.legend is not None and stack.dtype.kind != "f"
    channels, legend = stack.channels, stack.legend or Legend()
    as_ids: Callable[[Pyramid], Pyramid] | None = None
    if form.is_colour:
        channels, as_ids = _COLOURS[:count] if count <= len(_COLOURS) else (), _colours_as_ids
    elif form.has_greys:
        as_ids = functools.partial(_with_base, levels[0], file_voxels(home, replace(stack, as_indexes=True)))
    elif form.palette:
        legend = Legend(colours=form.palette.colours)
        fields.note("palette", "The values are indexes into a palette. Opened as labels, they take its colours.")
    if form.is_inverted:
        channels = tuple(replace(channel, inverted=True) for channel in channels or [Channel()] * count)
    pyramid = file_pyramid(stack.name or name, source, levels, geometry, fields, is_labels=is_labels)
    return replace(pyramid, channels=() if is_labels else channels, legend=legend, as_ids=as_ids)


def _colours_as_ids(image: Pyramid) -> Pyramid:
    """One id for each colour, and no channel axis."""
    if "c" not in image.grid.axes:  # one channel was taken
        return image
    at = image.grid.axes.index("c")
    if image.dtype != "uint8" or image.grid.shape[at] < 3:
        raise SourceError(f"{image.name} is in colour, and only 8-bit RGB codes ids. Save the labels as grey values.")
    kept = [axis for axis in image.grid.axes if axis != "c"]
    levels = tuple(item.but(grid=item.grid.pick(kept), voxels=ColourIds(item.voxels, at)) for item in image.levels)
    labels = replace(image, axes=image.axes[:at] + image.axes[at + 1 :], levels=levels, channels=())
    return labels.noting("rgb-ids", "Each RGB colour is one id: 65536 × red + 256 × green + blue.")


def _with_base(old: Voxels, new: Voxels, image: Pyramid) -> Pyramid:
    """The same part of the image, from other voxels."""
    level = image.levels[0]
    if isinstance(view := level.voxels, SelectedVoxels) and view.base is old:
        return replace(image, levels=(level.but(voxels=new.view(view.picks, view.order, outside=view.outside)),))
    return replace(image, levels=(level.but(voxels=new),)) if level.voxels is old else image
