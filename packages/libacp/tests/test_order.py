"""Order, back-pressure, limits and the ends of a connection."""

import anyio
import pytest

from libacp import ConnectionClosed, LimitExceeded, Limits, current_request

pytestmark = pytest.mark.anyio
MIB = 1024 * 1024


def notes(count, size=0):
    return [{"method": "n", "params": [number, "x" * size]} for number in range(count)]


class Recorder(list):
    """A handler that yields before it records, as a slow consumer does."""

    async def __call__(self, params):
        await anyio.lowlevel.checkpoint()
        self.append(params[0])


async def test_a_response_comes_after_the_notifications_before_it_and_no_others(open_conn, peer):
    async def answer():
        await peer.receive()
        await peer.send(
            *notes(2000), {"id": 1, "result": None}, {"method": "n", "params": ["late"]}
        )
        await peer.stream.aclose()

    seen = Recorder()
    async with open_conn(notifications={"n": seen}) as (conn, tasks):
        tasks.start_soon(answer)
        await conn.request("m")
        seen.append("response")
        await conn.wait_closed()
    assert seen == [*range(2000), "response", "late"]


async def test_requests_start_in_their_turn_and_then_run_together(open_conn, peer):
    seen, both_started = Recorder(), anyio.Event()

    async def meet(params):
        seen.append(params[0])
        if params == ["b"]:
            both_started.set()
        await both_started.wait()

    a, b = ({"id": name, "method": "meet", "params": [name]} for name in "ab")
    async with open_conn({"meet": meet}, {"n": seen}):
        await peer.send(*notes(2), a, *notes(1), b)
        assert {(await peer.receive())["id"], (await peer.receive())["id"]} == {"a", "b"}
    assert seen == [0, 1, "a", 0, "b"]


async def test_a_follower_runs_after_the_response(open_conn, peer):
    async def handle(params):
        current_request().after_response(lambda: conn.notify("follower"))
        return "response"

    async with open_conn({"m": handle}) as (conn, _):
        await peer.send({"id": 1, "method": "m"})
        assert (await peer.receive())["result"] == "response"
        assert (await peer.receive())["method"] == "follower"


async def test_a_slow_consumer_slows_the_sender_and_loses_nothing(open_conn, peer):
    sent, seen, release = [], [], anyio.Event()

    async def consume(params):
        await release.wait()
        seen.append(params[0])

    async def flood():
        for note in notes(300, 10_000):
            await peer.send(note)
            sent.append(note)
        await peer.stream.aclose()

    async with open_conn(notifications={"n": consume}) as (conn, tasks):
        tasks.start_soon(flood)
        await anyio.wait_all_tasks_blocked()
        assert len(sent) < 30
        release.set()
        await conn.wait_closed()
    assert seen == list(range(300))


async def test_a_slow_peer_slows_our_notifications(open_conn, peer):
    sent = []

    async def flood():
        for number in range(300):
            await conn.notify("n", [number, "x" * 10_000])
            sent.append(number)

    async with open_conn() as (conn, tasks):
        tasks.start_soon(flood)
        await anyio.wait_all_tasks_blocked()
        assert len(sent) < 30
        assert [(await peer.receive())["params"][0] for _ in range(300)] == list(range(300))


@pytest.mark.parametrize("caller", ["the handler", "its child task", "a task out of turn"])
async def test_the_answer_that_a_handler_waits_for_skips_the_queue(open_conn, peer, caller):
    seen, asked, answered = [], anyio.Event(), anyio.Event()

    async def call():
        seen.append(await conn.request("m"))
        answered.set()

    async def out_of_turn():
        await asked.wait()
        with conn.out_of_turn():
            await call()

    async def handle(params):
        if params[0] == "first" and caller == "the handler":
            await call()
        elif params[0] == "first" and caller == "its child task":
            async with anyio.create_task_group() as children:
                children.start_soon(call)
        elif params[0] == "first":
            asked.set()
            await answered.wait()
        seen.append(params[0])

    async with open_conn(notifications={"n": handle}) as (conn, tasks):
        tasks.start_soon(out_of_turn)
        await peer.send({"method": "n", "params": ["first"]})
        await peer.receive()
        await peer.send(*notes(100, 5000), {"id": 1, "result": "answer"})
        await peer.stream.aclose()
        await conn.wait_closed()
    assert seen == ["answer", "first", *range(100)]


class CallsOnFirst(list):
    """A handler that makes a call on its first notification, and records how that failed."""

    async def __call__(self, params):
        if params[0] == 0:
            with pytest.raises((LimitExceeded, ConnectionClosed)) as self.failure:
                await self.conn.request("m")
        self.append(params[0])


async def test_a_call_from_a_handler_fails_by_name_when_the_buffer_fills(open_conn, peer):
    seen, limits = CallsOnFirst(), Limits(buffered_bytes=100_000)
    async with open_conn(notifications={"n": seen}, limits=limits) as (seen.conn, _):
        await peer.send(*notes(100, 5000))
        await peer.stream.send_eof()
        await peer.receive()
        await seen.conn.wait_closed()
        assert (await peer.receive())["method"] == "$/cancel_request"
    assert seen.failure.match("buffer limit of 100000 bytes")
    assert seen == list(range(100))


async def test_a_call_from_a_handler_fails_when_the_peer_goes(open_conn, peer):
    seen = CallsOnFirst()
    async with open_conn(notifications={"n": seen}) as (seen.conn, _):
        await peer.send(*notes(3))
        await peer.receive()
        await peer.stream.aclose()
        await seen.conn.wait_closed()
    assert seen.failure.match("the peer closed the connection")
    assert seen == [0, 1, 2]


