"""Reading the state of a Neuroglancer link: its layers, and where the camera looks."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from napari_ome_regions.errors import MetadataError
from napari_ome_regions.formats.fields import (
    OWN_KEY,
    Attributes,
    Fields,
    as_list,
    optional_integer,
    optional_number,
    parse_document,
)
from napari_ome_regions.formats.neuroglancer.annotations import holds_points, parse_places
from napari_ome_regions.formats.neuroglancer.transforms import (
    Dimension,
    LinkTransform,
    parse_dimensions,
    parse_layer_transform,
    parse_transform,
)
from napari_ome_regions.formats.neuroglancer.urls import layer_address, names_precomputed
from napari_ome_regions.formats.places import Place, Plane
from napari_ome_regions.geometry.region import SPACE

_STRING_OR_COMMA = re.compile(r"""'((?:[^'\\]|\\.)*+)'?|"(?:[^"\\]|\\.)*+"?|[_&]""", re.DOTALL)
_ESCAPE_OR_QUOTE = re.compile(r'\\.|"', re.DOTALL)
_REQUOTED = {"\\'": "'", '"': '\\"'}
_CONTRAST_CONTROL = re.compile(r"#uicontrol[ \t]+invlerp[ \t]+(\w+)(.*)")
_RANGE = re.compile(r"\brange\s*=\s*\[([^\[\]]*)\]")
_MOST_SOURCES = 16
_PANELS = {"xy": (1, 0), "xz": (2, 0), "yz": (1, 2)}
"""Which of the three displayed dimensions run down and across a panel, before the view is turned."""


@dataclass(frozen=True)
class LinkLayer:
    name: str
    source: str
    is_labels: bool = False
    visible: bool = True
    transform: LinkTransform | None = None
    contrast: tuple[float, float] | None = None
    local_position: Mapping[str, float] = field(default_factory=dict)
    """Along the dimensions that each layer has to itself, such as the channel `c'`."""
    is_precomputed: bool = False
    others: tuple[tuple[str, LinkTransform | None], ...] = ()
    """The further sources of a precomputed layer. Only their files tell voxels from meshes or names."""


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
    plane: Plane = ("y", "x")
    is_oblique: bool = False
    """Whether `plane` is only the nearest to the one that the link shows."""
    has_units: bool = True
    """False where the lengths are in pixels."""
    version: int | None = None
    """That of our mark, where Copy link wrote it. Our first release wrote no mark, and counts as 0."""
    places: tuple[Place, ...] = ()
    """Its point annotations."""

    @property
    def is_ours(self) -> bool:
        """Whether all its numbers are in our own coordinates."""
        return self.version is not None


def parse_inline_state(text: str) -> LinkState:
    """From JSON, or from its URL-safe form, which has single quotes, and `_` or `&` for commas."""
    as_json = _STRING_OR_COMMA.sub(_as_json, text)
    try:
        return parse_state(parse_document(as_json.encode(errors="replace"), "The Neuroglancer link"))
    except MetadataError as error:
        raise MetadataError(f"{error} Copy the whole link again.") from None


def _as_json(match: re.Match[str]) -> str:
    if match[1] is not None:
        return '"' + _ESCAPE_OR_QUOTE.sub(lambda part: _REQUOTED.get(part[0], part[0]), match[1]) + '"'
    return match[0] if match[0].startswith('"') else ","


def parse_state(state: Attributes) -> LinkState:
    fields = Fields()
    listed = fields.get(state, OWN_KEY, "layers") or state.get("layers")
    if isinstance(listed, dict):
        listed = [{**layer, "name": name} for name, layer in listed.items() if isinstance(layer, dict)]
    listed = fields.objects(listed)
    layers, skipped = [], []
    places: list[Place] = []
    dimensions = _dimensions(state.get("dimensions"))
    for layer in listed:
        name = fields.text(layer, "name") or "unnamed"
        try:
            if holds_points(layer):
                places += parse_places(layer, dimensions, fields.get(state, OWN_KEY, "places"))
                if others := sum(item.get("type") != "point" for item in fields.objects(layer["annotations"])):
                    skipped.append(f"{name} ({others} of its annotations, which are not points)")
            else:
                layers.append(_parse_layer(name, layer))
        except MetadataError as reason:
            skipped.append(f"{name} ({reason})")
    space = [dimension for dimension in dimensions if dimension.name in SPACE]
    steps = _position(dimensions, state.get("position"))
    names = [dimension.name for dimension in dimensions]
    displayed = [name for name in as_list(state.get("displayDimensions")) if name in names][:3] or names[:3]
    # Neuroglancer counts the zoom in its smallest displayed voxel size.
    smallest = min((dimension.size for dimension in space if dimension.name in displayed), default=None)
    zoom = optional_number(state.get("crossSectionScale", 1))
    plane, is_oblique = _plane(state, displayed or ["x", "y", "z"])
    return LinkState(
        tuple(layers),
        {dimension.name: steps[dimension.name] * dimension.size for dimension in space if dimension.name in steps},
        smallest * zoom if smallest and zoom and 0 < zoom < 1e15 else None,
        tuple(skipped),
        plane,
        is_oblique,
        has_units=all(dimension.is_length for dimension in space),
        version=_version(state, listed),
        places=tuple(places),
    )


