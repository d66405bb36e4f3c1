"""Keeping two side planes and the main view at one crosshair."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any

from napari_ome_regions.formats.places import Point
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.viewer.canvases import main_canvas
from napari_ome_regions.viewer.dock_state import dock_state_of
from napari_ome_regions.viewer.navigation.views import crosshair, move_crosshair
from napari_ome_regions.viewer.navigation.voxels import ImageVoxels
from napari_ome_regions.viewer.navigation.world import plane, position, space_axes, view_box, world_unit
from napari_ome_regions.viewer.planes.crosshair import CrosshairLines, screen_signs
from napari_ome_regions.viewer.planes.mirror import can_mirror, is_turned
from napari_ome_regions.viewer.planes.side import SidePlane
from napari_ome_regions.viewer.timers import timer_of
from napari_ome_regions.viewer.windows import services_of
from napari_ome_regions.viewer.with_meshes import is_switched_on

_PAUSE_MILLISECONDS = 30
"""Between a change and the side planes' following it, in which the main view draws its frame."""
_MAIN_FIRST_SECONDS = 0.25
"""How long they leave the processor to a main view that is still loading."""
_CLICK_PIXELS = 4


class LinkedPlanes:
    """They do nothing until `set_shown`. `on_remark` gets a line for each thing that they cannot show."""

    def __init__(self, viewer: Any, on_remark: Callable[..., None]) -> None:
        self._viewer, self._on_remark = viewer, on_remark
        self.sides = tuple(SidePlane(self._move_from_side, self._step_from_side) for _ in range(2))
        self.lines = CrosshairLines(main_canvas(viewer).canvas.native)
        self._is_shown = False
        self._deadline = 0.0
        self._timer = timer_of(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._follow)

    @property
    def is_busy(self) -> bool:
        return self._is_shown and (self._timer.isActive() or any(side.is_busy for side in self.sides))

    def _events(self) -> tuple[Any, ...]:
        viewer = self._viewer
        dims, camera, layers = viewer.dims.events, viewer.scene.camera.events, viewer.layers.events
        return (
            *(dims.point, dims.order, dims.ndisplay, dims.range, dims.margin_left, dims.margin_right),
            *(camera.center, camera.zoom, camera.orientation, layers),
            *(viewer.canvas.events.size, viewer.canvas.events.background_color, viewer.canvas.grid.events.enabled),
        )

    def set_shown(self, shown: bool) -> None:
        if shown == self._is_shown:
            return
        self._is_shown = shown
        for event in self._events():
            (event.connect if shown else event.disconnect)(self._on_change)
        if shown:
            self._viewer.mouse_drag_callbacks.append(self._on_main_press)
            self._on_change()
        else:
            self._viewer.mouse_drag_callbacks.remove(self._on_main_press)
            self._timer.stop()
            self._rest()

    def close(self) -> None:
        self.set_shown(False)
        for side in self.sides:
            side.close()
        for line in self.lines.lines:
            line.deleteLater()

    def _rest(self) -> None:
        dock_state_of(self._viewer).has_crosshair = False
        self.lines.hide()
        for side in self.sides:
            side.rest()

    def _on_change(self, event: Any = None) -> None:
        if not self._is_shown or getattr(event, "type", "") in ("thumbnail", "loaded", "status", "scale_factor"):
            return
        if getattr(event, "type", "") in ("point", "center", "zoom", "size"):
            self._draw_lines()
        if not self._timer.isActive():
            self._deadline = time.monotonic() + _MAIN_FIRST_SECONDS
            self._timer.start(_PAUSE_MILLISECONDS)

    def _follow(self) -> None:
        viewer = self._viewer
        if time.monotonic() < self._deadline and services_of(viewer).streamer.is_busy:
            self._timer.start(_PAUSE_MILLISECONDS)
            return
        volumes = list(filter(can_mirror, viewer.layers)) if len(space_axes(viewer)) == len(SPACE) else []
        switched_on = [layer for layer in volumes if is_switched_on(viewer, layer)]
        turned = list(filter(is_turned, switched_on))
        layers = [layer for layer in volumes if layer not in turned]
        self._on_remark(
            "" if volumes else "Open a volume to see it from the side.",
            turned and f"Not shown, as napari cannot cut what is rotated: {', '.join(item.name for item in turned)}.",
        )
        visible = [layer for layer in switched_on if layer not in turned]
        if not all(side.take_layers(layers, visible, self._on_change) for side in self.sides):
            self._timer.start(0)
            return
        if not layers:
            self._rest()
            for side in self.sides:
                side.say("")
            return
        dock_state_of(viewer).has_crosshair = True
        if not self._is_in_sight():
            move_crosshair(viewer, position(viewer))
        self._timer.stop()  # all that has changed until now is about to be followed
        self._draw_lines()
        self._show_sides()

    def _show_sides(self) -> None:
        """One shares the main view's horizontal axis, and the other its vertical one."""
        viewer = self._viewer
        down, across = plane(viewer)
        (depth,) = set(SPACE) - {down, across}
        vertical, horizontal = map(str, viewer.scene.camera.orientation2d)
        layouts = ((down, depth, across), ("down", horizontal)), ((across, down, depth), (vertical, "right"))
        image = ImageVoxels.of(viewer)
        voxel = image.voxel_at(crosshair(viewer)) if image else {}
        for side, (axes, orientation) in zip(self.sides, layouts, strict=True):
            side.follow(viewer, axes, orientation)
            name, cut = "".join(sorted(axes[1:])), axes[0]
            side.say(f"{name} at {cut} = {voxel[cut]}" if cut in voxel else name)

    def _is_in_sight(self) -> bool:
        dims = self._viewer.dims
        box = view_box(self._viewer) if dims.ndisplay == 2 else {}
        return all(low <= dims.point[i] <= high for i, (low, high) in box.items())

    def _draw_lines(self) -> None:
        viewer = self._viewer
        dims, camera = viewer.dims, viewer.scene.camera
        if dims.ndisplay == 3 or viewer.canvas.grid.enabled or not dock_state_of(viewer).has_crosshair:
            self.lines.hide()
            return
        along = zip(dims.displayed, camera.center[-2:], screen_signs(camera), strict=True)
        self.lines.show_at(*(sign * (dims.point[i] - centre) * camera.zoom for i, centre, sign in along))

    def _on_main_press(self, viewer: Any, event: Any) -> Iterator[None]:
        """A click moves the crosshair. A drag pans, and a stroke of the brush is no click."""
        active, start, world = viewer.layers.selection.active, tuple(event.pos), event.position
        is_free = event.button == 1 and not event.modifiers and (active is None or active.mode in ("pan_zoom", "pick"))
        is_free = is_free and not services_of(viewer).has_click_tool
        yield
        while event.type == "mouse_move":
            is_free = is_free and abs(event.pos[0] - start[0]) + abs(event.pos[1] - start[1]) <= _CLICK_PIXELS
            yield
        if is_free and viewer.dims.ndisplay == 2 and dock_state_of(viewer).has_crosshair:
            unit, shown = world_unit(viewer).micrometres, viewer.dims.displayed
            move_crosshair(viewer, {axis: world[i] * unit for axis, i in space_axes(viewer).items() if i in shown})

    def _move_from_side(self, where: Point) -> None:
        viewer = self._viewer
        move_crosshair(viewer, where)
        if not self._is_in_sight():
            viewer.scene.camera.center = (0, *(viewer.dims.point[i] for i in viewer.dims.displayed))
        self._deadline = 0.0  # the user is looking at a side plane

    def _step_from_side(self, axis: str, steps: int) -> None:
        """By slices of the image, however fine the sliders are."""
        image = ImageVoxels.of(self._viewer)
        if image and axis in image.axes:
            voxel = image.voxel_at(crosshair(self._viewer))
            self._move_from_side({axis: image.centre_of(voxel | {axis: voxel[axis] + steps})[axis]})
