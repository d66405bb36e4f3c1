"""Names, colours and windows: `omero` for channels; `image-label` and MIB's materials for labels."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from napari_ome_regions.formats.fields import (
    OWN_KEY,
    Attributes,
    Fields,
    as_list,
    optional_integer,
    optional_number,
)

Colour = tuple[int, int, int, int]
"""Red, green, blue and alpha, from 0 to 255."""


@dataclass(frozen=True)
class Channel:
    name: str | None = None
    colour: Colour | None = None
    window: tuple[float, float] | None = None
    active: bool = True
    inverted: bool = False
    """Whether low values are drawn bright."""


@dataclass(frozen=True)
class Legend:
    """What the ids of a label pyramid mean."""

    names: Mapping[int, str] = field(default_factory=dict)
    colours: Mapping[int, Colour] = field(default_factory=dict)
    unknown: int | None = None
    """The value that marks voxels which nobody annotated."""
    class_name: str | None = None
    """The class of every id that has no name of its own."""
    classes: tuple[str, ...] = ()
    """What a ground-truth crop annotates."""

    def name_of(self, value: int) -> str:
        return self.names.get(value) or self.class_name or ""


def type_limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    return (0.0, 1.0) if dtype.kind == "f" else (float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))


def parse_channels(attributes: Attributes, count: int, fields: Fields) -> tuple[Channel, ...]:
    """One record for each of `count` channels, or none if there is no `omero` block."""
    listed = as_list(fields.ome(attributes, "omero", "channels"))
    if not listed:
        return ()
    grey = fields.ome(attributes, "omero", "rdefs", "model") == "greyscale"
    channels = []
    for item in listed[:count]:
        colour = re.fullmatch(r"#?([0-9a-fA-F]{6})(?:[0-9a-fA-F]{2})?", (fields.text(item, "color") or "").strip())
        red, green, blue = bytes.fromhex(colour[1] if colour and not grey else "FFFFFF")
        start, end = (optional_number(fields.get(item, "window", key)) for key in ("start", "end"))
        if any(isinstance(fields.get(item, "window", key), str) for key in ("start", "end")):
            fields.note("number-as-text", "`window` has numbers written as text.")
        channels.append(
            Channel(
                fields.text(item, "label") or None,
                (red, green, blue, 255) if colour or grey else None,
                (start, end) if start is not None and end is not None and start < end else None,
                fields.get(item, "active") is not False,
                str(fields.get(item, "inverted")).casefold() in ("true", "1"),
            )
        )
    if len(listed) != count or not all(channel.colour and channel.window for channel in channels):
        fields.note("incomplete-omero", "`omero` lacks a colour or window for some channels; defaults fill in.")
    return (*channels, *[Channel()] * (count - len(channels)))


def has_label_metadata(attributes: Attributes, fields: Fields) -> bool:
    return fields.ome(attributes, "image-label") is not None or "mibMaterials" in attributes


def colour_of(values: object, full: int) -> Colour | None:
    numbers = [number for value in as_list(values) if (number := optional_number(value)) is not None]
    if len(numbers) not in (3, 4) or len(numbers) != len(as_list(values)):
        return None
    red, green, blue, alpha = (round(min(max(number / full, 0), 1) * 255) for number in (*numbers, full)[:4])
    return red, green, blue, alpha


def parse_legend(attributes: Attributes, fields: Fields) -> Legend:
    materials = fields.get(attributes, "mibMaterials")
    names = {n: str(name) for n, name in enumerate(as_list(fields.get(materials, "materialNames")), 1)}
    rows = as_list(fields.get(materials, "materialColors"))
    # MATLAB writes a single colour as a flat list, and may transpose the table.
    if rows and not isinstance(rows[0], list):
        rows = [rows]
    elif len(rows) == 3 and len(rows[0]) != 3:
        rows = [list(row) for row in zip(*map(as_list, rows), strict=False)]
    colours = {n: colour for n, row in enumerate(rows, 1) if (colour := colour_of(row, 1))}
    if names or colours:
        return Legend(names, colours)

    block = fields.ome(attributes, "image-label") or fields.get(attributes, OWN_KEY, "image-label")
    for item in fields.objects(fields.get(block, "colors")):
        value, colour = (
            optional_integer(fields.get(item, "label-value")),
            colour_of(fields.get(item, "rgba"), 255),
        )
        if value is not None and colour:
            colours[value] = colour
        else:
            fields.note("incomplete-label-colours", "Some label colours lack a `label-value` or a valid `rgba`.")
    for item in fields.objects(fields.get(block, "properties")):
        keys = ("name", "label-name", "class", "class_name", "label", "description")
        name = next((text for key in keys if (text := Fields().text(item, key))), None)
        if name and (value := optional_integer(fields.get(item, "label-value"))) is not None:
            names[value] = name
    ours = fields.get(attributes, OWN_KEY)
    return Legend(names, colours, optional_integer(fields.get(ours, "unknown")), fields.text(ours, "class_name"))
