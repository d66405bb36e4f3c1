"""Hosts that have asked for a pause, which the reads of a job sit out together."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from dataclasses import dataclass

_REMINDER_SECONDS = 30

_log = logging.getLogger("napari_ome_regions")


@dataclass
class _Pause:
    until: float = 0
    waiting: int = 0
    said_at: float = -math.inf


_pauses: dict[str, _Pause] = {}


def rate_limit_waits() -> dict[str, float]:
    """The hosts for which a job is waiting now, each with the seconds that are left. Cheap, and for any thread."""
    now = time.monotonic()
    return {host: pause.until - now for host, pause in _pauses.copy().items() if pause.waiting and pause.until > now}


def pause_host(host: str, seconds: float) -> None:
    pause = _pauses.setdefault(host, _Pause())
    pause.until = max(pause.until, time.monotonic() + seconds)


async def sit_out(host: str) -> float:
    """Wait until `host` may be asked again. Returns the seconds that this took."""
    started = time.monotonic()
    if (pause := _pauses.get(host)) is None or pause.until <= started:
        return 0
    if started - pause.said_at > _REMINDER_SECONDS:
        pause.said_at = started
        _log.warning(
            "%s limits the rate of requests. Waiting %d s, as it asks.", host, math.ceil(pause.until - started)
        )
    pause.waiting += 1
    try:
        while (left := pause.until - time.monotonic()) > 0:
            await asyncio.sleep(left)
    finally:
        pause.waiting -= 1
    return time.monotonic() - started
