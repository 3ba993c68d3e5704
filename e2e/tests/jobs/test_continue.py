"""`--continue`: which conversation it takes, and the copy that it makes again."""

import json

import pytest

from agenthost import run_sync
from contenox_e2e import peers
from contenox_e2e.box import path_with
from contenox_e2e.scripts import able, does

CONTINUES = able(loadSession=True) | {"session/load": []}


@pytest.fixture
def agent_does(declare):
    return lambda line="true", **how: declare([does(line), {"say": "${cwd}"}], CONTINUES, **how)


def prompts_of(contenox, name):
    turns = json.loads(contenox("session", "show", name, "--json").stdout)["turns"]
    return [turn["prompt"] for turn in turns]


@pytest.mark.slow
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
