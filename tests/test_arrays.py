"""Pixels, against zarr-python and tensorstore."""

import json
import struct
import zipfile

import imagecodecs
import numcodecs
import numpy as np
import pytest
import stores
import tensorstore as ts
import zarr
from PIL import Image

import napari_ome_regions as omr

DATA = stores.noise((19, 23, 37), "uint16") * 300
DATA[:8, :8, :8] = 0


def pixels(source):
    return np.asarray(omr.open_pyramid(source).levels[0].data)


@pytest.mark.parametrize(
    "options",
    [
        {"compressors": None},
        {"compressors": numcodecs.Blosc("lz4", shuffle=2), "order": "F"},
        {"compressors": numcodecs.Zstd(checksum=True)},
        {"compressors": numcodecs.LZ4()},
        {"compressors": numcodecs.BZ2()},
        {"compressors": numcodecs.LZMA()},
        {"compressors": numcodecs.Zlib(), "filters": [numcodecs.Delta("<u2")]},
        {"compressors": numcodecs.Zstd(), "filters": [numcodecs.AsType("<u4", "<u2"), numcodecs.Shuffle(4)]},
    ],
    ids=str,
)
def test_zarr_v2_codecs(tmp_path, options):
    zarr.create_array(tmp_path / "a.zarr", data=DATA, chunks=(8, 8, 8), zarr_format=2, **options)
    np.testing.assert_array_equal(pixels(tmp_path / "a.zarr"), DATA)


def test_chunks_that_are_pictures(tmp_path):
    stores.write_json(
        tmp_path / ".zarray", stores.array_document((23, 37), "<u2") | {"compressor": {"id": "imagecodecs_png"}}
    )
    (tmp_path / "0.0").write_bytes(imagecodecs.png_encode(DATA[9]))
    np.testing.assert_array_equal(pixels(tmp_path), DATA[9])


TURN = {"name": "transpose", "configuration": {"order": [2, 0, 1]}}
LITTLE = {"name": "bytes", "configuration": {"endian": "little"}}


def shard(codecs, **more):
    return {"name": "sharding_indexed", "configuration": {"chunk_shape": [4, 2, 4], "codecs": codecs, **more}}


@pytest.mark.parametrize(
    "codecs",
    [
        [TURN, {"name": "bytes", "configuration": {"endian": "big"}}, {"name": "gzip"}, {"name": "crc32c"}],
        [TURN, TURN, LITTLE, {"name": "crc32c"}, {"name": "zstd"}],
        [shard([TURN, LITTLE, {"name": "blosc"}], index_location="start")],
        [shard([LITTLE], index_codecs=[LITTLE])],
        [TURN, shard([TURN, LITTLE])],
    ],
)
def test_zarr_v3_codecs_as_tensorstore_writes_them(tmp_path, codecs):
    metadata = {"codecs": codecs, "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [8, 12, 16]}}}
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(tmp_path / "a.zarr")}, "metadata": metadata}
    ts.open(spec, create=True, dtype="uint16", shape=DATA.shape).result().write(DATA).result()
    np.testing.assert_array_equal(pixels(tmp_path / "a.zarr"), DATA)


@pytest.mark.parametrize(
    ("dtype", "fill"), [("bool", True), (">i2", -3), ("uint64", 2**64 - 1), ("float32", np.nan), ("float16", 0.5)]
)
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_types_and_fill_values(tmp_path, dtype, fill, zarr_format):
    array = zarr.create_array(
        tmp_path / "a", shape=(6, 9), chunks=(4, 4), dtype=dtype, fill_value=fill, zarr_format=zarr_format
    )
    array[:4, 4:] = (np.arange(20).reshape(4, 5) % 7).astype(dtype)
    np.testing.assert_array_equal(pixels(tmp_path / "a"), array[:])


def write_n5(path, compression, data=DATA, **attributes):
    metadata = {"blockSize": [16, 8, 8], "compression": compression, **attributes}
    spec = {"driver": "n5", "kvstore": {"driver": "file", "path": str(path)}, "metadata": metadata}
    ts.open(spec, create=True, dtype=data.dtype.name, shape=data.shape[::-1]).result().write(data.T).result()
    return path


