"""Real agents get a failing test, fail it once, and fix it on the retry."""

import json

import pytest

from contenox_e2e.repositories import contents


def assert_a_verified_patch(world, *options):
    name, task = world.register(), world.give_a_bug()
    before = contents(world.workspace)
    result = json.loads(world.contenox("run", name, *task, "--json", *options).stdout)
    assert result["changes"]["files"] == [{"path": "calc.py", "status": "modified"}]
    assert (result["verify"]["exit_code"], result["verify"]["attempts"]) == (0, 2)
    assert contents(world.workspace) == before
    world.run(["sh", "-c", world.test_line], expect=1)
    world.contenox("job", "apply", "last")
    world.run(["sh", "-c", world.test_line])


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "opencode", "kimi"])
def test_in_a_copy(world_of, name):
    assert_a_verified_patch(world_of(name), "--copy", "--allow", "all")


def test_a_follow_up_goes_on_in_the_copy_and_answers_in_a_shape(world_of, tmp_path):
    world = world_of("claude")
    name, (prompt, *_) = world.register(), world.give_a_bug()
    world.contenox("run", name, prompt, "--copy", "--session", "s", "--allow", "all")
    (tmp_path / "schema.json").write_text('{"required": ["sign"]}')
    prompt = world.script(world.agent.execute("cat calc.py"), say='So:\n```\n{"sign": "*"}\n```')
    options = ["--session", "s", "--allow", "all", "--schema", tmp_path / "schema.json"]
    assert world.contenox("run", name, prompt, *options).stdout == '{"sign":"*"}\n'
    assert "a * b" in world.model.requests[-1].texts("result")[-1]
    assert "a - b" in (world.workspace / "calc.py").read_text()
