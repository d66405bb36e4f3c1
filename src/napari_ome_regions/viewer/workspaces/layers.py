"""A layer of a workspace as JSON, and back."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_ome_regions.formats.entries import Entry
from napari_ome_regions.formats.fields import Attributes
from napari_ome_regions.formats.workspace.writing import as_written
from napari_ome_regions.pyramids.recipe import Move, Recipe
from napari_ome_regions.pyramids.recipe_json import move_fields, parse_move, parse_recipe, recipe_fields


@dataclass(frozen=True, eq=False)
class SavedVoxels:
    """An image or labels layer."""

    name: str
    display: Attributes
    is_labels: bool
    recipe: Recipe
    channel: int | None = None
    place: Move | None = None
    """Where labels lie that took their place from an image, which a recipe does not name."""

    def content(self, folder: Path | None = None) -> dict[str, Any]:
        """What it shows, and not how."""
        fields = {"type": "labels" if self.is_labels else "image", **recipe_fields(self.recipe, folder)}
        optional = {"channel": self.channel, "place": self.place and move_fields(self.place)}
        return dict(as_written(fields | {key: value for key, value in optional.items() if value is not None}))


@dataclass(frozen=True, eq=False)
class SavedMesh:
    name: str
    display: Attributes
    labels: str
    """The name of the layer that it was made from."""
    objects: Attributes

    def content(self, folder: Path | None = None) -> dict[str, Any]:
        return dict(as_written({"type": "mesh", "labels": self.labels, "objects": self.objects}))


SavedLayer = SavedVoxels | SavedMesh


def layer_fields(layer: SavedLayer, folder: Path | None) -> dict[str, Any]:
    return {"name": layer.name, **layer.content(folder), "display": layer.display}


def parse_layer(entry: Entry, folder: Path) -> SavedLayer:
    kind = entry.choice("type", ("image", "labels", "mesh"))
    name, display = entry.text("name"), entry.entry("display")
    display.flag("visible")
    if kind == "mesh":
        entry.expect("name", "type", "labels", "objects", "display")
        return SavedMesh(name, display.values, entry.text("labels"), entry.entry("objects").values)
    entry.expect("name", "type", "source", "steps", "channel", "place", "display")
    return SavedVoxels(
        name,
        display.values,
        kind == "labels",
        parse_recipe(entry, folder),
        entry.integer("channel") if "channel" in entry else None,
        parse_move(entry.entry("place")) if "place" in entry else None,
    )


def is_shown(layer: SavedLayer) -> bool:
    return layer.display.get("visible") is not False
