"""Handing a call to the GUI thread.

superqt's `ensure_main_thread` makes and connects a QObject for each call. Under PySide, the thread that drops the
result then undoes that connection, which crashes now and then. Here one object serves all calls, and stays.
"""

from __future__ import annotations

import functools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from qtpy.QtCore import QCoreApplication, QEvent, QObject

T = TypeVar("T")

_calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
_lock = threading.Lock()


class _Receiver(QObject):
    def customEvent(self, _: Any) -> None:
        _calls.get_nowait()()


@functools.cache
def _receiver() -> _Receiver:
    receiver = _Receiver()
    receiver.moveToThread(QCoreApplication.instance().thread())
    return receiver


def on_gui_thread(work: Callable[..., T], *arguments: Any) -> Future[T]:
    """At once if this is that thread. An error is raised there, as few callers look at the result."""
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)
            raise

    if threading.current_thread() is threading.main_thread():
        call()
    else:
        with _lock:
            _calls.put(call)
            QCoreApplication.postEvent(_receiver(), QEvent(QEvent.Type.User))
    return future
