"""Threads for calls that may never return, such as a read from a hung mount."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextvars
import functools
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 5
_running: set[concurrent.futures.Future[Any]] = set()


class Threads:
    """A pool that starts threads on demand and ends idle ones.

    Python joins the threads of a ThreadPoolExecutor at exit, so one that hangs there would keep the process alive.
    """

    def __init__(self, name: str, most: int) -> None:
        self._name, self._most = f"ome-regions-{name}", most
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._queue: queue.SimpleQueue[tuple[concurrent.futures.Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        if self._process != os.getpid():  # a forked child has none of its parent's threads
            self._reset()
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        with self._lock:
            self._queue.put((future, functools.partial(contextvars.copy_context().run, work, *arguments)))
            self._unfinished += 1
            is_short = self._threads < min(self._unfinished, self._most)
            if is_short:
                self._threads += 1
        if is_short:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        return await asyncio.wrap_future(future)

    def _serve(self) -> None:
        while True:
            try:
                self._call(*self._queue.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                with self._lock:
                    if self._threads > self._unfinished:
                        self._threads -= 1
                        return

    def _call(self, future: concurrent.futures.Future[T], work: Callable[[], T]) -> None:
        _running.add(future)
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
        _running.discard(future)
        with self._lock:
            self._unfinished -= 1


@atexit.register
def _let_finish() -> None:
    """A decoder should not be running while the interpreter is taken down."""
    concurrent.futures.wait(_running.copy(), timeout=1)
