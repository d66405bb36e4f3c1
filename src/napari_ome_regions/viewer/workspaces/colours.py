"""The colormap of a layer as JSON, and back."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from napari.utils.colormaps import ALL_COLORMAPS, Colormap, CyclicLabelColormap, DirectLabelColormap
from napari.utils.colormaps import label_colormap as napari_label_colormap

from napari_ome_regions.errors import MetadataError, TooLargeError
from napari_ome_regions.formats.display import Legend
from napari_ome_regions.formats.entries import Entry
from napari_ome_regions.formats.fields import optional_integer
from napari_ome_regions.text import without_markup
from napari_ome_regions.viewer.layers.colours import label_colormap

_MOST_COLOURS = 4096
_COLOUR = re.compile(r"#([0-9a-f]{6})([0-9a-f]{2})?", re.IGNORECASE)
_WITH_UNKNOWN = "with unknown"


def _text(colours: Iterable[Any]) -> str:
    values = np.round(np.array(list(colours), float) * 255).astype(np.uint8)
    if len(values) > _MOST_COLOURS:
        raise TooLargeError(f"it has over {_MOST_COLOURS} colours")
    return " ".join(f"#{bytes(rgba[:3] if rgba[3] == 255 else rgba).hex()}" for rgba in values)


def _colours(entry: Entry, key: str, least: int) -> Any:
    found = [_COLOUR.fullmatch(word) for word in entry.text(key).split()]
    colours = [list(bytes.fromhex(match[1] + (match[2] or "ff"))) for match in found if match]
    if len(colours) != len(found) or not least <= len(colours) <= _MOST_COLOURS:
        raise entry.error(key, f"{least} to {_MOST_COLOURS} colours such as #ff8800, with spaces between them")
    return np.array(colours, np.float32) / 255


def image_colours(colormap: Any) -> Any:
    """The name of one of napari's own, or else its colours."""
    stock = ALL_COLORMAPS.get(colormap.name)
    if stock is not None and np.array_equal(stock.colors, colormap.colors):
        return colormap.name
    fields = {"name": colormap.name, "colors": _text(colormap.colors), "interpolation": str(colormap.interpolation)}
    is_even = np.allclose(colormap.controls, np.linspace(0, 1, len(colormap.controls)))
    return fields if is_even else fields | {"controls": np.asarray(colormap.controls, float).tolist()}


def parse_image_colours(display: Entry) -> Any:
    if isinstance(display.values["colormap"], str):
        return display.text("colormap")
    entry = display.entry("colormap")
    controls = {"controls": entry.numbers("controls", range(2, _MOST_COLOURS + 2))} if "controls" in entry else {}
    return Colormap(
        colors=_colours(entry, "colors", 2),
        name=without_markup(entry.text("name", "custom")),
        interpolation=entry.choice("interpolation", ("linear", "zero"), "linear"),
        **controls,
    )


def _are_alike(a: Any, b: Any) -> bool:
    if isinstance(a, DirectLabelColormap) and isinstance(b, DirectLabelColormap):
        keys = a.color_dict.keys()
        return keys == b.color_dict.keys() and all(np.array_equal(a.color_dict[k], b.color_dict[k]) for k in keys)
    return type(a) is type(b) and np.array_equal(a.colors, b.colors)


def label_colours(colormap: Any, legend: Legend, dtype: np.dtype[Any]) -> Any:
    """None for the colours that the labels open with."""
    if _are_alike(colormap, label_colormap(legend, dtype) or napari_label_colormap(49)):
        return None
    if _are_alike(colormap, label_colormap(legend, dtype, show_unknown=True)):
        return _WITH_UNKNOWN
    if not isinstance(colormap, DirectLabelColormap):
        return {"cycle": _text(colormap.colors)}
    ids = [key for key in colormap.color_dict if key is not None]
    other = _text([colormap.color_dict.get(None, np.zeros(4))])
    return {"ids": list(map(int, ids)), "colors": _text(colormap.color_dict[key] for key in ids), "other": other}


def parse_label_colours(display: Entry, legend: Legend, dtype: np.dtype[Any]) -> Any:
    if "colormap" not in display or display.values["colormap"] == _WITH_UNKNOWN:
        return label_colormap(legend, dtype, show_unknown="colormap" in display) or napari_label_colormap(49)
    entry = display.entry("colormap")
    if "cycle" in entry:
        colours = _colours(entry, "cycle", 2)
        return CyclicLabelColormap(colors=colours, controls=np.linspace(0, 1, len(colours) + 1))
    ids, colours = list(map(optional_integer, entry.items("ids", _MOST_COLOURS))), _colours(entry, "colors", 1)
    if len(ids) != len(colours) or None in ids:
        raise entry.error("ids", "a whole number for each colour")
    limits = np.iinfo(dtype)
    given = {key: colour for key, colour in zip(ids, colours, strict=True) if key and limits.min <= key <= limits.max}
    if max(map(abs, given), default=0) >= 2**16 and importlib.util.find_spec("numba") is None:
        raise MetadataError("napari needs numba to colour ids above 65535 one by one.")
    other = _colours(entry, "other", 1)[0]
    return DirectLabelColormap(color_dict=dict([(0, "transparent"), *given.items(), (None, other)]))
