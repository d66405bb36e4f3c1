"""Moves by hand return at once and sharpen; moves by code wait. The server is held by gates, so nothing is timed."""

import gc
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import stores
from gui import PLUGIN, canvas_text, click_slider, drop, open_in, picture, settle
from napari.settings import get_settings
from numcodecs import Zstd
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication

import napari_ome_regions as omr
from napari_ome_regions.storage.stores.client import Client
from napari_ome_regions.viewer.streaming import garbage, tile
from napari_ome_regions.viewer.streaming.pointer import shows_final_at
from napari_ome_regions.viewer.streaming.status import STATUS
from napari_ome_regions.viewer.windows import services_of

SHAPE, CHUNK = (256, 4096, 4096), 64
GREYS = {level: 240 - 40 * level for level in range(4)}
"""Each level has a value of its own, so that a picture tells which it is of."""


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streaming")
    grids = stores.level_grids(SHAPE, (10, 10, 10), (0, 0, 0), 4)
    window = {"omero": {"channels": [{"color": "FFFFFF", "window": {"start": 0, "end": 255}}]}}
    stores.write_pyramid(folder / "a.zarr", grids, chunks=CHUNK, extra=window, compressors=Zstd())
    stores.write_pyramid(folder / "ids.zarr", grids, chunks=CHUNK, extra={"image-label": {}}, compressors=Zstd())
    return folder


@pytest.fixture
def serve(serve):
    """Makes up each chunk as it is asked for."""
    chunks = {f"s{level}": Zstd().encode(np.full(CHUNK**3, grey, "u1")) for level, grey in GREYS.items()}

    def start(folder):
        server = serve(folder)
        server.made_up = lambda request: (200, {}, chunks[request.path.split("/")[2]]) if request.is_chunk else None
        server.fault = server.made_up
        return server

    return start


class Gate:
    """Holds the replies for the chunks of level 0, but for those that `passes` lets through."""

    def __init__(self, server):
        self.passes, self.changed = lambda key: False, threading.Condition()
        self.answer, server.fault = server.made_up, self

    def __call__(self, request):
        if request.is_chunk and "/s0/" in request.path:
            with self.changed:
                self.changed.wait_for(lambda: self.passes(tuple(map(int, request.path.split("/")[-3:]))), 7)
        return self.answer(request)

    def open(self, passes=lambda key: True):
        with self.changed:
            self.passes = passes
            self.changed.notify_all()


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def server(request, qtbot, viewer, volume, serve):
    server = serve(volume)
    open_in(qtbot, viewer, f"{server.url}/a.zarr")
    viewer.scene.camera.zoom = 150
    settle(qtbot, viewer)
    assert viewer.layers[0].data_level == 0
    get_settings().experimental.async_ = request.param
    yield server
    viewer.layers.clear()
    qtbot.wait(100)  # a slice that ends while the window closes would keep it alive


def greys(viewer):
    """Below the text on the canvas."""
    return picture_now(viewer)[60:]


def picture_now(viewer):
    viewer.canvas.overlays["scale_bar"].visible = False
    return viewer.screenshot(flash=False)[..., 0]


def quiet(qtbot, server):
    """Until no more requests come."""
    count = None
    while count != len(server.log):
        count = len(server.log)
        qtbot.wait(300)


def value_at_centre(viewer):
    return viewer.layers[0].get_value((viewer.dims.point[0], *viewer.scene.camera.center[1:]), world=True)


