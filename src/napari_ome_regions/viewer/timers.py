"""Timers for objects that are not Qt's."""

from __future__ import annotations

import weakref
from typing import Any

from qtpy.QtCore import QCoreApplication, QTimer


def timer_of(owner: object) -> Any:
    """A `QTimer` that Qt deletes on the GUI thread, once `owner` is gone. Connect it to nothing else that may go.

    Python collects garbage on any thread. PySide would delete a running timer there, and Qt crash when it is due.
    """
    timer = QTimer(QCoreApplication.instance())
    weakref.finalize(owner, timer.deleteLater).atexit = False
    return timer
