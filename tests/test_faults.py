"""One contract for every store: the right pixels or an error, through each way of reading."""

import asyncio
import contextlib
import itertools
import os
import random
import selectors
import shutil
import ssl
import threading
import time
import traceback

import numpy as np
import pytest
import stores
import trustme
import zarr
from stores import SPARSE as DATA
from yarl import URL

import napari_ome_regions as omr
from napari_ome_regions.cli.main import main
from napari_ome_regions.storage.stores import client
from napari_ome_regions.storage.stores.sockets import sockets_of

LAYOUTS = {"v2": "a.zarr", "sharded": "b.zarr", "n5": "c.n5", "zip": "d.zarr.zip"}


@pytest.fixture(
    params=[*itertools.product(["http", "s3"], ["v2", "sharded"]), ("http", "n5"), ("http", "zip")], ids="-".join
)
def remote(request, folder, serve, monkeypatch):
    protocol, layout = request.param
    server = serve(folder.parent, listing="s3")
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    server.source = f"{'s3:/' if protocol == 's3' else server.url}/bucket/{LAYOUTS[layout]}"
    server.layout = layout
    return server


def by_planes(image, _):
    return np.stack([np.asarray(plane) for plane in image.levels[0].data])


def by_dask(image, _):
    return (image.levels[0].data + 0).compute()


def by_load(image, _):
    return np.asarray(omr.load(omr.plan_crop(image))[0].levels[0].data)


def by_save(image, scratch):
    try:
        return zarr.open_array(omr.save(image, scratch / "out.zarr", overwrite=True).path / "s0")[:]
    except omr.OmeRegionsError:
        assert not list(scratch.iterdir())
        raise


WAYS = [by_planes, by_dask, by_load, by_save]


def on_chunks(fault):
    return lambda request: fault if request.is_chunk else None


def test_a_fifth_of_replies_fail_and_the_pixels_are_right(remote, tmp_path):
    dice = random.Random(1)
    remote.fault = lambda request: dice.choice([503, 429, "cut"]) if dice.random() < 0.2 else None
    for read in WAYS:
        np.testing.assert_array_equal(read(omr.open_pyramid(remote.source), tmp_path), DATA)
    assert main(["crop", remote.source, str(tmp_path / "cli.zarr")]) == 0
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "cli.zarr/s0")[:], DATA)


@pytest.mark.parametrize(
    "quirk", [{"ranges": False}, {"length": False}, {"gzip": True}, {"etag": False}, {"absent": 403}], ids=str
)
def test_quirky_servers_give_the_right_pixels(remote, tmp_path, quirk):
    vars(remote).update(quirk)
    for read in WAYS:
        np.testing.assert_array_equal(read(omr.open_pyramid(remote.source), tmp_path), DATA)


def test_redirects_are_followed(remote, serve, tmp_path):
    other = serve(remote.folder, listing="s3")
    remote.fault = lambda request: (307, {"Location": f"{other.url}{request.path}?{request.query}"}, b"")
    np.testing.assert_array_equal(by_load(omr.open_pyramid(remote.source), tmp_path), DATA)


@pytest.mark.parametrize(
    "fault",
    [
        500,
        429,
        "silent",
        "stall",
        204,
        403,
        401,
        (200, {}, b"<!DOCTYPE html><p>Log in"),
        (200, {}, b""),
        (200, {}, b"\x28\xb5\x2f\xfd"),
    ],
    ids=lambda fault: str(fault)[:30],
)
def test_a_lasting_fault_is_an_error_and_is_not_cached(remote, impatient, tmp_path, fault):
    image = omr.open_pyramid(remote.source)
    remote.fault = (lambda request: fault) if fault == 403 else on_chunks(fault)
    for read in WAYS if fault not in (500, 429, "silent", "stall") else [by_planes, by_save]:
        with pytest.raises(omr.ReadError, match=LAYOUTS[remote.layout]):
            read(image, tmp_path)
    remote.fault = lambda request: None
    np.testing.assert_array_equal(by_planes(image, tmp_path), DATA)


class SkippingSelector(selectors.DefaultSelector):
    """Where a loop would sleep, its clock jumps ahead instead."""

    now = 0.0

    def select(self, timeout=None):
        events = super().select(None if timeout is None else min(timeout, 0.2))
        if not events:
            self.now += timeout or 0
        return events


@pytest.mark.parametrize("pause", [None, 19, 60])
def test_the_retry_rules_end_within_30_seconds(folder, serve, pause):
    """With the real limits. The worst case is a stall in an attempt that starts just in time."""
    server = serve(folder)
    server.fault = lambda _: (503, {"Retry-After": pause}, b"") if pause and len(server.log) == 1 else "silent"
    selector = SkippingSelector()

    class Loop(asyncio.SelectorEventLoop):
        def time(self):
            return selector.now

    async def read():
        with pytest.raises(omr.ReadError, match="pause of 60 s" if pause == 60 else "sent nothing"):
            await client.Client().get(URL(server.url), "it", 0, {})
        await sockets_of(asyncio.get_running_loop()).close()

    with asyncio.Runner(loop_factory=lambda: Loop(selector)) as runner:
        runner.run(read())
    assert (0 if pause == 60 else 20) <= selector.now < 30