def test_a_click_returns_at_once_with_a_marked_stand_in_that_sharpens_tile_by_tile(qtbot, viewer, server):
    gate = Gate(server)
    click_slider(qtbot, viewer, 0.9)
    qtbot.waitUntil(lambda: viewer.layers[0].loaded)
    assert canvas_text(viewer).startswith("Loading…")
    qtbot.waitUntil(lambda: set(np.unique(greys(viewer))) <= {GREYS[n] for n in (1, 2, 3)})
    assert value_at_centre(viewer) == (0, None)

    gate.open(lambda key: set(key[1:]) <= {31, 32})
    qtbot.waitUntil(lambda: value_at_centre(viewer) == (0, GREYS[0]))
    assert 0 < (greys(viewer) == GREYS[0]).mean() < 0.3
    z, (_, y, x) = viewer.dims.point[0], viewer.scene.camera.center
    assert [shows_final_at(viewer.layers[0], (z, y, x + shift)) for shift in (0, 1.5)] == [True, False]
    assert canvas_text(viewer).startswith("Loading…")

    gate.open()
    qtbot.waitUntil(lambda: not canvas_text(viewer), timeout=20_000)
    assert (picture_now(viewer) == GREYS[0]).all()


def test_a_coarse_picture_is_asked_for_first_and_then_the_centre(qtbot, viewer, server, monkeypatch):
    quiet(qtbot, server)
    omr.set_cache_bytes(0)
    omr.set_cache_bytes(None)
    omr.set_disk_cache_bytes(0)
    paths, get = [], Client.get  # the server's threads would log them in an order of their own
    monkeypatch.setattr(Client, "get", lambda client, url, *rest: paths.append(url.path) or get(client, url, *rest))
    click_slider(qtbot, viewer, 0.9)
    settle(qtbot, viewer)
    asked = [path.split("/")[-4:] for path in paths if path[-1].isdigit()]
    fine = list(dict.fromkeys((int(y), int(x)) for level, z, y, x in asked if (level, z) == ("s0", "3")))
    early = [level for level, *_ in asked[:50]]  # the view has more chunks; those of the thumbnail come after them
    assert "s3" in early[:10]
    assert early.count("s0") >= 45
    distances = np.hypot(*(np.array(fine[:50]) - 31.5).T)
    assert distances[:12].mean() < distances[-12:].mean() / 2


def test_a_coarse_picture_is_drawn_before_any_chunk_of_the_view_has_come(qtbot, viewer, server):
    quiet(qtbot, server)
    omr.set_cache_bytes(0)
    omr.set_cache_bytes(None)
    omr.set_disk_cache_bytes(0)
    gate, server.delay = Gate(server), 0.3
    click_slider(qtbot, viewer, 0.9)
    qtbot.waitUntil(lambda: set(np.unique(greys(viewer))) <= {GREYS[n] for n in (1, 2, 3)})
    gate.open()


def test_a_move_by_code_gives_final_pixels_even_after_a_move_by_hand(qtbot, viewer, server):
    gate = Gate(server)
    click_slider(qtbot, viewer, 0.9)
    qtbot.waitUntil(lambda: bool(canvas_text(viewer)))
    threading.Timer(0.3, gate.open).start()
    viewer.scene.camera.zoom = 160  # napari sees no need to slice again
    qtbot.waitUntil(lambda: viewer.layers[0].loaded, timeout=20_000)
    assert (value_at_centre(viewer), canvas_text(viewer)) == ((0, GREYS[0]), "")

    server.delay = 0.2
    viewer.dims.set_current_step(0, 3)
    viewer.scene.camera.center = (0, 13, 14)
    for _ in range(2):  # the second time, napari follows the camera in a frame of its own
        QApplication.processEvents()
        picture_now(viewer)
        qtbot.waitUntil(lambda: viewer.layers[0].loaded, timeout=20_000)
    assert (picture_now(viewer) == GREYS[0]).all()


def test_what_was_left_behind_is_no_longer_fetched(qtbot, viewer, server):
    gate = Gate(server)
    click_slider(qtbot, viewer, 0.9)
    qtbot.waitUntil(lambda: server.active > 0)
    click_slider(qtbot, viewer, 0.45)
    qtbot.waitUntil(lambda: not canvas_text(viewer), timeout=20_000)
    quiet(qtbot, server)
    server.log.clear()
    gate.open()
    quiet(qtbot, server)
    assert not [request for request in server.chunks if "/s0/3/" in request.path]


