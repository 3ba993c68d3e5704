"""Asking another process to stop, with no process id: an id may by now be someone else's."""

import os
import select
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentregistry.folders import writing_in


class Bell:
    """A named pipe. Its `descriptor` is readable once the bell has rung."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def has_rung(self) -> bool:
        """Since this was last asked."""
        with suppress(BlockingIOError):
            return bool(os.read(self.descriptor, select.PIPE_BUF))
        return False


@contextmanager
def listening(path: Path) -> Iterator[Bell]:
    with writing_in(path.parent):
        path.unlink(missing_ok=True)
        os.mkfifo(path, 0o600)
        # With no writer of its own, the pipe would be readable, as ended, after the first ring.
        descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        yield Bell(descriptor)
    finally:
        with suppress(OSError):
            path.unlink()
        os.close(descriptor)


def ring(path: Path) -> None:
    """Nothing happens if nobody is listening."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        with os.fdopen(descriptor, "wb", buffering=0) as pipe:
            pipe.write(b".")
