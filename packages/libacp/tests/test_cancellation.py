"""A cancellation may land on any await, and anything may happen in any order."""

import json
from collections import Counter
from itertools import count

import anyio
import pytest
from anyio.lowlevel import checkpoint
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from libacp import Conn, ConnectionClosed, RpcError, background_tasks

BIG = "x" * 150_000


async def pass_turns(turns):
    for _ in range(turns):
        await checkpoint()


async def echo(params):
    await checkpoint()
    return params


@pytest.mark.anyio
async def test_a_cancelled_sender_leaves_whole_frames_and_no_waiter(streams, run_cancelled, caplog):
    ours, theirs = Conn(streams[0]), Conn(streams[1])
    theirs.on_request("echo", echo)

    async def work():
        await ours.notify("n", [BIG])
        await ours.request("echo", [BIG])

    async with theirs, ours:
        for turns in count():
            cancelled = await run_cancelled(work, lambda turns=turns: pass_turns(turns))
            assert await ours.request("echo", [turns]) == [turns]
            assert not ours._calls._open
            if not cancelled:
                break
    assert turns > 3
    assert caplog.messages == []


@pytest.mark.anyio
async def test_a_connection_cancelled_at_any_await_leaves_nothing(
    make_pair, run_cancelled, leftovers
):
    async def work():
        async def call_back(params):
            await ours.request("echo", [BIG])

        async def ask(params):
            await theirs.notify("call_back")
            return await theirs.request("echo", params)

        left, right = make_pair()
        ours, theirs = Conn(left), Conn(right)
        ours.on_notification("call_back", call_back)
        ours.on_request("echo", echo)
        theirs.on_request("echo", echo)
        theirs.on_request("ask", ask)
        async with left, right, theirs, ours:
            assert await ours.request("ask", [1]) == [1]
            await theirs.notify("bye")

    before = leftovers()
    for turns in count():
        cancelled = await run_cancelled(work, lambda turns=turns: pass_turns(turns))
        assert leftovers() == before
        if not cancelled:
            break
    assert turns > 10


@pytest.mark.anyio
async def test_an_error_in_the_block_comes_out_as_itself(streams):
    with pytest.raises(KeyError):
        async with Conn(streams[0]):
            raise KeyError


@pytest.mark.anyio
async def test_errors_in_background_tasks_come_out_as_one():
    async def fail():
        raise KeyError

    with pytest.raises(KeyError):
        async with background_tasks() as tasks:
            tasks.start_soon(fail)
            tasks.start_soon(fail)
            await anyio.sleep_forever()


class Interleaving:
    """Each call is answered after a notification that carries its number."""

    def __init__(self, left, right):
        self.right = right
        self.ours, self.theirs = Conn(left), Conn(right)
        self.ours.on_notification("progress", self.on_progress)
        self.theirs.on_request("work", self.on_work)
        self.theirs.on_notification("note", self.on_note)
        self.scopes, self.ended, self.progress, self.sent, self.arrived = [], Counter(), [], [], []

    async def on_progress(self, params):
        await checkpoint()
        self.progress.append(params[0])

    async def on_work(self, params):
        self.arrived.append(params[0])
        await pass_turns(params[0] % 4)
        await self.theirs.notify("progress", params)
        return params[0]

    async def on_note(self, params):
        await checkpoint()
        self.arrived.append(params[0])

    def tap(self, direction, line):
        if direction == "sent" and isinstance(params := json.loads(line)["params"], list):
            self.sent.append(params[0])

    async def call(self, number, scope):
        with scope:
            try:
                assert await self.ours.request("work", [number]) == number
                assert number in self.progress
            except (ConnectionClosed, RpcError) as error:
                assert self.closing, error
        self.ended[number] += 1

    async def note(self, number):
        try:
            await self.ours.notify("note", [number, BIG * (number % 5 == 0)])
        except ConnectionClosed:
            assert self.closing

    async def play(self, steps):
        self.ours._tap, self.closing = self.tap, False

        async def serve():
            async with self.right, self.theirs:
                await self.theirs.wait_closed()

        async with anyio.create_task_group() as server, self.ours:
            server.start_soon(serve)
            async with anyio.create_task_group() as tasks:
                for number, (step, turns) in enumerate(steps):
                    await pass_turns(turns)
                    self.start(tasks, step, number)
            await self.ours.aclose()

    def start(self, tasks, step, number):
        if step == "call":
            self.scopes.append(anyio.CancelScope())
            tasks.start_soon(self.call, number, self.scopes[-1])
        elif step == "note":
            tasks.start_soon(self.note, number)
        elif step == "cancel" and self.scopes:
            self.scopes[number % len(self.scopes)].cancel()
        elif step == "close":
            self.closing = True
            tasks.start_soon(self.ours.aclose)
        elif step == "drop":
            self.closing = True
            tasks.start_soon(self.right.aclose)


STEPS = ["call"] * 5 + ["note"] * 4 + ["cancel"] * 3 + ["close", "drop"]


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 5)), min_size=4, max_size=20))
@example([("call", 0), ("call", 0), ("close", 0), ("call", 2)])
def test_any_interleaving_ends_each_call_once_and_keeps_the_order(anyio_backend, make_pair, steps):
    async def main():
        left, right = make_pair()
        run = Interleaving(left, right)
        with anyio.fail_after(30):
            async with left:
                await run.play(steps)
        return run

    run = anyio.run(main, backend=anyio_backend)
    assert run.ended == {number: 1 for number, (step, _) in enumerate(steps) if step == "call"}
    dropped = any(step == "drop" for step, _ in steps)
    assert run.arrived == (run.sent[: len(run.arrived)] if dropped else run.sent)
