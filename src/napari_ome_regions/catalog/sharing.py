"""A view as a Neuroglancer link to hand on. Addresses hold no secrets, so neither does this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from napari_ome_regions.catalog.links import placing
from napari_ome_regions.catalog.links.public import LinkSource, public_source
from napari_ome_regions.errors import SourceError
from napari_ome_regions.formats.neuroglancer.state import LinkLayer, LinkState
from napari_ome_regions.formats.neuroglancer.transforms import Dimension, LinkTransform, ModelArray
from napari_ome_regions.formats.neuroglancer.writing import neuroglancer_link
from napari_ome_regions.formats.places import Place, Plane
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.pyramids.recipe import TakeChannel
from napari_ome_regions.pyramids.transforming import place_of
from napari_ome_regions.storage.loop import Cancel

_CHANNEL = "c'"


@dataclass(frozen=True)
class SharedLayer:
    pyramid: Pyramid
    name: str
    visible: bool = True
    contrast: tuple[float, float] | None = None


def link_to(
    layers: Sequence[SharedLayer],
    position: Mapping[str, float],
    pixel_size: float,
    plane: Plane = ("y", "x"),
    *,
    places: Sequence[Place] = (),
    cancel: Cancel | None = None,
) -> tuple[str, list[str]]:
    """A Neuroglancer link to those of `layers` that it can show, and a sentence for each thing that it leaves out.

    It reads the metadata of each remote layer again, without credentials, as Neuroglancer will.
    """
    with ThreadPoolExecutor(16) as threads:
        futures = [threads.submit(public_source, layer.pyramid, cancel) for layer in layers]
    sources = [future.result() for future in futures]
    has_units = any(
        layer.pyramid.has_units for layer, source in zip(layers, sources, strict=True) if not isinstance(source, str)
    )
    ours, theirs, left_out = [], [], []
    sizes: dict[str, float] = {}
    middle: dict[str, float] = {}
    others: dict[str, tuple[Dimension, float]] = {}
    for layer, source in zip(layers, sources, strict=True):
        if isinstance(source, str):
            left_out.append(f"{layer.name} is left out, as {source}.")
        elif layer.pyramid.has_units != has_units:
            left_out.append(f"{layer.name} is left out, as it has no voxel size and other layers do.")
        else:
            is_moved = not placing.lies_at(source.stored, place_of(layer.pyramid), has_units=has_units)
            if source.for_neuroglancer:
                theirs.append(_link_layer(layer, source.stored, source.for_neuroglancer, is_moved=is_moved))
                others = _first_steps(source.stored.grid.axes, source.for_neuroglancer.array) | others
            if source.for_us.array or not is_moved:
                ours.append(_link_layer(layer, source.stored, source.for_us, is_moved=is_moved))
            elif source.for_neuroglancer:
                ours.append(theirs[-1])
            left_out += [f"{layer.name} {loss}." for loss in source.losses]
            sizes, middle = layer.pyramid.grid.voxel_size | sizes, layer.pyramid.grid.middle | middle
    if not theirs:
        reasons = "".join(f" {sentence}" for sentence in left_out[:3])
        raise SourceError(f"A link needs a whole layer on a server that Neuroglancer can read.{reasons}")
    view = LinkState(
        tuple(theirs), {**middle, **position}, pixel_size, plane=plane, has_units=has_units, places=tuple(places)
    )
    return neuroglancer_link(view, sizes, ours, dict(others.values())), left_out


def _link_layer(layer: SharedLayer, stored: Pyramid, source: LinkSource, *, is_moved: bool) -> LinkLayer:
    pyramid, axes, array = layer.pyramid, stored.grid.axes, source.array
    local_position = {}
    if array and "c" in axes:
        taken = pyramid.recipe.last(TakeChannel)
        local_position[_CHANNEL] = array.level.translation[axes.index("c")] + (taken.number if taken else 0)
    return LinkLayer(
        layer.name,
        source.url,
        pyramid.is_labels,
        layer.visible,
        _transform(pyramid, axes, array, is_moved=is_moved) if array else None,
        None if pyramid.is_labels else _contrast(layer, stored.dtype),
        local_position,
    )


def _contrast(layer: SharedLayer, dtype: np.dtype[np.generic]) -> tuple[float, float] | None:
    channels = layer.pyramid.channels
    limits = layer.contrast or (channels[0].window if channels else None)
    if limits is None or dtype.kind == "f":
        return limits and (float(limits[0]), float(limits[1]))
    # Neuroglancer drops a range that is not made of values of the data's type.
    info = np.iinfo(dtype.name)
    low, high = (min(max(round(limit), info.min), info.max) for limit in limits)
    low = min(low, info.max - 1)
    return low, max(high, low + 1)


def _transform(pyramid: Pyramid, axes: Sequence[str], array: ModelArray, *, is_moved: bool) -> LinkTransform | None:
    """What puts an array with these axes where `pyramid` lies, or None if it is there without one."""
    space, level = array.space, array.level
    place, unit = place_of(pyramid), "m" if pyramid.has_units else ""
    inputs, outputs = list(space.dimensions), list(space.dimensions)
    matrix = np.eye(len(axes), len(axes) + 1)
    slots = {i: SPACE.index(axis) for i, axis in enumerate(axes) if axis in SPACE}
    for i, axis in enumerate(axes):
        if i in slots:
            size = pyramid.grid.voxel_size[axis] / level.scale[i]
            inputs[i], outputs[i] = Dimension(inputs[i].name, size, unit), Dimension(axis, size, unit)
        elif axis == "c":
            inputs[i], outputs[i] = Dimension(inputs[i].name), Dimension(_CHANNEL)
        else:
            outputs[i] = _renamed(inputs[i], axis, i)
    for row, slot in slots.items():
        per_step = {i: place[slot, other] / level.scale[i] for i, other in slots.items()}
        matrix[row, list(slots)] = [per_step[i] / inputs[i].size for i in slots]
        shift = place[slot, 3] - sum(per_step[i] * level.translation[i] for i in slots)
        matrix[row, -1] = round(shift / outputs[row].size, 9)
    is_identity = np.allclose(matrix, np.eye(*matrix.shape), rtol=0, atol=1e-9)
    has_sizes = all(_alike(inputs[i], space.dimensions[i]) for i in range(len(axes)) if i in slots or axes[i] == "c")
    is_named = all(outputs[i].name == space.dimensions[i].name for i in range(len(axes)))
    if is_identity and has_sizes and is_named and not is_moved:
        return None
    order = list(range(len(axes)))[::-1] if space.is_reversed else list(range(len(axes)))
    return LinkTransform(
        tuple(outputs[i] for i in order),
        None if has_sizes else tuple(inputs[i] for i in order),
        tuple(map(tuple, matrix[np.ix_(order, [*order, -1])].tolist())),
    )


def _renamed(dimension: Dimension, axis: str, number: int) -> Dimension:
    """For an axis that is neither space nor channels. Its own name may be one that Neuroglancer does not allow."""
    return replace(dimension, name="t" if axis == "t" else f"axis{number}")


def _first_steps(axes: Sequence[str], array: ModelArray | None) -> dict[str, tuple[Dimension, float]]:
    """The first time point, and the like."""
    steps = {}
    for i, axis in enumerate(axes):
        if array and axis not in (*SPACE, "c"):
            dimension = _renamed(array.space.dimensions[i], axis, i)
            steps[dimension.name] = dimension, array.level.translation[i]
    return steps


def _alike(a: Dimension, b: Dimension) -> bool:
    return a.unit == b.unit and abs(a.size / b.size - 1) < 1e-12
