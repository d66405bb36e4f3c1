"""How many bytes are worth having on their way from a server.

Replies share the link, so with too many under way they all end late, and together. With too few it stands idle.
The window is what the link delivers in a little while, judged by the replies of the last seconds.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

FAST_RATE = 125e6
"""In bytes a second: what a link is taken for until it has shown itself slower."""
_FIRST_WINDOW = 12 * 2**20
_LEAST_WINDOW = 2**21
_LEAST_SPAN = 0.4
"""In seconds: the window holds at least this much of the link's time."""
_QUEUED_SECONDS = 0.15
"""A reply that takes this much longer than the latency has waited for others."""
TELLING_BYTES = 2**20
"""Fewer than these say nothing of the rate."""
_PACE = 2
"""Requests are spread out at this many times the rate, so that a link that has become faster shows it."""
_SLACK_SECONDS = 0.02
"""Timers are no finer than this on Windows, so lost time is made up for."""
_PERIOD_SECONDS = 0.1
_MEMORY_SECONDS = 3


class Mark(NamedTuple):
    """The moment of a request."""

    time: float
    received: int


class Link:
    def __init__(self) -> None:
        self.rate = FAST_RATE
        self.latency: float | None = None
        """Of a request for next to nothing."""
        self.pinged_at: float | None = None
        self._window: float | None = None
        self._quickest: float | None = None
        self._received = 0
        self._periods: deque[list[float]] = deque(maxlen=256)
        """When each began, and the bytes that have come for the requests made in it."""
        self._next_start = 0.0
        self._lock = threading.Lock()

    @property
    def _span(self) -> float:
        # Some servers take far longer over a chunk than over a ping. A shorter span would shrink the window for ever.
        return max(_LEAST_SPAN, 4 * (self.latency or 0), 1.25 * (self._quickest or 0))

    @property
    def _first_window(self) -> float:
        """Enough to keep a fast link full until the first replies come."""
        waited = 0 if self.pinged_at is None else min(time.monotonic() - self.pinged_at, 1)
        return max(_FIRST_WINDOW, 1.2 * FAST_RATE * (waited if self.latency is None else self.latency))

    @property
    def window(self) -> float:
        return self._window or self._first_window

    def mark(self) -> Mark:
        now = time.monotonic()
        with self._lock:
            if not self._periods or now - self._periods[-1][0] > _PERIOD_SECONDS:
                self._periods.append([now, 0])
            return Mark(now, self._received)

    def record(self, asked: Mark, nbytes: int) -> None:
        """A reply has come. From any thread."""
        seconds, latency = time.monotonic() - asked.time, self.latency
        if latency is None or seconds <= latency / 2:  # it may have come from the cache on disk
            return
        with self._lock:
            self._received += nbytes
            self._quickest = min(self._quickest or seconds, seconds)
            arrived = self._received - asked.received
            rate = self._least_rate(asked, nbytes, min(latency, self._quickest))
            self.rate = max(self.rate, rate)
            # A link that was not kept busy may be faster than it seems, so only a busy one narrows the window.
            if seconds > latency + _QUEUED_SECONDS and arrived >= TELLING_BYTES:
                self.rate = rate
                has_queued = seconds > self._quickest + _QUEUED_SECONDS and arrived >= 2 * _LEAST_WINDOW
                if has_queued or arrived >= self.window / 2:
                    self._window = max(_LEAST_WINDOW, rate * self._span)
            if rate * self._span > (self._window or 2 * self._first_window):
                self._window = rate * self._span

    def _least_rate(self, asked: Mark, nbytes: int, latency: float) -> float:
        """Count a reply. What was both asked for and delivered since some moment shows that the link is this fast."""
        now, total, rate = time.monotonic(), 0.0, 0.0
        for period in reversed(self._periods):
            began = period[0]
            if began <= asked.time:
                period[1] += nbytes
                nbytes = 0
            total += period[1]
            rate = max(rate, total / max(now - began - latency, (now - began) / 3, _SLACK_SECONDS))
            if began < asked.time - _MEMORY_SECONDS:
                break
        return rate

    def delay(self, flying: float, *, is_ahead: bool) -> float:
        """Seconds until a request may join the `flying` bytes under way. Infinite: not before a reply."""
        window = self.window
        # Looking ahead leaves room, but still has to cover the latency, or it would use only a part of the link.
        if flying >= (min(window, max(window / 2, 1.6 * self.rate * (self.latency or 0))) if is_ahead else window):
            return _SLACK_SECONDS if self.latency is None and self.pinged_at else math.inf
        # Requests are spread out, or their replies would end together too, and then leave the link idle.
        return 0 if flying < window / 4 else max(0, self._next_start - time.monotonic())

    def started(self, nbytes: float) -> None:
        pace = 1.1 * FAST_RATE if self._window is None else _PACE * self._window / self._span
        now = time.monotonic()
        self._next_start = min(max(self._next_start, now - _SLACK_SECONDS), now) + nbytes / pace

    def rest(self) -> None:
        """Nothing is under way. A wide window is earned anew, as it may stem from a cache on the way."""
        if self.window > 2 * self._first_window:
            self._window = None


_links: dict[tuple[int, Hashable], Link] = {}


def link_of(lane: Hashable) -> Link:
    key = os.getpid(), lane  # a forked child would wait for its parent's ping
    return _links.get(key) or _links.setdefault(key, Link())
