"""Following an object through blocks, against scipy's components of the whole."""

import numpy as np
import pytest
import stores
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import napari_ome_regions as omr
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.voxels import ArrayVoxels
from napari_ome_regions.objects import following
from napari_ome_regions.objects.following import Follower
from napari_ome_regions.objects.runs import pooled, runs_by_value


class Chunked(ArrayVoxels):
    def __init__(self, array, chunk):
        super().__init__(array)
        self.chunk = chunk

    def cells(self, axis, pick):
        return np.asarray(pick) // self.chunk[axis]


def painted(runs, shape):
    """How many runs cover each voxel."""
    out = np.zeros(shape, int)
    for z, y, start, stop in runs:
        out[z, y, start:stop] += 1
    return out


def finished(follower):
    while not follower.is_done:
        follower.advance()
    return follower.runs()


@settings(max_examples=60)
@given(st.integers(0, 999), st.tuples(*[st.integers(1, 6)] * 3), st.sampled_from([0.08, 0.15, 0.5, 0.98]))
def test_it_finds_just_the_component_of_the_start_for_any_blocks(seed, chunk, share):
    random = np.random.default_rng(seed)
    ids = np.where(random.random((7, 9, 11)) < share, 5, random.choice([0, 6], (7, 9, 11)))
    ids[start := tuple(random.integers(0, ids.shape))] = 5
    components = ndimage.label(ids == 5, np.ones((3, 3, 3)))[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(following, "_SHORTEST_SIDE", 1)
        follower = Follower(Chunked(ids, chunk), 5, start, ReadOptions())
    if seed % 2:  # a hint that is wrong changes nothing
        follower.expect(np.array([[6, 8, 0, 11], [0, 0, 3, 4]]))
    np.testing.assert_array_equal(painted(finished(follower), ids.shape), components == components[start])


def test_only_the_chunks_on_the_way_are_fetched_and_each_once(tmp_path, serve):
    ids = np.zeros((96, 96, 320), "u8")
    ids[40, 40, 5:150] = ids[70:80, 70:80, 200:300] = 2**63 + 1
    ids[40:43, 41:50] = 2**63
    stores.write_image(tmp_path / "a.zarr", ids)
    server = serve(tmp_path)
    voxels = omr.open_pyramid(f"{server.url}/a.zarr").levels[0].voxels
    before = len(server.chunks)
    runs = finished(Follower(voxels, 2**63 + 1, (40, 40, 70), ReadOptions()))
    assert painted(runs, ids.shape).sum() == 145
    assert sorted(request.path[-5:] for request in server.chunks[before:]) == [f"1/1/{x}" for x in range(5)]


@settings(max_examples=40)
@given(st.integers(0, 999), st.tuples(*[st.integers(1, 4)] * 3))
def test_pooling_keeps_every_voxel_that_the_object_reaches_into(seed, factors):
    mask = np.random.default_rng(seed).random((12, 12, 24)) < 0.04
    shape = np.array(mask.shape) // factors
    expected = mask.reshape(np.ravel([shape, factors], "F")).any(axis=(1, 3, 5))
    runs = runs_by_value(mask.view("u1"), [range(n) for n in mask.shape])[1]
    np.testing.assert_array_equal(painted(pooled(runs, factors), shape), expected)
