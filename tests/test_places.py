"""Marking places, going back to them, and handing them on."""

import csv
import json
from urllib.parse import quote, unquote

import numpy as np
import pytest
import stores
from gui import LEFT, canvas_widget, click, disc, dock, open_in, picture, press, save_as, settle, window_of
from hypothesis import given
from hypothesis import strategies as st
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication

import napari_ome_regions as omr
from napari_ome_regions.formats.neuroglancer.state import LinkLayer, LinkState, parse_inline_state
from napari_ome_regions.formats.neuroglancer.writing import neuroglancer_link
from napari_ome_regions.formats.places import Place, View
from napari_ome_regions.viewer.navigation.world import go_to
from napari_ome_regions.viewer.places.collection import places_of
from napari_ome_regions.viewer.places.dialog import PlaceDialog
from napari_ome_regions.viewer.show import show

BALL = Place("ball", View({"z": 0.33, "y": 0.496, "x": 0.704}, 0.002), "the bright one")
FORMULA = Place("=HYPERLINK(1)", View({"z": 0.1, "y": -0.002, "x": 0.8}, 0.001, ("z", "x")), '@a, "b" {c} <b>')


def answer(qtbot, name, note):
    (dialog,) = (item for item in QApplication.topLevelWidgets() if isinstance(item, PlaceDialog) and item.isVisible())
    qtbot.keyClicks(dialog.name, name)
    dialog.note.selectAll()
    qtbot.keyClicks(dialog.note, note)
    qtbot.keyClick(dialog.note, Qt.Key.Key_Return)


def pick(qtbot, places, row):
    qtbot.mouseClick(places.viewport(), LEFT, pos=places.visualItemRect(places.topLevelItem(row)).center())


def rows(places):
    return [(places.topLevelItem(n).text(0), places.topLevelItem(n).text(1)) for n in range(places.topLevelItemCount())]


def test_the_key_marks_the_view_and_the_list_goes_back(qtbot, viewer, cell):
    (em,) = open_in(qtbot, viewer, cell / stores.EM)
    go_to(viewer, BALL.view.position, 0.002)
    qtbot.keyClick(canvas_widget(window_of(viewer)), Qt.Key.Key_B, Qt.KeyboardModifier.ShiftModifier)
    answer(qtbot, "ball", "the bright one")
    assert places_of(viewer).items == (BALL,)

    places = dock(viewer, "Views").places
    viewer.dims.order = (1, 0, 2)
    go_to(viewer, {"z": 0.1, "y": 0.2, "x": 0.4}, 0.001)
    settle(qtbot, viewer)
    viewer.dims.set_point(2, 0.48)
    click(qtbot, places.mark_button)
    answer(qtbot, "", "")
    assert rows(places) == [("ball", "the bright one"), ("Place 2", "")]
    assert places.selected.view.point == pytest.approx({"z": 0.1, "y": 0.2, "x": 0.48})

    camera = viewer.scene.camera
    pick(qtbot, places, 0)
    assert (viewer.dims.order, viewer.layers.selection.active) == ((0, 1, 2), em)
    assert (viewer.dims.point[0], *camera.center[1:], camera.zoom) == pytest.approx((0.33, 0.496, 0.704, 500))
    qtbot.keyClick(places, Qt.Key.Key_Down)
    assert viewer.dims.order == (1, 0, 2)
    assert (*viewer.dims.point, *camera.center[1:], camera.zoom) == pytest.approx((0.1, 0.2, 0.48, 0.1, 0.4, 1000))

    click(qtbot, places.edit_button)
    answer(qtbot, "side", "later")
    pick(qtbot, places, 0)
    click(qtbot, places.remove_button)
    assert rows(places) == [("side", "later")]
    click(qtbot, places.remove_button)
    settle(qtbot, viewer)
    assert list(viewer.layers) == [em]


def test_a_place_shows_on_its_slice_and_leaves_the_slider_alone(qtbot, viewer, cell):
    open_in(qtbot, viewer, cell / stores.EM)
    steps = viewer.dims.range
    places_of(viewer).add(Place("", BALL.view), FORMULA)
    settle(qtbot, viewer)
    assert np.allclose(viewer.dims.range[0], steps[0])
    show(viewer, omr.open_pyramid(cell / stores.NUCLEUS))
    settle(qtbot, viewer)
    markers = viewer.layers[-1]
    assert [text.strip() for text in markers.text.values] == ["", FORMULA.name]
    for z, is_shown in ((0.33, True), (0.34, False), (0.32, False)):
        go_to(viewer, {"z": z, "y": 0.45, "x": 0.6}, 0.002)
        pixels, along = picture(viewer, markers)
        assert pixels.any() == is_shown
        if is_shown:
            assert disc(pixels[..., 0] > 128, along)[:2] == pytest.approx((0.496, 0.704), abs=0.003)


