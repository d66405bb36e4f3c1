"""Links that are not plain addresses: OpenOrganelle's pages, Quilt's, and Neuroglancer's sources and states."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from napari_ome_regions.errors import MetadataError
from napari_ome_regions.formats.fields import Attributes, Fields, as_list, optional_number, parse_document
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.geometry.units import micrometres_per

OPENORGANELLE = "s3://janelia-cosem-datasets"
NEUROGLANCER = "https://neuroglancer-demo.appspot.com/"

_PAGE = re.compile(r"(?:https?://)?(?:www\.)?openorganelle\.(?:janelia\.org|org)/datasets/([^/?#]+).*", re.I)
_QUILT = re.compile(r"https?://open\.quilt(?:data\.com|\.bio)/b/([^/]+)/tree/([^?]*).*", re.I)
_DRIVER = re.compile(r"(?:zarr[23]?|n5)://(?=\w+://)", re.I)
_PIPE = re.compile(r"(?:\||%7C)(?:zarr[23]?|n5|zip|auto)(?::|$|(?=\|))", re.I)
_REMOTE = re.compile(r"(?:https?|s3|gs)://", re.I)
_STATE = re.compile(r"https?://[^#]*#(?:!|%21)(.*)", re.I | re.DOTALL)


@dataclass(frozen=True)
class LinkLayer:
    name: str
    source: str
    is_labels: bool = False
    visible: bool = True


@dataclass(frozen=True)
class LinkState:
    """A set of layers and where the camera looks."""

    layers: tuple[LinkLayer, ...] = ()
    position: Mapping[str, float] = field(default_factory=dict)
    """In µm, along z, y and x."""
    pixel_size: float | None = None
    """The µm that one screen pixel covers."""
    skipped: tuple[str, ...] = ()
    """Layers that cannot be opened, each with the reason."""
    plane: tuple[str, str] = ("y", "x")
    """The axes that run down and across the screen."""


def plain_address(text: str) -> str:
    """The storage address that a page or a Neuroglancer source stands for. Other text is returned as it is."""
    if match := _PAGE.fullmatch(text):
        return f"{OPENORGANELLE}/{unquote(match[1])}"
    if match := _QUILT.fullmatch(text):
        return f"s3://{match[1]}/{unquote(match[2])}"
    base, *inner = _PIPE.split(text[match.end() :] if (match := _DRIVER.match(text)) else text)
    if not any(inner):
        return base
    base, mark, query = base.partition("?")
    return "/".join([base.rstrip("/"), *filter(None, (part.strip("/") for part in inner))]) + mark + query


def state_in(text: str) -> str | None:
    """What follows `#!` in a Neuroglancer link: JSON, or the address of a JSON file."""
    match = _STATE.fullmatch(text)
    if not match:
        return None
    state = match[1].strip()
    return unquote(state) if state.lower().startswith(("{", "%7b")) or "://" not in state else state


def parse_inline_state(text: str) -> LinkState:
    try:
        return parse_state(parse_document(text.encode(errors="replace"), "The Neuroglancer link"))
    except MetadataError as error:
        raise MetadataError(f"{error} Copy the whole link again.") from None


def parse_state(state: Attributes) -> LinkState:
    fields = Fields()
    listed = state.get("layers")
    named = [{**v, "name": k} for k, v in listed.items() if isinstance(v, dict)] if isinstance(listed, dict) else listed
    layers, skipped = [], []
    for layer in fields.objects(named):
        name = fields.text(layer, "name") or "unnamed"
        sources = [source if isinstance(source, dict) else {"url": source} for source in as_list(layer.get("source"))]
        readable = [s for s in sources if isinstance(s.get("url"), str) and _is_readable(s["url"])]
        if not readable:
            skipped.append(f"{name} (not a zarr or N5 layer)")
        elif not _REMOTE.match(plain_address(readable[0]["url"])):
            skipped.append(f"{name} (a local file, or on a kind of server that is not supported)")
        elif _is_moved(fields.get(readable[0], "transform", "matrix")):
            skipped.append(f"{name} (the link moves it with a transform of its own)")
        else:
            visible = layer.get("visible") is not False and not layer.get("archived")
            layers.append(
                LinkLayer(name, plain_address(readable[0]["url"]), layer.get("type") == "segmentation", visible)
            )
    dimensions = state.get("dimensions")
    sizes = {name: _size(value) for name, value in dimensions.items()} if isinstance(dimensions, dict) else {}
    steps = dict(zip(sizes, map(optional_number, as_list(state.get("position"))), strict=False))
    position = {a: at * size for a in SPACE if (size := sizes.get(a)) and (at := steps.get(a)) is not None}
    # Neuroglancer counts the zoom in its smallest displayed voxel size.
    smallest = min((size for axis in SPACE if (size := sizes.get(axis))), default=None)
    zoom = optional_number(state.get("crossSectionScale", 1))
    return LinkState(
        tuple(layers), position, smallest * zoom if smallest and zoom and zoom > 0 else None, tuple(skipped)
    )


def _is_readable(url: str) -> bool:
    return bool(
        _DRIVER.match(url) or re.search(r"(?:\||%7C)(?:zarr|n5)", url, re.I) or re.match(r"(zarr[23]?|n5)://", url)
    )


def _is_moved(matrix: object) -> bool:
    return any(value != (i == j) for i, row in enumerate(as_list(matrix)) for j, value in enumerate(as_list(row)))


def _size(dimension: Any) -> float | None:
    size, unit = (*as_list(dimension), None, None)[:2]
    factor, number = micrometres_per(str(unit)), optional_number(size)
    return number * float(factor) if factor and number and 1e-15 < number < 1e15 else None


def neuroglancer_link(view: LinkState, voxel_size: Mapping[str, float]) -> str:
    """A link to `view`, whose sources are Neuroglancer's own (`zarr2://...`), in steps of `voxel_size` µm."""
    axes: Sequence[str] = [axis for axis in "xyz" if axis in voxel_size and axis in view.position]
    state: dict[str, Any] = {
        "dimensions": {axis: [float(f"{voxel_size[axis] * 1e-6:.12g}"), "m"] for axis in axes},
        "position": [round(view.position[axis] / voxel_size[axis], 4) for axis in axes],
        "layers": [
            {
                "type": "segmentation" if layer.is_labels else "image",
                "source": layer.source,
                "name": layer.name,
                "visible": layer.visible,
            }
            for layer in view.layers
        ],
        "layout": "xy",
    }
    if view.pixel_size and axes:
        state["crossSectionScale"] = view.pixel_size / min(voxel_size[axis] for axis in axes)
    return f"{NEUROGLANCER}#!{quote(json.dumps(state, separators=(',', ':')), safe=':/,')}"
