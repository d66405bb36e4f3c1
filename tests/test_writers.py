"""Axis order, the alignment of levels and the meaning of values, as other tools write zarr and N5."""

import json

import numpy as np
import pytest
import stores
import written
from pytest import approx  # noqa: PT013
from test_metadata import codes
from written import CONTAINERS, along, multiscales, n5_array, n5_group, zarr_array, zarr_group

import napari_ome_regions as omr
from napari_ome_regions.viewer.layers.build import layers_of

DATA = stores.noise((6, 20, 32))
either_container = pytest.mark.parametrize("container", CONTAINERS)


@pytest.mark.parametrize(("axes", "scale"), [("xyz", (4, 5, 40)), ("zyx", (40, 5, 4))])
def test_ome_in_n5_lists_x_or_z_first(tmp_path, axes, scale):
    n5_array(n5_group(tmp_path / "a.n5", multiscales=multiscales(axes, {"s0": scale})) / "s0", DATA)
    image = omr.open_pyramid(tmp_path / "a.n5")
    assert (image.grid.axes, image.grid.scale, codes(image)) == (tuple("zyx"), (0.04, 0.005, 0.004), [])
    np.testing.assert_array_equal(image.levels[0].data, DATA)


def test_in_n5_the_shapes_of_levels_outrank_the_habit_of_fiji(tmp_path):
    path = n5_group(tmp_path / "a.n5", multiscales=multiscales("xyz", {"s0": (4, 4, 40), "s1": (8, 8, 40)}))
    n5_array(path / "s0", DATA.T)
    n5_array(path / "s1", DATA.T[::2, ::2])
    for image in (omr.open_pyramid(path), omr.open_container(path).find()[0].outline):
        assert along(image, "shape") == DATA.shape


def test_an_order_that_cannot_be_told_is_reported(tmp_path):
    n5_array(n5_group(tmp_path / "a.n5", multiscales=multiscales("yxz", {"s0": (4, 4, 40)})) / "s0", DATA)
    assert codes(omr.open_pyramid(tmp_path / "a.n5")) == ["axis-order"]
    labels = omr.open_pyramid(zarr_array(tmp_path / "b.zarr", DATA, resolution=[40, 4, 4], maxId=200))
    assert (labels.grid.scale, codes(labels)) == ((0.04, 0.004, 0.004), ["axis-order"])


@either_container
@pytest.mark.parametrize("axes", ["yx", "zyx", "cyx", "tyx", "zcyx", "tcyx", "tzyx", "tzcyx"])
def test_the_imagej_style(tmp_path, container, axes):
    lengths = {"t": 2, "z": 5, "c": 3, "y": 6, "x": 7}
    counts = {"numFrames": "t", "numSlices": "z", "numChannels": "c"}
    attributes = {key: lengths[axis] if axis in axes else 1 for key, axis in counts.items()}
    attributes |= {"pixelWidth": 0.01, "pixelHeight": 0.02, "pixelDepth": 0.05, "pixelUnit": "micron"}
    attributes |= {"xOrigin": -100.0, "yOrigin": 10.0, "zOrigin": -2.0, "frameInterval": 30.0}
    data = stores.noise([lengths[axis] for axis in axes])
    image = omr.open_pyramid(CONTAINERS[container][1](tmp_path / f"a.{container}", data, **attributes))
    assert (image.grid.axes, image.has_units) == (tuple(axes), True)
    assert image.grid.scale == approx([{"t": 30, "z": 0.05, "c": 1, "y": 0.02, "x": 0.01}[axis] for axis in axes])
    assert image.grid.translation == approx([{"z": 0.1, "y": -0.2, "x": 1}.get(axis, 0) for axis in axes])


def test_the_imagej_style_without_counts_is_ambiguous(tmp_path):
    with pytest.raises(omr.MetadataError, match=r"attributes.json.*numSlices"):
        omr.open_pyramid(n5_array(tmp_path / "a.n5", stores.noise((2, 3, 4, 5)), pixelWidth=1, pixelHeight=1))


@either_container
@pytest.mark.parametrize(("size", "factor", "first"), [(8, 4, 0.012), (32, 1, 0)], ids=["averaged", "sampled"])
def test_the_n5_viewer_style(tmp_path, container, size, factor, first):
    group, array = CONTAINERS[container]
    path = group(group(tmp_path / f"a.{container}") / "c0")
    for name, data, own, by in (("s0", DATA, 8, 1), ("s1", DATA[:, ::4, ::4], size, factor)):
        resolution = {"dimensions": [own, own, 50], "unit": "nm"}
        array(path / name, np.stack([data] * 2), pixelResolution=resolution, downsamplingFactors=[by, by, 1])
    image = omr.open_pyramid(path)
    assert image.grid.axes == tuple("tzyx")
    assert along(image, "scale", level=1) == approx((0.05, 0.032, 0.032))
    assert along(image, "translation", level=1) == approx((0, first, first))


