"""`auth/status`, `auth/status_update` and `session/set_title`, against the TypeScript SDK."""

import json

import pytest

import libacp
from agenthost import Harness, connect
from contenox_e2e import peers
from libacp import schema as s
from libacp.acpexec import spawn

AGENT, CLIENT = (
    peers.Peer(f"TypeScript SDK {role}", (peers.SOURCES / f"node_login_{role}.js",), "ACP_NODE_BIN")
    for role in ("agent", "client")
)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.client_e2e
def test_check_login_and_a_named_session(contenox, use_peer, wire):
    contenox("agent", "add", "peer", "--", *wire.spy_on(use_peer(AGENT)))
    assert "Team plan (team)" in contenox("agent", "check", "peer", expect=4).stderr
    assert wire.frames("client", "session/prompt") == []

    assert contenox("agent", "login", "peer").stdout.startswith("Logged in to peer (Team plan).")
    checked = contenox("agent", "check", "peer", "hi")
    assert "login:        logged in (Team plan)\n" in checked.stderr
    assert "ada@" not in checked.stderr

    assert contenox("run", "peer", "hi", "--session", "fix").stdout == "fix\n"
    assert len(wire.frames("client", "session/set_title")) == 1
    wire.assert_valid("client")


@pytest.mark.client_e2e
@pytest.mark.anyio
async def test_the_gateway_relays_them_to_a_harness(contenox, use_peer, tmp_path):
    class Listening(Harness):
        async def auth_status_update(self, notification):
            pushed.append(notification.state)

    pushed = []
    contenox("agent", "add", "peer", "--", *use_peer(AGENT))
    async with connect(["contenox", "agent", "serve", "peer"], Listening()) as conn:
        assert (await conn.login_status()).state == "unauthenticated"
        await conn.login("team")
        [account] = (await conn.login_status()).accounts
        session = await conn.new_session(tmp_path)
        await conn.remote.set_title(s.SetSessionTitleRequest(session_id=session.id, title="Mine"))
        assert (await session.prompt("hi")).text == "Mine"
    assert (pushed, account.email) == (["authenticated"], "ada@example.com")
    assert [option.category for option in session.options] == ["speed"]


@pytest.mark.conformance
@pytest.mark.anyio
async def test_a_libacp_agent_serves_them(use_peer):
    class Titler(libacp.Agent):
        new_session = prompt = None

        def __init__(self, client):
            self.client = client

        async def auth_status(self, request):
            return s.AuthStatusResponse(state="authenticated", accounts=[s.AuthAccount(label="A")])

        async def set_title(self, request):
            await self.client.auth_status_update(s.AuthStatusUpdateNotification(state="unknown"))
            return s.SetSessionTitleResponse(title=request.title.strip())

    async with spawn(use_peer(CLIENT)) as process:
        await libacp.serve(process, Titler)
    assert json.loads(process.stderr_tail) == [
        {"state": "authenticated", "accounts": [{"label": "A"}]},
        {"state": "unknown"},
        {"title": "a"},
    ]
