"""The Region dock saves, measures and shows in 3D what the user sees, and asks where as a user expects."""

import numpy as np
import pytest
import stores
from gui import dock, open_in, press, save_as, tick
from napari.layers._layer_actions import _duplicate_layer
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication, QFileDialog, QLineEdit, QMessageBox
from test_region_dock import choose_level

import napari_ome_regions as omr

IMAGE, IDS = stores.noise((2, 8, 32, 32)), np.ones((8, 32, 32), "u1")
LEFT_HALF, RIGHT_HALF = omr.Region(x=(-0.005, 0.155)), omr.Region(x=(0.155, 0.315))


@pytest.fixture
def region(qtbot, viewer, tmp_path):
    levels = [(IMAGE, [1, 10, 10, 10], [0] * 4), (IMAGE[:, ::2, ::2, ::2], [1, 20, 20, 20], [0, 5, 5, 5])]
    stores.write_pyramid(tmp_path / "a.zarr", levels, "czyx")
    stores.write_group(tmp_path / "a.zarr/labels", {"labels": ["ids"]})
    stores.write_image(tmp_path / "a.zarr/labels/ids", IDS)
    open_in(qtbot, viewer, tmp_path / "a.zarr")
    return dock(viewer, "Region")


@pytest.fixture
def save(qtbot, viewer, tmp_path, monkeypatch):
    def run(region):
        save_as(monkeypatch, target := tmp_path / f"out{len(list(tmp_path.iterdir()))}.zarr")
        press(qtbot, viewer, region.save_button)
        return {part.name: np.asarray(part.levels[0].data) for part in omr.prepare(target).pyramids[::-1]}

    return run


def paint(layer, at=(2, 3, 4)):
    layer.brush_size = 1
    layer.paint(at, 99)
    return layer.data


def measured(viewer):
    """The table that Measure has opened. The Region dock comes to the front again."""
    dock(viewer, "Region").bring_to_front()
    return dock(viewer, "Objects").table.result.table


def labels_of(saved):
    return {name: data for name, data in saved.items() if not name.startswith("out")}


def test_paint_is_saved_after_the_dock_was_reopened(qtbot, viewer, region, save):
    painted = paint(press(qtbot, viewer, region.load_button)[-1])
    viewer.window.remove_dock_widget(region)
    np.testing.assert_equal(labels_of(save(dock(viewer, "Region"))), {"ids": painted})


def test_a_duplicate_and_a_new_layer_are_saved_measured_and_can_be_unticked(qtbot, viewer, region, save):
    viewer.layers.selection = press(qtbot, viewer, region.load_button)[-1:]
    _duplicate_layer(viewer.layers)
    duplicate = paint(viewer.layers[-1])
    mine = viewer.add_labels(np.zeros((4, 4, 4), "u2"), name="mine", scale=[0.01] * 3, translate=[0.04] * 3)
    expected = np.zeros(IDS.shape, "u2")
    expected[4:8, 4:8, 4:8] = paint(mine, (1, 1, 1))
    np.testing.assert_equal(
        labels_of(save(region)), {"ids": IDS, "ids_s0_at_0.035_0.155_0.155_m_copy": duplicate, "mine": expected}
    )
    press(qtbot, viewer, region.measure_button)
    (row,) = measured(viewer).rows()
    assert (row["id"], row["voxels"], row["centroid_x_um"]) == (99, 1, pytest.approx(0.05))
    tick(qtbot, region.choices.labels, region.choices.labels.findItems("mine", Qt.MatchFlag.MatchExactly)[0])
    assert "mine" not in save(region)
    assert "Not all of mine is in it" in region.status.text()


def test_a_changed_channel_is_saved(qtbot, viewer, region, save):
    _, second, _ = press(qtbot, viewer, region.load_button)
    second.data = 255 - second.data
    (image,) = [data for name, data in save(region).items() if name != "ids"]
    np.testing.assert_array_equal(image, [IMAGE[0], 255 - IMAGE[1]])