def test_the_n5_viewer_style_of_one_section(tmp_path):
    size = {"dimensions": [4, 5, 1], "unit": "nm"}
    path = n5_array(tmp_path / "a.n5", DATA[0], pixelResolution=size, downsamplingFactors=[1, 1, 1])
    assert omr.open_pyramid(path).grid.scale == (0.005, 0.004)


@either_container
def test_n5_viewer_keeps_sizes_above_the_channels(tmp_path, serve, container):
    group, array = CONTAINERS[container]
    size = {"unit": "um", "dimensions": [0.1, 0.2, 0.5]}
    path = group(tmp_path / f"a.{container}", scales=[[1, 1, 1], [3, 3, 1]], pixelResolution=size)
    array(path / "c1/s0", DATA[:, :4, :4])
    array(path / "c1/s1", DATA[:, :2, :2])
    for source in (path, path / "c1", path / "c1/s1", f"{serve(tmp_path).url}/{path.name}/c1"):
        level = omr.open_pyramid(source).levels[-1]
        assert (level.scale, level.translation) == (approx((0.5, 0.6, 0.3)), approx((0, 0.2, 0.1)))


@either_container
@pytest.mark.parametrize("kind", ["label", "raw"])
def test_paintera(tmp_path, container, kind):
    group, array = CONTAINERS[container]
    root = group(tmp_path / f"a.{container}")
    cells = group(root / "cells", painteraData={"type": kind})
    group(cells / "data", multiScale=True, resolution=[4, 5, 40], offset=[400, 0, 80])
    array(cells / "data/s0", DATA, unit="nm")
    array(cells / "data/s1", DATA[:, ::2, ::2], downsamplingFactors=[2, 2, 1])
    for index in ("unique-labels/s0", "label-to-block-mapping/s0"):
        array(cells / index, DATA)
    (entry,) = omr.open_container(root).find()
    assert (entry.path, entry.name, entry.kind) == ("cells/data", "cells", "labels" if kind == "label" else "image")
    pyramid = omr.open_pyramid(cells)
    assert (pyramid.grid.scale, pyramid.grid.translation) == ((0.04, 0.005, 0.004), (0.08, 0, 0.4))
    assert pyramid.levels[1].translation == approx((0.08, 0.0025, 0.402))
    assert "paintera-merges" not in codes(pyramid)


@either_container
@pytest.mark.parametrize("axes", ["zyxc", "xyzc", "tyxc"])
def test_ilastik(tmp_path, container, axes):
    sizes = {"x": 4, "y": 5, "z": 40, "t": 2, "c": 0}
    tags = json.dumps({"axes": [{"key": axis, "resolution": sizes[axis]} for axis in axes]})
    units = json.dumps({"x": "nm", "y": "nm", "z": "nm", "t": "sec", "c": ""})
    path = CONTAINERS[container][1](tmp_path / f"a.{container}", DATA[..., None], axistags=tags, axis_units=units)
    image = omr.open_pyramid(path)
    assert (image.grid.axes, along(image, "scale", "yx")) == (tuple(axes), (0.005, 0.004))


@pytest.mark.parametrize(
    ("attributes", "axes"),
    [
        ({"types": ["space", "space", "space", "channel"]}, "zyxc"),
        ({"types": ["space", "channel", "space", "space"], "axis_names": ["z", "affinity", "y", "x"]}, "zcyx"),
        ({"types": ["channel", "space", "space", "space"], "axis_names": ["c", "x", "y", "z"]}, "cxyz"),
    ],
)
@either_container
def test_funlib_types(tmp_path, container, attributes, axes):
    attributes = {"axis_names": ["d0", "d1", "d2", "c0^"]} | attributes if container == "n5" else attributes
    path = tmp_path / f"a.{container}"
    CONTAINERS[container][1](path, DATA[..., None], voxel_size=[40, 5, 4], offset=[80, 0, 0], **attributes)
    image, space = omr.open_pyramid(path), axes.replace("c", "")
    assert (image.grid.axes, along(image, "scale", space)) == (tuple(axes), (0.04, 0.005, 0.004))
    assert along(image, "translation", space) == approx((0.1, 0.0025, 0.002))


def cube(path, sampled=False, **more):
    ids = np.zeros((16, 16, 16), "uint8")
    ids[4:9, 4:9, 4:9] = sampled
    ids[4:8, 4:8, 4:8] = 1
    zarr_group(path, multiscales=multiscales("zyx", {f"s{n}": [8 * 2**n] * 3 for n in range(3)}, **more))
    for n in range(3):
        zarr_array(path / f"s{n}", ids[:: 2**n, :: 2**n, :: 2**n])
    return omr.open_pyramid(path, kind="labels")


