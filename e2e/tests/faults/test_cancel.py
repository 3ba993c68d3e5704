"""Cancellation at each await of `connect`, `prompt` and `stream`, by a scope and by asyncio."""

import asyncio
import json
import sys
from collections.abc import Coroutine
from itertools import count

import anyio
import psutil
import pytest

from agenthost import connect
from contenox_e2e import peers

pytestmark = [
    pytest.mark.slow,
    pytest.mark.anyio,
    pytest.mark.parametrize(
        ("anyio_backend", "native"),
        [("asyncio", False), ("trio", False), ("asyncio", True)],
        ids=["asyncio scope", "trio scope", "Task.cancel"],
    ),
]
# It is started a hundred times, so it imports next to nothing.
AGENT = [sys.executable, "-IS", str(peers.SOURCES / "bare_agent.py")]


class Interrupted(Coroutine):
    """Runs a coroutine, and calls `interrupt` each time that it waits from its nth wait on."""

    def __init__(self, coroutine, nth, interrupt):
        self._coroutine, self._left, self._interrupt = coroutine, nth, interrupt

    def _waits(self, awaited):
        self._left -= 1
        if self._left < 0:
            self._interrupt()
        return awaited

    def send(self, value):
        return self._waits(self._coroutine.send(value))

    def throw(self, *error):
        return self._waits(self._coroutine.throw(*error))

    def __next__(self):
        return self.send(None)

    def __await__(self):
        return self


async def cancel_at(nth, work, native):
    """Tells whether `work` got as far as its nth await. If so, it must not swallow the cancel."""
    if native:
        # A second and a third cancel strike its tidying up, as an impatient caller's would.
        def cancel():
            if task.cancelling() < 3:
                asyncio.get_running_loop().call_soon(task.cancel)

        task = asyncio.create_task(Interrupted(work, nth, cancel))
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
        assert task.cancelled() or not task.cancelling()
        return task.cancelled()
    with anyio.CancelScope() as scope:
        await Interrupted(work, nth, scope.cancel)
    return scope.cancel_called


def holdings():
    me = psutil.Process()
    return me.num_fds(), me.children(), len(anyio.get_running_tasks())


async def by_prompt(session):
    assert (await session.prompt("1 2 3")).text == "123"


async def by_stream(session):
    async with session.stream("1 2 3") as updates:
        assert [update.content.text async for update in updates] == ["1", "2", "3"]


@pytest.mark.parametrize("turn", [by_prompt, by_stream])
async def test_a_cancelled_connection_leaves_nothing(turn, native, processes, caplog):
    async def work():
        async with connect(AGENT) as conn:
            await turn(await conn.new_session())

    await work()
    before = holdings()
    for nth in count():
        was_cancelled = await cancel_at(nth, work(), native)
        assert holdings() == before, f"after a cancel at await {nth}"
        if not was_cancelled:
            break

    assert nth > 5
    assert caplog.messages == []
    processes.assert_none_left()


@pytest.mark.parametrize("turn", [by_prompt, by_stream])
async def test_a_cancelled_turn_leaves_its_session_in_order(turn, native, caplog):
    async with connect(AGENT) as conn:
        session = await conn.new_session()
        for nth in count():
            was_cancelled = await cancel_at(nth, turn(session), native)
            after = await session.prompt("a b")
            assert (after.text, after.stop_reason) == ("ab", "end_turn")
            if not was_cancelled:
                break

    assert nth > 0
    assert caplog.messages == []


async def test_a_cancelled_opening_leaves_the_connection_in_order(native):
    async with connect(AGENT) as conn:
        for nth in count():
            was_cancelled = await cancel_at(nth, conn.new_session(), native)
            await by_prompt(await conn.new_session())
            if not was_cancelled:
                break

    assert nth > 0


async def test_a_caller_who_leaves_a_running_turn_tells_the_agent(native):
    sent = []

    async def work():
        async with connect(AGENT, tap=lambda *frame: sent.append(frame)) as conn:
            session = await conn.new_session()
            async with session.stream("1 wait") as updates:
                await anext(updates)
                asyncio.current_task().cancel() if native else scope.cancel()
                await anext(updates)

    if native:
        await asyncio.wait([asyncio.create_task(work())])
    else:
        with anyio.CancelScope() as scope:
            await work()

    methods = [json.loads(line)["method"] for direction, line in sent if direction == "sent"]
    assert methods == ["initialize", "session/new", "session/prompt", "session/cancel"]


async def test_a_cancel_cuts_no_large_frame_in_half(native):
    async with connect(AGENT) as conn:
        session = await conn.new_session()
        for nth in range(2):
            await cancel_at(nth, session.prompt("1" + " " * 4_000_000), native)
        await by_prompt(session)
