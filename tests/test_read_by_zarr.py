"""Arrays that only zarr decodes. They are written by tensorstore or zarr, and keep the fault contract."""

import contextlib
import pickle
import shutil
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import stores
import tensorstore as ts
import zarr
from hypothesis import given
from test_untrusted import fuzz, mutated
from zarr.abc.codec import BytesBytesCodec
from zarr.core.chunk_key_encodings import ChunkKeyEncoding

import napari_ome_regions as omr
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.storage.chunks.fetcher import Urgency

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

FILL = 7
DATA = stores.noise((19, 23, 37), "uint16") * 300
DATA[:16, :16, :20] = FILL
LITTLE = {"name": "bytes", "configuration": {"endian": "little"}}
BIG = {"name": "bytes", "configuration": {"endian": "big"}}
TURN = {"name": "transpose", "configuration": {"order": [2, 0, 1]}}
GZIP = {"name": "gzip", "configuration": {"level": 1}}
DELTA = {"name": "numcodecs.delta", "configuration": {"dtype": "<u2"}}
THEIRS = {"name": "example.backwards"}


def shard(size, codecs, index=({"name": "crc32c"},), **more):
    settings = {"chunk_shape": size if isinstance(size, list) else [size] * 3, "codecs": codecs}
    return {"name": "sharding_indexed", "configuration": {**settings, "index_codecs": [LITTLE, *index], **more}}


@dataclass(frozen=True)
class Backwards(BytesBytesCodec):
    is_fixed_size = True

    @classmethod
    def from_dict(cls, data):
        return cls()

    def to_dict(self):
        return THEIRS

    def compute_encoded_size(self, size, spec):
        return size

    async def _decode_single(self, data, spec):
        return spec.prototype.buffer.from_bytes(data.to_bytes()[::-1])

    _encode_single = _decode_single


class Squeezed(numcodecs.abc.Codec):
    codec_id = "example.squeezed"

    def encode(self, data):
        return zlib.compress(numcodecs.compat.ensure_bytes(data))

    def decode(self, data, out=None):
        return zlib.decompress(data)


@dataclass(frozen=True)
class Suffixed(ChunkKeyEncoding):
    name = "example.suffixed"
    suffix: str = ".bin"

    def encode_chunk_key(self, index):
        return "-".join(map(str, index)) + self.suffix


class Innocent(numcodecs.Pickle):
    codec_id = "example.innocent"


zarr.registry.register_codec(THEIRS["name"], Backwards)
zarr.registry.register_chunk_key_encoding(Suffixed.name, Suffixed)
numcodecs.register_codec(Squeezed)
numcodecs.register_codec(Innocent)

NESTED = [shard(8, [shard(4, [LITTLE, GZIP])])]
CODECS = {
    "nested": NESTED,
    "nested, index first": [shard(8, [shard(4, [LITTLE], index_location="start")], index_location="start")],
    "compressed shard": [shard(8, [LITTLE]), GZIP],
    "theirs": [BIG, THEIRS],
    "theirs in a shard": [shard(8, [TURN, LITTLE, THEIRS])],
    "theirs on the index": [shard(8, [LITTLE], index=[THEIRS])],
    "another checksum on the index": [shard(8, [LITTLE], index=[{"name": "numcodecs.crc32", "configuration": {}}])],
}


def describe(path, codecs, **changes):
    document = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": DATA.shape,
        "data_type": "uint16",
        "fill_value": FILL,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [16] * 3}},
        "chunk_key_encoding": {"name": "default"},
        "codecs": codecs,
    }
    stores.write_json(path / "zarr.json", document | changes)
    return path


def write(path, codecs, **changes):
    zarr.open_array(describe(path, codecs, **changes), mode="r+")[:] = DATA
    return path


def pixels(source):
    return np.asarray(omr.open_pyramid(source).levels[0].data)


@pytest.mark.parametrize("name", CODECS)
def test_local_and_remote(tmp_path, serve, name):
    path = write(tmp_path / "a.zarr", CODECS[name])
    assert not (path / "c/0/0/0").exists()
    np.testing.assert_array_equal(pixels(path), DATA)
    np.testing.assert_array_equal(pixels(f"{serve(tmp_path).url}/a.zarr"), DATA)


