"""Servers and drives as they really are: denials, listings, ranges, rate limits and open files. All are mocks."""

import gzip
import shutil
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs

import numpy as np
import pytest
import stores
from stores import SPARSE as DATA

import napari_ome_regions as omr
from napari_ome_regions.storage.address import parse_address
from napari_ome_regions.storage.loop import run
from napari_ome_regions.storage.stores import client, rate_limits, sockets
from napari_ome_regions.storage.stores.http import HttpStore
from napari_ome_regions.storage.stores.rate_limits import rate_limit_waits
from napari_ome_regions.storage.stores.store import Part
from napari_ome_regions.storage.stores.whole_files import whole_files

NOISE = stores.noise((64, 128, 128))


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(rate_limits, "_pauses", {})


def loaded(image, **options):
    return np.asarray(omr.load(omr.plan_crop(image), **options)[0].levels[0].data)


def store_at(url):
    return HttpStore(parse_address(url))


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def all_but_metadata(request):
    return None if request.is_listing or request.path.endswith((".json", ".zarray", ".zattrs", ".zgroup")) else 403


@pytest.mark.parametrize("name", ["a.zarr", "b.zarr", "c.n5"])
@pytest.mark.parametrize(
    "evidence",
    [{"listing": None}, {"listing": "s3", "absent": 403}, {"listing": "html", "absent": 403}],
    ids=["404", "bucket listing", "index page"],
)
def test_denied_chunks_are_not_absent_where_the_server_contradicts_it(folder, serve, tmp_path, cli, name, evidence):
    source = f"{serve(folder.parent, fault=all_but_metadata, **evidence).url}/bucket/{name}"
    code, _, error = cli("crop", source, tmp_path / "out.zarr")
    assert (code, "Access denied" in error) == (1, True)
    assert not list(tmp_path.iterdir())


def test_a_404_from_outside_the_container_contradicts_nothing(folder, serve):
    server = serve(folder.parent, listing=None, absent=403)
    server.fault = lambda request: None if request.path.startswith("/bucket/") else 404
    store = store_at(server.url)
    assert run(store.get("zarr.json")) is None
    assert run(store.get("bucket/a.zarr/s0/.zarray"))
    assert run(store.get("bucket/a.zarr/s0/9/9/9")) is None


def test_chunks_that_were_readable_do_not_become_absent(folder, serve):
    server = serve(folder, listing=None, absent=403)
    data = omr.open_pyramid(f"{server.url}/a.zarr").levels[0].data
    np.testing.assert_array_equal(data[0, :32], DATA[0, :32])
    server.fault = all_but_metadata
    with pytest.raises(omr.AccessDeniedError):
        np.asarray(data[0, 32:])


def test_an_archived_chunk_is_not_absent(folder, serve):
    server = serve(folder, listing=None, absent=403)
    archived = 403, {}, b"<Error><Code>InvalidObjectState</Code></Error>"
    server.fault = lambda request: archived if request.path.endswith("0/1/1") else None
    with pytest.raises(omr.AccessDeniedError, match="InvalidObjectState"):
        loaded(omr.open_pyramid(f"{server.url}/a.zarr"))


