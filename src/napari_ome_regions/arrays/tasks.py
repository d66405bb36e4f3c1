"""The tasks of one job that run in this process."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator

from napari_ome_regions.storage.loop import Cancel


class Tasks:
    """Knows which are running, so that none still writes when a failure is cleaned up."""

    def __init__(self) -> None:
        self.cancel = Cancel()
        self._threads: set[int] = set()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        # Counted before the check, so that `stop` either sees this task or keeps it from starting.
        self._threads.add(threading.get_ident())
        try:
            self.cancel.check()
            yield
        finally:
            self._threads.discard(threading.get_ident())

    def stop(self) -> None:
        """When this returns none is running, and none will start."""
        self.cancel.cancel()
        while self._threads:
            time.sleep(0.001)
