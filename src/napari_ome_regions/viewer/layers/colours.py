"""Stored colours as napari colormaps."""

from __future__ import annotations

import colorsys
from typing import Any

import numpy as np
from napari.utils.colormaps import Colormap, CyclicLabelColormap, DirectLabelColormap

from napari_ome_regions.formats.display import Colour, Legend

UNKNOWN_COLOUR = (128, 128, 128, 255)

_NAMED = {
    (255, 255, 255): "gray",
    (255, 0, 0): "red",
    (0, 255, 0): "green",
    (0, 0, 255): "blue",
    (0, 255, 255): "cyan",
    (255, 0, 255): "magenta",
    (255, 255, 0): "yellow",
}
_CHANNELS = ("green", "magenta", "cyan", "yellow", "red", "blue")
_LONGEST_CYCLE = 65521


def channel_colormap(colour: Colour | None, number: int, count: int, *, inverted: bool = False) -> Any:
    if colour is None:
        name = "gray" if count == 1 else ("red", "green", "blue")[number] if count == 3 else _CHANNELS[number % 6]
        colour = next((*rgb, 255) for rgb, known in _NAMED.items() if known == name)
    name = _NAMED.get(colour[:3], f"#{bytes(colour[:3]).hex()}")
    ramp = [(0, 0, 0, 1), tuple(part / 255 for part in colour)]
    if inverted:
        return "gray_r" if name == "gray" else Colormap(colors=ramp[::-1], name=f"{name} inverted")
    return name if colour[:3] in _NAMED else Colormap(colors=ramp, name=name)


def prediction_colormap() -> Any:
    """Clear where it is low, or it would hide the image that it was made from."""
    return Colormap(colors=[(1, 0, 1, 0), (1, 0, 1, 0.6)], name="prediction")


def _palette(count: int) -> Any:
    hues = [(*colorsys.hsv_to_rgb(n * 0.618034 % 1, (0.85, 0.55, 0.7)[n % 3], 0.95), 1.0) for n in range(251)]
    return np.resize(np.array(hues, np.float32), (count, 4))


def label_colormap(legend: Legend, dtype: np.dtype[Any], *, show_unknown: bool = False) -> Any:
    """None leaves napari its own colours. Ids that the legend does not colour stay visible."""
    given = dict(legend.colours)
    if legend.unknown is not None:
        given[legend.unknown] = UNKNOWN_COLOUR if show_unknown else (0, 0, 0, 0)
    limits = np.iinfo(dtype)
    colours = {value: np.divide(colour, 255) for value, colour in given.items() if 0 < value <= limits.max}
    if not colours:
        return None
    if dtype.itemsize == 1 or (legend.colours and max(colours) < 2**16):
        others: dict[int | None, Any] = dict(enumerate(_palette(min(limits.max + 1, 1024))))
        return DirectLabelColormap(
            color_dict=dict([*others.items(), *colours.items(), (0, "transparent"), (None, "lightgray")])
        )
    # A direct colormap cannot hold large ids, but a cycle in which no two of them meet gives each its colour.
    # With a transparent id the cycle is as long as it can be, so that it hides no other.
    shortest = _LONGEST_CYCLE if any(colour[3] == 0 for colour in colours.values()) else max(251, 2 * len(colours))
    lengths = range(min(shortest, _LONGEST_CYCLE), 2**16 - 1)
    length = next((n for n in lengths[:2000] if len({value % n for value in colours}) == len(colours)), _LONGEST_CYCLE)
    cycle = _palette(length + 1)
    cycle[0] = 0
    for value, colour in colours.items():
        cycle[(value - 1) % length + 1] = colour
    return CyclicLabelColormap(colors=cycle, controls=np.linspace(0, 1, length + 2))
