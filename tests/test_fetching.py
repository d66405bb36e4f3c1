"""What goes over the wire and into the cache. Counts and bytes, never times."""

import asyncio
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import stores
import zarr

import napari_ome_regions as omr
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.storage.address import parse_address
from napari_ome_regions.storage.chunks import fetcher
from napari_ome_regions.storage.chunks.decoded import cache
from napari_ome_regions.storage.chunks.fetcher import Urgency, claim
from napari_ome_regions.storage.chunks.source import ChunkSource, ChunkStart
from napari_ome_regions.storage.loop import Shared, run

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
    assert 32**3 * (4 + 1) < cache.size < 32**3 * 6


@pytest.mark.parametrize(("dtype", "count"), [("uint64", 256), ("int64", 200), ("uint32", 9), ("uint64", 257)])
def test_a_chunk_with_few_wide_ids_takes_a_byte_a_voxel(tmp_path, dtype, count):
    limits = np.iinfo(dtype)
    few = np.array([limits.min, *range(limits.max - count + 2, limits.max + 1)], dtype)
    ids = np.resize(few, 32**3 // 8).repeat(8).reshape(32, 32, 32)
    image = omr.open_pyramid(stores.write_image(tmp_path / "a.zarr", ids), kind="labels")
    data, picks = image.levels[0].data, [np.array([1, 2, 9])] * 3
    omr.set_cache_bytes(0)
    omr.set_cache_bytes(None)
    for key in (np.s_[3], np.s_[4], np.s_[:, 7], np.s_[::-3, 2:9, 5], np.s_[...]):
        np.testing.assert_array_equal(np.asarray(data[key]), ids[key], strict=True)
    assert (cache.size < 1.1 * 32**3) == (count <= 256)
    np.testing.assert_array_equal(image.levels[0].voxels.read(picks, ReadOptions()), ids[np.ix_(*picks)])
    saved = omr.save(image, tmp_path / "out.zarr")
    np.testing.assert_array_equal(zarr.open_array(saved.path / "s0")[:], ids)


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


def test_a_side_view_waits_for_the_main_one_and_goes_before_looking_ahead(remote):
    server, image = remote()
    chunks, gate, arrived = image.levels[0].voxels.source, threading.Event(), threading.Event()
    server.fault = lambda request: arrived.set() or ("/0/5/" in request.path and gate.wait(10) and None) or None
    claims = [claim(chunks, [(0, 5, 0)], Urgency.VISIBLE)]
    assert arrived.wait(10)
    claims += [claim(chunks, [(1, 7, 0)], Urgency.AHEAD), claim(chunks, [(1, 6, 0), (1, 6, 1)], Urgency.BESIDE)]
    assert claim(chunks, [(1, 4, 0)], Urgency.PLANE).done.wait(10)
    gate.set()
    assert all(held.done.wait(10) for held in claims)
    assert [request.path.split("/")[-2] for request in server.chunks] == [*"54667"]


class Scripted(ChunkSource):
    """Eight planes a chunk. Each load waits until the test lets it succeed, stop early, or fail."""

    lane_slots, nbytes, batch, depth_axis = 5, 8, 2, 0

    def __init__(self, name):
        self.address, self.token = parse_address(f"http://127.0.0.1/{name}"), name
        self.gates, self.mistakes = [], []

    @property
    def lane(self):
        return self.token

    def wire_bytes(self, want):
        return 2**22

    async def load(self, indexes, emit, vacate):
        raise NotImplementedError

    async def load_wanted(self, wants, emit, vacate):
        for want in wants:
            self.gates.append(gate := asyncio.get_running_loop().create_future())
            fate = await gate
            whole = np.arange(8) + want.index[0] * 8
            depth = min(want.depth or 8, want.start.depth + 3 if want.start else 8 if fate == "come" else 1)
            if want.start and want.depth and want.depth <= want.start.depth:
                self.mistakes.append(want)
            if fate == "fail":
                raise omr.ReadError("The link is down.")
            if fate == "damage":
                emit(want.index, omr.CorruptDataError("It is damaged."))
            elif want.depth and depth < 8:
                emit(want.index, ChunkStart(whole[:depth], depth, b"", 8, "1", 1))
            else:
                vacate()
                emit(want.index, whole)


@pytest.mark.parametrize("seed", range(12))
def test_random_claims_releases_and_failures_leave_nothing_behind(seed):
    dice, source = random.Random(seed), Scripted(f"scripted-{seed}")
    omr.set_cache_bytes(dice.choice([0, 3000, None]))
    made, released = [], set()

    async def settle(fates):
        for _ in range(3):
            await asyncio.sleep(0)
        source.gates = [gate for gate in source.gates if not gate.done()]
        if source.gates and fates:
            dice.choice(source.gates).set_result(dice.choice(fates))
        return bool(source.gates)

    for _ in range(300):
        if (roll := dice.random()) < 0.25:
            indexes, got = [(n,) for n in dice.sample(range(30), dice.randint(0, 9))], []
            depth = dice.choice([None, *range(1, 9)])
            held = claim(
                source,
                indexes,
                dice.choice([*Urgency, Urgency.VISIBLE]),
                lambda *pair, got=got: got.append(pair),
                depth,
            )
            made.append((held, indexes, got, depth))
        elif roll < 0.35 and made:
            released.add(held := dice.choice(made[-6:])[0])
            held.release()
        else:
            run(settle(["come"] * 10 + ["short"] * 5 + ["fail", "damage"]))
    while run(settle(["come"])) or run(settle([])):
        pass

    assert any(held.error for held, *_ in made)
    assert not source.mistakes
    for held, indexes, got, depth in made:
        assert held.done.is_set()
        answered = [index for index, _ in got] + held.damaged
        assert len(set(answered)) == len(answered)
        assert set(answered) <= set(indexes) if held in released else set(answered) == set(indexes)
        assert bool(held.error) == bool(held.damaged)
        for (number,), chunk in got:
            assert len(chunk) >= (depth or 8)
            assert chunk.tolist() == list(range(8 * number, 8 * number + len(chunk)))
    lane = fetcher._fetcher()._lanes[source.lane]
    assert (lane.busy, lane.awaited, lane.running, lane.claims, lane._ranks) == (0, 0, set(), [], {})
    assert not any(lane._flying.values())
    assert not [key for key in fetcher._fetcher()._pending if key[0] == source.token]


def test_a_cancelled_read_leaves_nothing_pending(remote):
    server, image = remote()
    voxels, cancel, counts = image.levels[0].voxels, omr.Cancel(), []

    def pending():
        return sum(token == voxels.source.token for token, _ in list(fetcher._fetcher()._pending))

    def fault(request):
        counts.append(pending())
        cancel.cancel()
        return "silent"

    server.fault = fault
    with pytest.raises(omr.CancelledError):
        voxels.read_all(ReadOptions(cancel=cancel))
    run(asyncio.sleep(0))
    assert (counts[0], pending()) == (128, 0)


def test_a_fresh_request_does_not_wait_out_an_earlier_one_and_is_shared():
    async def ask():
        shared, started, may_end = Shared(), [], asyncio.Event()

        async def request():
            started.append(number := len(started))
            if not number:
                await may_end.wait()
            return number

        earlier = asyncio.ensure_future(shared.get("key", request))
        await asyncio.sleep(0)
        fresh = await asyncio.gather(*(shared.get_fresh("key", request, patience=0) for _ in range(5)))
        may_end.set()
        return await earlier, fresh

    assert asyncio.run(ask()) == (0, [1] * 5)
