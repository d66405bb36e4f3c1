"""Properties of the precomputed parsers: tensorstore's voxels for sound input, and only our errors for any other."""

import contextlib
import copy
import gzip
import io
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from precomputed import noise, segments, sharding, write
from test_precomputed_meshes import draco_object
from test_untrusted import fuzz

import napari_ome_regions as omr
from napari_ome_regions.formats import jpeg
from napari_ome_regions.formats.fields import Fields
from napari_ome_regions.formats.precomputed import meshes
from napari_ome_regions.formats.precomputed.info import geometry_of, parse_info, parse_names, usable_scales
from napari_ome_regions.formats.precomputed.sharding import parse_sharding

SCALE = {
    "key": "a",
    "size": [16, 8, 4],
    "resolution": [4, 4, 40],
    "voxel_offset": [0, 0, 0],
    "chunk_sizes": [[16, 8, 4]],
    "encoding": "compressed_segmentation",
    "compressed_segmentation_block_size": [8, 4, 2],
}
INFO = {
    "type": "segmentation",
    "data_type": "uint64",
    "num_channels": 1,
    "scales": [SCALE | {"sharding": sharding()}],
    "inline": {"ids": ["1"], "properties": [{"type": "label", "values": ["a"]}]},
    "@type": "neuroglancer_multilod_draco",
    "vertex_quantization_bits": 16,
    "transform": np.eye(3, 4).ravel().tolist(),
}
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.sampled_from(["raw", "jpeg"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=6,
)


def triples(most):
    return st.tuples(*[st.integers(1, most)] * 3)


def damaged(draw, data):
    data = bytearray(data)
    for at, byte in draw(st.lists(st.tuples(st.integers(0, len(data) - 1), st.integers(0, 255)), max_size=4)):
        data[at] = byte
    return bytes(data[: draw(st.just(len(data)) | st.integers(0, len(data)))])


@settings(max_examples=60)
@given(
    triples(24),
    triples(20),
    triples(9),
    st.sampled_from([1, 2, 4, 16, 200, 5000]),
    st.sampled_from(["uint32", "uint64"]),
    st.none()
    | st.builds(sharding, st.booleans(), **dict.fromkeys(["preshift", "minishard", "shard"], st.integers(0, 5))),
)
def test_any_blocks_and_shards_give_the_ids_that_were_written(shape, chunk, block, count, dtype, layout):
    random = np.random.default_rng(count)
    data = random.choice(random.integers(1, np.iinfo(dtype).max, count, dtype), shape)
    options = {"chunk": np.add(chunk, 3).tolist(), "compressed_segmentation_block_size": block, "sharding": layout}
    with tempfile.TemporaryDirectory() as folder:
        write(folder, data, "compressed_segmentation", **options)
        np.testing.assert_array_equal(omr.open_pyramid(folder).levels[0].data, data)


@fuzz
@given(st.data())
def test_any_info_gives_bounded_scales_or_our_error(data):
    document = holder = copy.deepcopy(INFO)
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        key = "scales" if holder is document and data.draw(st.booleans()) else key
        if not isinstance(holder[key], dict | list) or not data.draw(st.integers(0, 3)):
            break
        holder = holder[key]
    holder[key] = data.draw(values)
    for parse in (parse_names, meshes.parse_mesh_info):
        with contextlib.suppress(omr.MetadataError):
            parse(document, Fields())
    with contextlib.suppress(omr.MetadataError, omr.TooLargeError):
        scales = usable_scales(parse_info(document, Fields()).scales, Fields())
        assert geometry_of(scales, Fields()).grids[0].shape[-3:] == scales[0].size
        assert scales[0].chunk_bytes < 2**31
        assert scales[0].key(tuple(count - 1 for count in scales[0].chunk_counts), "")


@pytest.fixture(scope="module", params=["compressed_segmentation", "jpeg", "png", "raw"])
def chunk(request, tmp_path_factory):
    folder, encoding = tmp_path_factory.mktemp("chunk"), request.param
    data = segments((4, 8, 16)) if encoding == "compressed_segmentation" else noise((4, 8, 16))
    write(folder, data, encoding, png_level=1 if encoding == "png" else None)
    info = INFO | {"data_type": data.dtype.name, "scales": [SCALE | {"encoding": encoding}]}
    stored = next(Path(folder).glob("*/*")).read_bytes()
    return parse_info(info, Fields()).scales[0], gzip.compress(stored) if encoding == "raw" else stored


@fuzz
@given(st.data())
def test_any_chunk_has_its_shape_or_is_refused(chunk, data):
    scale, stored = chunk
    with contextlib.suppress(ValueError):
        assert scale.decode(damaged(data.draw, stored), (0, 0, 0)).shape == (4, 8, 16)
    with contextlib.suppress(ValueError):
        start = scale.depth_axis == 0 and scale.decode_start(damaged(data.draw, stored)[:-3], len(stored), (0, 0, 0))
        assert start is None or start is False or start.shape[1:] == (8, 16)


def as_jpeg(picture, **options):
    Image.fromarray(picture).save(stream := io.BytesIO(), "JPEG", **options)
    return stream.getvalue(), np.asarray(Image.open(stream)).ravel()


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"restart_marker_blocks": 2}, {"subsampling": 2}])
def test_the_start_of_a_jpeg_gives_only_final_samples_wherever_it_is_cut(options):
    picture = np.random.default_rng(0).integers(0, 256, (75, 21), "uint8")
    picture[24:40] = 128
    stored, whole = as_jpeg(picture, **options)
    for stop in range(len(stored)):
        samples = jpeg.first_samples(stored[:stop], picture.size)
        assert samples is None or np.array_equal(samples, whole[: len(samples)])
    assert len(samples) == 72 * 21


