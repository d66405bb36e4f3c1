"""Proofreading by mouse and keys."""

import shutil
import threading

import numpy as np
import pytest
import stores
import zarr
from gui import LEFT, canvas_text, canvas_widget, click, click_slider, dock, open_in, picture, press, save_as, settle
from labelled import LABELS, at_centres, grids_of, voxels
from napari.qt import QtViewer
from napari.settings import get_settings
from qtpy.QtCore import QEvent, QPoint, QPointF, Qt
from qtpy.QtGui import QMouseEvent, QOpenGLContext
from qtpy.QtWidgets import QApplication, QFileDialog, QMessageBox, QPushButton

import napari_ome_regions as omr
from napari_ome_regions.overlay.folder import edits_home
from napari_ome_regions.viewer import open_workspace, save_workspace
from napari_ome_regions.viewer.docks import open_dock
from napari_ome_regions.viewer.navigation.world import go_to, show_plane

SHIFT, CONTROL = Qt.KeyboardModifier.ShiftModifier, Qt.KeyboardModifier.ControlModifier
SHAPE = (70, 120, 160)


def cell_ids():
    """Balls 3 and 4; a dumbbell 7; two pieces of 9."""
    at, ids = np.ogrid[: SHAPE[0], : SHAPE[1], : SHAPE[2]], np.zeros(SHAPE, "u1")
    for value, y, x in ((3, 25, 25), (4, 25, 70), (7, 80, 30), (7, 80, 52), (9, 30, 130), (9, 90, 130)):
        ids[stores.ball(at, (34, y, x), 12)] = value
    return ids


IDS = cell_ids()


def write_store(path):
    image, grids = np.where(IDS > 0, 180, 60).astype("u1"), grids_of(SHAPE)
    for inner, data, extra in (("", image, None), ("labels/ids", IDS, LABELS)):
        levels = [(at_centres(data, (10, 10, 10), grid), *grid[1:]) for grid in grids]
        stores.write_pyramid(path / inner, levels, extra=extra)
    stores.write_group(path / "labels", {"labels": ["ids"]})
    return path


class Hand:
    """Positions are voxels of 10 nm, down and across the canvas."""

    def __init__(self, qtbot, viewer, widget):
        self.qtbot, self.viewer, self.dock, self.canvas = qtbot, viewer, widget, canvas_widget(widget)

    def pixel(self, down, across):
        camera, (height, width) = self.viewer.scene.camera, self.viewer.canvas.size
        y, x = (np.array([down, across]) / 100 - camera.center[-2:]) * camera.zoom
        return QPoint(round(x + width / 2), round(y + height / 2))

    def click(self, *places):
        for place in places:
            self.qtbot.mouseClick(self.canvas, LEFT, pos=self.pixel(*place))
            settle(self.qtbot, self.viewer)

    def drag(self, first, *others, release=True):
        self.qtbot.mousePress(self.canvas, LEFT, pos=self.pixel(*first))
        for place in others:
            self.qtbot.wait(30)  # vispy drops moves that come faster
            self.qtbot.mouseMove(self.canvas, self.pixel(*place))
        self.qtbot.wait(30)
        if release:
            self.qtbot.mouseRelease(self.canvas, LEFT, pos=self.pixel(*(first, *others)[-1]))

    def key(self, key, modifiers=Qt.KeyboardModifier.NoModifier):
        self.qtbot.keyClick(self.canvas, key, modifiers)

    def press(self, button):
        press(self.qtbot, self.viewer, self.dock.tools.buttons[button] if isinstance(button, str) else button)

    def choose(self, mode, size=5):
        self.layer.mode, self.layer.brush_size = mode, size

    @property
    def layer(self):
        return self.dock.editor.layer

    @property
    def history(self):
        return [str(action) for action in self.dock.editor.edits.history]

    def on_disk(self):
        """Through a copy, of which this process remembers nothing."""
        folder = self.dock.editor.edits.folder
        shutil.rmtree(copy := folder.with_name("copy"), ignore_errors=True)
        return voxels(omr.open_pyramid(shutil.copytree(folder, copy)))

    def shown_at(self, *place):
        return self.layer.get_value((self.viewer.dims.point[0], *np.divide(place, 100)), world=True)[1]


