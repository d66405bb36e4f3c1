"""Ctrl-C and other signals, so that work which they stop can still clean up after itself."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


def interrupt(*_: object) -> None:
    """A signal handler that acts like Ctrl-C, but leaves alone the cleaning up after an earlier one."""
    error = sys.exception()
    while error is not None:
        if isinstance(error, KeyboardInterrupt):
            return
        error = error.__context__
    raise KeyboardInterrupt


def handle_stop_signals(handler: Callable[[int, object], None]) -> dict[int, Any]:
    """Returns what `handler` replaced. A signal that the program handles or ignores, as under nohup, stays so."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    return {number: signal.signal(number, handler) for number in STOP_SIGNALS if signal.getsignal(number) in defaults}


@contextlib.contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """A signal that would end the process at once first leaves the block as Ctrl-C does, and then ends it."""
    received = []

    def handler(number: int, _: object) -> None:
        received.append(number)
        interrupt()

    replaced = handle_stop_signals(handler)
    try:
        yield
    finally:
        for number in received:
            if replaced[number] == signal.SIG_DFL:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
        for number, previous in replaced.items():
            signal.signal(number, previous)


def despite_interrupts(clean_up: Callable[[], object]) -> None:
    """Call `clean_up` until it has once run to its end. A Ctrl-C in between is raised after that."""
    was_interrupted = False
    while True:
        try:
            clean_up()
            break
        except KeyboardInterrupt:
            was_interrupted = True
    if was_interrupted:
        raise KeyboardInterrupt
