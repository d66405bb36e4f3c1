import json
import os
import threading

import numpy as np
import PIL.Image
import pytest
import stores
from gui import (
    PLUGIN,
    click,
    dock,
    double_click,
    drop,
    open_in,
    picture,
    press,
    settle,
    tick,
    type_into,
)
from napari.components import ViewerModel
from napari.layers import Image, Labels
from napari.settings import get_settings
from napari.utils.notifications import notification_manager
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QFileDialog
from test_openorganelle import STATE, VIEWER, ZARR, both_copies  # noqa: F401

from napari_ome_regions.viewer.docks import find_dock
from napari_ome_regions.widgets.container.address import recent_addresses

CROP1, CROP2 = f"{stores.CROPS}/crop1", f"{stores.CROPS}/crop2"


def names(viewer):
    return [layer.name for layer in viewer.layers]


def paste(qtbot, viewer, text):
    picker = dock(viewer, "Container")
    picker.address.box.setEditText(str(text))
    click(qtbot, picker.address.open_button)
    settle(qtbot, viewer)
    return picker


@pytest.fixture
def picker(qtbot, viewer, cell):
    open_in(qtbot, viewer, cell)
    (widget,) = viewer.window.dock_widgets.values()  # it came by itself
    return widget


def test_rows_describe_the_container_and_ticks_follow_the_layers(qtbot, viewer, picker):
    row = picker.tree.rows[stores.NUCLEUS]
    assert [row.parent().text(0), *map(row.text, range(4))] == [
        "Predictions",
        "nuc",
        "labels",
        "40 × 32 × 32 nm",
        "0.68 × 1.06 × 1.31 µm",
    ]
    assert picker.tree.rows[stores.EM].checkState(0) == Qt.CheckState.Checked
    tick(qtbot, picker.tree, row)
    settle(qtbot, viewer)
    assert names(viewer) == ["jrc_hela-2", "nuc"]
    tick(qtbot, picker.tree, row)
    assert names(viewer) == ["jrc_hela-2"]
    viewer.layers.clear()
    assert picker.tree.rows[stores.EM].checkState(0) == Qt.CheckState.Unchecked


def test_what_was_said_of_a_row_goes_with_its_container(qtbot, viewer, picker, tmp_path):
    tick(qtbot, picker.tree, picker.tree.rows[stores.NUCLEUS])
    assert picker.details.text() == stores.NUCLEUS
    paste(qtbot, viewer, stores.write_pyramid(tmp_path / "a.zarr", [(stores.noise((4, 8, 8)), [10] * 3, [0] * 3)]))
    assert (picker.details.text(), picker.kind.isEnabled()) == ("", False)


def test_it_stays_away_when_there_is_nothing_more(qtbot, viewer, cell):
    open_in(qtbot, viewer, cell / stores.EM)
    assert not viewer.window.dock_widgets


def test_with_several_images_it_asks(qtbot, viewer, tmp_path):
    for name in ("left", "right"):
        stores.write_image(tmp_path / "a.zarr" / name, stores.noise((4, 8, 8)))
    assert open_in(qtbot, viewer, tmp_path / "a.zarr") == []
    picker = dock(viewer, "Container")
    assert "Tick what to show" in picker.status.text()
    tick(qtbot, picker.tree, picker.tree.rows["right"])
    settle(qtbot, viewer)
    assert isinstance(viewer.layers["right"], Image)
    qtbot.keyClick(picker.kind, Qt.Key.Key_Down)
    settle(qtbot, viewer)
    assert isinstance(viewer.layers["right"], Labels)


def test_searching_finds_names_and_classes(qtbot, picker):
    for text, expected in (
        ("MITO", {CROP1, *(f"{CROP1}/mito{end}" for end in ("", "_mem", "_lum"))}),
        ("nuc", {stores.NUCLEUS}),
    ):
        type_into(qtbot, picker.search, text)
        assert {path for path, row in picker.tree.rows.items() if not row.isHidden()} == expected


