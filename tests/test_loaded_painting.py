"""Painting on loaded regions and on napari's own layers: new ids, Apply, and what happens when nobody saves it."""

import numpy as np
import pytest
import zarr
from gui import click, dock, open_in, press, save_as, settle
from labelled import voxels
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QPushButton
from test_edit_dock import IDS, Hand, write_store
from test_region_dock import choose_level

import napari_ome_regions as omr
from napari_ome_regions.overlay.folder import kept_home

TOP_LEFT = omr.Region(y=(-0.005, 0.495), x=(-0.005, 0.995))
BOTTOM = omr.Region(y=(0.595, 1.195))


@pytest.fixture
def region(qtbot, viewer, tmp_path):
    open_in(qtbot, viewer, write_store(tmp_path / "cell.zarr"))
    widget = dock(viewer, "Region")
    widget.set_region(TOP_LEFT)
    return widget


def load(qtbot, viewer, region, box=TOP_LEFT):
    region.bring_to_front()
    region.set_region(box)
    layer = press(qtbot, viewer, region.load_button)[-1]
    layer.brush_size = 1
    return layer


def edit_dock(qtbot, viewer):
    hand = Hand(qtbot, viewer, dock(viewer, "Edit"))
    hand.dock.bring_to_front()
    return hand


def kept():
    return [omr.open_pyramid(folder) for folder in sorted(kept_home().glob("*"))]


def test_loaded_layers_say_where_they_are_hide_nothing_else_and_come_once(qtbot, viewer, region):
    other = viewer.add_labels(np.ones((4, 4, 4), "u1"), name="elsewhere", scale=[0.01] * 3, translate=[0.3, 1, 1])
    region.choices.bounds.show_box.value = True
    box = region.choices.bounds.boxes.layer
    load(qtbot, viewer, region)
    where = "(s0 at 0.345, 0.245, 0.495 µm)"
    names = ["cell", "ids", f"cell {where}", other.name, f"ids {where}", box.name]
    assert [layer.name for layer in viewer.layers] == names
    assert viewer.layers.selection.active.name == f"ids {where}"
    assert press(qtbot, viewer, region.load_button) == []
    assert "Already there" in region.status.text()
    qtbot.keyClick(region.choices.level.native, Qt.Key.Key_End)
    assert [len(press(qtbot, viewer, region.load_button)) for _ in range(2)] == [2, 0]


def test_new_ids_of_loaded_layers_collide_neither_with_the_source_nor_with_each_other(qtbot, viewer, region):
    first, hand = load(qtbot, viewer, region), Hand(qtbot, viewer, region)
    first.paint((1, 1, 1), 3)
    hand.key(Qt.Key.Key_M)
    first.paint((2, 2, 2), first.selected_label)
    second = load(qtbot, viewer, region, BOTTOM)
    (button,) = [
        b for b in QApplication.allWidgets() if isinstance(b, QPushButton) and b.text() == "new" and b.isVisible()
    ]
    click(qtbot, button)
    assert 255 < first.selected_label == first.data[2, 2, 2] < second.selected_label
    first.undo()
    first.undo()
    np.testing.assert_array_equal(first.data, IDS[:, :50, :100])
    second.selected_label = 10
    assert second.selected_label == 10


def test_apply_moves_only_what_was_painted_into_the_edits_as_one_action(qtbot, viewer, region):
    layer = load(qtbot, viewer, region)
    Hand(qtbot, viewer, region).key(Qt.Key.Key_M)
    layer.paint((2, 2, 2), own := layer.selected_label)
    layer.paint((34, 25, 25), 0)
    hand = edit_dock(qtbot, viewer)
    hand.press(hand.dock.start.edit_button)
    hand.dock.editor.edits.merge([9, 4])
    hand.dock.editor.edits.write((60, 100, 100), [[[own]]])
    hand.press(hand.dock.apply_button)
    result, expected = hand.on_disk(), np.where(IDS == 4, 9, IDS.astype(int))
    expected[60, 100, 100], expected[34, 25, 25], expected[2, 2, 2] = own, 0, result[2, 2, 2]
    np.testing.assert_array_equal(result, expected)
    assert result[2, 2, 2] not in (0, own)
    assert f"{own} is now {result[2, 2, 2]}" in hand.dock.status.text()
    assert (layer in viewer.layers, viewer.layers[-1], kept(), len(hand.history)) == (False, hand.layer, [], 3)


def test_apply_begins_the_edits_by_itself_and_enlarges_a_coarse_level(qtbot, viewer, region):
    choose_level(qtbot, region, 1)
    load(qtbot, viewer, region).paint((1, 2, 3), 4)
    hand = edit_dock(qtbot, viewer)
    hand.press(hand.dock.apply_button)
    expected = IDS.copy()
    expected[2:4, 4:6, 6:8] = 4
    np.testing.assert_array_equal(hand.on_disk(), expected)