@pytest.mark.parametrize(("says", "heeds"), [(True, "marker"), (False, "marker"), (False, "start-after"), (False, "")])
def test_a_listing_that_is_truncated_without_a_token(tmp_path, serve, says, heeds):
    names = ["a/", "b", "c/", "d/", "e"]

    def page(request):
        query = parse_qs(request.query)
        if "list-type" not in query or request.path != "/bucket":
            return 404
        rest = [name for name in names if name > query.get(heeds, [""])[0]]
        rows = [f"<Contents><Key>{name}</Key></Contents>" for name in rest[:2] if "/" not in name]
        rows += [f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>" for name in rest[:2] if "/" in name]
        rows.append(f"<IsTruncated>{str(len(rest) > 2).lower()}</IsTruncated>")
        if says and rest[2:]:
            rows.append(f"<NextMarker>{rest[1]}</NextMarker>")
        return 200, {}, f"<ListBucketResult>{''.join(rows)}</ListBucketResult>".encode()

    store = store_at(serve(tmp_path, fault=page).url)
    if heeds:
        listing = run(store.list("bucket"))
        assert (listing.folders, listing.files) == (("a", "c", "d"), ("b", "e"))
    else:
        with pytest.raises(omr.ReadError, match="only the first part"):
            run(store.list("bucket"))


def like_azure(server):
    """It answers `bytes=-N` with the whole blob, and without an API version does not announce its ranges."""

    def answer(request):
        if request.headers.get("Range", "").startswith("bytes=-"):
            request.headers["ignored"] = "yes"
            return 200, {"x-ms-blob-type": "BlockBlob"}, (server.folder / request.path[1:]).read_bytes()

    server.fault = answer
    return server


@pytest.mark.parametrize("name", ["a.zarr", "a.zarr.zip"])
@pytest.mark.parametrize("is_named", [True, False], ids=["at its own name", "behind another"])
def test_azure_is_read_by_ranges(tmp_path, serve, monkeypatch, name, is_named):
    stores.write_image(tmp_path / "c/a.zarr", NOISE, version="0.5", shards=128)
    shutil.make_archive(tmp_path / "c/a.zarr", "zip", tmp_path / "c/a.zarr")
    server = like_azure(serve(tmp_path))
    monkeypatch.setenv("http_proxy", server.url)  # so the name is never looked up
    data = omr.open_pyramid(f"{'http://lab.blob.invalid' if is_named else server.url}/c/{name}").levels[0].data
    np.testing.assert_array_equal(data[:32, :32, :32], NOISE[:32, :32, :32])
    assert sum("ignored" in request.headers for request in server.log) == (0 if is_named else 1)
    assert all("Range" in request.headers for request in server.chunks)
    if name == "a.zarr":  # the archive's one shard is deflated, and so is needed whole
        assert sum(request.sent for request in server.log if "ignored" not in request.headers) < NOISE.nbytes / 10
    np.testing.assert_array_equal(data, NOISE)


@pytest.mark.parametrize(("etag", "ranges_later"), [(True, True), (True, False), (False, False)])
def test_an_archive_that_left_the_memory_is_not_called_changed(folder, serve, etag, ranges_later):
    server = serve(folder, ranges=False, etag=etag)
    image = omr.open_pyramid(f"{server.url}/d.zarr.zip")
    limit = whole_files.limit
    whole_files.resize(0)
    whole_files.resize(limit)
    server.ranges = ranges_later
    np.testing.assert_array_equal(loaded(image), DATA)


def test_a_part_of_a_file_that_is_stored_with_a_content_encoding(tmp_path, serve):
    content = NOISE.tobytes()[:5000]
    packed, encoded = gzip.compress(content), {"Content-Encoding": "gzip"}

    def answer(request):
        if "Range" in request.headers:
            return 206, {**encoded, "Content-Range": f"bytes 10-29/{len(packed)}"}, packed[10:30]
        return 200, encoded, packed

    reply = run(store_at(serve(tmp_path, fault=answer).url).get("chunk", Part(10, 20)))
    assert (reply.data, reply.size) == (content[10:30], 5000)


@pytest.mark.parametrize("header", [{"Retry-After": "2"}, {"RateLimit": '"resolvers";r=0;t=2'}], ids=str)
def test_a_job_waits_out_a_rate_limit_for_the_whole_host(folder, serve, impatient, caplog, monkeypatch, header):
    monkeypatch.setattr(client, "STALL_SECONDS", 8)
    server = serve(folder)
    first, second = (omr.open_pyramid(f"{server.url}/{name}") for name in ("a.zarr", "c.n5"))
    server.log.clear()
    server.fault = lambda request: (429, header, b"") if request is server.log[0] else None
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(loaded, first)
        until(rate_limit_waits)
        assert list(rate_limit_waits()) == [server.url.removeprefix("http://")]
        np.testing.assert_array_equal(loaded(second), DATA)
        np.testing.assert_array_equal(job.result(), DATA)
    assert min(request.time for request in server.log if "c.n5" in request.path) >= server.log[0].time + 2
    assert [record.name for record in caplog.records if "limits the rate" in record.message] == ["napari_ome_regions"]
    assert not rate_limit_waits()


def test_a_waiting_job_can_be_cancelled_and_browsing_does_not_wait(folder, serve):
    server, cancel = serve(folder), omr.Cancel()
    image, other = (omr.open_pyramid(f"{server.url}/{name}") for name in ("a.zarr", "c.n5"))
    server.fault = lambda request: (429, {"Retry-After": "60"}, b"")
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(loaded, image, cancel=cancel)
        try:
            until(rate_limit_waits)
            with pytest.raises(omr.ReadError, match="asks for a pause"):
                np.asarray(other.levels[0].data[0])
            with pytest.raises(omr.ReadError, match="asks for a pause"):  # these very chunks are the job's
                np.asarray(image.levels[0].data[0])
            assert not job.done()
            assert "asks for a pause" in str(store_at(server.url).refusal())
        finally:
            cancel.cancel()
        with pytest.raises(omr.CancelledError):
            job.result(30)
    until(lambda: not rate_limit_waits())
    assert store_at(server.url).refusal() is None


def test_a_save_waits_out_a_limit_that_it_meets_at_its_start(folder, serve, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "RETRY_SECONDS", 0.5)
    server = serve(folder)
    image = omr.open_pyramid(f"{server.url}/a.zarr")
    server.log.clear()
    server.fault = lambda request: (429, {"Retry-After": "1"}, b"") if request is server.log[0] else None
    np.testing.assert_array_equal(loaded(omr.open_pyramid(omr.save(image, tmp_path / "out.zarr").path)), DATA)


def test_a_job_does_not_wait_for_a_day(folder, serve):
    server = serve(folder)
    image = omr.open_pyramid(f"{server.url}/a.zarr")
    server.fault = lambda request: (429, {"Retry-After": "86400"}, b"")
    with pytest.raises(omr.ReadError, match="pause of 86400 s"):
        loaded(image)


def test_a_name_is_looked_up_once_for_all_connections(tmp_path, serve, monkeypatch):
    stores.write_image(tmp_path / "a.zarr", NOISE)
    server, names, look_up = serve(tmp_path, delay=0.05), [], socket.getaddrinfo
    monkeypatch.setattr(sockets, "_NAME_SECONDS", 600)
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda name, *a, **k: names.append(name) or look_up("127.0.0.1", *a, **k)
    )
    np.testing.assert_array_equal(loaded(omr.open_pyramid(f"http://localhost:{server.server_port}/a.zarr")), NOISE)
    assert len(server.connections) > 1
    assert names == ["localhost"]


