"""The metadata that we write: OME-NGFF 0.4 and 0.5."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from napari_ome_regions.formats.display import Channel, Legend, type_limits
from napari_ome_regions.geometry.grid import Axis, Grid

TIFF_SOFTWARE = "napari-ome-regions"
"""The Software tag of the TIFFs that we write."""


def _tidy(values: Sequence[float]) -> list[float]:
    return [float(f"{value:.15g}") for value in values]


def multiscale(name: str, axes: Sequence[Axis], grids: Mapping[str, Grid]) -> dict[str, Any]:
    """One `multiscales` entry, for levels by their paths."""
    return {
        "name": name,
        "axes": [
            {"name": axis.name}
            | ({"type": axis.kind} if axis.kind != "other" else {})
            | ({"unit": axis.unit} if axis.unit else {})
            for axis in axes
        ],
        "datasets": [
            {
                "path": path,
                "coordinateTransformations": [
                    {"type": "scale", "scale": _tidy(grid.scale)},
                    {"type": "translation", "translation": _tidy(grid.translation)},
                ],
            }
            for path, grid in grids.items()
        ],
    }


def omero(channels: Sequence[Channel], dtype: np.dtype[Any]) -> dict[str, Any]:
    """The spec requires a colour and a window of every channel."""
    limits = type_limits(dtype)
    listed = []
    for number, channel in enumerate(channels):
        start, end = channel.window or limits
        listed.append(
            {
                "label": channel.name or f"channel {number}",
                "color": bytes((channel.colour or (255, 255, 255))[:3]).hex().upper(),
                "active": channel.active,
                "window": {"start": start, "end": end, "min": min(start, limits[0]), "max": max(end, limits[1])},
            }
            | ({"inverted": True} if channel.inverted else {})
        )
    return {"channels": listed}


def image_label(legend: Legend, *, has_image: bool) -> dict[str, Any]:
    colours = dict(legend.colours) | ({} if legend.unknown is None else {legend.unknown: (0, 0, 0, 0)})
    block = {
        "colors": [{"label-value": value, "rgba": list(colour)} for value, colour in sorted(colours.items())],
        "properties": [{"label-value": value, "name": name} for value, name in sorted(legend.names.items())],
        "source": {"image": "../../"} if has_image else None,
    }
    return {key: value for key, value in block.items() if value}


def versioned(content: Mapping[str, Any], version: str) -> dict[str, Any]:
    """The attributes of a group with the OME fields `content`."""
    if version != "0.4":
        return {"ome": {"version": version, **content}}
    stamped = dict(content)
    if "multiscales" in content:
        stamped["multiscales"] = [{**entry, "version": version} for entry in content["multiscales"]]
    if "image-label" in content:
        stamped["image-label"] = {**content["image-label"], "version": version}
    return stamped
