"""Precomputed volumes against tensorstore: voxels, places, discovery, jobs and faults."""

import bz2
import gzip
import json
import lzma
import pickle
import random
import shutil

import imagecodecs
import numpy as np
import pytest
import stores
import zarr
from precomputed import change_info, compress, noise, segments, sharding, write
from test_faults import WAYS, by_load, by_planes, by_save

import napari_ome_regions as omr
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.storage.chunks.claims import Urgency

SHAPE = (9, 21, 37)
SHARDINGS = {"files": None, "identity": sharding(), "murmur": sharding(True, "gzip", "gzip")}
ENCODINGS = [
    *(("raw", dtype, 1) for dtype in ("uint8", "int16", "uint64", "float32")),
    ("raw", "uint16", 2),
    ("jpeg", "uint8", 1),
    ("jpeg", "uint8", 3),
    ("png", "uint8", 1),
    ("png", "uint16", 2),
    ("png", "uint8", 4),
    ("compressed_segmentation", "uint32", 1),
    ("compressed_segmentation", "uint64", 1),
    ("compressed_segmentation", "uint64", 2),
]


def voxels(source, level=0):
    return np.asarray(omr.open_pyramid(source).levels[level].data)


@pytest.mark.parametrize("layout", SHARDINGS)
@pytest.mark.parametrize(("encoding", "dtype", "channels"), ENCODINGS)
def test_voxels_are_those_that_tensorstore_reads(tmp_path, layout, encoding, dtype, channels):
    shape = (channels, *SHAPE) if channels > 1 else SHAPE
    data = segments(shape, dtype) if encoding == "compressed_segmentation" else noise(shape, dtype)
    data[..., :4, :8, :16] = 0
    options = {"png_level": 1} if encoding == "png" else {}
    expected = write(tmp_path, data, encoding, offset=(-20, 3, 100), sharding=SHARDINGS[layout], **options)
    found = voxels(tmp_path)
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(found, expected)


def test_each_scale_lies_at_its_own_offset(tmp_path):
    write(tmp_path, noise((8, 16, 32)), offset=(10, -4, 3))
    write(tmp_path, noise((8, 8, 16)), offset=(5, -2, 3), resolution=(8, 10, 40))
    image = omr.open_pyramid(tmp_path)
    assert (image.kind, image.format, image.findings) == ("image", "precomputed", ())
    assert image.levels[0].scale == pytest.approx((0.04, 0.005, 0.004))
    assert image.levels[0].translation == pytest.approx((0.14, -0.0175, 0.042))
    assert image.levels[1].translation == pytest.approx((0.14, -0.015, 0.044))
    part = image.crop(omr.Region(z=(0.16, 0.24), y=(0, 0.02), x=(0.048, 0.064)))
    np.testing.assert_array_equal(part.levels[0].data, noise((8, 16, 32))[1:3, 4:8, 2:6])


