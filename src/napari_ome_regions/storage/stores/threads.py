"""Threads that work for the I/O loop: on calls that may never return, such as a read from a hung mount, or decoding."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import contextvars
import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 5
_EXIT_SECONDS = 1
_running: set[asyncio.Future[Any]] = set()

_Call = tuple[asyncio.Future[Any], contextvars.Context, Callable[..., Any], tuple[Any, ...]]
_Ending = tuple[asyncio.Future[Any], Any, BaseException | None]


class Threads:
    """A pool that starts threads on demand and ends idle ones.

    Python joins the threads of a ThreadPoolExecutor at exit, so one that hangs there would keep the process alive.
    It also wakes the loop once for each result, which costs more than decoding a small chunk.
    """

    def __init__(self, name: str, most: int) -> None:
        self._name, self._most = f"ome-regions-{name}", most
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._queue: queue.SimpleQueue[_Call] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0
        self._finished: dict[asyncio.AbstractEventLoop, list[_Ending]] = {}

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        if self._process != os.getpid():  # a forked child has none of its parent's threads
            self._reset()
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with self._lock:
            self._queue.put((future, contextvars.copy_context(), work, arguments))
            self._unfinished += 1
            is_short = self._threads < min(self._unfinished, self._most)
            if is_short:
                self._threads += 1
        if is_short:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        return await future

    def _serve(self) -> None:
        while True:
            try:
                self._call(*self._queue.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                with self._lock:
                    if self._threads > self._unfinished:
                        self._threads -= 1
                        return

    def _call(
        self,
        future: asyncio.Future[T],
        context: contextvars.Context,
        work: Callable[..., T],
        arguments: tuple[Any, ...],
    ) -> None:
        _running.add(future)
        try:
            self._finish(future, None if future.cancelled() else context.run(work, *arguments), None)
        except BaseException as error:
            self._finish(future, None, error)
        _running.discard(future)

    def _finish(self, future: asyncio.Future[Any], result: Any, error: BaseException | None) -> None:
        loop = future.get_loop()
        with self._lock:
            self._unfinished -= 1
            is_first = loop not in self._finished
            self._finished.setdefault(loop, []).append((future, result, error))
        if is_first:
            with contextlib.suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(self._hand_over, loop)

    def _hand_over(self, loop: asyncio.AbstractEventLoop) -> None:
        with self._lock:
            finished = self._finished.pop(loop)
        for future, result, error in finished:
            if future.cancelled():
                continue
            if error is None:
                future.set_result(result)
            else:  # a future refuses a StopIteration
                future.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)


decoders = Threads("decode", max(2, min(16, os.cpu_count() or 1)))
"""They wait for nothing but the CPU, so more of them than cores would only queue for the interpreter."""

lone_decoder = Threads("decode", 1)
"""For chunks that are many short numpy calls. Two threads hand the interpreter over at each, and take twice as long."""


@atexit.register
def _let_finish() -> None:
    """A decoder should not be running while the interpreter is taken down."""
    deadline, running = time.monotonic() + _EXIT_SECONDS, _running.copy()
    while running & _running and time.monotonic() < deadline:
        time.sleep(0.005)
