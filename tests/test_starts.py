"""A visible plane needs only the start of each chunk. Requests and bytes are counted at the server."""

import dataclasses
import itertools
import os
import zipfile
from collections import defaultdict

import numcodecs
import numpy as np
import pytest
import stores
import tensorstore as ts
import zarr
from zarr.codecs import Crc32cCodec, GzipCodec, ZstdCodec

import napari_ome_regions as omr
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.storage.chunks import starts
from napari_ome_regions.storage.chunks.decoded import cache
from napari_ome_regions.storage.chunks.fetcher import Urgency

DATA, OTHER = (stores.noise((128, 128, 200), seed=seed) for seed in (0, 1))
LAYOUTS = {
    "zstd": {"compressors": numcodecs.Zstd(checksum=True)},
    "zlib": {"compressors": numcodecs.Zlib(1)},
    "raw": {"compressors": None},
    "v3 gzip": {"version": "0.5", "compressors": [GzipCodec(level=1), Crc32cCodec()]},
    "v3 raw": {"version": "0.5", "compressors": [Crc32cCodec()]},
    "shards": {"version": "0.5", "shards": 256, "compressors": [ZstdCodec(), Crc32cCodec()]},
    "n5": None,
}
CHECKED = [name for name in LAYOUTS if name != "raw"]


def write(path, layout, data=DATA):
    if (options := LAYOUTS[layout]) is not None:
        return stores.write_image(path, data, chunks=128, **options)
    metadata = {"blockSize": [128] * 3, "compression": {"type": "gzip", "level": 1}}
    spec = {"driver": "n5", "kvstore": {"driver": "file", "path": str(path)}, "metadata": metadata}
    ts.open(spec, create=True, dtype="uint8", shape=data.shape[::-1]).result().write(data.T).result()
    return path


@pytest.fixture
def remote(tmp_path, serve, monkeypatch):
    monkeypatch.setattr(starts, "_LEAST_SAVED_SECONDS", 0)  # as on a slow link

    def make(layout=None, **options):
        if layout:
            write(tmp_path / "a.zarr", layout)
        server = serve(tmp_path, **options)
        server.files = sorted(path for path in (tmp_path / "a.zarr").rglob("*") if path.stat().st_size > 10**5)
        server.stored = sum(path.stat().st_size for path in server.files)
        return server, omr.open_pyramid(f"{server.url}/a.zarr").levels[0].voxels

    return make


def at(z):
    return [range(z, z + 1), range(128), range(200)]


def show(voxels, z):
    return voxels.read(at(z), ReadOptions(Urgency.VISIBLE))[0]


def touched(voxels, z):
    return next(voxels.touched(at(z)))


def complete(voxels):
    touched(voxels, 0).claim(Urgency.AHEAD).wait(omr.Cancel())


def sent(server):
    return sum(request.sent for request in server.chunks)


def assert_no_byte_came_twice(server):
    spans = defaultdict(list)
    for request in server.chunks:
        if first := request.headers.get("Range", "bytes=0-")[6:].partition("-")[0]:
            spans[request.path].append((int(first), int(first) + request.sent))
    assert all(a[1] <= b[0] for along in spans.values() for a, b in itertools.pairwise(sorted(along)))
    assert sent(server) == server.stored


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_plane_takes_the_start_and_looking_ahead_the_rest(remote, layout):
    server, voxels = remote(layout)
    np.testing.assert_array_equal(show(voxels, 20), DATA[20])
    assert sent(server) < 0.35 * server.stored  # the plane ends at 16%, and sizes are not known yet
    assert [touched(voxels, z).missing() for z in (0, 20, 100)] == [[], [], [(0, 0, 0), (0, 0, 1)]]
    assert len(touched(voxels, 20).incomplete()) == 2
    complete(voxels)
    assert not touched(voxels, 127).incomplete()
    np.testing.assert_array_equal(voxels.read_all(), DATA)
    assert_no_byte_came_twice(server)


def test_looking_around_the_view_can_stop_at_the_plane_too(remote):
    server, voxels = remote("zstd")
    around = dataclasses.replace(touched(voxels, 20), is_start_enough=True)
    around.claim(Urgency.AHEAD).wait(omr.Cancel())
    assert not around.incomplete()
    np.testing.assert_array_equal(show(voxels, 20), DATA[20])
    assert sent(server) < 0.35 * server.stored


