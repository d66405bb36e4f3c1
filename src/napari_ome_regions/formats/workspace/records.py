"""What a workspace holds."""

from __future__ import annotations

from dataclasses import dataclass, field

from napari_ome_regions.formats.fields import Attributes
from napari_ome_regions.formats.places import Place, View
from napari_ome_regions.geometry.region import Region

FORMAT = "napari-ome-regions workspace"
VERSION = 1

MAX_BYTES = 2**24
MAX_LAYERS = 500


@dataclass(frozen=True)
class Workspace:
    layers: tuple[Attributes, ...] = ()
    """From the bottom of the layer list. They stay JSON here, so that a fault in one leaves the others to open."""
    view: View | None = None
    region: Region | None = None
    shows_box: bool = False
    shows_side_planes: bool = False
    places: tuple[Place, ...] = ()
    left_out: tuple[str, ...] = ()
    """A sentence for each layer of the window that it could not hold."""
    doubts: tuple[str, ...] = field(default=(), compare=False)
    """What reading it ignored."""
