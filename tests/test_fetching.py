"""What goes over the wire and into the cache. Counts and bytes, never times."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import stores

import napari_ome_regions as omr
from napari_ome_regions.storage.chunks import fetcher
from napari_ome_regions.storage.chunks.decoded import cache
from napari_ome_regions.storage.chunks.fetcher import Urgency, claim

DATA = stores.noise((64, 256, 256))
DATA[:, :32, :64] = 0


@pytest.fixture
def remote(tmp_path, serve):
    def make(**options):
        stores.write_image(tmp_path / "a.zarr", DATA, **options)
        server = serve(tmp_path)
        return server, omr.open_pyramid(f"{server.url}/a.zarr")

    return make


def test_a_plane_is_fetched_at_once_and_its_neighbours_cost_nothing(remote):
    server, image = remote()
    server.delay = 0.2
    for z in range(32):
        np.testing.assert_array_equal(image.levels[0].data[z], DATA[z])
    assert len(server.chunks) == 64  # the two absent ones are remembered too
    assert server.most_active > 32


def test_requests_in_flight_are_shared(remote):
    server, image = remote()
    server.delay = 0.2
    with ThreadPoolExecutor(8) as threads:
        planes = list(threads.map(lambda z: np.asarray(image.levels[0].data[z]), range(8)))
    np.testing.assert_array_equal(planes, DATA[:8])
    assert len(server.chunks) == 64


def test_a_shard_index_is_read_once_and_neighbouring_ranges_merge(remote):
    server, image = remote(version="0.5", shards=128)
    np.testing.assert_array_equal(image.levels[0].data[0, 100:140, 100:140], DATA[0, 100:140, 100:140])
    np.testing.assert_array_equal(image.levels[0].data, DATA)
    indexes = [request.path for request in server.chunks if request.headers["Range"].startswith("bytes=-")]
    assert len(indexes) == len(set(indexes)) == 4
    assert len(server.chunks) - 4 <= 126 / 3
    assert sum(request.sent for request in server.chunks) < 1.05 * sum(
        map(len, stores.listing_of(server.folder).values())
    )


def test_a_server_that_ignores_range_sends_each_shard_once(remote):
    server, image = remote(version="0.5", shards=128)
    server.ranges = False
    np.testing.assert_array_equal(image.levels[0].data, DATA)
    assert set(Counter(request.path for request in server.chunks).values()) == {1}


def test_the_cache_stays_within_its_limit(remote):
    _, image = remote()
    omr.set_cache_bytes(40 * 32**3)
    for y in range(0, 256, 32):
        np.testing.assert_array_equal(image.levels[0].data[:, y], DATA[:, y])
        assert 0 < cache.size <= 40 * 32**3


def test_uniform_and_small_ids_take_little_room_and_come_back_whole(tmp_path):
    ids = np.full((32, 32, 128), 2**60, "uint64")
    ids[..., 32:64], ids[..., 64:] = DATA[:32, 64:96, :32], 2**60 + 1
    ids[7, 7, 40], ids[9, 9, 70] = 70_000, 5  # both between the voxels that are sampled
    data = omr.open_pyramid(stores.write_image(tmp_path / "a.zarr", ids)).levels[0].data
    omr.set_cache_bytes(0)
    omr.set_cache_bytes(None)
    np.testing.assert_array_equal([np.asarray(plane) for plane in data], ids)
    assert 32**3 * (4 + 8) < cache.size < 32**3 * 13


def test_bulk_reads_use_the_cache_but_do_not_flush_it(remote):
    server, image = remote()
    omr.set_cache_bytes(0)
    omr.set_cache_bytes(40 * 32**3)
    np.asarray(image.levels[0].data[:, 100])
    size = cache.size
    np.testing.assert_array_equal(omr.load(omr.plan_crop(image))[0].levels[0].data, DATA)
    assert len(server.chunks) == 128
    assert image.levels[0].data.sum().compute() == DATA.sum()
    assert cache.size == size
    server.log.clear()
    np.asarray(image.levels[0].data[:, 101])
    assert not server.log


def test_visible_chunks_go_first_and_stale_ones_are_dropped(remote, monkeypatch):
    server, image = remote()
    chunks, gate = image.levels[0].voxels.source, threading.Event()
    monkeypatch.setattr(chunks.store, "slots", 3)
    arrived = threading.Event()
    server.fault = lambda request: arrived.set() or (gate.wait(10) and None)
    ahead = claim(chunks, [(1, 7, x) for x in range(8)], Urgency.AHEAD)
    assert arrived.wait(10)
    stale = claim(chunks, [(1, 6, x) for x in range(8)], Urgency.AHEAD)
    visible = claim(chunks, [(0, 5, x) for x in range(8)], Urgency.VISIBLE)
    stale.release()
    gate.set()
    assert visible.done.wait(10)
    assert ahead.done.wait(10)
    assert [request.path.split("/")[-2] for request in server.chunks] == ["7", *"5" * 8, *"7" * 7]


def test_nothing_is_left_pending(remote):
    _, image = remote()
    np.asarray(image.levels[0].data)
    assert not fetcher._fetcher()._pending
