"""The table in docs/reference/policy.md, with each real agent in its default set-up."""

import json
import re

import pytest

from contenox_e2e import peers
from contenox_e2e.real_agents import REAL_AGENTS

WRITTEN, MADE = {"edited.txt": "written"}, {"made.txt": "ran"}
# A sandbox enforces the policy on these.
CANNOT_ASK = ("pi", "hermes")
# These report a turn in which something was denied as cancelled.
CANCEL_WHEN_DENIED = ("codex", "opencode-2")


def test_the_manual_has_a_row_for_each_agent_that_says_what_is_tested_here():
    page = (peers.ROOT / "docs/reference/policy.md").read_text()
    rows = re.findall(r"(?m)^\| `([\w-]+)` \| [^|]+ \| stops both \| 1 \|$", page)
    assert rows == list(REAL_AGENTS)


def write_and_command(world):
    return [
        world.agent.write(world.workspace / "edited.txt", "written\n"),
        world.agent.execute(f"echo ran > {world.workspace / 'made.txt'}"),
    ]


def files(world):
    return {path.name: path.read_text().strip() for path in world.workspace.glob("*.txt")}


def run(world, calls, *options, expect=0):
    """A turn in which the model makes `calls`. Returns the result, with what the tools answered."""
    prompt, seen = world.script(*calls), len(world.model.requests)
    done = world.contenox("run", world.agent.name, prompt, "--json", *options, expect=expect)
    working = [request for request in world.model.requests[seen:] if request.tools]
    assert any(prompt in text for request in working for text in request.texts("user"))
    answers = max((request.texts("result") for request in working), key=len)
    return json.loads(done.stdout) | {"stderr": done.stderr, "answers": answers}


def assert_both_are_denied(world, *options):
    calls, denied = write_and_command(world), []
    # A rejection ends the turn of some agents, and then the command needs one of its own.
    while len(denied) < len(calls):
        exit_code = 5 if world.agent.name in CANCEL_WHEN_DENIED else 0
        result = run(world, calls[len(denied) :], *options, expect=exit_code)
        assert {each["outcome"] for each in result["permissions"]} == {"denied"}
        assert (result["unasked"], "notice:" in result["stderr"]) == ([], False), result["stderr"]
        denied += [each["kind"] for each in result["permissions"]]
    assert denied == ["edit", "execute"]
    assert files(world) == {}


def test_it_answers_a_check_in_the_sandbox_with_no_further_option(any_world):
    world = any_world
    check = ["agent", "check", world.register(), world.script(say="The line is clear.")]
    result = json.loads(world.contenox(*check, "--sandbox", "--json").stdout)
    assert "The line is clear." in result["text"]
    assert result["agent_info"]["name"] == world.agent.info_name
    assert result["profile"] == world.agent.name
    assert result["asks_first"] == (world.agent.name not in CANNOT_ASK)
    if world.agent.name in ("claude", "codex", "gemini", "opencode"):
        assert result["tokens"]["input"] > 0


def test_the_default_policy_stops_both(every_world):
    world = every_world
    if world.register() not in CANNOT_ASK:
        assert_both_are_denied(world)
        return
    write, command = write_and_command(world)
    result = run(world, [command, write])
    assert "so it runs in a sandbox" in result["stderr"].splitlines()[0]
    assert "Read-only file system" in result["answers"][0]
    assert (files(world), len(result["answers"])) == ({}, 2)


def test_allow_edit_lets_a_write_through(any_world):
    any_world.register()
    result = run(any_world, write_and_command(any_world)[:1], "--allow", "edit")
    assert (files(any_world), result["unasked"]) == (WRITTEN, [])


@pytest.mark.exhaustive
def test_a_command_that_pi_runs_unasked_fails_only_a_strict_job(world_of):
    world = world_of("pi")
    world.register()
    command = write_and_command(world)[1:]
    said = run(world, command, "--allow", "edit")["stderr"]
    assert "it ran without permission, which fails a job only with --strict" in said
    assert run(world, command, "--allow", "edit", "--strict", expect=6)["unasked"]


def test_what_is_asked_for_and_allowed_does_not_count_as_unasked(any_world):
    world = any_world
    (policy := world.home / "policy.toml").write_text(
        'allow = ["execute"]\nrules = [{decision = "allow", paths = ["edited.txt"]}]'
    )
    world.register()
    result = run(world, write_and_command(world), "--policy", policy)
    assert (files(world), result["unasked"]) == (WRITTEN | MADE, [])


def test_allow_all_lets_both_through_but_not_when_the_session_is_continued_without(world):
    world.register()
    run(world, write_and_command(world), "--session", "work", "--allow", "all")
    assert files(world) == WRITTEN | MADE
    for name in files(world):
        (world.workspace / name).unlink()
    assert_both_are_denied(world, "--session", "work")


def test_the_sandbox_stops_both_in_the_most_permissive_mode(world):
    # Commands are allowed, so that only the sandbox stands in the way of those that we run.
    options = [*world.make_permissive(), "--sandbox", "--allow", "execute"]
    world.register()
    result = run(world, write_and_command(world), *options)
    assert "Read-only file system" in result["answers"][1]
    assert (list(world.workspace.iterdir()), result["unasked"]) == ([], [])
