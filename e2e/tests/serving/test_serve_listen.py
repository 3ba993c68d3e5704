"""`agent serve --listen`, and agents with a URL."""

import json
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from contenox_e2e import peers
from contenox_e2e.processes import wait_until
from contenox_e2e.serving import TOKEN, Client, declare, listening, write_certificate

pytestmark = pytest.mark.slow

SDKS = [
    peers.Peer("Python SDK WebSocket", (sys.executable, peers.SOURCES / "python_websocket.py")),
    peers.Peer("TypeScript SDK WebSocket", (peers.SOURCES / "node_websocket.js",), "ACP_NODE_BIN"),
]
HELLO = "Hello from mockpeer."


def far(shell, server, name="far", **env):
    return declare(shell, name, url=server.url, env={"CONTENOX_TOKEN": server.token, **env})


def test_a_url_agent_works_with_check_run_chat_and_chains(shell, contenox, tmp_path):
    chain = tmp_path / "chain.json"
    task = {"id": "ask", "handler": "agent", "execute_config": {"agent": "far"}}
    chain.write_text(json.dumps({"id": "c", "tasks": [task]}))
    with listening(shell, declare(shell, "m"), token="") as server:
        assert server.url.startswith("ws://127.0.0.1:")
        assert len(server.token) >= 32
        token = f"CONTENOX_TOKEN={server.token}"
        contenox("agent", "add", "far", "--url", server.url, "--env", token)
        contenox("agent", "add", "chained", "--chain", chain)
        assert HELLO in contenox("agent", "check", "far").stdout
        assert HELLO in contenox("run", "far", "hi").stdout
        assert HELLO in contenox("chat", "far", input="hi\n").stdout
        assert HELLO in contenox("run", "chained", "hi").stdout


@pytest.mark.client_e2e
@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_url_agent_can_be_graded(shell, contenox, tmp_path, elsewhere):
    root = tmp_path / "elsewhere" if elsewhere else shell.workspace
    root.mkdir(exist_ok=True)
    with listening(shell, declare(shell, "m"), "--root", root) as server:
        cwd = str(root) if elsewhere else None
        declare(shell, "far", url=server.url, env={"CONTENOX_TOKEN": TOKEN}, cwd=cwd)
        report = json.loads(contenox("agent", "conform", "far", "--json").stdout)
    statuses = [check["status"] for check in report["checks"]]
    assert set(statuses) == {"pass", "skip"}
    assert statuses.count("pass") > 20


