"""The side planes, the position box and the slice number of the Views dock."""

import numpy as np
import pytest
import stores
from gui import LEFT, canvas_widget, click, disc, dock, open_in, settle, type_into
from hypothesis import given
from hypothesis import strategies as st
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import QApplication

import napari_ome_regions as omr
from napari_ome_regions.errors import RegionError
from napari_ome_regions.formats.positions import parse_position
from napari_ome_regions.viewer import open_workspace, save_workspace
from napari_ome_regions.viewer.docks import open_dock
from napari_ome_regions.viewer.navigation.world import go_to
from napari_ome_regions.viewer.show import show
from napari_ome_regions.viewer.streaming.status import STATUS
from napari_ome_regions.viewer.windows import open_viewers

Z, Y, X = np.divide(stores.BALL_CENTRE, 1000)
RADIUS, PIXEL = stores.BALL_RADIUS / 1000, 0.004


def open_views(qtbot, viewer, source):
    open_in(qtbot, viewer, source)
    views = open_dock(viewer, "Views")
    settle(qtbot, viewer)
    return views


@pytest.fixture
def views(qtbot, viewer, cell):
    widget = open_views(qtbot, viewer, cell / stores.EM)
    go_to(viewer, {"z": Z, "y": 0.496, "x": 0.704}, PIXEL)
    settle(qtbot, viewer)
    return widget


def seen(side):
    side.widget.screenshot(flash=False)
    return side.widget.screenshot(flash=False)[..., :3].astype(int)


def ball_in(side, middle, is_ball=lambda pixels: pixels[..., 1] > 200):
    """Its centre and radius in µm, if the middle of the canvas lies at `middle` and a pixel is PIXEL."""
    pixels = seen(side)
    places = [at + (np.arange(size) + 0.5 - size / 2) * PIXEL for at, size in zip(middle, pixels.shape, strict=False)]
    return disc(is_ball(pixels), places)


def cut_radius(offset):
    return np.sqrt(RADIUS**2 - offset**2)


