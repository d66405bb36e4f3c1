"""A view as a Neuroglancer link."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from napari_ome_regions.formats.fields import OWN_KEY
from napari_ome_regions.formats.neuroglancer.annotations import annotation_layer, place_views
from napari_ome_regions.formats.neuroglancer.state import LinkLayer, LinkState
from napari_ome_regions.formats.neuroglancer.transforms import Dimension, LinkTransform

NEUROGLANCER = "https://neuroglancer-demo.appspot.com/"
_VERSION = 1


def neuroglancer_link(
    view: LinkState, voxel_size: Mapping[str, float], own_layers: Sequence[LinkLayer], others: Mapping[Dimension, float]
) -> str:
    """A link to `view`, whose sources are Neuroglancer's own (`zarr2://...`), in steps of `voxel_size` µm.

    We open `own_layers` in place of the view's. Neuroglancer ignores them, and drops them from links that it writes.
    `others` is the position along the layers' other dimensions, without which Neuroglancer forgets all of it.
    """
    axes = [axis for axis in "xyz" if axis in voxel_size]
    unit = "m" if view.has_units else ""
    state: dict[str, Any] = {
        "dimensions": _dimensions([*(Dimension(axis, voxel_size[axis], unit) for axis in axes), *others]),
        "position": [*(round(view.position[axis] / voxel_size[axis], 4) for axis in axes), *others.values()],
        "layers": [_layer(layer) for layer in view.layers],
        "layout": "xy",
        OWN_KEY: {"version": _VERSION},
    }
    if tuple(own_layers) != view.layers:
        state[OWN_KEY]["layers"] = [_layer(layer) for layer in own_layers]
    if view.places:
        steps = {axis: voxel_size[axis] for axis in axes}
        layer = annotation_layer(view.places, steps, {axis: state["dimensions"][axis] for axis in axes}, view.position)
        for layers in filter(None, (state["layers"], state[OWN_KEY].get("layers"))):
            layers.append(layer)
        state[OWN_KEY]["places"] = place_views(view.places)
    down, across = view.plane
    if view.plane != ("y", "x") and {down, across} <= set(axes):
        # Its `yz` layout would mirror the picture, and it has none for the transposed planes.
        state["displayDimensions"] = [across, down, *(axis for axis in axes if axis not in view.plane)]
    if view.pixel_size:
        state["crossSectionScale"] = view.pixel_size / min(voxel_size.values())
    return f"{NEUROGLANCER}#!{quote(json.dumps(state, separators=(',', ':')), safe=':/,')}"


def _rounded(number: float) -> float:
    """Without the noise of arithmetic, and without a negative zero."""
    return float(f"{number:.13g}") + 0.0


def _dimensions(dimensions: Sequence[Dimension]) -> dict[str, list[float | str]]:
    return {item.name: [_rounded(item.size * 1e-6 if item.is_length else item.size), item.unit] for item in dimensions}


def _transform(transform: LinkTransform) -> dict[str, Any]:
    written: dict[str, Any] = {"outputDimensions": _dimensions(transform.outputs)}
    if transform.inputs:
        written["inputDimensions"] = _dimensions(transform.inputs)
    if transform.matrix:
        written["matrix"] = [[_rounded(number) for number in row] for row in transform.matrix]
    return written


def _layer(layer: LinkLayer) -> dict[str, Any]:
    written: dict[str, Any] = {
        "type": "segmentation" if layer.is_labels else "image",
        "source": {"url": layer.source, "transform": _transform(layer.transform)} if layer.transform else layer.source,
        "name": layer.name,
        "visible": layer.visible,
    }
    if layer.contrast:
        written["shaderControls"] = {"normalized": {"range": list(layer.contrast)}}
    if layer.local_position:
        written["localDimensions"] = _dimensions([Dimension(name) for name in layer.local_position])
        written["localPosition"] = list(layer.local_position.values())
        if not layer.is_labels:  # or each channel would hide the one before
            written["blend"] = "additive"
    return written
