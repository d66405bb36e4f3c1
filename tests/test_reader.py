"""The reader and its layers, without a window."""

import copy
import subprocess
import sys
from pathlib import Path

import dask.array as da
import npe2
import numpy as np
import pytest
import stores
from napari.components import ViewerModel
from test_pyramids import STYLES

import napari_ome_regions as omr
from napari_ome_regions.viewer.plugin.reader import get_reader

PLUGIN = "napari-ome-regions"


@pytest.fixture
def model():
    npe2.PluginManager.instance().discover()
    return ViewerModel()


def test_the_manifest_is_valid():
    manifest = Path(omr.__file__).with_name("napari.yaml")
    result = subprocess.run(
        [sys.executable, "-c", "from npe2.cli import main; main()", "validate", manifest], capture_output=True
    )
    assert b"valid!" in result.stdout


@pytest.mark.usefixtures("model")
def test_napari_offers_us_what_users_paste_and_get_reader_does_no_io(bucket, tmp_path, samples):
    rows = (samples / "openorganelle/facts/url_forms.tsv").read_text().splitlines()[1:]
    ours = [row.split("\t")[1] for row in rows] + [
        "a/zarr.json",
        "a/.zattrs",
        "https://h/a.zarr?sig=1",
        "s3://b/prefix",
        "a.ozx",
    ]
    for path in [*ours, "s3://b/picture.tif", "photo.png"]:
        offered = PLUGIN in [
            reader.plugin_name for reader in npe2.PluginManager.instance().iter_compatible_readers([path])
        ]
        assert offered == (path in ours), path
        assert get_reader(path) or not offered
    assert get_reader(str(tmp_path)) is None
    assert not bucket.log


def test_an_image_opens_named_after_its_dataset_at_its_middle(model, cell):
    (layer,) = model.open(cell, plugin=PLUGIN)
    assert (layer.name, layer.visible, str(layer.units[0])) == ("jrc_hela-2", True, "micrometer")
    assert all(isinstance(level, da.Array) for level in layer.data)
    assert model.dims.point[0] == pytest.approx(0.33)
    assert layer.contrast_limits == [60, 200]
    np.testing.assert_array_equal(
        copy.deepcopy(layer.data[0])[33], stores.em_at(stores.centres(stores.EM_SHAPE, stores.EM_VOXEL, (0, 0, 0)))[33]
    )


@pytest.mark.parametrize("style", STYLES)
def test_each_level_holds_what_lies_where_napari_draws_it(model, tmp_path, style):
    def position(points):
        return (0 * points[0] + 0 * points[1] + points[2]).astype(np.float32)

    path = stores.write_formula(tmp_path / "a.zarr", position, (9, 21, 403), (10, 8, 8), (0, 0, 100), 4, style)
    (layer,) = model.open(path, plugin=PLUGIN)
    assert (len(layer.data), layer.data[0].shape, layer.translate[2]) == (4, (9, 21, 403), 0.1)
    for number, level in enumerate(layer.data):
        drawn = 96 + (np.arange(level.shape[2]) + 0.5) * 8 * 403 / level.shape[2]
        error = np.abs(np.asarray(level[0, 0]) - drawn)
        assert error[:-1].max() <= 4 * 2**number
        assert error[-1] <= 8 * 2**number  # a level that rounds down ends short of it


def test_channels_become_layers(model, tmp_path):
    channels = [
        {"label": "DAPI", "color": "0000FF", "window": {"start": 5, "end": 90}},
        {"label": "GFP", "color": "12AB34", "window": {"start": 0, "end": 50}, "active": False},
    ]
    data = stores.noise((3, 2, 4, 9, 8))
    first, second = model.open(
        stores.write_image(tmp_path / "a.zarr", data, extra={"omero": {"channels": channels}}), plugin=PLUGIN
    )
    assert (first.name, first.colormap.name, first.contrast_limits, first.axis_labels) == (
        "DAPI",
        "blue",
        [5, 90],
        tuple("tzyx"),
    )
    assert (second.name, second.visible, (second.colormap.colors[-1] * 255).round().tolist()) == (
        "GFP",
        False,
        [18, 171, 52, 255],
    )
    np.testing.assert_array_equal(second.data, data[:, 1])


def test_contrast_ignores_the_fill_value(model, tmp_path):
    data = stores.noise((8, 64, 64), "uint16") * 80 + 24400
    data[:, :40] = 0
    (layer,) = model.open(stores.write_image(tmp_path / "a.zarr", data), plugin=PLUGIN)
    assert layer.contrast_limits == pytest.approx([24480, 33920], abs=100)


def test_labels_keep_huge_ids_with_their_colours_and_names(model, tmp_path):
    big = 2**63 + 11
    ids = np.array([[[0, 3], [big, big + 1]]] * 2, np.uint64)
    colours = [{"label-value": value, "rgba": rgba} for value, rgba in ((3, [255, 0, 0, 255]), (big, [0, 0, 255, 255]))]
    block = {"colors": colours, "properties": [{"label-value": big, "name": "<b>giant</b>"}]}
    (layer,) = model.open(stores.write_image(tmp_path / "a.zarr", ids, extra={"image-label": block}), plugin=PLUGIN)
    np.testing.assert_array_equal(layer.data, ids)
    drawn = layer.colormap.map(ids[0]).reshape(4, 4)
    np.testing.assert_array_equal(drawn[:3], [[0, 0, 0, 0], [1, 0, 0, 1], [0, 0, 1, 1]])
    assert drawn[3, 3] == 1
    status = layer.get_status((0, 0.01, 0), world=True)["coordinates"]
    assert "giant" in status
    assert "<" not in status