def test_scales_that_are_hidden_absent_or_undecodable_are_left_out_and_named(tmp_path):
    for factor in (1, 2, 4, 8):
        write(tmp_path, noise((4, 16 // factor, 32 // factor)), resolution=(4 * factor, 4 * factor, 40))
    scales = change_info(tmp_path)["scales"]
    scales[1]["hidden"], scales[2]["encoding"] = True, "crackle"
    shutil.rmtree(tmp_path / scales[3]["key"])
    change_info(tmp_path, scales=scales[::-1])
    image = omr.open_pyramid(tmp_path)
    assert [level.name for level in image.levels] == ["4_4_40"]
    assert {item.code for item in image.findings} == {"level-order", "hidden-level", "level-encoding", "absent-level"}
    change_info(tmp_path, scales=scales[2:3])
    with pytest.raises(omr.MetadataError, match=r"crackle.*not supported"):
        omr.open_pyramid(tmp_path)


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [
        (".gz", gzip.compress),
        ("", gzip.compress),
        (".zstd", imagecodecs.zstd_encode),
        (".br", imagecodecs.brotli_encode),
        (".xz", lzma.compress),
        (".bz2", bz2.compress),
    ],
)
@pytest.mark.parametrize("encoding", ["raw", "compressed_segmentation"])
def test_compressed_files_open_also_among_plain_ones(tmp_path, serve, suffix, pack, encoding):
    data = write(tmp_path / "v", segments(SHAPE), encoding)
    files = sorted((tmp_path / "v/4_5_40").iterdir())
    compress(files[::2], suffix, pack)
    np.testing.assert_array_equal(voxels(tmp_path / "v"), data)
    compress(files[1::2], suffix, pack)
    np.testing.assert_array_equal(voxels(f"{serve(tmp_path).url}/v"), data)


def test_raw_voxels_that_start_like_gzip_are_voxels(tmp_path):
    data = noise((4, 8, 16))
    data[0, 0, :3] = 0x1F, 0x8B, 8
    write(tmp_path, data)
    np.testing.assert_array_equal(voxels(tmp_path), data)


def test_early_shards_in_two_files(tmp_path):
    data = write(tmp_path, noise(SHAPE), sharding=sharding())
    for file in list(tmp_path.glob("*/*.shard")):
        file.with_suffix(".index").write_bytes(file.read_bytes()[:64])
        file.with_suffix(".data").write_bytes(file.read_bytes()[64:])
        file.unlink()
    np.testing.assert_array_equal(voxels(tmp_path), data)


def test_a_shard_index_of_several_pages(tmp_path):
    data = write(tmp_path, noise(SHAPE), sharding=sharding(True, preshift=0, minishard=12, shard=0))
    np.testing.assert_array_equal(voxels(tmp_path), data)


@pytest.mark.parametrize("layout", ["files", "gzip", "identity", "murmur"])
def test_a_plane_on_screen_fetches_only_the_start_of_raw_chunks(tmp_path, serve, layout):
    data = write(tmp_path / "v", noise((64, 128, 128)), chunk=(128, 128, 64), sharding=SHARDINGS.get(layout))
    if layout == "gzip":
        compress(tmp_path.glob("v/*/*"))
    server = serve(tmp_path)
    stored = omr.open_pyramid(f"{server.url}/v").levels[0].voxels
    for z in (2, 40, 63):
        plane = stored.read([range(z, z + 1), range(128), range(128)], ReadOptions(Urgency.VISIBLE))
        np.testing.assert_array_equal(plane[0], data[z])
        assert z > 2 or sum(request.sent for request in server.log) < data.nbytes / 8


@pytest.mark.parametrize("layout", ["files", "identity", "murmur"])
def test_a_plane_on_screen_fetches_only_the_start_of_jpegs_unless_they_are_packed(tmp_path, serve, layout):
    data = write(tmp_path / "v", noise((64, 256, 128)), "jpeg", chunk=(128, 128, 64), sharding=SHARDINGS[layout])
    server, on_disk = serve(tmp_path), sum(file.stat().st_size for file in tmp_path.glob("v/*/*"))
    stored = omr.open_pyramid(f"{server.url}/v").levels[0].voxels
    for z in (2, 3, 40, 63):
        plane = stored.read([range(z, z + 1), range(256), range(128)], ReadOptions(Urgency.VISIBLE))
        np.testing.assert_array_equal(plane[0], data[z])
        assert z > 2 or (sum(request.sent for request in server.log) < on_disk / 3) == (layout != "murmur")
    assert sum(request.sent for request in server.log) < on_disk + 5000


def test_jxl_chunks(tmp_path):
    data = write(tmp_path, noise((4, 8, 16)))
    (file,) = tmp_path.glob("*/*")
    file.write_bytes(imagecodecs.jpegxl_encode(data.reshape(32, 16), lossless=True))
    change_info(tmp_path, scales=[change_info(tmp_path)["scales"][0] | {"encoding": "jxl"}])
    np.testing.assert_array_equal(voxels(tmp_path), data)


def test_without_a_known_type_the_encoding_tells_labels_and_a_finding_says_so(tmp_path):
    write(tmp_path, segments(SHAPE), "compressed_segmentation")
    change_info(tmp_path, type=None)
    labels = omr.open_pyramid(tmp_path)
    assert (labels.kind, [item.code for item in labels.findings]) == ("labels", ["unknown-type"])


def test_segment_names(tmp_path):
    write(tmp_path, segments(SHAPE), kind="segmentation")
    change_info(tmp_path, segment_properties="names")
    assert [item.code for item in omr.open_pyramid(tmp_path).findings] == ["unreadable-names"]
    (tmp_path / "names").mkdir()
    properties = [{"id": "n", "type": "number", "values": [1, 2]}, {"id": "l", "type": "label", "values": ["KC", "PN"]}]
    inline = {"ids": ["7", str(2**64 - 1)], "properties": properties}
    (tmp_path / "names/info").write_text(json.dumps({"@type": "neuroglancer_segment_properties", "inline": inline}))
    labels = omr.open_pyramid(tmp_path)
    assert (labels.kind, labels.legend.names) == ("labels", {7: "KC", 2**64 - 1: "PN"})
    with pytest.raises(omr.SourceError, match="holds segment properties"):
        omr.open_pyramid(tmp_path / "names")


@pytest.mark.parametrize("listing", ["html", "s3"])
def test_a_folder_of_volumes_is_searched_without_entering_them(tmp_path, serve, listing):
    write(tmp_path / "b/study/em", noise(SHAPE))
    write(tmp_path / "b/study/cells", segments(SHAPE), kind="segmentation")
    (tmp_path / "b/study/mesh").mkdir()
    (tmp_path / "b/study/mesh/info").write_text('{"@type": "neuroglancer_legacy_mesh"}')
    (tmp_path / "b/study/info").write_text("Notes on this study.")
    server = serve(tmp_path, listing=listing)
    container = omr.open_container(f"{server.url}/b/study")
    assert [(entry.path, entry.kind) for entry in container.find()] == [("cells", "labels"), ("em", "image")]
    assert not container.findings
    assert container.image_for(container.open("cells")).name == "em"
    assert not [request for request in server.log if "4_5_40" in request.path + request.query]


@pytest.mark.parametrize("absent", [404, 403])
@pytest.mark.parametrize("form", ["{}", "{}/info", "precomputed://{}", "{}/|neuroglancer-precomputed:"])
def test_addresses_on_a_server_that_cannot_list(tmp_path, serve, form, absent):
    data = write(tmp_path / "b/v", noise(SHAPE))
    server = serve(tmp_path, listing=None, absent=absent)
    np.testing.assert_array_equal(voxels(form.format(f"{server.url}/b/v")), data)


def test_zarr_and_n5_are_not_asked_for_info(folder, cell, serve):
    server, other = serve(folder), serve(cell.parent)
    for source in (f"{server.url}/a.zarr", f"{server.url}/b.zarr", f"{server.url}/c.n5", f"{other.url}/{cell.name}"):
        omr.prepare(source).container.find()
    assert not [request for request in server.log + other.log if request.path.endswith("/info")]


def test_paths_cannot_leave_the_volume(tmp_path):
    write(tmp_path / "v", segments(SHAPE), kind="segmentation")
    scales = change_info(tmp_path / "v", mesh="../m", segment_properties="../../p")["scales"]
    assert [item.code for item in omr.open_pyramid(tmp_path / "v").findings] == ["path-leaves"] * 2
    change_info(tmp_path / "v", scales=[scales[0] | {"key": "../other"}])
    with pytest.raises(omr.MetadataError, match="no folder inside"):
        omr.open_pyramid(tmp_path / "v")


@pytest.mark.parametrize("layout", SHARDINGS)
def test_jobs_edits_and_pickles(tmp_path, python, layout):
    source = tmp_path / "cells"
    data = write(source, segments(SHAPE), "compressed_segmentation", kind="segmentation", sharding=SHARDINGS[layout])
    labels = omr.open_pyramid(source)
    np.testing.assert_array_equal(zarr.open_array(omr.save(labels, tmp_path / "out.zarr").path / "s0")[:], data)
    with pytest.raises(omr.TargetError):
        omr.save(labels, source / "inside.zarr")
    ids = np.unique(data).tolist()
    assert sorted(row["id"] for row in omr.measure(labels).rows()) == ids
    with omr.edit(labels, tmp_path / "cells.edits") as edits:
        edits.merge(ids[:2])
    np.testing.assert_array_equal(voxels(tmp_path / "cells.edits"), np.where(data == ids[1], data.min(), data))
    (tmp_path / "pickle").write_bytes(pickle.dumps(labels.levels[0].data))
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).max().compute())"
    assert python(code, tmp_path / "pickle").stdout.strip() == str(ids[-1])


