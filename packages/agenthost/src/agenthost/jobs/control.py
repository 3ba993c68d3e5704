"""How a piece of work ends: by itself, by an error, by its timeout, or because it is stopped."""

import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from agenthost.errors import HostError
from agenthost.state.result import Failure, failure_of, timed_out
from agentregistry import RegistryError
from libacp import background_tasks


class Control:
    """Times a piece of work, lets it be stopped, and remembers why it failed.

    Stopping an agent has consequences that look like failures too, such as a cancelled turn. The
    user needs the original cause, so only the first failure is kept.
    """

    def __init__(self, timeout: float | None = None) -> None:
        self.failure: Failure | None = None
        self.awaited = "the agent"
        """What the work is waiting for now, for the message of a timeout."""
        self.timeout = timeout
        self.start_clock()
        self._scope: anyio.CancelScope | None = None
        self._timer: anyio.CancelScope | None = None
        self._stopped = False

    def start_clock(self) -> None:
        self.deadline = time.monotonic() + (self.timeout or math.inf)

    def change_timeout(self, timeout: float | None) -> None:
        """Use another timeout, from the next `running` block on. The clock starts again."""
        if timeout != self.timeout:
            self.timeout = timeout
            self.start_clock()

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

    def is_overdue(self, awaited: str) -> bool:
        """Whether the deadline has passed. If so, the timeout is noted as the failure.

        Code that blocks the event loop keeps the timer from firing, so it polls this instead.
        """
        overdue = time.monotonic() >= self.deadline
        if overdue and not (self._timer and self._timer.cancel_called):
            self.fail(timed_out(self.timeout or 0, awaited))
        return overdue

    @asynccontextmanager
    async def running(self, *, timed: bool = True) -> AsyncIterator[None]:
        """Run the block under the timeout, if it is `timed`, and cancel it on `stop`.

        A `HostError` or `RegistryError` from the block is stored in `failure`, and not raised.
        """
        async with background_tasks() as tasks:
            if timed:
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
