"""Groups that name their own children: `labels`, plates, wells, series, scenes and consolidated metadata."""

from __future__ import annotations

from dataclasses import dataclass

from napari_ome_regions.formats.fields import Attributes, Fields, as_list, optional_integer
from napari_ome_regions.formats.multiscales import multiscales_of


@dataclass(frozen=True)
class Well:
    path: str
    row: int
    column: int


def _paths(items: object) -> list[str]:
    paths = (item if isinstance(item, str) else Fields().text(item, "path") for item in as_list(items))
    return list(dict.fromkeys(path for path in paths if path))


def listed_labels(attributes: Attributes) -> list[str]:
    value = Fields().ome(attributes, "labels")
    return _paths(value) if isinstance(value, list) else []


def listed_fields(attributes: Attributes) -> list[str]:
    """The fields of view of a well."""
    return _paths(Fields().ome(attributes, "well", "images"))


def listed_series(attributes: Attributes) -> list[str]:
    return _paths(Fields().ome(attributes, "series"))


PAINTERA_INDEXES = "unique-labels", "label-to-block-mapping", "fragment-segment-assignment"
"""What Paintera keeps beside the `data` of a group with `painteraData`. They are arrays, but no images."""


def is_paintera_labels(group: Attributes, finest: Attributes) -> bool:
    """Without `painteraData`, the format requires `maxId` of labels."""
    if kind := Fields().text(group, "painteraData", "type"):
        return kind.strip().casefold() == "label"
    return bool(finest.get("isLabelMultiset")) or "maxId" in group or "maxId" in finest


def is_image(attributes: Attributes) -> bool:
    return bool(multiscales_of(attributes, Fields()))


def is_series(attributes: Attributes) -> bool:
    return Fields().ome(attributes, "bioformats2raw.layout") is not None


def is_table(attributes: Attributes) -> bool:
    """AnnData tables and SpatialData's points and shapes hold arrays, but no images."""
    return "encoding-type" in attributes


def scene_of(attributes: Attributes) -> Attributes | None:
    """Drafts of 0.6 put a scene's fields directly in `ome`."""
    fields = Fields()
    scene = fields.ome(attributes, "scene") or fields.get(attributes, "ome")
    return scene if isinstance(scene, dict) and fields.get(scene, "coordinateTransformations") else None


def scene_members(attributes: Attributes) -> list[str]:
    fields = Fields()
    steps = fields.objects(fields.get(scene_of(attributes), "coordinateTransformations"))
    ends = (fields.get(step, end) for step in steps for end in ("input", "output"))
    return _paths([end for end in ends if isinstance(end, dict)])


def wells_of(attributes: Attributes) -> list[Well]:
    """A well's path (row/column) says where it lies; the indexes, which some writers swap, only fill in."""
    fields = Fields()
    plate = fields.ome(attributes, "plate")
    rows, columns = (
        {fields.text(item, "name"): n for n, item in enumerate(as_list(fields.get(plate, key)))}
        for key in ("rows", "columns")
    )
    wells = {}
    for item in fields.objects(fields.get(plate, "wells")):
        path = fields.text(item, "path") or ""
        first, _, second = path.partition("/")
        row = rows.get(first, optional_integer(fields.get(item, "rowIndex")))
        column = columns.get(second, optional_integer(fields.get(item, "columnIndex")))
        if path and row is not None and column is not None and 0 <= row < 1000 and 0 <= column < 1000:
            wells[row, column] = Well(path, row, column)
    return list(wells.values())


def consolidated_paths(document: Attributes) -> list[str]:
    """The groups and arrays that a `.zmetadata` or a root `zarr.json` knows of."""
    fields = Fields()
    if isinstance(nodes := fields.get(document, "consolidated_metadata", "metadata"), dict):
        return list(nodes)
    keys = document.get("metadata")
    return [key.rpartition("/")[0] for key in keys] if isinstance(keys, dict) else []
