"""The WebSocket server and client, on asyncio and trio."""

import json
import logging
import sys
from threading import Thread
from urllib.parse import urlsplit

import anyio
import psutil
import pytest
from websockets.client import ClientProtocol
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.frames import Opcode
from websockets.sync.client import connect as open_socket
from websockets.sync.server import serve
from websockets.uri import parse_uri

from agenthost import AgentFailed, Harness, Policy, connect
from agenthost.gateway import Gateway, Listener, listen
from agenthost.launch.websocket import stream as websocket
from agentregistry import AgentConfig, ResolvedAgent
from libacp import Limits

pytestmark = pytest.mark.anyio

TOKEN = "a-token-for-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}
AGENT = """
import json, os, sys, time
open(sys.argv[1], "a").close()
def send(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
def say(text):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    send(method="session/update", params={"sessionId": "s", "update": update})
for message in map(json.loads, sys.stdin):
    if message["method"] == "session/prompt":
        say(message["params"]["prompt"][0]["text"])
    if message["method"] == "_last":
        for _ in range(50):
            say("x" * 999)
        sys.exit()
    if message["method"] == "_deafen":
        time.sleep(300)
    while message["method"] == "_flood":
        say("x" * 9999)
    result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn", "pid": os.getpid()}
    if "id" in message:
        send(id=message["id"], result=result)
say(" Bye.")
"""


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
def served(tmp_path):
    def start(limits=None, **options):
        command = [sys.executable, "-c", AGENT, str(tmp_path / "started")]
        gateway = Gateway(command, roots=[tmp_path], limits=limits or Limits())
        return listen(gateway, Listener(token=TOKEN, **options))

    return start


def far(url):
    config = AgentConfig.parse({"url": url, "env": {"CONTENOX_TOKEN": TOKEN}}, "far")
    return ResolvedAgent("far", config)


def knock(url, headers=BEARER):
    return open_socket(url, additional_headers=headers, proxy=None)


def status_of(url, headers=BEARER):
    try:
        with knock(url, headers) as socket:
            return socket.response.status_code
    except InvalidStatus as error:
        return error.response.status_code


async def test_a_turn_loses_nothing_up_to_the_agents_last_words(served, tmp_path):
    long = "é🙂\n" * 300_000
    async with served() as url, connect(far(url)) as conn:
        turn = await (await conn.new_session(tmp_path)).prompt(long)
    assert turn.text == long + " Bye."


async def test_nothing_starts_for_a_request_that_is_refused(served, tmp_path):
    def visit(url):
        for value in (TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN}x", "Bearer", "Bearer é"):
            assert status_of(url, {"Authorization": value}) == 401
        assert status_of(url, {}) == 401
        for origin in ("null", "https://app.example.com.example.org"):
            assert status_of(url, BEARER | {"Origin": origin}) == 403
        assert status_of(url + "/other") == 404

    async with served(origins=["https://app.example.com"]) as url:
        await anyio.to_thread.run_sync(visit, url)
    assert not (tmp_path / "started").exists()


async def test_a_listed_origin_is_let_in_up_to_the_limit_of_connections(served):
    def visit(url):
        with knock(url, BEARER | {"Origin": "https://app.example.com"}) as first:
            assert first.response.headers["Acp-Connection-Id"]
            assert status_of(url) == 503

    async with served(origins=["https://app.example.com/"], max_connections=1) as url:
        await anyio.to_thread.run_sync(visit, url)


async def test_a_message_is_one_text_frame_within_the_limit(served):
    def visit(url):
        with knock(url) as socket:
            socket.send(json.dumps(INITIALIZE | {"id": "binary"}).encode())
            socket.send(json.dumps(INITIALIZE, indent=2))
            assert json.loads(socket.recv())["id"] == 1
            socket.send("x" * 2000)
            with pytest.raises(ConnectionClosed, match="1009"):
                socket.recv()

    async with served(Limits(message_bytes=1000)) as url:
        await anyio.to_thread.run_sync(visit, url)


@pytest.mark.parametrize("method", ["_idle", "_flood"])
@pytest.mark.slow
async def test_a_client_that_goes_silent_has_its_agent_reaped(served, method):
    def frame(message):
        payload = json.dumps(message).encode()
        return bytes([0x81, 0x80 | len(payload), 0, 0, 0, 0]) + payload

    async with (
        served(ping_seconds=0.3) as url,
        await anyio.connect_tcp("127.0.0.1", urlsplit(url).port) as silent,
    ):
        others = set(psutil.Process().children())
        await silent.send(
            f"GET /acp HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            f"Sec-WebSocket-Key: {'A' * 22}==\r\nSec-WebSocket-Version: 13\r\n"
            f"Authorization: Bearer {TOKEN}\r\n\r\n".encode()
        )
        assert b" 101 " in await silent.receive()
        await silent.send(frame(INITIALIZE | {"method": method}))
        while not (agents := set(psutil.Process().children()) - others):  # noqa: ASYNC110
            await anyio.sleep(0.01)
        with anyio.fail_after(60):
            while any(agent.is_running() for agent in agents):  # noqa: ASYNC110
                await anyio.sleep(0.05)


