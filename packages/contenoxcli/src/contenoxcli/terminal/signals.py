"""The signals that end a command, and Ctrl-Z, which suspends it along with its agents."""

import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio

from agentregistry.toolkit import giving_up_when
from contenoxcli.terminal.machine import check_room_for_a_loop
from libacp import background_tasks
from libacp.toolkit import trees_paused

T = TypeVar("T")

SIGNALS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated", signal.SIGHUP: "hangup"}
EVENT_LOOP: ContextVar[Callable[[Callable[[], Coroutine[Any, Any, Any]]], Any]] = ContextVar(
    "contenox.loop", default=anyio.run
)
"""Runs a command's async part. A keeper has one loop for all its commands."""


def run_with_signals(
    work: Callable[[], Awaitable[T]],
    stop: Callable[[signal.Signals], None],
    signals: Collection[signal.Signals] = SIGNALS,
    at_once: Callable[[signal.Signals], None] = lambda _: None,
) -> T:
    """Run `work` in an event loop, and call `stop` in that loop for each of `signals`.

    The loop is blocked while the registry waits for a lock, so a signal must also end such a wait.
    For that, `at_once` is called directly from the signal handler. It may interrupt any line, and
    so must do no more than set a value.
    """
    # Under nohup, a hangup stays ignored.
    ignored = {signal.SIGHUP} if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else set()
    wanted, arrived = set(signals) - ignored, set[int]()

    def take_note(number: int, _: object) -> None:
        at_once(signal.Signals(number))
        arrived.add(number)

    async def watch(received: AsyncIterator[signal.Signals]) -> None:
        async for number in received:
            stop(number)

    async def watched() -> T:
        with anyio.open_signal_receiver(*wanted) as received, giving_up_when(lambda: bool(arrived)):
            # asyncio learns of a signal through its wakeup pipe, so we can replace its empty
            # handler.
            for number in wanted:
                signal.signal(number, take_note)
            async with background_tasks() as tasks:
                tasks.start_soon(watch, received)
                return await work()

    check_room_for_a_loop()
    with _passing_on_ctrl_z():
        result: T = EVENT_LOOP.get()(watched)
    return result


@contextmanager
def _passing_on_ctrl_z() -> Iterator[None]:
    def suspend(*_: object) -> None:
        with trees_paused():
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            # A keeper's process group is orphaned, and the kernel discards SIGTSTP for those.
            stop = signal.SIGTSTP if EVENT_LOOP.get() is anyio.run else signal.SIGSTOP
            os.kill(os.getpid(), stop)  # This returns at `fg` or `bg`.
            signal.signal(signal.SIGTSTP, suspend)

    before = signal.getsignal(signal.SIGTSTP)
    if before is not signal.SIG_IGN:
        signal.signal(signal.SIGTSTP, suspend)
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, before)
