"""Unusual but valid chunks are read, and none expands past its size."""

import io
import struct
import sys

import imagecodecs
import numcodecs
import numpy as np
import pytest
import stores
import tensorstore as ts
from PIL import Image

import napari_ome_regions as omr
from napari_ome_regions.formats import codecs

PLANE = stores.noise((64, 64))
SKIPPABLE = struct.pack("<II", 0x184D2A53, 3) + b"abc"


def one_chunk(path, stored, codec, like=PLANE):
    document = stores.array_document(like.shape, like.dtype.str, like.shape)
    stores.write_json(path / ".zarray", document | {"compressor": {"id": codec}})
    (path / ".".join("0" * like.ndim)).write_bytes(stored)
    return path


def pixels(path):
    return np.asarray(omr.open_pyramid(path).levels[0].data)


@pytest.mark.parametrize("between", [b"", SKIPPABLE])
def test_zstd_in_several_frames(tmp_path, between):
    frames = [between + numcodecs.Zstd(checksum=True).encode(part) for part in np.split(PLANE, [1, 40])]
    np.testing.assert_array_equal(pixels(one_chunk(tmp_path, b"".join(frames) + between, "zstd")), PLANE)
    for wrong, cause in ((frames[:2], "instead of 4096"), (frames * 2, "larger than"), ([*frames, b"x"], "damaged")):
        with pytest.raises(omr.CorruptDataError, match=cause):
            pixels(one_chunk(tmp_path, b"".join(wrong), "zstd"))


@pytest.mark.parametrize("level", [1, 19])
@pytest.mark.parametrize("frames", [1, 3])
def test_every_start_of_a_zstd_stream_gives_what_streaming_it_would(level, frames):
    dice = np.random.default_rng(0)
    parts = [dice.integers(0, top, 150_000, "u1") for top in (9, 1, 1, 256, 256, 40)]  # all three kinds of block
    whole = np.concatenate(parts)
    stored = b"".join(numcodecs.Zstd(level, checksum=True).encode(part) for part in np.split(whole, frames))
    codec = codecs.Codec("zstd")
    for stop in (*range(1, 20), *range(20, len(stored), 4999), len(stored) - 2):
        start = bytes(codec.decode_start(stored[:stop], whole.size))
        assert start == whole.tobytes()[: len(start)]
        assert len(start) == len(codec._inflate(stored[:stop], whole.size, is_whole=False))
    with pytest.raises(ValueError, match="zstd cannot decode"):
        codec.decode_start(stored[:-9000], 200_000)


@pytest.mark.parametrize("sizes", [(3, 2), (4, 1), (0, 4)])
def test_an_n5_block_shorter_than_its_place_is_read_as_tensorstore_does(tmp_path, sizes):
    metadata = {"blockSize": [4, 4], "compression": {"type": "raw"}}
    spec = {"driver": "n5", "kvstore": {"driver": "file", "path": str(tmp_path)}, "metadata": metadata}
    array = ts.open(spec, create=True, dtype="uint8", shape=(7, 8)).result()
    array.write(PLANE[:7, :8]).result()
    (tmp_path / "0/1").write_bytes(struct.pack(">HH2I", 0, 2, *sizes) + bytes(range(1, 1 + sizes[0] * sizes[1])))
    np.testing.assert_array_equal(pixels(tmp_path), array.read().result().T)
    (tmp_path / "0/1").write_bytes(struct.pack(">HH2I", 0, 2, 5, 1) + bytes(5))
    with pytest.raises(omr.CorruptDataError, match="its header says"):
        pixels(tmp_path)


def progressive_jpeg(picture):
    Image.fromarray(picture).save(file := io.BytesIO(), "JPEG", progressive=True, comment=b"\xff\xc0" + b"\xff" * 9)
    return file.getvalue()


PICTURES = {
    **{name: getattr(imagecodecs, f"{name}_encode") for name in ("jpeg", "jpeg2k", "jpegls", "jpegxr", "png")},
    "jpeg progressive": progressive_jpeg,
    "jpeg2k bare": lambda picture: imagecodecs.jpeg2k_encode(picture, codecformat="j2k"),
    "jpegxl": lambda picture: imagecodecs.jpegxl_encode(picture, effort=1),
    "lzw": lambda picture: imagecodecs.lzw_encode(picture.tobytes()),
    "webp": lambda picture: imagecodecs.webp_encode(np.dstack([picture] * 3), method=0),
}


@pytest.mark.parametrize("kind", PICTURES)
def test_pictures_are_read_and_those_ten_times_as_wide_are_refused(tmp_path, kind):
    name, stored = kind.split()[0], PICTURES[kind](PLANE)
    expected = getattr(imagecodecs, f"{name}_decode")(stored)
    expected = PLANE if name == "lzw" else expected
    np.testing.assert_array_equal(pixels(one_chunk(tmp_path, stored, f"imagecodecs_{name}", expected)), expected)
    with pytest.raises(omr.CorruptDataError, match="larger than a chunk"):
        pixels(one_chunk(tmp_path, PICTURES[kind](np.zeros((640, 640), "uint8")), f"imagecodecs_{name}", expected))


PEAK = """
import re, sys, numpy, napari_ome_regions as omr
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
numpy.asarray(omr.open_pyramid(sys.argv[1]).levels[0].data)
before = peak()
for path in sys.argv[2:]:
    try:
        numpy.asarray(omr.open_pyramid(path).levels[0].data)
    except omr.CorruptDataError as error:
        print(error)
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_large_picture_is_refused_before_it_takes_memory(tmp_path, python):
    large = np.zeros((5120, 5120), "uint8")
    kinds = ("png", "jpeg progressive", "jpeg2k", "lzw")
    paths = [one_chunk(tmp_path / kind, PICTURES[kind](large), f"imagecodecs_{kind.split()[0]}") for kind in kinds]
    fine = one_chunk(tmp_path / "fine", PICTURES["png"](PLANE), "imagecodecs_png")
    *errors, growth = python(PEAK, fine, *paths).stdout.splitlines()
    assert ["larger than a chunk" in error for error in errors] == [True] * len(kinds)
    assert int(growth) < large.nbytes / 2


@pytest.mark.parametrize("name", ["zfpy", "pcodec"])
def test_codecs_of_numbers_are_bounded_too(tmp_path, name):
    pytest.importorskip(name)
    codec, values = numcodecs.get_codec({"id": name}), PLANE.astype("<f4")
    np.testing.assert_array_equal(pixels(one_chunk(tmp_path, codec.encode(values), name, values)), values)
    with pytest.raises(omr.CorruptDataError, match="larger than a chunk"):
        pixels(one_chunk(tmp_path, codec.encode(np.zeros((640, 640), "<f4")), name, values))
