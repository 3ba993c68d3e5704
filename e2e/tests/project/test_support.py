"""The peers and the support code that other tests trust, proved with no part of the product."""

import json
import shlex
import sys

import anyio
import pytest

from contenox_e2e import peers
from contenox_e2e.wire import SCHEMA_PATH, violations

pytestmark = pytest.mark.client_e2e
needs_schema = pytest.mark.skipif(not SCHEMA_PATH.exists(), reason="run `just fetch-schema`")
each_agent = pytest.mark.parametrize("agent", peers.SDK_AGENTS, ids=str)


@pytest.mark.parametrize(
    ("client", "agent"),
    [
        (peers.PYTHON_CLIENT, peers.PYTHON_AGENT),
        (peers.PYTHON_CLIENT, peers.TYPESCRIPT_AGENT),
        (peers.TYPESCRIPT_CLIENT, peers.PYTHON_AGENT),
        (peers.RUST_CLIENT, peers.RUST_AGENT),
    ],
    ids=str,
)
def test_an_sdk_client_prints_an_sdk_agents_echo(client, agent, use_peer, shell, wire):
    result = shell.run([*use_peer(client), "héllo there", "--", *wire.spy_on(use_peer(agent))])

    assert result.stdout == "héllo there\n"
    wire.assert_valid("client")
    wire.assert_valid("agent")


@each_agent
def test_an_sdk_agent_makes_every_callback(agent, use_peer, shell, wire, tmp_path):
    acpx = [*use_peer(peers.ACPX), "--approve-all", "--format", "quiet"]
    command = shlex.join(wire.spy_on(use_peer(agent)))
    result = shell.run(
        [*acpx, "--agent", command, "exec", "callbacks"], env={"HOME": str(tmp_path)}
    )

    outcomes = json.loads(result.stdout)
    assert outcomes.pop("elicit") == "cancel"
    assert outcomes == peers.GRANTED_CALLBACKS
    wire.assert_valid("agent")


@each_agent
def test_an_sdk_agent_answers_every_method(agent, use_peer, shell, wire):
    session = {"sessionId": "s", "cwd": str(shell.workspace), "mcpServers": []}
    calls = {
        "initialize": {"protocolVersion": 1},
        "authenticate": {"methodId": "none"},
        "session/resume": session,
        "session/set_mode": {"sessionId": "s", "modeId": "plain"},
        "session/set_config_option": {"sessionId": "s", "configId": "mode", "value": "loud"},
        "session/prompt": {"sessionId": "s", "prompt": [{"type": "text", "text": "hi"}]},
        "session/load": session,
        "session/list": {},
        "session/close": {"sessionId": "s"},
        "session/delete": {"sessionId": "s"},
        "session/new": {"cwd": session["cwd"], "mcpServers": []},
        "logout": {},
        "_echo": {"a": 1},
    }
    with shell.popen(wire.spy_on(use_peer(agent))) as process:
        for method, params in calls.items():
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(request), file=process.stdin, flush=True)
            response = next(frame for frame in map(json.loads, process.stdout) if "id" in frame)
            assert "result" in response, response
        process.communicate()

    said = [frame["params"]["update"] for frame in wire.frames("agent", "session/update")]
    assert [update["content"]["text"] for update in said] == ["HI", "HI"]
    wire.assert_valid("agent")


def call_echo(server):
    from mcp import Client

    async def call():
        async with Client(server) as client:
            return (await client.call_tool("echo", {"message": "hi"})).content[0].text

    return anyio.run(call)


def test_the_mcp_server_echoes_on_stdio():
    from mcp import StdioServerParameters

    command, *args = peers.PYTHON_MCP_ECHO.command()
    assert call_echo(StdioServerParameters(command=command, args=args)) == "Echo: hi"


def test_the_mcp_server_echoes_over_http(shell):
    with shell.popen([*peers.PYTHON_MCP_ECHO.command(), "--http"]) as server:
        try:
            assert call_echo(server.stdout.readline().strip()) == "Echo: hi"
        finally:
            server.terminate()


@needs_schema
@pytest.mark.parametrize(
    ("frame", "complaint"),
    [
        ({"id": 1, "result": {"stopReason": "bored"}}, "PromptResponse at $.stopReason"),
        ({"id": 1, "result": {"sessionId": "s"}}, "'stopReason' is a required property"),
        ({"id": "1", "result": {"stopReason": "end_turn"}}, "answers no open request"),
        ({"id": 1, "error": {"code": 1}}, "'message' is a required property"),
        ({"id": 1}, "needs one of method, result and error"),
        ({"id": 1, "error": {"code": 1, "message": ""}, "jsonrpc": "1"}, "jsonrpc is not 2.0"),
        ({"method": "session/update", "params": {"sessionId": "s"}}, "'update' is a required"),
        ({"method": "session/cancel", "params": {"sessionId": "s"}}, "has no notification"),
        ({"id": 2, "method": "craft/drain", "params": {}}, "has no request craft/drain"),
    ],
)
def test_the_validator_rejects_a_bad_frame(frame, complaint):
    lines = [
        ("client", b'{"id": 1, "method": "session/prompt"}'),
        ("agent", json.dumps({"jsonrpc": "2.0"} | frame).encode()),
    ]
    (problem,) = violations(lines, "agent")
    assert complaint in problem


def test_an_unset_gate_skips_and_an_unusable_one_fails(monkeypatch, tmp_path):
    monkeypatch.delenv("ACP_YOPO_BIN", raising=False)
    with pytest.raises(pytest.skip.Exception, match="set ACP_YOPO_BIN"):
        peers.YOPO.command()
    monkeypatch.setenv("ACP_YOPO_BIN", str(tmp_path / "missing"))
    with pytest.raises(pytest.fail.Exception, match="is not an executable"):
        peers.YOPO.command()


def test_a_detached_process_is_found(shell, processes):
    with (
        shell.popen(["cat"], start_new_session=True),
        pytest.raises(AssertionError, match=r"left running: \[\['cat'\]\]"),
    ):
        processes.assert_none_left()


def test_a_world_has_loopback_alone_and_none_of_our_variables(world_of, monkeypatch):
    monkeypatch.setenv("OUR_SECRET", "x")
    world = world_of("claude")
    look = "import os, socket; print(socket.if_nameindex(), 'OUR_SECRET' in os.environ)"
    assert world.run([sys.executable, "-c", look]).stdout == "[(1, 'lo')] False\n"


def test_a_node_peer_without_its_packages_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(peers, "SOURCES", tmp_path)
    monkeypatch.setenv("ACP_NODE_BIN", "sh")
    peer = peers.Peer("agent", (tmp_path / "agent.js",), "ACP_NODE_BIN")
    with pytest.raises(pytest.fail.Exception, match=r"needs the npm packages.*\.ci/install-peers"):
        peer.command()
    (tmp_path / "node_modules/@agentclientprotocol/sdk").mkdir(parents=True)
    assert peer.command()[1:] == [str(tmp_path / "agent.js")]