@pytest.mark.parametrize("codecs", [NESTED, [TURN, shard([8, 4, 16], [TURN, shard(2, [BIG])])]])
def test_nested_shards_as_tensorstore_writes_them(tmp_path, codecs):
    data = np.where(DATA == FILL, np.nan, DATA).astype("f4")
    describe(tmp_path, codecs, data_type="float32", fill_value="NaN")
    ts.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": str(tmp_path)}}).result().write(data).result()
    np.testing.assert_array_equal(pixels(tmp_path), data)


@pytest.mark.parametrize("options", [{}, {"order": "F", "dtype": ">u2", "filters": [numcodecs.Delta(">u2")]}])
def test_their_codec_in_zarr_v2(tmp_path, options):
    options = {"dtype": "<u2", "zarr_format": 2, "fill_value": FILL, "compressors": Squeezed(), **options}
    zarr.create_array(tmp_path, shape=DATA.shape, chunks=(8, 4, 16), **options)[:] = DATA
    np.testing.assert_array_equal(pixels(tmp_path), DATA)


@pytest.mark.parametrize("stored", ["u2", "i4"])
def test_a_filter_before_swapped_bytes(tmp_path, stored):
    delta = {"name": "numcodecs.delta", "configuration": {"dtype": "<u2", "astype": f"<{stored}"}}
    block = np.sort(DATA[3:, 7:, 21:].ravel())
    describe(tmp_path, [delta, BIG], shape=[16] * 3)
    (tmp_path / "c/0/0").mkdir(parents=True)
    (tmp_path / "c/0/0/0").write_bytes(np.diff(block, prepend=0).astype(f">{stored}").tobytes())
    np.testing.assert_array_equal(pixels(tmp_path).ravel(), block)


def test_a_filter_before_a_transpose(tmp_path):
    block = DATA[3:, 7:, 21:]
    describe(tmp_path, [DELTA, TURN, LITTLE], shape=[16] * 3)
    (tmp_path / "c/0/0").mkdir(parents=True)
    steps = np.diff(block.ravel(), prepend=0).astype("<u2").reshape(block.shape)
    (tmp_path / "c/0/0/0").write_bytes(steps.transpose(2, 0, 1).tobytes())
    np.testing.assert_array_equal(pixels(tmp_path), block)


def test_their_chunk_keys(tmp_path):
    write(tmp_path, [shard(8, [LITTLE])], chunk_key_encoding={"name": Suffixed.name})
    assert (tmp_path / "1-1-2.bin").exists()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(omr.open_pyramid(tmp_path).levels[0].data)), DATA)
    describe(tmp_path, [LITTLE], chunk_key_encoding={"name": Suffixed.name, "configuration": {"suffix": "/../../x"}})
    with pytest.raises(omr.MetadataError, match="leave the array"):
        pixels(tmp_path)


def test_only_the_wanted_part_of_a_shard_is_fetched_and_only_once(tmp_path, serve):
    write(tmp_path / "a.zarr", [shard(8, [LITTLE, THEIRS])])
    server = serve(tmp_path)
    voxels = omr.open_pyramid(f"{server.url}/a.zarr").levels[0].voxels
    for z in (3, 4):
        block = voxels.read([range(z, z + 1), range(8), range(24, 32)], ReadOptions(Urgency.VISIBLE))
        np.testing.assert_array_equal(block[0], DATA[z, :8, 24:32])
    assert [request.sent for request in server.chunks] == [8 * 16 + 4, 8**3 * 2]


