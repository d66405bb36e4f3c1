"""The one background event loop on which all I/O runs, and cancelling work on it."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from napari_ome_regions.errors import CancelledError
from napari_ome_regions.storage.rest import rest

T = TypeVar("T")
U = TypeVar("U")

THREADS = max(4, min(16, os.cpu_count() or 1))
"""For decoding and local reads. At least four, because network drives make threads wait."""

WAIT_SLICE_SECONDS = 0.05
"""No wait is longer than this at a time, because on Windows Ctrl-C does not interrupt one."""


class Cancel:
    """Pass one to a long call, and call `cancel()` from any thread to make that call raise CancelledError."""

    def __init__(self) -> None:
        self.cancelled = False
        self._callbacks: list[Callable[[], object]] = []

    def cancel(self) -> None:
        self.cancelled = True
        for callback in list(self._callbacks):
            callback()

    def check(self) -> None:
        if self.cancelled:
            raise CancelledError("Cancelled.")

    def wait_for(self, event: threading.Event) -> None:
        """Return once `event` is set. Cancelling and Ctrl-C end the wait, on Windows too."""
        self.check()
        while not event.wait(WAIT_SLICE_SECONDS):
            self.check()

    @contextlib.contextmanager
    def calling(self, callback: Callable[[], object]) -> Iterator[None]:
        """Within the block, cancelling calls `callback`."""
        self._callbacks.append(callback)
        try:
            self.check()
            yield
        finally:
            self._callbacks.remove(callback)


class _Runtime:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(concurrent.futures.ThreadPoolExecutor(THREADS, "ome-regions-read"))
        self.closers: list[Callable[[], Awaitable[object]]] = []
        self.thread = threading.Thread(target=self.loop.run_forever, name="ome-regions-io", daemon=True)
        self.thread.start()

    async def close(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for closer in self.closers:
            await closer()


_runtimes: dict[int, _Runtime] = {}  # by process: a forked child has no thread to run its parent's loop
_lock = threading.Lock()


def _runtime() -> _Runtime:
    with _lock:
        if os.getpid() not in _runtimes:
            _runtimes[os.getpid()] = _Runtime()
        return _runtimes[os.getpid()]


def event_loop() -> asyncio.AbstractEventLoop:
    return _runtime().loop


def at_exit(closer: Callable[[], Awaitable[object]]) -> None:
    _runtime().closers.append(closer)


@atexit.register
def _close() -> None:
    if runtime := _runtimes.get(os.getpid()):
        concurrent.futures.wait([asyncio.run_coroutine_threadsafe(runtime.close(), runtime.loop)], timeout=1)


def run(work: Coroutine[Any, Any, T], cancel: Cancel | None = None) -> T:
    """Run `work` on the I/O loop and wait for it. Ctrl-C and `cancel` stop it."""
    if threading.current_thread() is _runtime().thread:
        work.close()
        raise RuntimeError("A read was started on the I/O thread, which would wait for itself. Use another thread.")
    rest.end()
    cancel, done = cancel or Cancel(), threading.Event()
    future = asyncio.run_coroutine_threadsafe(work, event_loop())
    try:
        future.add_done_callback(lambda _: done.set())
        with cancel.calling(future.cancel):
            cancel.wait_for(done)
            return future.result()
    except concurrent.futures.CancelledError:
        raise CancelledError("Cancelled.") from None
    finally:
        future.cancel()


async def gather(work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but the first failure stops the rest."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def map_bounded(work: Callable[[U], Awaitable[T]], items: Sequence[U], at_once: int) -> list[T]:
    """`work` for each item, in order, without a waiting task for each of thousands."""
    results: dict[int, T] = {}
    queue = enumerate(items)

    async def worker() -> None:
        for number, item in queue:
            results[number] = await work(item)

    await gather(worker() for _ in items[:at_once])
    return [results[number] for number in range(len(items))]


async def on_own_thread(work: Callable[[], T]) -> T:
    """For blocking work that itself waits for I/O, and so must not take one of the threads which that I/O needs."""
    thread = concurrent.futures.ThreadPoolExecutor(1)
    try:
        return await asyncio.wrap_future(thread.submit(work))
    finally:
        thread.shutdown(wait=False)


class Shared(Generic[T]):
    """Lets callers that want the same thing at the same time share one request, which stops when all have left."""

    def __init__(self) -> None:
        self._running: dict[Hashable, tuple[asyncio.Future[T], list[None]]] = {}

    def _is_running(self, key: Hashable) -> bool:
        return key in self._running and not self._running[key][0].done()

    async def get_fresh(self, key: Hashable, start: Callable[[], Awaitable[T]], patience: float | None = None) -> T:
        """Share only a request that starts after this call: when the running one ends, or after `patience` seconds."""
        if self._is_running(key):
            earlier = self._running[key]
            await asyncio.wait([earlier[0]], timeout=patience)
            if self._running.get(key) is earlier:
                del self._running[key]
        return await self.get(key, start)

    async def get(self, key: Hashable, start: Callable[[], Awaitable[T]]) -> T:
        if not self._is_running(key):
            self._running[key] = asyncio.ensure_future(start()), []
        task, waiting = entry = self._running[key]
        waiting.append(None)
        try:
            return await asyncio.shield(task)
        finally:
            waiting.pop()
            if not waiting:
                task.cancel()
                if self._running.get(key) is entry:
                    del self._running[key]
