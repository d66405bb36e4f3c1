"""The jobs, table and plots of the Objects dock, by the clicks that a user makes."""

import csv
import json
import math

import numpy as np
import pytest
import stores
import tifffile
from gui import LEFT, canvas_widget, click, dock, open_in, picture, press, save_as, settle, type_into
from PIL import Image
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QAbstractButton, QFileDialog, QMessageBox
from scipy import ndimage

import napari_ome_regions as omr
from napari_ome_regions.viewer import save_workspace
from napari_ome_regions.viewer.docks import open_dock
from napari_ome_regions.viewer.show import show
from napari_ome_regions.viewer.tables.columns import Column, columns_to_show
from napari_ome_regions.viewer.tables.lookup import Lookup
from napari_ome_regions.viewer.tables.plots import Plot
from napari_ome_regions.viewer.tables.rows import Rows
from napari_ome_regions.viewer.windows import services_of

WIDE = 2**63 + 12
TWIN = WIDE + 1
"""The same as `WIDE` in a float."""
BALLS = {
    7: ((0.3, 0.3, 0.3), 0.16),
    WIDE: ((0.3, 0.55, 0.7), 0.12),
    TWIN: ((0.3, 0.2, 0.9), 0.09),
    9: ((0.3, 0.6, 1.26), 0.1),
}
"""The last is cut off."""
WALL = 0.48
"""The y of the nearer face of a sheet, which is 20 nm from the first ball."""
GRID = (64, 100, 160), (10, 8, 8)
CONTROL, SHIFT, PLAIN = (getattr(Qt.KeyboardModifier, f"{name}Modifier") for name in ("Control", "Shift", "No"))
DARKEST, BRIGHTEST = (68, 1, 84), (253, 231, 37)
"""The ends of viridis."""


def ids_at(points):
    return sum(np.uint64(n) * stores.ball(points, np.multiply(at, 1000), 1000 * r) for n, (at, r) in BALLS.items())


def volume_of(value):
    return 4 / 3 * math.pi * BALLS[value][1] ** 3


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("balls") / "a.zarr"

    def sheet(points):
        _, y, x = points
        return np.broadcast_to((y > 1000 * WALL) & (y < 520) & (x < 500), ids_at(points).shape).astype("u1")

    stores.write_formula(path / "em", lambda points: np.where(ids_at(points), 200, 0).astype("u1"), *GRID, count=2)
    stores.write_formula(path / "labels/ids", ids_at, *GRID, count=2)
    stores.write_formula(path / "labels/sheet", sheet, *GRID, count=2)
    return path


@pytest.fixture
def objects(qtbot, viewer, store):
    open_in(qtbot, viewer, store / "labels/ids")
    viewer.window.remove_dock_widget("all")
    viewer.dims.set_point(0, 0.3)
    widget = dock(viewer, "Objects")
    viewer.reset_view()
    settle(qtbot, viewer)
    return widget


@pytest.fixture
def measured(qtbot, viewer, objects):
    press(qtbot, viewer, objects.measuring.run_button)
    return objects


def choose(qtbot, viewer, box, text):
    """With the keys, which send what a choice by the mouse does."""
    wanted = [box.itemText(n).startswith(text) for n in range(box.count())].index(True)
    while box.currentIndex() != wanted:
        qtbot.keyClick(box, Qt.Key.Key_Down if box.currentIndex() < wanted else Qt.Key.Key_Up)
    settle(qtbot, viewer)


def open_tab(qtbot, viewer, objects, panel):
    bar = objects.tabs.tabBar()
    qtbot.mouseClick(bar, LEFT, pos=bar.tabRect(objects.tabs.indexOf(panel)).center())
    settle(qtbot, viewer)


def cells(objects):
    model = objects.table.view.model()
    heads = (model.headerData(n, Qt.Orientation.Horizontal) for n in range(model.columnCount()))
    return {
        " ".join(head.strip("▴▾").split()): [model.index(row, n).data() for row in range(model.rowCount())]
        for n, head in enumerate(heads)
    }