def test_double_clicking_a_crop_goes_there_and_sets_the_region(qtbot, viewer, picker):
    double_click(qtbot, picker.tree, picker.tree.rows[CROP2])
    settle(qtbot, viewer)
    assert [viewer.dims.point[0], *viewer.scene.camera.center[1:]] == pytest.approx([0.545, 0.876, 0.236], abs=0.005)
    assert dock(viewer, "Region").choices.bounds.region.x == pytest.approx((0.156, 0.316))
    assert [picker.ground_truth.legend.item(n).text() for n in range(picker.ground_truth.legend.count())] == [
        "ecs",
        "cyto",
    ]
    for button, x in ((picker.ground_truth.next, 0.696), (picker.ground_truth.previous, 0.236)):
        click(qtbot, button)
        settle(qtbot, viewer)
        assert viewer.scene.camera.center[2] == pytest.approx(x, abs=0.005)


def test_unknown_voxels_are_clear_until_switched_on(qtbot, viewer, picker):
    picker.tree.rows[CROP1].setExpanded(True)
    tick(qtbot, picker.tree, picker.tree.rows[f"{CROP1}/mito"])
    settle(qtbot, viewer)
    layer = viewer.layers["crop1 mito"]
    assert np.unique(np.asarray(layer.data[0])).tolist() == [0, 7, 255]
    viewer.dims.set_point(0, 0.4625)
    assert not picture(viewer, layer)[0].any()
    click(qtbot, picker.ground_truth.unknown)
    assert picture(viewer, layer)[0].any()


def test_outlines_of_all_crops(qtbot, viewer, picker):
    click(qtbot, picker.ground_truth.outlines)
    outlines = viewer.layers["crop outlines"]
    assert outlines.text.values.tolist() == ["crop1", "crop2"]
    corners = outlines.data[1] * outlines.scale + outlines.translate
    np.testing.assert_allclose(
        [corners.min(axis=0)[1:], corners.max(axis=0)[1:]], [(0.796, 0.156), (0.956, 0.316)], atol=1e-6
    )
    viewer.layers.remove(outlines)
    assert not picker.ground_truth.outlines.isChecked()


def test_bad_input_gets_one_message_and_changes_nothing(qtbot, viewer, picker, tmp_path):
    for text, message in (
        (tmp_path / "<b>x</b>.zarr", "does not exist"),
        ("ftp://host/a", "not supported"),
        ("", "empty"),
    ):
        paste(qtbot, viewer, text)
        assert message in picker.status.text()
        assert picker.status.textFormat() == Qt.TextFormat.PlainText
        assert names(viewer) == ["jrc_hela-2"]
        assert stores.EM in picker.tree.rows


def test_a_drop_opens_and_a_bad_one_gets_one_notice(qtbot, viewer, cell, tmp_path):
    (tmp_path / "zarr.json").write_text("{oops")
    notification_manager.records.clear()
    for path in (tmp_path / "zarr.json", cell / stores.EM / ".zattrs"):
        drop(viewer, path)
    settle(qtbot, viewer)
    assert names(viewer) == ["jrc_hela-2"]
    (notice,) = notification_manager.records
    assert notice.message.startswith(f"{tmp_path / 'zarr.json'} is not valid JSON")


def test_a_first_drop_is_fitted_beside_the_dock_that_it_opens(qtbot, viewer, cell):
    drop(viewer, cell / ".zgroup")
    settle(qtbot, viewer)
    assert (names(viewer), bool(find_dock(viewer, "Container"))) == (["jrc_hela-2"], True)
    shown = np.diff(viewer.layers.extent.world[:, -2:], axis=0)[0] * viewer.scene.camera.zoom
    assert 0.8 < max(shown / viewer.canvas.size) < 1.3  # docks still widen a little as they fill


def test_a_dropped_folder_of_sections_opens_if_we_are_chosen(qtbot, viewer, tmp_path):
    sections = stores.noise((3, 20, 30))
    for number, section in enumerate(sections):
        PIL.Image.fromarray(section).save(tmp_path / f"s{number}.png")
    get_settings().plugins.extension2reader = {f"{tmp_path}{os.sep}": PLUGIN}
    drop(viewer, tmp_path)
    settle(qtbot, viewer)
    data = viewer.layers[0].data
    np.testing.assert_array_equal(data[0] if viewer.layers[0].multiscale else data, sections)


