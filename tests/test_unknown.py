"""Where nobody annotated, ground truth is unknown and never "absent"."""

import json

import numpy as np
import pytest
import stores
import tensorstore as ts
import tifffile
import zarr

import napari_ome_regions as omr

FORMATS = ["ome-zarr", "ome-zarr-0.4", "ome-tiff", "funlib"]


def within(points, shape, voxel, first):
    inside = True
    for axis, count, size, centre in zip(points, shape, voxel, first, strict=True):
        inside = inside & (axis >= centre - size / 2) & (axis < centre + (count - 0.5) * size)
    return inside


def points_of(level):
    return stores.centres(level.shape, *(np.round(np.multiply(v, 1000), 6) for v in (level.scale, level.translation)))


def reopened(plan, folder, format):
    """The labels of an export."""
    path = omr.save(plan, folder / ("out.ome.tif" if format == "ome-tiff" else "out.zarr"), format=format).path
    if format == "funlib":
        return [omr.open_pyramid(path / "labels" / part.name) for part in plan.parts[1:]]
    if format == "ome-tiff":
        path = omr.convert(path, folder / "converted.zarr").path
    return omr.prepare(path).pyramids[1:]


@pytest.fixture
def plan(cell):
    paths = "crop1", "crop1/mito", "crop2"
    return omr.plan_crop(omr.open_pyramid(cell), labels=[omr.open_pyramid(cell / stores.CROPS / p) for p in paths])


@pytest.mark.parametrize("how", ["load", *FORMATS])
def test_the_margin_is_unknown_at_every_level(plan, tmp_path, how):
    composed, mito, merged = omr.load(plan)[1:] if how == "load" else reopened(plan, tmp_path, how)
    assert len(mito.levels) == (3 if how.startswith("ome-zarr") else 1)
    for labels, box in ((composed, stores.CROP1), (mito, stores.CROP1), (merged, stores.CROP2)):
        assert labels.legend.unknown == 255
        for level in labels.levels:
            points = points_of(level)
            annotated = within(points, *box) & (box is stores.CROP2 or points[0] <= 450)
            np.testing.assert_array_equal(np.asarray(level.data) != 255, annotated)
    assert (composed.legend.names[4], mito.legend.name_of(7), merged.legend.names[35]) == ("mito_lum", "mito", "cyto")


@pytest.mark.parametrize(("format", "driver"), [("ome-zarr", "zarr3"), ("ome-zarr-0.4", "zarr")])
def test_other_readers_take_what_is_not_stored_for_unknown(cell, tmp_path, format, driver):
    box = (64, 64, 70), stores.EM_VOXEL, (0, 0, 0)
    levels, extra = [(np.zeros(box[0], "u1"), *box[1:])], stores.class_attributes("er")
    absent = omr.open_pyramid(stores.write_pyramid(tmp_path / "er", levels, extra=extra))
    path = omr.save(omr.plan_crop(omr.open_pyramid(cell), labels=[absent]), tmp_path / "o.zarr", format=format).path
    expected = np.full(stores.EM_SHAPE, 255)
    expected[:64, :64, :70] = 0
    array = zarr.open_array(path / "labels/er/s0")
    np.testing.assert_array_equal(array[:], expected)
    other = ts.open({"driver": driver, "kvstore": f"file://{path}/labels/er/s0/"}).result()
    np.testing.assert_array_equal(other.read().result(), expected)
    array.resize((128, 192, 192))  # shows the padding of chunks
    assert np.count_nonzero(array[:] != 255) == 64 * 64 * 70