def test_a_cache_too_small_for_the_view_still_ends_sharp(qtbot, viewer, server):
    omr.set_cache_bytes(0)
    server.delay = 0.1
    click_slider(qtbot, viewer, 0.9)
    settle(qtbot, viewer)
    assert (picture(viewer)[0] == GREYS[0]).all()


def test_a_stalled_server_holds_up_no_click_and_ends_in_stripes(qtbot, viewer, server, impatient):
    server.fault = lambda request: "silent" if request.is_chunk else None
    click_slider(qtbot, viewer, 0.9)
    assert "could not be read" not in canvas_text(viewer)  # so the click has not waited for the failure
    qtbot.waitUntil(lambda: "could not be read" in canvas_text(viewer), timeout=20_000)


def test_the_first_view_is_on_its_way_before_its_layer_is_made(qtbot, viewer, volume, serve):
    server, all_asked, was_early = serve(volume), threading.Event(), []

    def answer(request):
        if sum("/s2/" in earlier.path for earlier in server.chunks) >= 16**2:
            all_asked.set()
        return server.made_up(request)

    server.fault = answer
    viewer.layers.events.inserting.connect(lambda _: was_early.append(all_asked.wait(30)))
    (layer,) = open_in(qtbot, viewer, f"{server.url}/a.zarr")
    assert (layer.data_level, was_early) == (2, [True])


def test_the_font_is_built_unseen_while_the_view_rests(qtbot, viewer, volume):
    open_in(qtbot, viewer, stores.write_image(volume / "flat.zarr", np.full((4, 64, 64), 9, "u1")))
    viewer.scene.camera.zoom *= 4
    picture_now(viewer)
    qtbot.waitUntil(lambda: STATUS in viewer.canvas.overlays and viewer.canvas.overlays[STATUS].visible)
    assert len(np.unique(picture_now(viewer))) == 1
    services_of(viewer).status.say("test", ["Opening…"])
    assert len(np.unique(picture_now(viewer))) > 2


@pytest.mark.parametrize("is_held", [False, True])
def test_a_full_collection_that_is_near_is_done_while_the_hand_rests(qtbot, viewer, volume, monkeypatch, is_held):
    open_in(qtbot, viewer, stores.write_image(volume / f"{is_held}.zarr", np.full((4, 64, 64), 9, "u1")))
    before, collections = (gc.get_threshold(), gc.get_freeze_count()), []
    click_slider(qtbot, viewer, 0.9)
    near = SimpleNamespace(**vars(gc) | {"get_count": lambda: (0, 0, 9), "collect": lambda: collections.append(1)})
    monkeypatch.setattr(garbage, "gc", near)
    if is_held:
        monkeypatch.setattr(QApplication, "mouseButtons", lambda: Qt.MouseButton.LeftButton)
        qtbot.wait(garbage.REST_MILLISECONDS + 500)
    else:
        qtbot.waitUntil(lambda: bool(collections))
    assert len(collections) == (not is_held)
    assert (gc.get_threshold(), gc.get_freeze_count()) == before


def test_a_drop_returns_before_the_server_answers(qtbot, viewer, volume, serve):
    server, gate = serve(volume), threading.Event()
    server.fault = lambda request: gate.wait(7) and server.made_up(request)
    get_settings().plugins.extension2reader = {"*.zattrs": PLUGIN}  # or napari asks which reader to use
    drop(viewer, f"{server.url}/a.zarr/.zattrs")
    assert (len(viewer.layers), canvas_text(viewer)) == (0, "Opening…")
    gate.set()
    settle(qtbot, viewer)
    assert (viewer.dims.current_step[0], canvas_text(viewer)) == (127, "")
    assert picture(viewer)[0].max() == GREYS[viewer.layers[0].data_level]


