"""Places as the point annotations of a link, and back."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from napari_ome_regions.errors import MetadataError
from napari_ome_regions.formats.entries import Entry
from napari_ome_regions.formats.fields import Attributes, Fields, as_list, optional_number
from napari_ome_regions.formats.neuroglancer.transforms import Dimension, parse_transform
from napari_ome_regions.formats.places import MAX_PLACES, Place, View
from napari_ome_regions.formats.workspace.reading import parse_view
from napari_ome_regions.formats.workspace.writing import view_fields
from napari_ome_regions.geometry.region import SPACE

_SOURCE = "local://annotations"


def annotation_layer(
    places: Sequence[Place], steps: Mapping[str, float], dimensions: Attributes, here: Mapping[str, float]
) -> dict[str, Any]:
    """`steps` has the µm of each of `dimensions`. A place that lacks an axis lies `here` along it."""
    annotations = [
        {
            "type": "point",
            "id": str(number),
            "point": [round(place.view.point.get(axis, here[axis]) / step, 4) for axis, step in steps.items()],
            "description": "\n".join(filter(None, (place.name, place.note))),
        }
        for number, place in enumerate(places, 1)
    ]
    source = {"url": _SOURCE, "transform": {"outputDimensions": dimensions}}
    return {
        "type": "annotation",
        "source": source,
        "name": "places",
        "annotationColor": "#ff5a00",
        "annotations": annotations,
    }


def place_views(places: Sequence[Place]) -> dict[str, Any]:
    """By the id of each annotation, what that has no field for: the zoom, the plane and so on."""
    return {str(number): view_fields(place.view) for number, place in enumerate(places, 1)}


def holds_points(layer: Attributes) -> bool:
    points = (item for item in Fields().objects(layer.get("annotations")) if item.get("type") == "point")
    return layer.get("type") == "annotation" and any(points)


def parse_places(layer: Attributes, dimensions: Sequence[Dimension], views: object) -> list[Place]:
    """`dimensions` are the link's own, and `views` what `place_views` gave if we wrote it."""
    source = next(iter(as_list(layer.get("source"))), None)
    if isinstance(source, dict) and source.get("transform") is not None:
        transform = parse_transform(source["transform"])
        if transform.matrix:
            raise MetadataError("its annotations are moved by a matrix")
        # The points count in steps of the dimensions that the layer had when it was made.
        inputs = transform.inputs or transform.outputs
        dimensions = [replace(old, name=new.name) for old, new in zip(inputs, transform.outputs, strict=False)]
    places = []
    points = [item for item in Fields().objects(layer.get("annotations")) if item.get("type") == "point"]
    if len(points) > MAX_PLACES:
        raise MetadataError(f"it has over {MAX_PLACES} points")
    for number, item in enumerate(points, 1):
        steps = zip(dimensions, map(optional_number, as_list(item.get("point"))), strict=False)
        point = {
            d.name: at * d.size for d, at in steps if d.name in SPACE and at is not None and abs(at * d.size) < 1e15
        }
        if len(point) < 2:
            raise MetadataError("its points do not lie along x, y and z")
        view = View({axis: point[axis] for axis in SPACE if axis in point})
        with contextlib.suppress(MetadataError):
            view = parse_view(Entry(views.get(str(item.get("id"))) if isinstance(views, dict) else None, "places", []))
        name, _, note = (Fields().text(item, "description") or "").partition("\n")
        places.append(Place(name.strip() or f"{layer.get('name') or 'Point'} {number}", view, note))
    return places
