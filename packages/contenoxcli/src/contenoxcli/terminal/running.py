"""Running the async part of a command that drives an agent."""

from collections.abc import Awaitable, Callable, Collection
from signal import Signals
from typing import NoReturn, TypeVar

from agenthost import Failure
from agenthost.toolkit import Control
from contenoxcli.errors import CommandError
from contenoxcli.terminal.signals import EVENT_LOOP, SIGNALS, with_signals

T = TypeVar("T")


def run_controlled(
    work: Callable[[], Awaitable[T]], control: Control, signals: Collection[Signals] = SIGNALS
) -> T:
    """Run `work` in an event loop of its own. Each of `signals` stops `control`."""

    def stop(number: Signals) -> None:
        control.stop(Failure(SIGNALS[number], f"stopped by {number.name}"))

    result: T = EVENT_LOOP.get()(lambda: with_signals(work, stop, signals))
    return result


def run_async(work: Callable[[Control], Awaitable[T]], signals: Collection[Signals] = SIGNALS) -> T:
    """Run `work` to its end, or raise its failure once everything that it started is gone."""
    control, results = Control(), []

    async def controlled() -> None:
        async with control.running():
            results.append(await work(control))

    run_controlled(controlled, control, signals)
    if control.failure:
        fail_with(control.failure)
    return results[0]


def fail_with(failure: Failure) -> NoReturn:
    raise CommandError(failure.kind, failure.message, failure.hint)