FEW_FILES = """
import resource, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np, psutil
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
import napari_ome_regions as omr

def total(url):
    return int(np.asarray(omr.open_pyramid(url + "/a.zarr").levels[0].data[0]).sum())

def watch():
    while True:
        counts.append(psutil.Process().num_fds())
        time.sleep(0.01)

counts = []
threading.Thread(target=watch, daemon=True).start()
totals = [*map(total, sys.argv[1:]), *ThreadPoolExecutor(3).map(total, sys.argv[1:])]
print(max(counts), resource.getrlimit(resource.RLIMIT_NOFILE)[0], *totals)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limit")
def test_several_hosts_and_a_cdn_fit_in_256_open_files(tmp_path, serve, python):
    data = stores.noise((1, 120, 120))
    stores.write_image(tmp_path / "a.zarr", data, chunks=8)
    first, second, cdn = (serve(tmp_path, delay=0.2) for _ in range(3))
    hub = serve(tmp_path, delay=0.2, fault=lambda request: (302, {"Location": cdn.url + request.path}, b""))
    result = python(FEW_FILES, first.url, second.url, hub.url)
    assert not result.stderr
    most, limit, *totals = map(int, result.stdout.split())
    assert (limit, totals) == (256, [data.sum()] * 6)
    assert 100 < most < 200
    assert len(cdn.connections) < len(cdn.log) * 0.75  # they are reused, and not handed to and fro


HUNG_MOUNT = """
import os, sys, threading
import numpy as np
import napari_ome_regions as omr
from napari_ome_regions.storage.loop import THREADS, run

hung, *others = sys.argv[1:]
image, stuck = omr.open_pyramid(hung), threading.Semaphore(0)

def hanging(call):
    def wrapped(path, *arguments, **options):
        if str(path).startswith(hung):
            stuck.release()
            threading.Event().wait()
        return call(path, *arguments, **options)
    return wrapped

os.open, os.path.realpath = hanging(os.open), hanging(os.path.realpath)
store = image.levels[0].voxels.source.store
threading.Thread(target=lambda: run(store.identify(hung[1:])), daemon=True).start()
stuck.acquire()
threading.Thread(target=lambda: np.asarray(image.levels[0].data[0]), daemon=True).start()
for _ in range(THREADS - 1):
    stuck.acquire()
print(*(np.asarray(omr.open_pyramid(other).levels[0].data).sum() for other in others))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="the script takes paths to start with a slash")
def test_a_hung_mount_holds_up_neither_other_sources_nor_the_exit(tmp_path, folder, serve, python):
    hung = stores.write_image(tmp_path / "a.zarr", stores.noise((1, 96, 96)), chunks=8)
    result = python(HUNG_MOUNT, hung, folder / "a.zarr", folder / "d.zarr.zip", f"{serve(folder).url}/a.zarr")
    assert (result.returncode, result.stdout.split()) == (0, [str(DATA.sum())] * 3)
