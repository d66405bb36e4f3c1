"""Saving the view as a PNG."""

import itertools

import numpy as np
import pytest
import stores
from gui import canvas_text, click, click_slider, disc, dock, open_in, picture, save_as, settle, type_into
from hypothesis import given, settings
from hypothesis import strategies as st
from napari.components import ViewerModel
from PIL import Image

import napari_ome_regions as omr
from napari_ome_regions.errors import ReadError, RegionError, TargetError, TargetExistsError
from napari_ome_regions.viewer import save_figure
from napari_ome_regions.viewer.figures.plan import FigurePlan
from napari_ome_regions.viewer.figures.scale_bar import scale_bar
from napari_ome_regions.viewer.meshes.scene import scene_of
from napari_ome_regions.viewer.navigation.world import go_to
from napari_ome_regions.viewer.show import show
from napari_ome_regions.viewer.with_meshes import wait_for_meshes

CENTRE = dict(zip("zyx", np.divide(stores.BALL_CENTRE, 1000), strict=True))


def read(path):
    return np.asarray(Image.open(path)).astype(int)


def write_numbered(path, side=1024):
    """Every voxel of level n is 50 * (n + 1), so that a picture says which level it was drawn from."""
    grids = stores.level_grids((8, side, side), (10, 10, 10), (0, 0, 0), 3)
    levels = [(np.full(shape, 50 * (n + 1), "u1"), *place) for n, (shape, *place) in enumerate(grids)]
    return stores.write_pyramid(path, levels, chunks=256)


