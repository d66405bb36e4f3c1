"""OME-XML: which page of which file each plane of an image is, and where the image lies."""

from __future__ import annotations

import math
from dataclasses import dataclass
from xml.etree import ElementTree

from napari_ome_regions.formats.calibration import Calibration, micrometres
from napari_ome_regions.formats.fields import optional_integer, optional_number
from napari_ome_regions.formats.tiff.descriptions import Counts
from napari_ome_regions.formats.tiff.pages import MAX_PLANES
from napari_ome_regions.formats.xml import parse_xml
from napari_ome_regions.geometry.units import time_unit

Where = tuple[str | None, int]
"""The name of a file, or None for the one that holds the XML, and the number of a page in it."""


@dataclass(frozen=True)
class OmeImage:
    name: str
    description: str
    counts: Counts
    planes: list[Where | None]
    calibration: Calibration
    channels: list[str | None]


def parse_ome(text: str | bytes, place: str) -> ElementTree.Element:
    root = parse_xml(text.encode() if isinstance(text, str) else text, place)
    for element in root.iter():  # some writers give each tag a prefix
        element.tag = element.tag.rpartition(":")[2]
    return root


def metadata_file(root: ElementTree.Element) -> str | None:
    """The file that has the XML, where this one has only pixels."""
    pointer = root.find("BinaryOnly")
    return None if pointer is None else pointer.get("MetadataFile")


def parse_images(root: ElementTree.Element, own_uuid: str | None, pages: int) -> list[OmeImage]:
    """`own_uuid` and `pages` are those of the file that was opened, which may have been renamed since."""
    images: list[OmeImage] = []
    room = MAX_PLANES
    for image in root.iterfind("Image"):
        if (pixels := image.find("Pixels")) is not None and pixels.find("TiffData") is not None:
            counts = _counts(pixels)
            if (room := room - math.prod(length for _, length in counts)) < 0:
                raise ValueError(f"its OME-XML declares more than {MAX_PLANES} planes")
            channels = [channel.get("Name") for channel in pixels.iterfind("Channel")]
            name, description = image.get("Name", ""), image.findtext("Description", "")
            planes = _planes(pixels, counts, own_uuid, pages)
            images.append(OmeImage(name, description, counts, planes, _calibration(pixels), channels))
    return images


def _whole(element: ElementTree.Element, key: str, default: int, least: int = 0) -> int:
    number = optional_integer(element.get(key, default))
    if number is None or number < least:
        raise ValueError(f"its OME-XML has an impossible {key}")
    return number


def _counts(pixels: ElementTree.Element) -> Counts:
    order = pixels.get("DimensionOrder", "XYZCT")[:1:-1]
    if sorted(order) != list("CTZ"):
        raise ValueError("its OME-XML has an impossible DimensionOrder")
    lengths = {axis: _whole(pixels, f"Size{axis}", 1, least=1) for axis in order}
    if (channel := pixels.find("Channel")) is not None:  # the colours of one page count as channels
        lengths["C"] = max(1, lengths["C"] // _whole(channel, "SamplesPerPixel", 1, least=1))
    return [(axis.lower(), length) for axis, length in lengths.items()]


def _planes(pixels: ElementTree.Element, counts: Counts, own_uuid: str | None, pages: int) -> list[Where | None]:
    planes: list[Where | None] = [None] * math.prod(length for _, length in counts)
    listed = 0
    for data in pixels.iterfind("TiffData"):
        first = 0
        for axis, length in counts:
            if (at := _whole(data, f"First{axis.upper()}", 0)) >= length:
                raise ValueError(f"its OME-XML places a page at {axis} = {at}, outside the image")
            first = first * length + at
        link = data.find("UUID")
        file = None if link is None or (link.text or "").strip() == own_uuid else link.get("FileName")
        default = 1 if "IFD" in data.attrib or file else pages
        count = min(_whole(data, "PlaneCount", _whole(data, "NumPlanes", default)), len(planes) - first)
        if (listed := listed + count) > 2 * len(planes):
            raise ValueError("its OME-XML lists the same planes again and again")
        page = _whole(data, "IFD", 0)
        planes[first : first + count] = [(file, page + n) for n in range(count)]
    return planes


def _calibration(pixels: ElementTree.Element) -> Calibration:
    at_start = (p for p in pixels.iterfind("Plane") if all(p.get(f"The{axis}", "0") == "0" for axis in "ZCT"))
    plane = next((item.attrib for item in at_start), {})
    sizes, origin = {"t": optional_number(pixels.get("TimeIncrement"))}, {}
    for axis in "zyx":
        size, at = f"PhysicalSize{axis.upper()}", f"Position{axis.upper()}"
        sizes[axis] = micrometres(pixels.get(size), pixels.get(f"{size}Unit", "µm"))
        origin[axis] = micrometres(plane.get(at), plane.get(f"{at}Unit", ""))
    return Calibration.of(sizes, origin, time_unit(pixels.get("TimeIncrementUnit", "s")))