def test_a_url_agent_works_in_the_folder_that_was_declared(shell, contenox, tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    script = {"turn": [{"say": "In ${cwd}."}]}
    with listening(shell, declare(shell, "m", script), "--root", root) as server:
        options = "--env", f"CONTENOX_TOKEN={TOKEN}", "--cwd", root
        contenox("agent", "add", "far", "--url", server.url, *options)
        assert f"In {root}." in contenox("agent", "check", "far").stdout
        assert f"In {root}." in contenox("run", "far", "hi").stdout
        assert f"In {root}/sub." in contenox("run", "far", "hi", "--cwd", "sub").stdout
        assert f"In {root}." in contenox("chat", "far", input="hi\n").stdout


def test_a_remote_turn_ends_as_a_local_one_does(shell, contenox):
    dies = [{"say": "A"}, {"stderr": "out of luck\n"}, {"exit": 7}]
    late = [{"say": "A"}, {"stop": "end_turn"}, {"sleep": 0.05}, {"say": "B"}]
    declare(shell, "dies", {"turn": dies})
    with listening(shell, declare(shell, "late", {"turn": late})) as server:
        assert contenox("run", far(shell, server), "go").stdout.strip() == "AB"
    with listening(shell, "dies") as server:
        result = contenox("run", far(shell, server, "gone"), "go", "--json", expect=3)
    result = json.loads(result.stdout)
    assert result["text"] == "A"
    assert (result["error"]["agent_exit_code"], result["error"]["stderr"]) == (7, "out of luck")


def test_files_and_terminals_are_the_servers_under_both_policies(
    shell, contenox, use_peer, tmp_path
):
    root, audit = tmp_path / "root", tmp_path / "audit.jsonl"
    root.mkdir()
    contenox("agent", "add", "m", "--", *use_peer(peers.PYTHON_AGENT))
    with listening(shell, "m", "--root", root, "--audit", audit) as server:
        run = ["run", far(shell, server), "callbacks", "--cwd", root]
        assert json.loads(contenox(*run).stdout)["write"].startswith("error")
        assert not (root / "note.txt").exists()
        reply = json.loads(contenox(*run, "--allow", "all").stdout)
        assert reply == peers.GRANTED_CALLBACKS | {"elicit": "decline"}
        assert (root / "note.txt").exists()
        assert str(root) in contenox("run", "far", "hi", expect=1).stderr
        assert "another machine" in contenox(*run, "--sandbox", expect=2).stderr
    assert audit.stat().st_mode & 0o777 == 0o600
    assert json.loads(audit.read_text().splitlines()[0])["client"].startswith("127.0.0.1:")


def test_a_remote_client_stays_inside_the_roots(shell, tmp_path):
    inside, outside = str(shell.workspace), str(tmp_path)
    (shell.workspace / "link").symlink_to(tmp_path)
    listed = [{"sessionId": "in", "cwd": inside}, {"sessionId": "out", "cwd": outside}]
    can = {"loadSession": True, "sessionCapabilities": {"list": {}, "delete": {}}}
    on = {
        "initialize": [{"reply": {"agentCapabilities": can}}],
        "session/list": [{"result": {"sessions": listed}}],
        "session/load": [],
        "session/delete": [],
        "session/set_title": [],
    }
    command = {"name": "x", "command": "/bin/true", "args": [], "env": []}
    http = {"type": "http", "name": "x", "url": "http://127.0.0.1:1/", "headers": []}
    with listening(shell, declare(shell, "m", {"on": on})) as server, server.client() as client:
        client.open(shell.workspace)

        def code(method, **params):
            answer = client.call(method, **{"cwd": inside, "mcpServers": [], **params})
            return answer.get("error", {}).get("code")

        for cwd in (outside, f"{inside}/..", f"{inside}/link", f"{inside}-other", ".", 42):
            assert code("session/new", cwd=cwd) == -32602, cwd
        assert code("session/new", additionalDirectories=[outside]) == -32602
        assert code("session/new", mcpServers=[command]) == -32602
        assert code("session/new", mcp_servers=[command | {"type": "http"}]) == -32602
        assert code("session/new", mcpServers=[http]) is None
        assert client.call("session/list")["result"]["sessions"] == listed[:1]
        for method in ("session/load", "session/delete", "session/set_title", "session/prompt"):
            assert code(method, sessionId="out") == -32602
        assert code("session/set_title", sessionId="in", title="Mine") is None
        assert code("session/load", sessionId="in") is None


def test_odd_requests_of_a_remote_client_never_reach_the_agent(shell, tmp_path, wire):
    inside, outside = {"cwd": str(shell.workspace), "mcpServers": []}, str(tmp_path)
    servers = {"x": {"command": "/bin/true"}}
    odd = [
        ("session/new", [outside, []]),
        ("session/new", {"mcpServers": []}),
        ("session/new", inside | {"mcpServers": {"type": "http", **servers}}),
        ("session/new", inside | {"_meta": {"additionalRoots": [outside]}}),
        ("session/new", inside | {"_meta": {"claudeCode": {"options": {"mcpServers": servers}}}}),
        ("session/load", inside | {"sessionId": ["out"]}),
        ("session/load", inside | {"sessionId": "in", "SESSIONID": "out"}),
        ("session/delete", {"session_id": "out"}),
    ]
    command, *args = map(str, wire.spy_on(["mockpeer"]))
    declare(shell, "m", {"on": {"session/load": [{"hang": True}]}}, command=command, args=args)
    with listening(shell, "m") as server, server.client() as client:
        early = client.call("session/load", sessionId="out", **inside)
        assert "initialize" in early["error"]["message"]
        client.call("initialize", protocolVersion=1)
        client.send(method="_open", params={"cwd": outside})
        for method, params in odd:
            client.send(id="odd", method=method, params=params)
            assert client.finish("odd")["error"]["code"] == -32602, params
        # A prompt must not get ahead of the mode that is set once the session has loaded.
        client.start("session/load", sessionId="in", **inside)
        assert client.call("session/prompt", sessionId="in", prompt=[])["error"]["code"] == -32602
    assert [frame["method"] for frame in wire.frames("client")] == ["initialize", "session/load"]


def test_a_made_token_is_masked_in_the_audit(shell, tmp_path):
    audit = tmp_path / "audit.jsonl"
    with (
        listening(shell, declare(shell, "m", {"turn": []}), "--audit", audit, token="") as server,
        server.client() as client,
    ):
        client.open(shell.workspace)
        client.prompt(f"Remember {server.token}")
    assert "Remember " in audit.read_text()
    assert server.token not in audit.read_text()


def test_the_token_stays_out_of_sight(shell, contenox):
    show = {"spawn": ["sh", "-c", "env > ${cwd}/env"], "wait": True}
    with listening(shell, declare(shell, "m", {"turn": [show, {"say": "A"}]})) as server:
        contenox("run", far(shell, server), "go")
        wrong = far(shell, server, "wrong", CONTENOX_TOKEN="not-the-right-one")
        refusal = contenox("run", wrong, "go", expect=3).stderr
        server.process.terminate()
        logged = server.process.stderr.read()
    assert "401" in refusal
    assert "CONTENOX_TOKEN" in refusal
    assert "refused 127.0.0.1" in logged
    for text in (refusal, logged, (shell.workspace / "env").read_text()):
        assert TOKEN not in text
        assert "not-the-right-one" not in text


def test_tls(shell, contenox, tmp_path):
    cert_file, key_file = write_certificate(tmp_path)
    options = "--tls-cert", cert_file, "--tls-key", key_file
    with listening(shell, declare(shell, "m"), *options) as server:
        assert server.url.startswith("wss://")
        assert "certificate" in contenox("run", far(shell, server), "hi", expect=3).stderr
        trusting = far(shell, server, "trusting", SSL_CERT_FILE=str(cert_file))
        assert HELLO in contenox("run", trusting, "hi").stdout


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--listen", "70000"], "[HOST:]PORT"),
        (["--listen", "0.0.0.0:0"], "--insecure"),
        (["--listen", "0", "--tls-cert", "missing.pem"], "missing.pem"),
        (["--listen", "0", "--root", "missing"], "not a folder"),
        (["--audit", "missing/audit.jsonl"], "audit file"),
        (["--origin", "https://example.com"], "--listen"),
    ],
)
def test_wrong_options_are_explained(shell, contenox, options, advice):
    stderr = contenox("agent", "serve", declare(shell, "m"), *options, expect=2).stderr
    assert advice in stderr
    assert "Traceback" not in stderr


