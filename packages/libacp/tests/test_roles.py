"""The client and agent facades, facing each other or a raw peer."""

from contextlib import asynccontextmanager

import anyio
import pytest

from libacp import (
    Agent,
    LimitExceeded,
    Limits,
    ProtocolViolation,
    RpcError,
    UnimplementedClient,
    Unsupported,
    background_tasks,
    connect,
    decode,
    serve,
)
from libacp import schema as s
from libacp.schema import methods as m

pytestmark = pytest.mark.anyio

SESSION = {"sessionId": "s"}
FOLDER = {"cwd": "/", "mcpServers": []}
TERMINAL = SESSION | {"terminalId": "t"}
FORM = SESSION | {"mode": "form", "message": "?", "requestedSchema": {}}
PROMPT = s.PromptRequest(session_id="s", prompt=[])
CHUNK = s.SessionNotification(
    session_id="s", update=s.AgentMessageChunk(content=s.TextContent(text="hi"))
)
# By the facades' name for it: a method, its params and its result.
AGENT_CALLS = {
    "authenticate": (m.AUTHENTICATE, {"methodId": "key"}, {}),
    "logout": (m.LOGOUT, {}, {}),
    "auth_status": (m.AUTH_STATUS, {}, {"state": "authenticated", "accounts": [{"label": "Key"}]}),
    "set_title": (m.SESSION_SET_TITLE, SESSION | {"title": " a "}, {"title": "a"}),
    "new_session": (m.SESSION_NEW, FOLDER, SESSION),
    "load_session": (m.SESSION_LOAD, SESSION | FOLDER, {}),
    "resume_session": (m.SESSION_RESUME, SESSION | FOLDER, {}),
    "list_sessions": (m.SESSION_LIST, {}, {"sessions": [SESSION | {"cwd": "/"}]}),
    "close_session": (m.SESSION_CLOSE, SESSION, {}),
    "delete_session": (m.SESSION_DELETE, SESSION, {}),
    "set_mode": (m.SESSION_SET_MODE, SESSION | {"modeId": "ask"}, {}),
    "set_config_option": (
        m.SESSION_SET_CONFIG_OPTION,
        SESSION | {"configId": "c", "type": "boolean", "value": True},
        {"configOptions": []},
    ),
    "prompt": (m.SESSION_PROMPT, SESSION | {"prompt": []}, {"stopReason": "refusal"}),
}
CLIENT_CALLS = {
    "request_permission": (
        m.SESSION_REQUEST_PERMISSION,
        SESSION | {"toolCall": {"toolCallId": "t"}, "options": []},
        {"outcome": {"outcome": "selected", "optionId": "yes"}},
    ),
    "read_text_file": (m.FS_READ_TEXT_FILE, SESSION | {"path": "/a"}, {"content": "a\r\n"}),
    "write_text_file": (m.FS_WRITE_TEXT_FILE, SESSION | {"path": "/a", "content": "é"}, {}),
    "create_terminal": (m.TERMINAL_CREATE, SESSION | {"command": "ls"}, {"terminalId": "t"}),
    "terminal_output": (m.TERMINAL_OUTPUT, TERMINAL, {"output": "a", "truncated": False}),
    "wait_for_terminal_exit": (m.TERMINAL_WAIT_FOR_EXIT, TERMINAL, {"exitCode": 0}),
    "kill_terminal": (m.TERMINAL_KILL, TERMINAL, {}),
    "release_terminal": (m.TERMINAL_RELEASE, TERMINAL, {}),
    "create_elicitation": (m.ELICITATION_CREATE, FORM, {"action": "accept", "content": {"a": 1}}),
}
ABLE_AGENT = {
    "protocolVersion": 1,
    "authMethods": [{"id": "key", "name": "Key"}],
    "agentCapabilities": {
        "loadSession": True,
        "auth": {"logout": {}, "status": {}},
        "sessionCapabilities": {"resume": {}, "list": {}, "close": {}, "delete": {}, "title": {}},
    },
}
ABLE_CLIENT = {
    "fs": {"readTextFile": True, "writeTextFile": True},
    "terminal": True,
    "elicitation": {"form": {}},
}


class PlainAgent(Agent):
    async def new_session(self, request):
        return s.NewSessionResponse(session_id="s")

    async def prompt(self, request):
        return s.PromptResponse(stop_reason="end_turn")


def returning(result, seen):
    async def handler(*arguments):
        seen.append(arguments)
        return result

    return handler


def able_agent():
    agent = PlainAgent()
    agent.initialize = returning(decode(s.InitializeResponse, ABLE_AGENT), [])
    return agent


@pytest.fixture
def meet(streams):
    """Connects a client to an agent, and gives the handle that each has on the other."""

    @asynccontextmanager
    async def meet(agent, client=None, can=None):
        def make_agent(remote):
            agent.client = remote
            return agent

        with anyio.fail_after(30):
            async with background_tasks() as tasks:
                tasks.start_soon(serve, streams[1], make_agent)
                async with connect(streams[0], client or UnimplementedClient()) as remote:
                    await remote.initialize(decode(s.ClientCapabilities, can or {}))
                    yield remote, agent.client

    return meet


