"""webKnossos's `datasource-properties.json`, which lies above the layers and knows more than their OME metadata."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from napari_ome_regions.formats.display import Channel, colour_of
from napari_ome_regions.formats.fields import Attributes, Fields, as_list, optional_number, shown
from napari_ome_regions.formats.geometry import PyramidGeometry, StoredAxis, make_geometry
from napari_ome_regions.formats.layout import ArrayLayout
from napari_ome_regions.formats.multiscales import MAX_LEVELS
from napari_ome_regions.formats.stated_transforms import affine_from_rows, note_unapplied, with_transform
from napari_ome_regions.formats.transforms import Transform, UnusableTransformError
from napari_ome_regions.geometry.grid import centre_from_edge

PROPERTIES = "datasource-properties.json"
MAPPING_FOLDERS = "agglomerates", "mappings"
MAG_NAME = re.compile(r"[1-9][0-9]*(-[1-9][0-9]*-[1-9][0-9]*)?")


@dataclass(frozen=True)
class Mag:
    """One level."""

    factors: Mapping[str, int]
    path: str | None
    """From the dataset's folder."""

    @property
    def names(self) -> tuple[str, str]:
        """What its folder may be called, the usual name first."""
        x, y, z = (self.factors[axis] for axis in "xyz")
        return str(x) if x == y == z else f"{x}-{y}-{z}", f"{x}-{y}-{z}"


@dataclass(frozen=True)
class Layer:
    is_labels: bool
    mags: tuple[Mag, ...]
    """From the finest."""
    voxel_size: Mapping[str, float]
    unit: str
    box: Mapping[str, range]
    """The voxels at mag 1 that hold data. Arrays begin at voxel 0, and are padded to whole shards."""
    axis_order: Mapping[str, int]
    channel: Channel | None
    transformations: Sequence[object]
    mappings: Sequence[str]
    """The names of tables that merge ids, of which the viewer may switch one on."""


def are_mags(names: Collection[str]) -> bool:
    return bool(names) and all(map(MAG_NAME.fullmatch, names))


def is_writer(multiscale: Attributes, paths: Collection[str]) -> bool:
    """Whether OME metadata has the marks of webKnossos, for a layer that was copied without the file above it."""
    names = [Fields().text(axis, "name") for axis in as_list(multiscale.get("axes"))]
    return are_mags(paths) and (names == list("cxyz") or any("-" in path for path in paths))


def _layers(document: Attributes) -> dict[str, Attributes]:
    fields = Fields()
    return {name: item for item in fields.objects(document.get("dataLayers")) if (name := fields.text(item, "name"))}


def layer_names(document: Attributes) -> list[str]:
    return list(_layers(document))


def parse_layer(document: Attributes, name: str, fields: Fields) -> Layer | None:
    if (layer := _layers(document).get(name)) is None:
        return None
    if (fields.text(layer, "dataFormat") or "").lower() == "wkw":
        raise fields.error(
            "dataFormat", f"of {shown(name)} is WKW, which is not supported. Have webKnossos copy it as zarr3."
        )
    scale = fields.get(document, "scale")
    size = fields.numbers(fields.get(scale, "factor") or scale, "scale")
    listed = fields.objects(fields.get(layer, "mags"))
    if len(size) != 3:
        raise fields.error("scale", f"must be three numbers, but is {shown(scale)}.")
    if not 0 < len(listed) <= MAX_LEVELS:
        raise fields.error("mags", f"of {shown(name)} must list 1 to {MAX_LEVELS} levels.")
    mags = [Mag(_xyz(fields.get(item, "mag"), "mag", 1, fields), fields.text(item, "path")) for item in listed]
    order = fields.get(listed[0], "axisOrder")
    indexes = dict(order) if isinstance(order, dict) else {}
    box = _box(layer, listed[0], fields)
    for axis in fields.objects(fields.get(layer, "additionalAxes")):
        axis_name = fields.text(axis, "name") or ""
        indexes[axis_name] = fields.get(axis, "index")
        if len(bounds := fields.whole_numbers(fields.get(axis, "bounds") or [], "bounds")) == 2:
            box[axis_name] = range(*bounds)
    return Layer(
        (fields.text(layer, "category") or "").strip().lower() == "segmentation",
        tuple(sorted(mags, key=lambda mag: sum(mag.factors.values()))),
        dict(zip("xyz", size, strict=True)),
        fields.text(scale, "unit") or "nanometer",
        box,
        dict(zip(indexes, fields.whole_numbers(list(indexes.values()), "axisOrder"), strict=True)),
        _channel(fields.get(layer, "defaultViewConfiguration"), fields),
        as_list(fields.get(layer, "coordinateTransformations")),
        _mappings(layer, fields),
    )


