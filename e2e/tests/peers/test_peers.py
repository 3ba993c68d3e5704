"""One harness, many servers: each is declared by the real command, then driven at both layers."""

import json
from dataclasses import dataclass

import pytest

import libacp
from agenthost import Harness, Policy, ScriptedHarness, connect
from agentregistry import Registry
from contenox_e2e import peers
from libacp import acpexec
from libacp import schema as s

pytestmark = pytest.mark.anyio

FIXED_CHAIN = {"id": "fixed", "tasks": [{"id": "reply", "handler": "noop", "print": "pong"}]}
TEXT = "héllo 🙂\nthere"


@dataclass(frozen=True)
class Server:
    peer: peers.Peer
    prompt: str
    reply: str
    chain: dict | None = None


SERVERS = {
    "mockpeer": Server(peers.MOCKPEER, TEXT, "Hello from mockpeer."),
    "fixed chain": Server(peers.LOOPBACK, TEXT, "pong", FIXED_CHAIN),
    "Python SDK": Server(peers.PYTHON_AGENT, TEXT, TEXT),
    "TypeScript SDK": Server(peers.TYPESCRIPT_AGENT, TEXT, TEXT),
    "Rust SDK": Server(peers.RUST_AGENT, TEXT, TEXT),
    "testy greet": Server(peers.TESTY, '{"command":"greet"}', "Hello, world!"),
    "testy echo": Server(peers.TESTY, '{"command":"echo","message":"x"}', "x"),
}
each_sdk_agent = pytest.mark.parametrize("peer", peers.SDK_AGENTS, ids=str)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def declare(use_peer, contenox, wire, processes):
    """Declares a peer behind the spy. Afterwards, our frames are valid and no process is left."""

    def add(peer, *args, options=()):
        contenox("agent", "add", "peer", *options, "--", *wire.spy_on([*use_peer(peer), *args]))
        with Registry.open() as registry:
            return registry.resolve("peer")

    yield add
    processes.assert_none_left()
    if wire.log.exists():
        wire.assert_valid("client")


async def through_libacp(agent, prompt, cwd):
    client = ScriptedHarness(["allow_once"])
    async with (
        acpexec.spawn([agent.config.command, *agent.config.args]) as process,
        libacp.connect(process, client) as remote,
    ):
        await remote.initialize(client.capabilities)
        session = await remote.new_session(s.NewSessionRequest(cwd=str(cwd), mcp_servers=[]))
        request = s.PromptRequest(
            session_id=session.session_id, prompt=[s.TextContent(text=prompt)]
        )
        response = await remote.prompt(request)
    assert process.returncode == 0
    chunks = [update for update in client.updates if isinstance(update, s.AgentMessageChunk)]
    return response.stop_reason, "".join(chunk.content.text for chunk in chunks)


async def through_host(agent, prompt, cwd, harness=None):
    async with connect(agent, harness or ScriptedHarness(["allow_once"])) as conn:
        session = await conn.new_session(cwd)
        turn = await session.prompt(prompt)
        assert not conn.closed
    assert conn.closed
    assert conn.remote.conn.close_reason.returncode == 0
    return turn.stop_reason, turn.text


each_layer = pytest.mark.parametrize("drive", [through_libacp, through_host])


@each_layer
@pytest.mark.parametrize("server", SERVERS.values(), ids=SERVERS)
async def test_a_declared_agent_gives_its_exact_reply(server, drive, declare, wire, tmp_path):
    chain = tmp_path / "chain.json"
    chain.write_text(json.dumps(server.chain))
    agent = declare(server.peer, *(["--chain", chain] if server.chain else []))

    assert await drive(agent, server.prompt, tmp_path) == ("end_turn", server.reply)
    if server.peer in (peers.MOCKPEER, peers.LOOPBACK):
        wire.assert_valid("agent")


@each_layer
async def test_the_default_chain_answers_with_no_model(drive, declare, wire, tmp_path):
    stop_reason, reply = await drive(declare(peers.LOOPBACK), TEXT, tmp_path)

    assert stop_reason == "end_turn"
    assert "CONTENOX_MODEL" in reply
    wire.assert_valid("agent")


@each_sdk_agent
async def test_the_harness_serves_every_callback(peer, declare, wire, tmp_path):
    harness = Harness(
        Policy(allow={"all"}), elicit=lambda _: s.ElicitationAccepted(content={"name": "Ada"})
    )
    stop_reason, reply = await through_host(declare(peer), "callbacks", tmp_path, harness)

    assert stop_reason == "end_turn"
    assert json.loads(reply) == peers.GRANTED_CALLBACKS | {"elicit": "accept"}
    assert (tmp_path / "note.txt").read_text() == "héllo\n"


@each_sdk_agent
async def test_a_client_that_advertises_nothing_refuses_the_callbacks(peer, declare, tmp_path):
    stop_reason, reply = await through_libacp(declare(peer), "callbacks", tmp_path)

    outcomes = json.loads(reply)
    assert (stop_reason, outcomes.pop("permission")) == ("end_turn", "allow")
    assert outcomes.keys() >= {"write", "read", "create", "elicit"}
    assert set(outcomes.values()) == {"error -32601"}
    assert not (tmp_path / "note.txt").exists()


@each_sdk_agent
async def test_a_session_is_switched_cancelled_continued_and_closed(peer, declare, wire, tmp_path):
    async with connect(declare(peer)) as conn:
        await conn.login("none")
        session = await conn.new_session(tmp_path)
        async with session.stream("wait") as updates:
            async for _ in updates:
                await session.cancel()
        await session.set_mode("loud")
        loud = await session.prompt("hi")
        await session.close()
        continued = await conn.continue_session("earlier", tmp_path)
        again = await continued.prompt("again")
        await conn.logout()

    assert (updates.turn.stop_reason, loud.text, again.text) == ("cancelled", "HI", "again")
    assert {"stopReason": "cancelled"} in [frame.get("result") for frame in wire.frames("agent")]


@each_sdk_agent
def test_check_reports_on_an_outside_agent(peer, declare, contenox):
    declare(peer)

    result = contenox("agent", "check", "peer", TEXT)

    assert result.stdout == TEXT + "\n"
    assert "-sdk-agent" in result.stderr
    assert "loadSession" in result.stderr
