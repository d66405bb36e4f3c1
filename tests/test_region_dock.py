import csv
import re
import threading

import dask.array as da
import numpy as np
import pytest
import stores
import zarr
from gui import LEFT, canvas_widget, click, disc, dock, open_in, picture, press, save_as, settle, tick, type_into
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QAbstractButton, QApplication

import napari_ome_regions as omr
from napari_ome_regions.regions import plan as planning

BOUNDS = {"z": (0.1, 0.56), "y": (0.25, 0.75), "x": (0.45, 0.95)}


def enter(qtbot, region, bounds=BOUNDS):
    for axis, span in bounds.items():
        for spin, value in zip(region.choices.bounds.spins[axis], span, strict=True):
            type_into(qtbot, spin, value)


def choose_level(qtbot, region, number):
    qtbot.keyClick(region.choices.level.native, Qt.Key.Key_Home)
    for _ in range(number):
        qtbot.keyClick(region.choices.level.native, Qt.Key.Key_Down)


def in_nm(layer):
    return stores.centres(layer.data.shape, np.round(layer.scale * 1000, 6), np.round(layer.translate * 1000, 6))


@pytest.fixture
def server(cell, serve):
    return serve(cell.parent)


@pytest.fixture
def region(qtbot, viewer, cell, server):
    open_in(qtbot, viewer, f"{server.url}/{cell.name}/{stores.CROPS}/crop1")
    viewer.window.remove_dock_widget("all")
    widget = dock(viewer, "Region")
    enter(qtbot, widget)
    return widget


def test_a_chosen_level_loads_in_place_and_can_be_cut_again(qtbot, viewer, region):
    assert region.choices.level.native.itemText(1) == "s1 · 20 × 16 × 16 nm · 24 × 33 × 32 · 50.7 kB"
    assert region.choices.level.value == 0
    choose_level(qtbot, region, 1)
    assert "Covers z 0.095 to 0.575, y 0.236 to 0.764, x 0.444 to 0.956 µm" in region.choices.summary.text()
    assert "Overshoot" in region.choices.summary.text()
    image, labels = press(qtbot, viewer, region.load_button)
    assert (image.scale.tolist(), labels.data.shape, labels.editable) == ([0.02, 0.016, 0.016], image.data.shape, True)
    np.testing.assert_array_equal(image.data, stores.em_at(in_nm(image)))
    viewer.dims.set_point(0, 0.33)
    pixels, places = picture(viewer, image)
    assert disc(pixels[..., 0] > 128, places) == pytest.approx([0.5, 0.7, 0.2], abs=0.003)

    qtbot.keyClick(region.choices.source.native, Qt.Key.Key_Down)
    enter(qtbot, region, {"x": (0.6, 0.7)})
    again, again_labels = press(qtbot, viewer, region.load_button)
    np.testing.assert_array_equal(again.data, stores.em_at(in_nm(again)))
    np.testing.assert_array_equal(again_labels.data, labels.data[:, :, 9:16])


def test_labels_on_their_own_grid_or_not_at_all_and_all_levels(qtbot, viewer, region):
    click(qtbot, region.choices.on_image_grid)
    _, labels = press(qtbot, viewer, region.load_button)
    assert labels.scale.tolist() == [0.005, 0.004, 0.004]
    for row in range(2):
        tick(qtbot, region.choices.labels, region.choices.labels.item(row))
    choose_level(qtbot, region, 3)
    (lazy,) = press(qtbot, viewer, region.load_button)
    assert [isinstance(level, da.Array) for level in lazy.data] == [True] * 3
    np.testing.assert_array_equal(lazy.data[0], stores.em_at(in_nm(lazy)))


def test_the_box_follows_the_numbers_and_the_numbers_a_drag(qtbot, viewer, region):
    bounds = region.choices.bounds
    click(qtbot, bounds.show_box)
    box = viewer.layers["region"]
    np.testing.assert_allclose(
        (box.data[0] * box.scale + box.translate)[[0, 2], 1:], [(0.25, 0.45), (0.75, 0.95)], atol=1e-6
    )
    settle(qtbot, viewer)
    canvas = canvas_widget(region)
    start = canvas.rect().center()
    qtbot.mousePress(canvas, LEFT, pos=start)
    for step in (10, 20, 40):
        qtbot.mouseMove(canvas, start + QPoint(step, 0))
        qtbot.wait(20)
    qtbot.mouseRelease(canvas, LEFT, pos=start + QPoint(40, 0))
    qtbot.wait(20)
    moved = bounds.spins["x"][0].value - 0.45
    assert 25 < moved * viewer.scene.camera.zoom < 45
    np.testing.assert_allclose(
        list(bounds.region.spans.values()), [(0.1, 0.56), (0.25, 0.75), (0.45 + moved, 0.95 + moved)], atol=1e-4
    )
    viewer.dims.order = (2, 0, 1)
    qtbot.wait(20)
    np.testing.assert_allclose(
        (box.data[0] * box.scale + box.translate)[[0, 2], :2], [(0.1, 0.25), (0.56, 0.75)], atol=1e-4
    )


