"""The "ImageJ" metadata style of Fiji's N5 and zarr export."""

from __future__ import annotations

from collections.abc import Sequence

from napari_ome_regions.formats.fields import Attributes, Fields, optional_integer, shown
from napari_ome_regions.formats.geometry import PyramidGeometry, Shape, StoredAxis, make_geometry

_COUNTS = {"t": "numFrames", "z": "numSlices", "c": "numChannels"}
_SIZES = {"t": "frameInterval", "z": "pixelDepth", "y": "pixelHeight", "x": "pixelWidth"}
_COLOR_RGB = 4


def is_imagej(attributes: Attributes) -> bool:
    return "pixelWidth" in attributes and "pixelHeight" in attributes


def imagej_geometry(attributes: Attributes, shapes: Sequence[Shape], fields: Fields) -> PyramidGeometry:
    """The origin is in pixels: position = (index - origin) * size. The unit of time is not stored."""
    names = _axis_names(attributes, shapes[0], fields)

    def number(key: str) -> float:
        return fields.number(attributes.get(key) or 0, key)

    scale = [number(_SIZES.get(name, "")) or 1.0 for name in names]
    first = [0.0 - number(f"{name}Origin") * size for name, size in zip(names, scale, strict=True)]
    unit = fields.text(attributes, "pixelUnit")
    if attributes.get("ImagePlusType") == _COLOR_RGB:
        fields.note("packed-colours", "Fiji packed each colour into one number. Export it as channels to see colours.")
    axes = [StoredAxis(name, unit=unit if name in "zyx" else None) for name in names]
    return make_geometry(axes, shapes, [(scale, first), *[None] * (len(shapes) - 1)], fields)


def _axis_names(attributes: Attributes, shape: Shape, fields: Fields) -> list[str]:
    """ImageJ's order is t, z, c, y, x, without the axes of length one."""
    counts = {name: optional_integer(attributes.get(key)) for name, key in _COUNTS.items()}
    names = [*(name for name, count in counts.items() if count and count > 1), "y", "x"]
    if len(names) == len(shape):
        return names
    if len(shape) in (2, 5):
        return list("tzcyx"[-len(shape) :])
    if len(shape) == 3 and not any(counts.values()):
        fields.note("implied-axes", "The axes are not named, and were taken as z, y, x.")
        return list("zyx")
    raise fields.error(
        "numSlices",
        f"and its like do not tell which axes of {shown(list(shape))} are time, z and channels. "
        "Set `numFrames`, `numSlices` and `numChannels`, or export it again as OME-NGFF.",
    )
