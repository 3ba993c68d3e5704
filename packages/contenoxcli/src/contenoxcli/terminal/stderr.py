"""Writes to stderr without blocking, so that a timeout works even if nobody reads it.

A write to a full pipe blocks, and in the event loop that would hold up every timer and signal. So a
thread does the writing. The caller waits for it briefly, which is normally enough. If it is not,
the caller goes on, and later output is queued.
"""

import math
import os
import select
import threading
import time
from collections import deque
from contextlib import suppress

MAX_BACKLOG_BYTES = 8 * 1024**2
_MOMENT_SECONDS = 0.05
_HURRIED_SECONDS = 1.0


class Backlog:
    """A queue of output for one descriptor. Any thread may write to it.

    Past `MAX_BACKLOG_BYTES`, writes are dropped until the queue is empty, and then counted in a
    warning.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._changed = threading.Condition()
        self._pieces: deque[bytes] = deque()
        self._size = self._dropped = 0
        self.deadline = math.inf
        """When, on the monotonic clock, `finish` stops waiting for the reader."""

    def write(self, data: bytes) -> None:
        with self._changed:
            if self._size > MAX_BACKLOG_BYTES or self._dropped:
                self._dropped += 1
            elif self._pieces:
                self._add(data)
            else:
                self._add(data)
                try:
                    threading.Thread(target=self._write_all, daemon=True).start()
                except RuntimeError:  # The system has no thread to spare.
                    self._write_all()
                self.wait(_MOMENT_SECONDS)

    def wait(self, seconds: float | None) -> bool:
        """Wait up to `seconds` for the queue to empty, and return whether it did."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._pieces, seconds)

    def finish(self, *, hurry: bool) -> None:
        """Wait for the queue to empty before exit. With `hurry`, or past the deadline, only
        briefly.
        """
        deadline, self.deadline = 0 if hurry else self.deadline, math.inf
        while not self.wait(_HURRIED_SECONDS) and time.monotonic() < deadline:
            pass

    def _add(self, data: bytes) -> None:
        self._pieces.append(data)
        self._size += len(data)

    def _write_all(self) -> None:
        while True:
            self._write(self._pieces[0])
            with self._changed:
                self._size -= len(self._pieces.popleft())
                if self._dropped and not self._pieces:
                    self._add(b"warning: stderr was not read; %d notes dropped\n" % self._dropped)
                    self._dropped = 0
                if not self._pieces:
                    self._changed.notify_all()
                    return

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        with suppress(OSError):  # The work goes on if the reader has gone, or the disk is full.
            while rest:
                try:
                    rest = rest[os.write(self._descriptor, rest) :]
                except BlockingIOError:
                    select.select([], [self._descriptor], [])


STDERR = Backlog(2)