def test_the_start_of_a_progressive_or_coloured_jpeg_is_of_no_use():
    for picture, is_progressive in ((noise((64, 64)), True), (noise((64, 64, 3)), False)):
        stored, _ = as_jpeg(picture, progressive=is_progressive)
        assert jpeg.first_samples(stored[:-100], picture.size) is None


@fuzz
@given(st.lists(st.integers(0, 2**64 - 1) | st.integers(0, 99), max_size=12))
def test_any_minishard_index_is_ordered_and_bounded_or_refused(numbers):
    with contextlib.suppress(ValueError):
        keys, starts, sizes = parse_sharding(sharding(), Fields()).decode_index(np.array(numbers, "<u8").tobytes())
        assert keys.tolist() == sorted(keys.tolist())
        assert max([0, *starts.tolist(), *sizes.tolist()]) < 2**62


MANIFEST, FRAGMENTS = draco_object()
LEGACY = np.array([3], "<u4").tobytes() + np.eye(3, dtype="<f4").tobytes() + np.arange(3, dtype="<u4").tobytes()


@fuzz
@given(st.data())
def test_any_mesh_has_its_vertices_or_is_refused(data):
    draco, coarsest = meshes.parse_mesh_info(INFO, Fields()), meshes.parse_manifest(MANIFEST)[-1]
    fragment = FRAGMENTS[coarsest.start :][: coarsest.sizes[0]]
    for decode in (
        lambda: meshes.decode_legacy(damaged(data.draw, LEGACY)),
        lambda: draco.decode(damaged(data.draw, fragment), coarsest, 0),
    ):
        with contextlib.suppress(ValueError):
            vertices, faces = decode()
            assert np.isfinite(vertices[faces]).all()
    with contextlib.suppress(ValueError):
        assert all(np.isfinite(item.corners).all() for item in meshes.parse_manifest(damaged(data.draw, MANIFEST)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"chunk_sizes": [[2**20] * 3]}, "smaller chunks"),
        ({"compressed_segmentation_block_size": [4096, 4096, 8]}, "far larger than a chunk"),
        ({"sharding": sharding(minishard=60)}, "minishard_bits"),
        ({"sharding": sharding(), "size": [2**24] * 3, "chunk_sizes": [[1, 1, 1]]}, "too few"),
    ],
)
def test_sizes_are_bounded(change, message):
    with pytest.raises(omr.OmeRegionsError, match=message):
        parse_info(INFO | {"scales": [SCALE | change]}, Fields())


def test_gzip_cannot_expand_past_a_chunk_or_an_index():
    bomb = gzip.compress(bytes(2**26), 1)
    with pytest.raises(ValueError, match="larger"):
        parse_info(INFO | {"scales": [SCALE]}, Fields()).scales[0].decode(bomb, (0, 0, 0))
    with pytest.raises(ValueError, match="larger"):
        parse_sharding(sharding(index="gzip"), Fields()).decode_index(bomb)