def test_stripes_are_no_label_id_and_a_duplicate_mends_too(qtbot, viewer, volume, serve, monkeypatch):
    from napari.layers._layer_actions import _duplicate_layer

    monkeypatch.setattr(tile, "RETRY_SECONDS", 0.2)
    server = serve(volume)
    open_in(qtbot, viewer, f"{server.url}/ids.zarr")
    viewer.scene.camera.zoom = 400
    settle(qtbot, viewer)
    _duplicate_layer(viewer.layers)
    server.fault = lambda request: 401 if request.is_chunk else None
    viewer.dims.set_current_step(0, 3)
    places = [(0.03, 20.4, x) for x in np.linspace(20.1, 20.7, 40)]
    for layer in viewer.layers:
        assert f"{layer.name} could not be read" in canvas_text(viewer)
        assert {layer.get_value(place, world=True) for place in places} == {(0, None)}
        assert not any("254" in layer.get_status(place, world=True)["value"] for place in places)
    assert len(np.unique(greys(viewer))) > 1
    server.fault = server.made_up
    qtbot.waitUntil(lambda: not canvas_text(viewer), timeout=20_000)
    assert [layer.get_value(places[0], world=True) for layer in viewer.layers] == [(0, GREYS[0])] * 2


def test_a_layers_data_in_another_window_sharpens_there(qtbot, viewer, make_napari_viewer, server):
    second = make_napari_viewer(show=True)
    first = viewer.layers[0]
    second.add_image(first.data, multiscale=True, contrast_limits=(0, 255), scale=first.scale, units=first.units)
    second.scene.camera.zoom = 150
    picture_now(second)
    server.delay = 0.3
    click_slider(qtbot, second, 0.9)
    qtbot.waitUntil(lambda: (picture_now(second) == GREYS[0]).all(), timeout=20_000)
    settle(qtbot, viewer)
    assert (picture_now(viewer) == GREYS[0]).all()


def test_a_secondary_canvas_waits_for_the_main_one_and_fetches_only_what_it_shows(
    qtbot, viewer, make_napari_viewer, server
):
    side, first = make_napari_viewer(show=True), viewer.layers[0]
    services_of(side).streamer.is_secondary = True
    side.add_image(first.data, multiscale=True, contrast_limits=(0, 255), scale=first.scale, units=first.units)
    side.scene.camera.zoom, side.scene.camera.center = 400, (0, 5, 5)
    settle(qtbot, side)
    quiet(qtbot, server)
    gate = Gate(server)
    click_slider(qtbot, viewer, 0.9)
    side.dims.set_current_step(0, 10)  # not even a move by code waits there
    quiet(qtbot, server)
    assert canvas_text(side) == "Loading…"
    assert not [request for request in server.chunks if "/s0/0/" in request.path]

    gate.open()
    settle(qtbot, side)
    quiet(qtbot, server)
    assert (picture_now(side) == GREYS[0]).all()
    (_, top, left), (_, bottom, right) = side.layers[0].corner_pixels // CHUNK
    asked = {tuple(map(int, request.path.split("/")[-2:])) for request in server.chunks if "/s0/0/" in request.path}
    assert asked == {(y, x) for y in range(top, bottom + 1) for x in range(left, right + 1)}


def test_a_chunk_whose_start_was_shown_turns_to_stripes_when_its_checksum_fails(qtbot, viewer, tmp_path):
    data = np.broadcast_to(stores.noise((128, 128, 128)), (3, 128, 128, 128)).reshape(384, 128, 128)
    path = stores.write_image(tmp_path / "a.zarr", data, chunks=128, compressors=Zstd(checksum=True))
    stored = bytearray((path / "s0/0/0/0").read_bytes())
    stored[-1] ^= 1
    (path / "s0/0/0/0").write_bytes(stored)
    (layer,) = open_in(qtbot, viewer, path)
    viewer.dims.set_current_step(0, 1)
    assert layer.get_value((1, 5, 5)) == data[1, 5, 5]
    qtbot.waitUntil(lambda: "could not be read" in canvas_text(viewer))
    assert layer.get_value((1, 5, 5)) is None