def test_a_prediction_is_clear_where_it_is_low(qtbot, viewer, tmp_path):
    values = np.zeros((2, 40, 40), "u1")
    values[:, :, 20:] = 255
    (em,) = open_in(qtbot, viewer, stores.write_image(tmp_path / "em.zarr", np.full_like(values, 100)))
    alone, _ = picture(viewer, em)
    open_in(qtbot, viewer, stores.write_image(tmp_path / "mito_pred.zarr", values))
    both, _ = picture(viewer)
    row, middle = len(both) // 2, both.shape[1] // 2
    assert (both[row, middle - 40] == alone[row, middle - 40]).all()
    assert both[row, middle + 40, 1] < alone[row, middle + 40, 1] / 2


def test_a_plate_is_a_tree_of_wells_under_its_overview(qtbot, viewer, tmp_path):
    stores.write_plate(tmp_path / "p.zarr")
    assert [layer.data.shape for layer in open_in(qtbot, viewer, tmp_path / "p.zarr")] == [(128, 144)] * 2
    field = dock(viewer, "Container").tree.rows["B/3/f"]
    assert [row.text(0) for row in (field, field.parent(), field.parent().parent())] == ["f", "B/3", "p"]


def test_browsing_and_recent_addresses_without_secrets(qtbot, viewer, cell, serve, monkeypatch):
    url = f"{serve(cell.parent).url}/{cell.name}"
    picker = paste(qtbot, viewer, f"{url}?token=hunter2")
    assert "hunter2" not in repr([(layer.name, layer.metadata, layer.source) for layer in viewer.layers])
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(cell))
    click(qtbot, picker.address.browse_button)
    settle(qtbot, viewer)
    assert recent_addresses() == [picker.address.box.itemText(n) for n in range(2)] == [str(cell), url]


def test_a_server_that_cannot_list_takes_a_typed_path(qtbot, viewer, cell, serve):
    url = f"{serve(cell.parent, listing=None).url}/{cell.name}"
    assert "cannot list" in paste(qtbot, viewer, url).status.text()
    paste(qtbot, viewer, f"{url}/{stores.EM}")
    assert names(viewer) == ["jrc_hela-2"]


def test_access_denied_offers_keys(qtbot, viewer, bucket):
    bucket.fault = lambda request: None if "Credential=dummy" in request.headers.get("Authorization", "") else 403
    picker = paste(qtbot, viewer, ZARR)
    assert "Access denied" in picker.status.text()
    assert picker.address.access.isVisible()
    qtbot.keyClicks(picker.address.access_fields["key"], "dummy")
    type_into(qtbot, picker.address.access_fields["secret"], "hunter2")
    settle(qtbot, viewer)
    assert names(viewer) == ["jrc_hela-2"]
    press(qtbot, viewer, picker.link_button)
    assert "needs a token or a key" in picker.status.text()
    assert "hunter2" not in QApplication.clipboard().text()


def test_datasets_are_listed_only_when_asked_for(qtbot, viewer, bucket):
    picker = dock(viewer, "Container")
    dock(viewer, "Region")
    settle(qtbot, viewer)
    assert not bucket.log
    click(qtbot, picker.address.datasets_button)
    settle(qtbot, viewer)
    double_click(qtbot, picker.tree, picker.tree.findItems("jrc_hela-2", Qt.MatchFlag.MatchExactly)[0])
    settle(qtbot, viewer)
    assert (names(viewer), picker.address.box.currentText()) == (["jrc_hela-2"], ZARR)


@pytest.mark.usefixtures("both_copies")
def test_an_n5_address_offers_its_zarr_twin(qtbot, viewer):
    picker = paste(qtbot, viewer, ZARR.replace(".zarr", ".n5"))
    assert picker.twin_button.text() == "Open the zarr copy instead"
    click(qtbot, picker.twin_button)
    settle(qtbot, viewer)
    assert [layer.metadata["ome_regions"].pyramid.format for layer in viewer.layers] == ["zarr2"]