@pytest.fixture
def plain(folder, serve):
    server = serve(folder)
    server.image = omr.open_pyramid(f"{server.url}/a.zarr")
    return server


def one_chunk(server):
    return np.asarray(server.image.levels[0].data[:, 32:64, 32:64])


def test_retries_are_bounded_and_spread(plain):
    plain.fault = on_chunks(503)
    with pytest.raises(omr.ReadError, match="HTTP 503"):
        one_chunk(plain)
    assert len(plain.chunks) == client.ATTEMPTS


def test_retry_after_is_honoured(plain):
    plain.fault = lambda request: (429, {"Retry-After": "1"}, b"") if len(plain.chunks) == 1 else None
    np.testing.assert_array_equal(one_chunk(plain), DATA[:, 32:64, 32:64])
    assert plain.chunks[1].time - plain.chunks[0].time >= 1


def test_a_slow_link_is_not_cut_off(plain, impatient):
    plain.fault = on_chunks("slow")  # 1.5 s in all, against a patience of 0.4 s
    np.testing.assert_array_equal(one_chunk(plain), DATA[:, 32:64, 32:64])
    assert len(plain.chunks) == 1


def test_a_server_that_is_gone(plain):
    plain.stop()
    with pytest.raises(omr.ReadError, match="cannot be reached"):
        one_chunk(plain)


def test_a_silent_server_can_be_cancelled_and_holds_up_no_other(plain, folder, serve):
    cancel, other = omr.Cancel(), serve(folder)
    plain.fault = on_chunks("silent")

    def meanwhile():
        other.read = by_load(omr.open_pyramid(f"{other.url}/a.zarr"), None)
        cancel.cancel()

    threading.Timer(0.2, meanwhile).start()
    with pytest.raises(omr.CancelledError):
        omr.load(omr.plan_crop(plain.image), cancel=cancel)
    np.testing.assert_array_equal(other.read, DATA)


def test_403_is_absent_only_where_known_absent_keys_get_it_too(plain):
    plain.fault = on_chunks(403)
    with pytest.raises(omr.AccessDeniedError, match="Access denied"):
        one_chunk(plain)


def test_a_token_that_expires_on_a_server_that_denies_absent_keys(folder, serve):
    server = serve(folder, absent=403)
    data = omr.open_pyramid(f"{server.url}/a.zarr").levels[0].data
    np.testing.assert_array_equal(data[0, :32], DATA[0, :32])
    server.fault = lambda request: 403
    with pytest.raises(omr.AccessDeniedError):
        np.asarray(data[0, 32:])


def test_an_absent_chunk_is_the_fill_value_and_an_absent_read_is_said(tmp_path, cli):
    path = stores.write_image(tmp_path / "a.zarr", DATA, fill_value=9)
    (path / "s0/0/1/1").unlink()
    image = omr.open_pyramid(path)
    with pytest.warns(omr.NothingStoredWarning, match="No data is stored"):
        assert (np.asarray(image.levels[0].data[:, 32:64, 32:64]) == 9).all()
    hole = omr.Region(y=(0.32, 0.6), x=(0.32, 0.6))
    assert "nothing-stored" in [finding.code for finding in omr.load(omr.plan_crop(image, hole))[0].findings]
    assert "No data is stored" in cli("crop", path, tmp_path / "out.zarr", "--y", ".32:.6", "--x", ".32:.6")[2]


@pytest.mark.parametrize("layout", LAYOUTS.values())
@pytest.mark.parametrize("is_remote", [False, True])
def test_an_unplugged_drive_is_an_error(folder, tmp_path, serve, layout, is_remote):
    drive = shutil.copytree(folder, tmp_path / "drive")
    image = omr.open_pyramid(f"{serve(drive).url}/{layout}" if is_remote else drive / layout)
    drive.rename(tmp_path / "elsewhere")
    with pytest.raises(omr.ReadError, match=r"no longer there|removed"):
        by_planes(image, None)
    time.sleep(0.3)  # a read that joined a request from while it was away would rightly fail with that
    (tmp_path / "elsewhere").rename(drive)
    np.testing.assert_array_equal(by_planes(image, None), DATA)


@pytest.mark.parametrize("keep", [0, 0.5])
@pytest.mark.parametrize("key", ["a.zarr/s0/0/1/1", "b.zarr/s0/c/0/1/1", "c.n5/1/1/0"])
def test_a_truncated_file_is_named(folder, tmp_path, key, keep):
    path = shutil.copytree(folder, tmp_path / "copy") / key
    os.truncate(path, int(path.stat().st_size * keep))
    with pytest.raises(omr.CorruptDataError) as caught:
        by_load(omr.open_pyramid(tmp_path / "copy" / key.split("/")[0]), None)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize("where", ["local", "etag", "no etag"])
