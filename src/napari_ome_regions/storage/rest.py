"""Background threads rest while a window draws.

They share the interpreter with it. Each numpy or Qt call of a slice hands the interpreter over and then queues for
it, so fetching would otherwise double the time of a frame.
"""

import threading
import time

_LONGEST_SECONDS = 0.05


class _Rest:
    def __init__(self) -> None:
        self._is_over = threading.Event()
        self._began = self._ends = 0.0
        self.awaited: set[object] = set()
        """The queues with chunks that a person or a script is waiting to see. Other work is put off meanwhile."""

    def begin(self) -> bool:
        """Says whether it has. They work half as long as they last rested first, so a long drag cannot starve them."""
        now = time.monotonic()
        if now < self._ends + (self._ends - self._began) / 2:
            return False
        self._is_over.clear()
        self._began, self._ends = now, now + _LONGEST_SECONDS
        return True

    def end(self) -> None:
        """The frame is drawn, or someone waits for the background."""
        self._ends = min(self._ends, time.monotonic())
        self._is_over.set()

    def take(self) -> None:
        """For background threads, between two pieces of work. They may hold no lock that a slice needs."""
        if (seconds := self._ends - time.monotonic()) > 0:
            self._is_over.wait(seconds)


rest = _Rest()
