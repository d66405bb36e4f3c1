"""The meshes of one viewer: making them in the background, showing them as they get finer, and going to them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from napari.layers import Labels
from psygnal import Signal

from napari_ome_regions.errors import OmeRegionsError, RegionError
from napari_ome_regions.geometry.region import SPACE, Region
from napari_ome_regions.objects.meshes.surface import Mesh
from napari_ome_regions.objects.space import Point
from napari_ome_regions.viewer.layers.ours import has_voxels
from napari_ome_regions.viewer.meshes.doubles import doubles
from napari_ome_regions.viewer.meshes.layer import Batch, MeshLayer, insert_quietly
from napari_ome_regions.viewer.meshes.picking import Click, Picked, mesh_under, object_under
from napari_ome_regions.viewer.meshes.plane import Plane
from napari_ome_regions.viewer.meshes.request import DETAIL, MeshRequest, meshes_for
from napari_ome_regions.viewer.meshes.source import Source, sources_of
from napari_ome_regions.viewer.meshes.stage import Stage
from napari_ome_regions.viewer.navigation.boxes import HELPER
from napari_ome_regions.viewer.navigation.world import look_at, plane, space_axes
from napari_ome_regions.viewer.per_viewer import one_per_viewer
from napari_ome_regions.viewer.streaming.status import notify
from napari_ome_regions.viewer.tasks import Task, Tasks
from napari_ome_regions.viewer.timers import timer_of
from napari_ome_regions.viewer.windows import services_of

_LOOKS = ("contrast_limits", "gamma", "colormap", "opacity")
"""The events of a layer after which the plane is drawn again."""


@dataclass(eq=False)
class _Order:
    """A request that is being worked on."""

    source: Source
    request: MeshRequest
    is_quiet: bool
    """Whether the view is left as it is."""
    then: Callable[[Any], None] | None
    layer: MeshLayer | None = None


class MeshScene:
    """Used only on the GUI thread. Get it with `scene_of`."""

    changed = Signal()
    """Its layers, its plane or its tasks."""
    went_to = Signal(object)
    """A Mesh."""

    def __init__(self, viewer: Any) -> None:
        self.layers: list[MeshLayer] = []
        self.triangles = DETAIL["Normal"]
        self.tell: Callable[[OmeRegionsError], bool] = lambda error: False
        """Shows an error where the user looks, or else returns False."""
        self.tasks = Tasks(self._on_error, self._on_tasks)
        self.stage = Stage(viewer, self._on_switch)
        self.plane = Plane(self.stage, self._on_error, self.changed.emit)
        self._followed: _Order | None = None
        """That to which the view goes. It is the last one, until the user has asked for another place."""
        self._time: list[float] = []
        self._after_removal = timer_of(self)
        self._after_removal.setSingleShot(True)
        self._after_removal.timeout.connect(self._tidy)
        viewer.layers.events.removed.connect(self._on_removed)
        viewer.layers.events.connect(self._on_layer_event)
        viewer.dims.events.point.connect(self._on_point)

    @property
    def viewer(self) -> Any:
        return self.stage.viewer

    @property
    def is_busy(self) -> bool:
        return bool(self.tasks.running) or self.plane.is_busy

    @property
    def meshes(self) -> list[Mesh]:
        return [mesh for layer in self.layers for mesh in layer.meshes]

    def layer_of(self, surface: Any) -> MeshLayer | None:
        return next((layer for layer in self.layers if layer.surface is surface), None)

    def labels(self) -> list[Source]:
        """The labels that can be picked from: the selected layer, and then the others from the top."""
        layers = [layer for layer in reversed(self.stage.chosen_volumes()) if isinstance(layer, Labels)]
        layers = [layer for layer in layers if not layer.metadata.get(HELPER)]
        layers.sort(key=lambda layer: layer is not self.viewer.layers.selection.active)
        if not (sources := sources_of(self.viewer, layers)):
            raise RegionError("There are no 3D labels to take objects from. Open some, and make them visible.")
        return sources

    def add(
        self, source: Source, request: MeshRequest, *, is_quiet: bool = False, then: Callable[[Any], None] | None = None
    ) -> None:
        """Returns at once. `then` gets the Surface layer when it is finished."""
        order = _Order(source, replace(request, index=source.index), is_quiet, then)
        self._followed = self._followed if is_quiet else order

        def work(task: Task) -> None:
            for meshes in meshes_for(request, source.volume, task.report, task):
                task.post(functools.partial(self._show, order, Batch.of(meshes, source)))

        self.tasks.start(order, work, lambda _: self._finish(order))

    def add_all(self, region: Region) -> Source:
        """The objects of the first labels that reach into the region, cut off at its faces."""
        sources = self.labels()
        source = next((item for item in sources if item.volume.region.intersect(region)), sources[0])
        self.add(source, MeshRequest(region=region, without=source.fillers, triangles=self.triangles))
        return source

    def pick(self, click: Click) -> None:
        """Go to the mesh under a click, or add the object that is there."""

        def done(found: Mesh | Picked | None) -> None:
            if isinstance(found, Picked):
                self.add(found.source, MeshRequest(found.id, found.point, found.reach, triangles=self.triangles))
            elif found:
                self.go_to([found])
            else:
                self.tell(RegionError("No visible labels have an object there."))

        self.find(click, self.labels(), done)

    def find(self, click: Click, sources: Sequence[Source], then: Callable[[Mesh | Picked | None], None]) -> None:
        """The mesh or the object of `sources` that is under a click. `then` is not called beside the plane."""
        section, behind, voxel_size = self.plane.section, None, None
        if self.stage.is_on and click.direction is not None:
            hit = mesh_under(click, [mesh for layer in self.layers if layer.surface.visible for mesh in layer.meshes])
            depth = section.hit(click.position, click.direction) if section and self.plane.surface.visible else None
            if section is None or depth is None or (hit and hit[0] < depth):
                if hit:
                    then(hit[1])
                return
            click, behind, voxel_size = Click(click.position + depth * click.direction), hit, section.voxel_size

        def done(picked: Picked | None) -> None:
            then(picked or (behind[1] if behind and behind[1] in self.meshes else None))

        self.tasks.start("pick", lambda task: object_under(click, sources, task, voxel_size), done)

    def go_to(self, meshes: Sequence[Mesh]) -> None:
        """Show them in 3D, with the plane through their middle."""
        if meshes:
            self._followed = None
            self._look_at(meshes)

    def remove(self, meshes: Collection[Mesh]) -> None:
        gone = set(meshes)
        if emptied := [layer for layer in self.layers if gone.issuperset(layer.meshes)]:
            with self.viewer.layers.batched_update():  # or napari would collect all garbage after each
                for layer in emptied:
                    self.viewer.layers.remove(layer.surface)
        for layer in self.layers:
            if not gone.isdisjoint(layer.meshes):
                layer.drop(gone)
        self.changed.emit()

    def _look_at(self, meshes: Sequence[Mesh], through: Point | None = None) -> None:
        if self.viewer.dims.ndisplay == 2 and self.plane.axis:
            (self.plane.axis,) = set(SPACE) - set(plane(self.viewer))
        self.stage.enter()
        look_at(self.viewer, region := _around(meshes))
        self.plane.put_around(region, through)
        if len(meshes) == 1:
            self.went_to.emit(meshes[0])

    def _show(self, order: _Order, batch: Batch) -> None:
        before = order.layer and order.layer.batch.regions[0]
        if order.layer:
            order.layer.show(batch)
        else:
            order.layer = MeshLayer(self.viewer, order.source, order.request, batch)
            self._insert(order.layer)
        # A finer level moves the view again only if it has much more of the object, or much less.
        if order is self._followed and (not before or (self.stage.is_on and not _is_alike(before, batch.regions[0]))):
            self._look_at(batch.meshes, order.request.point)
        elif order.is_quiet and self.viewer.dims.ndisplay == 3:
            self.stage.enter()
        self.changed.emit()

    def _insert(self, layer: MeshLayer) -> None:
        """Under the plane, which must be drawn last for anything to show through it."""
        layers, over = self.viewer.layers, self.plane.surface
        if not self.layers:
            # As for all our layers. It also keeps Mesa 22 from crashing when a removal leaves one thing to draw.
            self.viewer.canvas.overlays["scale_bar"].visible = True
        self.layers.append(layer)
        self.stage.surfaces.add(layer.surface)
        insert_quietly(self.viewer, layer.surface, layers.index(over) if over in layers else len(layers))
        self.stage.set_visible(layer.surface, True)

    def _finish(self, order: _Order) -> None:
        if (new := order.layer) is None:
            raise RegionError(f"{order.source.volume.name} has changed meanwhile. Pick the object again.")
        if not order.is_quiet:
            self.remove([mesh for old in self.layers if old is not new for mesh in doubles(old, new)])
        elif not self._followed:
            self.plane.put_around(_around(self.meshes))
        if order.then:
            order.then(new.surface)

    def _on_switch(self) -> None:
        if not self.stage.is_on:
            self.plane.remove()
        elif self.layers and not self.plane.is_placed:
            self.plane.put_around(_around(self.meshes))
        else:
            self.plane.draw_soon()
        self.changed.emit()

    def _on_removed(self, event: Any) -> None:
        gone = event.value
        for order in list(self.tasks.running):
            if isinstance(order, _Order) and gone in (order.source.layer, order.layer and order.layer.surface):
                self.tasks.stop(order)
        if gone is self.plane.surface:  # by the user
            self.plane.axis = None
            self.plane.remove()
        elif layer := self.layer_of(gone):
            self.layers.remove(layer)
            self.stage.surfaces.discard(gone)
        if has_voxels(gone) or not self.layers:
            self._after_removal.start(0)
        self.changed.emit()

    def _tidy(self) -> None:
        """Once napari has finished removing layers, perhaps all of them."""
        if self.viewer is None or not self.stage.is_on:
            return
        if self.layers or self.stage.awaited:
            self.plane.draw()
        else:
            self.stage.leave()

    def _on_layer_event(self, event: Any) -> None:
        if event.type in _LOOKS and has_voxels(changed := event.sources[0]):
            for layer in self.layers:
                if layer.source.layer is changed or changed.metadata.get(HELPER):
                    layer.follow_colours()
            self.plane.draw_soon()
            self.changed.emit()

    def _on_point(self, _: object = None) -> None:
        if self.stage.is_on:
            time = list(self.viewer.dims.point[: -len(space_axes(self.viewer))])
            if time != self._time:
                self._time = time
                self.plane.draw()

    def _on_tasks(self) -> None:
        orders = [order for order in self.tasks.running if isinstance(order, _Order)]
        self.stage.awaited = sum(order.is_quiet for order in orders)
        (self.plane.may_sharpen.clear if orders else self.plane.may_sharpen.set)()
        services_of(self.viewer).status.say("meshes", ["Making meshes…"] if orders else [])
        self.changed.emit()

    def _on_error(self, error: OmeRegionsError) -> None:
        if not self.tell(error):
            notify(error)


def _around(meshes: Sequence[Mesh]) -> Region:
    spans = np.array([list(mesh.region.spans.values()) for mesh in meshes])
    return Region(*zip(spans[..., 0].min(axis=0), spans[..., 1].max(axis=0), strict=True))


def _is_alike(a: Region, b: Region) -> bool:
    return 0.75 < max(a.size.values()) / max(b.size.values()) < 1 / 0.75


scene_of = one_per_viewer(MeshScene)