@pytest.fixture
def store(tmp_path):
    return write_store(tmp_path / "bucket/cell.zarr")


def forget_chunks():
    omr.set_cache_bytes(0)
    omr.set_cache_bytes(None)
    omr.set_disk_cache_bytes(0)


def begin(qtbot, viewer, source):
    open_in(qtbot, viewer, source)
    hand = Hand(qtbot, viewer, dock(viewer, "Edit"))
    hand.press(hand.dock.start.edit_button)
    return hand


@pytest.fixture
def hand(qtbot, viewer, store):
    return begin(qtbot, viewer, store)


def test_edit_asks_nothing_and_a_stroke_shows_at_once_and_is_on_the_disk_when_it_ends(qtbot, viewer, hand):
    assert [layer.name for layer in viewer.layers] == ["cell", "ids (edits)"]
    assert hand.dock.editor.edits.folder == edits_home() / "cell-ids.edits"
    assert (hand.layer.multiscale, hand.layer.selected_label) == (True, 256)
    hand.key(Qt.Key.Key_2)
    assert hand.layer.mode == "paint"
    hand.choose("paint")
    hand.drag((55, 20), (55, 60), (55, 100), release=False)
    assert (hand.shown_at(55, 80), hand.history) == (256, [])
    qtbot.mouseRelease(hand.canvas, LEFT, pos=hand.pixel(55, 100))
    down, across = np.ogrid[: SHAPE[1], : SHAPE[2]]
    expected = IDS.astype(int)
    expected[34][(down - 55) ** 2 + (across - np.clip(across, 20, 100)) ** 2 <= 2.5**2] = 256
    np.testing.assert_array_equal(hand.on_disk(), expected)
    assert hand.history == ["Paint 256"]

    hand.choose("erase", 7)
    hand.click((25, 25))
    erased = np.where((down - 25) ** 2 + (across - 25) ** 2 <= 3.5**2, 0, expected[34])
    np.testing.assert_array_equal(hand.on_disk()[34], erased)
    hand.key(Qt.Key.Key_Z, CONTROL)
    assert hand.shown_at(25, 25) == 3
    viewer.layers.selection.active = viewer.layers["cell"]
    hand.key(Qt.Key.Key_Z, CONTROL)
    np.testing.assert_array_equal(hand.on_disk(), IDS)
    hand.key(Qt.Key.Key_Z, CONTROL | SHIFT)
    np.testing.assert_array_equal(hand.on_disk(), expected)


@pytest.mark.parametrize("plane", ["yx", "zx", "zy"])
def test_brush_polygon_fill_and_picker_work_in_each_plane(qtbot, viewer, hand, plane):
    show_plane(viewer, tuple(plane))
    go_to(viewer, {"z": 0.34, "y": 0.25, "x": 0.7}, 0.003)
    settle(qtbot, viewer)
    key = tuple(slice(None) if axis in plane else at for axis, at in zip("zyx", (34, 25, 70), strict=True))
    on_ball = tuple(at for axis, at in zip("zyx", (34, 25, 70), strict=True) if axis in plane)
    expected = IDS.astype(int)
    hand.choose("pick")
    hand.click(on_ball)
    assert hand.layer.selected_label == 4
    hand.choose("paint", 1)
    hand.click((5, 8))
    expected[key][5, 8] = 4
    hand.key(Qt.Key.Key_M)
    hand.choose("polygon")
    hand.click((52, 40), (52, 60), (62, 60), (62, 40))
    hand.key(Qt.Key.Key_Return)
    expected[key][52:63, 40:61] = 257
    hand.choose("fill")
    hand.click(on_ball)
    expected[key][IDS[key] == 4] = 257
    np.testing.assert_array_equal(hand.on_disk(), expected)
    assert hand.history == ["Paint 4", "Paint 257", "Fill 257"]


