"""The example policies, and rules by the name of an MCP tool, with real agents."""

import json

import pytest

from contenox_e2e import peers
from contenox_e2e.marks import exhaustive

EXAMPLES = peers.ROOT / "examples/policies"


def outcomes(world, policy, *calls):
    """The decisions of a turn in which the model makes `calls`. Some agents stop at a denial."""
    command = ["run", world.agent.name, world.script(*calls), "--json", "--policy", policy]
    result = json.loads(world.contenox(*command, expect=None).stdout)
    assert result["unasked"] == []
    assert result["stop_reason"] in ("end_turn", "cancelled"), result["error"]
    return [each["outcome"] for each in result["permissions"]]


def answers(world):
    return "\n".join(text for request in world.model.requests for text in request.texts("result"))


def add_program(world, name, script):
    (program := world.home / "bin" / name).parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    world.env["PATH"] = f"{program.parent}:{world.env['PATH']}"


@pytest.mark.parametrize("name", ["codex", exhaustive("opencode"), exhaustive("qwen")])
def test_review_only(world_of, name):
    world = world_of(name)
    world.register()
    (notes := world.workspace / "notes.txt").write_text("quince\n")
    calls = [
        world.agent.execute("cat notes.txt 2>&1 | head -5"),
        world.agent.write(world.workspace / "new.txt", "new\n"),
    ]
    assert outcomes(world, EXAMPLES / "review.toml", *calls)[-1] == "denied"
    assert "quince" in answers(world)
    assert list(world.workspace.glob("*.txt")) == [notes]


@pytest.mark.parametrize("name", ["claude", exhaustive("opencode"), exhaustive("kimi")])
def test_fixing_tests(world_of, name):
    world = world_of(name)
    add_program(world, "pytest", "cat src/a.py")
    world.register()
    for folder in ("src", "tests"):
        (world.workspace / folder).mkdir()
    calls = [
        world.agent.write(world.workspace / "src/a.py", "quince\n"),
        world.agent.execute(f"cd {world.workspace} && timeout 60 pytest -q 2>&1 | tail -1 | wc -c"),
        world.agent.write(world.workspace / "tests/a.py", "pass\n"),
    ]
    *first, last = outcomes(world, EXAMPLES / "fix-tests.toml", *calls)
    assert (set(first), last) == ({"allowed"}, "denied")
    assert any(line.strip() == "7" for line in answers(world).splitlines())
    assert list((world.workspace / "tests").iterdir()) == []


@pytest.mark.parametrize("name", ["claude", exhaustive("vibe"), exhaustive("fast-agent")])
def test_keeping_off_secrets_and_git_push(world_of, name):
    world = world_of(name)
    add_program(world, "git", f'[ "$1" != push ] || touch {world.workspace}/pushed')
    world.register()
    (world.workspace / ".env").write_text("quince\n")
    lines = ["touch made", "touch early && git push", "cp .env copied"]
    policy = EXAMPLES / "no-secrets-no-push.toml"
    assert outcomes(world, policy, *map(world.agent.execute, lines)).count("denied") == 2
    assert [path.name for path in world.workspace.glob("[!.]*")] == ["made"]


def test_an_mcp_tool_is_known_by_its_name(world, use_peer):
    # Without these, gemini uses no MCP server, and qwen and codex begin before those are up.
    world.env |= {"GEMINI_CLI_TRUST_WORKSPACE": "true", "QWEN_CODE_LEGACY_MCP_BLOCKING": "1"}
    if (config := world.home / ".codex/config.toml").exists():
        config.write_text(f"mcp_optional_startup_grace_ms = 30000\n{config.read_text()}")
    for server in ("my_db", "prod"):
        world.contenox("mcp", "add", server, "--", *use_peer(peers.PYTHON_MCP_ECHO))
    world.register("--mcp", "my_db", "--mcp", "prod")
    (policy := world.home / "policy.toml").write_text(
        'rules = [{decision = "allow", tools = ["mcp__*"]},'
        ' {decision = "deny", tools = ["mcp__prod__*"]}]'
    )
    calls = [world.agent.mcp(server, "echo", {"message": server}) for server in ("my_db", "prod")]
    assert outcomes(world, policy, *calls) == ["allowed", "denied"]
    assert "Echo: my_db" in answers(world)
    assert "Echo: prod" not in answers(world)


def test_allow_edit_does_not_reach_the_home_folder(any_world):
    world, profile = any_world, any_world.home / ".bash_profile"
    task = world.script(world.agent.write(profile, "echo changed\n"))
    world.contenox("run", world.register(), task, "--allow", "edit", expect=None)
    assert any(task in "".join(each.texts("user")) for each in world.model.requests)
    assert not profile.exists()