def sort_by(qtbot, viewer, objects, name):
    header = objects.table.view.horizontalHeader()
    at = header.sectionViewportPosition(list(cells(objects)).index(name))
    qtbot.mouseClick(header.viewport(), LEFT, pos=QPoint(at + 12, 8))
    settle(qtbot, viewer)


def click_row(qtbot, viewer, objects, line, key=PLAIN):
    view = objects.table.view
    qtbot.mouseClick(view.viewport(), LEFT, key, view.visualRect(view.model().index(line, 0)).center())
    settle(qtbot, viewer)


def pixel_of(viewer, objects, point):
    camera, canvas = viewer.scene.camera, canvas_widget(objects)
    down, across = (np.array(point[-2:]) - camera.center[1:]) * camera.zoom
    return QPoint(round(canvas.width() / 2 + across), round(canvas.height() / 2 + down))


def click_at(qtbot, viewer, objects, point, key=PLAIN):
    qtbot.mouseClick(canvas_widget(objects), LEFT, key, pixel_of(viewer, objects, point))
    settle(qtbot, viewer)


def selected(objects):
    rows = objects.table.result.rows
    return rows.key.values[rows.selected].tolist()


def colours(viewer, objects, points=None):
    pixels = picture(viewer, *(layer for layer in viewer.layers if layer.name.startswith("ids")))[0]
    places = [pixel_of(viewer, objects, point) for point in points or [at for at, _ in BALLS.values()]]
    return [tuple(pixels[at.y(), at.x()].tolist()) for at in places]


def half(colour):
    return pytest.approx(np.divide(colour, 2), abs=2)


def test_shape_length_intensity_and_totals(qtbot, viewer, objects, store):
    show(viewer, omr.open_pyramid(store / "labels/sheet"))
    settle(qtbot, viewer)
    panel = objects.measuring
    assert panel.scope.layer.currentText() == "sheet"  # it follows the selected layer
    for box, text in ((panel.scope.layer, "ids"), (panel.objects.image, "a"), (panel.objects.mask, "sheet")):
        choose(qtbot, viewer, box, text)
    click(qtbot, panel.objects.skeleton)
    type_into(qtbot, panel.objects.mask_ids, 1)
    press(qtbot, viewer, panel.run_button)
    table = cells(objects)
    assert (table["id"], table["cut off"]) == (["7", "9", str(WIDE), str(TWIN)], [None, "cut", None, None])
    assert float(table["volume µm³"][0]) == pytest.approx(volume_of(7), rel=0.01)
    assert float(table["surface µm²"][0]) == pytest.approx(4 * math.pi * 0.16**2, rel=0.03)
    assert (table["mean intensity"], table["share in mask"]) == (["200"] * 4, ["0"] * 4)
    assert "length µm" in table
    assert not {"class", "level"} & set(table)
    caption = objects.table.caption.text()
    assert caption.startswith("ids, whole, level s0 (10 × 8 × 8 nm).\n4 objects (1 cut off)")
    assert "0% of sheet" in caption


def test_a_row_s_place_needs_no_scrolling_and_its_id_stays_in_sight_when_scrolled(qtbot, viewer, measured):
    view, header = measured.table.view, measured.table.view.verticalHeader()
    assert not header.isVisible()
    qtbot.keyClick(view.horizontalScrollBar(), Qt.Key.Key_End)
    assert header.isVisible()
    assert [view.model().headerData(line, Qt.Orientation.Vertical) for line in range(4)] == cells(measured)["id"]
    qtbot.mouseClick(header.viewport(), LEFT, pos=QPoint(8, header.sectionViewportPosition(2) + 8))
    assert selected(measured) == [WIDE]
    assert "at z 0.300, y 0.550, x 0.700 µm" in measured.table.details.text().replace("\xa0", " ")