def test_a_fill_and_a_polygon_have_no_edge_where_the_view_ends(qtbot, viewer, hand):
    go_to(viewer, {"y": 0.55, "x": 0.1}, 0.0003)
    hand.choose("polygon")
    hand.click((52, 5), (58, 5))
    go_to(viewer, {"y": 0.55, "x": 1.5})
    hand.click((58, 150), (52, 150))
    hand.key(Qt.Key.Key_Return)
    hand.key(Qt.Key.Key_N, SHIFT)
    hand.choose("fill")
    hand.click((55, 148))
    expected = IDS.astype(int)
    expected[34, 52:59, 5:151] = 257
    np.testing.assert_array_equal(hand.on_disk(), expected)


def hover(hand, *place):
    """`qtbot.mouseMove` would move the real pointer, which may be over the window of another test."""
    at, none = QPointF(hand.pixel(*place)), Qt.MouseButton.NoButton
    event = QMouseEvent(QEvent.Type.MouseMove, at, at, none, none, Qt.KeyboardModifier.NoModifier)
    QApplication.sendEvent(hand.canvas, event)


@pytest.mark.parametrize("is_given_up", [False, True])
def test_the_lasso_is_one_edit_however_slow_and_esc_takes_it_back(qtbot, viewer, hand, is_given_up):
    hand.choose("paint", 1)
    qtbot.mouseClick(hand.canvas, Qt.MouseButton.RightButton, pos=hand.pixel(52, 80))
    for place in ((52, 100), (62, 100), (62, 80)):
        qtbot.wait(400)
        hover(hand, *place)
    qtbot.waitUntil(lambda: hand.shown_at(62, 90) == 256)
    if is_given_up:
        hand.key(Qt.Key.Key_Escape)
    qtbot.wait(900)
    hover(hand, 52, 80)
    settle(qtbot, viewer)
    expected = IDS.astype(int)
    expected[34, 52:63, 80:101] = 0 if is_given_up else 256
    np.testing.assert_array_equal(hand.on_disk(), expected)
    assert (hand.shown_at(62, 90), hand.layer.mode) == (expected[34, 62, 90], "paint")
    assert hand.history == ([] if is_given_up else ["Paint 256"])


def test_napari_s_new_button_gives_a_new_id(qtbot, hand):
    hand.choose("paint")
    hand.click((55, 80))
    buttons = hand.dock.window().findChildren(QPushButton)
    click(qtbot, next(button for button in buttons if button.text() == "new" and button.isVisible()))
    assert hand.layer.selected_label == 257


def test_a_layer_is_freed_in_the_context_of_its_own_canvas(viewer, hand):
    """In any other, software OpenGL may crash at the next frame."""
    contexts = []
    viewer.layers.events.removed.connect(lambda _: contexts.append(QOpenGLContext.currentContext()), position="first")
    hand.canvas.doneCurrent()
    viewer.layers.remove("cell")
    assert contexts == [hand.canvas.context()]


def test_preserve_labels_and_a_ball_brush_do_as_on_napari_s_own_layer(viewer, hand):
    plain = viewer.add_labels(IDS.astype("u2"), scale=hand.layer.scale, units=hand.layer.units)
    for layer in (plain, hand.layer):
        layer.preserve_labels, layer.n_edit_dimensions, layer.brush_size = True, 3, 14
        with layer.block_history():
            layer.paint((30, 30, 38), 50)
            layer.paint((1, 118, 0), 50)
        layer.selected_label = 7
        layer.paint((34, 66, 30), 0)
        layer.fill((34, 25, 70), 60)
        layer.preserve_labels = False
        layer.fill((34, 30, 130), 60)
    np.testing.assert_array_equal(hand.on_disk(), plain.data)
    assert hand.history == ["Paint 50", "Erase", "Fill 60"]


