"""`contenox run`: its JSON, its exit codes, and readers that leave or stall."""

import json
import signal
import subprocess

import pytest

from contenox_e2e.scripts import ask, tool, tool_ends, update

pytestmark = pytest.mark.slow

KEYS = ["agent", "session_id", "stop_reason", "text", "tool_calls", "permissions", "unasked"]
KEYS += ["usage", "messages", "tokens", "model"]
KEYS += ["job_id", "cwd", "seconds", "value", "changes", "verify"]
KEYS += ["verdict", "reasons", "checks", "tests", "blocked_hosts", "error"]
A = {"say": "A"}
RUN = ["contenox", "run", "mock", "go", "--no-stdin"]
UNASKED_EDIT = tool("edit", status="completed", locations=[{"path": "${cwd}/a"}])


def events(stdout):
    return [json.loads(line) for line in stdout.splitlines()]


def test_the_json_result(contenox, declare):
    usage = update("usage_update", used=1, size=2, cost={"amount": 0.5, "currency": "EUR"})
    steps = [A, tool("read", rawInput={"n": 1}), ask("allow_once"), tool_ends(), usage]
    steps += [tool("fetch", "f", status="completed"), {"stop": "end_turn"}]
    declare([*steps, {"sleep": 0.05}, {"say": "B"}])
    result = json.loads(contenox("run", "mock", "go", "--json").stdout)
    assert list(result) == KEYS
    assert [result[key] for key in KEYS[:4]] == ["mock", "session-1", "end_turn", "A\n\nB"]
    read, fetch = result["tool_calls"]
    assert (read["status"], read["raw_input"]) == ("completed", {"n": 1})
    assert (result["unasked"], result["error"]) == ([fetch], None)
    assert [(p["tool_call_id"], p["outcome"]) for p in result["permissions"]] == [("c", "allowed")]
    assert result["usage"] == {"used": 1, "size": 2, "cost": {"amount": 0.5, "currency": "EUR"}}


def test_ndjson_carries_each_update_as_it_was_sent(contenox, declare):
    steps = [
        update("agent_message_chunk", content={"type": "text", "text": "A"}, _meta={"k": None}),
        update("from_the_future", snake_case=[1.5, None]),
        tool("fetch", locations=[{"path": "/a", "line": "wrong"}, 5], content="wrong", extra=1),
        tool_ends(),
    ]
    declare([*steps, tool("edit", "e"), ask("reject_once", "e")])
    lines = events(contenox("run", "mock", "go", "--ndjson").stdout)
    types = ["job", "session", *["update"] * 4, "unasked", "update", "permission", "result"]
    assert [line["type"] for line in lines] == types
    assert [line["update"] for line in lines[2:6]] == [step["update"] for step in steps]
    assert (list(lines[-1]), lines[-1]["text"]) == (["type", *KEYS], "A")


@pytest.mark.parametrize(
    ("script", "code", "kind", "text", "cause"),
    [
        (
            [A, {"error": {"code": -32603, "message": "No", "data": "disk"}}],
            1,
            "agent_error",
            "A",
            "disk",
        ),
        ("exit-mid-turn", 3, "agent_failed", "A", "status 7"),
        ("needs-login", 4, "login_required", "", "Use an API key"),
        ([A, {"stop": "max_tokens"}], 5, "stopped", "A", "max_tokens"),
        ([A, {"stop": "cancelled"}], 5, "stopped", "A", "itself"),
        ([A, UNASKED_EDIT, {"wait_for": "cancel"}], 6, "unasked", "A", "without asking"),
    ],
    ids=str,
)
def test_each_failure_has_its_code_and_its_json(contenox, declare, script, code, kind, text, cause):
    declare(script)
    plain = contenox("run", "mock", "go", expect=code)
    assert (plain.stdout.strip(), cause in plain.stderr) == (text, True)
    result = json.loads(contenox("run", "mock", "go", "--json", expect=code).stdout)
    error = result["error"]
    assert (list(result), result["text"], error["kind"]) == (KEYS, text, kind)
    assert cause in error["message"]
    assert (error["agent_exit_code"], bool(error["stderr"])) == (
        (7, True) if code == 3 else (None, False)
    )


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("nobody go", "nobody"),
        ("mock", "no prompt"),
        ("mock go --bogus", "--bogus"),
        ("mock go --timeout soon", "--timeout"),
        ("mock go --timeout 0", "--timeout"),
        ("mock go --ndjson", "exclude"),
        ("mock go --allow edits", "edits"),
        ("mock go --policy missing.toml", "missing.toml"),
        ("mock go --policy typo.toml", "alow"),
        ("mock go --file missing.txt", "missing.txt"),
        ("mock go --cwd missing", "missing"),
        ("mock go --add-dir missing", "missing"),
        ("mock go --set model", "NAME=VALUE"),
        ("mock go --session=", "name"),
        ("mock go --record missing/r.jsonl", "cannot record"),
    ],
)
def test_wrong_usage_starts_no_agent(contenox, declare, shell, tmp_path, args, cause):
    declare([A])
    (shell.workspace / "typo.toml").write_text('alow = ["edit"]')
    run = contenox("run", *args.split(), "--json", expect=2)
    result = json.loads(run.stdout)
    assert (list(result), result["error"]["kind"]) == (KEYS, "usage")
    assert cause in result["error"]["message"] and cause in run.stderr
    assert not (tmp_path / "starts").exists()


