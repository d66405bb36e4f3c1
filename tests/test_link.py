"""How much is asked for at once: on a modelled link with a clock of its own, and in which order."""

import math
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import stores

import napari_ome_regions as omr
from napari_ome_regions.storage.chunks import link as links
from napari_ome_regions.storage.chunks.fetcher import Urgency, claim

TICK = 0.002


@pytest.fixture
def model(monkeypatch):
    """Replies wait for the latency, and then share the rate equally, as TCP connections do."""
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(links, "time", clock)

    def view(link, rate, latency, size, count, ping=None):
        start, flying, ends, left = clock.now, [], [], count
        link.pinged_at = link.pinged_at or start
        link.rest()
        while len(ends) < count:
            if clock.now - link.pinged_at >= (ping or latency):
                link.latency = ping or latency
            while left and not link.delay(len(flying) * size, is_ahead=False):
                flying.append(SimpleNamespace(mark=link.mark(), left=size))
                link.started(size)
                left -= 1
            clock.now += TICK
            sending = [reply for reply in flying if clock.now - reply.mark.time > latency]
            room = rate * TICK
            for number, reply in enumerate(sorted(sending, key=lambda reply: reply.left)):
                share = min(reply.left, room / (len(sending) - number))
                reply.left, room = reply.left - share, room - share
            for reply in [reply for reply in sending if reply.left <= 0]:
                flying.remove(reply)
                link.record(reply.mark, size)
                ends.append(clock.now - start)
        return ends

    return view


@pytest.mark.parametrize("size", [160_000, 1_000_000])
@pytest.mark.parametrize(("megabits", "latency"), [(20, 0.03), (100, 0.1), (100, 0.3), (1000, 0.05), (1000, 0.25)])
def test_the_link_stays_full_from_the_first_view_on(model, megabits, latency, size):
    link, rate, count = links.Link(), megabits * 1e6 / 8, math.ceil(min(megabits / 2, 100) * 1e6 / size)
    for _ in range(3):
        ends = model(link, rate, latency, size, count)
        assert ends[-1] < 1.05 * count * size / rate + 2 * latency + 0.02


@pytest.mark.parametrize("size", [160_000, 1_000_000])
def test_on_a_slow_link_chunks_arrive_one_after_another(model, size):
    link, count = links.Link(), 50_000_000 // size
    first, *_, later = (model(link, 12.5e6, 0.1, size, count) for _ in range(4))
    assert first[0] < 1.3
    assert later[0] < 0.6
    assert later[count // 2] < 0.62 * later[-1]
    assert link.rate == pytest.approx(12.5e6, rel=0.1)


def test_a_server_that_is_slow_over_chunks_is_not_taken_for_a_slow_link(model):
    link = links.Link()
    for count in (100, 8, 8, 8):
        model(link, 125e6, 0.7, 200_000, count, ping=0.02)
    assert model(link, 125e6, 0.7, 200_000, 256, ping=0.02)[-1] < 5 * 0.8


@pytest.fixture
def gated(tmp_path, serve):
    """An image of 8 × 8 heavy chunks and its light labels, on a link with room for two."""

    def make(**options):
        stores.write_image(tmp_path / "em.zarr", stores.noise((48, 384, 384)), chunks=48, compressors=None, **options)
        stores.write_image(tmp_path / "ids.zarr", np.ones((48, 384, 384), "uint8"), chunks=48)
        server = serve(tmp_path)
        em, ids = (omr.open_pyramid(f"{server.url}/{name}.zarr").levels[0].voxels.source for name in ("em", "ids"))
        link = links.link_of(em.lane)
        link._window, link.pinged_at, link.record = 2 * em.nbytes, 1, lambda *_: None
        return server, em, ids

    return make


CENTRE_OUT = sorted(((0, y, x) for y in range(8) for x in range(8)), key=lambda i: math.hypot(i[1] - 3.5, i[2] - 3.5))


@pytest.mark.parametrize("options", [{}, {"version": "0.5", "shards": 384}], ids=["files", "shard"])
def test_chunks_come_roughly_in_order_and_the_older_claim_first(gated, options):
    server, em, _ = gated(**options)
    gate, order = threading.Event(), []
    server.fault = lambda request: gate.wait(10) and None
    parts = CENTRE_OUT[-4:], CENTRE_OUT[:-4]
    for held in [claim(em, part, Urgency.VISIBLE, lambda index, _: order.append(index)) for part in parts]:
        gate.set()
        held.wait(omr.Cancel())
    assert set(parts[0]) <= set(order[:12])
    assert set(parts[1][:4]) <= set(order[:28])
    assert server.most_active <= 6


def test_light_chunks_do_not_wait_for_heavy_ones(gated):
    server, em, ids = gated()
    server.fault = lambda request: "silent" if "em.zarr" in request.path else None
    server.delay = 0.2
    heavy = claim(em, CENTRE_OUT, Urgency.VISIBLE)
    claim(ids, CENTRE_OUT, Urgency.VISIBLE).wait(omr.Cancel())
    heavy.release()
    assert sum("em.zarr" in request.path for request in server.chunks) == 2
    assert server.most_active > 32


def test_looking_ahead_keeps_little_on_the_link_and_holds_up_nothing_visible(gated):
    server, em, _ = gated()
    asked = threading.Event()
    server.fault = lambda request: (asked.set() or "silent") if "/0/0/" in request.path else None
    ahead = claim(em, [(0, 0, x) for x in range(8)], Urgency.AHEAD)
    assert asked.wait(10)
    claim(em, [(0, 5, x) for x in range(8)], Urgency.VISIBLE).wait(omr.Cancel())
    ahead.release()
    assert sum("/0/0/" in request.path for request in server.chunks) == 1


def test_a_view_in_the_disk_cache_is_confirmed_in_one_round(gated):
    server, em, _ = gated()
    claim(em, CENTRE_OUT, Urgency.VISIBLE).wait(omr.Cancel())
    again = omr.open_pyramid(f"{server.url}/em.zarr").levels[0].voxels.source
    server.log.clear()
    server.delay = 0.3
    claim(again, CENTRE_OUT, Urgency.VISIBLE).wait(omr.Cancel())
    assert server.most_active > 32
    assert len(server.chunks) == 64
    assert sum(request.sent for request in server.chunks) <= 64


def test_a_view_does_not_queue_behind_a_job_that_sits_out_a_pause(gated, monkeypatch):
    server, em, _ = gated()
    monkeypatch.setattr(em.store, "slots", 2)
    server.fault = lambda request: (429, {"Retry-After": "60"}, b"")
    job = claim(em, CENTRE_OUT, Urgency.BULK)
    for _ in range(1000):
        if job.done.wait(0.01) or em.refusal():
            break
    with pytest.raises(omr.ReadError, match="pause"):
        claim(em, CENTRE_OUT[-1:], Urgency.VISIBLE).wait(omr.Cancel())
    assert not job.done.is_set()
    job.release()