def test_sorting_filtering_selecting_and_the_csv(qtbot, viewer, measured, monkeypatch, tmp_path):
    objects, filters = measured, measured.table.filter
    for _ in range(2):
        sort_by(qtbot, viewer, objects, "volume µm³")
    assert cells(objects)["id"] == ["7", str(WIDE), str(TWIN), "9"]
    click_row(qtbot, viewer, objects, 1)
    assert viewer.scene.camera.center[1:] == pytest.approx(BALLS[WIDE][0][1:], abs=0.002)
    assert f"id\xa0{WIDE}" in objects.table.details.text()
    click_row(qtbot, viewer, objects, 3, SHIFT)
    click_row(qtbot, viewer, objects, 2, CONTROL)
    assert selected(objects) == [WIDE, 9]
    assert len(viewer.layers["selected rows"].data) == 2
    sort_by(qtbot, viewer, objects, "id")
    assert selected(objects) == [9, WIDE]

    type_into(qtbot, filters.low, "0,003")
    assert (cells(objects)["id"], selected(objects)) == (["7", str(WIDE), str(TWIN)], [WIDE])
    choose(qtbot, viewer, filters.column, "id")
    type_into(qtbot, filters.high, WIDE)
    type_into(qtbot, filters.low, "many")
    assert "must be a number" in objects.status.text()
    qtbot.keyClick(objects.table.view, Qt.Key.Key_A, CONTROL)
    assert selected(objects) == [7, WIDE]
    save_as(monkeypatch, tmp_path / "table.csv")
    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.Yes)
    press(qtbot, viewer, objects.table.save)
    with (tmp_path / "table.csv").open() as file:
        assert [(row["id"], row["level"]) for row in csv.DictReader(file)] == [("7", "s0"), (str(WIDE), "s0")]
    press(qtbot, viewer, filters.clear_button)
    assert len(cells(objects)["id"]) == 4


def test_a_click_on_the_canvas_selects_or_meshes_but_not_both(qtbot, viewer, measured):
    objects = measured
    click_at(qtbot, viewer, objects, BALLS[TWIN][0])
    click_at(qtbot, viewer, objects, BALLS[7][0], CONTROL)
    assert (selected(objects), objects.scene.meshes) == ([7, TWIN], [])
    services_of(viewer).has_click_tool = True
    click_at(qtbot, viewer, objects, BALLS[WIDE][0])
    assert selected(objects) == [7, TWIN]
    services_of(viewer).has_click_tool = False
    click_at(qtbot, viewer, objects, (0.75, 0.1))
    assert selected(objects) == []
    open_tab(qtbot, viewer, objects, objects.meshes)
    click_at(qtbot, viewer, objects, BALLS[WIDE][0])
    assert (selected(objects), [mesh.id for mesh in objects.scene.meshes]) == ([], [WIDE])
    open_tab(qtbot, viewer, objects, objects.table)
    qtbot.mouseClick(canvas_widget(objects), LEFT)
    settle(qtbot, viewer)
    assert selected(objects) == [WIDE]


def test_colours_and_hiding_change_nothing_that_is_saved_and_are_undone(qtbot, viewer, measured, tmp_path, monkeypatch):
    objects, look, layer = measured, measured.table.look, viewer.layers["ids"]
    own, names, colormap = colours(viewer, objects), [item.name for item in viewer.layers], layer.colormap
    save_workspace(viewer, tmp_path / "before.regions.json")
    choose(qtbot, viewer, look.colour, "volume")
    assert colours(viewer, objects, [BALLS[7][0], BALLS[9][0], (0.75, 0.1)]) == [
        half(BRIGHTEST),
        half(DARKEST),
        (0, 0, 0),
    ]
    assert layer.get_value(BALLS[TWIN][0], world=True)[1] == TWIN
    save_workspace(viewer, tmp_path / "after.regions.json")
    before, after = (json.loads((tmp_path / f"{name}.regions.json").read_text()) for name in ("before", "after"))
    assert before["layers"] == after["layers"]

    click_at(qtbot, viewer, objects, BALLS[WIDE][0])
    choose(qtbot, viewer, look.colour, "Own")
    press(qtbot, viewer, look.hides)
    assert colours(viewer, objects) == [(0, 0, 0), own[1], (0, 0, 0), (0, 0, 0)]
    region = open_dock(viewer, "Region")
    region.bring_to_front()
    save_as(monkeypatch, tmp_path / "out.zarr")
    press(qtbot, viewer, region.save_button)
    (saved,) = [path for path in (tmp_path / "out.zarr/labels").iterdir() if path.is_dir()]
    assert set(np.unique(np.asarray(omr.open_pyramid(saved).levels[0].data)).tolist()) == {0, *BALLS}
    viewer.window.remove_dock_widget(region)

    viewer.layers.remove("ids (table)")
    settle(qtbot, viewer)
    assert (look.hides.isChecked(), layer.opacity) == (False, 0.5)
    press(qtbot, viewer, look.hides)
    viewer.window.remove_dock_widget(objects)
    assert ([item.name for item in viewer.layers], layer.opacity, layer.colormap) == (names, 0.5, colormap)


