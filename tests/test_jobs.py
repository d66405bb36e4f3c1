import asyncio
import threading

import pytest

import napari_ome_regions as omr
from napari_ome_regions.storage.loop import run


def test_a_read_started_on_the_io_thread_raises_rather_than_waits_for_itself():
    async def nested():
        return run(asyncio.sleep(0))

    with pytest.raises(RuntimeError, match="I/O thread"):
        run(nested())
    assert run(asyncio.sleep(0, "alive")) == "alive"


def test_a_wait_ends_with_its_event_or_with_cancelling_and_is_never_one_long_sleep():
    class Event(threading.Event):
        def wait(self, timeout=None):
            timeouts.append(timeout)
            if len(timeouts) == 3:
                end()
            return super().wait(timeout)

    timeouts, cancel, event = [], omr.Cancel(), Event()
    end = event.set
    cancel.wait_for(event)
    assert len(timeouts) == 3
    assert max(timeouts) <= 0.1
    timeouts, end = [], cancel.cancel
    with pytest.raises(omr.CancelledError):
        cancel.wait_for(Event())
