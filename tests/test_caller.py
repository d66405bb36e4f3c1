"""The one look at the call stack. A failure here means that napari has moved something that viewer/caller.py names."""

from pathlib import Path

import napari
import numpy as np
import pytest
from gui import click_slider, window_of
from qtpy.QtCore import QPoint, QPointF, Qt, QTimer
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import QApplication, QOpenGLWidget

import napari_ome_regions as omr
from napari_ome_regions.viewer.caller import find_caller


class Spy:
    """An array that notes who reads it."""

    def __init__(self, *shape):
        self.shape, self.ndim, self.size, self.dtype = shape, len(shape), np.prod(shape), np.dtype("u1")
        self.reads = []

    def __getitem__(self, key):
        self.reads.append((key, find_caller()))
        return np.zeros(self.shape, self.dtype)[key]

    def __array__(self, dtype=None, copy=None):
        self.reads.append((None, find_caller()))
        return np.zeros(self.shape, self.dtype)


def callers(*spies):
    found = [caller for spy in spies for _, caller in spy.reads]
    for spy in spies:
        spy.reads.clear()
    assert found
    return found


@pytest.fixture
def levels(viewer):
    spies = [Spy(20, 2000, 2000), Spy(10, 100, 100)]
    viewer.add_image(spies, multiscale=True, contrast_limits=(0, 1))
    viewer.scene.camera.zoom = 3
    viewer.screenshot(flash=False)
    callers(*spies)
    return spies


@pytest.mark.parametrize("shapes", [[(4, 8, 8)], [(4, 8, 8), (2, 4, 4)], [(8, 8), (4, 4)]])
def test_a_new_layer_slices(shapes):
    spies = [Spy(*shape) for shape in shapes]
    napari.layers.Image(spies if len(spies) > 1 else spies[0], contrast_limits=(0, 1))
    assert all(caller.is_slicing and caller.is_new_layer for caller in callers(*spies))


def test_a_script_that_reads_is_not_napari_slicing(viewer, levels):
    viewer.dims.events.point.connect(lambda: viewer.layers[0].data[0][0, 0, 0])
    viewer.dims.set_current_step(0, 3)
    assert [caller.is_slicing for caller in callers(levels[0])] == [True, False]


def test_moves_by_code(viewer, levels):
    viewer.dims.set_current_step(0, 3)
    viewer.scene.camera.center = (0, 300, 300)
    viewer.window.screenshot(flash=False, canvas_only=True)
    assert {(c.is_slicing, c.is_new_layer, c.is_by_hand) for c in callers(*levels)} == {(True, False, False)}


def test_moves_by_hand(qtbot, viewer, levels):
    click_slider(qtbot, viewer, 0.2)
    assert {(c.is_slicing, c.is_by_hand, c.is_painting) for c in callers(*levels)} == {(True, True, False)}
    canvas = window_of(viewer).findChild(QOpenGLWidget)
    qtbot.keyClick(canvas, Qt.Key.Key_Right)
    assert all(caller.is_by_hand for caller in callers(*levels))
    place, none = QPointF(99, 99), Qt.KeyboardModifier.NoModifier
    turn = (QPoint(), QPoint(0, -3000), Qt.MouseButton.NoButton, none, Qt.ScrollPhase.NoScrollPhase, False)
    QApplication.postEvent(canvas, QWheelEvent(place, place, *turn))
    qtbot.waitUntil(lambda: any(spy.reads for spy in levels))
    assert all(caller.is_by_hand and caller.is_painting for caller in callers(*levels))


def test_a_users_own_callback_is_code(qtbot, viewer, levels):
    QTimer.singleShot(0, lambda: viewer.dims.set_current_step(0, 3))
    qtbot.waitUntil(lambda: bool(levels[0].reads))
    assert not any(caller.is_by_hand for caller in callers(*levels))


def test_only_a_thumbnail_is_read_without_corners(viewer, levels):
    viewer.dims.set_current_step(0, 3)
    assert [[key.count(slice(None)) for key, _ in spy.reads] for spy in levels] == [[0], [2]]


def test_the_event_loop_is_where_it_is_looked_for():
    assert napari.run.__module__ == "napari._qt.qt_event_loop"


def test_nothing_else_looks_at_the_stack():
    files = Path(omr.__file__).parent.rglob("*.py")
    words = ("_getframe", "currentframe", "inspect.stack")
    assert [path.name for path in files if any(map(path.read_text("utf-8").__contains__, words))] == ["caller.py"]
