"""What a real window draws, and what it fetches to do so."""

import random

import numpy as np
import pytest
import stores
from gui import PLUGIN, canvas_text, click, disc, dock, open_in, picture, settle
from napari.settings import get_settings
from napari.utils.notifications import notification_manager
from stores import SPARSE as DATA
from test_pyramids import STYLES

import napari_ome_regions as omr
from napari_ome_regions.viewer.show import show
from napari_ome_regions.viewer.streaming import tile

CENTRE, RADIUS = np.divide(stores.BALL_CENTRE, 1000), stores.BALL_RADIUS / 1000


def aim(viewer, zoom):
    viewer.dims.point = CENTRE
    viewer.scene.camera.center = (0, *CENTRE[list(viewer.dims.displayed)])
    viewer.scene.camera.zoom = zoom


@pytest.mark.parametrize("style", STYLES)
def test_a_ball_is_drawn_where_its_formula_says_at_every_level_and_axis_order(qtbot, viewer, tmp_path, style):
    (layer,) = open_in(
        qtbot, viewer, stores.write_formula(tmp_path / "a.zarr", stores.em_at, (67, 131, 163), (10, 8, 8), style=style)
    )
    seen = set()
    for order in ((0, 1, 2), (2, 0, 1), (1, 2, 0)):
        viewer.dims.order = order
        for zoom in (900, 40, 20):
            aim(viewer, zoom)
            picture(viewer)
            level = layer.data_level
            seen.add(level)
            # Magnified without letting napari change the level, so that its placement can be measured.
            layer.locked_data_level = level
            viewer.scene.camera.zoom = 900
            pixels, places = picture(viewer)
            layer.locked_data_level = None
            *centre, radius = disc(pixels[..., 0] > 128, places)
            assert centre == pytest.approx(CENTRE[list(order[1:])], abs=0.005 * 2**level)
            assert radius == pytest.approx(RADIUS, abs=0.004 * 2**level)
    assert seen == {0, 1, 2}


LABELS = {
    "16x coarser": ((9, 17, 21), (80, 64, 64), (35, 28, 28), 1),
    "2x finer and offset": ((101, 121, 125), (5, 4, 4), (77.5, 258, 458), 3),
    "fractional": ((45, 88, 109), (15, 12, 12), (2.5, 2, 2), 2),
}


@pytest.mark.parametrize("case", LABELS)
def test_labels_lie_on_the_image_in_2d_and_3d(qtbot, viewer, tmp_path, case):
    shape, voxel, first, count = LABELS[case]
    fine = (5, 4, 4) if case == "16x coarser" else stores.EM_VOXEL
    stores.write_formula(tmp_path / "a.zarr/em", stores.em_at, [round(n * 8 / fine[1]) for n in stores.EM_SHAPE], fine)
    path = stores.write_formula(
        tmp_path / "a.zarr/labels/ball", lambda p: stores.ball(p).astype("u1"), shape, voxel, first, count
    )
    image, labels = open_in(qtbot, viewer, path)
    tolerance = max(0.004, voxel[0] / 4000)
    for order in ((0, 1, 2), (2, 0, 1), (1, 2, 0)):
        viewer.dims.order = order
        for zoom in (1000, 150):
            aim(viewer, zoom)
            pixels, places = picture(viewer, labels)
            assert disc(pixels.sum(axis=2) > 20, places) == pytest.approx(
                [*CENTRE[list(order[1:])], RADIUS], abs=tolerance
            )
    viewer.dims.order, viewer.dims.ndisplay = (0, 1, 2), 3
    viewer.scene.camera.update({"center": tuple(CENTRE), "zoom": 900})
    for layer, threshold in ((image, 380), (labels, 8)):
        pixels, places = picture(viewer, layer)
        assert disc(pixels.sum(axis=2) > threshold, places) == pytest.approx([*CENTRE[1:], RADIUS], abs=0.02)