@pytest.mark.parametrize(
    ("more", "centre"),
    [
        ({"type": "local_mean"}, 5.5),
        ({"type": "Average"}, 5.5),
        ({"type": "nearest", "metadata": {"method": "skimage.transform.resize"}}, 5.5),
        ({"type": "gaussian", "metadata": {"method": "skimage.transform.pyramid_gaussian"}}, 5.5),
        ({"metadata": {"method": "tensorstore.downSample(mode)"}}, 5.5),
        ({"type": "Sample"}, 6),
        ({"metadata": {"method": "loci.common.image.SimpleImageScaler"}}, 6),
    ],
    ids=str,
)
def test_an_object_keeps_its_place_from_level_to_level(tmp_path, more, centre):
    labels = cube(tmp_path / "a.zarr", centre == 6, **more)
    centroids = [omr.measure(labels, level=n).rows()[0]["centroid_x_um"] for n in range(3)]
    assert (centroids, codes(labels)) == (approx([0.008 * centre] * 3), [])


@pytest.mark.parametrize("more", [{}, {"type": "nearest"}, {"metadata": {"method": "downsample"}}], ids=str)
def test_levels_of_unknown_making_stay_as_the_spec_says(tmp_path, more):
    labels = cube(tmp_path / "a.zarr", **more)
    assert (labels.levels[2].translation, codes(labels)) == ((0, 0, 0), ["level-alignment"])


def test_a_stated_translation_is_kept(tmp_path):
    path = stores.write_formula(tmp_path / "a.zarr", stores.em_at, (8, 8, 8), (4, 4, 4), style="strided")
    stores.edit_json(path / ".zattrs", lambda document: document["multiscales"][0].update(type="mean"))
    assert omr.open_pyramid(path).levels[2].translation == (0, 0, 0)


def test_padded_levels_are_ordered_by_their_factors(tmp_path):
    path = n5_group(tmp_path / "a.n5", resolution=[4, 4, 4])
    n5_array(path / "s0", DATA)
    n5_array(path / "s1", np.zeros((16, 16, 16), "uint8"), downsamplingFactors=[2, 2, 2])
    assert [level.name for level in omr.open_pyramid(path).levels] == ["s0", "s1"]


def test_scales_that_shrink_with_the_arrays_do_not_make_the_smallest_the_finest(tmp_path):
    path = zarr_group(tmp_path / "a.zarr", multiscales=multiscales("zyx", {"s0": (8, 8, 8), "s1": (4, 4, 4)}))
    zarr_array(path / "s0", DATA)
    zarr_array(path / "s1", DATA[::2, ::2, ::2])
    image = omr.open_pyramid(path)
    assert ([level.shape for level in image.levels], codes(image)) == ([DATA.shape], ["inverted-scales"])


@pytest.mark.parametrize(("dtype", "large"), [("float32", 2**24), ("float64", 2**50)])
def test_floats_of_whole_numbers_are_labels(tmp_path, dtype, large):
    data = np.zeros((4, 6, 8), dtype)
    data[0, 0], data[1, :2], data[3] = large, 7, np.nan
    plain = stores.write_image(tmp_path / "a.zarr", data)
    marked = stores.write_image(tmp_path / "b.zarr", data, extra={"image-label": {}})
    assert [omr.open_container(path).find()[0].kind for path in (plain, marked)] == ["image", "labels"]
    for labels in (omr.open_pyramid(plain, kind="labels"), omr.open_pyramid(marked)):
        assert [(row["id"], row["voxels"]) for row in omr.measure(labels).rows()] == [(7, 16), (large, 8)]
    assert layers_of(labels)[0][2] == "labels"
    np.testing.assert_array_equal(omr.open_pyramid(marked, kind="image").levels[0].data, data)
    with omr.edit(omr.open_pyramid(plain, kind="labels"), tmp_path / "a.edits") as edits:
        edits.merge([7, large])
    assert [row["voxels"] for row in omr.measure(omr.open_pyramid(tmp_path / "a.edits")).rows()] == [24]


@pytest.mark.parametrize("value", [0.5, np.inf, 2.0**31])
def test_other_floats_are_never_rounded_to_ids(tmp_path, value):
    path = stores.write_image(tmp_path / "a.zarr", np.full((4, 6, 8), value, "float32"), extra={"image-label": {}})
    image = omr.open_pyramid(path)
    assert (image.kind, codes(image)) == ("image", ["float-labels"])
    with pytest.raises(omr.SourceError, match="must be integers"):
        omr.measure(image)