async def test_every_request_reaches_its_handler_and_returns_its_result(meet):
    agent, client = able_agent(), UnimplementedClient()
    seen = {name: [] for name in AGENT_CALLS | CLIENT_CALLS}
    for role, calls in ((agent, AGENT_CALLS), (client, CLIENT_CALLS)):
        for name, (method, _, result) in calls.items():
            setattr(role, name, returning(decode(method.result, result), seen[name]))
    async with meet(agent, client, ABLE_CLIENT) as remotes:
        for remote, calls in zip(remotes, (AGENT_CALLS, CLIENT_CALLS), strict=True):
            for name, (method, params, result) in calls.items():
                request = decode(method.params, params)
                assert await getattr(remote, name)(request) == decode(method.result, result)
                assert seen[name] == [(request,)]
    assert len(seen) + len([m.INITIALIZE]) == sum(hasattr(x, "result") for x in m.BY_NAME.values())


async def test_every_notification_reaches_its_handler(meet):
    agent, client, to_agent, to_client = PlainAgent(), UnimplementedClient(), [], []
    agent.cancel = agent.extension_notification = returning(None, to_agent)
    client.session_update = client.complete_elicitation = returning(None, to_client)
    client.extension_notification = client.auth_status_update = client.session_update
    cancel = s.CancelNotification(session_id="s")
    complete = s.CompleteElicitationNotification(elicitation_id="e")
    status = s.AuthStatusUpdateNotification(state="unauthenticated")
    async with meet(agent, client) as (remote_agent, remote_client):
        await remote_agent.cancel(cancel)
        await remote_agent.conn.notify("_a/b", {"x": 1})
        await remote_client.session_update(CHUNK)
        await remote_client.complete_elicitation(complete)
        await remote_client.auth_status_update(status)
        await remote_client.conn.notify("_c/d")
    assert to_agent == [(cancel,), ("_a/b", {"x": 1})]
    assert to_client == [(CHUNK,), (complete,), (status,), ("_c/d", None)]


async def test_extension_requests_go_both_ways(meet):
    agent, client, seen = PlainAgent(), UnimplementedClient(), []
    agent.extension_request = returning({"from": "agent"}, seen)
    client.extension_request = returning({"from": "client"}, seen)
    async with meet(agent, client) as (remote_agent, remote_client):
        assert await remote_agent.conn.request("_a", {"n": 1}) == {"from": "agent"}
        assert await remote_client.conn.request("_b") == {"from": "client"}
    assert seen == [("_a", {"n": 1}), ("_b", None)]


async def test_what_is_not_overridden_is_not_found(meet):
    async with meet(PlainAgent()) as remotes:
        for remote, calls in zip(remotes, (AGENT_CALLS, CLIENT_CALLS), strict=True):
            optional = [call for name, call in calls.items() if name not in vars(PlainAgent)]
            for method, params, _ in [*optional, ("_extension", None, None)]:
                with pytest.raises(RpcError) as caught:
                    await remote.conn.request(method, params)
                assert caught.value.code == s.ErrorCode.METHOD_NOT_FOUND
                assert caught.value.data == {"method": getattr(method, "name", method)}


async def test_what_was_not_advertised_is_not_sent(meet):
    always = {"new_session", "prompt", "set_mode", "set_config_option", "request_permission"}
    blocks = [
        {"type": "image", "data": "", "mimeType": "image/png"},
        {"type": "audio", "data": "", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "u", "text": ""}},
    ]
    options = [
        {"additionalDirectories": ["/b"]},
        {"systemPrompt": {"mode": "append", "content": []}},
        {"mcpServers": [{"type": "http", "name": "n", "url": "u", "headers": []}]},
    ]
    async with meet(PlainAgent()) as remotes:
        for remote, calls in zip(remotes, (AGENT_CALLS, CLIENT_CALLS), strict=True):
            for name in calls.keys() - always:
                with pytest.raises(Unsupported):
                    await getattr(remote, name)(decode(calls[name][0].params, calls[name][1]))
        for block in blocks:
            with pytest.raises(Unsupported, match="in prompts"):
                await remotes[0].prompt(decode(s.PromptRequest, SESSION | {"prompt": [block]}))
        for option in options:
            with pytest.raises(Unsupported):
                await remotes[0].new_session(decode(s.NewSessionRequest, FOLDER | option))


@pytest.mark.parametrize("how", ["cancel", "cancel, and the agent raises", "close"])
async def test_a_cancel_ends_that_sessions_turn_as_cancelled(meet, how):
    agent, release, reasons = able_agent(), anyio.Event(), {}

    async def prompt(request):
        try:
            await release.wait()
        finally:
            if "raises" in how and not release.is_set():
                raise OSError("aborted")
        return s.PromptResponse(stop_reason="end_turn")

    async def turn(session):
        response = await remote.prompt(s.PromptRequest(session_id=session, prompt=[]))
        reasons[session] = response.stop_reason
        release.set()

    agent.prompt, agent.close_session = prompt, returning(None, [])
    async with meet(agent) as (remote, _), anyio.create_task_group() as tasks:
        tasks.start_soon(turn, "s")
        tasks.start_soon(turn, "other")
        await anyio.wait_all_tasks_blocked()
        if how == "close":
            await remote.close_session(s.CloseSessionRequest(session_id="s"))
            assert "s" in reasons
        else:
            await remote.cancel(s.CancelNotification(session_id="s"))
    assert reasons == {"s": "cancelled", "other": "end_turn"}


