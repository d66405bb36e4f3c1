"""The controls for ground truth: stepping through crops, their outlines, unknown voxels and the legend."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QCheckBox, QListView, QListWidget, QListWidgetItem, QPushButton, QVBoxLayout, QWidget

from napari_ome_regions.formats.cellmap import CLASS_IDS, class_colour
from napari_ome_regions.geometry.region import Region
from napari_ome_regions.text import plain
from napari_ome_regions.viewer.layers.colours import UNKNOWN_COLOUR, label_colormap
from napari_ome_regions.viewer.layers.ours import our_layers
from napari_ome_regions.viewer.navigation.boxes import Boxes
from napari_ome_regions.widgets.base import row


class GroundTruthControls(QWidget):
    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = viewer
        self._regions: Mapping[str, Region] = {}
        self.boxes = Boxes(viewer, "crop outlines", "#ff1f8f")
        self.previous, self.next = QPushButton("Previous crop"), QPushButton("Next crop")
        self.outlines, self.unknown = QCheckBox("Outlines"), QCheckBox("Show unknown")
        self.outlines.setToolTip("Draw the box and name of every crop on the image")
        self.unknown.setToolTip("Show voxels that nobody annotated in grey")
        self.outlines.toggled.connect(self._draw_outlines)
        self.unknown.toggled.connect(self._recolour)
        self.legend = QListWidget()
        self.legend.setViewMode(QListView.ViewMode.ListMode)
        self.legend.setFlow(QListView.Flow.LeftToRight)
        self.legend.setWrapping(True)
        self.legend.setResizeMode(QListView.ResizeMode.Adjust)
        self.legend.setIconSize(QSize(12, 12))
        self.legend.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.legend.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.legend.setStyleSheet("QListWidget::item { margin: 0; padding: 1px; min-height: 14px; background: none }")
        self.legend.setFixedHeight(66)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for part in (self.legend, row(self.previous, self.next, self.outlines, self.unknown)):
            layout.addWidget(part)
        self.set_regions({})

    def set_regions(self, regions: Mapping[str, Region]) -> None:
        self._regions = regions
        self._draw_outlines()
        self.follow_layers()

    def follow_layers(self) -> None:
        shown = [origin.pyramid for _, origin in our_layers(self._viewer)]
        names = sorted(
            {name for pyramid in shown for name in pyramid.classes}, key=lambda n: (CLASS_IDS.get(n, 999), n)
        )
        self.legend.clear()
        colours = {name: class_colour(name) for name in names}
        if self.unknown.isChecked():
            colours["unknown"] = UNKNOWN_COLOUR
        for name, colour in colours.items():
            swatch = QPixmap(12, 12)
            swatch.fill(QColor(*colour))
            self.legend.addItem(QListWidgetItem(QIcon(swatch), plain(name)))
        self.legend.setVisible(bool(names))
        self.setVisible(bool(self._regions) or any(pyramid.legend.unknown is not None for pyramid in shown))
        if self.boxes.layer is not None and not self.boxes.is_shown:
            self.outlines.setChecked(False)

    def colour(self, layer: Any, pyramid: Any) -> None:
        if pyramid.is_labels and pyramid.legend.unknown is not None:
            colormap = label_colormap(pyramid.legend, layer.dtype, show_unknown=self.unknown.isChecked())
            layer.colormap = colormap or layer.colormap

    def _recolour(self) -> None:
        for layer, origin in our_layers(self._viewer):
            self.colour(layer, origin.pyramid)
        self.follow_layers()

    def _draw_outlines(self) -> None:
        if self.outlines.isChecked() and self._regions and any(our_layers(self._viewer)):
            self.boxes.show(self._regions)
        else:
            self.boxes.hide()