def test_each_tool_has_a_key_and_works_by_clicks(qtbot, viewer, hand):
    hand.key(Qt.Key.Key_M, SHIFT)
    assert hand.dock.tools.buttons["Merge"].isChecked()
    hand.click((25, 70), (55, 100))
    assert canvas_text(viewer) == "Merge: click the object that joins 4.\nThat is the background."
    hand.click((25, 25))
    assert hand.shown_at(25, 25) == 4
    hand.key(Qt.Key.Key_S, SHIFT)
    hand.click((80, 25), (80, 58))
    hand.key(Qt.Key.Key_C, SHIFT)
    hand.click((90, 130))
    hand.key(Qt.Key.Key_D, SHIFT)
    hand.drag((25, 70), (30, 75))  # moves the view, and is no click
    hand.click((90, 130))
    hand.key(Qt.Key.Key_Escape)
    hand.click((25, 70))
    assert hand.history == ["Merge 3 into 4", "Split 257 off 7", "Split 258 off 9", "Delete 9"]
    assert hand.on_disk()[34][[25, 25, 80, 80, 30, 90], [25, 70, 30, 52, 130, 130]].tolist() == [4, 4, 7, 257, 258, 0]
    assert canvas_text(viewer) == ""
    for _ in range(4):
        hand.press("Undo")
    np.testing.assert_array_equal(hand.on_disk(), IDS)


def test_a_tool_is_put_down_when_another_dock_comes_to_the_front(qtbot, viewer, hand):
    hand.press("Delete")
    open_dock(viewer, "Region").bring_to_front()
    qtbot.wait(100)
    hand.click((25, 25))
    assert (hand.history, hand.dock.editor.tool) == ([], None)


def test_with_async_slicing_strokes_and_clicks_work_too(qtbot, viewer, hand):
    get_settings().experimental.async_ = True
    hand.choose("paint")
    hand.drag((55, 20), (55, 60), (55, 100))
    settle(qtbot, viewer)
    assert hand.shown_at(55, 80) == 256
    hand.press("Merge")
    hand.click((25, 70), (55, 80))
    assert (hand.history, hand.shown_at(55, 80)) == (["Paint 256", "Merge 256 into 4"], 4)


@pytest.mark.parametrize("dtype", ["u2", "u8"])
def test_a_new_id_is_visible_on_labels_with_colours_of_their_own(qtbot, viewer, tmp_path, dtype):
    legend = {"image-label": {"colors": [{"label-value": 3, "rgba": [255, 0, 0, 255]}]}}
    levels = [(IDS.astype(dtype), [10] * 3, [0] * 3)]
    hand = begin(qtbot, viewer, stores.write_pyramid(tmp_path / "ids.zarr", levels, extra=legend))
    hand.choose("paint", 9)
    hand.click((55, 80))
    assert hand.on_disk()[34, 55, 80] == hand.layer.selected_label > 65535
    pixels, (down, across) = picture(viewer)
    red, painted = (
        pixels[np.searchsorted(down, y), np.searchsorted(across, x)] for y, x in ((0.25, 0.25), (0.55, 0.8))
    )
    assert red[0] > 100 > 5 > red[1]
    assert painted.max() > 50


@pytest.mark.parametrize("only_selected", [False, True])
def test_a_large_new_id_survives_side_planes_and_slices_beyond_the_labels(
    qtbot, viewer, store, tmp_path, only_selected
):
    open_in(qtbot, viewer, store)
    levels = [(IDS[:50].astype("u2"), [10] * 3, [0] * 3)]
    hand = begin(qtbot, viewer, stores.write_pyramid(tmp_path / "short.zarr", levels, extra=LABELS))
    viewer.dims.set_point(0, 0.65)
    viewer.dims.set_point(0, 0.34)
    hand.layer.show_selected_label = only_selected
    open_dock(viewer, "Views").bring_to_front()
    settle(qtbot, viewer)
    sides = [canvas.viewer for canvas in hand.dock.window().findChildren(QtViewer) if canvas.viewer is not viewer]
    shown = [(side.layers[-1].selected_label, side.layers[-1].show_selected_label) for side in sides]
    assert shown == [(65536, only_selected)] * 2


