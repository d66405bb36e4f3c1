"""Meshes in 3D and voxels in 2D: whichever does not belong is hidden, and comes back when the view changes again."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from napari_ome_regions.viewer.layers.ours import has_voxels
from napari_ome_regions.viewer.navigation.volume import SavedView, turn_obliquely, volume_view_of
from napari_ome_regions.viewer.navigation.world import space_axes


class Stage:
    """`on_switch` is called after it has gone on or off. It follows napari's own button too, while it has meshes."""

    def __init__(self, viewer: Any, on_switch: Callable[[], None]) -> None:
        self._viewer, self._on_switch = weakref.ref(viewer), on_switch
        self.is_on = False
        self.surfaces: weakref.WeakSet[Any] = weakref.WeakSet()
        self.awaited = 0
        """How many meshes are on their way that are to be shown without a change of view."""
        self._hidden: weakref.WeakSet[Any] = weakref.WeakSet()
        self._before: SavedView | None = None
        self._is_switching = False
        # First, so that no volume is read for 3D; last, so that no layer is sliced for the wrong view.
        viewer.dims.events.ndisplay.connect(self._before_switch, position="first")
        viewer.dims.events.ndisplay.connect(self._after_switch, position="last")

    @property
    def viewer(self) -> Any:
        return self._viewer()

    def is_visible(self, layer: Any) -> bool:
        """As the user chose."""
        return bool(layer.visible) or layer in self._hidden

    def set_visible(self, layer: Any, visible: bool) -> None:
        is_shown = visible and not self._is_out_of_place(layer)
        (self._hidden.add if visible and not is_shown else self._hidden.discard)(layer)
        layer.visible = is_shown

    def chosen_volumes(self) -> list[Any]:
        """The image and labels layers that 2D shows, from the bottom."""
        return [layer for layer in self.viewer.layers if has_voxels(layer) and self.is_visible(layer)]

    def enter(self) -> None:
        viewer = self.viewer
        if self.is_on:
            return
        self.is_on = True
        if region := volume_view_of(viewer):
            self._hidden.update(region.hand_over())
        self._hide()
        if viewer.dims.ndisplay == 2:
            self._before = SavedView(viewer)
            with self._switching():
                if set(viewer.dims.order[-3:]) != set(space_axes(viewer).values()):
                    viewer.dims.order = tuple(range(viewer.dims.ndim))
                viewer.dims.ndisplay = 3
            turn_obliquely(viewer)
        self._reveal()

    def leave(self) -> None:
        """Back to 2D, and to the view from which it was entered."""
        before, self._before, self.is_on = self._before, None, False
        self._hide()
        with self._switching():
            if before:
                before.restore(self.viewer)
            self.viewer.dims.ndisplay = 2
        self._reveal()

    @contextlib.contextmanager
    def _switching(self) -> Iterator[None]:
        self._is_switching = True
        try:
            yield
        finally:
            self._is_switching = False

    def _before_switch(self, _: object = None) -> None:
        if not self._is_switching:
            viewer, self._before = self.viewer, None
            has_meshes = self.awaited > 0 or any(self.is_visible(layer) for layer in self.surfaces)
            self.is_on = viewer.dims.ndisplay == 3 and has_meshes and not volume_view_of(viewer)
            self._hide()

    def _after_switch(self, _: object = None) -> None:
        if not self._is_switching:
            self._reveal()

    def _is_out_of_place(self, layer: Any) -> bool:
        return has_voxels(layer) if self.is_on else layer in self.surfaces

    def _hide(self) -> None:
        for layer in self.viewer.layers:
            if layer.visible and self._is_out_of_place(layer):
                self.set_visible(layer, True)

    def _reveal(self) -> None:
        for layer in self.viewer.layers:
            if layer in self._hidden:
                self.set_visible(layer, True)
        self._on_switch()
