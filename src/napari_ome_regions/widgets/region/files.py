"""Asking where to save."""

from __future__ import annotations

import contextlib
from pathlib import Path

import platformdirs
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication, QFileDialog, QFileSystemModel, QMessageBox, QWidget

from napari_ome_regions.export.target import folder_names
from napari_ome_regions.text import without_markup

REGION_FORMATS = {
    "OME-Zarr 0.5 (*.zarr)": ("ome-zarr", ".ome.zarr"),
    "OME-Zarr 0.4 (*.zarr)": ("ome-zarr-0.4", ".ome.zarr"),
    "OME-TIFF for Fiji (*.tif)": ("ome-tiff", ".ome.tif"),
    "funlib arrays (*.zarr)": ("funlib", ".zarr"),
}


def confirm(parent: QWidget, question: str, title: str = "Save") -> bool:
    return bool(QMessageBox.question(parent, title, without_markup(question)) == QMessageBox.StandardButton.Yes)


def ask_for_region(parent: QWidget, name: str) -> tuple[Path, str] | None:
    """The target and its format. The user has agreed to replace whatever is there."""
    target, chosen = _ask(parent, "Save the region", folder_names([name])[0], ";;".join(REGION_FORMATS))
    format, suffix = REGION_FORMATS.get(chosen, ("ome-zarr", ".ome.zarr"))
    if target.lower().endswith((".tif", ".tiff")):
        format = "ome-tiff"
    elif target.lower().endswith(".zarr"):
        format = "ome-zarr" if format == "ome-tiff" else format
    elif target:
        target += suffix
    return (Path(target), format) if _may_write(parent, target) else None


def ask_for_table(parent: QWidget, name: str) -> Path | None:
    return ask_for_file(parent, "Save the table", name, "CSV (*.csv)", ".csv", any_suffix=True)


def ask_for_file(
    parent: QWidget, title: str, name: str, filters: str, suffix: str, *, any_suffix: bool = False
) -> Path | None:
    """A file that ends in `suffix`, or with `any_suffix` in any that was typed. The user has agreed to replace it."""
    target, _ = _ask(parent, title, folder_names([name])[0] + suffix, filters)
    if target and not (Path(target).suffix if any_suffix else target.lower().endswith(suffix)):
        target += suffix
    return Path(target) if _may_write(parent, target) else None


def _may_write(parent: QWidget, target: str) -> bool:
    return bool(target) and (not Path(target).exists() or confirm(parent, f"{target} exists. Replace it?"))


def _ask(parent: QWidget, title: str, name: str, filters: str) -> tuple[str, str]:
    memory = platformdirs.user_state_path("napari-ome-regions") / "last-folder.txt"
    folder = memory.read_text(encoding="utf-8", errors="replace") if memory.is_file() else Path.home()
    entered: list[tuple[str, str]] = []
    QTimer.singleShot(0, lambda: _take_zarr_folders_as_names(entered))
    answer = QFileDialog.getSaveFileName(
        parent, title, str(Path(folder, name)), filters, "", QFileDialog.Option.DontConfirmOverwrite
    )
    target, chosen = entered[0] if entered else answer
    if Path(target).parent.suffix.lower() == ".zarr":  # a system's own dialog has stepped into it
        target = str(Path(target).parent)
    if target:
        with contextlib.suppress(OSError):
            memory.parent.mkdir(parents=True, exist_ok=True)
            memory.write_text(str(Path(target).parent), encoding="utf-8", errors="replace")
    return target, chosen


def _take_zarr_folders_as_names(entered: list[tuple[str, str]]) -> None:
    """An earlier export is a folder, which Qt's dialog would step into when its name is given."""
    dialog = QApplication.activeModalWidget()

    def on_entered(folder: str) -> None:
        if folder.lower().endswith(".zarr"):
            entered.append((folder, dialog.selectedNameFilter()))
            dialog.reject()

    if isinstance(dialog, QFileDialog) and (files := dialog.findChild(QFileSystemModel)):
        files.rootPathChanged.connect(on_entered)
