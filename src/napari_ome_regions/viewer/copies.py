"""A layer for another canvas that looks as the original does."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer

from napari_ome_regions.viewer.layers.selection import allow_large_selection

_PLACEMENT = ("scale", "translate", "rotate", "shear", "units")
_LOOK = ("opacity", "blending", "projection_mode")
_IMAGE_LOOK = ("colormap", "contrast_limits", "gamma", "interpolation2d")
_LABELS_LOOK = ("contour", "selected_label", "show_selected_label")


def copy_options(layer: Any) -> dict[str, Any]:
    """For `make_copy`: all that the layer is now, but for its data."""
    options = dict(layer.as_layer_data_tuple()[1]) | {"metadata": {}, "cache": False}
    if isinstance(layer, Labels):
        # Its colormap also holds which label is selected, and so cannot be shared. The features only name ids.
        options |= {"colormap": copy.deepcopy(layer.colormap), "features": None, "properties": None}
        options |= {name: getattr(layer, name) for name in _LABELS_LOOK}
    if isinstance(layer, Image):
        options |= {"colormap": layer.colormap, "auto_contrast": False}
    if isinstance(layer, Image | Labels):
        options["locked_data_level"] = None
    return options


def make_copy(kind: str, data: Any, options: dict[str, Any]) -> Any:
    """`kind` is such as "labels"."""
    layer = Layer.create(data, {name: value for name, value in options.items() if name not in _LABELS_LOOK}, kind)
    for name in _LABELS_LOOK if kind == "labels" else ():
        _set(layer, name, options[name])
    allow_large_selection(layer)
    return layer


def kind_of(layer: Any) -> str:
    return str(layer.as_layer_data_tuple()[2])


def follow_look(original: Any, layer: Any, *, with_colours: bool) -> None:
    """Set what has changed in how the original is shown in 2D, and where it lies."""
    if with_colours and isinstance(original, Labels):
        layer.colormap = copy.deepcopy(original.colormap)
    own = _IMAGE_LOOK if isinstance(original, Image) else _LABELS_LOOK if isinstance(original, Labels) else ()
    for name in (*_PLACEMENT, *_LOOK, *own):
        if name != "show_selected_label" or layer.visible:  # napari needs a slice for that, with a large label
            _set(layer, name, getattr(original, name))
    if not np.array_equal(layer.affine.affine_matrix, original.affine.affine_matrix):
        layer.affine = original.affine.affine_matrix


def _set(layer: Any, name: str, value: Any) -> None:
    """Only what differs, as napari slices the layer again for most of them."""
    old = getattr(layer, name)
    if old is not value and (name == "colormap" or not np.array_equal(old, value)):
        setattr(layer, name, value)
