"""Running the blocks of a job on a dask cluster. Importing this needs the `distributed` extra."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import queue
import threading
import time
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import distributed

from napari_ome_regions.arrays.interrupts import despite_interrupts
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.tasks import Tasks
from napari_ome_regions.errors import CancelledError, OmeRegionsError, SourceError
from napari_ome_regions.storage.loop import WAIT_SLICE_SECONDS, Cancel

T = TypeVar("T")
U = TypeVar("U")
Box = tuple[range, ...]

_CONNECT_SECONDS = 10
_STOP_SECONDS = 60
"""How long a job that is ending waits for workers that do not answer."""
_ORPHAN_SECONDS = 1
"""The time that workers get to notice that their scheduler is gone, and to stop."""
_FETCHED_AT_ONCE = 8


def run_on_cluster(
    scheduler: Any,
    work: Callable[[Box, ReadOptions], T],
    boxes: Sequence[Box],
    take: Callable[[int, T], object],
    cancel: Cancel,
) -> None:
    """Hand each box's number and result to `take`. When this returns or raises, no worker is at it any more."""
    if isinstance(scheduler, distributed.Client):
        _ClusterRun(scheduler, work, cancel).run(boxes, take)
        return
    connecting = _in_background(lambda: distributed.Client(scheduler, set_as_default=False, timeout=_CONNECT_SECONDS))
    try:
        client = _result_of(connecting, cancel.check)
    except (OSError, ValueError) as error:
        raise SourceError(f"The dask scheduler cannot be reached: {error}") from None
    try:
        _ClusterRun(client, work, cancel).run(boxes, take)
    finally:
        concurrent.futures.wait([_in_background(client.close)], timeout=2)  # it lingers if the scheduler is gone


def _in_background(call: Callable[[], T]) -> concurrent.futures.Future[T]:
    """A client's calls block, some for as long as there is no worker, and take no `Cancel`."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="ome-regions-cluster", daemon=True).start()
    return outcome


def _result_of(outcome: concurrent.futures.Future[T], check: Callable[[], None]) -> T:
    while not concurrent.futures.wait([outcome], WAIT_SLICE_SECONDS).done:
        check()
    return outcome.result()


class _ClusterRun(Generic[T]):
    """Only a few blocks per thread are on the cluster at a time, so that results cannot pile up there."""

    def __init__(self, client: Any, work: Callable[[Box, ReadOptions], T], cancel: Cancel) -> None:
        self._client, self._work, self._cancel = client, work, cancel
        self._name = f"ome-regions-{uuid.uuid4().hex}"
        self._numbers: dict[Any, int] = {}
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def run(self, boxes: Sequence[Box], take: Callable[[int, T], object]) -> None:
        try:
            self._check()
            # A task of its own, so that it is sent once, and is there again after its worker has died.
            work = self._client.submit(functools.partial(_same, self._work), key=self._name)
            sent = window = 0
            while sent < len(boxes) or self._numbers:
                if sent < len(boxes) and len(self._numbers) <= window // 2:
                    with _lost_if_it_fails():
                        window = max(32, 4 * sum(self._ask(self._client.nthreads).values()))
                        numbers = range(sent, len(boxes))[: max(1, window - len(self._numbers))]
                        self._submit(work, boxes, numbers)
                    sent = numbers.stop
                futures = self._next_finished()
                for future, result in zip(futures, self._fetch(futures), strict=True):
                    take(self._numbers.pop(future), result)
                    future.release()
        except BaseException:
            despite_interrupts(self._stop)
            raise

    def _check(self) -> None:
        self._cancel.check()
        if self._client.status != "running":
            raise _lost()

    def _ask(self, call: Callable[[], U]) -> U:
        return _result_of(_in_background(call), self._check)

    def _submit(self, work: Any, boxes: Sequence[Box], numbers: range) -> None:
        futures = self._client.map(
            functools.partial(_on_worker, self._name),
            [boxes[number] for number in numbers],
            work=work,
            key=[f"{self._name}-{number:09}" for number in numbers],
        )
        for future, number in zip(futures, numbers, strict=True):
            self._numbers[future] = number
            future.add_done_callback(self._finished.put)

    def _next_finished(self) -> list[Any]:
        futures: list[Any] = []
        while not futures or (len(futures) < _FETCHED_AT_ONCE and not self._finished.empty()):
            self._check()
            with contextlib.suppress(queue.Empty):
                futures.append(self._finished.get(timeout=WAIT_SLICE_SECONDS))
        return futures

    def _fetch(self, futures: list[Any]) -> list[T]:
        with _lost_if_it_fails():
            failed = next((future for future in futures if future.status == "error"), None)
            if failed is None:
                return list(self._ask(lambda: self._client.gather(futures)))
            error = self._ask(failed.exception)
        if isinstance(error, distributed.KilledWorker):
            raise SourceError("Several dask workers died over one block. See their logs: they may need more memory.")
        raise error

    def _stop(self) -> None:
        """Cancelling a future does not stop a task that has begun, so the workers are told as well."""

        def tell() -> None:
            self._client.cancel(list(self._numbers))
            self._client.run(_stop_on_worker, self._name, on_error="ignore")

        telling, deadline = _in_background(tell), time.monotonic() + _STOP_SECONDS
        while not telling.done() and self._client.status == "running" and time.monotonic() < deadline:
            time.sleep(0.01)
        if not telling.done() or telling.exception():
            time.sleep(_ORPHAN_SECONDS)


def _lost() -> SourceError:
    return SourceError("The dask scheduler was lost, or dropped the work. See that it is running, and try again.")


@contextlib.contextmanager
def _lost_if_it_fails() -> Iterator[None]:
    """A client without a scheduler raises errors of many kinds, some of them a bare Exception."""
    try:
        yield
    except OmeRegionsError:
        raise
    except (Exception, asyncio.CancelledError) as error:
        raise _lost() from error


# What follows runs on the workers.

_jobs: weakref.WeakValueDictionary[str, Tasks] = weakref.WeakValueDictionary()
_jobs_lock = threading.Lock()
_stopped: deque[Tasks] = deque(maxlen=100)
"""Keeps the last jobs that were stopped in `_jobs`, for their tasks that were still on the way."""


def _tasks_of(name: str) -> Tasks:
    with _jobs_lock:
        return _jobs.setdefault(name, Tasks())


def _same(value: T) -> T:
    return value


def _on_worker(name: str, box: Box, work: Callable[[Box, ReadOptions], T]) -> T:
    worker, tasks = distributed.get_worker(), _tasks_of(name)
    cancel, done = Cancel(), threading.Event()

    def watch() -> None:
        """A worker closes when it loses its scheduler, and nobody can tell it to stop then."""
        while not done.wait(WAIT_SLICE_SECONDS):
            if worker.status in (distributed.Status.closing, distributed.Status.closed):
                cancel.cancel()

    threading.Thread(target=watch, name="ome-regions-watch", daemon=True).start()
    try:
        with tasks.running(), tasks.cancel.calling(cancel.cancel):
            return work(box, ReadOptions(cancel=cancel))
    except CancelledError:
        if tasks.cancel.cancelled:
            raise
        raise distributed.Reschedule from None  # only this worker is going, and the job may live on
    finally:
        done.set()


async def _stop_on_worker(name: str) -> None:
    _stopped.append(tasks := _tasks_of(name))
    await asyncio.to_thread(tasks.stop)
