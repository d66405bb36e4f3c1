"""Running one function over many blocks as a dask graph, here or on a cluster."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.errors import SourceError
from napari_ome_regions.storage.chunks.borders import BorderChunks
from napari_ome_regions.storage.loop import Cancel

T = TypeVar("T")
Box = tuple[range, ...]

Progress = Callable[[float], object]
"""Called, perhaps from other threads, with the share of the work that is done."""

_WORKERS = min(8, (os.cpu_count() or 1) + 2)
"""More than the cores, so that some blocks download while others are worked on; few, as each holds a block."""


@dataclass
class Job:
    """One long piece of work: where it runs, how it is stopped, and how far it is."""

    progress: Progress | None = None
    cancel: Cancel = field(default_factory=Cancel)
    scheduler: Any = None
    """The address of a dask scheduler, or a `distributed.Client`."""
    total: float = 1
    allow_empty: bool = False
    """Whether an image of which nothing at all is stored may be exported."""
    _done: float = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def advance(self, amount: float) -> None:
        with self._lock:
            self._done += amount
        if self.progress:
            self.progress(min(1.0, self._done / max(self.total, 1)))

    def map(
        self,
        work: Callable[[Box, ReadOptions], T],
        boxes: Sequence[Box],
        weight: float,
        borders: BorderChunks | None = None,
    ) -> list[T]:
        """`work(box, options)` for each box, in order, which advances the job by `weight` in all.

        On a cluster `work` is pickled, and may run twice for a box.
        """
        self.cancel.check()
        name = f"ome-regions-{uuid.uuid4().hex}"
        keys = [f"{name}-{number:09}" for number in range(len(boxes))]
        if self.scheduler is not None:
            return self._on_cluster(work, dict(zip(keys, boxes, strict=True)), name, weight / len(boxes))
        import dask.threaded

        stop = Cancel()

        turns = itertools.count()

        def task() -> tuple[int, T]:
            stop.check()
            number = next(turns)  # dask runs tasks in an order of its own, and a BorderChunks needs ours
            result = work(boxes[number], ReadOptions(cancel=stop, borders=borders))
            self.advance(weight / len(boxes))
            return number, result

        # Leaving the pool waits for running tasks, so none writes after a failure has been cleaned up.
        with ThreadPoolExecutor(_WORKERS) as pool, self.cancel.calling(stop.cancel):
            try:
                results = dict(dask.threaded.get(dict.fromkeys(keys, (task,)), keys, pool=pool))
                return [results[number] for number in range(len(boxes))]
            finally:
                stop.cancel()

    def _on_cluster(
        self, work: Callable[[Box, ReadOptions], T], boxes: dict[str, Box], name: str, weight: float
    ) -> list[T]:
        try:
            import distributed
        except ImportError:
            raise SourceError("A cluster needs the `distributed` package. Install the extra of that name.") from None
        own = not isinstance(self.scheduler, distributed.Client)
        try:
            client = distributed.Client(self.scheduler, set_as_default=False, timeout=10) if own else self.scheduler
        except (OSError, ValueError) as error:
            raise SourceError(f"The dask scheduler cannot be reached: {error}") from None
        graph = {name: (functools.partial(_same, work),)}
        graph |= {key: (functools.partial(_on_worker, box), name) for key, box in boxes.items()}  # type: ignore[misc]
        futures = client.get(graph, list(boxes), sync=False)
        try:
            with self.cancel.calling(lambda: client.cancel(futures)):
                for future in distributed.as_completed(futures, loop=client.loop):
                    self.cancel.check()
                    if future.status == "error":
                        future.result()
                    self.advance(weight)
            self.cancel.check()
            return list(client.gather(futures))
        finally:
            client.cancel(futures)
            if own:
                client.close()


def _same(value: T) -> T:
    return value


def _on_worker(box: Box, work: Callable[[Box, ReadOptions], T]) -> T:
    return work(box, ReadOptions())
