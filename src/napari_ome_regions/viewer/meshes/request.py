"""What one mesh layer is to show. It is all plain values, so a workspace can ask for it again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from napari_ome_regions.arrays.jobs import Progress
from napari_ome_regions.errors import RegionError, TooLargeError
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.objects.meshes.mesh import Mesher
from napari_ome_regions.objects.meshes.surface import Mesh, triangle_counts
from napari_ome_regions.objects.space import Point
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel

DETAIL = {"Quick": 100_000, "Normal": 400_000, "Fine": 2_000_000}
"""Budgets of triangles for a layer. napari holds up the window while it takes them."""
MOST_OBJECTS = 5_000

_WORTH_SHOWING = 200
"""With fewer triangles, a first look says nothing about an object's shape."""


@dataclass(frozen=True)
class MeshRequest:
    """The object of an id at a point, or in a region and beyond it; or, without an id, all within the region."""

    id: int | None = None
    point: Point | None = None
    reach: float = 0
    """How far from the point the object may be, as it was picked at a coarse level."""
    region: Region = field(default_factory=Region)
    without: frozenset[int] = frozenset()
    index: Mapping[str, int] = field(default_factory=dict)
    level: int | None = None
    triangles: int = DETAIL["Normal"]


def meshes_for(request: MeshRequest, labels: Pyramid, progress: Progress, cancel: Cancel) -> Iterator[list[Mesh]]:
    """Ever finer, and at least once. `labels` has only the axes of space."""
    level = None if request.level is None else labels.level_number(request.level)
    if request.id is None:
        part = labels.crop(request.region, level or 0)
        mesher = Mesher(part, None if level is None else 0, request.triangles, True, progress, cancel)
        found = [item for item in mesher.find_all() if item.id not in request.without]
        if not found:
            raise RegionError(f"{labels.name} has no objects here. Choose another place, or other labels.")
        if len(found) > MOST_OBJECTS:
            raise TooLargeError(
                f"{labels.name} has {len(found)} objects here. Choose a place with {MOST_OBJECTS} or fewer."
            )
        yield mesher.meshes(found, share_budget=True)
        return
    mesher = Mesher(labels, level, request.triangles, True, progress, cancel)
    stored = None
    for stored in mesher.stored_steps(request.id):
        yield [stored]
    if stored:
        return
    if request.point:
        steps = mesher.find_at(request.point, request.id, request.reach)
    else:
        steps = mesher.find_near(request.id, request.region)
    # Its own progress would reach the end with the first look.
    maker, passed_over = Mesher(labels, level, request.triangles, cancel=cancel), []
    for step in steps:
        passed_over = [step] if triangle_counts([step], cancel)[0] < _WORTH_SHOWING else []
        if not passed_over:
            yield maker.meshes([step])
    if passed_over:
        yield maker.meshes(passed_over)