@pytest.mark.parametrize(("voxel", "first"), [(5.24, -2.62), (2.62, 14.41), (7.86, 1.31), (83.84, 39.3)])
def test_every_em_slice_can_be_reached_with_labels_present(qtbot, viewer, tmp_path, voxel, first):
    numbers = np.arange(1, 30, dtype="u1")[:, None, None] * np.ones((8, 8), "u1")
    stores.write_image(tmp_path / "a.zarr/em", numbers, [5.24, 4, 4])
    path = stores.write_pyramid(
        tmp_path / "a.zarr/labels/l", [(np.ones((2, 8, 8), "u1"), [voxel, 4, 4], [first, 0, 0])]
    )
    image, _ = open_in(qtbot, viewer, path)
    click(qtbot, dock(viewer, "Region").choices.bounds.show_box)
    shown = []
    for step in range(viewer.dims.nsteps[0]):
        viewer.dims.set_current_step(0, step)
        qtbot.wait(1)
        assert viewer.dims.current_step[0] == step
        shown.append(image.get_value(viewer.dims.point, world=True))
    counts = np.bincount([value for value in shown if value])[1:]
    assert len(counts) == 29
    assert counts.min() == counts.max()


def test_labels_bring_their_image_and_the_view_moves_to_them(qtbot, viewer, cell):
    image, crop = open_in(qtbot, viewer, cell / stores.CROPS / "crop2")
    assert (image.name, crop.name, viewer.canvas.overlays["scale_bar"].visible) == ("jrc_hela-2", "crop2", True)
    assert viewer.scene.camera.center[1:] == pytest.approx((0.876, 0.236), abs=0.004)
    assert "class: cyto" in crop.get_status((viewer.dims.point[0], 0.876, 0.28), world=True)["coordinates"]
    assert [layer.name for layer in open_in(qtbot, viewer, cell / stores.NUCLEUS)] == ["nuc"]


def test_layers_take_the_unit_that_the_viewer_has(qtbot, viewer, cell):
    viewer.add_image(np.zeros((2, 2, 2)), units="nm")
    (layer,) = open_in(qtbot, viewer, cell)
    assert (str(layer.units[0]), layer.scale.tolist()) == ("nanometer", [10, 8, 8])
    viewer.reset_view()
    settle(qtbot, viewer)
    assert layer.data_level == 0


