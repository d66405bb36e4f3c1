"""Driving a napari window as a user does."""

import numpy as np
from napari.qt import QtViewer
from qtpy.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from qtpy.QtGui import QDropEvent
from qtpy.QtWidgets import QApplication, QFileDialog, QOpenGLWidget, QScrollBar, QStyle, QStyleOptionViewItem

from napari_ome_regions.viewer.docks import find_dock
from napari_ome_regions.viewer.streaming.status import STATUS
from napari_ome_regions.viewer.windows import services_of

PLUGIN = "napari-ome-regions"
LEFT = Qt.MouseButton.LeftButton


def settle(qtbot, viewer):
    """Until the docks are idle and the canvas has been drawn with its final pixels."""

    def is_idle():
        return not services_of(viewer).is_busy and not any(dock.is_busy for dock in viewer.window.dock_widgets.values())

    for _ in range(2):
        qtbot.waitUntil(is_idle, timeout=30_000)
        viewer.screenshot(flash=False)
    qtbot.wait(70)
    qtbot.waitUntil(is_idle, timeout=30_000)  # a dock that Qt has only now laid out may have begun its work


def open_in(qtbot, viewer, source):
    layers = viewer.open(str(source), plugin=PLUGIN)
    settle(qtbot, viewer)
    return layers


def dock(viewer, name):
    widget = find_dock(viewer, name) or viewer.window.add_plugin_dock_widget(PLUGIN, name)[1]
    QApplication.processEvents()
    return widget


def click(qtbot, widget):
    widget = getattr(widget, "native", widget)
    assert widget.isVisible()
    assert widget.isEnabled()
    qtbot.mouseClick(widget, LEFT, pos=QPoint(8, widget.height() // 2))


def type_into(qtbot, widget, text):
    widget = getattr(widget, "native", widget)
    widget.selectAll()
    qtbot.keyClicks(widget, str(text))
    qtbot.keyClick(widget, Qt.Key.Key_Return)


def tick(qtbot, view, item):
    view.scrollToItem(item)
    option = QStyleOptionViewItem()
    option.rect = view.visualItemRect(item)
    option.features = QStyleOptionViewItem.ViewItemFeature.HasCheckIndicator
    box = view.style().subElementRect(QStyle.SubElement.SE_ItemViewItemCheckIndicator, option, view)
    qtbot.mouseClick(view.viewport(), LEFT, pos=box.center())


def double_click(qtbot, view, item):
    place = view.visualItemRect(item).topLeft() + QPoint(45, 6)
    qtbot.mouseClick(view.viewport(), LEFT, pos=place)
    qtbot.mouseDClick(view.viewport(), LEFT, pos=place)


def window_of(viewer):
    windows = QApplication.topLevelWidgets()
    return next(canvas for window in windows for canvas in window.findChildren(QtViewer) if canvas.viewer is viewer)


def click_slider(qtbot, viewer, share):
    """A click on the first slider, which takes it there."""
    slider = next(bar for bar in window_of(viewer).dims.findChildren(QScrollBar) if bar.isVisible())
    qtbot.mouseClick(slider, LEFT, pos=QPoint(round(slider.width() * share), slider.height() // 2))


def drop(viewer, *addresses):
    data = QMimeData()
    data.setUrls([QUrl(item) if isinstance(item, str) else QUrl.fromLocalFile(str(item)) for item in addresses])
    event = QDropEvent(QPointF(9, 9), Qt.DropAction.CopyAction, data, LEFT, Qt.KeyboardModifier.NoModifier)
    window_of(viewer).dropEvent(event)


def press(qtbot, viewer, button):
    """The layers that a button adds."""
    before = list(viewer.layers)
    click(qtbot, button)
    settle(qtbot, viewer)
    return [layer for layer in viewer.layers if layer not in before]


def save_as(monkeypatch, path, chosen="OME-Zarr 0.5 (*.zarr)"):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), chosen))


def canvas_widget(any_dock):
    return any_dock.window().findChild(QOpenGLWidget)


def canvas_text(viewer):
    overlay = viewer.canvas.overlays.get(STATUS)
    return overlay.text if overlay is not None and overlay.visible and overlay.opacity else ""


def picture(viewer, *layers):
    """The canvas with only `layers`, and the world position of its pixel centres down and across."""
    viewer.canvas.overlays["scale_bar"].visible = False
    for layer in viewer.layers:
        layer.visible = layer in layers or not layers
    viewer.screenshot(flash=False)
    pixels = viewer.screenshot(flash=False)[..., :3].astype(int)
    camera = viewer.scene.camera
    places = [
        centre + (np.arange(size) + 0.5 - size / 2) * logical / size / camera.zoom
        for centre, size, logical in zip(camera.center[-2:], pixels.shape, viewer.canvas.size, strict=False)
    ]
    return pixels, places


def disc(mask, places):
    """The centre and radius, in world units, of the disc that a mask shows."""
    rows, columns = np.nonzero(mask)
    area = mask.sum() * np.prod([along[1] - along[0] for along in places])
    return places[0][rows].mean(), places[1][columns].mean(), np.sqrt(area / np.pi)
