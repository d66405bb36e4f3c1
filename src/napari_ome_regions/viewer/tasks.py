"""Work off the GUI thread, whose results come back to it."""

from __future__ import annotations

import atexit
import functools
import queue
import threading
from collections.abc import Callable
from typing import TypeVar

from napari_ome_regions.errors import CancelledError, OmeRegionsError
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.viewer.timers import timer_of

T = TypeVar("T")

_threads: dict[threading.Thread, Cancel] = {}


@atexit.register
def _stop_all() -> None:
    """Gives a save that is under way the time to remove what it has written."""
    for cancel in list(_threads.values()):
        cancel.cancel()
    for thread in list(_threads):
        thread.join(1.5)


class Task(Cancel):
    """Handed to background work, which reports back through `post`. Nothing of a cancelled task reaches the GUI."""

    def __init__(self) -> None:
        super().__init__()
        self.inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self.share = 0.0

    def post(self, call: Callable[[], object]) -> None:
        self.inbox.put(call)

    def report(self, share: float) -> None:
        self.share = share


class Tasks:
    """Named tasks. `on_change` is called whenever one begins or ends, and `on_error` for each error of ours."""

    def __init__(self, on_error: Callable[[OmeRegionsError], None], on_change: Callable[[], None]) -> None:
        self.running: dict[object, Task] = {}
        self._on_error, self._on_change = on_error, on_change
        self._poll = timer_of(self)
        self._poll.setInterval(10)
        self._poll.timeout.connect(self._deliver)

    def start(self, name: object, work: Callable[[Task], T], done: Callable[[T], object]) -> None:
        """Run `work` on a thread, and then `done` here. An earlier task of that name is cancelled."""
        self.stop(name)
        task = self.running[name] = Task()

        def run() -> None:
            ending: Callable[[], object]
            try:
                ending = functools.partial(done, work(task))
            except CancelledError:
                return
            except Exception as error:
                ending = functools.partial(_raise, error)
            finally:
                del _threads[threading.current_thread()]
            task.post(functools.partial(self._finish, name, ending))

        thread = threading.Thread(target=run, name="ome-regions-task", daemon=True)
        _threads[thread] = task
        thread.start()
        self._poll.start()
        self._on_change()

    def stop(self, name: object) -> None:
        if task := self.running.pop(name, None):
            task.cancel()
            self._on_change()

    def stop_all(self) -> None:
        for name in list(self.running):
            self.stop(name)

    def abandon(self) -> None:
        """Cancel all, without a word to their owner, which may be gone."""
        while self.running:
            self.running.popitem()[1].cancel()

    def _finish(self, name: object, ending: Callable[[], object]) -> None:
        del self.running[name]
        try:
            ending()
        except OmeRegionsError as error:
            self._on_error(error)
        finally:
            self._on_change()

    def _deliver(self) -> None:
        for task in list(self.running.values()):
            for _ in range(min(task.inbox.qsize(), 200)):
                if not task.cancelled and not task.inbox.empty():
                    task.inbox.get()()
        if not self.running:
            self._poll.stop()


def _raise(error: Exception) -> None:
    raise error
