"""Taking down where a viewer looks, and going back there."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from napari_ome_regions.formats.places import Point, View
from napari_ome_regions.viewer.dock_state import dock_state_of
from napari_ome_regions.viewer.navigation.world import go_to, plane, position, show_plane, space_axes, world_unit


def crosshair(viewer: Any) -> dict[str, float]:
    """In µm. napari keeps a point along every axis, also along those that it shows, and that is our crosshair."""
    unit = world_unit(viewer).micrometres
    return {axis: viewer.dims.point[i] * unit for axis, i in space_axes(viewer).items()}


def move_crosshair(viewer: Any, where: Point) -> None:
    """To the nearest step of the sliders, which would otherwise pull it there one by one, and slice each time."""
    unit, point = world_unit(viewer).micrometres, list(viewer.dims.point)
    for axis, i in space_axes(viewer).items():
        if axis in where:
            start, _, step = viewer.dims.range[i]
            point[i] = start + round((where[axis] / unit - start) / step) * step
    viewer.dims.point = tuple(point)


def point_of_interest(viewer: Any) -> Point:
    """The crosshair while there is one, or else the middle of the view."""
    return crosshair(viewer) if dock_state_of(viewer).has_crosshair else position(viewer)


def current_view(viewer: Any, *, with_crosshair: bool = False) -> View:
    """`with_crosshair` takes that down even while it cannot be seen."""
    camera, is_3d = viewer.scene.camera, viewer.dims.ndisplay == 3
    middle = _tidy_point(position(viewer))
    point = _tidy_point(crosshair(viewer) if with_crosshair else point_of_interest(viewer))
    (pixel_size,) = _tidy([world_unit(viewer).micrometres / camera.zoom])
    return View(
        middle,
        pixel_size,
        plane(viewer),
        crosshair=None if point == middle else point,
        other_axes=_tidy(viewer.dims.point[: -len(middle)]),
        angles=_tidy(camera.angles) if is_3d else None,
        perspective=float(camera.perspective) if is_3d else 0.0,
    )


def _tidy(numbers: Iterable[float]) -> tuple[float, ...]:
    return tuple(float(f"{number:.10g}") + 0.0 for number in numbers)


def _tidy_point(point: Point) -> Point:
    return dict(zip(point, _tidy(point.values()), strict=True))


def show_view(viewer: Any, view: View) -> None:
    dims, camera = viewer.dims, viewer.scene.camera
    is_3d = view.angles is not None and dims.ndim > 2
    if not is_3d:
        dims.ndisplay = 2
    show_plane(viewer, view.plane)
    first = dims.ndim - len(space_axes(viewer)) - len(view.other_axes)
    others = dict(enumerate(view.other_axes, first))
    dims.point = tuple(others.get(i, at) for i, at in enumerate(dims.point))
    if is_3d:
        dims.ndisplay = 3
        camera.angles, camera.perspective = view.angles, view.perspective
    go_to(viewer, view.position, view.pixel_size)
    if view.crosshair:
        move_crosshair(viewer, view.crosshair)
