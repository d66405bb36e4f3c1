"""After each action of napari's layer menu, a layer still slices, and the dock takes what it holds."""

import numpy as np
import pytest
import stores
from app_model.types import MenuItem, SubmenuItem
from gui import PLUGIN, dock
from napari._app_model import get_app_model
from napari._app_model.context import get_context
from napari.layers import Image, Labels
from napari.utils.notifications import notification_manager
from qtpy.QtWidgets import QFileDialog

import napari_ome_regions as omr
from napari_ome_regions.viewer.show import show

DATA = stores.noise((3, 48, 52)) % 7


def commands(menu="napari/layers/context"):
    for item in get_app_model().menus.get_menu(menu) if menu in get_app_model().menus else ():
        if isinstance(item, SubmenuItem):
            yield from commands(item.submenu)
        elif isinstance(item, MenuItem) and item.command.id.startswith("napari.layer."):
            yield item


def is_offered(item, viewer):
    context = {name: value() if callable(value) else value for name, value in get_context(viewer.layers).items()}
    return all(rule is None or rule.eval(context) for rule in (item.when, item.command.enablement))


def finest(layer):
    return np.asarray(layer.data[0] if layer.multiscale else layer.data)


def run(qtbot, region, button):
    button.native.click()
    qtbot.waitUntil(lambda: not region.is_busy, timeout=30_000)


def check_the_dock(qtbot, viewer, region, layer, target):
    expected = finest(layer)
    for other in list(viewer.layers):
        if other is not layer:
            viewer.layers.remove(other)
    region.set_region(omr.Region())
    run(qtbot, region, region.save_button)
    saved = omr.open_pyramid(target)
    assert saved.is_labels == isinstance(layer, Labels)
    assert saved.levels[0].scale[-2:] == (0.008, 0.008)
    stored = np.asarray(saved.levels[0].data)
    np.testing.assert_array_equal(np.moveaxis(stored, 0, -1) if getattr(layer, "rgb", False) else stored, expected)
    if isinstance(layer, Labels):
        run(qtbot, region, region.measure_button)
        objects = dock(viewer, "Objects")
        qtbot.waitUntil(lambda: not objects.is_busy, timeout=30_000)
        assert objects.table.result.table.columns["voxels"].tolist() == np.bincount(expected.ravel())[1:].tolist()
    run(qtbot, region, region.load_button)
    loaded = [finest(item) for item in viewer.layers[1:]]
    np.testing.assert_array_equal(np.stack(loaded, -1) if len(loaded) > 1 else loaded[0], expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["pyramid", "one level", "loaded"])
@pytest.mark.parametrize("kind", ["image", "labels"])
def test_every_action(qtbot, make_napari_viewer, tmp_path, monkeypatch, kind, form):
    viewer = make_napari_viewer()
    levels = [(DATA, [10, 8, 8], [0] * 3), (DATA[:, ::2, ::2], [10, 16, 16], [0, 4, 4])]
    source = omr.open_pyramid(stores.write_pyramid(tmp_path / "a.zarr", levels[: 1 + (form == "pyramid")]), kind=kind)
    region, targets, done = dock(viewer, "Region"), [], set()
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(targets[-1]), ""))

    def start(count):
        viewer.layers.clear()
        for colour in ("red", "green", "blue")[:count]:
            (layer,) = show(viewer, omr.load(omr.plan_crop(source))[0] if form == "loaded" else source)
            if kind == "image":
                layer.colormap = colour
        viewer.layers.selection = list(viewer.layers)
        return [(layer, layer.data) for layer in viewer.layers]

    for count in (1, 2, 3):
        before = start(count)
        for item in commands():
            if item.command.id in done or not is_offered(item, viewer):
                continue
            done.add(item.command.id)
            to_type = item.command.id.rpartition("_")[2]
            if form == "pyramid" and "int" in to_type and to_type != DATA.dtype.name:  # napari's own limit
                with pytest.raises(AttributeError, match="MultiScaleData"):
                    get_app_model().commands.execute_command(item.command.id).result()
                continue
            get_app_model().commands.execute_command(item.command.id).result()
            for step in range(viewer.dims.nsteps[0]):
                viewer.dims.set_current_step(0, step)
            changed = [layer for layer in viewer.layers if not any(layer is a and layer.data is b for a, b in before)]
            for layer in viewer.layers:
                layer.locked = False
            if changed:
                assert isinstance(changed[-1], Image | Labels)
                targets.append(tmp_path / f"{len(done)}.zarr")
                check_the_dock(qtbot, viewer, region, changed[-1], targets[-1])
                before = start(count)
    expected = {"duplicate", "project_max", "split_stack"} if kind == "image" else {"duplicate", "convert_to_image"}
    assert {f"napari.layer.{name}" for name in expected} <= done
    assert len(targets) >= len(expected)


def test_file_save_writes_data_that_was_put_in_its_place(qtbot, make_napari_viewer, tmp_path):
    viewer = make_napari_viewer()
    (layer,) = show(viewer, omr.open_pyramid(stores.write_image(tmp_path / "a.zarr", DATA)))
    layer.data = layer.data[:, ::-1]
    viewer.layers.save(str(tmp_path / "flipped.zarr"), plugin=PLUGIN)
    np.testing.assert_array_equal(omr.open_pyramid(tmp_path / "flipped.zarr").levels[0].data, DATA[:, ::-1])
    with pytest.warns(UserWarning, match="No data written|not a valid writer"):
        assert not viewer.layers.save(str(tmp_path / "a.zarr/more.zarr"), plugin=PLUGIN)
    assert "inside the source" in notification_manager.records[-1].message


@pytest.mark.parametrize("loaded", [False, True])
def test_what_is_assigned_to_a_level_is_saved_at_every_level(tmp_path, loaded):
    data = np.ones((2, 600, 8), "u1")
    levels = [(data, [10] * 3, [0] * 3), (data[:1, ::2, ::2], [20] * 3, [5] * 3)]
    image = omr.open_pyramid(stores.write_pyramid(tmp_path / "a.zarr", levels))
    image = omr.load(omr.plan_crop(image))[0] if loaded else image
    image.levels[0].data[:, :100] = data[:, :100] = 9
    saved = omr.open_pyramid(omr.save(image, tmp_path / "out.zarr").path)
    np.testing.assert_array_equal(saved.levels[0].data, data)
    np.testing.assert_array_equal(saved.levels[1].data, data[:1, ::2, ::2])
    assert (np.asarray(omr.open_pyramid(tmp_path / "a.zarr").levels[0].data) == 1).all()
