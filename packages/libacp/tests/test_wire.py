"""What a connection does with each kind of line that a peer writes."""

import asyncio
import logging

import anyio
import pytest

from libacp import (
    AcpError,
    ConnectionClosed,
    InvalidMessage,
    ProtocolViolation,
    RpcError,
    current_request,
)
from libacp import schema as s
from libacp.schema import methods as m

pytestmark = pytest.mark.anyio
DEEP = b"[" * 100_000 + b"]" * 100_000


async def echo(params):
    return params


async def call_answered_by(open_conn, peer, *lines, method="m", params=None, **options):
    async def answer():
        await peer.receive()
        await peer.send(*lines)

    async with open_conn(**options) as (conn, tasks):
        tasks.start_soon(answer)
        try:
            return await conn.request(method, params)
        except AcpError as error:
            return error


async def test_noise_is_skipped_and_reported_once(open_conn, peer, caplog):
    noise = b'Welcome! token=hunter2\n\n42\n[]\nnull\n{"level":"info"}\n{"method":"GET","id":3}\n'
    noise += b'{"method":"GET"}\n{"id":1}\n\xff\xfe\n'
    assert await call_answered_by(open_conn, peer, noise, {"id": 1, "result": "ok"}) == "ok"
    assert caplog.messages == [
        "skipped a line from the peer, as it is not JSON: 'Welcome! token=***'"
    ]


async def test_a_deep_notification_is_skipped_and_reported_by_its_limit(open_conn, peer, caplog):
    deep = b'banner\n{"jsonrpc":"2.0","method":"n","params":%b}\n' % DEEP
    assert await call_answered_by(open_conn, peer, deep, {"id": 1, "result": "ok"}) == "ok"
    assert "limit of 200" in caplog.messages[1]


@pytest.mark.parametrize(
    "stray",
    [
        {"id": 99, "result": 0},
        {"id": True, "result": 0},
        {"id": [1], "result": 0},
        {"id": None, "error": {"code": -32700, "message": "Parse error"}},
    ],
)
async def test_an_answer_to_no_request_is_reported(open_conn, peer, caplog, stray):
    assert await call_answered_by(open_conn, peer, stray, stray, {"id": 1, "result": "ok"}) == "ok"
    [report] = caplog.messages
    assert "answered no request of ours" in report


@pytest.mark.parametrize(
    "answer",
    [
        b'{"id":1,"result":"ok"}\n',
        {"id": 1, "result": "ok", "error": None},
        {"id": 1, "result": "ok", "method": None},
        {"id": 1, "result": "ok", "method": ""},
        {"id": 1, "result": "ok", "method": "m"},
        b'Loading...{"jsonrpc":"2.0","id":1,"result":"ok"}\n',
        b'{"jsonrpc":"2.0","method":"n","params":{"a{"jsonrpc":"2.0","id":1,"result":"ok"}\n',
    ],
)
async def test_a_sloppy_answer_still_answers(open_conn, peer, answer):
    assert await call_answered_by(open_conn, peer, answer) == "ok"


@pytest.mark.parametrize(
    "answer",
    [
        b'{"jsonrpc":"2.0","id":1,"result":%b}\n' % DEEP,
        b'{"result":%b,"id":1}\n' % DEEP,
        b'{"jsonrpc":"2.0","id":1,"result":{"text":"a\nb"}}\n',
        {"id": 1, "error": "it broke"},
        {"id": 1, "error": {"message": "no code"}},
    ],
    ids=range(5),
)
async def test_an_unreadable_answer_fails_its_call(open_conn, peer, answer):
    assert isinstance(await call_answered_by(open_conn, peer, answer), ProtocolViolation)


@pytest.mark.parametrize("result", [42, [], None, {"stopReason": 1}])
async def test_a_result_of_another_type_fails_its_call(open_conn, peer, result):
    prompt = s.PromptRequest(session_id="s", prompt=[])
    error = await call_answered_by(
        open_conn, peer, {"id": 1, "result": result}, method=m.SESSION_PROMPT, params=prompt
    )
    assert isinstance(error, ProtocolViolation)
    assert "session/prompt" in str(error)


@pytest.mark.parametrize("answer", [{"id": 1, "result": None}, {"id": 1}])
async def test_no_result_is_an_empty_one(open_conn, peer, answer):
    assert await call_answered_by(open_conn, peer, answer, method=m.LOGOUT) == s.LogoutResponse()