@pytest.mark.parametrize("is_painted", [False, True])
def test_a_copy_from_before_an_edit_does_not_take_it_back_in_a_save(
    qtbot, viewer, region, tmp_path, monkeypatch, is_painted
):
    hand = edit_dock(qtbot, viewer)
    hand.press(hand.dock.start.edit_button)
    layer, expected = load(qtbot, viewer, region), np.where(IDS == 3, 4, IDS)[:, :50, :100]
    if is_painted:
        layer.paint((2, 2, 2), 99)
        expected[2, 2, 2] = 99
    hand.dock.editor.edits.merge([4, 3])
    save_as(monkeypatch, tmp_path / "out.zarr")
    press(qtbot, viewer, region.save_button)
    assert list(zarr.open_group(tmp_path / "out.zarr/labels")) == ["ids"]
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out.zarr/labels/ids/s0")[:], expected)


def test_painting_that_goes_in_the_bin_is_kept_and_comes_back_to_be_applied(qtbot, viewer, region):
    layer = load(qtbot, viewer, region, BOTTOM)
    layer.paint((34, 20, 30), 0)
    viewer.layers.remove(layer)
    settle(qtbot, viewer)
    hand = edit_dock(qtbot, viewer)
    assert "Unsaved painting: ids" in hand.dock.start.earlier.currentItem().text()
    (back,) = press(qtbot, viewer, hand.dock.start.go_on_button)
    np.testing.assert_array_equal(back.data, layer.data, strict=True)
    assert (back.translate, back.scale) == (pytest.approx(layer.translate), pytest.approx(layer.scale))
    back.brush_size = 1
    back.paint((1, 1, 1), 9)
    viewer.layers.remove(back)
    settle(qtbot, viewer)
    assert len(kept()) == 1
    press(qtbot, viewer, hand.dock.start.go_on_button)
    hand.press(hand.dock.start.edit_button)
    hand.dock.editor.edits.delete([9])
    hand.press(hand.dock.apply_button)
    expected = np.where(IDS == 9, 0, IDS)
    expected[34, 80, 30], expected[1, 61, 1] = 0, 9
    np.testing.assert_array_equal(hand.on_disk(), expected)


def test_only_what_is_painted_and_not_saved_is_kept(qtbot, viewer, region, tmp_path, monkeypatch):
    saved, _ = load(qtbot, viewer, region), viewer.add_labels(np.ones((3, 3, 3), "u1"), name="computed")
    saved.paint((1, 1, 1), 99)
    save_as(monkeypatch, tmp_path / "out.zarr")
    press(qtbot, viewer, region.save_button)
    undone = load(qtbot, viewer, region, BOTTOM)
    undone.paint((1, 1, 1), 99)
    undone.undo()
    mine, written = (
        viewer.add_labels(np.zeros((4, 5, 6), "i1"), name=name, scale=[0.02] * 3) for name in ("mine", "written")
    )
    for layer in (mine, written):
        layer.paint((1, 2, 3), -7)
    written.save(str(tmp_path / "written.zarr"), plugin="napari-ome-regions")
    viewer.layers.clear()
    settle(qtbot, viewer)
    (labels,) = kept()
    assert (labels.name, labels.grid.scale, labels.has_units) == ("mine", (0.02,) * 3, True)
    np.testing.assert_array_equal(voxels(labels), mine.data)


def test_painting_that_cannot_be_kept_is_put_back(qtbot, viewer, region):
    kept_home().parent.mkdir(parents=True)
    kept_home().write_text("in the way")
    layer = load(qtbot, viewer, region)
    layer.paint((1, 1, 1), 99)
    viewer.layers.remove(layer)
    qtbot.waitUntil(lambda: viewer.layers[-1].data is layer.data)
    kept_home().unlink()


@pytest.mark.parametrize(
    "ending", ["", "viewer.close()", "QTimer.singleShot(0, QApplication.quit); napari.run(); os._exit(0)"]
)
def test_painting_that_is_open_at_exit_is_kept(tmp_path, python, ending):
    code = f"""
import os, sys, napari, numpy as np, platformdirs, pathlib
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication
platformdirs.user_data_path = lambda name: pathlib.Path(sys.argv[2])
viewer = napari.Viewer()
viewer.open(sys.argv[1], plugin="napari-ome-regions")
layer = viewer.add_labels(np.zeros((4, 5, 6), "u1"), name="mine")
layer.brush_size = 1
layer.paint((1, 2, 3), 7)
{ending}
"""
    done = python(code, write_store(tmp_path / "cell.zarr"), tmp_path / "data")
    assert "Traceback" not in done.stderr
    (folder,) = (tmp_path / "data/unsaved").iterdir()
    assert np.argwhere(voxels(omr.open_pyramid(folder)) == 7).tolist() == [[1, 2, 3]]