def is_chunk(request):
    return "4_5_40/" in request.path and "absent-" not in request.path


@pytest.fixture(params=["http-files", "s3-identity", "http-murmur"])
def remote(request, tmp_path_factory, serve, monkeypatch):
    protocol, layout = request.param.split("-")
    root = tmp_path_factory.mktemp("remote")
    server = serve(root, listing="s3")
    server.path, server.layout = root / "bucket/em", SHARDINGS[layout]
    server.data = write(server.path, stores.SPARSE, chunk=(32, 32, 16), sharding=server.layout)
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    server.source = f"{'s3:/' if protocol == 's3' else server.url}/bucket/em"
    return server


def test_a_fifth_of_replies_fail_and_the_pixels_are_right(remote, tmp_path):
    dice = random.Random(1)
    remote.fault = lambda request: dice.choice([503, 429, "cut"]) if dice.random() < 0.2 else None
    np.testing.assert_array_equal(by_save(omr.open_pyramid(remote.source), tmp_path), remote.data)


@pytest.mark.parametrize(
    "quirk", [{"ranges": False}, {"length": False}, {"gzip": True}, {"etag": False}, {"absent": 403}], ids=str
)
def test_quirky_servers_give_the_right_pixels(remote, tmp_path, quirk):
    vars(remote).update(quirk)
    for read in WAYS:
        np.testing.assert_array_equal(read(omr.open_pyramid(remote.source), tmp_path), remote.data)


