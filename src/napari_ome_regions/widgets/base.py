"""What both docks are built on: work off the GUI thread, and text that stays text."""

from __future__ import annotations

import atexit
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from qtpy.QtCore import QEvent, Qt, QTimer
from qtpy.QtWidgets import QDockWidget, QHBoxLayout, QLabel, QSizePolicy, QWidget

from napari_ome_regions.errors import CancelledError, OmeRegionsError
from napari_ome_regions.storage.loop import Cancel
from napari_ome_regions.text import plain
from napari_ome_regions.viewer.navigation.world import unwrapped

T = TypeVar("T")

_running: dict[threading.Thread, Cancel] = {}


@atexit.register
def _stop_all() -> None:
    """Gives a save that is under way the time to remove what it has written."""
    for cancel in list(_running.values()):
        cancel.cancel()
    for thread in list(_running):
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


class Message(QLabel):
    """Wrapped plain text that takes no room when it is empty."""

    def __init__(self) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Minimum)
        policy.setHeightForWidth(True)
        self.setSizePolicy(policy)
        self.hide()

    def say(self, *lines: object, error: bool = False) -> None:
        self.setText("\n".join(plain(line) for line in lines if line))
        self.setStyleSheet("color: #e8553d" if error else "")  # readable on both of napari's themes
        self.setVisible(bool(self.text()))


def row(*widgets: Any) -> QWidget:
    """Qt or magicgui widgets, side by side."""
    holder = QWidget()
    layout = QHBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(getattr(widget, "native", widget))
    return holder


class Dock(QWidget):
    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer = unwrapped(viewer)
        self.status = Message()
        self.tasks: dict[object, Task] = {}
        self._connections: list[tuple[Any, Callable[..., None]]] = []
        self._poll = QTimer(self)
        self._poll.setInterval(10)
        self._poll.timeout.connect(self._deliver)
        tasks, connections = self.tasks, self._connections
        self.destroyed.connect(lambda *_: _release(tasks, connections))

    def watch(self, event: Any, callback: Callable[..., None]) -> None:
        """Follow one of napari's events for as long as the dock is open."""
        event.connect(callback)
        self._connections.append((event, callback))

    def event(self, event: Any) -> bool:
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:  # how napari closes a dock
            self.shut_down()
        return bool(super().event(event))

    def shut_down(self) -> None:
        _release(self.tasks, self._connections)

    def bring_to_front(self) -> None:
        holder = self.parent()
        while holder is not None and not isinstance(holder, QDockWidget):
            holder = holder.parent()
        if holder is not None:
            holder.show()
            holder.raise_()

    @property
    def is_busy(self) -> bool:
        return bool(self.tasks)

    def start(self, name: object, work: Callable[[Task], T], done: Callable[[T], object]) -> None:
        """Run `work` on a thread, and then `done` here. An earlier task of that name is cancelled."""
        self.stop(name)
        task = self.tasks[name] = Task()

        def finish(call: Callable[[], object]) -> None:
            del self.tasks[name]
            try:
                call()
            except OmeRegionsError as error:
                self.on_error(error)
            finally:
                self.on_tasks_changed()

        def run() -> None:
            try:
                result = work(task)
                task.post(lambda: finish(lambda: done(result)))
            except CancelledError:
                pass
            except Exception as error:
                task.post(lambda failure=error: finish(lambda: _raise(failure)))  # type: ignore[misc]
            finally:
                del _running[threading.current_thread()]

        thread = threading.Thread(target=run, name="ome-regions-task", daemon=True)
        _running[thread] = task
        thread.start()
        self._poll.start()
        self.on_tasks_changed()

    def stop(self, name: object) -> None:
        if task := self.tasks.pop(name, None):
            task.cancel()
            self.on_tasks_changed()

    def stop_all(self) -> None:
        for name in list(self.tasks):
            self.stop(name)

    def _deliver(self) -> None:
        for task in list(self.tasks.values()):
            for _ in range(min(task.inbox.qsize(), 200)):
                if not task.cancelled and not task.inbox.empty():
                    task.inbox.get()()
        if not self.tasks:
            self._poll.stop()

    def on_error(self, error: OmeRegionsError) -> None:
        self.status.say(error, error=True)

    def on_tasks_changed(self) -> None:
        """A task began or ended."""


def _raise(error: Exception) -> None:
    raise error


def _release(tasks: dict[object, Task], connections: list[tuple[Any, Callable[..., None]]]) -> None:
    while tasks:
        tasks.popitem()[1].cancel()
    while connections:
        event, callback = connections.pop()
        event.disconnect(callback)
