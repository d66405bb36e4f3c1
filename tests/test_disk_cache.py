"""The disk cache, by the requests and bytes that reach a server. Each new store or pyramid is a new opening."""

import argparse
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import stores
import zarr

import napari_ome_regions as omr
from napari_ome_regions.cli.cache import add_command
from napari_ome_regions.storage.address import parse_address
from napari_ome_regions.storage.loop import run
from napari_ome_regions.storage.rest import rest
from napari_ome_regions.storage.stores.disk import cache, folder, pieces, settings
from napari_ome_regions.storage.stores.http import HttpStore
from napari_ome_regions.storage.stores.store import Part, is_bulk

DATA = stores.noise((32, 128, 128))
SIZE = 100_000


def content(key):
    return random.Random(key).randbytes(SIZE)


@pytest.fixture
def place(tmp_path, monkeypatch):
    monkeypatch.setenv("OME_REGIONS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(settings, "_chosen", settings._Chosen())
    monkeypatch.setattr(cache, "_GATHER_SECONDS", 0.001)
    yield tmp_path / "cache/chunks-v1"
    cache.flush()


@pytest.fixture
def server(tmp_path, serve, place):
    (tmp_path / "served").mkdir()
    for key in map(str, range(30)):
        (tmp_path / "served" / key).write_bytes(content(key))
        os.utime(tmp_path / "served" / key, (1e9, 1e9))
    return serve(tmp_path / "served")


def opening(server, query=""):
    cache.flush()
    server.log.clear()
    return HttpStore(parse_address(server.url + query))


def read(store, keys, bulk=False):
    async def each():
        is_bulk.set(bulk)
        return [(await store.get(str(key))).data for key in keys]

    assert run(each()) == [content(str(key)) for key in keys]


def sent(server):
    return sum(request.sent for request in server.chunks)


def downloaded(server):
    return [int(request.path[1:]) for request in server.log if request.sent == SIZE]


def on_disk(place):
    cache.flush()
    return sum(path.stat().st_size for path in place.glob("pieces/*"))


@pytest.mark.parametrize("name", ["a.zarr", "b.zarr", "b.zip"])
@pytest.mark.parametrize("quirk", [{}, {"conditional": False}, {"etag": False}], ids=str)
def test_a_view_after_a_restart_costs_one_small_request_for_each_file(server, name, quirk):
    stores.write_image(server.folder / "a.zarr", DATA)
    stores.write_image(server.folder / "b.zarr", DATA, version="0.5", shards=64)
    shutil.make_archive(server.folder / "b", "zip", server.folder / "b.zarr")
    for path in server.folder.rglob("*"):
        os.utime(path, (1e9, 1e9))
    vars(server).update(quirk)
    for _ in range(2):
        opening(server)
        np.testing.assert_array_equal(omr.open_pyramid(f"{server.url}/{name}").levels[0].data, DATA)
    assert len(server.chunks) == {"a.zarr": 16, "b.zarr": 4, "b.zip": 1}[name]
    assert sent(server) <= len(server.chunks)


def test_writing_is_put_off_while_a_view_is_awaited_but_not_for_ever(server, place, monkeypatch):
    monkeypatch.setattr(rest, "awaited", {"a view"})
    monkeypatch.setattr(cache, "_PUT_OFF_SECONDS", 600)
    read(opening(server), [0, 1, 0])
    cache.flush(0.2)
    assert (list(place.glob("pieces/*")), downloaded(server)) == ([], [0, 1])
    monkeypatch.setattr(cache, "_PUT_OFF_SECONDS", 0)
    assert on_disk(place) >= 2 * SIZE


def test_the_files_of_a_view_are_confirmed_at_once(server):
    stores.write_image(server.folder / "a.zarr", DATA)
    np.asarray(omr.open_pyramid(f"{server.url}/a.zarr").levels[0].data)
    data, together = omr.open_pyramid(f"{server.url}/a.zarr").levels[0].data, threading.Barrier(16)
    opening(server)
    server.fault = lambda request: together.wait(20) * 0 or None
    np.testing.assert_array_equal(data, DATA)
    assert (len(server.log), sent(server)) == (16, 0)


def test_files_can_be_confirmed_ahead_of_their_reads(server):
    read(opening(server), range(3))
    os.replace(server.folder / "9", server.folder / "2")
    store = opening(server)
    run(store.confirm(["0", "1", "2", "3"]))
    assert sorted(request.path for request in server.log) == ["/0", "/1", "/2"]
    read(store, [0, 1])
    assert len(server.log) == 3
    assert run(store.get("2")).data == content("9")


def test_any_range_is_served_and_no_byte_is_fetched_twice(server, monkeypatch):
    for module in (pieces, folder):
        monkeypatch.setattr(module, "PIECE_BYTES", 7000)
    dice, whole, seen, total = random.Random(1), content("0"), np.zeros(SIZE, bool), 0
    version = run(opening(server).get("0", Part(0, 1))).version
    seen[0] = True
    for _ in range(10):
        store = opening(server)
        for _ in range(6):
            start, length = dice.randrange(-20_000, SIZE), dice.randrange(1, 15_000)
            part = Part(start, length if start >= 0 else -start)
            assert run(store.get("0", part))[:3] == (whole[start:][: part.length], version, SIZE)
            seen[start:][: part.length] = True
        total += sent(server)
    assert total == seen.sum() - 1
    read(opening(server), [0])
    assert sent(server) == SIZE - seen.sum()
    store = opening(server)
    assert run(store.get("0", Part(0, 2 * SIZE)))[:3] == (whole, version, SIZE)
    assert run(store.get("0", Part(SIZE + 5, 10)))[:3] == (b"", version, SIZE)
    assert (len(server.log), sent(server)) == (1, 0)
    with pytest.raises(omr.TooLargeError):
        run(store.get("0", limit=SIZE - 1))


def test_the_rest_of_a_file_confirms_its_start(server):
    run(opening(server).get("0", Part(0, 30_000)))
    read(opening(server), [0])
    assert [request.headers["Range"] for request in server.log] == ["bytes=30000-99999"]


def test_many_gaps_are_one_request(server):
    store = opening(server)
    for start in range(0, SIZE, 5000):
        run(store.get("0", Part(start, 10)))
    read(opening(server), [0])
    assert len(server.log) == 1


@pytest.mark.parametrize("etag", [True, False])
@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("held", [None, Part(0, 500)], ids=["whole", "start"])
def test_a_file_that_was_replaced_or_removed_is_never_served(server, place, etag, ranges, held):
    server.etag, server.ranges = etag, ranges
    run(opening(server).get("0", held))
    (server.folder / "0").write_bytes(content("new"))
    os.utime(server.folder / "0", (9e8, 9e8))  # older, as after restoring a backup
    assert run(opening(server).get("0")).data == content("new")
    assert on_disk(place) < 1.1 * SIZE
    (server.folder / "0").unlink()
    assert run(opening(server).get("0")) is None
    assert on_disk(place) == 0


def test_nothing_is_served_that_the_server_does_not_confirm(server):
    read(opening(server), [0])
    server.fault = lambda request: 401
    with pytest.raises(omr.AccessDeniedError):
        read(opening(server), [0])


def test_recheck_asks_again_and_forget_drops(server):
    store = opening(server)
    read(store, [0, 0])
    store.recheck("0")
    read(store, [0, 0])
    store.forget("0")
    read(store, [0, 0])
    assert [request.sent for request in server.log] == [SIZE, 0, SIZE]
    store.forget("0")
    read(opening(server), [0])
    assert downloaded(server) == [0]


@pytest.mark.parametrize(
    "quirk",
    [
        {"etag": False, "headers": {"Last-Modified": ""}},
        {"headers": {"ETag": 'W/"1"', "Last-Modified": ""}},
        {"headers": {"Cache-Control": "private, No-Store"}},
        {"length": False},
    ],
    ids=["no validator", "weak", "no-store", "no length"],
)
def test_what_is_not_kept(server, place, quirk):
    vars(server).update(quirk)
    read(opening(server), [0])
    assert on_disk(place) == 0


@pytest.mark.parametrize("way", ["token", "login", "keys", "keys from the environment"])
def test_private_sources_are_kept_only_on_request(server, place, monkeypatch, way):
    secret = "hunter" + "2"
    stores.write_image(server.folder / "data/a.zarr", DATA)
    server.fault = lambda request: None if secret in request.query or "Authorization" in request.headers else 403
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    source = {
        "token": f"{server.url}/data/a.zarr?sig={secret}",
        "login": f"{server.url.replace('//', f'//me:{secret}@')}/data/a.zarr",
    }.get(way, "s3://data/a.zarr")
    options = {"key": "dummy", "secret": secret} if way == "keys" else {}

    def view():
        opening(server)
        np.testing.assert_array_equal(omr.open_pyramid(source, storage_options=options).levels[0].data, DATA)

    view()
    cache.flush()
    assert not place.exists()
    settings.set_disk_cache_private(True)
    view()
    view()
    assert sent(server) == 0
    assert not [path for path, data in stores.listing_of(place).items() if secret.encode() in data]
    assert sys.platform == "win32" or place.stat().st_mode & 0o077 == 0


def swap_names(place):
    with sqlite3.connect(place / "index.sqlite") as index:
        index.execute("UPDATE pieces SET number = 100 - number")
        index.execute("UPDATE pieces SET number = number - 95")
    index.close()


DAMAGE = {
    "a bit": lambda place: (place / "pieces/2").write_bytes(b"!" + (place / "pieces/2").read_bytes()[1:]),
    "cut": lambda place: os.truncate(place / "pieces/2", 100),
    "piece gone": lambda place: (place / "pieces/2").unlink(),
    "pieces gone": lambda place: shutil.rmtree(place / "pieces"),
    "index gone": lambda place: (place / "index.sqlite").unlink(),
    "index cut": lambda place: os.truncate(place / "index.sqlite", 5000),
    "index overwritten": lambda place: (place / "index.sqlite").write_bytes(content("junk")),
    "index mixed up": swap_names,
    "all gone": shutil.rmtree,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_a_miss_and_heals(server, place, damage):
    read(opening(server), range(4))
    cache.flush()
    DAMAGE[damage](place)
    read(opening(server), range(4))
    assert downloaded(server)
    read(opening(server), range(4))
    assert sent(server) == 0
    assert on_disk(place) < 4.1 * SIZE


def test_what_was_used_longest_ago_leaves_first(server, place):
    settings.set_disk_cache_bytes(5.5 * SIZE)
    read(opening(server), range(5))
    read(opening(server), [0, 5, 6])
    read(opening(server), [0, 3, 4, 5, 6, 1])
    assert downloaded(server) == [1]
    settings.set_disk_cache_bytes(2.5 * SIZE)
    read(opening(server), [1])
    assert SIZE < on_disk(place) < 2.5 * SIZE


def test_a_job_does_not_flush_what_was_browsed_and_goes_faster_the_second_time(server):
    settings.set_disk_cache_bytes(10.5 * SIZE)
    read(opening(server), range(4))
    read(opening(server), range(2, 20), bulk=True)
    assert downloaded(server) == list(range(4, 20))
    read(opening(server), range(2, 20), bulk=True)
    assert downloaded(server) == list(range(10, 20))
    read(opening(server), range(20, 30), bulk=True)
    read(opening(server), [*range(4), *range(20, 26)])
    assert sent(server) == 0


def test_a_save_keeps_the_shards_that_were_browsed(server, tmp_path):
    stores.write_image(server.folder / "a.zarr", DATA, version="0.5", shards=64)
    np.asarray(omr.open_pyramid(f"{server.url}/a.zarr").levels[0].data)
    opening(server)
    saved = omr.save(omr.open_pyramid(f"{server.url}/a.zarr"), tmp_path / "out.zarr")
    np.testing.assert_array_equal(zarr.open_array(saved.path / "s0")[:], DATA)
    assert sent(server) == 0


def test_the_default_limit_follows_the_free_room_and_0_is_off(server, place, monkeypatch):
    settings.set_disk_cache_bytes(0)
    read(opening(server), [0])
    cache.flush()
    assert not place.exists()
    settings.set_disk_cache_bytes(None)
    usage = shutil.disk_usage(server.folder)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10**12))
    assert folder.Folder(place.parent).usage().limit == 10**10

    def small_disk(_):
        return usage._replace(free=14 * SIZE - sum(path.stat().st_size for path in place.glob("pieces/*")))

    monkeypatch.setattr(shutil, "disk_usage", small_disk)
    read(opening(server), range(10))
    assert on_disk(place) // SIZE == 3


