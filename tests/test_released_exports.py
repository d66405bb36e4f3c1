"""What earlier releases wrote opens whole."""

from pathlib import Path

import numpy as np
import pytest
import released_exports as source
import stores

import napari_ome_regions as omr

EXPORTS = Path(__file__).parent / "fixtures" / "exports-0.1.0"


def check_levels(pyramid, formula, count):
    grids = stores.level_grids(source.SHAPE, source.VOXEL, source.FIRST, count)
    for level, (shape, voxel, first) in zip(pyramid.levels, grids, strict=True):
        assert level.shape[-3:] == shape
        assert level.scale[-3:] + level.translation[-3:] == pytest.approx(np.divide([*voxel, *first], 1000))
        if not pyramid.is_labels:
            shape, voxel, first = (2, *shape), [1, *voxel], [0, *first]
        expected = formula(stores.centres(shape, voxel, first))
        np.testing.assert_array_equal(np.asarray(level.data), expected, strict=True)


def check_parts(image, truth, mito, count):
    assert (image.grid.axes, image.kind, truth.kind, mito.kind) == (tuple("czyx"), "image", "labels", "labels")
    check_levels(image, source.image_at, count)
    check_levels(truth, source.ground_truth_at, count)
    check_levels(mito, lambda points: source.classes_at(points)["mito"], count)


def check_legends(truth, mito):
    assert (truth.legend.names, truth.legend.unknown) == ({50: "mito", 51: "er"}, 255)
    assert truth.legend.colours[50] != truth.legend.colours[51]
    assert (mito.legend.name_of(300), mito.legend.unknown) == ("mito", 255)


@pytest.mark.parametrize("name", ["ome-0.5.zarr", "ome-0.4.zarr"])
def test_ome_zarr(name):
    image, truth, mito = parts = omr.prepare(EXPORTS / name).pyramids
    check_parts(image, truth, mito, 2)
    check_legends(truth, mito)
    channels = [(item.name, bytes(item.colour[:3]).hex().upper(), *item.window) for item in image.channels]
    assert channels == source.CHANNELS
    for part in parts:
        np.testing.assert_allclose(part.affine, source.QUARTER_TURN)
        assert not part.findings


def test_funlib():
    paths = "raw", "labels/crop1", "labels/mito"
    image, truth, mito = (omr.open_pyramid(EXPORTS / "funlib.zarr" / path) for path in paths)
    check_parts(image, truth, mito, 1)
    check_legends(truth, mito)


def test_ome_tiff(tmp_path):
    """It holds neither the unknown value nor class names."""
    converted = omr.convert(EXPORTS / "stack.ome.tif", tmp_path / "out.zarr")
    image, truth, mito = omr.prepare(converted.path).pyramids
    check_parts(image, truth, mito, 1)
    assert (truth.name, mito.name, converted.notices) == ("crop1", "mito", ())
    assert [channel.name for channel in image.channels] == [name for name, *_ in source.CHANNELS]