def middle_of(canvas, across=0, down=0):
    return QPoint(canvas.width() // 2 + across, canvas.height() // 2 + down)


def scroll(canvas, notches):
    place, none = QPointF(middle_of(canvas)), Qt.KeyboardModifier.NoModifier
    phase, delta = Qt.ScrollPhase.NoScrollPhase, QPoint(0, round(120 * notches))
    QApplication.sendEvent(
        canvas, QWheelEvent(place, place, QPoint(), delta, Qt.MouseButton.NoButton, none, phase, False)
    )


def test_a_click_on_the_canvas_moves_the_crosshair_and_both_planes(qtbot, viewer, views):
    xz, yz = views.planes.sides
    assert open_viewers(visible_only=True) == [viewer]
    canvas, centre = canvas_widget(views), viewer.scene.camera.center
    target = middle_of(canvas, across=-30, down=20)
    qtbot.mouseClick(canvas, LEFT, pos=target)
    settle(qtbot, viewer)
    y, x = 0.496 + 20 * PIXEL, 0.704 - 30 * PIXEL
    assert viewer.dims.point == pytest.approx((Z, y, x))
    assert viewer.scene.camera.center == centre
    left, _, above, _ = views.planes.lines.lines
    assert (above.x(), left.y()) == pytest.approx((target.x(), target.y()), abs=1)
    assert ball_in(xz, (Z, x)) == pytest.approx((Z, X, cut_radius(y - Y)), abs=0.005)
    assert ball_in(yz, (y, Z)) == pytest.approx((Y, Z, cut_radius(x - X)), abs=0.005)
    assert (xz.caption.text(), yz.caption.text()) == ("xz at y = 72", "yz at x = 73")
    assert views.position.box.text() == "73, 72, 33"


def test_a_click_a_drag_or_a_scroll_in_a_side_plane_moves_the_others(qtbot, viewer, views):
    xz, yz = views.planes.sides
    qtbot.mouseClick(xz.canvas, LEFT, pos=middle_of(xz.canvas, across=10, down=-25))
    settle(qtbot, viewer)
    assert viewer.dims.point == pytest.approx((0.23, 0.496, 0.744))
    assert ball_in(yz, (0.496, 0.23)) == pytest.approx((Y, Z, cut_radius(0.044)), abs=0.005)

    for notches in (-2, -0.5, -0.5):
        scroll(yz.canvas, notches)
    assert viewer.dims.point == pytest.approx((0.23, 0.496, 0.768))
    settle(qtbot, viewer)
    qtbot.mousePress(yz.canvas, LEFT, pos=middle_of(yz.canvas))
    qtbot.mouseMove(yz.canvas, middle_of(yz.canvas, across=-25, down=12))
    qtbot.mouseRelease(yz.canvas, LEFT, pos=middle_of(yz.canvas, across=-25, down=12))
    settle(qtbot, viewer)
    assert viewer.dims.point == pytest.approx((Z, 0.448, 0.768))
    assert ball_in(xz, (Z, 0.768)) == pytest.approx((Z, X, cut_radius(0.052)), abs=0.005)

    # The crosshair and the main view never part: each brings the other along.
    viewer.scene.camera.zoom = 20_000
    settle(qtbot, viewer)
    assert viewer.dims.point == pytest.approx((Z, 0.496, 0.704))
    assert xz.model.scene.camera.zoom == pytest.approx(20_000)
    scroll(xz.canvas, 10)
    assert viewer.scene.camera.center[1:] == pytest.approx((0.416, 0.704))


def test_they_follow_layers_and_how_those_are_shown(qtbot, viewer, views, cell):
    xz, yz = views.planes.sides
    (em,) = viewer.layers

    def colours():
        settle(qtbot, viewer)
        first, second = (seen(side)[side.canvas.height() // 2, side.canvas.width() // 2].tolist() for side in (xz, yz))
        assert first == second
        return pytest.approx(first, abs=2)

    em.contrast_limits, em.colormap = (0, 400), "green"
    assert colours() == [0, 127, 0]
    (nuc,) = show(viewer, omr.open_pyramid(cell / stores.NUCLEUS))
    go_to(viewer, {"z": Z, "y": 0.496, "x": 0.704}, PIXEL)
    nuc.opacity = 1
    settle(qtbot, viewer)
    nuc.new_colormap(seed=1)
    assert colours() == (nuc.get_color(2**40 + 5)[:3] * 255).tolist()
    nuc.show_selected_label = True
    assert colours() == [0, 127, 0]
    nuc.show_selected_label = False
    viewer.layers.move(1, 0)
    assert colours() == [0, 127, 0]
    viewer.layers.remove(nuc)
    em.visible = False
    assert colours() == [0, 0, 0]
    em.visible, em.translate = True, (0, 0, 0.4)
    assert colours() == [0, 60 / 400 * 255, 0]
    em.rotate = 30
    assert colours() == [0, 0, 0]
    assert "rotated: jrc_hela-2" in views.remarks.text()


def test_they_follow_the_brush_and_undo(qtbot, viewer, views):
    labels = viewer.add_labels(np.zeros(stores.EM_SHAPE, "u1"), scale=(0.01, 0.008, 0.008), units="um", opacity=1)
    labels.colormap, labels.n_edit_dimensions, labels.brush_size = {1: "red", None: "blue"}, 3, 9
    xz, _ = views.planes.sides
    settle(qtbot, viewer)

    def is_red(pixels):
        return (pixels == (255, 0, 0)).all(axis=-1)

    labels.paint((38, 62, 80), 1)
    settle(qtbot, viewer)
    assert ball_in(xz, (Z, 0.704), is_red)[:2] == pytest.approx((0.38, 0.64), abs=0.005)
    labels.undo()
    settle(qtbot, viewer)
    assert not is_red(seen(xz)).any()


def test_they_follow_edits(qtbot, viewer, views, cell, tmp_path):
    with omr.edit(omr.open_pyramid(cell / stores.NUCLEUS), tmp_path / "a.edits") as edits:
        (labels,) = show(viewer, edits.pyramid)
        labels.opacity = 1
        go_to(viewer, {"z": Z, "y": 0.496, "x": 0.704}, PIXEL)

        def is_labelled():
            settle(qtbot, viewer)
            return [bool(np.ptp(seen(side), axis=-1)[20:-20].any()) for side in views.planes.sides]

        assert is_labelled() == [True, True]
        edits.delete([2**40 + 5])
        assert is_labelled() == [False, False]
        edits.undo()
        assert is_labelled() == [True, True]


def test_they_turn_with_the_main_plane(qtbot, viewer, views):
    viewer.dims.order = (1, 0, 2)
    go_to(viewer, {"z": 0.43, "y": 0.496, "x": 0.704}, PIXEL)
    settle(qtbot, viewer)
    first, second = views.planes.sides
    assert (first.caption.text(), second.caption.text()) == ("xy at z = 43", "yz at x = 88")
    assert ball_in(first, (0.496, 0.704)) == pytest.approx((Y, X, cut_radius(0.1)), abs=0.005)


def test_they_share_the_cache_do_not_wait_and_fetch_nothing_while_hidden(qtbot, viewer, serve, tmp_path):
    data = stores.noise((256, 64, 64))
    server = serve(stores.write_image(tmp_path / "a.zarr", data).parent)
    other = dock(viewer, "Container")
    views = open_views(qtbot, viewer, f"{server.url}/a.zarr")

    def fetched():
        settle(qtbot, viewer)
        found = [tuple(map(int, request.path.split("/")[-3:])) for request in server.log if request.is_chunk]
        server.log.clear()
        return found

    first = fetched()
    assert len(first) == len(set(first))
    assert {z for z, _, _ in first} == set(range(8))
    # At first the crosshair lies in the chunks at y = 0 and x = 0, so only the sides could want those at y = x = 1.
    for hide, show_again in (
        (other.bring_to_front, views.bring_to_front),
        (lambda: click(qtbot, views.side_planes), lambda: click(qtbot, views.side_planes)),
    ):
        hide()
        settle(qtbot, viewer)
        viewer.dims.set_point([1, 2], [0.5, 0.5])
        assert fetched() == []
        assert not views.planes.lines.lines[0].isVisible()
        viewer.dims.set_point([1, 2], [0.1, 0.1])
        show_again()
        assert fetched() == []

    server.fault = lambda request: "stall" if request.is_chunk else None
    side = views.planes.sides[0]
    viewer.dims.set_point([1, 2], [0.5, 0.5])
    qtbot.waitUntil(lambda: getattr(side.model.canvas.overlays.get(STATUS), "text", "") == "Loading…")
    assert views.is_busy
    viewer.window.remove_dock_widget(views)
    assert len(viewer.mouse_drag_callbacks) == 1  # napari's own


def test_a_workspace_keeps_them_although_their_dock_was_behind(qtbot, viewer, views, make_napari_viewer, tmp_path):
    viewer.dims.set_point(2, 0.6)
    open_dock(viewer, "Container").bring_to_front()
    settle(qtbot, viewer)
    assert not views.planes.lines.lines[0].isVisible()
    new = make_napari_viewer(show=True)
    open_workspace(new, save_workspace(viewer, tmp_path / "w.regions.json").path)
    settle(qtbot, new)
    assert [side.caption.text() for side in dock(new, "Views").planes.sides] == ["xz at y = 62", "yz at x = 75"]
    assert new.scene.camera.center[1:] == pytest.approx((0.496, 0.704))


def test_a_flat_image_has_no_side(qtbot, viewer, tmp_path):
    views = open_views(qtbot, viewer, stores.write_image(tmp_path / "a.zarr", stores.noise((20, 30))))
    assert views.remarks.text() == "Open a volume to see it from the side."
    assert not views.position.slice.isEnabled()
    type_into(qtbot, views.position.box, "7, 9")
    assert viewer.scene.camera.center[1:] == pytest.approx((0.09, 0.07))


def test_a_position_that_is_selected_is_typed_over_although_the_window_changed(qtbot, viewer, views):
    box = views.position.box
    qtbot.keyClick(box, Qt.Key.Key_A, Qt.KeyboardModifier.ControlModifier)
    viewer.window.resize(1250, 780)
    settle(qtbot, viewer)
    qtbot.keyClicks(box, "z 20")
    assert box.text() == "z 20"


def test_positions_and_slices_are_those_of_the_image_beside_finer_labels(qtbot, viewer, views, cell):
    show(viewer, omr.open_pyramid(cell / stores.CROPS / "crop1"))
    position = views.position

    def voxel():
        settle(qtbot, viewer)
        return np.round(np.divide(viewer.dims.point, (0.01, 0.008, 0.008))).tolist()

    type_into(qtbot, position.box, "100, 50, 21")
    assert voxel() == [21, 50, 100]
    assert viewer.scene.camera.center[1:] == pytest.approx((0.4, 0.8))
    assert (position.slice.value(), position.last_slice.text(), position.box.text()) == (21, "of 0–66", "100, 50, 21")
    assert viewer.dims.current_step[0] in (42, 43)
    for number in (0, 65, 66):
        type_into(qtbot, position.slice, number)
        assert (voxel()[0], position.slice.value()) == (number, number)
    position.form.setCurrentText("µm z, y, x")
    type_into(qtbot, position.box, "0.301 0.161 0.241")
    assert voxel() == [30, 20, 30]
    type_into(qtbot, position.box, "x 12.5  y 13  z 14 voxels")
    assert voxel() == [14, 13, 12]
    type_into(qtbot, position.box, "9, 0.1, 0.1")
    assert voxel() == [14, 13, 12]
    assert "z = 9 lies outside jrc_hela-2, whose z runs from 0 to 0.66 µm" in views.status.text()


@pytest.mark.parametrize(
    ("text", "values", "in_voxels"),
    [
        ("2914, 3088, 4045", {"x": 2914, "y": 3088, "z": 4045}, True),
        ('"position": [2914.5,\n 3088.5, 4045.5],', {"x": 2914.5, "y": 3088.5, "z": 4045.5}, True),
        ("(1\t2\t3)\r\n", {"x": 1, "y": 2, "z": 3}, True),
        ("z 3  y 2  x \N{MINUS SIGN}1", {"x": -1, "y": 2, "z": 3}, True),
        ("X=1; Z=3", {"x": 1, "z": 3}, True),
        ("1, 2.5, 3e2 nm", {"x": 0.001, "y": 0.0025, "z": 0.3}, False),
        ("x: 1 µm, y: 20nm, z: .5 um", {"x": 1, "y": 0.02, "z": 0.5}, False),
    ],
)
def test_typed_positions(text, values, in_voxels):
    typed = parse_position(text, "xyz", in_voxels=True)
    assert (typed.values, typed.in_voxels) == (values, in_voxels)


@pytest.mark.parametrize(
    "text", ["", "1, 2", "1,5 2,5 3,5", "1.2.3", "x 1, 2, 3", "x 1 x 2", "1 2 3 apples", "1 nm 2 3", "nan 1 2", "1-2-3"]
)
def test_what_is_no_position(text):
    with pytest.raises(RegionError):
        parse_position(text, "xyz", in_voxels=True)


@given(
    st.lists(st.floats(-1e9, 1e9).filter(lambda n: n == 0 or abs(n) > 1e-90), min_size=3, max_size=3),
    st.sampled_from([", ", ",", " ", "\t", "; "]),
)
def test_any_three_numbers_are_read_exactly(numbers, separator):
    typed = parse_position(separator.join(map(repr, numbers)), "zyx", in_voxels=False)
    assert typed.values == dict(zip("zyx", numbers, strict=True))