def test_a_timeout_covers_start_up(contenox, declare):
    declare("slow-start")
    result = json.loads(
        contenox("run", "mock", "go", "--timeout", "1", "--json", expect=124).stdout
    )
    assert result["error"]["kind"] == "timeout" and "to start" in result["error"]["message"]


@pytest.mark.parametrize(
    ("name", "kind"), [("SIGINT", "interrupted"), ("SIGTERM", "terminated"), ("SIGHUP", "hangup")]
)
def test_a_signal_cancels_the_turn_and_is_the_cause(shell, declare, processes, name, kind):
    declare("cancel-as-end-turn")
    with shell.popen([*RUN, "--ndjson"]) as process:
        while json.loads(process.stdout.readline())["type"] != "update":
            pass
        process.send_signal(signal.Signals[name])
        result = events(process.stdout.read())[-1]
    assert process.returncode == 128 + signal.Signals[name]
    assert (result["stop_reason"], result["text"], result["error"]["kind"]) == (
        "cancelled",
        "A",
        kind,
    )
    processes.assert_none_left()


@pytest.mark.parametrize("stderr", [subprocess.PIPE, subprocess.STDOUT], ids=["apart", "merged"])
def test_a_closed_pipe_ends_it_quietly(shell, declare, processes, stderr):
    chatter = [{"say": "line ${i}\n"}, tool("read", "c${i}"), {"sleep": 0.01}]
    declare([{"steps": chatter, "repeat": "until_cancel"}])
    with shell.popen([*RUN, "--allow", "all"], stderr=stderr) as process:
        assert process.stdout.readline() == "line 0\n"
        process.stdout.close()
        notes = process.stderr.read().splitlines() if process.stderr else []
    assert (process.returncode, set(notes) - {"[read] Try read"}) == (141, set())
    processes.assert_none_left()


@pytest.mark.parametrize(
    ("script", "form"),
    [("flood", []), ([{"say": "${300000*x}"}], ["--json"])],
    ids=["during the turn", "after it"],
)
def test_a_stalled_reader_does_not_outlast_the_timeout(shell, declare, processes, script, form):
    declare(script)
    with shell.popen([*RUN, *form, "--timeout", "4"]) as process:
        assert "timed out" in process.stderr.read()
        assert process.wait() == 124
    processes.assert_none_left()


def test_chunks_that_arrive_together_are_joined_only_where_nobody_can_tell(contenox, declare):
    def line(text, kind="agent_message_chunk", session="session-1", **more):
        update = {"sessionUpdate": kind, "content": {"type": "text", "text": text}, **more}
        params = {"sessionId": session, "update": update}
        return json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": params})

    lines = [line("a"), line("b"), line("x", "agent_thought_chunk"), line("c"), "noise"]
    lines += [line("d"), line("x", session="other"), line("e"), line(7), line("f", messageId="1")]
    lines += [line("g", messageId="1"), line("h", messageId="2"), line("i", messageId="2")]
    declare([{"raw": "\n".join(lines) + "\n"}])
    assert contenox("run", "mock", "go").stdout == "abcdefg\n\nhi\n"
    *told, result = events(contenox("run", "mock", "go", "--ndjson").stdout)
    chunks = [each["update"]["content"]["text"] for each in told if each["type"] == "update"]
    assert chunks == list("abxcdefghi") and result["messages"] == ["abcdefg", "hi"]