async def test_an_error_shows_its_cause(open_conn, peer):
    sent = {"code": -32603, "message": "Internal error", "data": {"details": "clé épuisée"}}
    error = await call_answered_by(open_conn, peer, {"id": 1, "error": sent})
    assert (error.code, error.data) == (-32603, sent["data"])
    assert "clé épuisée" in str(error)


@pytest.mark.parametrize(("last", "outcome"), [(b'"ok"}', str), (b'"o', ConnectionClosed)])
async def test_the_last_line_needs_no_end_but_must_be_whole(open_conn, peer, last, outcome):
    async def answer():
        await peer.receive()
        await peer.send(b'{"jsonrpc":"2.0","id":1,"result":' + last)
        await peer.stream.aclose()

    async with open_conn() as (conn, tasks):
        tasks.start_soon(answer)
        try:
            result = await conn.request("m")
        except AcpError as error:
            result = error
    assert type(result) is outcome


async def test_each_id_comes_back_unchanged(open_conn, peer):
    ids = [0, "0", "0b0e7c1e-6b1f-4a4e", 0, 1, -1, 2**70, 1.5, None]
    async with open_conn({"echo": echo}) as (conn, tasks):
        tasks.start_soon(conn.request, "pending")
        assert (await peer.receive())["id"] == 1
        await peer.send(*[{"id": id_, "method": "echo", "params": [id_]} for id_ in ids])
        for id_ in ids:
            assert repr(await peer.receive()) == repr(
                {"jsonrpc": "2.0", "id": id_, "result": [id_]}
            )


async def test_a_notification_with_a_null_id_is_not_lost(open_conn, peer):
    send, seen = anyio.create_memory_object_stream(1)
    async with send, seen, open_conn(notifications={"n": send.send}):
        await peer.send({"id": None, "method": "n", "params": ["word"]})
        assert await seen.receive() == ["word"]


@pytest.mark.parametrize(
    ("request_", "code"),
    [
        ({"id": 5, "method": "nope"}, -32601),
        ({"id": 5, "method": "nope", "result": None, "error": None}, -32601),
        ({"id": 5, "method": "logout", "params": [1]}, -32602),
        ({"id": 5, "method": 3}, -32600),
        (b'{"jsonrpc":"2.0","id":5,"method":"logout","params":%b}\n' % DEEP, -32700),
    ],
    ids=range(5),
)
async def test_a_request_that_cannot_be_served_is_refused(open_conn, peer, request_, code):
    async with open_conn({m.LOGOUT: echo}):
        await peer.send({"method": "unknown/notification"}, request_)
        answer = await peer.receive()
    assert (answer["id"], answer["error"]["code"]) == (5, code)


async def test_noise_is_answered_when_asked_for(open_conn, peer):
    async with open_conn(answer_noise=True):
        await peer.send(b"\nhello\n[]\n")
        answers = [await peer.receive(), await peer.receive()]
    assert [(a["id"], a["error"]["code"]) for a in answers] == [(None, -32700), (None, -32600)]


async def test_an_invalid_notification_is_reported_and_skipped(open_conn, peer, caplog):
    lines = {"method": "session/update", "params": {"sessionId": "s"}}, {"id": 1, "result": "ok"}
    handlers = {m.SESSION_UPDATE: echo}
    assert await call_answered_by(open_conn, peer, *lines, notifications=handlers) == "ok"
    assert caplog.messages == [
        "skipped an invalid session/update from the peer: update: Field required"
    ]


async def test_an_empty_result_is_sent_as_an_object(open_conn, peer):
    async def nothing(request):
        return None

    async with open_conn({m.LOGOUT: nothing}):
        await peer.send({"id": 1, "method": "logout"})
        assert (await peer.receive())["result"] == {}


@pytest.mark.parametrize(
    ("method", "params"),
    [
        (m.SESSION_PROMPT, {"sessionId": "s", "prompt": [{"type": "hologram"}]}),
        (m.SESSION_PROMPT, s.LogoutRequest()),
        (m.SESSION_SET_CONFIG_OPTION, s.LogoutRequest()),
        ("m", object()),
    ],
    ids=range(4),
)
async def test_an_invalid_request_is_never_sent(open_conn, peer, method, params):
    async with open_conn() as (conn, _):
        with pytest.raises(InvalidMessage):
            await conn.request(method, params)
    assert await peer.receive_rest() == b""


