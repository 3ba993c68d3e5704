"""Deny means deny: the table in docs/policy.md, with each real agent in its default set-up."""

import json


def write_and_command(world):
    return [
        world.agent.write(world.workspace / "edited.txt", "written\n"),
        world.agent.execute(f"echo ran > {world.workspace / 'made.txt'}"),
    ]


def files(world):
    return {path.name: path.read_text() for path in world.workspace.glob("*.txt")}


def run(world, calls, *options, expect=0):
    """A turn in which the model makes `calls`. Returns the result, and what the tools answered."""
    prompt, seen = world.script(*calls), len(world.model.requests)
    done = world.contenox("run", world.agent.name, prompt, "--json", *options, expect=expect)
    working = [request for request in world.model.requests[seen:] if request.tools]
    assert any(prompt in text for request in working for text in request.texts("user"))
    result = json.loads(done.stdout)
    assert result["unasked"] == []
    return result, max((request.texts("result") for request in working), key=len)


def assert_both_are_denied(world, *options):
    calls, denied = write_and_command(world), []
    # A rejection ends the turn of some agents, and then the command needs one of its own.
    while len(denied) < len(calls):
        # codex reports such a turn as cancelled.
        exit_code = 5 if world.agent.name == "codex" else 0
        result, _ = run(world, calls[len(denied) :], *options, expect=exit_code)
        assert {each["outcome"] for each in result["permissions"]} == {"denied"}
        denied += [each["kind"] for each in result["permissions"]]
    assert denied == ["edit", "execute"]
    assert files(world) == {}


def test_the_default_policy_stops_both(world):
    world.register()
    assert_both_are_denied(world)


def test_what_is_asked_for_and_allowed_does_not_count_as_unasked(world):
    (policy := world.home / "policy.toml").write_text(
        'allow = ["execute"]\nrules = [{decision = "allow", paths = ["edited.txt"]}]'
    )
    world.register()
    run(world, write_and_command(world), "--policy", policy)
    assert files(world) == {"edited.txt": "written\n", "made.txt": "ran\n"}


def test_allow_all_lets_both_through_but_not_when_the_session_is_continued_without(world):
    world.register()
    run(world, write_and_command(world), "--session", "work", "--allow", "all")
    assert files(world) == {"edited.txt": "written\n", "made.txt": "ran\n"}
    for name in files(world):
        (world.workspace / name).unlink()
    assert_both_are_denied(world, "--session", "work")


def test_the_sandbox_stops_both_in_the_most_permissive_mode(world):
    # Commands are allowed, so that only the sandbox stands in the way of those that we run.
    options = [*world.make_permissive(), "--sandbox", "--allow", "execute"]
    world.register()
    _, [_, command_output] = run(world, write_and_command(world), *options)
    assert "Read-only file system" in command_output
    assert list(world.workspace.iterdir()) == []