def _version(state: Attributes, layers: Sequence[Attributes]) -> int | None:
    if OWN_KEY in state:
        return optional_integer(Fields().get(state, OWN_KEY, "version"))
    # No other writer than our first release gives each layer exactly these keys.
    keys = ["type", "source", "name", "visible"]
    return 0 if all(list(layer) == keys and isinstance(layer["source"], str) for layer in layers) else None


def _dimensions(value: object) -> tuple[Dimension, ...]:
    try:
        return parse_dimensions(value)
    except MetadataError:  # the layers are still worth opening
        return ()


def _position(dimensions: Sequence[Dimension], value: object) -> dict[str, float]:
    pairs = zip(dimensions, map(optional_number, as_list(value)), strict=False)
    return {dimension.name: at for dimension, at in pairs if at is not None and abs(at) < 1e15}


def _parse_layer(name: str, layer: Attributes) -> LinkLayer:
    listed = [item if isinstance(item, dict) else {"url": item} for item in as_list(layer.get("source"))]
    # Beside a zarr or N5 source, a precomputed one is its meshes.
    listed = sorted(
        (item for item in listed if isinstance(item.get("url"), str)), key=lambda item: names_precomputed(item["url"])
    )
    found = (item for item in listed if layer_address(item["url"]))
    if (source := next(found, None)) is None or layer.get("type") in ("annotation", "mesh"):
        raise MetadataError("not a zarr, N5 or precomputed volume")
    address, transform = _address_and_transform(source, layer)
    others = []
    if is_precomputed := names_precomputed(source["url"]):
        with contextlib.suppress(MetadataError):
            for item in itertools.islice(found, _MOST_SOURCES):
                others.append(_address_and_transform(item, layer))
    return LinkLayer(
        name,
        address,
        is_labels=layer.get("type") == "segmentation",
        visible=layer.get("visible") is not False and not layer.get("archived"),
        transform=transform,
        contrast=_contrast(layer),
        local_position=_position(_dimensions(layer.get("localDimensions")), layer.get("localPosition")),
        is_precomputed=is_precomputed,
        others=tuple(others),
    )


def _address_and_transform(source: Attributes, layer: Attributes) -> tuple[str, LinkTransform | None]:
    transform = None
    if source.get("transform") is not None:
        transform = parse_transform(source["transform"])
    elif layer.get("transform") is not None and isinstance(layer["source"], str):
        transform = parse_layer_transform(layer["transform"])
    return layer_address(source["url"]) or "", transform


def _contrast(layer: Attributes) -> tuple[float, float] | None:
    """The range of the shader's first `invlerp` control: as the user set it, or else as the shader declares it."""
    control = _CONTRAST_CONTROL.search(str(layer.get("shader", "")))
    name, settings = control.groups() if control else ("normalized", "")
    declared = _RANGE.search(settings)
    chosen = Fields().get(layer, "shaderControls", name, "range") or (declared and declared[1].split(","))
    limits = [limit for item in as_list(chosen) if (limit := optional_number(item)) is not None]
    return (min(limits), max(limits)) if len(set(limits)) == len(limits) == 2 else None


def _plane(state: Attributes, displayed: Sequence[str]) -> tuple[Plane, bool]:
    """The nearest plane along the axes to that of the first panel, and whether that is oblique."""
    layout = state.get("layout")
    panel = _PANELS.get(str(layout.get("type") if isinstance(layout, dict) else layout).removesuffix("-3d"))
    quaternion = [optional_number(item) or 0.0 for item in as_list(state.get("crossSectionOrientation"))]
    length = math.hypot(*quaternion)
    if len(quaternion) != 4 or not 1e-9 < length < 1e9:
        if panel is None:  # all three planes are shown
            return ("y", "x"), False
        quaternion, length = [0.0, 0.0, 0.0, 1.0], 1.0
    x, y, z, w = (item / length for item in quaternion)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    down, across = np.abs(np.eye(3) + 2 * w * cross + 2 * cross @ cross).T[list(panel or _PANELS["xy"])]
    is_oblique = bool(min(down.max(), across.max()) < 0.9999)
    down[across.argmax()] = -1
    names = [*displayed, "", ""]
    plane = names[down.argmax()], names[across.argmax()]
    return (plane, is_oblique) if set(plane) <= set(SPACE) and plane[0] != plane[1] else (("y", "x"), False)