def asking(request_id, session):
    params = {"sessionId": session, "toolCall": {"toolCallId": "t"}, "options": []}
    return {"id": request_id, "method": "session/request_permission", "params": params}


@pytest.mark.parametrize("how", ["cancel", "close"])
async def test_a_client_answers_the_questions_of_a_turn_that_it_cancels(streams, peer, how):
    client, asked, choose = UnimplementedClient(), anyio.Event(), anyio.Event()
    cancelled, yes = {"outcome": "cancelled"}, {"outcome": "selected", "optionId": "yes"}

    async def wait_for_a_person(request):
        asked.set()
        await choose.wait()
        return decode(s.RequestPermissionResponse, {"outcome": yes})

    async def next_answer():
        answer = await peer.receive()
        return answer["id"], answer["result"]["outcome"]

    client.request_permission = wait_for_a_person
    async with background_tasks() as tasks, connect(streams[0], client) as agent:
        tasks.start_soon(peer.answer, ABLE_AGENT)
        await agent.initialize(s.ClientCapabilities())
        turn = agent.begin_prompt(PROMPT)
        prompt = await peer.receive()
        await peer.send(asking("open", "s"), asking("elsewhere", "other"))
        await asked.wait()
        if how == "close":
            tasks.start_soon(agent.close_session, s.CloseSessionRequest(session_id="s"))
        else:
            await agent.cancel(s.CancelNotification(session_id="s"))
        ending = await peer.receive()
        assert ending["method"] == f"session/{how}"
        assert await next_answer() == ("open", cancelled)
        await peer.send(asking("crossed", "s"))
        assert await next_answer() == ("crossed", cancelled)

        await peer.send({"id": prompt["id"], "result": {"stopReason": "cancelled"}})
        await turn.wait()
        assert turn.result().stop_reason == "cancelled"
        choose.set()
        assert await next_answer() == ("elsewhere", yes)
        await peer.send(asking("after the turn", "s"))
        assert await next_answer() == ("after the turn", yes)
        if how == "close":
            await peer.send({"id": ending["id"], "result": {}})
            await peer.send(asking("last", "s"))
            await next_answer()
        await peer.stream.aclose()


async def test_a_result_that_is_taken_early_is_the_callers_mistake(meet):
    async with meet(PlainAgent()) as (remote, _):
        turn = remote.begin_prompt(PROMPT)
        with pytest.raises(RuntimeError, match=r"before the answer to session/prompt; await wait"):
            turn.result()
        await turn.wait()
        assert turn.result().stop_reason == "end_turn"


async def test_a_client_refuses_another_version_and_names_both(streams, peer):
    async with background_tasks() as tasks, connect(streams[0], UnimplementedClient()) as agent:
        tasks.start_soon(peer.answer, {"protocolVersion": 99})
        with pytest.raises(ProtocolViolation, match=r"version 99.*version 1"):
            await agent.initialize(s.ClientCapabilities())
        with pytest.raises(Unsupported, match="call initialize before session/prompt"):
            await agent.prompt(PROMPT)
        await peer.stream.aclose()


async def test_an_agent_wants_initialize_first_and_answers_with_its_own_version(streams, peer):
    async with background_tasks() as tasks:
        tasks.start_soon(serve, streams[0], lambda client: PlainAgent())
        await peer.send({"id": 1, "method": "session/new", "params": FOLDER})
        assert (await peer.receive())["error"]["code"] == s.ErrorCode.INVALID_REQUEST
        await peer.send({"id": 2, "method": "initialize", "params": {"protocolVersion": 99}})
        assert (await peer.receive())["result"]["protocolVersion"] == 1


async def test_a_cancel_in_the_same_write_as_its_prompt_is_not_missed(streams, peer):
    agent = PlainAgent()
    agent.prompt = lambda request: anyio.sleep_forever()
    async with background_tasks() as tasks:
        tasks.start_soon(serve, streams[0], lambda client: agent)
        await peer.send(
            {"id": 1, "method": "initialize", "params": {"protocolVersion": 1}},
            {"id": 2, "method": "session/prompt", "params": SESSION | {"prompt": []}},
            {"method": "session/cancel", "params": SESSION},
        )
        await peer.receive()
        assert (await peer.receive())["result"] == {"stopReason": "cancelled"}


async def test_serve_raises_the_limit_that_ended_it(streams, peer):
    await peer.send(b"x" * 200)
    with pytest.raises(LimitExceeded, match="the client sent a line past"):
        await serve(streams[0], lambda client: PlainAgent(), limits=Limits(message_bytes=100))
