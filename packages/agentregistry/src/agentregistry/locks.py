"""Locks between processes. The system frees one when its holder dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentregistry.errors import ConflictError
from agentregistry.folders import writing_in


@contextmanager
def exclusive(path: Path, busy: str | None = None) -> Iterator[None]:
    """Hold the lock at `path`. If it is taken, fail with the message `busy`, or else wait."""
    with writing_in(path.parent):
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy else 0))
        except BlockingIOError:
            raise ConflictError(busy) from None
        yield
    finally:
        # The file stays: deleting it would let two processes lock different files of one name.
        os.close(descriptor)