def test_edited_labels_come_back_with_a_workspace(qtbot, viewer, hand, tmp_path):
    hand.press("Delete")
    hand.click((25, 25))
    save_workspace(viewer, tmp_path / "work.regions.json")
    viewer.layers.clear()
    open_workspace(viewer, tmp_path / "work.regions.json")
    settle(qtbot, viewer)
    np.testing.assert_array_equal(viewer.layers["ids (edits)"].data[0], np.where(IDS == 3, 0, IDS))
    hand.press(hand.dock.start.edit_button)
    assert hand.history == ["Delete 3"]


def test_fill_between_joins_two_painted_slices_and_the_history_goes_back_to_each(qtbot, viewer, hand):
    hand.choose("paint", 9)
    for z in (5, 15):
        viewer.dims.set_point(0, z / 100)
        hand.click((60, 100))
    hand.press("Fill between")
    hand.click((60, 100))
    viewer.dims.set_point(0, 0.05)
    hand.click((60, 100))
    result = hand.on_disk()
    assert all(np.array_equal(result[z], result[5]) for z in range(5, 16))
    assert (result[5, 60, 100], result[4].any(), result[16].any()) == (256, False, False)
    go_to(viewer, {"z": 0.6, "y": 0.1, "x": 0.1}, 0.05)
    view = hand.dock.tools.history
    qtbot.mouseClick(view.viewport(), LEFT, pos=view.visualRect(view.model().index(1)).center())
    assert (viewer.dims.point[0], *viewer.scene.camera.center[-2:]) == pytest.approx((0.15, 0.6, 1), abs=0.011)


def test_zoomed_out_it_says_so_and_paints_nothing_but_objects_can_be_clicked(qtbot, viewer, tmp_path):
    grids = stores.level_grids((8, 6000, 6000), (10, 10, 10), (0, 0, 0), 4)
    stores.write_pyramid(tmp_path / "wide.zarr", grids, extra=LABELS, chunks=256, fill_value=5)
    hand = begin(qtbot, viewer, tmp_path / "wide.zarr")
    hand.choose("paint")
    assert canvas_text(viewer) == "Zoom in to paint."
    hand.drag((3000, 3000), (3100, 3100))
    assert hand.history == []
    go_to(viewer, {"y": 59, "x": 59}, 0.01)
    settle(qtbot, viewer)
    assert canvas_text(viewer) == ""
    hand.click((5900, 5900))
    viewer.reset_view()
    hand.press("Delete")
    hand.click((1000, 1000))
    assert hand.history == ["Paint 256", "Delete 5"]


@pytest.mark.parametrize("fault", ["stall", 500])
@pytest.mark.parametrize("path", ["cell.zarr/s0", "ids/s0"])
def test_nothing_is_painted_against_a_stand_in_or_stripes(qtbot, viewer, store, serve, impatient, path, fault):
    server = serve(store.parent)
    hand = begin(qtbot, viewer, f"{server.url}/cell.zarr")
    server.fault = lambda request: fault if f"{path}/0/" in request.path else None
    forget_chunks()
    click_slider(qtbot, viewer, 0.1)
    if fault == 500:
        qtbot.waitUntil(lambda: "stripes" in canvas_text(viewer), timeout=20_000)
    hand.choose("paint")
    hand.drag((55, 20), (55, 60))
    assert hand.history == []
    assert "has not loaded" in hand.dock.status.text()


