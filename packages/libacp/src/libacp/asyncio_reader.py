"""Waiting for a pipe on asyncio.

`anyio.wait_readable` registers the descriptor for each wait, which costs more than a whole message.
"""

import asyncio
import os
from collections.abc import Awaitable
from typing import Self


class AsyncioReader:
    """Stays registered while its reader keeps up, and reads only while that reader waits."""

    def __init__(self, loop: asyncio.AbstractEventLoop, fd: int) -> None:
        self._loop = loop
        self._fd = fd
        self._registered = False
        self._max_bytes = 0
        self._waiter: asyncio.Future[None] | None = None
        self._outcome: bytes | OSError | None = None

    @classmethod
    def on_asyncio(cls, fd: int) -> Self | None:
        try:
            task = asyncio.current_task()
        except RuntimeError:
            return None
        return cls(task.get_loop(), fd) if task else None

    @property
    def has_read(self) -> bool:
        return self._outcome is not None

    def wait(self, max_bytes: int) -> Awaitable[None]:
        """Until something was read, or `stop`. What was read outlasts a cancellation."""
        if not self._registered:
            self._loop.add_reader(self._fd, self._on_readable)
            self._registered = True
        self._max_bytes = max_bytes
        self._waiter = self._loop.create_future()
        return self._waiter

    def take(self, max_bytes: int) -> bytes:
        outcome, self._outcome = self._outcome, None
        if isinstance(outcome, OSError):
            raise outcome
        assert outcome is not None
        self._outcome = outcome[max_bytes:] or None
        return outcome[:max_bytes]

    def stop(self) -> None:
        if self._registered:
            self._loop.remove_reader(self._fd)
            self._registered = False
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def _on_readable(self) -> None:
        if self._waiter is None or self._waiter.done():
            self.stop()
            return
        try:
            self._outcome = os.read(self._fd, self._max_bytes)
        except BlockingIOError:
            return
        except OSError as error:
            self._outcome = error
        self._waiter.set_result(None)