@pytest.mark.parametrize(
    "fault",
    [
        500,
        "stall",
        204,
        401,
        403,
        404,
        (200, {}, b"<!DOCTYPE html><p>Log in"),
        (200, {}, b""),
        (200, {}, b"\x1f\x8b\x08"),
    ],
    ids=lambda fault: str(fault)[:30],
)
def test_a_lasting_fault_is_an_error_and_is_not_cached(remote, impatient, tmp_path, fault):
    image = omr.open_pyramid(remote.source)
    remote.fault = lambda request: fault if is_chunk(request) or fault in (403, 404) else None
    with pytest.raises(omr.ReadError, match="bucket/em"):
        by_load(image, tmp_path)
    remote.fault = lambda request: None
    np.testing.assert_array_equal(by_planes(image, tmp_path), remote.data)


def test_a_second_opening_reads_from_the_disk_cache(remote):
    voxels(remote.source)
    remote.log.clear()
    np.testing.assert_array_equal(voxels(remote.source), remote.data)
    assert sum(request.sent for request in remote.log if is_chunk(request)) == 0


def test_a_volume_that_is_replaced_gives_no_mixture(remote, tmp_path):
    image = omr.open_pyramid(remote.source)
    np.asarray(image.levels[0].data[:16, :32, :32])
    shutil.rmtree(remote.path)
    new = write(remote.path, noise(remote.data.shape, remote.data.dtype), chunk=(32, 32, 16), sharding=remote.layout)
    with pytest.raises(omr.ReadError, match="changed"):
        by_save(image, tmp_path)
    np.testing.assert_array_equal(voxels(remote.source), new)


@pytest.mark.parametrize("etag", [True, False])
def test_a_shard_that_is_replaced_after_its_index_was_read_is_read_anew(tmp_path, serve, etag):
    layout = sharding(data="gzip", minishard=1, shard=0)
    write(tmp_path / "v", np.ones(SHAPE, "uint8"), sharding=layout)
    data = omr.open_pyramid(f"{serve(tmp_path, etag=etag).url}/v").levels[0].data
    assert int(data[0, 0, 0]) == 1
    shutil.rmtree(tmp_path / "v")
    new = write(tmp_path / "v", noise(SHAPE), sharding=layout)
    np.testing.assert_array_equal(data[4:], new[4:])


@pytest.mark.parametrize("layout", SHARDINGS)
@pytest.mark.parametrize("encoding", ["raw", "jpeg", "png", "compressed_segmentation"])
def test_a_file_that_is_cut_short_is_an_error(tmp_path, layout, encoding):
    data = segments(SHAPE) if encoding == "compressed_segmentation" else noise(SHAPE)
    write(tmp_path, data, encoding, sharding=SHARDINGS[layout], png_level=1 if encoding == "png" else None)
    file = min(tmp_path.glob("*/*"))
    file.write_bytes(file.read_bytes()[:-24])
    with pytest.raises(omr.CorruptDataError, match=file.name):
        voxels(tmp_path)


def test_published_info_files(samples, tmp_path):
    shutil.copy(next(samples.glob("metadata-only/precomputed/malecns*")), tmp_path / "info")
    image = omr.open_pyramid(tmp_path)
    assert (image.grid.shape, len(image.levels)) == ((134576, 78317, 94088), 11)
