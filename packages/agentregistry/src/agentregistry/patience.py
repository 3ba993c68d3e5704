"""Waiting for another process, in a way that a timeout or a signal can cut short.

The registry is synchronous, so nothing can cancel a wait from outside, whether it runs in a thread
or blocks an event loop. A wait is therefore made of short attempts, and between them it asks the
caller whether to go on.
"""

import errno
import os
import select
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

ATTEMPT_SECONDS = 0.05
# An ordinary write is over well within this, so a job that was stopped still gets its record.
_LEAST_SECONDS = 0.5

_reasons: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("agentregistry", default=())


@contextmanager
def giving_up_when(reason: Callable[[], bool]) -> Iterator[None]:
    """In the block, a wait ends once `reason` says so. It may be called in a worker thread."""
    before = _reasons.set((*_reasons.get(), reason))
    try:
        yield
    finally:
        _reasons.reset(before)


def may_wait_on(began: float, most_seconds: float) -> bool:
    """Whether a wait that `began` at that time on the monotonic clock makes another attempt."""
    waited = time.monotonic() - began
    if waited >= most_seconds:
        return False
    return waited < _LEAST_SECONDS or not any(reason() for reason in _reasons.get())


def read_at_most(path: str | os.PathLike[str], size: int) -> bytes:
    """The start of a file that the user named, which may be a pipe whose writer is slow."""
    began, content = time.monotonic(), bytearray()
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        readable = select.poll()
        readable.register(descriptor, select.POLLIN)
        while len(content) < size:
            if not may_wait_on(began, float("inf")):
                raise OSError(errno.EINTR, "its writer has not finished")
            if readable.poll(ATTEMPT_SECONDS * 1000):
                if not (more := os.read(descriptor, size - len(content))):
                    break
                content += more
    finally:
        os.close(descriptor)
    return bytes(content)
