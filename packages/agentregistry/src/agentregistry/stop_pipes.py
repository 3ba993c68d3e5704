"""Asks another process to stop, through a named pipe that it watches.

A signal would need the process's id, which may be another process's by the time that it is used.
"""

import os
import select
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentregistry.folders import writing_in


class StopPipe:
    """The watched end. Its `descriptor` becomes readable when `request_stop` is called."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def was_signalled(self) -> bool:
        """Whether a stop was requested since this was last called."""
        with suppress(BlockingIOError):
            return bool(os.read(self.descriptor, select.PIPE_BUF))
        return False


@contextmanager
def open_stop_pipe(path: Path) -> Iterator[StopPipe]:
    with writing_in(path.parent):
        path.unlink(missing_ok=True)
        os.mkfifo(path, 0o600)
        # Open it for writing too. A pipe whose last writer has left would stay readable for good.
        descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        yield StopPipe(descriptor)
    finally:
        with suppress(OSError):
            path.unlink()
        os.close(descriptor)


def request_stop(path: Path) -> None:
    """Signal the process that watches the pipe at `path`. Nothing happens if there is none."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        with os.fdopen(descriptor, "wb", buffering=0) as pipe:
            pipe.write(b".")