@pytest.mark.slow
async def test_a_client_that_drops_behind_a_deaf_agent_has_it_reaped(served):
    def visit(url):
        with knock(url) as socket:
            socket.send(json.dumps(INITIALIZE))
            agent = psutil.Process(json.loads(socket.recv())["result"]["pid"])
            socket.send(json.dumps({"jsonrpc": "2.0", "method": "_deafen"}))
            for size in [1_000_000, *[0] * 101]:
                socket.send(json.dumps({"jsonrpc": "2.0", "method": "_n", "params": ["x" * size]}))
        return agent

    async with served(ping_seconds=1) as url:
        agent = await anyio.to_thread.run_sync(visit, url)
        with anyio.fail_after(60):
            while agent.is_running():  # noqa: ASYNC110
                await anyio.sleep(0.05)


async def test_the_close_waits_until_a_slow_client_has_read_everything(served, monkeypatch):
    monkeypatch.setattr(websocket, "CLOSE_SECONDS", 0.01)
    async with served() as url, await anyio.connect_tcp("127.0.0.1", urlsplit(url).port) as tcp:
        client = ClientProtocol(parse_uri(url))
        request = client.connect()
        request.headers.update(BEARER)
        client.send_request(request)

        async def exchange():
            await tcp.send(b"".join(client.data_to_send()))
            client.receive_data(await tcp.receive())
            return client.events_received()

        await exchange()
        client.send_text(json.dumps(INITIALIZE | {"method": "_last"}).encode())
        frames = []
        while not frames or frames[-1].opcode not in (Opcode.PING, Opcode.CLOSE):
            frames += await exchange()
        *said, failure, ping = frames
        assert (len(said), ping.opcode) == (50, Opcode.PING)
        assert "exited" in json.loads(failure.data)["error"]["message"]
        # Our pong is not sent yet, so to the server we are still reading.
        with pytest.raises(TimeoutError), anyio.fail_after(0.5):
            await tcp.receive()
        assert [frame.opcode for frame in await exchange()] == [Opcode.CLOSE]


async def test_an_unfinished_handshake_does_not_hold_up_the_end(served, monkeypatch):
    monkeypatch.setitem(websocket.OPTIONS, "open_timeout", 60)
    start = anyio.current_time()
    async with served() as url:
        stalled = await anyio.connect_tcp("127.0.0.1", urlsplit(url).port)
        assert await anyio.to_thread.run_sync(status_of, url, {}) == 401
    async with stalled:
        with pytest.raises((anyio.EndOfStream, anyio.BrokenResourceError)):
            await stalled.receive()
    assert anyio.current_time() - start < 60


async def test_the_token_is_in_no_log(served, caplog):
    caplog.set_level(logging.DEBUG)
    async with served() as url, connect(far(url)):
        pass
    assert "initialize" in caplog.text
    assert TOKEN not in caplog.text


@pytest.mark.slow
async def test_an_idle_client_that_answers_pings_is_kept(served, tmp_path):
    async with served(ping_seconds=0.5) as url, connect(far(url)) as conn:
        await anyio.sleep(1.6)
        assert (await (await conn.new_session(tmp_path)).prompt("still")).text == "still"


async def test_a_server_that_is_gone_is_named(served):
    async with served() as url:
        pass
    with pytest.raises(AgentFailed, match="could not be reached") as failed:
        async with connect(far(url)):
            pass
    assert url in str(failed.value)


async def test_a_remote_agent_gets_no_file_of_ours(tmp_path):
    (tmp_path / "secret").write_text("ours")
    heard = []

    def agent(socket):
        def send(**message):
            socket.send(json.dumps({"jsonrpc": "2.0", **message}))

        for message in map(json.loads, socket):
            heard.append(message)
            if message["method"] == "session/prompt":
                params = {"sessionId": "s", "path": str(tmp_path / "secret")}
                send(id="read", method="fs/read_text_file", params=params)
                heard.append(json.loads(socket.recv()))
            result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}
            send(id=message["id"], result=result)

    with serve(agent, "127.0.0.1", 0) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}/acp"
        async with connect(far(url), Harness(Policy("all"))) as conn:
            await conn.new_session("/only/over/there")
            await (await conn.new_session(tmp_path)).prompt("go")
    assert heard[0]["params"]["clientCapabilities"]["fs"]["readTextFile"] is False
    assert heard[1]["params"]["cwd"] == "/only/over/there"
    assert heard[-1]["error"]["code"] == -32601
