"""Running a command's async part: signals and a timeout stop it, and errors become failures."""

import math
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import TypeVar

import anyio

from agenthost import AgentError, AgentFailed, CannotContinue, HostError, LoginRequired
from agentregistry import RegistryError
from contenoxcli.failure import Failure, Kind
from libacp import background_tasks

T = TypeVar("T")

SIGNALS: dict[signal.Signals, Kind] = {
    signal.SIGINT: "interrupted",
    signal.SIGTERM: "terminated",
    signal.SIGHUP: "hangup",
}


class Control:
    """How a command ends. The first cause of failure is the one that it reports."""

    def __init__(self) -> None:
        self.failure: Failure | None = None
        self.awaited = "the agent"
        """What a timeout would have been waiting for."""
        self._scope = anyio.CancelScope()
        self._timer = anyio.CancelScope()

    def fail(self, error: Failure | HostError | RegistryError) -> None:
        """Note a failure, and go on."""
        self.failure = self.failure or as_failure(error)

    def stop(self, failure: Failure) -> None:
        """Note a failure, and cancel the work."""
        self.fail(failure)
        self._scope.cancel()

    def stop_timer(self) -> None:
        """The work is done: tidying up does not count against the timeout."""
        self._timer.cancel()

    async def _time(self, seconds: float) -> None:
        with self._timer:
            await anyio.sleep(seconds)
            problem = f"timed out after {seconds:g} s, waiting for {self.awaited}"
            self.stop(Failure("timeout", f"{problem}; allow more with --timeout"))

    async def _watch(self, signals: AsyncIterator[signal.Signals]) -> None:
        async for number in signals:
            self.stop(Failure(SIGNALS[number], f"stopped by {number.name}"))


def as_failure(error: Failure | HostError | RegistryError) -> Failure:
    match error:
        case Failure():
            return error
        case AgentFailed():
            return Failure("agent_failed", str(error), error.exit_code, error.stderr)
        case LoginRequired():
            return Failure("login_required", str(error))
        case AgentError() | CannotContinue():
            return Failure("agent_error", str(error))
    return Failure("usage", str(error))


def run_async(
    work: Callable[[Control], Awaitable[T]],
    *,
    timeout: float | None = None,
    signals: Collection[signal.Signals] = tuple(SIGNALS),
) -> T:
    """Run `work` to its end, or raise its `Failure` once everything that it started is gone."""
    if timeout is not None and not 0 < timeout < math.inf:
        raise Failure("usage", "--timeout takes a number of seconds above 0")
    # Under nohup, a hangup stays ignored.
    ignored = {signal.SIGHUP} if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else set()

    async def guarded() -> T:
        control = Control()
        with anyio.open_signal_receiver(*set(signals) - ignored) as received:
            async with background_tasks() as tasks:
                tasks.start_soon(control._watch, received)
                if timeout is not None:
                    tasks.start_soon(control._time, timeout)
                with control._scope:
                    try:
                        result = await work(control)
                    except (Failure, HostError, RegistryError) as error:
                        control.fail(error)
        if control.failure:
            raise control.failure
        return result

    return anyio.run(guarded)