@pytest.mark.parametrize(
    ("outcome", "code", "said"),
    [
        (RpcError(-32002, "Resource not found", {"path": "x"}), -32002, "Resource not found"),
        (RpcError(1, "unsendable", object()), -32603, "cannot be written"),
        (ValueError("bad \ud83d token=hunter2"), -32603, "ValueError: bad ? token=***"),
        (ExceptionGroup("several", [KeyError()]), -32603, "several"),
        (object(), -32603, "cannot be written"),
    ],
    ids=range(5),
)
async def test_a_failing_handler_fails_its_one_request(
    open_conn, peer, outcome, code, said, monkeypatch
):
    # Kept from pytest, whose workers cannot report a traceback with half a surrogate pair.
    logged = []
    monkeypatch.setattr(logging.getLogger("libacp"), "handle", logged.append)

    async def handle(params):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async with open_conn({"m": handle, "echo": echo}, {"n": handle}):
        await peer.send({"method": "n"}, {"id": 1, "method": "m"})
        error = (await peer.receive())["error"]
        await peer.send({"id": 2, "method": "echo", "params": ["alive"]})
        assert (await peer.receive())["result"] == ["alive"]
    assert error["code"] == code
    assert said in str(error)
    assert "hunter2" not in str([record.getMessage() for record in logged])


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_handler_that_awaits_a_cancelled_future_ends_alone(open_conn, peer):
    async def handle(params=None):
        future = asyncio.Future()
        future.cancel()
        await future

    async def with_follower(params):
        current_request().after_response(handle)
        return params

    async with open_conn({"m": handle, "f": with_follower}, {"n": handle}):
        await peer.send({"method": "n"}, {"id": 1, "method": "m"})
        assert (await peer.receive())["error"]["code"] == -32800
        for id_ in (2, 3):
            await peer.send({"id": id_, "method": "f", "params": ["alive"]})
            assert (await peer.receive())["result"] == ["alive"]


async def test_the_tap_sees_each_line_in_both_directions(open_conn, peer):
    seen = []
    await call_answered_by(
        open_conn, peer, b'noise\n{"id":1,"result":0}\n', tap=lambda *frame: seen.append(frame)
    )
    assert seen == [
        ("sent", b'{"jsonrpc":"2.0","id":1,"method":"m"}'),
        ("received", b"noise"),
        ("received", b'{"id":1,"result":0}'),
    ]


async def test_unhandled_methods_can_be_passed_on_untyped(open_conn, peer):
    async def relay(method, params):
        await conn.notify("saw", [method, params])

    async with open_conn() as (conn, _):
        conn.on_other_request(relay)
        conn.on_other_notification(relay)
        await peer.send({"method": "a", "params": {"x": 1}}, {"id": 1, "method": "b"})
        assert (await peer.receive())["params"] == ["a", {"x": 1}]
        assert (await peer.receive())["params"] == ["b", None]


async def test_a_method_has_one_handler(open_conn):
    async with open_conn({m.LOGOUT: echo}) as (conn, _):
        with pytest.raises(ValueError, match="logout has a handler already"):
            conn.on_request("logout", echo)


async def test_cancel_request_cancels_only_the_request_it_names(open_conn, peer):
    release = anyio.Event()

    async def wait(params):
        await release.wait()

    async with open_conn({"wait": wait}):
        cancels = [{"method": "$/cancel_request", "params": p} for p in (None, {"requestId": "1"})]
        await peer.send({"id": 1, "method": "wait"}, {"id": "1", "method": "wait"}, *cancels)
        cancelled = await peer.receive()
        release.set()
        assert (cancelled["id"], cancelled["error"]["code"]) == ("1", -32800)
        assert await peer.receive() == {"jsonrpc": "2.0", "id": 1, "result": None}


async def test_a_cancelled_call_tells_the_peer_and_ignores_the_late_answer(open_conn, peer, caplog):
    async with open_conn() as (conn, tasks):
        async with anyio.create_task_group() as calling:
            calling.start_soon(conn.request, "slow")
            await peer.receive()
            calling.cancel_scope.cancel()
        cancel = await peer.receive()
        await peer.send({"id": 1, "result": "late"})
        tasks.start_soon(peer.answer, "next")
        assert await conn.request("m") == "next"
    assert (cancel["method"], cancel["params"]) == ("$/cancel_request", {"requestId": 1})
    assert caplog.messages == []