def longest_white_run(pixels):
    rows = (pixels == 255).all(axis=-1)[-len(pixels) // 8 :]
    return max(len(list(run)) for row in rows for is_white, run in itertools.groupby(row) if is_white)


def test_the_button_saves_the_level_that_the_size_needs_with_a_true_scale_bar(qtbot, viewer, tmp_path, monkeypatch):
    (layer,) = open_in(qtbot, viewer, write_numbered(tmp_path / "a.zarr", 2048))
    views = dock(viewer, "Views")
    click(qtbot, views.side_planes)
    settle(qtbot, viewer)
    layer.contrast_limits = 0, 255
    rows, columns = viewer.canvas.size
    go_to(viewer, {"y": 10, "x": 10}, 16 / columns)
    settle(qtbot, viewer)
    assert layer.data_level == 1
    for width, value in ((1704, 50), (800, 100), (399, 150)):
        type_into(qtbot, views.figure.width, width)
        save_as(monkeypatch, tmp_path / f"{width}")
        click(qtbot, views.figure.button)
        settle(qtbot, viewer)
        assert views.status.text() == f"Saved {tmp_path / f'{width}.png'}."
        pixels = read(tmp_path / f"{width}.png")
        assert pixels.shape == (round(width * rows / columns), width, 3)
        assert views.figure.height.text() == f"× {len(pixels)} px"
        assert np.unique(pixels[len(pixels) // 4 : len(pixels) * 3 // 4]).tolist() == [value]
        assert longest_white_run(pixels) == round(width * 2 / 16)
    assert Image.open(tmp_path / "800.png").text["Pixel size"] == "0.02 um"


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_it_is_the_view_across_tiles_with_its_labels(qtbot, viewer, cell, tmp_path, order):
    (em,) = open_in(qtbot, viewer, cell / stores.EM)
    (crop,) = show(viewer, omr.open_pyramid(cell / stores.CROPS / "crop1/mito"))
    crop.colormap, crop.opacity, em.contrast_limits = {7: "red", None: "transparent"}, 0.5, (0, 200)
    viewer.dims.order = order
    middle = CENTRE | {"y": 0.45}
    go_to(viewer, middle, 0.001)
    path = save_figure(viewer, tmp_path / "a.png", 2000, 1500).path
    pixels, pixel = read(path), 0.001 * viewer.canvas.size[1] / 2000
    shown = ["zyx"[i] for i in order[1:]]
    places = [middle[a] + (np.arange(n) + 0.5 - n / 2) * pixel for a, n in zip(shown, pixels.shape, strict=False)]
    is_ball = pixels[..., 0] > 200
    is_ball[-200:, -600:] = False  # the scale bar
    assert disc(is_ball, places) == pytest.approx((*(CENTRE[axis] for axis in shown), 0.2), abs=0.002)
    assert pixels[750, 1000].tolist() == pytest.approx([255, 127, 127], abs=2)


def test_at_the_size_of_the_canvas_it_is_what_napari_draws(qtbot, viewer, tmp_path):
    """For flipped, turned and thick slices, with contours, in 2D and 3D."""
    (image,) = open_in(
        qtbot, viewer, stores.write_image(tmp_path / "a.zarr", stores.noise((12, 30, 40)), [10, -20, 10])
    )
    ids = np.kron(stores.noise((3, 4, 4)), np.ones((4, 8, 8), "u1"))
    labels = viewer.add_labels(ids, scale=(10, 10, 10), translate=(0, -400, 50), units="nm")
    viewer.add_points([[50, -200, 300]], size=40, face_color="red", units="nm")
    viewer.layers.selection.clear()
    viewer.window.resize(1500, 1100)
    qtbot.wait(50)
    camera = viewer.scene.camera

    def assert_alike():
        expected = picture(viewer)[0]
        found = read(save_figure(viewer, tmp_path / "a.png", expected.shape[1], overwrite=True).path)
        assert expected.std() > 20
        assert (np.abs(found - expected).max(axis=-1)[:-100] > 8).mean() < 0.01

    viewer.reset_view()
    viewer.dims.set_point(0, 50)
    assert_alike()
    camera.orientation2d, labels.contour, image.rotate = ("up", "left"), 1, 20
    viewer.dims.thickness = (20, 0, 0)
    assert_alike()
    viewer.dims.ndisplay, image.rotate = 3, 0
    image.depiction, camera.angles = "plane", (20, 30, 40)
    assert_alike()
    camera.orientation2d = ("down", "left")
    assert_alike()


def test_it_waits_for_the_voxels_that_the_canvas_is_still_loading(qtbot, viewer, serve, tmp_path, monkeypatch):
    server = serve(stores.write_image(tmp_path / "a.zarr", np.full((256, 64, 64), 100, "u1")).parent)
    (layer,) = open_in(qtbot, viewer, f"{server.url}/a.zarr")
    views = dock(viewer, "Views")
    click(qtbot, views.side_planes)
    settle(qtbot, viewer)
    layer.contrast_limits, server.delay = (0, 255), 0.5
    viewer.scene.camera.zoom *= 3
    type_into(qtbot, views.figure.width, 300)
    click_slider(qtbot, viewer, 0.1)
    assert canvas_text(viewer) == "Loading…"
    save_as(monkeypatch, tmp_path / "a.png")
    click(qtbot, views.figure.button)
    settle(qtbot, viewer)
    assert np.unique(read(tmp_path / "a.png")[:-60]).tolist() == [100]

    server.delay, server.fault = 0, lambda request: "stall" if request.is_chunk else None
    click_slider(qtbot, viewer, 0.9)
    save_as(monkeypatch, tmp_path / "b.png")
    click(qtbot, views.figure.button)
    click(qtbot, views.progress.cancel_button)
    qtbot.wait(100)
    assert (views.figure.button.isEnabled(), (tmp_path / "b.png").exists()) == (True, False)


def test_it_waits_for_meshes_and_their_plane(qtbot, viewer, cell, tmp_path):
    open_in(qtbot, viewer, cell / stores.NUCLEUS)
    scene = scene_of(viewer)
    scene.add_all(omr.Region(z=(0, 0.6), y=(0, 1), x=(0, 1.2)))
    qtbot.waitUntil(lambda: bool(scene.layers), timeout=30_000)
    found = read(save_figure(viewer, tmp_path / "a.png", viewer.canvas.size[1]).path)
    assert not scene.is_busy
    expected = picture(viewer, *(layer for layer in viewer.layers if layer.visible))[0]
    assert np.ptp(expected, axis=-1).any()
    assert (np.abs(found - expected).max(axis=-1)[:-100] > 8).mean() < 0.01


@pytest.mark.parametrize("with_mesh", [False, True])
def test_in_3d_the_plane_comes_from_the_level_that_the_size_needs(qtbot, viewer, tmp_path, with_mesh):
    (layer,) = open_in(qtbot, viewer, write_numbered(tmp_path / "a.zarr", 2048))
    layer.contrast_limits = 0, 255
    if with_mesh:
        ids = stores.write_image(tmp_path / "b.zarr", np.ones((8, 8, 8), "u1"))
        show(viewer, omr.open_pyramid(ids, kind="labels"))
        scene_of(viewer).add_all(omr.Region(z=(0, 0.07), y=(0, 0.07), x=(0, 0.07)))
        wait_for_meshes(viewer)
    viewer.dims.ndisplay, viewer.scene.camera.angles = 3, (0, 0, 0)
    go_to(viewer, {"y": 10, "x": 10}, 16 / min(viewer.canvas.size))
    wait_for_meshes(viewer)
    if with_mesh:
        scene_of(viewer).plane.surface.opacity = 1
    on_screen = viewer.screenshot(flash=False)
    assert on_screen[len(on_screen) // 2, on_screen.shape[1] // 2, 0] == pytest.approx(100 if with_mesh else 150, abs=2)
    pixels = read(save_figure(viewer, tmp_path / "a.png", 2400, 200).path)
    assert np.unique(pixels[:100, 700:1700]).tolist() == pytest.approx([50], abs=2)


def test_a_failed_read_gives_no_figure(qapp, serve, tmp_path, impatient):
    server, viewer = serve(write_numbered(tmp_path / "a.zarr").parent), ViewerModel()
    show(viewer, omr.open_pyramid(f"{server.url}/a.zarr"))
    server.fault = lambda request: 500 if "/s0/" in request.path else None
    with pytest.raises(ReadError):
        save_figure(viewer, tmp_path / "a.png", 4000)
    assert not (tmp_path / "a.png").exists()
    viewer.layers.clear()


def test_what_it_refuses(qtbot, viewer, tmp_path):
    with pytest.raises(RegionError, match="shows no layer"):
        save_figure(viewer, tmp_path / "a.png")
    open_in(qtbot, viewer, write_numbered(tmp_path / "a.zarr", 64))
    (tmp_path / "notes.png").write_text("mine")
    Image.new("L", (1, 1)).save(tmp_path / "old.png")
    before = stores.listing_of(tmp_path)
    with pytest.raises(TargetError, match="is not a PNG"):
        save_figure(viewer, tmp_path / "notes.png", overwrite=True)
    with pytest.raises(TargetError, match="inside the source"):
        save_figure(viewer, tmp_path / "a.zarr/a.png")
    with pytest.raises(TargetExistsError):
        save_figure(viewer, tmp_path / "old.png")
    with pytest.raises(RegionError, match="64 to 8192"):
        save_figure(viewer, tmp_path / "a.png", 20_000)
    assert stores.listing_of(tmp_path) == before


@settings(max_examples=40)
@given(st.floats(-0.05, 0.75), st.floats(0, 1.3), st.floats(0.0005, 0.004), st.integers(100, 1000))
def test_it_takes_the_voxels_under_the_view(cell, z, x, pixel_size, width):
    pyramid, viewer = omr.open_pyramid(cell / stores.EM), ViewerModel()
    arrays = [level.data for level in pyramid.levels]
    viewer.add_image(arrays, scale=pyramid.grid.scale, units="um", contrast_limits=(0, 255), visible=False)
    go_to(viewer, {"z": z, "y": 0.5, "x": x}, pixel_size)
    viewer.layers[0].visible = True
    (part,) = FigurePlan.of(viewer, width).parts
    pixel = pixel_size * viewer.canvas.size[1] / width
    # Level n has 131 and 163 voxels, halved n times and rounded up, over the box of level 0.
    sizes = [max(0.008 * n / -(-n // 2**level) for n in (131, 163)) for level in range(3)]
    assert part.level == max(level for level, size in enumerate(sizes) if level == 0 or size <= pixel * 1.001)
    low, high = np.multiply(part.grid.span(2), 0.008)
    assert low <= max(x - width * pixel / 2, -0.004) + pixel
    assert high >= min(x + width * pixel / 2, 1.3) - pixel
    assert high - low <= width * pixel + 10 * max(pixel, 0.008)


@given(st.floats(1e-5, 10), st.integers(64, 8192))
def test_the_scale_bar_is_as_long_as_it_says(pixel_size, width):
    bar = scale_bar(pixel_size, width, has_units=True)
    number, unit = bar.text.split()
    assert float(number) * {"nm": 1e-3, "µm": 1, "mm": 1e3}[unit] / pixel_size == pytest.approx(bar.pixels, abs=0.501)
    assert number.replace("0", "").strip(".") in "125"
    assert width / 13 - 1 < bar.pixels <= width / 5 + 1