def test_any_axis_order_and_labels_with_other_axes(model, tmp_path):
    data = stores.noise((1, 7, 6, 5, 3))  # c, x, y, z, t
    stores.write_pyramid(tmp_path / "a.zarr", [(data, [1, 8, 9, 10, 1], [0] * 5)], "cxyzt")
    stores.write_group(tmp_path / "a.zarr/labels", {"labels": ["flat", "split"]})
    stores.write_image(tmp_path / "a.zarr/labels/flat", flat := stores.noise((3, 6, 7)), [1, 9, 8], axes="tyx")
    stores.write_image(tmp_path / "a.zarr/labels/split", stores.noise((2, 5, 6, 7)) > 50, [1, 10, 9, 8], axes="czyx")
    image, labels, *split = model.open(tmp_path / "a.zarr", plugin=PLUGIN)
    np.testing.assert_array_equal(image.data, data[0].T)
    assert image.scale.tolist() == labels.scale.tolist() == [1, 0.01, 0.009, 0.008]
    np.testing.assert_array_equal(labels.data[:, 4], flat)
    assert [layer.data.shape for layer in split] == [(5, 6, 7)] * 2


def test_labels_without_a_clock_follow_their_images(model, tmp_path):
    stores.write_image(tmp_path / "a.zarr", stores.noise((3, 4, 4)), [30, 10, 10], axes="tyx")
    stores.write_group(tmp_path / "a.zarr/labels", {"labels": ["ids"]})
    ids = stores.write_image(tmp_path / "a.zarr/labels/ids", stores.noise((3, 4, 4)), [1, 1, 1], axes="tyx", unit=None)
    stores.edit_json(ids / ".zattrs", lambda document: document["multiscales"][0]["axes"][0].pop("unit"))
    image, labels = model.open(tmp_path / "a.zarr", plugin=PLUGIN)
    assert (labels.scale.tolist(), labels.units) == ([30, 0.01, 0.01], image.units)


def test_a_rotated_image_goes_through_the_layers_affine(model, tmp_path):
    from test_metadata import SHEAR, version_6, write

    (layer,) = model.open(write(tmp_path / "a.zarr", version_6({"type": "affine", "affine": SHEAR})), plugin=PLUGIN)
    np.testing.assert_allclose(layer.data_to_world((4, 5, 7)), (19, 20.5, 15.2))


def test_without_a_window_the_error_lists_the_choices(model, tmp_path):
    for name in ("left", "right"):
        stores.write_outline(tmp_path / "a.zarr" / name)
    with pytest.raises(omr.SourceError, match="left, right"):
        model.open(tmp_path / "a.zarr", plugin=PLUGIN)
    assert not model.layers


def test_without_a_window_to_explain_stripes_a_failure_is_raised(model, tmp_path):
    path = stores.write_image(tmp_path / "a.zarr", stores.noise((96, 8, 8)))
    (path / "s0/2/0/0").write_bytes(b"damaged")
    model.open(path, plugin=PLUGIN)
    with pytest.raises(omr.CorruptDataError):
        model.dims.set_current_step(0, 90)


def test_napari_cannot_ask_for_a_whole_huge_level(model, tmp_path):
    (layer,) = model.open(stores.write_outline(tmp_path / "a.zarr", (49645, 21451, 23601), count=15), plugin=PLUGIN)
    assert 256 <= max(layer.data[-1].shape) <= 512
    model.dims.ndisplay = 3
    with pytest.raises(omr.TooLargeError, match="resolution back to auto"):
        layer.locked_data_level = 0


def test_file_save_writes_layers_in_place(model, cell, tmp_path):
    image, labels = model.open(cell / stores.CROPS / "crop2", plugin=PLUGIN)
    mine = model.add_labels(stores.noise((4, 5, 6)), name="mine", scale=(20, 16, 16), translate=(105, 4, 4), units="nm")
    labels.translate = labels.translate + np.array([0, 0.1, 0])
    model.layers.save(str(tmp_path / "out.zarr"), plugin=PLUGIN)
    saved = {pyramid.name: pyramid.levels[0] for pyramid in omr.prepare(tmp_path / "out.zarr").pyramids}
    for name, layer, factor in (("out", image, 1), ("crop2", labels, 1), ("mine", mine, 1000)):
        np.testing.assert_array_equal(saved[name].data, layer.data[0] if layer.multiscale else layer.data)
        np.testing.assert_allclose(
            np.multiply([saved[name].scale, saved[name].translation], factor), [layer.scale, layer.translate]
        )


def test_file_save_joins_channels_again(model, tmp_path):
    data = stores.noise((3, 2, 4, 9, 8))
    model.open(stores.write_image(tmp_path / "a.zarr", data), plugin=PLUGIN)
    model.layers.save(str(tmp_path / "out.zarr"), plugin=PLUGIN)
    np.testing.assert_array_equal(omr.open_pyramid(tmp_path / "out.zarr").levels[0].data, data)
