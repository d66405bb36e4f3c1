"""How a layer is shown, as JSON, and back. Only the settings that are listed here are ever set from a file."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from napari.layers import Image, Labels

from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.formats.entries import Entry
from napari_ome_regions.formats.fields import shown
from napari_ome_regions.viewer.layers.ours import origin_of, stream_of
from napari_ome_regions.viewer.tables.tinted import own_opacity
from napari_ome_regions.viewer.workspaces.colours import parse_image_colours, parse_label_colours

_LARGEST_VALUE = 3e38


def _limits(entry: Entry, key: str) -> tuple[float, float]:
    low, high = entry.numbers(key, [2], _LARGEST_VALUE)
    if low >= high:
        raise entry.error(key, "a lower number and then a higher one")
    return low, high


def _plane(entry: Entry, key: str) -> dict[str, Any]:
    plane = entry.entry(key)
    if not any(normal := plane.numbers("normal", [3])):
        raise plane.error("normal", "a direction")
    return {"position": plane.numbers("position", [3]), "normal": normal, "thickness": plane.number("thickness", 0)}


Reader = Callable[[Entry, str], Any]

_ALL: dict[str, Reader] = {"opacity": lambda entry, key: entry.number(key, 0, 1), "blending": Entry.text}
_VOXELS: dict[str, Reader] = {"rendering": Entry.text, "depiction": Entry.text, "plane": _plane}
_IMAGE: dict[str, Reader] = {
    "contrast_limits": _limits,
    "gamma": lambda entry, key: entry.number(key, 0.01, 100),
    "auto_contrast": Entry.flag,
    "interpolation2d": Entry.text,
    "interpolation3d": Entry.text,
    "projection_mode": Entry.text,
    "iso_threshold": lambda entry, key: entry.number(key, -_LARGEST_VALUE, _LARGEST_VALUE),
    "attenuation": Entry.number,
}
_LABELS: dict[str, Reader] = {
    "contour": lambda entry, key: entry.integer(key, 0, 100),
    "selected_label": lambda entry, key: entry.integer(key, -(2**63), 2**64 - 1),
    "show_selected_label": Entry.flag,
    "iso_gradient_mode": Entry.text,
}
_SURFACE: dict[str, Reader] = {"shading": Entry.text}


def _readers(layer: Any) -> dict[str, Reader]:
    if isinstance(layer, Image | Labels):
        return _ALL | (_IMAGE if isinstance(layer, Image) else _LABELS) | _VOXELS
    return _ALL | _SURFACE


def settings_of(layer: Any) -> dict[str, Any]:
    """All but the layer's visibility and colormap."""
    settings: dict[str, Any] = {key: getattr(layer, key) for key in _readers(layer)} | {"opacity": own_opacity(layer)}
    if (plane := settings.pop("plane", None)) and layer.depiction == "plane":
        settings["plane"] = plane.model_dump()
    return {key: _as_json(value) for key, value in settings.items()}


def _as_json(value: Any) -> Any:
    """Without napari's enums, or numpy's numbers."""
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else getattr(value, "value", value)


def contrast_in(display: Entry) -> tuple[float, float] | None:
    try:
        return _limits(display, "contrast_limits")
    except OmeRegionsError:  # `apply_display` says why
        return None


def apply_plane(layer: Any, display: Entry) -> None:
    """Again, as a switch to 3D puts it at the slice."""
    with contextlib.suppress(OmeRegionsError):  # `apply_display` has said why
        if "plane" in display and isinstance(layer, Image | Labels):
            layer.plane = _plane(display, "plane")


def apply_display(layer: Any, display: Entry) -> None:
    """All but its visibility. A setting that cannot be used is left as it is, and is added to the entry's doubts."""
    readers = {key: read for key, read in _readers(layer).items() if key in display}
    display.expect("visible", "colormap", *_readers(layer))
    if isinstance(layer, Labels) and (origin := origin_of(layer)):
        # First, as the colormap is where napari keeps which label is shown.
        readers = {"colormap": lambda *_: parse_label_colours(display, origin.pyramid.legend, layer.dtype), **readers}
    elif isinstance(layer, Image) and "colormap" in display:
        readers["colormap"] = lambda *_: parse_image_colours(display)
    if "contrast_limits" in display and (stream := stream_of(layer)):
        stream.wants_limits, stream.found_limits = False, None
    for key, read in readers.items():
        try:
            setattr(layer, key, read(display, key))
        except OmeRegionsError as error:
            display.doubts.append(f"{layer.name}: {error}")
        except (ValueError, KeyError, TypeError, OverflowError):
            display.doubts.append(f"{layer.name}: napari has no {key} {shown(display.values.get(key))}.")
    if isinstance(layer, Labels):
        layer.show_selected_label = layer.show_selected_label