def test_edits_at_two_places_are_one_segmentation_for_save_measure_and_3d(qtbot, viewer, region, save):
    for half in (LEFT_HALF, RIGHT_HALF):
        region.set_region(half)
        paint(press(qtbot, viewer, region.load_button)[-1])
    expected = IDS.copy()
    expected[2, 3, [4, 20]] = 99
    region.set_region(omr.Region())
    np.testing.assert_equal(labels_of(save(region)), {"ids": expected})
    viewer.layers.selection = [viewer.layers["ids"]]
    press(qtbot, viewer, region.measure_button)
    assert measured(viewer).columns["voxels"].tolist() == [IDS.size - 2, 2]
    np.testing.assert_array_equal(press(qtbot, viewer, region.volume_button)[-1].data, expected)


def test_coarse_edits_do_not_coarsen_their_source_and_plain_copies_add_nothing(qtbot, viewer, region, save):
    choose_level(qtbot, region, 1)
    coarse = press(qtbot, viewer, region.load_button)[-1]
    choose_level(qtbot, region, 0)
    np.testing.assert_equal(labels_of(save(region)), {"ids": IDS})
    expected = np.kron(paint(coarse), np.ones((2, 2, 2), "u1"))
    np.testing.assert_equal(labels_of(save(region)), {"ids": IDS, "ids_2": expected})


def test_3d_shows_the_painted_layer_itself(qtbot, viewer, region):
    painted = press(qtbot, viewer, region.load_button)[-1]
    paint(painted)
    assert press(qtbot, viewer, region.volume_button) == []
    assert (viewer.dims.ndisplay, painted.visible, viewer.layers["ids"].visible) == (3, True, False)


def answer_dialogs(qtbot, name, button, seen):
    """Type into the file dialog, and answer any question after it."""

    def answer():
        dialog = QApplication.activeModalWidget()
        if isinstance(dialog, QMessageBox):
            seen.append(dialog.text())
            qtbot.mouseClick(dialog.button(button), Qt.MouseButton.LeftButton)
        elif isinstance(dialog, QFileDialog):
            field = dialog.findChild(QLineEdit, "fileNameEdit")
            seen.append((dialog.directory().absolutePath(), field.text()))
            field.setText(name)
            qtbot.keyClick(field, Qt.Key.Key_Return)

    timer = QTimer(interval=200)
    timer.timeout.connect(answer)
    timer.start()
    return timer


def test_saving_again_under_the_same_name_asks_and_then_works(qtbot, viewer, region, tmp_path):
    (folder := tmp_path / "exports").mkdir()
    target, seen, buttons = folder / "cut.ome.zarr", [], QMessageBox.StandardButton
    for name, button, box, width in (
        (str(folder / "cut"), buttons.No, omr.Region(), 32),
        ("cut", buttons.No, LEFT_HALF, 32),
        ("cut", buttons.Yes, LEFT_HALF, 16),
        ("cut.ome.zarr", buttons.Yes, omr.Region(), 32),
    ):
        region.set_region(box)
        timer = answer_dialogs(qtbot, name, button, seen)
        press(qtbot, viewer, region.save_button)
        timer.stop()
        assert omr.open_pyramid(target).grid.shape[-1] == width
    assert seen[1:] == [(folder.as_posix(), "a_channel_0_s0"), f"{target} exists. Replace it?"] * 3

    (target / "notes.txt").write_text("mine")
    timer = answer_dialogs(qtbot, "cut", buttons.Yes, seen)
    press(qtbot, viewer, region.save_button)
    timer.stop()
    assert (target / "notes.txt").exists()
    assert str(target) in region.status.text()
    assert "--" not in region.status.text()


@pytest.mark.parametrize("button", [QMessageBox.StandardButton.No, QMessageBox.StandardButton.Yes])
def test_an_image_with_nothing_stored_is_saved_only_if_the_user_says_so(qtbot, viewer, tmp_path, button):
    open_in(qtbot, viewer, stores.write_outline(tmp_path / "a.zarr"))
    seen = []
    timer = answer_dialogs(qtbot, str(tmp_path / "out"), button, seen)
    press(qtbot, viewer, dock(viewer, "Region").save_button)
    timer.stop()
    assert "Save it all the same?" in seen[-1]
    assert (tmp_path / "out.ome.zarr").exists() == (button == QMessageBox.StandardButton.Yes)
