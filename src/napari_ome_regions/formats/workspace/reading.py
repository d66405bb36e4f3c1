"""From the bytes of a workspace to its record."""

from __future__ import annotations

import itertools

from napari_ome_regions.errors import MetadataError
from napari_ome_regions.formats.entries import Entry
from napari_ome_regions.formats.fields import Attributes, parse_document
from napari_ome_regions.formats.places import MAX_PLACES, Place, View
from napari_ome_regions.formats.workspace.records import FORMAT, MAX_BYTES, MAX_LAYERS, VERSION, Workspace
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.text import format_bytes

VIEW_KEYS = ("position", "pixel_size", "plane", "crosshair", "other_axes", "angles", "perspective")

_PLANES = [across + down for down, across in itertools.permutations(SPACE, 2)]
"""A plane is named as usual, by the axis that runs across and then the one that runs down."""


def parse_workspace(data: bytes, place: str) -> Workspace:
    """`data` need be no longer than a byte past MAX_BYTES."""
    document = workspace_document(data, place)
    try:
        return _parse(Entry(document, "", []))
    except MetadataError as error:
        raise MetadataError(f"{place}: {error}") from None


def workspace_document(data: bytes, place: str) -> Attributes:
    """Raises unless the file calls itself a workspace, of whatever version."""
    if len(data) > MAX_BYTES:
        raise MetadataError(f"{place} is over {format_bytes(MAX_BYTES)}, which no workspace is.")
    if not data.strip():
        raise MetadataError(f"{place} is empty.")
    document = parse_document(data, place)
    if str(document.get("format")).strip().lower() != FORMAT:
        raise MetadataError(f'{place} is not a workspace: it lacks "format": "{FORMAT}".')
    return document


def _parse(top: Entry) -> Workspace:
    if (version := top.integer("version", 1)) > VERSION:
        raise MetadataError(f"It has version {version}, and this release reads {VERSION}. Update napari-ome-regions.")
    top.expect("format", "version", "layers", "left_out", "view", "side_planes", "region", "region_box", "places")
    if "layers" not in top:
        raise top.error("layers", "a list")
    top.entry("view").expect(*VIEW_KEYS)
    return Workspace(
        layers=tuple(entry.values for entry in top.entries("layers", MAX_LAYERS)),
        view=parse_view(top.entry("view")) if "view" in top else None,
        region=top.region("region") if "region" in top else None,
        shows_box=top.flag("region_box"),
        shows_side_planes=top.flag("side_planes"),
        places=tuple(map(_parse_place, top.entries("places", MAX_PLACES))),
        left_out=tuple(map(str, top.items("left_out", 10 * MAX_LAYERS))),
        doubts=tuple(top.doubts),
    )


def parse_view(entry: Entry) -> View:
    across, down = tuple(entry.choice("plane", _PLANES, "xy"))
    return View(
        position=entry.point("position"),
        pixel_size=entry.number("pixel_size", 1e-9, 1e9) if "pixel_size" in entry else None,
        plane=(down, across),
        crosshair=entry.point("crosshair") if "crosshair" in entry else None,
        other_axes=entry.numbers("other_axes", range(33)) if "other_axes" in entry else (),
        angles=entry.numbers("angles", [3]) if "angles" in entry else None,
        perspective=entry.number("perspective", 0, 90) if "perspective" in entry else 0.0,
    )


def _parse_place(entry: Entry) -> Place:
    entry.expect("name", "note", *VIEW_KEYS)
    return Place(entry.text("name"), parse_view(entry), entry.text("note", ""))