def test_a_port_in_use_is_named(shell, contenox):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        stderr = contenox("agent", "serve", declare(shell, "m"), "--listen", port, expect=2).stderr
    assert f"127.0.0.1:{port}: Address already in use; choose another" in stderr


def test_sigterm_cancels_turns_and_closes(shell, processes):
    turn = [{"say": "A"}, {"wait_for": "cancel"}]
    with listening(shell, declare(shell, "m", {"turn": turn})) as server, server.client() as client:
        client.open(shell.workspace)
        prompt = client.start_prompt()
        client.read()
        server.process.terminate()
        assert client.finish(prompt)["result"]["stopReason"] == "cancelled"
        with pytest.raises(ConnectionClosed, match=r"1001.*shutting down"):
            client.read()
        assert server.process.wait() == 143
    processes.assert_none_left()


@pytest.mark.conformance
@pytest.mark.parametrize("sdk", SDKS, ids=str)
def test_an_sdk_client_uses_our_server(shell, use_peer, sdk):
    command = use_peer(sdk)
    with listening(shell, declare(shell, "m")) as server:
        assert (
            shell.run([*command, server.url, "hi"], env={"CONTENOX_TOKEN": TOKEN}).stdout == HELLO
        )


@pytest.mark.parametrize("sdk", SDKS, ids=str)
def test_our_client_uses_an_sdk_server(shell, contenox, use_peer, sdk):
    with shell.popen(use_peer(sdk)) as server:
        try:
            declare(shell, "far", url=server.stdout.readline().strip())
            assert contenox("run", "far", "héllo 🙂").stdout.strip() == "héllo 🙂"
        finally:
            server.terminate()


