"""Locks between processes. The system frees one when its holder dies."""

import fcntl
import math
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from agentregistry.errors import ConflictError
from agentregistry.folders import writing_in
from agentregistry.patience import ATTEMPT_SECONDS, may_wait_on


def exclusive(path: Path, busy: str | None = None) -> AbstractContextManager[None]:
    """Hold the lock at `path`. If it is taken, fail with the message `busy`, or else wait."""
    return _locked(path, fcntl.LOCK_EX, busy)


def shared(path: Path) -> AbstractContextManager[None]:
    """Hold the lock at `path` along with other sharers, after any exclusive holder."""
    return _locked(path, fcntl.LOCK_SH, None)


def is_held(path: Path) -> bool:
    """Whether a living process holds the lock at `path` exclusively."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _take(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def _locked(path: Path, kind: int, busy: str | None) -> Iterator[None]:
    with writing_in(path.parent):
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        began = time.monotonic()
        while not _take(descriptor, kind):
            if busy or not may_wait_on(began, math.inf):
                raise ConflictError(busy or f"another process is holding {path}; try again.")
            time.sleep(ATTEMPT_SECONDS)
        yield
    finally:
        # The file stays: deleting it would let two processes lock different files of one name.
        os.close(descriptor)
