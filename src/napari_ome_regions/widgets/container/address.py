"""The Container dock's address box, with recent addresses and the fields for a private bucket."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

import platformdirs
from qtpy.QtCore import Signal
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QFileDialog,
    QFormLayout,
    QLineEdit,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from napari_ome_regions.catalog.drivers.known import file_suffixes
from napari_ome_regions.widgets.base import row

_MOST_RECENT = 12


def _recent_file() -> Path:
    return platformdirs.user_state_path("napari-ome-regions") / "recent-addresses.txt"


def recent_addresses() -> list[str]:
    try:
        return _recent_file().read_text(encoding="utf-8", errors="replace").splitlines()
    except OSError:
        return []


class AddressBox(QWidget):
    entered = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.box = QComboBox()
        self.box.setEditable(True)
        self.box.setCompleter(None)
        self.box.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.box.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.box.addItems(recent_addresses())
        self.box.setCurrentIndex(-1)
        self.box.lineEdit().setMaxLength(2**22)  # Neuroglancer links are long
        self.box.lineEdit().setPlaceholderText("Folder, file, URL or link")
        self.box.lineEdit().returnPressed.connect(self._enter)
        self.box.textActivated.connect(self._enter)
        self.open_button, self.browse_button = QPushButton("Open"), QPushButton("Folder…")
        self.browse_button.setToolTip("A zarr, N5 or precomputed folder, or a folder of sections")
        self.file_button = QPushButton("File…")
        self.file_button.setToolTip("A TIFF, HDF5 or MRC file")
        self.datasets_button = QPushButton("OpenOrganelle")
        self.datasets_button.setToolTip("List OpenOrganelle's datasets. This contacts its bucket.")
        self.open_button.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self.open_button.clicked.connect(self._enter)
        self.browse_button.clicked.connect(self._browse)
        self.file_button.clicked.connect(self._choose_file)

        self.access = QWidget()
        form = QFormLayout(self.access)
        form.setContentsMargins(0, 0, 0, 0)
        titles = {"endpoint_url": "Endpoint", "profile": "Profile", "key": "Key", "secret": "Secret", "token": "Token"}
        self.access_fields = {name: QLineEdit() for name in titles}
        for name, field in self.access_fields.items():
            field.setEchoMode(QLineEdit.EchoMode.Password if name in ("secret", "token") else QLineEdit.EchoMode.Normal)
            field.returnPressed.connect(self._enter)
            form.addRow(titles[name], field)
        self.instance = QCheckBox("Use this cloud machine's credentials")
        form.addRow(self.instance)
        self.access.hide()

        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        choosers = row(self.browse_button, self.file_button, self.datasets_button)
        for part in (row(self.box, self.open_button), choosers, self.access):
            layout.addWidget(part)

    @property
    def storage_options(self) -> dict[str, Any]:
        """Kept in the fields only, and used only while they are shown."""
        options = {name: field.text().strip() for name, field in self.access_fields.items()}
        return {} if self.access.isHidden() else {**options, "instance_credentials": self.instance.isChecked()}

    def remember(self, source: str) -> None:
        """Show an address that holds no secret, and put it first among the recent ones."""
        recent = list(dict.fromkeys([source, *recent_addresses()]))[:_MOST_RECENT]
        with contextlib.suppress(OSError):
            _recent_file().parent.mkdir(parents=True, exist_ok=True)
            _recent_file().write_text("\n".join(recent), encoding="utf-8", errors="replace")
        self.box.clear()
        self.box.addItems(recent)
        self.access.hide()

    def _enter(self, *_: object) -> None:
        self.entered.emit(self.box.currentText())

    def _browse(self) -> None:
        self._chosen(QFileDialog.getExistingDirectory(self, "Open a container, or a folder of sections"))

    def _choose_file(self) -> None:
        patterns = " ".join(f"*{suffix}" for suffix in (*file_suffixes(), ".zip", ".ozx"))
        self._chosen(QFileDialog.getOpenFileName(self, "Open a file", "", f"Images ({patterns});;All files (*)")[0])

    def _chosen(self, path: str) -> None:
        if path:
            self.box.setEditText(path)
            self._enter()