async def test_a_call_from_a_handler_does_not_hold_up_a_close(open_conn, peer, short_graces):
    seen = CallsOnFirst()
    async with open_conn(notifications={"n": seen}) as (seen.conn, _):
        await peer.send(*notes(3))
        await peer.receive()
        await seen.conn.aclose()
    assert seen.failure.match("the connection was closed")
    assert seen == [0, 1, 2]


async def test_a_handler_that_notifies_does_not_hold_up_a_close(open_conn, peer, short_graces):
    refused = []

    async def reply(params):
        with pytest.raises(ConnectionClosed):
            await conn.notify("reply")
        refused.append(params[0])

    async def last_words():
        await peer.receive_rest()
        await peer.send(*notes(3))

    async with open_conn(notifications={"n": reply}) as (conn, tasks):
        tasks.start_soon(last_words)
        await conn.aclose()
    assert refused == [0, 1, 2]


async def test_handlers_on_both_sides_can_send_more_than_a_pipe_holds(open_conn, peer):
    async def reply(params):
        if params[0] == 0:
            await conn.notify("big", ["x" * MIB])

    async with open_conn(notifications={"n": reply}) as (conn, _):
        await peer.send(*notes(3, MIB))
        assert len((await peer.receive())["params"][0]) == MIB


@pytest.mark.parametrize("kind", ["requests", "notifications"])
async def test_a_handler_may_close_the_connection(open_conn, peer, kind):
    async def close(params):
        await conn.aclose()

    async with open_conn(**{kind: {"close": close}}) as (conn, _):
        await peer.send({"method": "close"} | ({"id": 1} if kind == "requests" else {}))
        assert await peer.receive_rest() == b""
        await peer.stream.aclose()
        assert isinstance(await conn.wait_closed(), ConnectionClosed)


async def test_a_large_message_is_read(open_conn, peer):
    async with open_conn() as (conn, tasks):
        tasks.start_soon(peer.answer, "x" * 40 * MIB)
        assert len(await conn.request("m")) == 40 * MIB


async def test_a_line_that_never_ends_ends_the_connection_by_name(open_conn, peer):
    async def ramble():
        await peer.send(*notes(2))
        while True:
            await peer.send(b"x" * 65536)

    seen = Recorder()
    async with open_conn(None, {"n": seen}, limits=Limits(message_bytes=MIB)) as (conn, tasks):
        tasks.start_soon(ramble)
        with pytest.raises(LimitExceeded, match="message limit of 1 MiB"):
            await conn.request("m")
    assert seen == [0, 1]


async def test_we_send_nothing_past_the_message_limit(open_conn, peer):
    async def big(params):
        return "x" * 1000

    async with open_conn({"big": big}, limits=Limits(message_bytes=1000)) as (conn, _):
        for send in (conn.request, conn.notify):
            with pytest.raises(LimitExceeded, match="limit of 1000 bytes"):
                await send("m", ["x" * 1000])
        unanswerable = {"id": "i" * 950, "method": 0}
        await peer.send(unanswerable, {"id": 1, "method": "big"})
        assert "limit of 1000 bytes" in (await peer.receive())["error"]["data"]["details"]


async def test_a_request_past_the_limit_in_flight_is_refused(open_conn, peer):
    release = anyio.Event()

    async def wait(params):
        await release.wait()
        return "done"

    async with open_conn({"wait": wait}, limits=Limits(requests_in_flight=2)):
        await peer.send(*[{"id": number, "method": "wait"} for number in range(3)])
        refusal = await peer.receive()
        release.set()
        assert {(await peer.receive())["id"], (await peer.receive())["id"]} == {0, 1}
        await peer.send({"id": 3, "method": "wait"})
        assert (await peer.receive())["result"] == "done"
    assert refusal["id"] == 2
    assert "limit of 2 requests in flight" in refusal["error"]["message"]


async def test_when_the_peer_goes_every_call_fails_with_the_one_reason(open_conn, peer):
    errors = []

    async def call():
        with pytest.raises(ConnectionClosed) as caught:
            await conn.request("m")
        errors.append(caught.value)

    async with open_conn() as (conn, _):
        async with anyio.create_task_group() as calls:
            for _ in range(3):
                calls.start_soon(call)
                await peer.receive()
            await peer.stream.aclose()
        await call()
    assert errors == [conn.close_reason] * 4
    with pytest.raises(ConnectionClosed):
        await conn.notify("n")


async def test_a_close_waits_for_a_slow_consumer_of_the_last_words(open_conn, peer, short_graces):
    seen = []

    async def consume(params):
        await anyio.sleep(0.01)
        seen.append(params[0])

    async def last_words():
        await peer.receive_rest()
        await peer.send(*notes(40, 4000))

    async with open_conn(notifications={"n": consume}) as (conn, tasks):
        tasks.start_soon(last_words)
        await conn.aclose()
    assert seen == list(range(40))


async def test_a_close_ends_though_the_peer_talks_on(open_conn, peer, short_graces):
    async def consume(params):
        await anyio.sleep(0.01)

    async def talk():
        while True:
            await peer.send(*notes(1, 60_000))

    async with open_conn(None, {"n": consume}, limits=Limits(buffered_bytes=MIB)) as (conn, tasks):
        tasks.start_soon(talk)
        await conn.aclose()
        assert str(conn.close_reason) == "the connection was closed"


async def test_a_close_ends_though_the_peer_reads_nothing(open_conn, short_graces):
    async with open_conn() as (conn, _), anyio.create_task_group() as calls:
        calls.start_soon(conn.aclose)
        with pytest.raises(ConnectionClosed, match="the connection was closed"):
            await conn.request("m", ["x" * MIB])