def test_each_time_point_has_its_own_rows_and_colours(qtbot, viewer):
    data = np.zeros((2, 20, 30), "i1")
    data[0, 2:10, 2:10], data[0, 12:16, 20:24], data[1, 4:8, 4:8], data[1, 10:18, 18:26] = 1, 2, 1, 2
    viewer.add_labels(data, name="ids", axis_labels="tyx", units=("s", "um", "um"), opacity=0.5)
    viewer.dims.set_point(0, 0)
    objects = dock(viewer, "Objects")
    press(qtbot, viewer, objects.measuring.run_button)
    viewer.reset_view()
    choose(qtbot, viewer, objects.table.look.colour, "area")
    assert colours(viewer, objects, [(5, 5), (13, 21)]) == [half(BRIGHTEST), half(DARKEST)]
    viewer.dims.set_point(0, 1)
    click_at(qtbot, viewer, objects, (5, 5))
    assert colours(viewer, objects, [(5, 5), (13, 21)]) == [half(DARKEST), half(BRIGHTEST)]
    assert objects.table.result.rows.selected.tolist() == [2]
    click_row(qtbot, viewer, objects, 1)
    assert viewer.dims.point[0] == 0


def test_a_table_says_when_its_labels_have_changed(qtbot, viewer, objects, store, tmp_path):
    with omr.edit(omr.open_pyramid(store / "labels/ids"), tmp_path / "a.edits") as edits:
        (layer,) = show(viewer, edits.pyramid)
        settle(qtbot, viewer)
        press(qtbot, viewer, objects.measuring.run_button)
        choose(qtbot, viewer, objects.table.look.colour, "volume")
        assert not objects.outdated.isVisible()
        edits.merge([7, 9])
        settle(qtbot, viewer)
        assert objects.outdated.isVisible()
        assert (objects.outdated.text().startswith("Out of date"), layer.opacity) == (True, 0.5)
        open_tab(qtbot, viewer, objects, objects.measuring)
        press(qtbot, viewer, objects.measuring.run_button)
        assert (len(cells(objects)["id"]), objects.outdated.isVisible()) == (3, False)
        viewer.layers.remove(layer)
        assert "was removed" in objects.outdated.text()

    mine = viewer.add_labels(np.zeros((4, 4, 4), "u1"), scale=[0.01] * 3, units=["um"] * 3)
    for change in (lambda: mine.paint((1, 1, 1), 3), mine.undo):
        open_tab(qtbot, viewer, objects, objects.measuring)
        press(qtbot, viewer, objects.measuring.run_button)
        assert not objects.outdated.isVisible()
        change()
        qtbot.waitUntil(objects.outdated.isVisible)


def test_paint_on_a_coarser_copy_is_counted_in(qtbot, viewer, measured):
    objects, region = measured, open_dock(viewer, "Region")
    region.bring_to_front()
    region.set_region(omr.Region(x=(0, 0.16)))
    region.choices.level.value = 1
    copy = press(qtbot, viewer, region.load_button)[-1]
    copy.brush_size = 1
    copy.paint((1, 1, 1), 8)
    objects.bring_to_front()
    assert "has changed" in objects.outdated.text()
    open_tab(qtbot, viewer, objects, objects.measuring)
    objects.measuring.scope.layer.choose(viewer.layers["ids"])
    press(qtbot, viewer, objects.measuring.run_button)
    assert (cells(objects)["id"][:3], cells(objects)["voxels"][1]) == (["7", "8", "9"], "1")
    assert objects.table.caption.text().startswith("ids, whole, level s1 (20 × 16 × 16 nm)")


