"""napari's canvases: a window's own, and those that we add to draw its layers again."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.qt import QtViewer
from qtpy.QtCore import QObject, Qt
from qtpy.QtWidgets import QApplication

from napari_ome_regions.geometry.region import SPACE
from napari_ome_regions.viewer.navigation.world import world_unit


class ExtraViewer(ViewerModel):
    """The model behind a side plane or a figure. Nothing is ever opened in it."""


def extra_canvas(model: ExtraViewer) -> Any:
    """A bare `QtViewer`, which has no sliders and takes no keys or drops."""
    for other in _canvases():
        own_context_for_removals(other)
    canvas = QtViewer(model)
    canvas.dims.hide()
    canvas.setAcceptDrops(False)
    canvas.canvas.native.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    canvas.canvas.native.setMinimumSize(1, 1)
    own_context_for_removals(canvas)
    return canvas


def own_context_for_removals(canvas: Any) -> None:
    """napari frees a removed layer in whichever OpenGL context is current.

    In that of another canvas, or in the one with which Qt composes the window, the next frame may crash.
    """
    if not canvas.findChild(_ContextKeeper):
        canvas.viewer.layers.events.removing.connect(_ContextKeeper(canvas.canvas.native).on_removing)


class _ContextKeeper(QObject):
    def on_removing(self, _: object) -> None:
        with contextlib.suppress(RuntimeError):  # its window has closed
            self.parent().makeCurrent()


def close_extra_canvas(canvas: Any) -> None:
    for layer in canvas.viewer.layers:
        layer.visible = False
    canvas.viewer.dims.ndisplay = 2  # napari fails to remove the last layer in 3D
    canvas.viewer.layers.clear()
    canvas.close()


@dataclass(frozen=True)
class SliceState:
    """The sliders' steps, the slice and its thickness, as a viewer had them."""

    dims: dict[str, Any]
    micrometres: float

    @classmethod
    def of(cls, viewer: Any) -> SliceState:
        dims = {name: getattr(viewer.dims, name) for name in ("range", "margin_left", "margin_right", "point")}
        return cls(dims, world_unit(viewer).micrometres)

    def unit_ratio(self, model: ExtraViewer) -> float:
        """A world counts in the smallest unit among its layers, and `model` may lack that layer."""
        return self.micrometres / world_unit(model).micrometres

    def give_to(self, model: ExtraViewer) -> None:
        """Along the axes that `model` shows its point stays, or napari would slice again for nothing."""
        dims, count = model.dims, model.dims.ndim
        ratios = np.where(np.arange(count) >= count - len(SPACE), self.unit_ratio(model), 1.0)
        # Its own range ends with its layers, and would pull the slice into them.
        dims.range = (np.array(self.dims["range"][-count:]) * ratios[:, None]).tolist()
        for name in ("margin_left", "margin_right", "point"):
            old, new = getattr(dims, name), self.dims[name][-count:] * ratios
            setattr(dims, name, tuple(old[i] if i in dims.displayed else float(new[i]) for i in range(count)))


def main_canvas(viewer: Any) -> Any:
    """The `QtViewer` of a viewer, or None if it has no window."""
    return next((canvas for canvas in _canvases() if canvas.viewer is viewer), None)


def _canvases() -> list[Any]:
    return [canvas for window in QApplication.topLevelWidgets() for canvas in window.findChildren(QtViewer)]