def test_bounds_from_the_view_and_from_a_layer(qtbot, viewer, region):
    bounds = region.choices.bounds
    viewer.layers.selection.active = viewer.layers["crop1"]
    click(qtbot, bounds.from_layer)
    np.testing.assert_allclose(list(bounds.region.spans.values()), [(0.175, 0.475), (0.256, 0.736), (0.456, 0.936)])
    viewer.scene.camera.update({"center": (0, 0.5, 0.6), "zoom": 2000})
    click(qtbot, bounds.from_view)
    half = viewer.canvas.size[1] / 4000
    assert bounds.region.x == pytest.approx((0.6 - half, 0.6 + half))


@pytest.mark.parametrize(("span", "message"), [((0.5, 0.2), "reversed"), ((0.5, 0.5), "empty"), ((7, 8), "misses")])
def test_a_bad_region_gets_a_message_and_cannot_be_loaded(qtbot, region, span, message):
    enter(qtbot, region, {"y": span})
    assert message in region.choices.summary.text()
    assert not region.load_button.enabled


def test_too_large_a_request_is_refused_naming_a_level(qtbot, viewer, region, monkeypatch):
    monkeypatch.setattr(planning, "memory_budget", lambda: 100_000)
    enter(qtbot, region, {"x": (0.45, 2)})
    assert "Clipped" in region.choices.summary.text()
    assert region.choices.level.value == 1
    choose_level(qtbot, region, 0)
    assert press(qtbot, viewer, region.load_button) == []
    assert "Level s1" in region.status.text()
    summary = region.choices.summary
    assert "Level s1" in summary.text().splitlines()[0]
    assert summary.visibleRegion().boundingRect().height() >= summary.heightForWidth(summary.width())


@pytest.mark.parametrize("how", ["cancel", "remove the layer", "close the dock", "fail"])
def test_a_load_that_does_not_finish_adds_nothing(qtbot, viewer, region, server, how):
    gate = threading.Event()
    omr.set_cache_bytes(0)
    omr.set_disk_cache_bytes(0)
    server.fault = lambda request: gate.wait(10) and (204 if how == "fail" else None)
    click(qtbot, region.load_button)
    assert region.progress.isVisible()
    qtbot.mouseClick(region.load_button.native, LEFT)  # a second, hasty click
    if how == "cancel":
        click(qtbot, region.cancel_button)
    elif how == "remove the layer":
        del viewer.layers[0]
    elif how == "close the dock":
        viewer.window.remove_dock_widget(region)
    gate.set()
    qtbot.waitUntil(lambda: not region.is_busy and "ome-regions-task" not in [t.name for t in threading.enumerate()])
    qtbot.wait(50)
    assert not [layer for layer in viewer.layers if "(s0" in layer.name]
    assert how != "fail" or "HTTP 204" in region.status.text()


def test_painted_labels_are_saved_and_never_dropped(qtbot, viewer, region, tmp_path, monkeypatch):
    from napari_ome_regions.export import ome_zarr

    monkeypatch.setattr(ome_zarr, "_SMALLEST_SIDE", 40)
    _, labels = press(qtbot, viewer, region.load_button)
    labels.n_edit_dimensions, labels.brush_size = 3, 9
    labels.paint((5, 5, 5), 99)
    save_as(monkeypatch, tmp_path / "edited")
    press(qtbot, viewer, region.save_button)
    saved = zarr.open_group(tmp_path / "edited.ome.zarr/labels/crop1")
    np.testing.assert_array_equal(saved["s0"][:], labels.data)
    assert saved["s1"][2, 2, 2] == 99

    enter(qtbot, region, {"x": (0.5, 0.6)})
    press(qtbot, viewer, region.load_button)
    assert labels in viewer.layers
    save_as(monkeypatch, tmp_path / "other", "OME-TIFF for Fiji (*.tif)")
    press(qtbot, viewer, region.save_button)
    assert (tmp_path / "other.ome.tif").is_file()
    assert re.search(r"Not all of crop1 \(s0 at .*\) is in it", region.status.text())