def test_the_middle_can_be_painted_while_the_rim_is_still_coming(qtbot, viewer, store, serve):
    server, go_on = serve(store.parent), threading.Event()
    hand = begin(qtbot, viewer, f"{server.url}/cell.zarr")
    server.fault = lambda request: (go_on.wait(20) and None) if request.path.endswith("ids/s0/0/0/0") else None
    forget_chunks()
    click_slider(qtbot, viewer, 0.1)
    qtbot.waitUntil(lambda: hand.shown_at(55, 80) == 0)
    qtbot.wait(300)
    hand.choose("paint")
    hand.drag((55, 70), (55, 90))
    assert (hand.history, hand.shown_at(55, 80), hand.shown_at(5, 5)) == (["Paint 256"], 256, None)
    assert canvas_text(viewer) == "Loading…"
    go_on.set()


def test_a_long_split_shows_progress_keeps_other_edits_out_and_can_be_cancelled(qtbot, viewer, store, serve):
    server, go_on = serve(store.parent), threading.Event()
    hand = begin(qtbot, viewer, f"{server.url}/cell.zarr")
    server.fault = lambda request: (go_on.wait(20) and None) if "ids/s0/0/" in request.path else None
    forget_chunks()
    hand.press("Split")
    hand.click((80, 25))
    qtbot.mouseClick(hand.canvas, LEFT, pos=hand.pixel(80, 58))
    assert hand.dock.progress.isVisible()
    hand.choose("paint")
    hand.drag((55, 20), (55, 60))
    assert "being worked out" in hand.dock.status.text()
    click(qtbot, hand.dock.progress.cancel_button)
    go_on.set()
    qtbot.wait(300)
    assert (hand.history, hand.dock.progress.isVisible()) == ([], False)


def test_a_stroke_that_cannot_be_written_leaves_the_canvas_and_says_so(viewer, hand):
    (hand.dock.editor.edits.folder / "actions.bin").unlink()
    hand.choose("paint")
    hand.drag((55, 20), (55, 60))
    assert "This edit was not made" in hand.dock.status.text()
    assert "Could not write" in canvas_text(viewer)
    assert hand.shown_at(55, 40) == 0


@pytest.mark.parametrize("how", ["done", "bin", "close the dock"])
def test_however_editing_ends_it_goes_on_next_time_with_its_history(qtbot, viewer, store, hand, how):
    keys = dict(viewer.keymap)
    hand.press("Delete")
    hand.click((25, 25))
    if how == "done":
        hand.press(hand.dock.tools.done_button)
        assert not viewer.layers[-1].editable
    elif how == "bin":
        viewer.layers.pop()
    else:
        viewer.window.remove_dock_widget(hand.dock)
    assert len(viewer.keymap) < len(keys)
    viewer.layers.clear()
    hand = Hand(qtbot, viewer, dock(viewer, "Edit"))
    assert hand.dock.start.earlier.currentItem().text().endswith("cell-ids")
    if how == "bin":
        open_in(qtbot, viewer, store)
    hand.press(hand.dock.start.edit_button if how == "bin" else hand.dock.start.go_on_button)
    assert (len(viewer.layers), hand.history) == (2, ["Delete 3"])
    hand.key(Qt.Key.Key_Z, CONTROL)
    assert hand.shown_at(25, 25) == 3


def test_new_labels_on_a_huge_image_are_painted_on_the_chosen_level(qtbot, viewer, tmp_path):
    grids = stores.level_grids((6368, 1600, 12000), (5, 5, 5), (2.5, 2.5, 2.5), 6)
    open_in(qtbot, viewer, stores.write_pyramid(tmp_path / "em.zarr", grids, chunks=128))
    hand = Hand(qtbot, viewer, dock(viewer, "Edit"))
    qtbot.keyClick(hand.dock.start.level, Qt.Key.Key_Down)
    hand.press(hand.dock.start.new_button)
    go_to(viewer, {"z": 20.003, "y": 4, "x": 50}, 0.004)
    settle(qtbot, viewer)
    hand.choose("paint", 1)
    hand.click((400.5, 5000.5))
    labels = omr.open_pyramid(edits_home() / "em-labels.edits")
    assert labels.grid.scale == pytest.approx((0.01,) * 3)
    assert np.argwhere(np.asarray(labels.levels[0].data[1999:2002, 390:410, 4990:5010])).tolist() == [[1, 10, 10]]


