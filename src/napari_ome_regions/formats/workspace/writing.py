"""From the record of a workspace to bytes that a person can read."""

from __future__ import annotations

import json
from typing import Any

from napari_ome_regions.formats.places import Place, View
from napari_ome_regions.formats.workspace.records import FORMAT, VERSION, Workspace

_LINE = 120


def workspace_bytes(workspace: Workspace) -> bytes:
    optional = {
        "left_out": workspace.left_out,
        "view": workspace.view and view_fields(workspace.view),
        "side_planes": workspace.shows_side_planes,
        "region": workspace.region and workspace.region.spans,
        "region_box": workspace.shows_box,
        "places": [_place_fields(place) for place in workspace.places],
    }
    document = {"format": FORMAT, "version": VERSION, "layers": workspace.layers, **_given(optional)}
    # A name that is not valid Unicode becomes the JSON escape that stands for it.
    return f"{_laid_out(as_written(document))}\n".encode(errors="backslashreplace")


def view_fields(view: View) -> dict[str, Any]:
    down, across = view.plane
    fields = {
        "position": dict(view.position),
        "pixel_size": view.pixel_size,
        "plane": across + down,
        "crosshair": view.crosshair and dict(view.crosshair),
        "other_axes": view.other_axes,
        "angles": view.angles,
        "perspective": view.perspective,
    }
    return _given(fields)


def _place_fields(place: Place) -> dict[str, Any]:
    return {"name": place.name, **_given({"note": place.note}), **view_fields(place.view)}


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def as_written(value: Any) -> Any:
    """With lists for tuples, and 6.398 where the arithmetic gave 6.398000000000001."""
    return json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.13g}") + 0.0)


def _laid_out(value: Any, indent: str = "", label: str = "") -> str:
    """What fits on a line stays on one, as does a list of numbers. `json` has only all or nothing."""
    line = indent + label + json.dumps(value, ensure_ascii=False)
    inner = indent + "  "
    if len(line) >= _LINE and isinstance(value, dict):
        rows = [_laid_out(item, inner, f"{json.dumps(key, ensure_ascii=False)}: ") for key, item in value.items()]
        return f"{indent}{label}{{\n" + ",\n".join(rows) + f"\n{indent}}}"
    if len(line) >= _LINE and isinstance(value, list) and not all(isinstance(item, int | float) for item in value):
        return f"{indent}{label}[\n" + ",\n".join(_laid_out(item, inner) for item in value) + f"\n{indent}]"
    return line
