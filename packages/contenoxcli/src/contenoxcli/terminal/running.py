"""Running the async part of a command that drives an agent."""

from collections.abc import Awaitable, Callable, Collection
from signal import Signals
from typing import NoReturn, TypeVar

from agenthost import Failure
from agenthost.toolkit import Control
from contenoxcli.errors import CommandError
from contenoxcli.terminal.signals import SIGNALS, run_with_signals
from contenoxcli.terminal.stderr import STDERR

T = TypeVar("T")


def run_controlled(
    work: Callable[[], Awaitable[T]], control: Control, signals: Collection[Signals] = SIGNALS
) -> T:
    """Run `work` in an event loop of its own. Each of `signals` stops `control`."""

    def failure(number: Signals) -> Failure:
        return Failure(SIGNALS[number], f"stopped by {number.name}")

    STDERR.deadline = control.deadline
    return run_with_signals(
        work,
        lambda number: control.stop(failure(number)),
        signals,
        at_once=lambda number: control.fail(failure(number)),
    )


def run_async(
    work: Callable[[Control], Awaitable[T]],
    signals: Collection[Signals] = SIGNALS,
    *,
    timeout: float | None = None,
) -> T:
    """Run `work` to its end, or raise its failure once everything that it started is gone."""
    control, results = Control(timeout), []

    async def controlled() -> None:
        async with control.running():
            results.append(await work(control))

    run_controlled(controlled, control, signals)
    if control.failure:
        fail_with(control.failure)
    return results[0]


def fail_with(failure: Failure) -> NoReturn:
    raise CommandError(failure.kind, failure.message, failure.hint)