def test_a_dropped_folder_opens_follows_a_script_and_refuses_a_second_writer(qtbot, viewer, store, tmp_path):
    with omr.edit(omr.open_pyramid(store / "labels/ids"), tmp_path / "sent.edits") as edits:
        edits.merge([4, 3])
        open_in(qtbot, viewer, edits.folder)
        hand = Hand(qtbot, viewer, dock(viewer, "Edit"))
        edits.merge([9, 4])
        assert viewer.layers[1].get_value((0.34, 0.25, 0.25), world=True) == (0, 9)
        hand.press(hand.dock.start.edit_button)
        assert "being edited in another window" in hand.dock.status.text()
    hand.press(hand.dock.start.edit_button)
    assert (len(viewer.layers), len(hand.history)) == (2, 2)
    hand.press(hand.dock.tools.done_button)
    assert hand.dock.start.earlier.currentItem().text().endswith("sent")


def test_a_folder_whose_source_has_moved_is_opened_over_the_chosen_layer(qtbot, viewer, store, tmp_path, monkeypatch):
    with omr.edit(omr.open_pyramid(store / "labels/ids"), tmp_path / "sent.edits") as edits:
        edits.delete([3])
    moved = shutil.move(store, tmp_path / "mine.zarr")
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(edits.folder))
    hand = Hand(qtbot, viewer, dock(viewer, "Edit"))
    hand.press(hand.dock.start.open_button)
    assert "which is gone" in hand.dock.status.text()
    open_in(qtbot, viewer, moved)
    hand.press(hand.dock.start.open_button)
    assert (hand.history, hand.shown_at(25, 25)) == (["Delete 3"], 0)


def test_save_writes_one_corrected_segmentation_from_either_dock(qtbot, viewer, hand, tmp_path, monkeypatch):
    hand.press("Merge")
    hand.click((25, 70), (25, 25))
    expected = np.where(IDS == 3, 4, IDS)
    save_as(monkeypatch, tmp_path / "whole.zarr")
    hand.press(hand.dock.tools.save_button)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "whole.zarr/s0")[:], expected, strict=True)
    save_as(monkeypatch, tmp_path / "region.zarr")
    hand.press(dock(viewer, "Region").save_button)
    (labels,) = omr.prepare(tmp_path / "region.zarr").pyramids[1:]
    assert labels.name == "ids"
    np.testing.assert_array_equal(voxels(labels), expected)


@pytest.mark.parametrize("answer", ["No", "Yes"])
def test_deleting_earlier_edits_asks_first(hand, monkeypatch, answer):
    folder = hand.dock.editor.edits.folder
    hand.press(hand.dock.tools.done_button)
    monkeypatch.setattr(QMessageBox, "question", lambda *_: getattr(QMessageBox.StandardButton, answer))
    hand.press(hand.dock.start.discard_button)
    assert folder.exists() == (answer == "No") == bool(hand.dock.start.earlier.count())


def test_the_brush_survives_3d_and_works_on_a_flat_pyramid(qtbot, viewer, hand, tmp_path):
    hand.choose("paint")
    viewer.dims.ndisplay = 3
    assert not hand.layer.editable
    viewer.dims.ndisplay = 2
    assert (hand.layer.editable, hand.layer.mode) == (True, "paint")
    viewer.layers.clear()
    levels = [(IDS[34], [10, 10], [0, 0]), (IDS[34, 1::2, 1::2], [20, 20], [5, 5])]
    open_in(qtbot, viewer, stores.write_pyramid(tmp_path / "flat.zarr", levels, "yx", extra=LABELS))
    hand.press(hand.dock.start.edit_button)
    hand.choose("paint", 1)
    hand.click((5, 5), (7, 9))
    assert np.argwhere(hand.on_disk() == 256).tolist() == [[5, 5], [7, 9]]