@pytest.mark.parametrize("layout", ["zstd", "n5", "shards"])
def test_scrolling_on_costs_a_few_requests_and_missing_tells_when(remote, layout):
    server, voxels = remote(layout)
    for z in range(128):
        before, missing = len(server.chunks), touched(voxels, z).missing()
        np.testing.assert_array_equal(show(voxels, z), DATA[z])
        assert bool(missing) == (len(server.chunks) > before)
    assert len(server.chunks) <= 2 * 4 + 1
    assert_no_byte_came_twice(server)


@pytest.mark.parametrize("layout", ["zstd", "shards"])
def test_bulk_reads_and_scripts_take_whole_chunks_and_go_on_from_a_start(remote, layout):
    server, voxels = remote(layout)
    voxels.read([range(1), range(9), range(9)], ReadOptions(Urgency.VISIBLE))
    np.testing.assert_array_equal(voxels.read(at(0), ReadOptions())[0], DATA[0])
    assert_no_byte_came_twice(server)
    data = omr.open_pyramid(f"{server.url}/a.zarr").levels[0].data
    np.asarray(data[0])
    server.log.clear()
    np.testing.assert_array_equal([np.asarray(plane) for plane in data], DATA)
    assert not server.log


def test_a_guess_that_falls_short_asks_again_even_without_a_cache(remote, tmp_path):
    data = DATA.copy()
    data[40:] = data[..., 128:] = 1  # nearly all stored bytes of the first chunk lie in its first third
    write(tmp_path / "a.zarr", "zstd", data)
    server, voxels = remote()
    omr.set_cache_bytes(0)
    voxels.source._sizes.note(200_000)
    np.testing.assert_array_equal(show(voxels, 30), data[30])
    ranges = [request.headers["Range"] for request in server.chunks if request.path.endswith("/0")]
    assert 1 < len(ranges) <= 4
    assert sum(text.startswith("bytes=0-") for text in ranges) == 1


@pytest.mark.parametrize("layout", ["zstd", "raw", "shards"])
@pytest.mark.parametrize("place", ["local", "etag", "no validator"])
def test_pieces_of_two_versions_are_never_joined(remote, tmp_path, layout, place):
    voxels = remote(layout, etag=place == "etag")[1]
    if place == "local":
        voxels = omr.open_pyramid(tmp_path / "a.zarr").levels[0].voxels
    np.testing.assert_array_equal(show(voxels, 3), DATA[3])
    was_partial = bool(touched(voxels, 3).incomplete())
    zarr.open_array(tmp_path / "a.zarr/s0")[:] = OTHER
    complete(voxels)
    for half in (np.s_[..., :128], np.s_[..., 128:]):
        assert any(np.array_equal(voxels.read_all()[half], data[half]) for data in (DATA, OTHER))
    assert was_partial or place == "no validator"


@pytest.mark.parametrize("layout", CHECKED)
def test_a_checksum_is_verified_once_the_chunk_is_whole(remote, layout):
    server, voxels = remote(layout)
    stored = bytearray(server.files[0].read_bytes())
    stored[10**6 + 9] ^= 1
    server.files[0].write_bytes(stored)
    np.testing.assert_array_equal(show(voxels, 3), DATA[3])
    with pytest.raises(omr.CorruptDataError, match="damaged"):
        complete(voxels)
    assert touched(voxels, 3).missing()
    with pytest.raises(omr.CorruptDataError, match="damaged"):
        show(voxels, 3)


@pytest.mark.parametrize("layout", ["zstd", "raw", "n5"])
def test_a_file_that_ends_before_the_plane_is_an_error(remote, layout):
    server, voxels = remote(layout)
    os.truncate(server.files[0], 500_000)
    with pytest.raises(omr.CorruptDataError, match=r"a\.zarr"):
        show(voxels, 60)


