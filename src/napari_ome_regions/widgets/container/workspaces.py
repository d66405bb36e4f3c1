"""The Container dock's buttons for workspaces."""

from __future__ import annotations

import datetime
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs
from qtpy.QtWidgets import QFileDialog, QHBoxLayout, QMenu, QPushButton, QSizePolicy, QWidget

from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.formats.workspace import SUFFIX
from napari_ome_regions.text import plain, without_markup
from napari_ome_regions.viewer.layers.ours import our_layers, stream_of
from napari_ome_regions.viewer.navigation.voxels import main_layer
from napari_ome_regions.viewer.windows import services_of
from napari_ome_regions.viewer.workspaces.files import read_workspace
from napari_ome_regions.viewer.workspaces.last_state import last_states
from napari_ome_regions.widgets.base import Dock
from napari_ome_regions.widgets.region.files import ask_for_file

if TYPE_CHECKING:
    from napari_ome_regions.viewer.workspaces.opening import Opened

_FILTER = f"Workspaces (*{SUFFIX})"


def describe_last_states(own: Path) -> list[tuple[Path, str]]:
    """Those of other windows than the one that writes to `own`, the newest first."""
    found = []
    for path, time in last_states():
        try:
            layers = read_workspace(path).layers if path != own else ()
        except OmeRegionsError:
            continue
        if layers:
            more = f" and {len(layers) - 1} more" if len(layers) > 1 else ""
            name = plain(layers[0].get("name"))[:28]
            found.append((path, f"{name}{more}, {datetime.datetime.fromtimestamp(time):%d %b %H:%M}"))
    return found


class WorkspaceControls(QWidget):
    """`on_opened` is called with each workspace that they have put into the window."""

    def __init__(self, dock: Dock, options: Callable[[], dict[str, Any]], on_opened: Callable[[Opened], None]) -> None:
        super().__init__()
        self._dock, self._options, self._on_opened = dock, options, on_opened
        self._newest: Path | None = None
        self._name = ""
        self.open_button, self.save_button = QPushButton("Open workspace…"), QPushButton("Save workspace…")
        self.save_button.setToolTip("The layers, how they are shown, the view, the region and the places")
        self.earlier_button = QPushButton("Earlier", toolTip="Go on from one of the last windows")
        self.earlier_button.setMenu(QMenu(self))
        self.go_on_button = QPushButton()
        """For the dock to place. It is offered while nothing else has been opened."""
        self.go_on_button.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.go_on_button.hide()
        self.earlier_button.setEnabled(False)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for button in (self.open_button, self.save_button, self.earlier_button):
            layout.addWidget(button)
        self.open_button.clicked.connect(self._choose)
        self.save_button.clicked.connect(self._save)
        self.go_on_button.clicked.connect(self._go_on_from_newest)
        own = services_of(dock.viewer).last_state.path
        dock.tasks.start("last states", lambda task: describe_last_states(own), self._offer)

    def _offer(self, states: list[tuple[Path, str]]) -> None:
        for path, text in states:
            self.earlier_button.menu().addAction(text.replace("&", "&&"), functools.partial(self.go_on, path))
        self.earlier_button.setEnabled(bool(states))
        if states:
            self._newest, text = states[0]
            self.go_on_button.setText(f"Go on from {text}".replace("&", "&&"))
            self.go_on_button.setToolTip(without_markup(f"The last window, as it was: {text}"))
            self.go_on_button.setVisible(not self._name)

    def _go_on_from_newest(self) -> None:
        if self._newest:
            self.go_on(self._newest)

    def go_on(self, path: Path) -> None:
        self.open(path, is_last_state=True)

    def open(self, source: str | os.PathLike[str], *, is_last_state: bool = False) -> None:
        from napari_ome_regions.viewer.workspaces.opening import preparation, restore
        from napari_ome_regions.viewer.workspaces.preparing import PreparedWorkspace

        dock = self._dock

        def done(prepared: PreparedWorkspace) -> None:
            if is_last_state:
                _remove_demo(dock.viewer, list(prepared.present.values()))
                if not len(dock.viewer.layers):  # it is that window again, and need not push an older one off the list
                    services_of(dock.viewer).last_state.path = prepared.path
            self._name = "workspace" if is_last_state else prepared.path.name.removesuffix(SUFFIX)
            self.go_on_button.hide()
            self._on_opened(restore(dock.viewer, prepared))

        dock.status.say("Opening…")
        dock.tasks.start("open", preparation(dock.viewer, source, self._options()), done)

    def _choose(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a workspace", "", f"{_FILTER};;JSON (*.json)")[0]:
            self.open(path)

    def _save(self) -> None:
        from napari_ome_regions.viewer.workspaces.saving import save_snapshot
        from napari_ome_regions.viewer.workspaces.snapshot import Snapshot

        dock, layer = self._dock, main_layer(self._dock.viewer)
        if layer is None:
            dock.status.say("There is nothing to save yet. Open an image first.", error=True)
        elif target := ask_for_file(self, "Save the workspace", self._name or layer.name, _FILTER, SUFFIX):
            snapshot, self._name = Snapshot.of(dock.viewer), target.name.removesuffix(SUFFIX)
            dock.tasks.start(
                "save",
                lambda task: save_snapshot(snapshot, target),
                lambda saved: dock.status.say(f"Saved {saved.path}.", *saved.notices),
            )


def _remove_demo(viewer: Any, kept: list[Any]) -> None:
    """`ome-regions view` starts with it, and it has no place in the user's own work."""
    for layer, origin in list(our_layers(viewer)):
        is_demo = origin.pyramid.address and Path(origin.pyramid.source).is_relative_to(
            platformdirs.user_cache_path("napari-ome-regions")
        )
        if is_demo and stream_of(layer) and layer not in kept:
            viewer.layers.remove(layer)
