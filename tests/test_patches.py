"""Small boxes through `level.data`, as training code reads them."""

import copy
import operator
import pickle

import dask.array as da
import numpy as np
import pytest
import stores

import napari_ome_regions as omr
from napari_ome_regions.storage.chunks import decoded

DATA = stores.noise((64, 128, 128))
PATCH = np.s_[16:48, 48:80, 80:112]
STEPS = {
    "plain": lambda data: data,
    "astype": lambda data: data.astype("float32"),
    "scaled": lambda data: (data.astype("float32") - 127.5) / 255,
    "reflected": lambda data: 1 - np.float32(2) * data,
    "mask": lambda data: ~(data > 60),
    "equal": lambda data: data == 7,
    "wrapping": lambda data: -(data * 3) >> 1,
    "ufunc": lambda data: np.sqrt(np.maximum(50, data)),
    "clip": lambda data: data.clip(20, 70),
}


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    return stores.write_image(tmp_path_factory.mktemp("patches") / "a.zarr", DATA)


@pytest.fixture
def remote(volume, serve):
    server = serve(volume.parent)
    return server, omr.open_pyramid(f"{server.url}/a.zarr")


@pytest.mark.parametrize(
    "carry", [copy.deepcopy, lambda data: pickle.loads(pickle.dumps(data))], ids=["copy", "pickle"]
)
@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_a_patch_fetches_only_its_own_chunks(remote, step, carry):
    server, image = remote
    data = carry(step(image.levels[0].data))
    assert isinstance(data, da.Array)
    np.testing.assert_array_equal(np.asarray(data[PATCH]), step(DATA)[PATCH], strict=True)
    assert len(server.chunks) == 8
    assert data.dtype == step(DATA).dtype
    assert data.max().compute() == step(DATA).max()


def test_other_steps_are_ordinary_dask(remote):
    data = remote[1].levels[0].data
    for step in (operator.add, np.multiply, lambda a, b: a - b[0], lambda a, _: a * np.arange(128), np.divmod):
        np.testing.assert_array_equal(np.asarray(step(data, data)), np.asarray(step(DATA, DATA)))
    doubled = data * 2
    doubled[0] = 1
    assert (np.asarray((doubled + 1)[:2, 0, 0]).tolist(), int(data[0, 0, 0])) == (
        [2, 2 * DATA[1, 0, 0] + 1],
        DATA[0, 0, 0],
    )


def test_a_pickled_level_keeps_what_was_assigned_and_no_more(remote):
    level = remote[1].levels[0]
    assert level.data.shape == DATA.shape
    assert not pickle.loads(pickle.dumps(level)).is_changed
    level.data[0] = 0
    again = pickle.loads(pickle.dumps(level))
    assert again.is_changed
    assert np.asarray(again.data[:2, 0, 0]).tolist() == [0, DATA[1, 0, 0]]


def test_repeated_patches_come_from_the_cache(remote):
    server, image = remote
    for z, y, x in np.random.default_rng(0).integers(0, 33, (40, 3)):
        box = np.s_[z : z + 32, y : y + 32, x : x + 32]
        np.testing.assert_array_equal(image.levels[0].data[box], DATA[box])
    assert len(server.chunks) == 8


def test_patches_fill_only_an_eighth_of_the_default_cache(remote, monkeypatch):
    omr.set_cache_bytes(0)
    omr.set_cache_bytes(64 * 32**3)
    monkeypatch.setattr(decoded, "_DEFAULT_BYTES", 64 * 32**3)
    for z, y, x in np.ndindex(2, 4, 4):
        np.asarray(remote[1].levels[0].data[32 * z :, 32 * y :, 32 * x :][:9, :9, :9])
    assert 6 * 32**3 < decoded.cache.size <= 8 * 32**3


PLANNED = """
import copy, pickle, sys, dask.array as da, numpy as np, zarr, napari_ome_regions as omr
assert da.array_expr_enabled()
expected = zarr.open_array(sys.argv[1] + "/s0")[:]
level = omr.open_pyramid(sys.argv[1]).levels[0]
for data in (level.data, pickle.loads(pickle.dumps(level.data)), copy.deepcopy(level.data)):
    assert isinstance(data, da.Array)
    np.testing.assert_array_equal(np.asarray(data), expected)
    np.testing.assert_array_equal(np.asarray(data.astype("int16")[3, ::-2]), expected[3, ::-2])
    for step in (
        lambda a: a, lambda a: a[3, 5:60:2], lambda a: a.sum(), lambda a: a[2:9].max(axis=0),
        lambda a: (a.astype("float32") / 2)[5], lambda a: a + a, lambda a: a[..., None], lambda a: np.sqrt(a)[1],
    ):
        np.testing.assert_array_equal(step(data).compute(), step(expected))
assert not pickle.loads(pickle.dumps(level)).is_changed
print("right")
"""


def test_data_works_with_dask_query_planning(volume, python):
    result = python(PLANNED, volume, DASK_ARRAY__QUERY_PLANNING="True")
    assert result.stdout == "right\n", result.stderr
