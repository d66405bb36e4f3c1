"""One side plane: a canvas of its own, with the crosshair in its middle."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QApplication, QLabel

from napari_ome_regions.formats.places import Point
from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.viewer.canvases import ExtraViewer, SliceState, close_extra_canvas, extra_canvas
from napari_ome_regions.viewer.navigation.views import crosshair
from napari_ome_regions.viewer.navigation.world import world_unit
from napari_ome_regions.viewer.planes.crosshair import CrosshairLines, screen_signs
from napari_ome_regions.viewer.planes.mirror import Mirror
from napari_ome_regions.viewer.windows import services_of

_NOTCH = 120
_MOUSE_EVENTS = (
    QEvent.Type.MouseButtonPress,
    QEvent.Type.MouseButtonDblClick,
    QEvent.Type.MouseMove,
    QEvent.Type.MouseButtonRelease,
)


class SidePlane(QObject):
    """`on_move` gets where the user puts the crosshair, in µm, and `on_step` an axis and a number of slices."""

    def __init__(self, on_move: Callable[[Point], None], on_step: Callable[[str, int], None]) -> None:
        super().__init__()
        self._on_move, self._on_step = on_move, on_step
        self.model = ExtraViewer()
        self._services = services_of(self.model)
        self._services.streamer.is_secondary = True
        self.widget = extra_canvas(self.model)
        self.canvas = self.widget.canvas.native
        self.crosshair = CrosshairLines(self.canvas)
        self.caption = QLabel(self.canvas)
        self.caption.setTextFormat(Qt.TextFormat.PlainText)
        self.caption.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.caption.setStyleSheet("background: #202020; color: white; padding: 1px 4px; font-size: 8pt")
        self.axes = ("y", "z", "x")
        """Into the screen, down it and across it."""
        self.mirrors: dict[Any, Mirror] = {}
        self._visible: list[Any] = []
        self._press: Any = None
        self._centre_at_press = (0.0, 0.0)
        self._is_dragging, self._wheel = False, 0
        self.canvas.installEventFilter(self)

    @property
    def is_busy(self) -> bool:
        return self._services.is_busy

    def take_layers(self, layers: Sequence[Any], visible: Sequence[Any], on_change: Callable[[], None]) -> bool:
        """Mirror these, one at a time so that the window stays alive. Says whether it has all that are visible."""
        if gone := [mirror for mirror in self.mirrors.values() if mirror.original not in layers or mirror.is_outdated]:
            with self.model.layers.batched_update():  # napari collects all garbage after each batch
                for mirror in gone:
                    self.mirrors.pop(mirror.original).close()
                    self.model.layers.remove(mirror.layer)
            return False
        self._visible = list(visible)
        missing = [layer for layer in visible if layer not in self.mirrors]
        if missing:
            self.mirrors[missing[0]] = Mirror(missing[0], on_change)
            self.model.add_layer(self.mirrors[missing[0]].layer)
        for at, layer in enumerate(self.mirrors[original].layer for original in layers if original in self.mirrors):
            if (now := self.model.layers.index(layer)) != at:
                self.model.layers.move(now, at)
        return not missing

    def follow(self, viewer: Any, axes: tuple[str, str, str], orientation: tuple[str, str]) -> None:
        """Show the plane through the main viewer's point, at its scale."""
        model, camera, self.axes = self.model, self.model.scene.camera, axes
        for original, mirror in self.mirrors.items():
            if mirror.layer.visible and original not in self._visible:
                mirror.layer.visible = False
            mirror.catch_up()
        if self.mirrors:
            first = model.dims.ndim - len(SPACE)
            if (order := (*range(first), *(first + SPACE.index(axis) for axis in axes))) != model.dims.order:
                self.rest()  # or napari would fetch the whole plane, to which it zooms out
                model.dims.order = order
            point, unit, state = crosshair(viewer), world_unit(model).micrometres, SliceState.of(viewer)
            camera.orientation2d = orientation
            camera.zoom = viewer.scene.camera.zoom / state.unit_ratio(model)
            camera.center = (0, *(point[axis] / unit for axis in axes[1:]))
            state.give_to(model)
        model.theme, model.canvas.background_color_override = viewer.theme, viewer.canvas.background_color
        for original, mirror in self.mirrors.items():
            if original in self._visible and not mirror.layer.visible:
                mirror.show()

    def rest(self) -> None:
        """napari slices no hidden layer, and its chunks are no longer asked for."""
        for mirror in self.mirrors.values():
            mirror.layer.visible = False

    def say(self, text: str) -> None:
        self.caption.setText(text)
        self.caption.adjustSize()
        self._place_overlays()

    def close(self) -> None:
        self.canvas.removeEventFilter(self)
        self._visible = []
        while self.mirrors:
            self.mirrors.popitem()[1].close()
        close_extra_canvas(self.widget)

    def _place_overlays(self) -> None:
        self.crosshair.show_at(0, 0)
        self.caption.move(self.canvas.width() - self.caption.width() - 2, 2)

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """napari gets no mouse events here: its camera is ours to set, and the copies are not for painting."""
        if event.type() == QEvent.Type.Resize:
            self._place_overlays()
        elif event.type() == QEvent.Type.Wheel:
            self._on_wheel(event)
        elif event.type() in _MOUSE_EVENTS:
            self._on_mouse(event)
        return event.type() in (QEvent.Type.Wheel, *_MOUSE_EVENTS)

    def _on_wheel(self, event: Any) -> None:
        """In the direction of napari's own Ctrl and wheel. A trackpad sends parts of a notch."""
        self._wheel += event.angleDelta().y() * (1 if event.inverted() else -1)
        if steps := int(self._wheel / _NOTCH):
            self._wheel -= steps * _NOTCH
            self._on_step(self.axes[0], steps)

    def _on_mouse(self, event: Any) -> None:
        place = event.position()
        if event.type() == QEvent.Type.MouseButtonPress and event.button() == Qt.MouseButton.LeftButton:
            self._press, self._centre_at_press, self._is_dragging = place, self.model.scene.camera.center[-2:], False
        elif event.type() == QEvent.Type.MouseMove and self._press is not None:
            self._is_dragging |= (place - self._press).manhattanLength() >= QApplication.startDragDistance()
            if self._is_dragging:
                self._move_by(self._press.y() - place.y(), self._press.x() - place.x())
        elif event.type() == QEvent.Type.MouseButtonRelease and self._press is not None:
            self._press = None
            if not self._is_dragging:
                self._move_by(place.y() - self.canvas.height() / 2, place.x() - self.canvas.width() / 2)

    def _move_by(self, down: float, across: float) -> None:
        """In pixels, from where the crosshair was when the button went down."""
        camera, unit = self.model.scene.camera, world_unit(self.model).micrometres
        moves = zip(self.axes[1:], self._centre_at_press, screen_signs(camera), (down, across), strict=True)
        if self.mirrors:
            self._on_move({axis: (at + sign * pixels / camera.zoom) * unit for axis, at, sign, pixels in moves})
