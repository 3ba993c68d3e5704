"""`--continue`: which conversation it takes, and the copy that it makes again."""

import json
from pathlib import Path

import pytest

from agenthost import run_sync
from contenox_e2e import peers
from contenox_e2e.box import path_with
from contenox_e2e.scripts import able, ask, does, tool, tool_ends

CONTINUES = able(loadSession=True) | {"session/load": []}
COPY = ("--copy", "--allow", "edit")


@pytest.fixture
def agent_does(declare):
    return lambda line="true", **how: declare([does(line), {"say": "${cwd}"}], CONTINUES, **how)


def prompts_of(contenox, name):
    turns = json.loads(contenox("session", "show", name, "--json").stdout)["turns"]
    return [turn["prompt"] for turn in turns]


def files_of(result):
    return [file["path"] for file in result["changes"]["files"]]


def test_it_takes_this_agents_latest_in_this_folder(repo, agent_does, contenox, run_json):
    agent_does()
    agent_does(name="other")
    assert "no session" in run_json("--continue", expect=2)["error"]["message"]
    contenox("run", "mock", "named", "--session", "s")
    name = f"job-{run_json()['job_id']}"
    contenox("run", "other", "not this agent")
    contenox("run", "mock", "not this folder", "--cwd", "app")
    contenox("run", "mock", "two", "--continue")
    contenox("chat", "mock", "--continue", input="three\n")
    assert run_sync("mock", "four", cwd=repo, continue_=True).ok
    assert prompts_of(contenox, name) == ["go", "two", "three", "four"]
    contenox("session", "remove", name)
    contenox("run", "mock", "again", "--continue")
    assert prompts_of(contenox, "s") == ["named", "again"]
    run_json("--continue", "--session", "s", expect=2)
    run_json("--continue", "--copy", expect=2)


def test_a_job_that_sent_no_prompt_is_passed_over(agent_does, contenox, run_json):
    agent_does()
    first = run_json()
    run_json("--mode", "missing", expect=2)
    run_json("--continue")
    assert prompts_of(contenox, f"job-{first['job_id']}") == ["go", "go"]


def test_the_first_jobs_denied_call_is_shown_as_denied(declare, contenox, run_json):
    steps = [tool("read", "r"), tool_ends("r"), tool("edit"), ask("reject_once"), tool_ends()]
    declare(steps, CONTINUES)
    name = f"job-{run_json()['job_id']}"
    run_json("--continue")
    turns = json.loads(contenox("session", "show", name, "--json").stdout)["turns"]
    assert [turn["tool_outcomes"] for turn in turns] == [["completed", "denied"]] * 2


def test_a_copy_comes_back_with_its_patch(repo, agent_does, contenox, run_json):
    agent_does("echo new > a")
    first = run_json(*COPY)
    (repo / "app/b").write_text("mine\n")
    agent_does("cat a app/b > c")
    second = run_json("--continue", "--allow", "edit")
    assert (second["text"], files_of(second)) == (first["text"], ["a", "c"])
    assert (repo / "a").read_text() == "old\n"
    contenox("job", "apply", first["job_id"])
    assert files_of(run_json("--continue", "--allow", "edit", "--apply")) == ["c"]
    assert (repo / "c").read_text() == "new\nmine\n"


def test_what_the_first_job_was_allowed_needs_no_second_yes(repo, agent_does, run_json):
    agent_does("echo new > a")
    run_json(*COPY)
    run_json("--continue", "--apply")
    assert (repo / "a").read_text() == "new\n"


def test_an_applied_patch_is_in_the_next_only_if_undone(repo, agent_does, contenox, run_json):
    agent_does("echo new > a")
    first = run_json(*COPY, "--apply")
    agent_does("cat a > c")
    assert files_of(run_json("--continue")) == ["c"]
    contenox("job", "undo", first["job_id"])
    assert files_of(run_json("--continue")) == ["a", "c"]


def test_a_patch_that_no_longer_fits_changes_nothing(repo, agent_does, contenox, run_json):
    agent_does("echo new > a")
    run_json(*COPY)
    (repo / "a").write_text("mine\n")
    assert "does not fit" in run_json("--continue", expect=2)["error"]["message"]
    assert json.loads(contenox("session", "list", "--json").stdout) == []
    (repo / "a").write_text("old\n")
    assert files_of(run_json("--continue")) == ["a"]


def test_a_copy_of_a_plain_folder_comes_back(agent_does, run_json):
    agent_does("echo line >> a")
    run_json(*COPY)
    assert Path(run_json("--continue")["changes"]["patch"]).read_text().count("+line") == 2


def test_a_conversation_that_isolation_threw_away_is_refused(world_of, use_peer, tmp_path):
    world, [bubblewrap] = world_of("opencode"), use_peer(peers.NEW_BUBBLEWRAP)
    world.env["PATH"] = path_with(bubblewrap, tmp_path / "bin", world.env["PATH"])
    world.contenox("run", name := world.register(), world.script(), "--isolate")
    refused = world.contenox("run", name, "more", "--continue", expect=2)
    assert "only a named session outlasts isolation" in refused.stderr


@pytest.mark.parametrize("place", ["--copy", "--isolate"])
def test_claude_goes_on_where_it_was(world_of, use_peer, tmp_path, place):
    world, [bubblewrap] = world_of("claude"), use_peer(peers.NEW_BUBBLEWRAP)
    world.env["PATH"] = path_with(bubblewrap, tmp_path / "bin", world.env["PATH"])
    name, (first, *_) = world.register(), world.give_a_bug()
    world.contenox("run", name, first, place, "--allow", "all")
    second = world.script(world.agent.execute("cat calc.py"))
    world.contenox("run", name, second, "--continue", "--allow", "all")
    request = world.model.requests[-1]
    assert first in str(request.texts("user")) and "a * b" in request.texts("result")[-1]
    assert "a - b" in (world.workspace / "calc.py").read_text()
    assert "a * b" in world.contenox("job", "diff", "last").stdout
