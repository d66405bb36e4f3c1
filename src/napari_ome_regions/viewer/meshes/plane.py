"""The layer that shows the image as a plane through the meshes.

It is a textured Surface. In 3D napari would read an image layer's coarsest level whole, and show only that.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from napari.layers import Surface

from napari_ome_regions.errors import OmeRegionsError, RegionError
from napari_ome_regions.geometry.region import SPACE, Region
from napari_ome_regions.objects.space import Point, turned
from napari_ome_regions.pyramids.pyramid import Pyramid
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.meshes.layer import insert_quietly, surface_grid, surface_placement
from napari_ome_regions.viewer.meshes.section import Cut, Look, Section, base_of
from napari_ome_regions.viewer.meshes.source import Source, sources_of
from napari_ome_regions.viewer.meshes.stage import Stage
from napari_ome_regions.viewer.navigation.world import position, world_unit
from napari_ome_regions.viewer.tasks import Task, Tasks
from napari_ome_regions.viewer.timers import timer_of

_MARGIN = 0.2
"""How far the plane can be moved beyond an object, as a share of its longest side."""
_SIDE = 1.1
"""As a share of the canvas's shorter side. With its edges in sight, one sees how it lies."""
_REST_MILLISECONDS = 200
_OPACITY = 0.7
"""So that what lies behind the plane shows through."""
_FACES = np.array([[0, 1, 2], [2, 1, 3]])
_TEXTURE_CORNERS = np.array([[0, 1], [1, 1], [0, 0], [1, 0]], np.float32)


class Plane:
    """It goes through the object that was last looked at, and reaches as far as the view."""

    def __init__(
        self, stage: Stage, on_error: Callable[[OmeRegionsError], None], on_change: Callable[[], None]
    ) -> None:
        self._stage, self._on_error = stage, on_error
        self.tasks = Tasks(self._fail, on_change)
        self.axis: str | None = "z"
        """That which it lies across. None for no plane."""
        self.section: Section | None = None
        self.surface: Any = None
        self._region: Region | None = None
        self._through: Point = (0.0, 0.0, 0.0)
        self._base: Pyramid | None = None
        self._cut: Cut | None = None
        self._step = 1.0
        """What its layer counts vertices in, in µm."""
        self.may_sharpen = threading.Event()
        """Clear while meshes are fetched, whose few bytes would wait behind the many of a sharp plane."""
        self.may_sharpen.set()
        self._soon = timer_of(self)
        self._soon.setSingleShot(True)
        self._soon.timeout.connect(self.draw)
        camera = stage.viewer.scene.camera
        camera.events.center.connect(self.draw_soon)
        camera.events.zoom.connect(self.draw_soon)

    @property
    def is_busy(self) -> bool:
        return bool(self.tasks.running or self._soon.isActive())

    def put_around(self, region: Region, through: Point | None = None) -> None:
        self._region = region.grow(_MARGIN * max(region.size.values()))
        z, y, x = through or region.centre.values()
        self._through = z, y, x
        self.draw()

    @property
    def is_placed(self) -> bool:
        return self._region is not None

    @property
    def share(self) -> float:
        """How far through its region it lies."""
        if not (way := self._way()):
            return 0.5
        normal, low, high = way
        return float((turned(self._through, self._affine, back=True)[normal] - low) / (high - low))

    def move_to(self, share: float) -> None:
        if way := self._way():
            normal, low, high = way
            point = turned(self._through, self._affine, back=True)
            point[normal] = low + share * (high - low)
            z, y, x = turned(point, self._affine).tolist()
            self._through = z, y, x
            self.draw()

    @property
    def _affine(self) -> Any:
        return self._base and self._base.affine

    def _way(self) -> tuple[int, float, float] | None:
        """The number of its axis, and the ends of its way along that on the image's grid."""
        if not (self.axis and self._base and self._region):
            return None
        try:
            normal, grid = SPACE.index(self.axis), self._base.grid
            span = grid.ranges(self._base.on_grids(self._region))[normal]
        except RegionError:  # the object lies beside the image
            return None
        return (normal, grid.centre(normal, span[0]), grid.centre(normal, span[-1])) if len(span) > 1 else None

    def draw_soon(self, _: object = None) -> None:
        """Once the camera, or a layer's control, has come to rest."""
        if self._stage.is_on:
            self._soon.start(_REST_MILLISECONDS)

    def draw(self) -> None:
        """Read it again, from the layers as they are now."""
        self._soon.stop()
        stage, axis, through = self._stage, self.axis, self._through
        if stage.viewer is None:
            return
        layers = stage.chosen_volumes() if stage.is_on else []
        looks = [Look.of(source) for source in sources_of(stage.viewer, layers)]
        if not (self._region and axis and (base := base_of(looks, self._region))):
            self.remove()
            return
        self._base = base.source.volume
        region = self._base.region.intersect(self._in_view(axis)) or self._region
        cut = self._cut = Cut(self._base, looks, region, axis, through)

        def work(task: Task) -> None:
            for section in cut.sections(task):
                task.post(functools.partial(self._show, base.source, section))
                if not section.is_sharp:
                    task.wait_for(self.may_sharpen)

        self.tasks.start("plane", work, lambda _: None)

    def sharper(self, side: int) -> Callable[[Cancel], dict[str, Any]] | None:
        """For any thread: what reads `data` and `texture` for a copy of its layer, with up to `side` voxels a side."""
        cut, step = self._cut, self._step
        if cut is None or self.surface is None:
            return None

        def read(cancel: Cancel) -> dict[str, Any]:
            section = cut.section(side, cancel)
            return {"data": _quad(section, step), "texture": section.picture}

        return read

    def _in_view(self, axis: str) -> Region:
        viewer, middle = self._stage.viewer, position(self._stage.viewer)
        side = (
            min(viewer.canvas.viewbox_size(viewer.layers)) / viewer.scene.camera.zoom * world_unit(viewer).micrometres
        )
        # Seen from the side, a plane that lies before or behind the middle of the view is shifted by as much.
        reach = _SIDE * side / 2 + abs(middle[axis] - self._through[SPACE.index(axis)])
        return Region(**{name: (at - reach, at + reach) for name, at in middle.items()})

    def _show(self, source: Source, section: Section) -> None:
        viewer, grid, self.section = self._stage.viewer, surface_grid(source), section
        if self.surface is not None and self.surface in viewer.layers:
            self.surface.data = _quad(section, self._step)
            self.surface.texture = section.picture
            return
        self._step = grid.scale[0]
        self.surface = Surface(
            _quad(section, self._step),
            texture=section.picture,
            texcoords=_TEXTURE_CORNERS,
            name="image plane",
            shading="none",
            opacity=_OPACITY,
            contrast_limits=(0, 1),
            **surface_placement(viewer, source, grid),
        )
        insert_quietly(viewer, self.surface, len(viewer.layers))

    def _fail(self, error: OmeRegionsError) -> None:
        self.remove()  # or it would show another place, or a stand-in, as if it were the one asked for
        self._on_error(error)

    def remove(self) -> None:
        self._soon.stop()
        self.tasks.stop_all()
        surface, self.surface, self.section = self.surface, None, None
        if surface is not None and surface in self._stage.viewer.layers:
            self._stage.viewer.layers.remove(surface)


def _quad(section: Section, step: float) -> tuple[Any, Any]:
    first, across, down = section.corners
    return np.array([first, across, down, across + down - first]) / step, _FACES