@pytest.mark.parametrize(("colour", "low"), [("FFFFFF", (1, 1, 1)), ("00FF00", (0, 1, 0)), ("FF3300", (1, 0.2, 0))])
def test_an_inverted_channel_is_drawn_and_saved_so(tmp_path, colour, low):
    from napari.utils.colormaps import ensure_colormap

    channel = {"color": colour, "inverted": True, "window": {"start": 0, "end": 255}}
    image = omr.open_pyramid(stores.write_image(tmp_path / "a.zarr", DATA, extra={"omero": {"channels": [channel]}}))
    for pyramid in (image, omr.open_pyramid(omr.save(image, tmp_path / "b.zarr").path)):
        colormap = ensure_colormap(layers_of(pyramid)[0][1]["colormap"])
        np.testing.assert_allclose(colormap.map(np.array([0.0, 1.0]))[:, :3], [low, (0, 0, 0)], atol=1e-6)


@pytest.mark.parametrize(
    ("counts", "unknown"), [((None, None), 255), ((None, 0), None), ((None, 3), 255), ((0, 3), None), ((3, 0), 255)]
)
def test_any_level_may_say_whether_255_is_unknown(tmp_path, counts, unknown):
    path = stores.write_outline(tmp_path / "a.zarr", count=2)
    for n, count in enumerate(counts):
        annotation = stores.class_attributes("mito", instance=True)["cellmap"]["annotation"] if n else {}
        annotation |= {"complement_counts": {"unknown": count}}
        stores.write_json(path / f"s{n}/.zattrs", {"cellmap": {"annotation": annotation}})
    legend = omr.open_pyramid(path).legend
    assert (legend.class_name, legend.unknown) == ("mito", unknown)


@pytest.mark.parametrize("has_commonest", [True, False])
def test_label_multisets_give_the_commonest_id(tmp_path, has_commonest):
    random = np.random.default_rng(0)
    ids = [0, 5, 9, 2**40 + 1, 2**63 + 2, 2**64 - 2]
    voxels = [
        {ids[i]: int(random.integers(1, 4)) for i in random.choice(6, random.integers(4), replace=False)}
        for _ in range(3 * 4 * 5)
    ]
    commonest = [min(counts, key=lambda i, c=counts: (-c[i], i), default=2**64 - 2) for counts in voxels]
    content = written.multiset_bytes(voxels, commonest if has_commonest else ())
    path = written.multiset_array(tmp_path / "a.n5", (3, 4, 5), content, dimensions=[5, 4, 3], blockSize=[8, 8, 8])
    labels = omr.open_pyramid(path)
    assert (labels.kind, labels.dtype) == ("labels", np.uint64)
    expected = np.array([0 if value == 2**64 - 2 else value for value in commonest], "uint64").reshape(3, 4, 5)
    np.testing.assert_array_equal(labels.levels[0].data[1], expected[1])
    np.testing.assert_array_equal(labels.levels[0].data, expected)
    written.multiset_array(path, (3, 4, 5), content[:200])
    with pytest.raises(omr.CorruptDataError):
        np.asarray(omr.open_pyramid(path).levels[0].data)


def test_a_coarse_multiset_may_be_far_larger_than_its_ids(tmp_path):
    ids = np.random.default_rng(0).integers(1, 2**60, 200_000).tolist()
    content = written.multiset_bytes([dict.fromkeys(ids, 1) | {ids[9]: 2}])
    path = written.multiset_array(tmp_path / "a.n5", (1, 1, 1), content)
    assert np.asarray(omr.open_pyramid(path).levels[0].data).item() == ids[9]


LZ4_DATA = np.concatenate([np.full(64, 7), np.arange(32)]).astype("uint8").reshape(2, 6, 8)
LZ4_STREAM = bytes.fromhex(
    "4c5a34426c6f636b200b000000400000003136410d1f070100275007070707074c5a34426c6f636b102000000020000000a5f5f00e00"
    "0102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f4c5a34426c6f636b10000000000000000000000000"
)
"""LZ4_DATA from lz4-java's LZ4BlockOutputStream with blocks of 64 bytes: one compressed, one stored, and the end."""


def test_n5_lz4(tmp_path):
    from imagecodecs import lz4_encode

    def read(stream):
        block = written.n5_header(LZ4_DATA.shape) + stream
        path = n5_array(tmp_path / "a.n5", LZ4_DATA, block=block, compression={"type": "lz4", "blockSize": 64})
        return np.asarray(omr.open_pyramid(path).levels[0].data)

    np.testing.assert_array_equal(read(LZ4_STREAM), LZ4_DATA)
    np.testing.assert_array_equal(read(lz4_encode(LZ4_DATA.tobytes())), LZ4_DATA)
    for damaged in (LZ4_STREAM[:-30], LZ4_STREAM[:-25] + b"\xff" + LZ4_STREAM[-24:], LZ4_STREAM[:-21] * 2):
        with pytest.raises(omr.CorruptDataError):
            read(damaged)
