"""How far a dock's tasks are, and cancelling them."""

from __future__ import annotations

from collections.abc import Callable

from magicgui.widgets import PushButton
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QHBoxLayout, QProgressBar, QWidget

from napari_ome_regions.storage.stores.rate_limits import rate_limit_waits
from napari_ome_regions.viewer.tasks import Tasks
from napari_ome_regions.widgets.base import Message


class Progress(QWidget):
    """Shown while any of `tasks` runs. `status` says when a server makes them wait."""

    def __init__(self, status: Message, on_cancel: Callable[[], object], *tasks: Tasks) -> None:
        super().__init__()
        self._status, self._tasks, self._is_paused = status, tasks, False
        self.bar, self.cancel_button = QProgressBar(), PushButton(text="Cancel")
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        layout.addWidget(self.bar)
        layout.addWidget(self.cancel_button.native)
        self._timer = QTimer(self, interval=250)  # each step of the bar redraws the whole window
        self._timer.timeout.connect(self.follow)
        self.cancel_button.native.clicked.connect(lambda *_: on_cancel())
        self.hide()

    def follow(self) -> None:
        """To be called when a task begins or ends."""
        shares = [task.share for tasks in self._tasks for task in tasks.running.values()]
        if waits := rate_limit_waits() if shares else {}:
            host, seconds = max(waits.items(), key=lambda wait: wait[1])
            self._status.say(f"{host} limits the rate of requests. Going on in {seconds:.0f} s.")
        elif self._is_paused and shares:
            self._status.say()
        self._is_paused = bool(waits)
        self.bar.setValue(round(100 * min(shares, default=0)))
        self.setVisible(bool(shares))
        (self._timer.start if shares else self._timer.stop)()