def _mappings(layer: Attributes, fields: Fields) -> list[str]:
    agglomerates = fields.objects(fields.get(layer, "attachments", "agglomerates"))
    names = [
        fields.text(layer, "defaultViewConfiguration", "mapping", "name"),
        *(fields.text(item, "name") for item in agglomerates),
        *as_list(fields.get(layer, "mappings")),
    ]
    return list(dict.fromkeys(name for name in names if name and isinstance(name, str)))


def _xyz(value: object, field: str, least: int, fields: Fields) -> dict[str, int]:
    numbers = fields.whole_numbers([value] * 3 if isinstance(value, int) else value, field, least)
    if len(numbers) != 3:
        raise fields.error(field, f"must be three numbers, but is {shown(value)}.")
    return dict(zip("xyz", numbers, strict=True))


def _box(layer: Attributes, mag: Attributes, fields: Fields) -> dict[str, range]:
    stated = fields.get(layer, "boundingBox")
    starts = _xyz(fields.get(stated, "topLeft"), "topLeft", -(2**31), fields)
    sizes = _xyz([fields.get(stated, key) for key in ("width", "height", "depth")], "boundingBox", 0, fields)
    if (channel := fields.get(mag, "channelIndex")) is not None:
        numbers = [channel, fields.get(layer, "numChannels") or 1]
        starts["c"], sizes["c"] = fields.whole_numbers(numbers, "channelIndex")
    return {axis: range(start, start + sizes[axis]) for axis, start in starts.items()}


def _channel(view: object, fields: Fields) -> Channel | None:
    limits = [optional_number(value) for value in as_list(fields.get(view, "intensityRange"))]
    low, high = limits if len(limits) == 2 else (None, None)
    channel = Channel(
        colour=colour_of(fields.get(view, "color"), 255),
        window=(low, high) if low is not None and high is not None and low < high else None,
        inverted=fields.get(view, "isInverted") is True,
    )
    return None if channel == Channel() else channel


def layer_axes(layer: Layer, layout: ArrayLayout, fields: Fields) -> list[str]:
    """By `axisOrder`, or else `dimension_names`. Without either, the format has c, x, y, z."""
    ndim = len(layout.shape)
    by_index = {index: name for name, index in layer.axis_order.items()}
    names = [by_index.get(index, "") for index in range(ndim)]
    if names.count("") == 1 and "c" not in names:
        names[names.index("")] = "c"
    if layout.flavour == "n5":
        names.reverse()
    options = [names, list(layout.dimension_names or ())]
    if not layer.axis_order and layout.flavour != "n5":
        options.append(list("cxyz"[-ndim:]))
    for option in options:
        if len(option) == ndim and all(option) and {"x", "y"} <= set(option):
            return option
    raise fields.error("axisOrder", f"does not tell what the {ndim} axes of the arrays are. Name each of them there.")


def layer_geometry(
    layer: Layer, mags: Sequence[Mag], layouts: Sequence[ArrayLayout], fields: Fields
) -> PyramidGeometry:
    """Of the whole arrays. A mag is made from blocks of voxels, so all share the outer edge of mag 1."""
    names = layer_axes(layer, layouts[0], fields)
    base = [layer.voxel_size.get(name, 1.0) for name in names]
    placements = []
    for mag in mags:
        scale = [size * mag.factors.get(name, 1) for size, name in zip(base, names, strict=True)]
        placements.append((scale, [centre_from_edge(-size / 2, own) for size, own in zip(base, scale, strict=True)]))
    axes = [StoredAxis(name, unit=layer.unit if name in layer.voxel_size else None) for name in names]
    geometry = make_geometry(axes, [layout.shape for layout in layouts], placements, fields)
    try:
        return with_transform(geometry, _affine(layer, fields)) if layer.transformations else geometry
    except UnusableTransformError as reason:
        note_unapplied("coordinateTransformations", reason, fields)
        return geometry


def _affine(layer: Layer, fields: Fields) -> Transform:
    """In the layer's unit. Its transformations are applied in turn, and count in voxels from the first one's corner."""
    sizes = [layer.voxel_size[axis] or 1.0 for axis in "xyz"]
    to_world, affine = np.diag([*sizes, 1.0]), np.eye(4)
    to_world[:3, 3] = [centre_from_edge(0, -size) for size in sizes]
    with np.errstate(all="ignore"):
        for step in layer.transformations:
            if (kind := fields.text(step, "type")) != "affine":
                raise UnusableTransformError(f"has a step of the type {shown(kind)}")
            affine = affine_from_rows(fields.get(step, "matrix")) @ affine
        return np.asarray(to_world @ affine @ np.linalg.inv(to_world))


def data_ranges(layer: Layer, mag: Mag, layout: ArrayLayout, fields: Fields) -> list[range]:
    """The voxels of a mag's array that the bounding box touches. A range is empty where it misses them."""
    ranges = []
    for name, length in zip(layer_axes(layer, layout, fields), layout.shape, strict=True):
        factor = mag.factors.get(name, 1)
        span = layer.box.get(name, range(length * factor))
        ranges.append(range(max(0, span.start // factor), min(length, -(-span.stop // factor))))
    return ranges
