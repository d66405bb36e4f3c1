"""A tree of a container's entries under their roles, with a crop's classes and a plate's wells below them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Mapping
from typing import get_args

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QHeaderView, QStyle, QStyledItemDelegate, QTreeWidget, QTreeWidgetItem

from napari_ome_regions.catalog.discovery import Entry, Role
from napari_ome_regions.findings import Finding
from napari_ome_regions.geometry.units import format_lengths
from napari_ome_regions.text import natural_order, plain, without_markup

_KEY = Qt.ItemDataRole.UserRole
_ROUTINE = ("implied-axes", "plate-overview", "version", "untyped-axes", "geometry-from-image", "offset-from-image")


class _Row(QTreeWidgetItem):
    def __lt__(self, other: QTreeWidgetItem) -> bool:
        return natural_order(self.text(0)) < natural_order(other.text(0))


class _Lengths(QStyledItemDelegate):
    """`335.36 × 256 × 256 nm` is drawn as `335×256×256 nm`, which leaves room for the names. Tooltips have it whole."""

    def displayText(self, value: object, locale: object) -> str:
        return re.sub(r"\d+\.\d+", _shortened, str(value)).replace(" × ", "×")


def _shortened(match: re.Match[str]) -> str:
    number = float(match[0])
    return f"{number:.2g}" if number < 10 else f"{number:.0f}"


class EntryTree(QTreeWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setHeaderLabels(["Name", "Kind", "Voxel", "Extent"])
        self.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        # The names give way, as their rows have tooltips.
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.header().setResizeContentsPrecision(50)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        for column in (2, 3):
            self.setItemDelegateForColumn(column, _Lengths(self))
        self.setIndentation(12)
        self.setStyleSheet(
            "QTreeView { font-size: 8pt }"
            "QTreeView::indicator:unchecked { border: 1px solid gray; width: 11px; height: 11px }"
        )
        self.setUniformRowHeights(True)
        self.setExpandsOnDoubleClick(False)
        self.setMinimumHeight(120)
        self.entries: dict[str, Entry] = {}
        self.rows: dict[str, QTreeWidgetItem] = {}
        """By path: the rows of entries, and of the classes of crops."""
        self._groups: dict[str, QTreeWidgetItem] = {}
        self._named: dict[tuple[str, str], str] = {}

    def reset_entries(self) -> None:
        self.entries, self.rows, self._groups, self._named = {}, {}, {}, {}
        self.clear()
        for role in get_args(Role):
            self._groups[role] = QTreeWidgetItem(self, [role.capitalize()])
            self._groups[role].setFirstColumnSpanned(True)
            self._groups[role].setExpanded(True)
            self._groups[role].setHidden(True)

    def show_addresses(self, addresses: Mapping[str, str]) -> None:
        """Rows that open another container when they are double-clicked."""
        self.reset_entries()
        for name, address in addresses.items():
            QTreeWidgetItem(self, [plain(name), "dataset"]).setData(1, _KEY, address)

    def path_of(self, item: QTreeWidgetItem | None) -> str | None:
        return None if item is None else item.data(0, _KEY)

    def address_of(self, item: QTreeWidgetItem) -> str | None:
        return item.data(1, _KEY)  # type: ignore[no-any-return]

    def put(self, entry: Entry) -> None:
        """Add an entry's row, or bring it up to date."""
        with QSignalBlocker(self):
            self.entries[entry.path] = entry
            item = self.rows.get(entry.path) or self._add(entry)
            outline = entry.outline
            item.setText(1, entry.kind)
            item.setText(2, outline.describe_voxel())
            item.setText(3, format_lengths([float(f"{n:.3g}") for n in entry.region.size.values()], outline.has_units))
            for column in (2, 3):
                item.setToolTip(column, item.text(column))
            doubts: list[Finding] = [finding for finding in entry.findings if finding.code not in _ROUTINE]
            if doubts:
                item.setIcon(0, self.style().standardIcon(QStyle.StandardPixmap.SP_MessageBoxWarning))
            item.setToolTip(0, "\n".join(without_markup(line) for line in (entry.path, *(f.message for f in doubts))))

    def _add(self, entry: Entry) -> QTreeWidgetItem:
        above = entry.path
        while above and (above := posixpath.dirname(above)) not in self.entries:
            pass
        if entry.path and above in self.entries:
            parent, name = self.rows[above], entry.path[len(above) :].lstrip("/").removeprefix("labels/")
            well, _, name = name.rpartition("/")
            if well and f"{above}/{well}" not in self._groups:
                self._groups[f"{above}/{well}"] = _Row(parent, [plain(well)])
            parent.setExpanded(True)
            parent = self._groups[f"{above}/{well}"] if well else parent
        else:
            parent, name = self._groups[entry.role], entry.name
            parent.setHidden(False)
            if (twin := self._named.setdefault((entry.role, name), entry.path)) != entry.path:
                self.rows[twin].setText(0, plain(twin))
                name = entry.path
        item = self._tickable(parent, entry.path, name)
        for class_name in sorted(entry.classes):
            self._tickable(item, posixpath.join(entry.path, class_name), class_name).setText(1, "class")
        return item

    def _tickable(self, parent: QTreeWidgetItem, path: str, name: str) -> QTreeWidgetItem:
        item = self.rows[path] = _Row(parent, [plain(name)])
        item.setData(0, _KEY, path)
        item.setCheckState(0, Qt.CheckState.Unchecked)
        return item

    def sort_entries(self) -> None:
        for group in (*self._groups.values(), *(self.rows[path] for path in self.entries)):
            group.sortChildren(0, Qt.SortOrder.AscendingOrder)

    def set_ticks(self, is_ticked: Callable[[str], bool]) -> None:
        with QSignalBlocker(self):
            for path, item in self.rows.items():
                item.setCheckState(0, Qt.CheckState.Checked if is_ticked(path) else Qt.CheckState.Unchecked)

    def search(self, text: str) -> None:
        """Keep the rows that match, and those above them."""

        def visit(item: QTreeWidgetItem) -> bool:
            below = [visit(item.child(n)) for n in range(item.childCount())]
            path = self.path_of(item)
            if path in self.entries:
                own = self.entries[path].matches(text)
            else:
                words = (item.text(0) if self.address_of(item) else path or "").casefold()
                own = bool(words) and all(word in words for word in text.casefold().split())
            item.setHidden(not (own or any(below)))
            return own or any(below)

        for n in range(self.topLevelItemCount()):
            visit(self.topLevelItem(n))
