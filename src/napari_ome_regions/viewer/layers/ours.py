"""Recognising our layers, by their data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from napari.layers import Image, Labels

from napari_ome_regions.viewer.layers.origin import LayerOrigin, provenance_in
from napari_ome_regions.viewer.streaming.array import stream_behind
from napari_ome_regions.viewer.streaming.stream import LayerStream


def has_voxels(layer: Any) -> bool:
    return isinstance(layer, Image | Labels)


def arrays_of(layer: Any) -> list[Any]:
    """The levels of an image or labels layer, and none for any other."""
    if not has_voxels(layer):
        return []
    return list(layer.data) if layer.multiscale else [layer.data]


def stream_of(layer: Any) -> LayerStream | None:
    return stream_behind(arrays_of(layer))


def origin_behind(arrays: list[Any], metadata: dict[str, Any]) -> LayerOrigin | None:
    """Where arrays came from, if they are the very ones that we made."""
    if stream := stream_behind(arrays):
        return stream.origin
    origin = provenance_in(metadata)
    return origin if origin and len(arrays) == 1 and arrays[0] is origin.array else None


def origin_of(layer: Any) -> LayerOrigin | None:
    return origin_behind(arrays_of(layer), layer.metadata)


def our_layers(viewer: Any) -> Iterator[tuple[Any, LayerOrigin]]:
    return ((layer, origin) for layer in viewer.layers if (origin := origin_of(layer)))


def streamed_layers(viewer: Any) -> Iterator[tuple[Any, LayerStream]]:
    return ((layer, stream) for layer in viewer.layers if (stream := stream_of(layer)))
