"""The axes and calibration that ImageJ, tifffile and microscopes put into a TIFF's first page."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from napari_ome_regions.formats.calibration import Calibration, micrometres
from napari_ome_regions.formats.fields import Fields, as_list, optional_integer, optional_number
from napari_ome_regions.geometry.units import time_unit

Counts = list[tuple[str, int]]
"""The axes along which pages follow each other, slowest first, with their lengths. `?` is one without a name."""
Pixel = tuple[float | None, float | None]
"""The height and width of a pixel by the resolution tags, in their unit."""

_PRINTERS_DPI = (72, 96, 150, 300, 600)


def imagej_properties(description: str) -> dict[str, str]:
    """ImageJ writes Java properties, with all but ASCII escaped. Empty for any other description."""
    if not description.startswith(("ImageJ=", "SCIFIO=")):
        return {}
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), description)
    lines = (line.partition("=") for line in text.splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}


def imagej_counts(properties: Mapping[str, str]) -> Counts:
    """Like ImageJ, it takes a plain stack where the hyperstack's lengths do not give the number of images."""
    keys = {"t": "frames", "z": "slices", "c": "channels"}
    lengths = {axis: max(1, optional_integer(properties.get(key)) or 1) for axis, key in keys.items()}
    images = optional_integer(properties.get("images")) or 1
    if images > math.prod(lengths.values()):
        return [("z", images)]
    order = properties.get("order", "").lower()
    return [(axis, lengths[axis]) for axis in (order[::-1] if sorted(order) == list("ctz") else "tzc")]


def imagej_calibration(properties: Mapping[str, str], pixel: Pixel, is_stack: bool, fields: Fields) -> Calibration:
    """A position is (index - origin) × size. Inches are what ImageJ keeps of a printer's resolution."""
    units = {axis: properties.get(f"{axis}unit") or properties.get("unit", "") for axis in "zyx"}
    stated = {"z": properties.get("spacing", 1 if is_stack else None), "y": pixel[0], "x": pixel[1]}
    sizes = {axis: micrometres(stated[axis], unit) for axis, unit in units.items() if unit != "inch"}
    if sizes.get("z") and "spacing" not in properties:
        fields.note("imagej-spacing", f"ImageJ leaves out a `spacing` of 1, so sections are 1 {units['z']} apart.")
    origin = {
        axis: -(optional_number(properties.get(f"{axis}origin")) or 0) * abs(size or 0) for axis, size in sizes.items()
    }
    sizes["t"] = optional_number(properties.get("finterval"))
    return Calibration.of(sizes, origin, time_unit(properties.get("tunit", "sec")))


def is_imagej_signed(properties: Mapping[str, str]) -> bool:
    """ImageJ has no signed 16 bits. It stores value + 32768, with a straight line that takes that off again."""
    return [optional_number(properties.get(key)) for key in ("cf", "c0", "c1")] == [0, -32768, 1]


def shaped_counts(description: str, page_size: int) -> Counts:
    """From the shape that tifffile notes, whose last axes are those of a page with `page_size` values."""
    try:
        document = json.loads(description)
    except (ValueError, RecursionError):
        return []
    shape = [optional_integer(item) or 0 for item in as_list(Fields().get(document, "shape"))[:32]]
    axes = Fields().text(document, "axes") or ""
    for cut in range(len(shape)):
        if min(shape) > 0 and math.prod(shape[cut:]) == page_size:
            return list(zip(axes.lower() if len(axes) == len(shape) else "?" * cut, shape[:cut], strict=False))
    return []


def named_axes(counts: Counts, taken: str) -> Counts:
    """Those longer than 1. The last one without a name of ours is z, unless that is `taken`; then come c and t."""
    counts = [(axis, length) for axis, length in counts if length > 1]
    names = [axis if axis in "tcz" and axis not in taken else "" for axis, _ in counts]
    for at in reversed(range(len(names))):
        names[at] = names[at] or next((axis for axis in "zct" if axis not in names and axis not in taken), "")
    if "" in names or len(set(names)) < len(names):
        raise ValueError(f"its axes {''.join(axis for axis, _ in counts)}{taken} do not map onto t, c, z, y, x")
    return [(name, length) for name, (_, length) in zip(names, counts, strict=True)]


def plain_calibration(pixel: Pixel, resolution_unit: int) -> Calibration:
    """Inches are a printer's, and so are its usual resolutions when they are given per centimetre."""
    unit = {3: "cm", 4: "mm", 5: "um"}.get(resolution_unit, "")
    height, width = (micrometres(size, unit) for size in pixel)
    if not width or any(math.isclose(25400 / width, dpi, rel_tol=0.015) for dpi in _PRINTERS_DPI):
        return Calibration()
    return Calibration.of({"y": height, "x": width}, {})


def fei_calibration(header: Any) -> Calibration:
    """FEI's and Thermo Fisher's SEMs give metres."""
    sizes = {"y": "PixelHeight", "x": "PixelWidth"}
    for section in ("Scan", "EScan", "IScan"):
        found = {axis: micrometres(Fields().get(header, section, key), "m") for axis, key in sizes.items()}
        if found["x"]:
            return Calibration.of({"y": found["y"] or found["x"], "x": found["x"]}, {})
    return Calibration()


def zeiss_calibration(header: Any, width: int) -> Calibration:
    """SmartSEM's entries are (title, number, unit). `ap_pixel_size` is for a picture that is 1024 wide."""
    for key, factor in (("ap_image_pixel_size", 1.0), ("ap_width", 1 / width), ("ap_pixel_size", 1024 / width)):
        entry = Fields().get(header, key)
        if isinstance(entry, tuple) and len(entry) == 3 and (size := micrometres(entry[1], entry[2])):
            return Calibration.of(dict.fromkeys("yx", size * factor), {})
    return Calibration()


def atlas_calibration(text: str) -> Calibration:
    """Zeiss Atlas (Fibics) gives the steps from one pixel to the next, in µm along the stage's axes."""

    def step(name: str) -> float:
        parts = (re.search(rf"<{name}{axis}>([^<]{{1,40}})<", text) for axis in "xy")
        return math.hypot(*(optional_number(part[1]) or 0 for part in parts if part))

    return Calibration.of({"y": step("V") or step("U"), "x": step("U")}, {})