@pytest.mark.client_e2e
@pytest.mark.timeout(600)
def test_a_hundred_clients_of_which_some_are_cut_off(shell):
    words = {"say": "${prompt}.${i} ", "repeat": 100}
    turn = [words, {"request": "_halfway"}, words]
    all_halfway = threading.Barrier(100, timeout=500)

    def converse(number):
        with server.socket(open_timeout=None, ping_interval=None) as websocket:
            client = Client(websocket.send, websocket.recv)
            client.open(shell.workspace)
            prompt = client.start_prompt(str(number))
            while client.read()["method"] != "_halfway":
                pass
            all_halfway.wait()
            client.send(id=client.seen[-1]["id"], result={})
            if number % 4 == 0:
                websocket.socket.shutdown(socket.SHUT_RDWR)
                return None
            assert client.finish(prompt)["result"]["stopReason"] == "end_turn"
            return client.text.split()

    with listening(shell, declare(shell, "m", {"turn": turn})) as server:
        with ThreadPoolExecutor(100) as pool:
            replies = list(pool.map(converse, range(100)))
        gateway = psutil.Process(server.process.pid)
        assert psutil.wait_procs(gateway.children(recursive=True), timeout=60)[1] == []
        assert server.process.poll() is None
    for number, reply in enumerate(replies):
        assert reply == (2 * [f"{number}.{i}" for i in range(100)] if number % 4 else None)


@pytest.mark.parametrize(
    ("offered", "chosen"),
    [
        (["acp", "bearer.a%2Fb%3D"], "acp"),
        (["bearer.a%2Fb%3D"], "bearer.a%2Fb%3D"),
        (["acp", "bearer.wrong"], None),
        (["acp"], None),
    ],
)
def test_a_browser_gives_the_token_as_a_subprotocol(shell, offered, chosen):
    page = "https://app.example.com"
    browser = {"additional_headers": {}, "origin": page, "subprotocols": offered}
    with listening(shell, declare(shell, "m"), "--origin", page, token="a/b=") as server:
        if chosen:
            with server.socket(**browser) as connection:
                assert connection.subprotocol == chosen
        else:
            with pytest.raises(InvalidStatus, match="401"), server.socket(**browser):
                pass


@pytest.mark.skipif(not psutil.LINUX, reason="sets another process's limit")
def test_running_out_of_descriptors_is_one_line_and_passes(shell, contenox):
    with listening(shell, declare(shell, "m")) as server:
        gateway = psutil.Process(server.process.pid)
        at_rest = gateway.num_fds()
        gateway.rlimit(psutil.RLIMIT_NOFILE, (40, 40))
        with ExitStack() as crowd:
            for _ in range(60):
                address = ("127.0.0.1", urlsplit(server.url).port)
                last = crowd.enter_context(socket.create_connection(address))
            assert last.recv(1) == b""
        wait_until(lambda: gateway.num_fds() <= at_rest)
        assert HELLO in contenox("run", far(shell, server), "hi").stdout
        server.process.terminate()
        said = server.process.stderr.read()
    assert said.count("Too many open files") == 1 and "Traceback" not in said