def test_a_link_opens_at_its_view_and_a_copied_one_restores_it(qtbot, viewer, bucket):
    picker = paste(qtbot, viewer, VIEWER + json.dumps(STATE))
    assert "meshes" in picker.status.text()
    for _ in range(2):
        assert [(layer.name, layer.visible) for layer in viewer.layers] == [("em", True), ("nucleus", False)]
        camera = viewer.scene.camera
        assert [viewer.dims.point[0], *camera.center[1:], 1 / camera.zoom] == pytest.approx([0.33, 0.5, 0.7, 0.004])
        press(qtbot, viewer, picker.link_button)
        viewer.layers.clear()
        paste(qtbot, viewer, QApplication.clipboard().text())


def test_the_samples(qtbot, viewer, bucket):
    assert [layer.name for layer in viewer.open_sample(PLUGIN, "jrc_hela-2")] == ["jrc_hela-2"]
    viewer.layers.clear()
    image, *labels = viewer.open_sample(PLUGIN, "demo_cell")
    settle(qtbot, viewer)
    assert [layer.name for layer in labels] == ["crop1", "crop2", "crop3", "mito", "nuc"]
    assert all(size % 2 for size in image.data.shape)
    assert [(layer.scale / image.scale)[0] for layer in (labels[0], labels[-1])] == pytest.approx([0.5, 16])


@pytest.mark.parametrize("how", ["cancel", "untick", "another address", "close the dock"])
def test_work_that_is_given_up_never_lands(qtbot, viewer, cell, serve, how):
    server, gate = serve(cell.parent), threading.Event()
    picker = paste(qtbot, viewer, f"{server.url}/{cell.name}")
    server.fault = lambda request: gate.wait(10) and None
    tick(qtbot, picker.tree, picker.tree.rows[CROP1])
    qtbot.waitUntil(lambda: server.active > 0)
    if how == "cancel":
        click(qtbot, picker.cancel_button)
    elif how == "untick":
        qtbot.wait(QApplication.doubleClickInterval())
        tick(qtbot, picker.tree, picker.tree.rows[CROP1])
    elif how == "another address":
        paste(qtbot, viewer, cell / stores.EM)
    else:
        viewer.window.remove_dock_widget(picker)
    gate.set()
    qtbot.waitUntil(lambda: "ome-regions-task" not in [thread.name for thread in threading.enumerate()])
    qtbot.wait(100)
    assert "crop1" not in names(viewer)


def test_a_second_viewer_gets_its_own_layers_and_dock(qtbot, viewer, make_napari_viewer, cell):
    second = make_napari_viewer(show=True)
    (layer,) = open_in(qtbot, viewer, cell)
    assert layer.visible
    assert (len(viewer.window.dock_widgets), len(second.window.dock_widgets), len(second.layers)) == (1, 0, 0)


def test_a_viewer_that_is_not_in_use_gets_layers_in_its_own_unit(qtbot, viewer, make_napari_viewer, cell):
    viewer.add_image(np.zeros((2, 2, 2)), units="nm")
    make_napari_viewer(show=True)
    (layer,) = open_in(qtbot, viewer, cell / stores.EM)
    assert (str(layer.units[0]), layer.scale.tolist()) == ("nanometer", [10, 8, 8])


def test_a_viewer_without_a_window_gets_its_pixels_beside_one_that_has(viewer, cell):
    model = ViewerModel()
    (layer,) = model.open(cell / stores.EM, plugin=PLUGIN)
    assert layer.get_value((33, 62, 87))[1] == 200
    assert not viewer.layers


def test_several_paths_at_once_each_get_their_notices(qtbot, viewer, tmp_path):
    for name in "ab":
        stores.write_image(tmp_path / f"{name}.zarr", stores.noise((4, 4, 4)))
        stores.write_group(tmp_path / f"{name}.zarr/labels", {"labels": [f"gone-{name}"]})
    notification_manager.records.clear()
    viewer.open([tmp_path / "a.zarr", tmp_path / "b.zarr"], stack=True, plugin=PLUGIN)
    settle(qtbot, viewer)
    said = " ".join(notice.message for notice in notification_manager.records)
    assert ("gone-a" in said, "gone-b" in said, names(viewer)) == (True, True, ["a", "b"])