def test_a_caller_can_still_ask_for_a_hidden_layer(viewer, cell):
    assert [layer.visible for layer in viewer.open(cell / stores.EM, plugin=PLUGIN, visible=False)] == [False]
    assert [layer.visible for layer in viewer.open(cell / stores.EM, plugin=PLUGIN, metadata={})] == [True]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Wider than the canvas, with every voxel's value its slice number."""
    folder = tmp_path_factory.mktemp("wide")
    for name in ("em", "labels/a", "labels/b"):
        stores.write_formula(
            folder / "a.zarr" / name,
            lambda p: (p[0] // 10 + 1 + 0 * p[1] + 0 * p[2]).astype("u1"),
            (96, 1536, 2048),
            (10, 10, 10),
            (0, 0, 0),
            3,
            chunks=64,
        )
    return folder


def chunk_keys(server, level="s0"):
    return [
        tuple(map(int, request.path.split("/")[-3:])) for request in server.chunks if f"/em/{level}/" in request.path
    ]


@pytest.fixture
def remote(qtbot, viewer, wide, serve):
    server = serve(wide)
    open_in(qtbot, viewer, f"{server.url}/a.zarr/em")
    viewer.scene.camera.zoom = 200
    quiet(qtbot, viewer, server)
    return server


def quiet(qtbot, viewer, server):
    settle(qtbot, viewer)
    count = None
    while count != len(server.log) or server.active:
        count = len(server.log)
        qtbot.wait(200)


def test_opening_reads_nothing_twice_and_nothing_at_the_first_slice(qtbot, viewer, tmp_path, serve):
    stores.write_formula(tmp_path / "a.zarr/em", stores.em_at, (129, 64, 64), (10, 8, 8), count=2, chunks=16)
    server = serve(tmp_path)
    open_in(qtbot, viewer, f"{server.url}/a.zarr/em")
    paths = [request.path for request in server.log]
    assert len(paths) == len(set(paths))
    assert chunk_keys(server)
    assert 0 not in {key[0] for level in ("s0", "s1") for key in chunk_keys(server, level)}


def test_scrolling_and_panning_find_their_chunks_already_there(qtbot, viewer, remote):
    for step in range(47, 62):
        viewer.dims.set_current_step(0, step)
        qtbot.wait(10)
    quiet(qtbot, viewer, remote)
    layer = viewer.layers[0]
    remote.fault = lambda request: 401 if "/s0/" in request.path else None  # so that fetching now would give stripes
    for step, shift in ((64, 0), (47, viewer.canvas.size[1] / 200 / 5)):
        viewer.dims.set_current_step(0, step)
        viewer.scene.camera.center = np.add(viewer.scene.camera.center, (0, 0, shift))
        picture(viewer)
        (_, top, left), (_, bottom, right) = layer.corner_pixels
        corners = [layer.get_value((step, y, x)) for y in (top, bottom) for x in (left, right)]
        assert (corners, canvas_text(viewer)) == ([(0, step + 1)] * 4, "")


def test_a_session_fetches_at_most_three_times_what_it_shows(qtbot, viewer, remote):
    layer, shown = viewer.layers[0], set()
    remote.log.clear()
    for z, y, x in ((2, 3, 3), (94, 12, 17), (60, 3, 17), (63, 12, 3)):
        viewer.scene.camera.center = (0, y, x)
        viewer.dims.set_current_step(0, z)
        quiet(qtbot, viewer, remote)
        (_, top, left), (_, bottom, right) = layer.corner_pixels // 64
        shown |= {(z // 64, row, column) for row in range(top, bottom + 1) for column in range(left, right + 1)}
    assert len(shown) < len(chunk_keys(remote)) <= 3 * len(shown)


def test_visible_layers_load_side_by_side_and_hidden_ones_not_at_all(qtbot, viewer, remote):
    _, hidden = show(viewer, *(omr.open_pyramid(f"{remote.url}/a.zarr/labels/{name}") for name in "ab"))
    hidden.visible = False
    viewer.scene.camera.zoom = 900
    quiet(qtbot, viewer, remote)
    remote.log.clear()
    remote.delay = 0.3
    viewer.dims.set_current_step(0, 90)
    first_wave = {
        request.path.split("/")[-5] for request in remote.chunks if request.time < remote.chunks[0].time + 0.3
    }
    assert first_wave == {"em", "a"}
    quiet(qtbot, viewer, remote)
    assert not [request for request in remote.log if "/labels/b/" in request.path]


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("fault", [500, "silent", 403, (200, {}, b"<html>")], ids=str)
def test_a_failure_shows_as_stripes_with_one_notice_and_then_recovers(
    qtbot, viewer, remote, impatient, monkeypatch, background, fault
):
    monkeypatch.setattr(tile, "RETRY_SECONDS", 0.2)
    get_settings().experimental.async_ = background
    notification_manager.records.clear()
    remote.fault = lambda request: fault if request.is_chunk else None
    for step in (90, 91, 92):
        viewer.dims.set_current_step(0, step)
        qtbot.waitUntil(lambda: "could not be read" in canvas_text(viewer), timeout=20_000)
    settle(qtbot, viewer)
    assert len(np.unique(picture(viewer)[0][100:, :, 0])) == 2  # neither the earlier slice nor zeros
    assert len(notification_manager.records) == 1
    with pytest.raises(omr.ReadError):
        np.asarray(viewer.layers[0].data[0][92, :9, :9])
    remote.fault = lambda request: None
    qtbot.waitUntil(lambda: not canvas_text(viewer), timeout=20_000)
    settle(qtbot, viewer)
    assert viewer.layers[0].get_value((0.92, *viewer.scene.camera.center[1:]), world=True) == (0, 93)


def test_a_sparse_download_says_that_nothing_is_stored(qtbot, viewer, tmp_path):
    import zarr

    path = stores.write_pyramid(tmp_path / "a.zarr", [((128, 64, 64), [8] * 3, [0] * 3)])
    zarr.open_array(path / "s0")[:32] = stores.noise((32, 64, 64))
    (layer,) = open_in(qtbot, viewer, path)
    assert canvas_text(viewer) == "No data is stored for a here, at this level."
    viewer.dims.set_current_step(0, 3)
    settle(qtbot, viewer)
    assert (canvas_text(viewer), layer.contrast_limits) == ("", [1, 119])


def test_a_large_array_without_a_pyramid_is_never_read_whole(qtbot, viewer, tmp_path, serve):
    stores.write_json(tmp_path / "a.zarr/.zarray", stores.array_document((60_000, 60_000), chunks=(512, 512)))
    server = serve(tmp_path)
    server.fault = lambda request: (200, {}, bytes(range(256)) * 1024) if request.is_chunk else None
    (layer,) = open_in(qtbot, viewer, f"{server.url}/a.zarr")
    assert (layer.data_level, canvas_text(viewer)) == (0, "")
    viewer.reset_view()
    settle(qtbot, viewer)
    assert "Zoom in" in canvas_text(viewer)
    assert len(server.chunks) < 300  # of 13,924


def test_the_cache_size_is_a_plugin_setting(qtbot, viewer, cell):
    from napari.settings import get_plugin_settings

    from napari_ome_regions.storage.chunks.decoded import cache

    open_in(qtbot, viewer, cell / stores.EM)
    get_plugin_settings(PLUGIN).cache.gigabytes = 0.5
    qtbot.waitUntil(lambda: cache.limit == 5 * 10**8)
    get_plugin_settings(PLUGIN).cache.gigabytes = 0


def test_the_disk_cache_follows_the_preferences(qtbot, viewer, cell):
    from napari.settings import get_plugin_settings

    from napari_ome_regions.storage.stores.disk.settings import chosen_limit, takes_private

    open_in(qtbot, viewer, cell / stores.EM)
    settings = get_plugin_settings(PLUGIN).cache
    settings.disk_gigabytes, settings.private = 2, True
    qtbot.waitUntil(lambda: (chosen_limit(), takes_private()) == (2 * 10**9, True))
    settings.on_disk, settings.private = False, False
    assert (chosen_limit(), takes_private()) == (0, False)
    settings.on_disk, settings.disk_gigabytes = True, 0
    assert chosen_limit() is None


@pytest.mark.parametrize("name", ["a.zarr", "b.zarr", "c.n5", "d.zarr.zip"])
def test_a_flaky_server_is_viewed_and_loaded_with_the_right_pixels(qtbot, viewer, folder, serve, name):
    server, dice = serve(folder), random.Random(2)
    server.fault = lambda request: dice.choice([503, 429, "cut"]) if dice.random() < 0.2 else None
    (layer,) = open_in(qtbot, viewer, f"{server.url}/{name}")
    assert [[layer.get_value((15, y, x)) for x in range(0, 96, 9)] for y in range(0, 96, 9)] == DATA[
        15, ::9, ::9
    ].tolist()
    omr.set_cache_bytes(0)
    click(qtbot, dock(viewer, "Region").load_button)
    settle(qtbot, viewer)
    np.testing.assert_array_equal(viewer.layers[-1].data, DATA)


def test_a_damaged_chunk_stripes_only_itself_in_2d_too_and_mends(qtbot, viewer, tmp_path, monkeypatch):
    monkeypatch.setattr(tile, "RETRY_SECONDS", 0.2)
    levels = [(np.full((size, size), 9, "u1"), [scale] * 2, [scale / 2] * 2) for size, scale in ((128, 1), (64, 2))]
    chunk = stores.write_pyramid(tmp_path / "a.zarr", levels, "yx") / "s1/1/1"
    whole = chunk.read_bytes()
    chunk.write_bytes(whole[:5])
    (layer,) = open_in(qtbot, viewer, tmp_path / "a.zarr")
    viewer.scene.camera.zoom = 100
    settle(qtbot, viewer)
    assert "could not be read" in canvas_text(viewer)
    assert (layer.get_value((10, 10)), layer.get_value((100, 100))) == ((1, 9), (1, None))
    chunk.write_bytes(whole)
    qtbot.waitUntil(lambda: not canvas_text(viewer))
    settle(qtbot, viewer)
    assert layer.get_value((100, 100)) == (1, 9)


@pytest.mark.filterwarnings("ignore:Inconsistent units")
def test_an_image_without_a_unit_leaves_no_pyramid_stuck_at_its_coarsest(qtbot, viewer, cell, tmp_path):
    (em,) = open_in(qtbot, viewer, cell / stores.EM)
    open_in(qtbot, viewer, stores.write_image(tmp_path / "a.zarr", stores.noise((4, 4, 4)), [1, 1, 1], unit=None))
    for zoom, level in ((20, 2), (900, 0)):
        aim(viewer, zoom)
        settle(qtbot, viewer)
        assert em.data_level == level