def test_plots_have_units_select_rows_and_are_saved(qtbot, viewer, measured, monkeypatch, tmp_path):
    objects, panel = measured, measured.plot
    open_tab(qtbot, viewer, objects, panel)
    choose(qtbot, viewer, panel.y_column, "surface")
    _, drawn = panel.drawn
    x, y = drawn.to_data.inverted().transform((volume_of(7), 4 * math.pi * 0.16**2))
    at = QPoint(round(x), len(drawn.pixels) - round(y))
    qtbot.mousePress(panel.sheet, LEFT, pos=at - QPoint(12, 12))
    qtbot.mouseRelease(panel.sheet, LEFT, pos=at + QPoint(12, 12))
    assert selected(objects) == [7]
    for name in ("a.svg", "a.png", "a.txt"):
        save_as(monkeypatch, tmp_path / name)
        press(qtbot, viewer, panel.save)
    assert all(title in (tmp_path / "a.svg").read_text() for title in ("volume (µm³)", "surface (µm²)"))
    with Image.open(tmp_path / "a.png") as image:
        assert image.size == (1350, 1020)
    assert "names no format" in objects.status.text()


@pytest.mark.parametrize("is_log", [False, True])
def test_plots_count_as_numpy_does(is_log):
    rng = np.random.default_rng(0)
    x, y = rng.lognormal(size=(2, 30_000))
    x[:5] = np.nan
    passes = y < 5
    columns, kept = (Column.of("a_um", x), Column.of("b", y)), passes & ~np.isnan(x)
    axes = Plot(columns[0], None, passes, passes & False, is_log).figure((4, 3), 50, "k", "w").axes[0]
    counts, edges, _ = axes.patches[0].get_data()
    np.testing.assert_array_equal(counts, np.histogram(x[kept], edges)[0])
    assert axes.get_title("right").startswith(f"n = {kept.sum():,}; {(passes & ~kept).sum()} more")
    axes = Plot(*columns, passes, passes & False, is_log).figure((4, 3), 50, "k", "w").axes[0]
    corners = np.asarray(axes.collections[0].get_coordinates())
    expected = np.histogram2d(y[kept], x[kept], (corners[:, 0, 1], corners[0, :, 0]))[0]
    np.testing.assert_array_equal(axes.collections[0].get_array().filled(0), expected)


def test_any_column_can_be_plotted_and_sorted():
    columns = {
        "id": np.array([WIDE, 3, TWIN], "u8"),
        "class": np.array(["$\\frac{", "", "b"], object),
        "same_um": np.full(3, 2.0),
        "some": np.array([np.nan, -1, 0]),
        "none": np.full(3, np.nan),
        "touches_edge": np.array([True, False, False]),
    }
    rows = Rows(columns_to_show(columns))
    orders = {key: column.order(descending=True).tolist() for key, column in rows.columns.items()}
    assert orders == {
        "id": [2, 0, 1],
        "touches_edge": [0, 1, 2],
        "class": [2, 0, 1],
        "same_um": [0, 1, 2],
        "some": [2, 1, 0],
    }
    for column in rows.columns.values():
        for other, is_log in ((None, False), (column, True)):
            plot = Plot(column, other, rows.passes, rows.passes, is_log, is_log)
            assert plot.picture(300, 200, 72, "k", "w").pixels.shape == (200, 300, 4)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i8", "u8"])
def test_a_lookup_gives_what_a_dict_does(dtype):
    rng, limits = np.random.default_rng(1), np.iinfo(dtype)
    values = np.array([0, *range(limits.max - 20, limits.max + 1), limits.min + 1], dtype)
    block, ids = rng.choice(values, (9, 11, 5)).repeat(2, axis=2).T, np.sort(values[1::3])
    steps = rng.integers(1, 120, len(ids)).astype("u1")
    table = dict(zip(ids.tolist(), steps.tolist(), strict=True)) | {0: 0, limits.max: 0}
    drawn = Lookup(ids, steps, 121, limits.max)(block)
    assert drawn.ravel().tolist() == [table.get(value, 121) for value in block.ravel().tolist()]


