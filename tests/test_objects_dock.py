"""The Objects dock, and 3D, by the clicks that a user makes. Places are checked in the canvas's pixels."""

import json
import math

import numpy as np
import pytest
import stores
import trimesh
from gui import LEFT, canvas_widget, click, disc, dock, open_in, picture, save_as, settle, type_into
from napari.layers import Surface
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QAbstractButton, QMessageBox

import napari_ome_regions as omr
from napari_ome_regions.viewer.meshes import saved
from napari_ome_regions.viewer.windows import services_of

WIDE = 2**63 + 12
BALLS = {7: ((0.3, 0.4, 0.35), 0.16), WIDE: ((0.3, 0.55, 0.75), 0.12), 9: ((0.5, 0.2, 1.1), 0.09)}
MARK = (0.3, 0.2, 0.5), 0.04
"""A bright ball in the image, beside the first object."""


def ids_at(points):
    return sum(np.uint64(n) * stores.ball(points, np.multiply(at, 1000), 1000 * r) for n, (at, r) in BALLS.items())


def volume_of(value):
    return pytest.approx(4 / 3 * math.pi * BALLS[value][1] ** 3, rel=0.02)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path, grid = tmp_path_factory.mktemp("balls") / "a.zarr", ((64, 100, 160), (10, 8, 8))

    def image(points):
        return np.where(stores.ball(points, np.multiply(MARK[0], 1000), 1000 * MARK[1]), 250, 90).astype("u1")

    window = {"omero": {"channels": [{"window": {"start": 0, "end": 255}}]}}
    stores.write_formula(path / "em", image, *grid, count=2, extra=window)
    stores.write_formula(path / "labels/ids", ids_at, *grid, count=2)
    return path


@pytest.fixture
def server(store, serve):
    return serve(store.parent)


@pytest.fixture
def objects(qtbot, viewer, server):
    open_in(qtbot, viewer, f"{server.url}/a.zarr/labels/ids")
    viewer.window.remove_dock_widget("all")
    viewer.dims.set_point(0, 0.3)
    widget = dock(viewer, "Objects")
    viewer.reset_view()
    settle(qtbot, viewer)
    return widget


def pixel_of(viewer, objects, point):
    camera, canvas = viewer.scene.camera, canvas_widget(objects)
    offset = (np.array(point) - camera.center) * camera.zoom
    down, across = offset[1:]
    if viewer.dims.ndisplay == 3:
        down, across = -offset @ camera.up_direction, offset @ np.cross(camera.view_direction, camera.up_direction)
    return QPoint(round(canvas.width() / 2 + across), round(canvas.height() / 2 + down))


def click_at(qtbot, viewer, objects, point, *, wait=True):
    qtbot.mouseClick(canvas_widget(objects), LEFT, pos=pixel_of(viewer, objects, point))
    if wait:
        settle(qtbot, viewer)


def press(qtbot, viewer, button):
    click(qtbot, button)
    settle(qtbot, viewer)


def click_row(qtbot, viewer, view, number):
    qtbot.mouseClick(view.viewport(), LEFT, pos=view.visualRect(view.model().index(number, 0)).center())
    settle(qtbot, viewer)


def rows(objects):
    model = objects.meshes.list.model()
    return [[model.index(row, n).data() for n in range(3)] for row in range(model.rowCount())]


def visible(viewer):
    return [layer.name for layer in viewer.layers if layer.visible]


def face_on(qtbot, viewer):
    viewer.scene.camera.update({"angles": (0, 0, 0), "zoom": 700})
    settle(qtbot, viewer)


def hue(colour):
    colour = np.array(colour[:3], float) - min(colour[:3])
    return colour / colour.max()


