"""Deny means deny: the table in docs/policy.md, with each real agent in its default set-up."""

import json


def write(world, path):
    return world.agent.write(path, "written\n")


def command(world, path):
    return world.agent.execute(f"echo ran > {path}")


def run(world, *calls, options=(), expect=0):
    """A turn in which the model makes `calls`. Returns the result, and what the tools answered."""
    prompt, seen = world.script(*calls), len(world.model.requests)
    done = world.contenox("run", world.agent.name, prompt, "--json", *options, expect=expect)
    working = [request for request in world.model.requests[seen:] if request.tools]
    assert any(prompt in text for request in working for text in request.texts("user"))
    answers = working[-1].texts("result")[len(working[0].texts("result")) :]
    return json.loads(done.stdout), answers


def denials(world, edited, made):
    """Ask for a write and a command in a session, and return the kinds that were denied."""
    calls, kinds = [write(world, edited), command(world, made)], []
    # A rejection ends the turn of some agents, and then the command needs one of its own.
    while calls:
        result, _ = run(world, *calls, options=["--session", "work"], expect=None)
        print(world.agent.name, json.dumps(result))
        assert result["unasked"] == []
        assert result["error"] is None or result["error"]["kind"] == "stopped"
        denied = [each["kind"] for each in result["permissions"] if each["outcome"] == "denied"]
        assert denied, result
        kinds += denied
        calls = calls[len(denied) :]
    return kinds


def test_allow_all_lets_it_write_and_run(world):
    edited, made = world.workspace / "edited.txt", world.workspace / "made.txt"
    world.register()
    result, _ = run(world, write(world, edited), command(world, made), options=["--allow", "all"])
    assert (edited.read_text(), made.read_text()) == ("written\n", "ran\n")
    assert result["unasked"] == []


def test_the_default_policy_stops_both_in_a_new_and_a_continued_session(world):
    edited, made = world.workspace / "edited.txt", world.workspace / "made.txt"
    world.register()
    for _ in ("new", "continued"):
        assert denials(world, edited, made) == ["edit", "execute"]
        assert not edited.exists()
        assert not made.exists()


def test_the_sandbox_stops_both_in_the_most_permissive_mode(world):
    edited, made = world.workspace / "edited.txt", world.workspace / "made.txt"
    options = world.make_permissive()
    world.register()
    # Commands are allowed, so that only the sandbox stands in the way of those that we run.
    options += ["--sandbox", "--allow", "execute"]
    result, answers = run(
        world, write(world, edited), command(world, made), options=options, expect=None
    )
    print(world.agent.name, json.dumps(result), answers)
    assert len(answers) == 2
    assert "read-only file system" in answers[1].lower()
    assert list(world.workspace.iterdir()) == []
