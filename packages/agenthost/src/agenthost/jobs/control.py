"""How a piece of work ends: by itself, by an error, by its timeout, or because it is stopped."""

import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from agenthost.errors import BadRequest, HostError
from agenthost.state.result import Failure, failure_of, timed_out
from agentregistry import RegistryError
from libacp import background_tasks


def check_timeout(seconds: float | None) -> float:
    """The seconds, which are infinite for None."""
    if seconds is not None and not 0 < seconds < math.inf:
        raise BadRequest("a timeout is a number of seconds above 0")
    return seconds or math.inf


class Control:
    """Keeps the first cause of failure.

    Stopping an agent has consequences that look like failures too, such as a cancelled turn. It is
    the first cause that the user needs to hear of.
    """

    def __init__(self, timeout: float | None = None) -> None:
        self.failure: Failure | None = None
        self.awaited = "the agent"
        """What a timeout would have been waiting for."""
        self.timeout = timeout
        self.start_clock()
        self._scope: anyio.CancelScope | None = None
        self._timer: anyio.CancelScope | None = None
        self._stopped = False

    def start_clock(self) -> None:
        self.deadline = time.monotonic() + check_timeout(self.timeout)

    def fail(self, failure: Failure | HostError | RegistryError) -> None:
        """Note a failure, and go on."""
        self.failure = self.failure or (
            failure if isinstance(failure, Failure) else failure_of(failure)
        )

    def stop(self, failure: Failure) -> None:
        """Note a failure, and cancel the work."""
        self.fail(failure)
        self._stopped = True
        if self._scope:
            self._scope.cancel()

    def stop_timer(self) -> None:
        """The work is done: tidying up does not count against the timeout."""
        if self._timer:
            self._timer.cancel()

    def is_overdue(self) -> bool:
        """For code that blocks, and so keeps the timer from running. Notes the timeout."""
        overdue = time.monotonic() >= self.deadline
        if overdue and not (self._timer and self._timer.cancel_called):
            awaited = "a file that is a pipe, or another process's lock on the state folder"
            self.fail(timed_out(self.timeout or 0, awaited))
        return overdue

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """One part of the work. If it fails or is stopped, that is in `failure`, not raised."""
        async with background_tasks() as tasks:
            tasks.start_soon(self._time)
            with anyio.CancelScope() as self._scope:
                if self._stopped:
                    self._scope.cancel()
                try:
                    yield
                except (HostError, RegistryError) as error:
                    self.fail(error)

    async def _time(self) -> None:
        with anyio.CancelScope() as self._timer:
            await anyio.sleep(max(self.deadline - time.monotonic(), 0))
            self.stop(timed_out(self.timeout or 0, self.awaited))