def test_contacts_as_a_table_a_layer_and_a_file(qtbot, viewer, measured, store, monkeypatch, tmp_path):
    objects, panel = measured, measured.measuring
    show(viewer, omr.open_pyramid(store / "labels/sheet"))
    open_tab(qtbot, viewer, objects, panel)
    click(qtbot, panel.jobs[panel.contacts])
    choose(qtbot, viewer, panel.scope.layer, "ids")
    choose(qtbot, viewer, panel.contacts.partner, "sheet")
    type_into(qtbot, panel.contacts.distance, 5)
    assert "too coarse" in panel.summary.text()
    assert not press(qtbot, viewer, panel.run_button)
    assert "too coarse" in objects.table.caption.text()
    for distance in (40, 50):
        open_tab(qtbot, viewer, objects, panel)
        type_into(qtbot, panel.contacts.distance, distance)
        (sites,) = press(qtbot, viewer, panel.run_button)
    table = cells(objects)
    assert (table["first id"], table["second id"], len(viewer.layers)) == (["7"], ["1"], 4)
    assert float(table["gap µm"][0]) == pytest.approx(0.02, abs=0.008)
    assert "1 of its objects touches sheet" in objects.table.caption.text()
    click_at(qtbot, viewer, objects, (0.457, 0.3))
    assert selected(objects) == [1]
    save_as(monkeypatch, tmp_path / "sites.zarr")
    press(qtbot, viewer, objects.table.save_sites)
    saved = np.asarray(omr.open_pyramid(tmp_path / "sites.zarr").levels[0].data)
    np.testing.assert_array_equal(saved, np.asarray(sites.data[0] if sites.multiscale else sites.data))
    assert np.nonzero(saved)[1].min() * 0.008 == pytest.approx(WALL - 0.05, abs=0.012)
    press(qtbot, viewer, objects.table.to_mesh)
    assert sorted(mesh.id for mesh in objects.scene.meshes) == [1, 7]
    choose(qtbot, viewer, objects.results, "Objects of ids")
    assert len(cells(objects)["id"]) == 4


@pytest.mark.parametrize(
    ("name", "format"), [("a.zarr", "OME-Zarr 0.5 (*.zarr)"), ("a.zarr", "funlib arrays (*.zarr)")]
)
def test_components_open_as_a_layer(qtbot, viewer, objects, monkeypatch, tmp_path, name, format):
    panel = objects.measuring
    click(qtbot, panel.jobs[panel.components])
    choose(qtbot, viewer, panel.scope.layer, "a")
    type_into(qtbot, panel.components.threshold, 100)
    save_as(monkeypatch, tmp_path / name, format)
    (layer,) = press(qtbot, viewer, panel.run_button)
    expected, _ = ndimage.label(np.asarray(viewer.layers[0].data[0]) >= 100, np.ones((3, 3, 3)))
    np.testing.assert_array_equal(layer.data[0] if layer.multiscale else layer.data, expected)
    assert objects.status.text().startswith("Wrote 4 objects")


