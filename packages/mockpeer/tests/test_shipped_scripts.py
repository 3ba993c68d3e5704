"""Each shipped script commits the fault that it is named for."""

import json
import signal
import subprocess

import pytest

pytestmark = pytest.mark.slow


def turn_bytes(client):
    """All that is written for a client that sends its three requests and leaves."""
    client.begin("initialize", protocolVersion=1)
    client.begin("session/new", cwd="/project", mcpServers=[])
    client.session = "session-1"
    client.begin_prompt()
    return client.process.communicate()[0]


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("noise", b'\n\n42\n[]\n{"level":"info"}\n'),
        ("bom", b'\xef\xbb\xbf{"jsonrpc"'),
        ("crlf", b'"end_turn"}}\r\n'),
        ("terminal-escapes", b'\n\x1b]0;title\x07{"jsonrpc"'),
        ("byte-by-byte", "Aé🙂B".encode()),
        ("half-emoji", rb'"A\ud83d"}'),
        ("not-utf8", b'"A\xff"}'),
        ("unknown-values", b'"kind":"teleport"'),
        ("wrong-result", b'"result":"done"'),
        ("stray-answers", b'"id":null,"error"'),
        ("version-99", b'"protocolVersion":99'),
        ("internal-error", b"the quota is used up"),
        ("needs-login", b'"code":-32000'),
        ("repeated-tool-output", b'x799"'),
        ("stderr-flood", b'"text":"B"'),
        pytest.param("deep-nesting", b"[" * 100_000 + b"]", id="deep-nesting"),
    ],
)
def test_the_fault_is_on_the_wire(mockpeer, name, fault):
    client = mockpeer(script=name)
    assert fault in turn_bytes(client)
    assert client.process.returncode == 0


def test_huge_message(mockpeer):
    client = mockpeer(script="huge-message").open()
    client.prompt()
    assert len(client.text) == 40 * 1024 * 1024


def test_endless_line_ends_with_its_reader(mockpeer):
    client = mockpeer(script="endless-line").open()
    client.begin_prompt()
    client.read()
    assert set(client.process.stdout.read(1_000_000)) == {ord("x")}
    client.process.stdout.close()
    assert (client.leave(), client.stderr) == (0, "")


def test_flood(mockpeer):
    client = mockpeer(script="flood").open()
    client.begin_prompt()
    assert all(b'"text":"%d x' % n in client.line() for n in range(200_000))
    assert client.read()["result"] == {"stopReason": "end_turn"}


def test_odd_ids(mockpeer):
    client = mockpeer(script="odd-ids").open()
    prompt_id = client.prompt()["id"]
    ids = [m["id"] for m in client.seen if m.get("method") == "_mockpeer/unknown"]
    assert [*ids[:2], *ids[3:]] == [0, "0", 0, prompt_id]
    assert (client.text, client.leave(), client.stderr) == ("AB", 0, "")


def test_early_and_late_updates(mockpeer):
    assert mockpeer(script="early-updates").open().text == "A"
    late = mockpeer(script="late-update").open()
    late.prompt()
    assert (late.text, late.leave()) == ("A", 0)
    assert late.read()["params"]["update"]["content"]["text"] == "B"


def test_burst_then_exit(mockpeer):
    client = mockpeer(script="burst-then-exit").open()
    client.prompt()
    assert (client.text.split(), client.process.wait()) == ([str(n) for n in range(5000)], 0)


@pytest.mark.parametrize(
    ("name", "method", "answer_at"),
    [
        ("history-on-load", "session/load", 2),
        ("history-after-load", "session/load", 0),
        ("history-on-resume", "session/resume", 2),
    ],
)
def test_history(mockpeer, name, method, answer_at):
    client = mockpeer(script=name)
    client.begin(method, sessionId="old", cwd="/project", mcpServers=[])
    messages = [client.read() for _ in range(3)]
    assert messages.pop(answer_at)["result"] == {}
    assert [message["params"]["sessionId"] for message in messages] == ["old", "old"]


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("exit-at-start", 7),
        ("exit-after-initialize", 7),
        ("exit-mid-turn", 7),
        ("killed-mid-turn", -signal.SIGKILL),
    ],
)
def test_deaths(mockpeer, name, status):
    client = mockpeer(script=name)
    if name == "exit-after-initialize":
        assert "result" in client.call("initialize", protocolVersion=1)
    elif name.endswith("mid-turn"):
        client.open().begin_prompt()
        assert json.loads(client.line())["method"] == "session/update"
    assert (client.process.wait(), client.stderr) == (status, "fatal: out of luck\n")


def test_closed_pipes(mockpeer):
    mute = mockpeer(script="close-stdout").open()
    mute.begin_prompt()
    assert mute.process.stdout.read().count(b"\n") == 1
    deaf = mockpeer(script="close-stdin").open()
    with pytest.raises(BrokenPipeError):
        deaf.begin_prompt()
    assert (mute.process.poll(), deaf.process.poll()) == (None, None)


def test_ignore_sigterm(mockpeer):
    client = mockpeer(script="ignore-sigterm").open()
    client.process.stdin.close()
    client.process.terminate()
    with pytest.raises(subprocess.TimeoutExpired):
        client.process.wait(0.3)


@pytest.mark.parametrize(
    ("name", "reason"), [("long-turn", "cancelled"), ("cancel-as-end-turn", "end_turn")]
)
def test_cancels(mockpeer, name, reason):
    client = mockpeer(script=name).open()
    client.begin_prompt()
    client.read()
    client.cancel()
    assert client.read()["result"] == {"stopReason": reason}


def test_permission_open_at_cancel(mockpeer):
    client = mockpeer(script="permission-open-at-cancel").open()
    client.answers["session/request_permission"] = None
    client.begin_prompt()
    permission, _ = client.read(), client.read()
    client.cancel()
    client.send(id=permission["id"], result={"outcome": {"outcome": "cancelled"}})
    assert client.read_until()["result"] == {"stopReason": "cancelled"}
    assert client.text == "Acancelled"