def test_measuring_and_going_to_an_object(qtbot, viewer, region, tmp_path, monkeypatch):
    press(qtbot, viewer, region.measure_button)
    table = dock(viewer, "Objects").table
    view = table.view
    assert "level s0" in table.caption.text()
    assert [view.model().index(row, 2).data() for row in range(3)] == ["mito_mem", "mito_lum", "cell"]
    viewer.scene.camera.center = (0, 0, 0)
    qtbot.mouseClick(view.viewport(), LEFT, pos=view.visualRect(view.model().index(1, 1)).center())
    assert viewer.scene.camera.center[1:] == pytest.approx((0.5, 0.7), abs=0.002)
    click(qtbot, table.to_region)
    assert region.choices.bounds.region.x == pytest.approx((0.45, 0.95), abs=0.004)
    assert not region.visibleRegion().isEmpty()
    dock(viewer, "Objects").bring_to_front()
    save_as(monkeypatch, tmp_path / "table.csv")
    press(qtbot, viewer, table.save)
    with (tmp_path / "table.csv").open() as file:
        assert [row["id"] for row in csv.DictReader(file)] == ["3", "4", "60"]


def test_one_click_to_3d_and_one_back(qtbot, viewer, region):
    def state():
        camera = viewer.scene.camera
        return [viewer.dims.ndisplay, *viewer.dims.point, *camera.center[1:], camera.zoom]

    whole, before = list(viewer.layers), state()
    image, labels = press(qtbot, viewer, region.volume_button)
    assert (viewer.dims.ndisplay, image.depiction, labels.visible) == (3, "plane", True)
    assert not any(layer.visible for layer in whole)
    drawn = picture(viewer, image, labels)[0].any(axis=2)
    assert drawn.mean() > 0.05
    assert not drawn[[0, -1]].any() and not drawn[:, [0, -1]].any()  # noqa: PT018
    press(qtbot, viewer, region.volume_button)
    assert state() == pytest.approx(before, abs=0.003)
    assert (image.depiction, [layer.visible for layer in whole]) == ("plane", [True, True])


def test_copied_python_reproduces_the_region(qtbot, viewer, region, python, tmp_path):
    choose_level(qtbot, region, 1)
    layers = press(qtbot, viewer, region.load_button)
    click(qtbot, region.script_button)
    result = python(
        QApplication.clipboard().text() + "import numpy, sys; numpy.save(sys.argv[1], arrays)", tmp_path / "a.npy"
    )
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), [layer.data for layer in layers])


def test_a_store_without_a_voxel_size_is_given_one(qtbot, viewer, tmp_path):
    stores.write_image(tmp_path / "a.zarr", data := stores.noise((2, 8, 20, 20)), [1] * 4, unit=None)
    stores.write_group(tmp_path / "a.zarr/labels", {"labels": ["ids"]})
    stores.write_image(tmp_path / "a.zarr/labels/ids", data[0], [1] * 3, unit=None)
    layers = open_in(qtbot, viewer, tmp_path / "a.zarr")
    region = dock(viewer, "Region")
    assert not region.choices.bounds.isEnabled()
    qtbot.keyClicks(region.choices.voxel_size.native, "50, 10, 10 nm")
    click(qtbot, region.choices.set_voxel_size)
    assert [layer.scale.tolist() for layer in layers] == [[0.05, 0.01, 0.01]] * 3
    enter(qtbot, region, {"x": (0.045, 0.095)})
    np.testing.assert_array_equal(
        [layer.data for layer in press(qtbot, viewer, region.load_button)], data[[0, 1, 0], :, :, 5:10]
    )


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_everything_fits_the_default_width(qtbot, viewer, region, theme):
    viewer.theme = theme
    settle(qtbot, viewer)
    assert region.width() < 420
    for button in region.findChildren(QAbstractButton):
        if button.isVisible() and button.text():
            assert button.mapTo(region, button.rect().topRight()).x() < region.width()
            assert button.width() > button.fontMetrics().horizontalAdvance(button.text())


def test_a_rate_limit_is_named_and_can_be_cancelled(qtbot, viewer, region, server):
    omr.set_cache_bytes(0)
    omr.set_disk_cache_bytes(0)
    server.fault = lambda request: (429, {"Retry-After": "60"}, b"")
    click(qtbot, region.load_button)
    qtbot.waitUntil(lambda: "limits the rate of requests" in region.status.text())
    click(qtbot, region.cancel_button)
    qtbot.waitUntil(lambda: not region.is_busy)
    assert "limits the rate" not in region.status.text()
