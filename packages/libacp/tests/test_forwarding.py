"""What a relay stands on: `Conn.forward` and `Conn.wait_input_ended`."""

from contextlib import asynccontextmanager

import anyio
import pytest

from libacp import AcpError, Conn, ConnectionClosed, memory_pair

pytestmark = pytest.mark.anyio

ODD = {"future": [1, None], "_meta": {"x": 1.5}}


@pytest.fixture
def relayed(open_conn, peer):
    """Forwards `peer`'s requests for `work`. Gives the connection that faces it, and the callee."""

    @asynccontextmanager
    async def relayed(afterwards=anyio.lowlevel.checkpoint, **options):
        async def work(params):
            result = await onward.forward("work", params)
            await afterwards()
            return result

        left, right = memory_pair()
        async with (
            left,
            right,
            Conn(left) as onward,
            open_conn({"work": work}, **options) as opened,
        ):
            yield opened[0], type(peer)(right)

    return relayed


@pytest.mark.parametrize(
    "outcome", [{"result": ODD}, {"error": {"code": 7, "message": "No", "data": ODD}}]
)
async def test_the_answer_comes_back_under_the_callers_id(relayed, peer, outcome):
    async with relayed() as (_, callee):
        await peer.send({"id": "mine", "method": "work", "params": ODD})
        request = await callee.receive()
        assert request["params"] == ODD
        await callee.send({"id": request["id"], **outcome})
        assert await peer.receive() == {"jsonrpc": "2.0", "id": "mine", **outcome}


async def test_a_cancel_is_passed_on_and_the_callees_answer_awaited(relayed, peer):
    async with relayed() as (_, callee):
        await peer.send(*({"id": name, "method": "work"} for name in ("kept", "mine")))
        await peer.send({"method": "$/cancel_request", "params": {"requestId": "mine", **ODD}})
        _, request, cancel = [await callee.receive() for _ in range(3)]
        assert cancel["params"] == {"requestId": request["id"], **ODD}
        await callee.send({"id": request["id"], "result": "partly done"})
        assert await peer.receive() == {"jsonrpc": "2.0", "id": "mine", "result": "partly done"}


async def test_a_cancel_after_the_answer_stops_the_handler_itself(relayed, peer):
    answered = anyio.Event()

    async def linger():
        answered.set()
        await anyio.sleep_forever()

    async with relayed(linger) as (_, callee):
        await peer.send({"id": "mine", "method": "work"})
        await callee.answer({})
        await answered.wait()
        await peer.send({"method": "$/cancel_request", "params": {"requestId": "mine"}})
        assert (await peer.receive())["error"]["code"] == -32800


async def test_a_caller_that_leaves_has_its_request_cancelled(relayed, peer):
    async with relayed() as (_, callee):
        await peer.send({"id": "mine", "method": "work"})
        request = await callee.receive()
        await peer.stream.send_eof()
        assert (await callee.receive())["params"] == {"requestId": request["id"]}


async def test_the_end_of_input_is_seen_while_requests_still_run(relayed, peer):
    async with relayed(linger=60) as (conn, callee):
        await peer.send({"id": "mine", "method": "work"})
        request = await callee.receive()
        with pytest.raises(TimeoutError), anyio.fail_after(0.01):
            await conn.wait_input_ended()
        await peer.stream.send_eof()
        await conn.wait_input_ended()
        assert isinstance(conn.close_reason, ConnectionClosed)
        await callee.send({"id": request["id"], "result": "late"})
        assert (await peer.receive())["result"] == "late"


async def test_only_a_request_handler_can_forward(open_conn, peer):
    async with open_conn() as (conn, _):
        with pytest.raises(AcpError, match="outside a request handler"):
            await conn.forward("work")
        await conn.notify("first")
        assert (await peer.receive())["method"] == "first"
