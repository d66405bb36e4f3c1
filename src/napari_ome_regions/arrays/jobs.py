"""Running one function over many blocks, on threads or on a cluster."""

from __future__ import annotations

import importlib.util
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar

from napari_ome_regions.arrays.interrupts import despite_interrupts
from napari_ome_regions.arrays.reading import ReadOptions
from napari_ome_regions.arrays.tasks import Tasks
from napari_ome_regions.errors import SourceError
from napari_ome_regions.storage.chunks.borders import BorderChunks
from napari_ome_regions.storage.loop import WAIT_SLICE_SECONDS, Cancel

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
        results: dict[int, T] = {}
        self.feed(work, boxes, weight, results.__setitem__, borders)
        return [results[number] for number in range(len(boxes))]

    def feed(
        self,
        work: Callable[[Box, ReadOptions], T],
        boxes: Sequence[Box],
        weight: float,
        take: Callable[[int, T], object],
        borders: BorderChunks | None = None,
    ) -> None:
        """Like `map`, but keeps no result: `take(number, result)` gets each, one at a time and in any order."""
        self.cancel.check()
        if not boxes:
            return
        one_at_a_time = threading.Lock()

        def finish(number: int, result: T) -> None:
            with one_at_a_time:
                take(number, result)
            self.advance(weight / len(boxes))

        if self.scheduler is None:
            _run_on_threads(work, boxes, finish, self.cancel, borders)
        elif importlib.util.find_spec("distributed"):
            from napari_ome_regions.arrays.cluster import run_on_cluster

            run_on_cluster(self.scheduler, work, boxes, finish, self.cancel)
        else:
            raise SourceError("A cluster needs the `distributed` package. Install the extra of that name.")
        self.cancel.check()


def _run_on_threads(
    work: Callable[[Box, ReadOptions], T],
    boxes: Sequence[Box],
    take: Callable[[int, T], object],
    cancel: Cancel,
    borders: BorderChunks | None,
) -> None:
    """Boxes are begun in their order, which `borders` relies on."""
    tasks, turns = Tasks(), itertools.count()
    options = ReadOptions(cancel=tasks.cancel, borders=borders)

    def take_turns() -> None:
        while (number := next(turns)) < len(boxes):
            with tasks.running():
                take(number, work(boxes[number], options))

    pool = ThreadPoolExecutor(_WORKERS, "ome-regions-job")
    try:
        with cancel.calling(tasks.cancel.cancel):
            running = {pool.submit(take_turns) for _ in boxes[:_WORKERS]}
            while running:
                ended, running = wait(running, WAIT_SLICE_SECONDS, FIRST_EXCEPTION)
                for thread in ended:
                    thread.result()
    finally:
        despite_interrupts(tasks.stop)
        pool.shutdown(wait=False)