@pytest.mark.parametrize("name", ["nested", "nested, index first", "compressed shard", "theirs", "theirs on the index"])
def test_a_chunk_that_is_cut_anywhere_is_damaged(tmp_path, name):
    file = write(tmp_path, CODECS[name]) / "c/0/0/1"
    whole = file.read_bytes()
    for length in (0, 8 * 16 + 4, len(whole) // 2, len(whole) - 128, len(whole) - 1):
        file.write_bytes(whole[:length])
        with pytest.raises(omr.CorruptDataError, match=r"c.0.0.1"):
            pixels(tmp_path)


def test_a_shard_cut_inside_its_wrapping_is_damaged(tmp_path):
    file = write(tmp_path, [shard(8, [LITTLE], index_location="start"), THEIRS]) / "c/0/0/1"
    file.write_bytes(file.read_bytes()[2 * 8**3 :])  # exactly its last chunk
    with pytest.raises(omr.CorruptDataError):
        pixels(tmp_path)


@pytest.mark.parametrize("name", ["nested", "compressed shard"])
def test_failures_never_become_fill(tmp_path, serve, impatient, name):
    path, server = write(tmp_path / "a.zarr", CODECS[name]), serve(tmp_path)
    local, remote = (omr.open_pyramid(source).levels[0].data for source in (path, f"{server.url}/a.zarr"))
    server.fault = lambda request: 500 if request.is_chunk else None
    with pytest.raises(omr.ReadError, match="500"):
        np.asarray(remote)
    shutil.rmtree(path)
    with pytest.raises(omr.ReadError, match="no longer there"):
        np.asarray(local)


def test_size_limits(tmp_path):
    def grid(size):
        return {"name": "regular", "configuration": {"chunk_shape": [size] * 3}}

    with pytest.raises(omr.TooLargeError, match="smaller chunks"):
        pixels(describe(tmp_path, CODECS["compressed shard"], chunk_grid=grid(2048)))
    with pytest.raises(omr.TooLargeError, match="more than 2097152 chunks"):
        pixels(describe(tmp_path, [shard(256, [shard(1, [LITTLE])])], chunk_grid=grid(512)))
    (write(tmp_path, CODECS["theirs"]) / "c/0/0/1").write_bytes(bytes(2**21))
    with pytest.raises(omr.TooLargeError, match="larger than"):
        pixels(tmp_path)


def test_another_process_reads_it_or_names_what_it_lacks(tmp_path, python):
    arrays = [omr.open_pyramid(write(tmp_path / name, CODECS[name])).levels[0].data for name in ("nested", "theirs")]
    (tmp_path / "arrays").write_bytes(pickle.dumps(arrays))
    code = "import pickle, sys\nfor a in pickle.load(open(sys.argv[1], 'rb')): print(a.sum().compute())"
    result = python(code, tmp_path / "arrays")
    assert result.stdout.split() == [str(DATA.sum())]
    assert "ReadError: zarr lacks a codec here" in result.stderr


@pytest.mark.parametrize("name", ["unheard-of", "numcodecs.unheard-of"])
def test_a_codec_that_nobody_has_is_named_on_opening(tmp_path, name):
    with pytest.raises(omr.MetadataError, match=r'codec "unheard-of".*zarr cannot read it either'):
        omr.open_pyramid(describe(tmp_path, [LITTLE, {"name": name, "configuration": {}}]))


@pytest.mark.parametrize(
    "step",
    [
        {"name": "numcodecs.pickle"},
        {"name": "https://example.org/codecs/Pickle"},
        {"name": "numcodecs.zlib", "configuration": {"id": "pickle"}},
        {"name": "example.chain", "configuration": {"steps": [[{"id": "dill"}]]}},
        {"name": "example.npy", "configuration": {"allow_pickle": True}},
        {"name": "numcodecs.example.innocent"},
        {"name": "numcodecs.zlib", "configuration": {"id": Innocent.codec_id}},
    ],
    ids=str,
)
def test_codecs_that_run_code_are_refused_at_any_depth(tmp_path, step):
    for codecs in (
        [LITTLE, THEIRS, step],
        [shard(8, [shard(4, [LITTLE, step])])],
        [shard(8, [LITTLE], [THEIRS, step])],
    ):
        with pytest.raises(omr.MetadataError, match="can run any code, and is refused"):
            omr.open_pyramid(describe(tmp_path, codecs))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"id": Innocent.codec_id}, "can run any code"),
        ({"id": "astype", "encode_dtype": "|u1", "decode_dtype": "|O"}, "not a number"),
    ],
)
def test_unsafe_filters_are_refused_in_zarr_v2(tmp_path, step, message):
    changes = {"filters": [step], "compressor": {"id": Squeezed.codec_id}}
    stores.write_json(tmp_path / ".zarray", stores.array_document((4, 4)) | changes)
    with pytest.raises(omr.MetadataError, match=message):
        omr.open_pyramid(tmp_path)


@pytest.mark.filterwarnings("ignore")
@fuzz
@given(mutated([{"codecs": codecs, "chunk_key_encoding": {"name": Suffixed.name}} for codecs in CODECS.values()]))
def test_mutated_codecs_give_our_own_error(changes):
    with tempfile.TemporaryDirectory() as folder:
        describe(Path(folder), changes.pop("codecs", None), **changes, shape=[16] * 3)
        for key in ("0-0-0.bin", "c/0/0/0"):
            stores.write_json(Path(folder, key), "not a chunk")
        with contextlib.suppress(omr.OmeRegionsError):
            assert pixels(folder).shape == (16, 16, 16)
