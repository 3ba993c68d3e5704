"""`contenox acp` in the agent role, with no model and no other agent."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from contenox_e2e.editor import PERMISSION, choose, open_editor
from contenox_e2e.peers import ROOT

pytestmark = pytest.mark.slow

ECHO = [{"id": "echo", "handler": "noop", "print": "<{{ input }}>"}]
# Ignores SIGTERM, leaves a child in a session of its own, and then opens the gate.
STUBBORN = "trap '' TERM; setsid sleep 600 & echo > gate; sleep 600"


def command(*argv, **fields):
    return {"id": "run", "handler": "command", "execute_config": {"argv": argv}, **fields}


@pytest.fixture
def gate(shell):
    """Reading it waits until a command writes to it."""
    shell.run(["mkfifo", "gate"])
    return shell.workspace / "gate"


def test_with_no_model_the_default_chain_says_how_to_set_one_and_nothing_else(contenox):
    contenox("agent", "add", "self", "--", "contenox", "acp")
    result = contenox("run", "self", "hello", "--no-stdin")
    assert "Set CONTENOX_MODEL" in result.stdout
    assert [line[:4] for line in result.stderr.splitlines()] == ["job "]


def test_check_warns_of_a_task_that_never_runs(shell, contenox):
    tasks = [
        {"id": "a", "handler": "noop", "transition": {"on_failure": "b"}},
        *({"id": name, "handler": "noop"} for name in "bc"),
    ]
    (shell.workspace / "x.json").write_text(json.dumps({"id": "x", "tasks": tasks}))
    [warning] = contenox("chain", "check", "x.json").stderr.splitlines()
    assert warning.startswith("warning: x.json: task 'c' never runs")


def test_a_plain_chain_loads_no_model_or_host_code(shell):
    result = shell.run([sys.executable, "-X", "importtime", "-m", "contenoxcli", "acp"])
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "libacp" in loaded
    assert not loaded & {"agenthost", "pydantic_ai", "mcp", "jinja2", "yaml", "rich"}


def test_a_bad_chain_is_refused_at_start_as_check_refuses_it(shell, contenox):
    (shell.workspace / "bad.yaml").write_text("id: x\ntasks: [{id: a, handler: nop}]")
    served = contenox("acp", env={"CONTENOX_ACP_CHAIN_PATH": "bad.yaml"}, expect=2)
    checked = contenox("chain", "check", "bad.yaml", expect=2)
    assert served.stdout == checked.stdout == ""
    assert served.stderr == checked.stderr
    assert "bad.yaml: task 'a': handler: 'nop' is unknown" in served.stderr


def test_links_and_embedded_text_reach_the_chain(shell):
    link = {"type": "resource_link", "name": "a", "uri": "file:///a"}
    embedded = {"type": "resource", "resource": {"uri": "file:///b", "text": "bé"}}
    with open_editor(shell, ECHO) as editor:
        editor.prompt("see", link, embedded)
        assert editor.reply == '<see\n[a](file:///a)\n<resource uri="file:///b">\nbé\n</resource>>'
        assert "not 'audio'" in editor.prompt("", {"type": "audio", "data": "", "mimeType": "a/b"})
        assert "base64" in editor.prompt("", {"type": "image", "data": "x", "mimeType": "a/b"})


def test_a_failed_turn_is_an_error_and_the_session_goes_on(shell):
    with open_editor(shell, [{"id": "no", "handler": "raise_error"}]) as editor:
        for text in ("one", "two"):
            assert editor.prompt(text) == f"chain 'test', task 'no': {text}"


def test_a_new_process_loads_resumes_lists_and_deletes(shell):
    with open_editor(shell, ECHO) as editor:
        session = editor.session
        editor.prompt("one")
        editor.prompt("two")
        editor.process.kill()
    with open_editor(shell, ECHO) as editor:
        assert editor.reopen("session/load", session) == {}
        chunks = editor.updates("user_message_chunk", "agent_message_chunk")
        assert [chunk["content"]["text"] for chunk in chunks] == ["one", "<one>", "two", "<two>"]
        assert editor.call("session/close", sessionId=session) == {}
        assert "No open session" in editor.prompt("closed")
        assert editor.reopen("session/resume", session) == {}
        assert editor.asked("session/update") == []
        assert editor.prompt("three") == "end_turn"
        newest, _ = editor.call("session/list", cwd=str(shell.workspace))["sessions"]
        assert (newest["sessionId"], newest["title"]) == (session, "one")
        assert editor.call("session/list", cwd="/elsewhere") == {"sessions": []}
        for _ in range(2):
            assert editor.call("session/delete", sessionId=session) == {}
        assert len(editor.call("session/list")["sessions"]) == 1
        assert editor.reopen("session/load", session)["code"] == -32002


def test_the_list_comes_in_pages(shell):
    with open_editor(shell, ECHO) as editor:
        created = [editor.session, *(editor.new_session() for _ in range(100))]
        first = editor.call("session/list")
        second = editor.call("session/list", cursor=first["nextCursor"])
        assert [s["sessionId"] for s in first["sessions"] + second["sessions"]] == created[::-1]
        assert "nextCursor" not in second
        assert editor.call("session/list", cursor="nonsense")["code"] == -32602


def test_a_new_session_past_the_limit_deletes_the_longest_unused(shell):
    folder = Path(os.environ["CONTENOX_HOME"], "chain-sessions")
    ids = [f"{number:032x}" for number in range(1001)]
    for number, name in enumerate(ids):
        chain = "test" if number else "another"
        saved = {"version": 1, "chain": chain, "cwd": "/", "updated_at": number}
        (folder / name).mkdir(parents=True)
        (folder / name / "session.json").write_text(json.dumps(saved))
    with open_editor(shell, ECHO) as editor:
        assert {path.name for path in folder.iterdir()} == {*ids, editor.session} - {ids[1]}


def test_a_session_needs_a_real_absolute_folder(shell):
    with open_editor(shell, ECHO) as editor:
        for cwd in ("relative", str(shell.workspace / "missing"), "/" + "x" * 5000, "/\0"):
            assert editor.call("session/new", cwd=cwd, mcpServers=[])["code"] == -32602


def test_a_command_asks_first_and_its_arguments_stay_whole(shell):
    hostile = "a b; touch x $(touch y)"
    tasks = [command("sh", "-c", 'cat; printf "[%s]" "$@"', "sh", "{{ input }}", print="{{ run }}")]
    with open_editor(shell, tasks) as editor:
        assert editor.prompt(hostile) == "end_turn"
        assert editor.reply == f"[{hostile}]"
        [asked] = editor.asked(PERMISSION)
        assert asked["toolCall"]["kind"] == "execute"
        assert asked["toolCall"]["rawInput"]["command"].endswith(f"'{hostile}'")
        editor.reopen("session/load", editor.session)
        assert [call["status"] for call in editor.updates("tool_call")] == ["completed"]
        assert editor.updates("tool_call_update") == []
    assert list(shell.workspace.iterdir()) == []


@pytest.mark.parametrize(
    ("answer", "stop_reason"),
    [
        (choose("reject_once"), "refusal"),
        (lambda _: {"outcome": {"outcome": "selected", "optionId": "never offered"}}, "refusal"),
        (lambda _: {"nonsense": True}, "refusal"),
        (lambda _: {"outcome": {"outcome": "cancelled"}}, "cancelled"),
    ],
)
def test_a_command_that_was_not_allowed_ends_the_turn(shell, answer, stop_reason):
    with open_editor(shell, [command("touch", "x", transition={"on_failure": "end"})]) as editor:
        editor.callbacks[PERMISSION] = answer
        assert editor.prompt("go") == stop_reason
        assert editor.calls == [("touch x", "failed")]
    assert not (shell.workspace / "x").exists()


@pytest.mark.parametrize(
    ("argv", "timeout", "output"),
    [
        (["sh", "-c", "echo out; echo err >&2; exit 3"], None, "out\nerr\n"),
        (["false"], None, "the command exited with status 1"),
        (["no-such-program"], None, "no-such-program was not found"),
        (["echo", "\0"], None, "null"),
        (["sleep", "600"], 0.1, "timed out after 0.1 s"),
    ],
)
def test_a_failed_command_takes_on_failure_with_its_output(shell, argv, timeout, output):
    failing = command(*argv, timeout=timeout, transition={"on_failure": "echo"})
    with open_editor(shell, [failing, {**ECHO[0], "print": "{{ run }}"}], "--auto") as editor:
        assert editor.prompt("go") == "end_turn"
        assert output in editor.reply
        assert editor.asked(PERMISSION) == []


@pytest.mark.parametrize("method", ["session/cancel", "session/close", "session/delete"])
def test_stopping_a_turn_ends_its_command_before_the_answer(shell, gate, processes, method):
    with open_editor(shell, [command("sh", "-c", STUBBORN)], "--auto") as editor:
        turn = editor.start_prompt("go")
        gate.read_text()
        if method == "session/cancel":
            editor.send(method=method, params={"sessionId": editor.session})
        else:
            assert editor.answer_to(editor.start(method, sessionId=editor.session)) == {}
        assert editor.outcome(turn) == "cancelled"
        assert [status for _, status in editor.calls] == ["failed"]
        assert [process.pid for process in processes.running()] == [editor.process.pid]
        assert bool(editor.call("session/list")["sessions"]) == (method != "session/delete")


@pytest.mark.parametrize("number", [None, signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_it_exits_with_its_children_and_keeps_the_turn(shell, gate, processes, number):
    with open_editor(shell, [command("sh", "-c", STUBBORN)], "--auto") as editor:
        editor.start_prompt("go")
        gate.read_text()
        if number:
            editor.process.send_signal(number)
            editor.process.wait()
    assert editor.process.returncode == (128 + number if number else 0)
    processes.assert_none_left()
    with open_editor(shell, ECHO) as later:
        later.reopen("session/load", editor.session)
        assert later.updates("user_message_chunk")[0]["content"]["text"] == "go"


def test_a_running_turn_is_saved_before_it_ends(shell, gate):
    with open_editor(shell, [command("cat", "gate")], "--auto") as editor:
        editor.start_prompt("a long job")
        # No event tells of a save, so ask until the title shows.
        while not editor.call("session/list")["sessions"][0].get("title"):
            time.sleep(0.1)
        with open_editor(shell, ECHO) as other:
            other.reopen("session/load", editor.session)
            assert other.calls == [("cat gate", "in_progress")]


def test_sessions_run_side_by_side_and_one_sessions_prompts_in_order(shell, gate):
    with open_editor(shell, [command("cat", "{{ input }}", print="{{ run }}")], "--auto") as editor:
        (shell.workspace / "plain").write_text("plain ")
        waiting, queued = editor.start_prompt("gate"), editor.start_prompt("plain")
        editor.new_session()
        assert editor.prompt("plain") == "end_turn"
        gate.write_text("gate ")
        assert editor.outcome(waiting) == editor.outcome(queued) == "end_turn"
        assert editor.reply == "plain gate plain "


def test_the_search_example(shell):
    (shell.workspace / "a.txt").write_text("-- needle\n")
    shell.run(["sh", "-c", "git init -q && git add a.txt"])
    with open_editor(shell, ROOT / "examples/chains/search.json") as editor:
        editor.prompt("-- needle")
        assert editor.reply == "```\na.txt:1:-- needle\n```\n"
        editor.prompt("hay")
        assert editor.reply.startswith("Nothing found for hay")