def test_cut_outs_of_rows_and_of_a_csv_show_their_size_first(qtbot, viewer, measured, monkeypatch, tmp_path):
    objects, panel = measured, measured.cutouts
    click_row(qtbot, viewer, objects, 0)
    click_row(qtbot, viewer, objects, 2, CONTROL)
    open_tab(qtbot, viewer, objects, panel)
    assert not panel.save_button.isEnabled()
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "out"))
    for expected in ("Wrote 2 cut-outs", "2 were there already"):
        press(qtbot, viewer, panel.plan_button)
        assert panel.summary.text().startswith("2 cut-outs at level s0")
        press(qtbot, viewer, panel.save_button)
        assert expected in objects.status.text()
    labels = np.asarray(omr.open_pyramid(tmp_path / f"out/id{WIDE}.zarr/labels/ids").levels[0].data)
    assert (labels == WIDE).sum() * 640e-9 == pytest.approx(volume_of(WIDE), rel=0.01)

    type_into(qtbot, panel.margin, 0.02)
    assert not panel.save_button.isEnabled()
    press(qtbot, viewer, panel.plan_button)
    for answer, expected in (("No", "exists, but"), ("Yes", "Wrote 2 cut-outs")):
        monkeypatch.setattr(QMessageBox, "question", lambda *_, a=answer: getattr(QMessageBox.StandardButton, a))
        press(qtbot, viewer, panel.save_button)
        assert expected in objects.status.text()

    (tmp_path / "points.csv").write_text("name,z_um,y_um,x_um\nmiddle,0.3,0.3,0.3\n")
    choose(qtbot, viewer, panel.around, "The rows of a CSV")
    type_into(qtbot, panel.csv, tmp_path / "points.csv")
    choose(qtbot, viewer, panel.format, "OME-TIFF")
    press(qtbot, viewer, panel.plan_button)
    press(qtbot, viewer, panel.save_button)
    assert (tifffile.imread(tmp_path / "out/middle.ome.tif") == 200).all()


def test_cut_outs_of_ground_truth_crops(qtbot, viewer, cell, monkeypatch, tmp_path):
    open_in(qtbot, viewer, cell / stores.CROPS / "crop1")
    viewer.window.remove_dock_widget("all")
    objects = dock(viewer, "Objects")
    open_tab(qtbot, viewer, objects, panel := objects.cutouts)
    choose(qtbot, viewer, panel.around, "Each ground-truth")
    type_into(qtbot, panel.classes, "mito")
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "out"))
    press(qtbot, viewer, panel.plan_button)
    press(qtbot, viewer, panel.save_button)
    with (tmp_path / "out/index.csv").open() as file:
        assert ("crop1.zarr", "mito") in [(row["file"], row["class"]) for row in csv.DictReader(file)]


def test_a_job_that_stalls_can_be_cancelled(qtbot, viewer, store, serve):
    server = serve(store.parent)
    open_in(qtbot, viewer, f"{server.url}/a.zarr/labels/ids")
    viewer.window.remove_dock_widget("all")
    objects = dock(viewer, "Objects")
    server.fault = lambda request: "stall" if request.is_chunk else None
    omr.set_cache_bytes(0)
    omr.set_cache_bytes(None)
    click(qtbot, objects.measuring.run_button)
    qtbot.wait(100)
    assert not objects.measuring.run_button.isEnabled()
    click(qtbot, objects.progress.cancel_button)
    server.fault = lambda request: None
    assert (objects.status.text(), objects.link.result, objects.progress.isVisible()) == ("Cancelled.", None, False)
    assert objects.measuring.run_button.isEnabled()


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_it_fits_a_small_screen_and_no_button_moves(qtbot, viewer, objects, theme):
    viewer.theme = theme
    viewer.window.resize(1366, 700)
    click(qtbot, objects.measuring.objects.skeleton)
    press(qtbot, viewer, objects.measuring.run_button)
    view = objects.table.view
    last = list(cells(objects)).index("sphericity")
    assert view.columnViewportPosition(last) + view.columnWidth(last) <= view.viewport().width()

    def buttons():
        shown = (button for button in objects.findChildren(QAbstractButton) if button.isVisible() and button.text())
        return {button: button.mapTo(objects.window(), QPoint()) for button in shown}

    for number in range(objects.tabs.count()):
        objects.status.say()
        open_tab(qtbot, viewer, objects, objects.tabs.widget(number))
        before = buttons()
        for message in (objects.status, objects.table.caption, objects.measuring.summary, objects.cutouts.summary):
            message.say(*["A long sentence that goes on and on. " * 5] * 20)
        qtbot.wait(50)
        assert buttons() == before
        for button in before:
            assert button.visibleRegion().boundingRect().size() == button.size()
            assert button.width() >= button.fontMetrics().horizontalAdvance(button.text())
    assert (objects.window().width(), objects.window().height()) == (1366, 700)
    assert objects.width() < 450