@pytest.mark.parametrize(
    "compression",
    [
        *({"type": name} for name in ("raw", "gzip", "bzip2", "xz", "zstd")),
        {"type": "gzip", "useZlib": True},
        {"type": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1},
    ],
    ids=str,
)
def test_n5_codecs(tmp_path, compression):
    np.testing.assert_array_equal(pixels(write_n5(tmp_path / "a.n5", compression)), DATA)


def test_n5_short_edge_blocks_and_block_modes(tmp_path):
    path = write_n5(tmp_path / "a.n5", {"type": "raw"})
    corner = DATA[16:, 16:, 32:]
    (path / "2/2/2").write_bytes(struct.pack(">HH3I", 0, 3, *corner.shape[::-1]) + corner.astype(">u2").tobytes())
    np.testing.assert_array_equal(pixels(path), DATA)
    (path / "2/2/2").write_bytes(struct.pack(">HH4I", 1, 3, 5, 7, 3, 0))
    with pytest.raises(omr.CorruptDataError, match="varlength"):
        pixels(path)
    stores.edit_json(path / "attributes.json", lambda document: document.update(compression={"type": "jpeg"}))
    with pytest.raises(omr.MetadataError, match='codec "jpeg"'):
        pixels(path)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize(("name", "inner"), [("a.ozx", ""), ("A.ZARR.ZIP", "a.zarr/")])
def test_zipped_stores_local_and_remote(tmp_path, serve, method, name, inner):
    store = stores.write_image(tmp_path / "plain/a.zarr", DATA, version="0.5", chunks=8, shards=16)
    with zipfile.ZipFile(tmp_path / name, "w", method) as archive:
        for path, data in stores.listing_of(store).items():
            archive.writestr(inner + path.relative_to(store).as_posix(), data)
        archive.writestr("__MACOSX/junk/zarr.json", "not JSON")
        for n in range(3000):  # a directory that is longer than the first read
            archive.writestr(f"{inner}s0/unused-file-with-a-long-name-{n}", "")
    for source in (tmp_path / name, f"{serve(tmp_path).url}/{name}", f"{serve(tmp_path, ranges=False).url}/{name}"):
        np.testing.assert_array_equal(pixels(source), DATA)


def test_a_broken_archive_is_named(tmp_path):
    (tmp_path / "a.zarr.zip").write_bytes(b"PK" * 100)
    with pytest.raises(omr.MetadataError, match="not a whole zip"):
        pixels(tmp_path / "a.zarr.zip")


@pytest.mark.filterwarnings("ignore::napari_ome_regions.NothingStoredWarning")
def test_every_sample_array_equals_tensorstore(samples):
    drivers = {"zarr.json": "zarr3", ".zarray": "zarr", "attributes.json": "n5"}
    checked = 0
    for name, driver in drivers.items():
        for document in (samples / "stores").rglob(name):
            if "invalid" in document.parts or not {"shape", "dimensions"} & json.loads(document.read_bytes()).keys():
                continue
            if driver == "n5":
                expected = (
                    ts.open({"driver": driver, "kvstore": f"file://{document.parent}/"}).result().read().result().T
                )
            else:
                expected = zarr.open_array(document.parent, mode="r")[:]
            np.testing.assert_array_equal(pixels(document.parent), expected, err_msg=str(document))
            checked += 1
    assert checked > 50


def test_sample_archives_equal_zarr(samples, tmp_path):
    archives = list((samples / "stores").rglob("*.zip"))
    assert archives
    for path in archives:
        zipfile.ZipFile(path).extractall(tmp_path / path.name[:-4])
        for level in omr.open_pyramid(path).levels:
            np.testing.assert_array_equal(level.data, zarr.open_array(tmp_path / path.name[:-4] / level.name)[:])


def test_other_implementations_equal_the_reference_image(samples):
    container = omr.open_container(samples / "stores/zarr_implementations")
    entries = container.find()
    assert len(entries) == 6
    for entry in entries:
        expected = np.asarray(Image.open(samples / "stores/zarr_implementations/reference_image.png"))
        np.testing.assert_array_equal(container.open(entry.path).levels[0].data, expected)