def test_a_folder_that_cannot_be_made(server, place):
    place.parent.write_text("a file")
    read(opening(server), [0, 0])
    read(opening(server), [0])
    assert downloaded(server) == [0]


def test_a_read_only_cache_serves_what_it_has_except_what_is_forgotten(server, place, monkeypatch):
    read(opening(server), [0, 1])
    store, connect = opening(server), sqlite3.connect
    monkeypatch.setattr(
        sqlite3, "connect", lambda path, *a, **k: connect(f"{path.as_uri()}?mode=ro", *a, **k, uri=True)
    )
    store.forget("1")
    read(opening(server), [0, 1, 2])
    assert downloaded(server) == [1, 2]
    cache.flush()
    assert not (place / "pieces/3").exists()


def test_a_hung_disk_delays_no_reply_and_never_blocks_the_loop(server, monkeypatch):
    released, threads = threading.Event(), []

    def hang(*_):
        threads.append(threading.current_thread().name)
        released.wait(60)

    monkeypatch.setattr(cache, "PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(folder.Folder, "apply", hang)
    monkeypatch.setattr(folder.Folder, "find", hang)
    read(opening(server), [0, 1, 2, 3])
    released.set()
    assert len(threads) <= 2
    assert "ome-regions-io" not in threads


READER = """
import itertools, os, random, sys
from napari_ome_regions.storage.address import parse_address
from napari_ome_regions.storage.loop import run
from napari_ome_regions.storage.stores.disk import cache
from napari_ome_regions.storage.stores.http import HttpStore

def read(keys, store=None):
    store = store or HttpStore(parse_address(sys.argv[1]))
    for key in map(str, keys):
        assert run(store.get(key)).data == random.Random(key).randbytes(100_000)
    return store
"""


def test_what_a_process_fetched_last_is_there_for_the_next(server, python):
    assert python(READER + "read(range(5))", server.url).returncode == 0
    read(opening(server), range(5))
    assert sent(server) == 0


def test_the_bound_holds_across_processes_that_run_at_once(server, place, monkeypatch):
    monkeypatch.setenv("OME_REGIONS_CACHE_BYTES", "1.05e6")
    code = READER + "cache._GATHER_SECONDS = 0\nfor _ in range(5): read(random.sample(range(30), 30))"
    processes = [subprocess.Popen([sys.executable, "-c", code, server.url]) for _ in range(2)]
    assert [process.wait(120) for process in processes] == [0, 0]
    assert on_disk(place) // SIZE == 10
    assert 10 * SIZE < folder.Folder(place.parent).usage().used <= 1.05e6


posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, SIGKILL or resource limits")


@posix
def test_a_kill_in_the_middle_of_a_write(server, place, python, monkeypatch):
    monkeypatch.setenv("OME_REGIONS_CACHE_BYTES", "5.5e5")
    read(opening(server), range(4))
    cache.flush()
    kill = """
from napari_ome_regions.storage.stores.disk.pieces import Piece
calls, checksum, cache._GATHER_SECONDS = itertools.count(), Piece.checksum, 1
Piece.checksum = lambda *a: os.kill(os.getpid(), 9) if next(calls) == 2 else checksum(*a)
read(range(4, 9))
"""
    assert python(READER + kill, server.url).returncode == -signal.SIGKILL
    read(opening(server), [2, 3, 0, 1])
    assert downloaded(server) == [0, 1]
    assert on_disk(place) == 4 * (SIZE + 4)


@posix
def test_a_full_disk(server, place, python):
    """A limit on the size of files makes writes fail half way, as a full disk does."""
    code = READER + "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))\nread(range(5))"
    read(opening(server), [0])
    opening(server)
    result = python(code, server.url)
    assert (result.returncode, result.stderr, downloaded(server)) == (0, "", [1, 2, 3, 4])
    assert on_disk(place) == SIZE + 4


@posix
def test_forks_while_the_cache_is_written(server, place, python):
    code = """
cache._GATHER_SECONDS, store = 0, None
for first in range(0, 30, 6):
    store = read(range(first, first + 3), store)
    if not (child := os.fork()):
        read(range(first, first + 6), store)
        cache.flush()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""
    assert python(READER + code, server.url).returncode == 0
    read(opening(server), range(30))
    assert sent(server) == 0


def test_the_command_shows_and_clears_only_the_cache(server, place, capsys, monkeypatch):
    def command(*arguments):
        add_command((parser := argparse.ArgumentParser()).add_subparsers())
        options = parser.parse_args(["cache", *arguments])
        options.run(options)
        return capsys.readouterr().out

    monkeypatch.setenv("OME_REGIONS_CACHE_BYTES", "2e9")
    assert "Used:   0.0 kB" in command("--clear")
    read(opening(server), range(10))
    cache.flush()
    assert command() == f"Folder: {place}\nUsed:   1.0 MB\nLimit:  2.0 GB\n"
    (place.parent / "mine").write_text("kept")
    assert "Used:   0.0 kB" in command("--clear")
    assert list(stores.listing_of(place.parent)) == [place.parent / "mine"]
    monkeypatch.setenv("OME_REGIONS_CACHE_BYTES", "lots")
    with pytest.raises(omr.OmeRegionsError, match="OME_REGIONS_CACHE_BYTES"):
        command()


def test_a_cache_of_the_first_layout_is_read(tmp_path, place, serve, monkeypatch):
    shutil.copytree(Path(__file__).parent / "fixtures/chunks-v1", place)
    server = serve(tmp_path, fault=lambda request: 304 if request.headers.get("If-None-Match") == '"1"' else 404)
    monkeypatch.setenv("http_proxy", server.url)  # so the name is never looked up
    assert run(HttpStore(parse_address("http://data.invalid")).get("0", Part(2, 5)))[:3] == (b"nthet", '"1"', 9)


def test_a_file_that_gets_a_validator_only_later_keeps_its_version(server):
    """As one that was just written does behind `python -m http.server`. A save would take it for replaced."""
    server.ranges, server.etag, server.headers = False, False, {"Last-Modified": ""}
    store = opening(server)
    first = run(store.get("0", Part(0, 9)))
    server.headers = {}
    read(store, [0])
    store.recheck("0")
    assert run(store.get("0", Part(0, 9))) == first
