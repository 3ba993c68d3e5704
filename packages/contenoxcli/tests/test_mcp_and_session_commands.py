import json

import pytest

from agentregistry import Registry


def test_mcp_servers_from_add_to_remove(contenox):
    remote = ("--url", "https://example.com/mcp", "--header", "X-Key=hunter2", "--sse")
    contenox("mcp", "add", "docs", *remote, exits=0)
    contenox("mcp", "add", "time", "--env", "KEY=hunter2", "--", "clock", "--utc", exits=0)
    contenox("agent", "add", "coder", "--mcp", "time", "--mcp", "docs", "--", "c", exits=0)
    with Registry.open(contenox.state) as registry:
        time, docs = registry.resolve("coder").mcp_servers
    assert (time.command, time.args, time.env) == ("clock", ["--utc"], {"KEY": "hunter2"})
    assert (docs.transport, docs.headers) == ("sse", {"X-Key": "hunter2"})
    assert [line.split() for line in contenox("mcp", "list").stdout.splitlines()[1:]] == [
        ["docs", "sse", "coder", "https://example.com/mcp"],
        ["time", "stdio", "coder", "clock", "--utc"],
    ]
    assert json.loads(contenox("mcp", "list", "--json").stdout)[0]["headers"] == {"X-Key": "***"}
    assert "will not start: coder" in contenox("mcp", "remove", "time", exits=0).stderr


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ((), "give either"),
        (("--url", "https://example.com", "--header", "A=Bearer", "hunter2"), "Quote an option's"),
        (("--sse", "--", "c"), "go with --url"),
        (("--url", "https://example.com", "--env", "A=b"), "goes with a command"),
        (("--url", "https://example.com", "--header", "Auth: hunter2=="), "must be a header name"),
    ],
)
def test_a_wrong_mcp_add_says_why(contenox, args, complaint):
    stderr = contenox("mcp", "add", "server", *args, exits=2).stderr
    assert complaint in stderr
    assert "hunter2" not in stderr


def test_a_session_is_listed_shown_and_removed(contenox):
    with Registry.open(contenox.state) as registry:
        sessions = registry.sessions
        sessions.create("fix", agent="coder", session_id="s1", cwd="/project")
        sessions.append_turn(
            "fix",
            prompt="a\nb",
            reply="ok\x1b[2J\ud83d",
            stop_reason="refusal",
            tool_calls=["Read"],
        )
        with sessions.lock("fix"):
            assert "in use" in contenox("session", "remove", "fix", exits=2).stderr
    assert contenox("session", "list").stdout.splitlines()[1].split()[:2] == ["fix", "coder"]
    assert contenox("session", "show", "fix").stdout.splitlines()[3:] == [
        "> a",
        "> b",
        "[tool] Read",
        r"ok\x1b[2J\ud83d",
        "[stopped: refusal]",
    ]
    shown = json.loads(contenox("session", "show", "fix", "--json").stdout)
    assert (shown["session_id"], shown["turns"][0]["reply"]) == ("s1", "ok\x1b[2J\ud83d")
    contenox("session", "remove", "fix", exits=0)
    assert json.loads(contenox("session", "list", "--json").stdout) == []
