"""A view, and a place: a view with a name. Workspaces and links both hold them. Lengths are in µm."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

Plane = tuple[str, str]
"""The axes that run down and across the screen."""

Point = Mapping[str, float]
"""Along z, y and x."""

MAX_PLACES = 5000


@dataclass(frozen=True)
class View:
    position: Point = field(default_factory=dict)
    """The slice, and the middle of the canvas."""
    pixel_size: float | None = None
    """The µm that one screen pixel covers."""
    plane: Plane = ("y", "x")
    crosshair: Point | None = None
    """Where the side planes met, if they were shown."""
    other_axes: tuple[float, ...] = ()
    """The position along the axes before z, such as time, each in its own unit."""
    angles: tuple[float, ...] | None = None
    """Those of napari's camera, in 3D only."""
    perspective: float = 0.0

    @property
    def point(self) -> Point:
        """What the user was looking at."""
        return self.crosshair or self.position


@dataclass(frozen=True)
class Place:
    name: str
    view: View
    note: str = ""