def test_a_shard_replaced_between_its_index_and_its_data(tmp_path, serve, where):
    # Uncompressed, and with a chunk fewer at the front, so that the old index points at plausible wrong bytes.
    first, second = stores.noise((32, 64, 64), seed=1), stores.noise((32, 64, 64), seed=2)
    first[:, 32:, 32:] = second[:, :32, :32] = 0
    path = stores.write_image(tmp_path / "a.zarr", first, version="0.5", shards=64, compressors=None)
    source = path if where == "local" else f"{serve(tmp_path, etag=where == 'etag').url}/a.zarr"
    data = omr.open_pyramid(source).levels[0].data
    np.testing.assert_array_equal(data[0, :32, :32], first[0, :32, :32])
    zarr.open_array(path / "s0")[:] = second
    np.testing.assert_array_equal(data[0, 32:, :32], second[0, 32:, :32])


def test_a_proxy_from_the_environment(folder, serve, monkeypatch):
    origin, proxy = serve(folder), serve(folder)  # it answers the absolute URLs that a proxy is asked for
    monkeypatch.setenv("http_proxy", proxy.url)
    np.testing.assert_array_equal(by_load(omr.open_pyramid(f"{origin.url}/a.zarr"), None), DATA)
    assert proxy.chunks
    assert not origin.log
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    omr.open_pyramid(f"{origin.url}/a.zarr")
    assert origin.log


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE"])
def test_a_custom_ca(folder, serve, tmp_path, monkeypatch, variable):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    source = f"{serve(folder, tls=context).url}/a.zarr"
    with pytest.raises(omr.ReadError, match="certificate"):
        omr.open_pyramid(source)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    np.testing.assert_array_equal(by_load(omr.open_pyramid(source), None), DATA)


@pytest.mark.parametrize("fault", [None, 500, 403, "cut", (302, {"Location": "file:///etc/hosts"}, b"")], ids=str)
def test_a_query_token_is_sent_and_never_shown(folder, serve, tmp_path, impatient, caplog, fault):
    import pickle

    secret = "hunter" + "2"
    server = serve(folder)
    server.fault = lambda request: 403 if f"sig={secret}" not in request.query else fault if request.is_chunk else None
    caplog.set_level("DEBUG")
    container = omr.open_container(f"{server.url.replace('//', f'//me:{secret}@')}/a.zarr?sig={secret}")
    image = container.open()
    texts = [
        repr(container),
        repr(container.find()),
        repr(image),
        image.source,
        str(pickle.dumps(image.levels[0].data)),
    ]
    with pytest.raises(omr.ReadError) if fault else contextlib.nullcontext() as caught:
        np.testing.assert_array_equal(by_save(image, tmp_path), DATA)
    texts += traceback.format_exception(caught.value) if fault else map(str, stores.listing_of(tmp_path).values())
    assert not [text for text in [*texts, caplog.text] if secret in text]


def test_a_redirect_cannot_lead_to_a_local_file(plain, folder):
    plain.fault = lambda request: (302, {"Location": (folder / request.path[1:]).as_uri()}, b"")
    with pytest.raises(omr.ReadError, match="not a web address"):
        one_chunk(plain)


def test_secrets_do_not_follow_a_redirect_to_another_host(folder, serve, monkeypatch):
    home, other = serve(folder.parent), serve(folder.parent)
    home.fault = lambda request: (302, {"Location": other.url + request.path}, b"")
    keys = {"key": "dummy", "secret": "dummy", "token": "dummy", "endpoint_url": home.url}
    for source in (f"{home.url.replace('//', '//me:dummy@')}/bucket/a.zarr?sig=dummy", "s3://bucket/a.zarr"):
        np.testing.assert_array_equal(by_load(omr.open_pyramid(source, storage_options=keys), None), DATA)
    assert all("Authorization" in request.headers for request in home.log)
    assert not [request for request in other.log if "dummy" in str(request) or "Authorization" in request.headers]


@pytest.mark.parametrize("layout", ["a.zarr", "b.zarr"])
def test_a_drive_that_comes_back_just_after_a_chunk_was_missed_gives_no_zeros(folder, serve, layout):
    server = serve(folder)
    data = omr.open_pyramid(f"{server.url}/{layout}").levels[0].data
    server.fault = lambda request: 404
    with pytest.raises(omr.ReadError, match="no longer there"):
        np.asarray(data[:, 32:64, 32:64])
    server.log.clear()
    server.fault = lambda request: 404 if request.is_chunk and len(server.chunks) == 1 else None
    np.testing.assert_array_equal(data[:, 32:64, 32:64], DATA[:, 32:64, 32:64])
