import json
import sys
import threading

import numpy as np
import pytest
import stores
from PIL import Image

MAIN = "import sys; from napari_ome_regions.cli.main import main; sys.exit(main())"


def test_ls_and_info(cell, cli):
    assert [(row["path"], row["kind"]) for row in json.loads(cli("ls", cell, "--json")[1])][:2] == [
        (stores.EM, "image"),
        (f"{stores.CROPS}/crop1", "crop"),
    ]
    assert "10 × 8 × 8 nm" in cli("ls", cell)[1]
    facts = json.loads(cli("info", cell / stores.NUCLEUS, "--json")[1])
    assert (facts["registration"]["factors"], facts["registration"]["relation"]) == ([[4] * 3, [8] * 3], "same")
    assert "17 × 33 × 41" in cli("info", cell)[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--z", "2:1"], "reversed"),
        (["--y", "1:1"], "empty"),
        (["--x", "50:60"], "misses"),
        (["--level", "9"], "no level 9"),
        (["--format", "gif"], "no format"),
    ],
)
def test_bad_options_get_one_line_and_write_nothing(cell, cli, tmp_path, options, message):
    code, _, err = cli("crop", cell, tmp_path / "out.zarr", *options)
    assert (code, err.count("\n"), list(tmp_path.iterdir())) == (1, 1, [])
    assert message in err


def test_a_crop_of_nothing_names_the_option_that_allows_it(cli, tmp_path):
    source = stores.write_pyramid(tmp_path / "a.zarr", [((4, 4, 4), [10] * 3, [0] * 3)])
    code, _, err = cli("crop", source, tmp_path / "out.zarr")
    assert (code, "--allow-empty" in err, (tmp_path / "out.zarr").exists()) == (1, True, False)
    assert cli("crop", source, tmp_path / "out.zarr", "--allow-empty")[0] == 0
    assert (tmp_path / "out.zarr/s0/zarr.json").exists()


def test_view_takes_a_screenshot_and_leaves_the_settings_alone(cell, python, tmp_path):
    settings = tmp_path / "config/settings.yaml"
    result = python(
        MAIN, "view", cell / stores.CROPS / "crop1", "--screenshot", tmp_path / "s.png", NAPARI_CONFIG=str(settings)
    )
    assert result.returncode == 0, result.stderr
    pixels = np.asarray(Image.open(tmp_path / "s.png"))[..., :3].astype(int)
    middle = pixels[300:500, 600:850]
    assert (np.ptp(middle, axis=2) > 40).mean() > 0.5  # coloured by the crop's classes
    assert not settings.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
@pytest.mark.parametrize("display", [None, ":4242"])
def test_view_without_a_display_says_so(python, display):
    result = python(MAIN, "view", DISPLAY=display, WAYLAND_DISPLAY=None, QT_QPA_PLATFORM=None)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "display" in result.stderr


CLOSE_WHILE_LOADING = """
import napari, sys
from qtpy.QtWidgets import QApplication
from qtpy.QtTest import QTest
from napari_ome_regions.cli.main import main
def run():
    viewer = napari.current_viewer()
    while not viewer.layers or not all(layer.loaded for layer in viewer.layers):
        QTest.qWait(20)
    viewer.dims.set_current_step(0, 66)
    dock = viewer.window.add_plugin_dock_widget("napari-ome-regions", "Region")[1]
    dock.load_button.native.click()
    QTest.qWait(300)
    assert dock.is_busy and napari.settings.get_settings().experimental.async_
    viewer.close()
napari.run = run
sys.exit(main())
"""


def test_closing_with_reads_in_flight_exits_cleanly_and_async_is_not_saved(cell, serve, python, tmp_path):
    server, asked = serve(cell.parent), threading.Event()
    server.fault = lambda request: (asked.set() or "silent") if "/s0/2/" in request.path else None
    settings = tmp_path / "settings.yaml"
    result = python(
        CLOSE_WHILE_LOADING, "view", f"{server.url}/{cell.name}", NAPARI_CONFIG=str(settings), NAPARI_ASYNC="1"
    )
    assert (result.returncode, result.stderr, asked.is_set()) == (0, "", True)
    assert "async" not in settings.read_text()
