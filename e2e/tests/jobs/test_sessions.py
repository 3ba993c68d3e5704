"""`--session`: a conversation that later processes continue."""

import json
import signal

import pytest

from contenox_e2e.scripts import able, tool

pytestmark = pytest.mark.slow

ECHO = [{"say": "re: ${prompt}"}]
LOAD = able(loadSession=True) | {"session/load": []}
BOTH = able(loadSession=True, sessionCapabilities={"resume": {}})
UNKNOWN = [{"error": {"code": -32002, "message": "No such session"}}]


@pytest.fixture
def run(contenox):
    return lambda *args, **options: contenox("run", "mock", "--session", "s", *args, **options)


@pytest.fixture
def turns(contenox):
    def turns():
        saved = json.loads(contenox("session", "show", "s", "--json").stdout)["turns"]
        return [(turn["prompt"], turn["reply"], turn["stop_reason"]) for turn in saved]

    return turns


@pytest.mark.parametrize("script", ["history-on-load", "history-after-load", "history-on-resume"])
def test_replayed_history_is_no_part_of_the_reply(run, declare, turns, script):
    declare(script)
    assert [run(prompt).stdout for prompt in ("one", "two")] == ["AB\n", "AB\n"]
    assert "old" not in run("three", "--ndjson").stdout
    assert turns() == [(prompt, "AB", "end_turn") for prompt in ("one", "two", "three")]


def test_a_replayed_edit_is_not_taken_for_a_new_one(run, declare):
    old_edit = tool("edit", status="completed", locations=[{"path": "${cwd}/a"}])
    declare(ECHO, LOAD | {"session/load": [old_edit]})
    run("one")
    assert json.loads(run("two", "--json").stdout)["tool_calls"] == []


@pytest.mark.parametrize(("resume", "calls"), [([], ["resume"]), (UNKNOWN, ["resume", "load"])])
def test_resume_comes_before_load(run, declare, wire, shell, tmp_path, resume, calls):
    on = BOTH | {"session/resume": resume, "session/load": []}
    declare(ECHO, on, command=wire.spy_on(["mockpeer"]))
    run("one")
    assert run("two", cwd=tmp_path).stdout == "re: two\n"
    sent = [frame for frame in wire.frames("client") if frame["method"].startswith("session/")]
    methods = [frame["method"].removeprefix("session/") for frame in sent]
    assert methods == ["new", "prompt", *calls, "prompt"]
    assert sent[-2]["params"] == sent[0]["params"] | {"sessionId": "session-1"}
    assert sent[-2]["params"]["cwd"] == str(shell.workspace)


@pytest.mark.parametrize(
    ("on", "cause"),
    [({}, "neither resume nor load"), (LOAD | {"session/load": UNKNOWN}, "No such")],
)
def test_a_session_that_cannot_go_on_is_kept(run, declare, turns, contenox, on, cause):
    declare(ECHO, on)
    run("one")
    refused = run("two", expect=1)
    assert refused.stdout == "" and cause in refused.stderr and "is kept" in refused.stderr
    assert turns() == [("one", "re: one", "end_turn")]
    contenox("session", "remove", "s")
    assert run("anew").stdout == "re: anew\n"


def test_a_session_keeps_its_agent_and_its_folder(run, declare, contenox, tmp_path):
    declare(ECHO, LOAD)
    declare(ECHO, LOAD, name="other")
    run("one")
    assert "'mock'" in contenox("run", "other", "two", "--session", "s", expect=2).stderr
    assert (tmp_path / "starts").read_text() == "\n"
    assert "works in" in run("two", "--cwd", tmp_path, expect=2).stderr


def test_a_run_that_sent_no_prompt_saves_no_session(run, declare, contenox):
    declare(ECHO)
    run("one", "--set", "model=none", expect=2)
    assert json.loads(contenox("session", "list", "--json").stdout) == []


@pytest.mark.parametrize("after_cancel", [{"say": "B"}, {"hang": True}], ids=["heeded", "ignored"])
def test_one_process_at_a_time_and_ctrl_c(run, declare, shell, turns, tmp_path, after_cancel):
    declare([{"say": "A"}, {"wait_for": "cancel"}, after_cancel], LOAD)
    with shell.popen(["contenox", "run", "mock", "one", "--session", "s", "--no-stdin"]) as first:
        assert first.stdout.read(1) == "A"
        assert "in use" in run("two", expect=2).stderr
        assert "in use" in shell.contenox("session", "remove", "s", expect=2).stderr
        first.send_signal(signal.SIGINT)
        reply = "A" + first.stdout.read().strip()
    assert (first.returncode, (tmp_path / "starts").read_text()) == (130, "\n")
    assert turns() == [("one", reply, "cancelled")]


def test_the_transcript_has_a_failed_turn_and_late_words(run, declare, turns):
    declare([{"say": "A"}, {"exit": 7}], LOAD)
    run("one", expect=3)
    declare([{"say": "A"}, {"stop": "end_turn"}, {"sleep": 0.05}, {"say": "B"}], LOAD)
    run("two")
    assert turns() == [("one", "A", None), ("two", "AB", "end_turn")]