def test_the_csv_is_in_micrometres_and_holds_no_formula(qtbot, viewer, cell, tmp_path, monkeypatch):
    viewer.add_image(np.zeros((2, 2, 2)), units="nm")
    open_in(qtbot, viewer, cell / stores.EM)
    views = dock(viewer, "Views")
    click(qtbot, views.side_planes)
    viewer.dims.set_point(0, 330)
    viewer.scene.camera.center = (0, 496, 704)
    settle(qtbot, viewer)
    click(qtbot, views.places.mark_button)
    answer(qtbot, "ball", "1, 2")
    places_of(viewer).add(FORMULA)
    save_as(monkeypatch, tmp_path / "places")
    press(qtbot, viewer, views.places.export_button)
    with (tmp_path / "places.csv").open(encoding="utf-8") as file:
        header, ball, formula = csv.reader(file)
    assert header == ["name", "z_um", "y_um", "x_um", "note"]
    assert (ball[0], *map(float, ball[1:4]), ball[4]) == ("ball", pytest.approx(0.33, abs=0.001), 0.496, 0.704, "1, 2")
    assert formula == ["'=HYPERLINK(1)", "0.1", "-0.002", "0.8", '\'@a, "b" {c} <b>']
    save_as(monkeypatch, cell / "recon-1/places.csv")
    press(qtbot, viewer, views.places.export_button)
    assert "inside the source" in views.status.text()


def test_places_travel_in_a_link(qtbot, viewer, make_napari_viewer, cell, serve):
    open_in(qtbot, viewer, f"{serve(cell.parent).url}/{cell.name}/{stores.EM}")
    places_of(viewer).add(BALL, FORMULA)
    press(qtbot, viewer, dock(viewer, "Container").link_button)
    link = QApplication.clipboard().text()
    state = json.loads(unquote(link.partition("#!")[2]))
    layer = state["layers"][-1]
    assert (layer["type"], layer["source"]["url"]) == ("annotation", "local://annotations")
    assert layer["source"]["transform"]["outputDimensions"] == {"x": [8e-9, "m"], "y": [8e-9, "m"], "z": [1e-8, "m"]}
    assert layer["annotations"][0] == {
        "type": "point",
        "id": "1",
        "point": [88, 62, 33],
        "description": "ball\nthe bright one",
    }
    new = make_napari_viewer(show=True)
    open_in(qtbot, new, link)
    assert places_of(new).items == (BALL, FORMULA)


def test_the_points_of_another_link_become_places_on_the_same_voxels(tmp_path, serve):
    """Neuroglancer takes an N5 origin for the edge of voxel 0, so its 10.5 is the centre of voxel 10."""
    server = serve(stores.write_each_layout(tmp_path))
    dimensions = {axis: [1e-8, "m"] for axis in "xyz"}
    source = {"url": "local://annotations", "transform": {"outputDimensions": {a: [2e-8, "m"] for a in "zyx"}}}
    annotations = [{"type": "point", "point": [5.25, 10.25, 15.25], "id": "a"}, {"type": "line"}]
    layers = [
        {"type": "image", "source": f"n5://{server.url}/c.n5", "name": "em"},
        {"type": "annotation", "source": source, "name": "synapses", "annotations": annotations},
    ]
    opening = omr.prepare(f"http://127.0.0.1/#!{quote(json.dumps({'dimensions': dimensions, 'layers': layers}))}")
    (place,) = opening.view.places
    grid = opening.pyramids[0].grid
    assert place.name == "synapses 1"
    assert list(place.view.position.values()) == pytest.approx(np.add(grid.translation, (0.1, 0.2, 0.3)))
    assert "1 of its annotations, which are not points" in opening.notices[0]


@given(st.tuples(*[st.floats(-500, 500)] * 3), st.tuples(*[st.floats(0.001, 2)] * 3))
def test_an_annotation_lies_at_its_place_without_our_own_key(point, sizes):
    place = Place("a", View(dict(zip("zyx", point, strict=True))), "b\nc")
    layers = (LinkLayer("em", "zarr://http://127.0.0.1/a.zarr"),)
    view = LinkState(layers, dict.fromkeys("zyx", 0.0), places=(place,))
    state = json.loads(
        unquote(neuroglancer_link(view, dict(zip("zyx", sizes, strict=True)), layers, {}).partition("#!")[2])
    )
    del state["napari_ome_regions"]
    (back,) = parse_inline_state(json.dumps(state)).places
    assert (back.name, back.note) == ("a", "b\nc")
    assert back.view.position == pytest.approx(place.view.position, abs=1e-4 * max(sizes))
