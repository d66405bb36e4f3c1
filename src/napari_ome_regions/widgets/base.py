"""What both docks are built on: their tasks, and text that stays text."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QEvent, Qt
from qtpy.QtWidgets import QDockWidget, QHBoxLayout, QLabel, QSizePolicy, QWidget

from napari_ome_regions.errors import OmeRegionsError
from napari_ome_regions.text import plain
from napari_ome_regions.viewer.navigation.world import unwrapped
from napari_ome_regions.viewer.tasks import Tasks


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
        self.tasks = Tasks(self.on_error, self.on_tasks_changed)
        self._connections: list[tuple[Any, Callable[..., None]]] = []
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
        return bool(self.tasks.running)

    def on_error(self, error: OmeRegionsError) -> None:
        self.status.say(error, error=True)

    def on_tasks_changed(self) -> None:
        """A task began or ended."""


def _release(tasks: Tasks, connections: list[tuple[Any, Callable[..., None]]]) -> None:
    tasks.abandon()
    while connections:
        event, callback = connections.pop()
        event.disconnect(callback)