@pytest.mark.parametrize("on_image_grid", [True, False])
def test_levels_that_we_make_hold_the_id_at_each_centre(tmp_path, on_image_grid):
    box = (1, 9, 1037), (10, 10, 10), (0, 10, 30)
    ids = np.broadcast_to(np.arange(1037) % 200, box[0]).astype("u1")
    source = stores.write_pyramid(tmp_path / "l", [(ids, *box[1:])], extra=stores.class_attributes("mito", True))
    image = omr.open_pyramid(stores.write_image(tmp_path / "em", stores.noise((1, 20, 1100))))
    plan = omr.plan_crop(image, labels=[omr.open_pyramid(source)], labels_on_image_grid=on_image_grid)
    (labels,) = reopened(plan, tmp_path, "ome-zarr")
    assert len(labels.levels) == 4
    for level in labels.levels:
        points = points_of(level)
        np.testing.assert_array_equal(level.data, np.where(within(points, *box), (points[2] - 25) // 10 % 200, 255))


def test_a_level_that_rounds_up_does_not_spread_past_the_annotation(tmp_path):
    def ones(points):
        return np.ones(np.broadcast_shapes(*(axis.shape for axis in points)), "u1")

    box = (9, 9, 9), (10, 10, 10), (10, 10, 10)
    labels = stores.write_formula(tmp_path / "l", ones, *box, extra=stores.class_attributes("er"))
    image = stores.write_formula(tmp_path / "em", ones, (20, 20, 20), (10, 10, 10))
    for level in omr.plan_crop(omr.open_pyramid(image), labels=[omr.open_pyramid(labels)]).parts[1].levels:
        np.testing.assert_array_equal(level.data, np.where(within(points_of(level), *box), 1, 255))


def small_class(folder, values, unknown=255, *, none_unknown=False):
    """A plan with `values` as the first 2 × 2 × 2 voxels of a 4 × 4 × 4 image."""
    extra = stores.class_attributes("mito", instance=True)
    extra["cellmap"]["annotation"]["annotation_type"]["encoding"]["unknown"] = unknown
    path = stores.write_image(folder / "mito", np.resize(values, (2, 2, 2)), extra=extra)
    if none_unknown:
        zarr.open_array(path / "s0").attrs["cellmap"] = {"annotation": {"complement_counts": {"unknown": 0}}}
    image = omr.open_pyramid(stores.write_image(folder / "em", stores.noise((4, 4, 4))))
    return omr.plan_crop(image, labels=[omr.open_pyramid(path)])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("values", "declared", "none_unknown"),
    [
        (np.array([0, 254, 255], "u1"), 255, True),
        (np.array([0, 255, 65535], "u2"), 255, True),
        (np.array([0, 255, 70000], "i8"), 255, True),
        (np.array([0, 127], "i1"), 255, False),
        (np.array([False, True]), 255, False),
        (np.array([0, 255], "u1"), -1, False),
        (np.array([0, 255], "u8"), 2**63, False),
    ],
    ids=["255 is an id", "16 bits", "64 bits", "too large", "bool", "negative", "wider than a TIFF"],
)
def test_an_unknown_value_is_found_that_fits_and_is_no_id(tmp_path, format, values, declared, none_unknown):
    (labels,) = reopened(small_class(tmp_path, values, declared, none_unknown=none_unknown), tmp_path, format)
    assert labels.legend.unknown not in [None, *values.tolist()]
    expected = np.full((4, 4, 4), labels.legend.unknown, object)
    expected[:2, :2, :2] = np.resize(values, (2, 2, 2))
    assert np.asarray(labels.levels[0].data).tolist() == expected.tolist()


def test_an_id_is_never_taken_for_unknown(tmp_path):
    with pytest.raises(omr.RegionError, match=f"holds the id {2**32 - 1}"):
        omr.load(small_class(tmp_path, np.array([255, 2**32 - 1], "u4"), none_unknown=True))


def test_funlib_gets_a_mask_of_what_was_annotated(cell, tmp_path):
    labels = [omr.open_pyramid(cell / path) for path in (f"{stores.CROPS}/crop1/mito", stores.NUCLEUS)]
    path = omr.save(omr.plan_crop(omr.open_pyramid(cell), labels=labels), tmp_path / "f.zarr", format="funlib").path
    group = zarr.open_group(path)
    assert list(group["labels_mask"]) == ["mito"]
    mask, points = group["labels_mask/mito"], stores.centres(stores.EM_SHAPE, stores.EM_VOXEL, (0, 0, 0))
    expected = within(points, *stores.CROP1) & (points[0] <= 450)
    np.testing.assert_array_equal(mask[:], expected.astype("u1"), strict=True)
    for key in ("voxel_size", "offset", "units", "axis_names"):
        assert mask.attrs[key] == group["raw"].attrs[key]
    assert omr.open_pyramid(path).source == str(path / "raw")


def test_a_tiff_of_labels_says_what_its_values_mean(cell, tmp_path):
    path = omr.save(omr.open_pyramid(cell / stores.CROPS / "crop1"), tmp_path / "out.ome.tif").path
    with tifffile.TiffFile(path) as file:
        own = json.loads(tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Description"])
    assert own["unknown"] == 255
    assert {"label-value": 3, "name": "mito_mem"} in own["image-label"]["properties"]
    back = omr.open_pyramid(omr.convert(path, tmp_path / "back.zarr").path)
    assert (back.kind, back.legend.unknown, back.legend.names[3]) == ("labels", 255, "mito_mem")
