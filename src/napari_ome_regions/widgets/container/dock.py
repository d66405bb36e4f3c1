"""The Container dock: an address, and a tree of what is there to tick."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QComboBox, QLineEdit, QPushButton, QTreeWidgetItem, QVBoxLayout

from napari_ome_regions.catalog.container import Container
from napari_ome_regions.catalog.discovery import Entry
from napari_ome_regions.catalog.opening import Opening, open_container, openorganelle_datasets, prepare, prepare_entry
from napari_ome_regions.errors import AccessDeniedError, OmeRegionsError
from napari_ome_regions.formats.workspace import names_workspace
from napari_ome_regions.pyramids.recipe import Kind
from napari_ome_regions.storage.address import Address
from napari_ome_regions.viewer.docks import open_dock
from napari_ome_regions.viewer.layers.build import LayerData
from napari_ome_regions.viewer.layers.builder import LayerBuilder
from napari_ome_regions.viewer.layers.ours import origin_of, our_layers, stream_of
from napari_ome_regions.viewer.navigation.world import look_at_pyramid
from napari_ome_regions.viewer.plugin.settings import follow_settings
from napari_ome_regions.viewer.show import add_layers
from napari_ome_regions.viewer.tasks import Task
from napari_ome_regions.widgets.base import Dock, Message, row
from napari_ome_regions.widgets.container.address import AddressBox
from napari_ome_regions.widgets.container.entries import EntryTree
from napari_ome_regions.widgets.container.ground_truth import GroundTruthControls
from napari_ome_regions.widgets.container.link import link_work
from napari_ome_regions.widgets.container.workspaces import WorkspaceControls
from napari_ome_regions.widgets.parts import Notes, keep_room

if TYPE_CHECKING:
    from napari_ome_regions.viewer.workspaces.opening import Opened


class ContainerDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        follow_settings()
        self.container: Container | None = None
        self._kinds: dict[str, Kind] = {}
        self._twin: Address | None = None

        self.address = AddressBox()
        self.cancel_button, self.twin_button = QPushButton("Cancel"), QPushButton()
        self.search = QLineEdit(placeholderText="Search names and classes", clearButtonEnabled=True)
        self.tree, self.details = EntryTree(), Message()
        self.kind = QComboBox(toolTip="Show the selected row as another kind of layer")
        self.kind.addItem("As image", "image")
        self.kind.addItem("As labels", "labels")
        self.kind.setEnabled(False)
        self.link_button = QPushButton(
            "Copy link", toolTip="A Neuroglancer link to the remote layers, this view and the places"
        )
        self.ground_truth = GroundTruthControls(self.viewer)
        self.workspaces = WorkspaceControls(self, lambda: self.address.storage_options, self._on_workspace)

        # All that grows or shrinks lies next to the tree, which gives way, so that no button moves.
        layout = QVBoxLayout(self)
        layout.setSpacing(4)
        layout.setContentsMargins(6, 4, 6, 2)
        for part in (self.address, self.workspaces, self.workspaces.go_on_button, row(self.search, self.twin_button)):
            layout.addWidget(part)
        layout.addWidget(self.tree, 1)
        layout.addWidget(Notes(self.status, self.details, least=2, most=10))
        for part in (self.ground_truth, row(self.kind, self.link_button, self.cancel_button)):
            layout.addWidget(part)
        keep_room(self.cancel_button)
        self.cancel_button.hide()
        self.twin_button.hide()
        self.setMinimumWidth(400)

        self.address.entered.connect(self.open)
        self.address.datasets_button.clicked.connect(self._list_datasets)
        self.cancel_button.clicked.connect(self._cancel)
        self.twin_button.clicked.connect(self._open_twin)
        self.search.textChanged.connect(self.tree.search)
        self.tree.itemChanged.connect(self._on_tick)
        self.tree.itemDoubleClicked.connect(self._on_double_click)
        self.tree.currentItemChanged.connect(self._describe)
        self.kind.activated.connect(self._on_kind)
        self.link_button.clicked.connect(self._copy_link)
        self.ground_truth.previous.clicked.connect(self._previous_crop)
        self.ground_truth.next.clicked.connect(self._next_crop)
        self.watch(self.viewer.layers.events.inserted, self._on_inserted)
        self.watch(self.viewer.layers.events.removed, self._follow_layers)

    def open(self, source: str | Address) -> None:
        """Show what an address opens at once, and list its container."""
        if isinstance(source, str) and names_workspace(source):
            self.workspaces.open(source)
            return
        builder, options = LayerBuilder(self.viewer), self.address.storage_options

        def work(task: Task) -> tuple[Opening, list[LayerData]]:
            opening = prepare(source, storage_options=options, cancel=task)
            return opening, builder.build(opening, task)

        def done(result: tuple[Opening, list[LayerData]]) -> None:
            add_layers(self.viewer, *result)
            if result[0].container:
                self.browse(result[0].container, *result[0].notices)
            else:
                self.status.say(*result[0].notices)

        self.status.say("Opening…")
        self.tasks.start("open", work, done)

    def _on_workspace(self, opened: Opened) -> None:
        self.status.say("The workspace is open.", *opened.notices)
        self.browse_around(opened)
        if opened.notices:  # the workspace may have raised another dock over them
            self.bring_to_front()
        if any("s3://" in notice for notice in opened.notices):  # so that Open tries again, with what is typed there
            self.address.box.setEditText(str(opened.path))
            self.address.access.show()

    def browse_around(self, opened: Opened) -> None:
        """List the container of a workspace's first layer."""
        origins = filter(None, map(origin_of, opened.layers))
        if address := next((origin.pyramid.address for origin in origins if origin.pyramid.format != "edits"), None):
            options = self.address.storage_options
            self.tasks.start(
                "open",
                lambda task: open_container(address, storage_options=options, cancel=task).whole(task),
                lambda container: self.browse(container, *opened.notices, remember=False),
            )

    def browse(self, container: Container, *notices: str, remember: bool = True) -> None:
        """List a container, in the background."""
        self._leave_container()
        self.container = container
        if remember:
            self.address.remember(container.source)
        elif self.address.access.isHidden():
            self.address.box.setEditText(container.source)

        def work(task: Task) -> tuple[list[Entry], Address | None]:
            found = container.find(on_entry=lambda entry: task.post(lambda: self._on_entry(entry)), cancel=task)
            return found, container.twin(task)

        def done(result: tuple[list[Entry], Address | None]) -> None:
            entries, self._twin = result
            for entry in entries:
                self.tree.put(entry)
            self._settle_tree()
            crops = {entry.name: entry.region for entry in entries if entry.kind == "crop"}
            self.ground_truth.set_regions(crops)
            if self._twin:
                self.twin_button.setText(
                    f"Open the {'zarr' if self._twin.name.endswith('zarr') else 'N5'} copy instead"
                )
                self.twin_button.show()
            counted = f"{len(entries)} found, {len(crops)} of them crops" if crops else f"{len(entries)} found"
            advice = "" if self._shown_addresses() else " Tick what to show."
            more = f"…and {len(container.findings) - 3} more." if len(container.findings) > 3 else ""
            self.status.say(f"{container.name}: {counted}.{advice}", *notices, *container.findings[:3], more)

        self.status.say(f"Searching {container.name}…", *notices)
        self.tasks.start("find", work, done)

    def _leave_container(self) -> None:
        for name in [name for name in self.tasks.running if name not in ("open", "save", "last states")]:
            self.tasks.stop(name)
        self.container, self._kinds, self._twin = None, {}, None
        self.tree.reset_entries()
        self._describe()
        self.ground_truth.set_regions({})
        self.twin_button.hide()

    def _on_entry(self, entry: Entry) -> None:
        self.tree.put(entry)
        if len(self.tree.entries) < 50 or len(self.tree.entries) % 500 == 0:
            self._settle_tree(sort=False)

    def _settle_tree(self, *, sort: bool = True) -> None:
        if sort:
            self.tree.sort_entries()
        self.tree.search(self.search.text())
        self._follow_layers()

    def _list_datasets(self) -> None:
        def done(addresses: dict[str, str]) -> None:
            self._leave_container()
            self.tree.show_addresses(addresses)
            self.search.clear()
            self.status.say(f"{len(addresses)} datasets from OpenOrganelle (CC BY 4.0). Double-click one to open it.")

        self.status.say("Listing OpenOrganelle…")
        self.tasks.start("open", lambda task: openorganelle_datasets(cancel=task), done)

    def _open_twin(self) -> None:
        """The two copies may lie differently, so their layers are never shown together."""
        if self.container and self._twin:
            folder = f"{self._twin.parent}/".replace("\\", "/")
            for layer, origin in list(our_layers(self.viewer)):
                if (
                    stream_of(layer)
                    and origin.pyramid.dataset == self.container.name
                    and origin.pyramid.source.replace("\\", "/").startswith(folder)
                ):
                    self.viewer.layers.remove(layer)
            self.open(self._twin)

    def _cancel(self) -> None:
        self.tasks.stop_all()
        self._settle_tree()
        self.status.say("Cancelled. The list may be incomplete.")

    def on_tasks_changed(self) -> None:
        self.cancel_button.setVisible(self.is_busy)

    def on_error(self, error: OmeRegionsError) -> None:
        super().on_error(error)
        self._follow_layers()
        if isinstance(error, AccessDeniedError) and "s3://" in str(error):
            self.address.access.show()

    def shut_down(self) -> None:
        super().shut_down()
        self.ground_truth.boxes.hide()

    def _shown_addresses(self) -> set[Address | None]:
        return {origin.pyramid.address for _, origin in our_layers(self.viewer) if not origin.pyramid.recipe.crop}

    def _layers_at(self, path: str) -> list[Any]:
        address = self.container and self.container.address / path
        return [
            layer for layer, s in our_layers(self.viewer) if s.pyramid.address == address and not s.pyramid.recipe.crop
        ]

    def _on_inserted(self, event: Any) -> None:
        if (origin := origin_of(event.value)) and self.ground_truth.unknown.isChecked():
            self.ground_truth.colour(event.value, origin.pyramid)
        self._follow_layers()

    def _follow_layers(self, _: object = None) -> None:
        if container := self.container:
            shown = self._shown_addresses()
            self.tree.set_ticks(lambda path: container.address / path in shown or ("add", path) in self.tasks.running)
        self.ground_truth.follow_layers()

    def _on_tick(self, item: QTreeWidgetItem) -> None:
        if (path := self.tree.path_of(item)) is None:
            return
        self.tree.setCurrentItem(item)
        if item.checkState(0) == Qt.CheckState.Checked:
            self._add(path)
        else:
            self.tasks.stop(("add", path))
            for layer in self._layers_at(path):
                self.viewer.layers.remove(layer)

    def _add(self, path: str, then: Callable[[], None] = lambda: None, *, replacing: bool = False) -> None:
        if (container := self.container) is None:
            return
        if self._layers_at(path) and not replacing:
            then()
            return
        builder, kind = LayerBuilder(self.viewer), self._kinds.get(path)

        def work(task: Task) -> tuple[Opening, list[LayerData]]:
            opening = prepare_entry(container, path, kind=kind, cancel=task)
            return opening, builder.build(opening, task)

        def done(result: tuple[Opening, list[LayerData]]) -> None:
            for layer in self._layers_at(path):
                self.viewer.layers.remove(layer)
            add_layers(self.viewer, *result)
            then()

        self.tasks.start(("add", path), work, done)
        self._follow_layers()

    def _describe(self, *_: object) -> None:
        path = self.tree.path_of(self.tree.currentItem())
        entry = self.tree.entries.get(path) if path is not None else None
        self.kind.setEnabled(entry is not None)
        self.details.say(*([entry.path, *(finding.message for finding in entry.findings[:4])] if entry else [path]))
        if entry:
            self.kind.setCurrentIndex(int(self._kinds.get(entry.path, entry.kind) != "image"))

    def _on_kind(self) -> None:
        if (path := self.tree.path_of(self.tree.currentItem())) in self.tree.entries and path is not None:
            stored = self.tree.entries[path].kind
            self._kinds[path] = (
                "crop" if (stored, self.kind.currentData()) == ("crop", "labels") else self.kind.currentData()
            )
            self._add(path, replacing=True)

    def _on_double_click(self, item: QTreeWidgetItem) -> None:
        if address := self.tree.address_of(item):
            self.open(address)
        elif (path := self.tree.path_of(item)) is not None:
            self._add(path, functools.partial(self._visit, path))

    def _visit(self, path: str) -> None:
        layer = self._layers_at(path)[0]
        if (origin := origin_of(layer)) is None:
            return
        pyramid = origin.pyramid
        layer.visible = True
        look_at_pyramid(self.viewer, pyramid)
        if pyramid.is_labels and pyramid.has_units:
            open_dock(self.viewer, "Region").set_region(pyramid.region)
            self.bring_to_front()

    def _previous_crop(self) -> None:
        self._step(-1)

    def _next_crop(self) -> None:
        self._step(1)

    def _step(self, direction: int) -> None:
        """Through the crops that the search leaves, round and round."""
        rows = [self.tree.rows[path] for path, entry in self.tree.entries.items() if entry.kind == "crop"]
        if rows := sorted(item for item in rows if not item.isHidden()):
            current = self.tree.currentItem()
            at = next((n for n, item in enumerate(rows) if item is current), -1 if direction > 0 else 0)
            self.tree.setCurrentItem(item := rows[(at + direction) % len(rows)])
            path = self.tree.path_of(item) or ""
            self._add(path, lambda: self._visit(path) if self.tree.currentItem() is item else None)

    def _copy_link(self) -> None:
        def done(result: tuple[str, list[str]]) -> None:
            QApplication.clipboard().setText(result[0])
            self.status.say("The link is copied.", *result[1])

        try:
            self.tasks.start("link", link_work(self.viewer), done)
        except OmeRegionsError as error:
            self.on_error(error)
