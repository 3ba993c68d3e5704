"""Making a real agent ask never loosens what its user's own config forbids."""

import json

import pytest

from contenox_e2e.marks import exhaustive
from contenox_e2e.model_server import ToolCall


def attempt(world, *calls, allow):
    """Returns the kinds that the agent asked about, once it has answered each call."""
    prompt = world.script(*calls)
    result = world.contenox("run", world.register(), prompt, "--json", "--allow", allow)
    assert max(len(request.texts("result")) for request in world.model.requests) == len(calls)
    return [permission["kind"] for permission in json.loads(result.stdout)["permissions"]]


def test_opencode_keeps_denials_from_every_place_and_asks_about_the_rest(world_of):
    world = world_of("opencode")
    user = {"permission": {"edit": {"*.secret": "deny"}, "*": "allow", "bash": {"mkdir *": "deny"}}}
    world.set_up(
        {"OPENCODE_PERMISSION": json.dumps({"bash": {"ln *": "deny"}})},
        {".config/opencode/opencode.json": json.dumps(user)},
    )
    project = '// Ours.\n{"permission": {"bash": {"cp *": "deny"}, "e*": {"*.key": "deny"},},}'
    (world.workspace / "opencode.jsonc").write_text(project)
    commands = ["mkdir user", "ln -s opencode.jsonc variable", "cp opencode.jsonc project"]
    asked = attempt(
        world,
        *map(world.agent.execute, [*commands, "touch ran"]),
        *(world.agent.write(world.workspace / name, "x") for name in ("a.key", "a.txt")),
        allow="edit,execute",
    )
    assert asked == ["execute", "edit"]
    assert {path.name for path in world.workspace.iterdir()} == {"opencode.jsonc", "ran", "a.txt"}


def test_opencode_keeps_a_ban_on_whole_tools(world_of):
    world = world_of("opencode")
    config = json.loads(world.env["OPENCODE_CONFIG_CONTENT"])
    config["permission"] = {"*": "deny", "read": "allow", "webfetch": "allow"}
    world.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
    asked = attempt(
        world,
        world.agent.execute("touch ran"),
        world.agent.write(world.workspace / "a.txt", "x"),
        ToolCall("webfetch", {"url": world.model.url, "format": "text"}),
        allow="edit,execute,fetch",
    )
    assert asked == ["fetch"]
    assert list(world.workspace.iterdir()) == []


def test_opencode_keeps_the_plan_mode_from_editing(world_of):
    world = world_of("opencode")
    world.set_up({}, {".config/opencode/opencode.json": '{"default_agent": "plan"}'})
    assert attempt(world, world.agent.write(world.workspace / "a.txt", "x"), allow="edit") == []
    assert list(world.workspace.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "user_file", "project_files"),
    [
        (
            "opencode-2",
            ".config/opencode/opencode.json",
            {
                "opencode.jsonc": '{"permission": {"edit": {"*.key": "deny"}},'
                '"permissions": [{"action": "shell", "resource": "cp *", "effect": "deny"}]}'
            },
        ),
        exhaustive(
            "kilo",
            ".config/kilo/kilo.json",
            {
                "kilo.jsonc": '{"permission": {"bash": {"cp *": "deny"}}}',
                ".kilocodeignore": "*.key",
            },
        ),
    ],
    ids=["opencode-2", "kilo"],
)
def test_a_relative_of_opencode_keeps_denials_and_its_plan_mode(
    world_of, name, user_file, project_files
):
    world = world_of(name)
    user = {"permission": {"bash": {"*": "allow", "mkdir *": "deny"}}}
    world.set_up({}, {user_file: json.dumps(user)})
    for file, text in project_files.items():
        (world.workspace / file).write_text(text)
    commands = ["mkdir user", f"cp {next(iter(project_files))} project", "touch ran"]
    asked = attempt(
        world,
        *map(world.agent.execute, commands),
        *(world.agent.write(world.workspace / file, "x") for file in ("a.key", "a.txt")),
        allow="edit,execute",
    )
    assert asked == ["execute", "edit"]

    world.set_up({}, {user_file: json.dumps(user | {"default_agent": "plan"})})
    world.model.requests.clear()
    world.contenox("agent", "remove", name)
    assert attempt(world, world.agent.write(world.workspace / "b.txt", "x"), allow="edit") == []
    assert {path.name for path in world.workspace.iterdir()} == {*project_files, "ran", "a.txt"}


def test_claude_is_left_in_a_stricter_mode(world_of, wire):
    world = world_of("claude")
    world.set_up({}, {".claude/settings.json": '{"permissions": {"defaultMode": "plan"}}'})
    world.command = wire.spy_on(world.command)
    world.contenox("run", world.register(), world.script())
    sent = [frame["method"] for frame in wire.frames("client") if "method" in frame]
    assert sent == ["initialize", "session/new", "session/prompt"]