def test_a_click_shows_the_object_in_its_colour_and_place_with_the_image_as_a_plane(qtbot, viewer, objects):
    image, labels = viewer.layers
    before = [*viewer.dims.point, *viewer.scene.camera.center[1:], viewer.scene.camera.zoom]
    at = pixel_of(viewer, objects, BALLS[WIDE][0])
    flat = picture(viewer)[0][at.y(), at.x()]
    click_at(qtbot, viewer, objects, BALLS[WIDE][0])
    assert (viewer.dims.ndisplay, visible(viewer)) == (3, [f"ids {WIDE}", "image plane"])
    ((_, volume, voxel),) = rows(objects)
    assert (float(volume.removesuffix(" µm³")), voxel) == (volume_of(WIDE), "8 nm")
    assert viewer.scene.camera.center == pytest.approx(BALLS[WIDE][0], abs=0.005)

    face_on(qtbot, viewer)
    surface, plane = viewer.layers[2:]
    pixels, places = picture(viewer, plane)
    assert disc(pixels.min(axis=2) > 170, places) == pytest.approx([*MARK[0][1:], MARK[1]], abs=0.005)
    whole, halved = (saved.sharper_plane(viewer, side)(omr.Cancel()) for side in (4096, 80))
    for copy, voxel in ((whole, 0.008), (halved, 0.016)):
        assert np.ptp(copy["data"][0] * plane.scale, axis=0)[1:] / voxel == pytest.approx(copy["texture"].shape[:2])
    pixels, places = picture(viewer, surface)
    assert disc(pixels.any(axis=2), places) == pytest.approx([*BALLS[WIDE][0][1:], BALLS[WIDE][1]], abs=0.003)
    assert hue(pixels[len(pixels) // 2, pixels.shape[1] // 2]) == pytest.approx(hue(flat), abs=0.06)
    labels.new_colormap(seed=3)
    assert surface.vertex_colors[0] == pytest.approx(labels.get_color(WIDE))

    press(qtbot, viewer, objects.meshes.view_button)
    assert (viewer.dims.ndisplay, visible(viewer), len(viewer.layers)) == (2, [image.name, "ids"], 3)
    assert [*viewer.dims.point, *viewer.scene.camera.center[1:], viewer.scene.camera.zoom] == pytest.approx(before)
    viewer.dims.ndisplay = 3
    settle(qtbot, viewer)
    assert visible(viewer) == [surface.name, "image plane"]


def test_clicks_in_3d_add_objects_from_the_plane_and_go_to_meshes(qtbot, viewer, objects):
    camera = viewer.scene.camera
    click_at(qtbot, viewer, objects, BALLS[7][0])
    camera.zoom = 450
    settle(qtbot, viewer)
    click_at(qtbot, viewer, objects, BALLS[WIDE][0])
    assert [row[0] for row in rows(objects)] == ["ids 7", f"ids {WIDE}"]
    assert camera.center == pytest.approx(BALLS[WIDE][0], abs=0.005)
    camera.zoom = 450
    click_at(qtbot, viewer, objects, BALLS[7][0])
    assert (len(rows(objects)), camera.center) == (2, pytest.approx(BALLS[7][0], abs=0.005))
    assert [mesh.id for mesh in objects.meshes.list.selected] == [7]
    click_row(qtbot, viewer, objects.meshes.list, 1)
    assert camera.center == pytest.approx(BALLS[WIDE][0], abs=0.005)

    def plane_corners():
        settle(qtbot, viewer)
        return viewer.layers["image plane"].extent.world

    qtbot.keyClick(objects.meshes.slider, Qt.Key.Key_End)
    assert 0.42 < plane_corners()[0, 0] == plane_corners()[1, 0] < 0.5
    qtbot.keyClick(objects.meshes.plane.native, Qt.Key.Key_Down)
    assert plane_corners()[:, 1] == pytest.approx([0.55, 0.55], abs=0.005)
    qtbot.keyClick(objects.meshes.plane.native, Qt.Key.Key_End)
    assert "image plane" not in viewer.layers

    press(qtbot, viewer, objects.meshes.view_button)
    click_at(qtbot, viewer, objects, BALLS[7][0])
    assert [row[0] for row in rows(objects)] == [f"ids {WIDE}", "ids 7"]


def test_drags_tools_and_empty_places_pick_nothing(qtbot, viewer, objects):
    canvas, at = canvas_widget(objects), pixel_of(viewer, objects, BALLS[7][0])
    qtbot.mousePress(canvas, LEFT, pos=at)
    qtbot.wait(30)
    qtbot.mouseMove(canvas, at + QPoint(20, 0))
    qtbot.wait(30)
    qtbot.mouseRelease(canvas, LEFT, pos=at + QPoint(20, 0))
    viewer.add_points(ndim=3, units="um").mode = "select"
    click_at(qtbot, viewer, objects, BALLS[7][0])
    viewer.layers.pop()
    click_at(qtbot, viewer, objects, MARK[0])
    assert objects.status.text() == "No visible labels have an object there."
    qtbot.keyClick(objects.click, Qt.Key.Key_End)
    click_at(qtbot, viewer, objects, BALLS[7][0])
    assert (len(viewer.layers), viewer.dims.ndisplay) == (2, 2)
    callbacks = len(viewer.mouse_drag_callbacks)
    viewer.window.remove_dock_widget(objects)
    assert len(viewer.mouse_drag_callbacks) == callbacks - 1


def test_all_in_a_view_or_region_are_added_removed_and_exported(qtbot, viewer, objects, tmp_path, monkeypatch):
    objects.tabs.setCurrentWidget(objects.meshes)
    qtbot.wait(20)
    panel, places = objects.meshes, lambda: [button.mapTo(objects, QPoint()) for button in buttons]
    buttons = objects.meshes.findChildren(QAbstractButton)
    before = places()
    press(qtbot, viewer, panel.in_view)
    assert [float(row[1].split()[0]) for row in rows(objects)] == [volume_of(value) for value in (7, 9, WIDE)]
    click_row(qtbot, viewer, panel.list, 1)
    press(qtbot, viewer, panel.remove_button)
    assert [row[0] for row in rows(objects)] == ["ids 7", f"ids {WIDE}"]

    (target := tmp_path / "a.ply").write_text("mine")
    save_as(monkeypatch, target)
    for answer in (QMessageBox.StandardButton.No, QMessageBox.StandardButton.Yes):
        assert target.read_bytes() == b"mine"
        monkeypatch.setattr(QMessageBox, "question", lambda *_, answer=answer: answer)
        press(qtbot, viewer, panel.export_button)
    assert objects.status.text() == f"Saved 2 meshes as {target}."
    assert places() == before
    first, second = sorted(trimesh.load(target).split(), key=lambda body: -body.volume)
    assert (first.volume, second.volume) == (volume_of(7), volume_of(WIDE))
    assert first.center_mass[::-1] == pytest.approx(BALLS[7][0], abs=0.002)
    assert first.visual.vertex_colors[0] == pytest.approx(255 * viewer.layers["ids"].get_color(7), abs=1)

    press(qtbot, viewer, panel.clear_button)
    assert (viewer.dims.ndisplay, len(viewer.layers), len(visible(viewer))) == (2, 2, 2)
    press(qtbot, viewer, panel.in_region)
    (region,) = (item for item in viewer.window.dock_widgets.values() if item is not objects)
    region.set_region(omr.Region(x=(0, 0.348)))
    objects.bring_to_front()
    press(qtbot, viewer, panel.in_region)
    ((name, volume, _),) = rows(objects)
    assert (name, 2 * float(volume.split()[0])) == ("ids 7", pytest.approx(volume_of(7).expected, rel=0.04))


def test_a_coarse_mesh_comes_first_and_cancel_or_a_failure_keeps_it(qtbot, viewer, server, impatient):
    server.fault = lambda request: "stall" if "ids/s0/1/" in request.path and request.is_chunk else None
    open_in(qtbot, viewer, f"{server.url}/a.zarr/labels/ids")
    viewer.window.remove_dock_widget("all")
    objects = dock(viewer, "Objects")
    viewer.dims.set_point(0, 0.2)
    click_at(qtbot, viewer, objects, BALLS[7][0], wait=False)
    qtbot.waitUntil(lambda: bool(rows(objects)))
    assert (rows(objects)[0][2], objects.meshes.export_button.enabled) == ("16 nm", False)
    click(qtbot, objects.progress.cancel_button)
    assert (objects.progress.isVisible(), rows(objects)[0][2]) == (False, "16 nm")

    server.fault = lambda request: 403 if "ids/s0/1/" in request.path else None
    press(qtbot, viewer, objects.meshes.clear_button)
    click_at(qtbot, viewer, objects, BALLS[7][0])
    assert "Access denied" in objects.status.text()
    assert rows(objects)[0][2] == "16 nm"


def test_the_table_shows_an_object_whole_and_another_row_goes_there_in_3d(qtbot, viewer, objects):
    viewer.window.remove_dock_widget(objects)
    region, drawn = dock(viewer, "Region"), ("region", "selected rows")

    def shows(value):
        qtbot.waitUntil(lambda: not saved.meshes_are_busy(viewer))
        surface = viewer.layers[f"ids {value}"]
        assert viewer.scene.camera.center == pytest.approx(BALLS[value][0], abs=0.005)
        assert np.ptp(surface.extent.world, axis=0) == pytest.approx([2 * BALLS[value][1]] * 3, abs=0.012)
        assert viewer.screenshot(flash=False)[..., :3].any(axis=2).mean() > 0.3

    type_into(qtbot, region.choices.bounds.spins["x"][0], 0.4)  # which cuts the first ball
    press(qtbot, viewer, region.measure_button)
    objects = dock(viewer, "Objects")
    click_row(qtbot, viewer, objects.table.view, 0)
    press(qtbot, viewer, objects.table.to_mesh)
    shows(7)
    assert len(viewer.window.dock_widgets) == 2
    viewer.dims.ndisplay = 2
    press(qtbot, viewer, objects.table.to_region)
    press(qtbot, viewer, region.volume_button)
    objects.bring_to_front()
    click_row(qtbot, viewer, objects.table.view, 1)
    shows(9)
    assert all(isinstance(viewer.layers[name], Surface) or name in drawn for name in visible(viewer))
    region.bring_to_front()
    press(qtbot, viewer, region.volume_button)
    assert viewer.dims.ndisplay == 2
    assert [layer.visible for layer in viewer.layers if layer.name not in drawn] == [
        not isinstance(layer, Surface) for layer in viewer.layers if layer.name not in drawn
    ]


def test_naparis_3d_button_shows_the_slice_as_a_plane_and_objects_can_be_clicked(qtbot, viewer, objects):
    image, labels = viewer.layers
    for depth, has_mark in ((0.5, False), (0.3, True)):
        viewer.dims.ndisplay = 2
        viewer.dims.set_point(0, depth)
        viewer.dims.ndisplay = 3
        pixels, places = picture(viewer, image)
        assert (pixels.min(axis=2) > 170).any() == has_mark
    assert disc(pixels.min(axis=2) > 170, places) == pytest.approx([*MARK[0][1:], MARK[1]], abs=0.012)
    labels.visible = True
    viewer.scene.camera.set_view_direction((-1, 0.3, 0.2), (0, -1, 0))
    settle(qtbot, viewer)
    click_at(qtbot, viewer, objects, BALLS[9][0])
    assert visible(viewer) == ["ids 9", "image plane"]


def test_3d_clears_the_classes_that_fill_a_crop_until_2d_is_back(qtbot, viewer, cell):
    _, crop = open_in(qtbot, viewer, cell / stores.CROPS / "crop2")
    own, viewer.dims.ndisplay = crop.colormap, 3
    assert not picture(viewer, crop)[0].any()
    assert services_of(viewer).volumes.own_colormap(crop) is own
    viewer.dims.ndisplay = 2
    assert picture(viewer, crop)[0].any()


def test_described_meshes_are_made_again_without_moving_the_view(qtbot, viewer, objects):
    click_at(qtbot, viewer, objects, BALLS[WIDE][0])
    press(qtbot, viewer, objects.meshes.view_button)
    objects.tabs.setCurrentWidget(objects.meshes)
    press(qtbot, viewer, objects.meshes.in_view)
    objects.scene.remove([mesh for mesh in objects.scene.meshes if mesh.id == 7])
    _, labels, *surfaces, plane = viewer.layers
    assert [saved.is_visible(viewer, labels), labels.visible, saved.is_mesh_plane(plane)] == [True, False, True]
    assert saved.describe_mesh(plane) is saved.describe_mesh(labels) is None
    described = [saved.describe_mesh(surface) for surface in surfaces]
    press(qtbot, viewer, objects.meshes.clear_button)

    made = []
    for layer, values in described:
        saved.restore_mesh(viewer, layer, json.loads(json.dumps(values)), made.append)
    viewer.dims.ndisplay = 3
    centre = viewer.scene.camera.center
    assert (visible(viewer), saved.meshes_are_busy(viewer)) == ([], True)
    settle(qtbot, viewer)
    assert (len(made), viewer.scene.camera.center) == (2, pytest.approx(centre))
    assert sorted(visible(viewer)) == sorted(layer.name for layer in (*surfaces, plane))
    for surface in surfaces:
        np.testing.assert_allclose(viewer.layers[surface.name].vertices, surface.vertices)
    for values in ([], {"id": 1.5}, {"id": 7, "point": {"z": 1}}, {"triangles": 10**9}, {"index": {"t": -1}}):
        with pytest.raises(omr.MetadataError):
            saved.restore_mesh(viewer, labels, values)


def test_a_time_point_of_labels_without_units_is_shown_at_that_time_and_not_exported(qtbot, viewer, tmp_path):
    ids = np.zeros((3, 20, 30, 40), "u1")
    ids[2, 4:16, 10:20, 10:30] = 5
    open_in(
        qtbot,
        viewer,
        stores.write_image(tmp_path / "a.zarr", ids, [1] * 4, axes="tzyx", unit=None, extra={"image-label": {}}),
    )
    objects = dock(viewer, "Objects")
    viewer.dims.set_point(0, 2)
    settle(qtbot, viewer)
    click_at(qtbot, viewer, objects, (10, 15, 20))
    assert not objects.status.text()
    ((name, volume, voxel),) = rows(objects)
    assert (name, volume, voxel) == ("a 5", "2400 px³", "1 px")
    surface = viewer.layers["a 5 t=2"]
    assert picture(viewer, surface)[0].any()
    viewer.dims.set_point(0, 1)
    assert not picture(viewer, surface)[0].any()
    press(qtbot, viewer, objects.meshes.export_button)
    assert "has no voxel size" in objects.status.text()


def test_any_labels_layer_will_do_in_any_unit_turned_and_from_the_side(qtbot, viewer):
    ball = stores.ball(stores.centres((40, 40, 60), [1] * 3, [0] * 3), (20, 20, 35), 12).astype("i4")
    turn = np.array([[1, 0, 0, 0], [0, 0.8, -0.6, 0], [0, 0.6, 0.8, 0], [0, 0, 0, 1]])
    layer = viewer.add_labels(ids := ball.copy(), scale=(10, 10, -10), translate=(0, 0, 900), affine=turn, units="nm")
    objects, centre = dock(viewer, "Objects"), turn[:3, :3] @ (200, 200, 550)
    click_at(qtbot, viewer, objects, centre)
    assert float(rows(objects)[0][1].split()[0]) == pytest.approx(4 / 3 * math.pi * 0.12**3, rel=0.02)
    assert viewer.layers[1].extent.world.mean(axis=0) == pytest.approx(centre, abs=2)
    assert viewer.scene.camera.center == pytest.approx(centre, abs=2)

    press(qtbot, viewer, objects.meshes.view_button)
    layer.data[15:25, 5:15, 5:15] = 1  # as in a mask, another object has the same id
    layer.data[20:, :, 20:] = 0
    viewer.dims.set_point(0, 190)
    for point in (turn[:3, :3] @ (190, 100, 800), centre):
        click_at(qtbot, viewer, objects, point)
        press(qtbot, viewer, objects.meshes.view_button)
    assert [float(row[1].split()[0]) * 1e6 for row in rows(objects)] == pytest.approx(
        [1000, ids.sum() - 1000], rel=1e-3
    )
    ids[:] = ball
    objects.scene.go_to(objects.scene.meshes)
    press(qtbot, viewer, objects.meshes.clear_button)
    layer.affine, viewer.dims.order = np.eye(4), (2, 0, 1)
    viewer.dims.set_point(2, 550)
    viewer.scene.camera.center = (0, 200, 200)
    click_at(qtbot, viewer, objects, (0, 200, 200))
    assert (objects.meshes.plane.value, viewer.scene.camera.center) == ("yz", pytest.approx((550, 200, 200), abs=2))
    viewer.layers.clear()
    settle(qtbot, viewer)
    assert (rows(objects), len(viewer.layers)) == ([], 0)
