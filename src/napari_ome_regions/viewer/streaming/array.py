"""What a streamed layer holds. Anyone but napari who reads it gets voxels or an error."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from napari_ome_regions.arrays.lazy import LazyArray, read_now
from napari_ome_regions.arrays.picks import Block
from napari_ome_regions.viewer.caller import find_caller
from napari_ome_regions.viewer.streaming.stream import LayerStream


class StreamArray(LazyArray):
    """One level of a stream."""

    stream: LayerStream
    level: int

    def __getitem__(self, key: Any) -> Any:
        caller = find_caller()
        if not (caller.is_slicing and self.is_direct and isinstance(key, tuple) and len(key) == self.ndim):
            return super().__getitem__(key)
        picks = [range(size)[part] for size, part in zip(self.voxels.shape, key, strict=True)]
        selection = [pick if isinstance(pick, range) else range(pick, pick + 1) for pick in picks]
        # Of a pyramid, napari names the corners of what it shows in 2D, and takes a whole plane for the thumbnail.
        if len(self.stream.levels) > 1 and key.count(slice(None)) == 2:
            block = self.stream.draw_thumbnail(selection, caller)
        else:
            block = self.stream.draw(self.level, selection, caller)
        return block[tuple(slice(None) if isinstance(pick, range) else 0 for pick in picks)]

    def __array__(self, dtype: Any = None, copy: bool | None = None, **kwargs: Any) -> Block:
        caller = find_caller()
        if caller.is_slicing and self.is_direct:
            return self.stream.draw_kept_level(caller)
        return super().__array__(dtype, copy, **kwargs)

    def copy(self) -> Any:
        return self[...]

    def __deepcopy__(self, memo: dict[Any, Any]) -> Any:
        """A duplicated layer gets a stream of its own, which all its levels share."""
        if not self.is_direct:
            return super().copy()
        key = (LayerStream, id(self.stream))
        if key not in memo:
            memo[key] = stream_arrays(self.stream.with_levels(range(len(self.stream.levels))))
        return memo[key][self.level]


def stream_arrays(stream: LayerStream) -> list[StreamArray]:
    reader = functools.partial(read_now, image=stream.name if stream.is_image else None)
    arrays = []
    for number, level in enumerate(stream.levels):
        # napari's tiles grow to the dask chunks, so those are the stored chunks here.
        edges = [level.voxels.chunk_edges(axis) for axis in range(len(level.voxels.shape))]
        array = StreamArray.over(level.voxels, reader, edges)
        array.stream, array.level = stream, number
        arrays.append(array)
    return arrays


def are_of_one_stream(arrays: Sequence[Any]) -> bool:
    return bool(arrays) and all(
        isinstance(array, StreamArray) and array.is_direct and array.stream is arrays[0].stream for array in arrays
    )


def stream_behind(arrays: Sequence[Any]) -> LayerStream | None:
    """The stream whose levels these are, all of them and in order."""
    if not are_of_one_stream(arrays):
        return None
    stream: LayerStream = arrays[0].stream
    return stream if [array.level for array in arrays] == list(range(len(stream.levels))) else None