@pytest.mark.parametrize("layout", ["zstd", "raw", "shards"])
@pytest.mark.parametrize(
    "fault", [500, "cut", 403, (200, {}, b""), (200, {}, b"x" * 10**6), 416], ids=lambda fault: str(fault)[:14]
)
def test_a_fault_at_either_piece_is_an_error_and_is_not_cached(remote, impatient, monkeypatch, layout, fault):
    monkeypatch.setattr("napari_ome_regions.storage.stores.client.RETRY_SECONDS", 0.05)
    server, voxels = remote(layout)
    for z in (3, 70):
        server.fault = lambda request: fault if request.is_chunk else None
        with pytest.raises(omr.ReadError, match=r"a\.zarr"):
            show(voxels, z)
        server.fault = lambda request: None
        if z == 3:
            voxels = omr.open_pyramid(f"{server.url}/a.zarr").levels[0].voxels
        np.testing.assert_array_equal(show(voxels, z), DATA[z])


def test_where_range_is_ignored_each_file_comes_once(remote):
    server, voxels = remote("zstd", ranges=False)
    for z in (3, 50, 127):
        np.testing.assert_array_equal(show(voxels, z), DATA[z])
    assert (len(server.chunks), sent(server)) == (2, server.stored)


@pytest.mark.parametrize("options", [{"compressors": numcodecs.Blosc()}, {"order": "F"}, {"chunks": 32}], ids=str)
def test_where_it_cannot_help_chunks_come_whole(remote, tmp_path, options):
    stores.write_image(tmp_path / "a.zarr", DATA, **{"chunks": 128, "compressors": numcodecs.Zstd()} | options)
    server, voxels = remote()
    np.testing.assert_array_equal(show(voxels, 3), DATA[3])
    assert not any("Range" in request.headers for request in server.chunks)


def test_other_planes_come_whole_and_f_order_stops_along_x(remote, tmp_path):
    stores.write_image(tmp_path / "a.zarr", DATA[None], chunks=128, order="F", compressors=numcodecs.Zstd())
    server, voxels = remote()
    plane = voxels.read([range(1), range(128), range(128), range(9, 10)], ReadOptions(Urgency.VISIBLE))
    np.testing.assert_array_equal(plane[0, ..., 0], DATA[..., 9])
    assert sent(server) < 400_000
    voxels.read([range(1), range(128), range(1), range(200)], ReadOptions(Urgency.VISIBLE))
    assert_no_byte_came_twice(server)


def test_small_chunks_on_a_fast_link_come_whole(tmp_path, serve):
    stores.write_image(tmp_path / "a.zarr", DATA[:44, :44, :176], chunks=44, compressors=None)
    server = serve(tmp_path)
    voxels = omr.open_pyramid(f"{server.url}/a.zarr").levels[0].voxels
    voxels.read([range(1), range(44), range(176)], ReadOptions(Urgency.VISIBLE))
    assert ["Range" in request.headers for request in server.chunks] == [False] * 4


def test_a_local_jump_decodes_only_the_start_but_not_in_an_archive(tmp_path):
    path = write(tmp_path / "a.zarr", "zstd")
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        for file in path.rglob("*"):
            archive.write(file, file.relative_to(path))
    for source, is_whole in ((path, False), (tmp_path / "b.zip", True)):
        omr.set_cache_bytes(0)
        omr.set_cache_bytes(None)
        np.testing.assert_array_equal(show(omr.open_pyramid(source).levels[0].voxels, 9), DATA[9])
        assert cache.size > 2 * 128**3 if is_whole else cache.size < 128**3


def test_a_start_on_the_disk_will_do_whatever_the_next_run_would_have_asked_for(remote, monkeypatch):
    server, voxels = remote("zstd")
    show(voxels, 30)
    monkeypatch.setattr(starts, "_LEAST_SAVED_SECONDS", 9)  # as on a fast link, where chunks are read whole
    voxels = omr.open_pyramid(f"{server.url}/a.zarr").levels[0].voxels
    server.log.clear()
    np.testing.assert_array_equal(show(voxels, 30), DATA[30])
    assert sum(request.sent for request in server.chunks) <= 2
    np.testing.assert_array_equal(show(voxels, 100), DATA[100])
    np.testing.assert_array_equal(voxels.read_all(), DATA)
