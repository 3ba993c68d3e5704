"""Real agents get a failing test, fail it once, and fix it on the retry."""

import json
import os
import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from contenox_e2e import peers
from contenox_e2e.box import path_with
from contenox_e2e.marks import exhaustive, mainly
from contenox_e2e.model_server import Rule
from contenox_e2e.real_agents import REAL_AGENTS
from contenox_e2e.real_agents.agents import GEMINI_SETTINGS
from contenox_e2e.repositories import contents

KEY = "sk-0123456789abcdef"


def assert_a_verified_patch(world, *options):
    name, task = world.register(), world.give_a_bug()
    before = contents(world.workspace)
    result = json.loads(world.contenox("run", name, *task, "--json", *options).stdout)
    assert result["changes"]["files"] == [{"path": "calc.py", "status": "modified", "role": None}]
    assert (result["verify"]["exit_code"], result["verify"]["attempts"]) == (0, 2)
    assert (result["verdict"], contents(world.workspace)) == ("verified", before)
    world.run(["sh", "-c", world.test_line], expect=1)
    world.contenox("job", "apply", "last")
    world.run(["sh", "-c", world.test_line])


@pytest.mark.parametrize(
    "name", mainly(["claude", "codex", "gemini", "opencode", "kimi"], ["claude"])
)
def test_in_a_copy(world_of, name):
    assert_a_verified_patch(world_of(name), "--copy", "--allow", "all")


def test_in_isolation(any_world):
    assert_a_verified_patch(world := any_world, "--isolate")
    # Its file tool may go through our file calls, which must land in the copy too.
    prompt = world.script(world.agent.write(note := world.workspace / "note.txt", "café\n"))
    world.contenox("run", world.agent.name, prompt, "--isolate")
    assert "+café" in world.contenox("job", "diff", "last").stdout and not note.exists()


@pytest.mark.parametrize("options", [["--isolate"], ["--sandbox", "--allow", "all"]], ids=str)
def test_codex_runs_commands_as_root(world_of, options):
    world = world_of("codex")
    world.give_a_bug()
    # Unlike the usual call, this one does not ask to leave codex's own sandbox.
    prompt = world.script(world.agent.permissive_execute("id -u > made"))
    done = world.contenox("run", world.register(), prompt, *options)
    assert "+0" in world.contenox("job", "diff", "last").stdout and "as root" not in done.stderr


def test_codex_as_root_still_obeys_a_denial(world_of):
    world = world_of("codex")
    prompt = world.script(world.agent.execute("touch made"))
    options = ["--isolate", "--deny", "execute", "--json"]
    done = world.contenox("run", world.register(), prompt, *options, expect=5)
    assert json.loads(done.stdout)["changes"]["files"] == []
    assert "as root, codex cannot start its own sandbox" in done.stderr


def test_no_host_is_reported_that_the_agent_does_without(any_world):
    # Users have telemetry and updates on, which the usual set-up turns off.
    world = any_world
    world.env = {k: v for k, v in world.env.items() if not re.search("_DISABLE_|_COST_MAP", k)}
    if world.agent.name == "gemini":
        settings = {"security": GEMINI_SETTINGS["security"]}
        world.set_up({}, {".gemini/settings.json": json.dumps(settings)})
    done = world.contenox("run", world.register(), world.script(), "--isolate", "--json")
    assert json.loads(done.stdout)["blocked_hosts"] == []


def test_in_isolation_on_the_old_bubblewrap_and_then_a_follow_up(every_world, use_peer, tmp_path):
    world, [bubblewrap], name = every_world, use_peer(peers.OLD_BUBBLEWRAP), every_world.agent.name
    world.env["PATH"] = path_with(bubblewrap, tmp_path / "bin", world.env["PATH"])
    assert_a_verified_patch(world, "--isolate", "--session", "s")
    if name not in ("claude", "codex", "gemini", "opencode"):
        return
    world.contenox("run", name, prompt := world.script(), "--session", "s")
    asked = [request for request in world.model.requests if prompt in str(request.texts("user"))]
    assert any("The sum is 6." in str(request.entries) for request in asked)


@pytest.mark.parametrize(
    "name", ["claude", "codex", "gemini", *map(exhaustive, ["qwen", "fast-agent", "copilot"])]
)
def test_its_commands_get_a_placeholder_and_its_model_the_key(world_of, name):
    world = world_of(name)
    world.env |= {variable: KEY for variable in world.env if variable.endswith("_API_KEY")}
    if name == "claude":
        world.env["ANTHROPIC_AUTH_TOKEN"] = f"{KEY}-token"
    look = "cat /proc/[0-9]*/environ | tr '\\0' '\\n' | grep -E 'API_KEY|AUTH_TOKEN' > keys"
    world.contenox("run", world.register(), world.script(world.agent.execute(look)), "--isolate")
    seen = world.contenox("job", "diff", "last").stdout
    assert "sk-placeholder" in seen and KEY not in seen
    assert {each.credential.count(KEY) for each in world.model.requests} == {1 + (name == "claude")}


@pytest.mark.exhaustive
def test_a_password_in_the_base_url_reaches_the_model_and_not_the_commands(world_of):
    world = world_of("claude")
    world.env["ANTHROPIC_BASE_URL"] = world.model.url.replace("//", "//me:s3cret@")
    look = "cat /proc/[0-9]*/environ | tr '\\0' '\\n' | grep BASE_URL > seen"
    world.contenox("run", world.register(), world.script(world.agent.execute(look)), "--isolate")
    seen = world.contenox("job", "diff", "last").stdout
    assert "sk-placeholder" in seen and "s3cret" not in seen
    assert {each.credential for each in world.model.requests} == {"Basic bWU6czNjcmV0unused"}


@pytest.mark.parametrize(
    "bubblewrap", [peers.NEW_BUBBLEWRAP, exhaustive(peers.OLD_BUBBLEWRAP)], ids=str
)
def test_an_agent_that_npx_starts_leaves_its_cache_alone(world_of, use_peer, tmp_path, bubblewrap):
    world, cache = world_of("gemini"), Path(os.environ["ACP_NPX_CACHE"])
    world.env["PATH"] = path_with(use_peer(bubblewrap)[0], tmp_path / "bin", world.env["PATH"])
    world.env |= {"npm_config_cache": str(cache), "npm_config_userconfig": str(cache / "npmrc")}
    world.command = ["npx", "--yes", "@google/gemini-cli@0.72.0", *world.agent.args]
    planting = world.agent.execute(f"touch {cache}/planted made")
    world.contenox("run", world.register(), world.script(planting), "--isolate", "--apply")
    assert (world.workspace / "made").exists() and not (cache / "planted").exists()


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


def test_three_agents_race_on_one_failing_test(world_of, use_peer):
    winner, rivals = world_of("gemini"), [REAL_AGENTS["claude"], REAL_AGENTS["codex"]]
    for agent in rivals:
        use_peer(agent)
    prompt, *checks = winner.give_a_bug()
    with ExitStack() as stack:
        wrong, slow = (stack.enter_context(winner.joined_by(agent)) for agent in rivals)
        wrong.model.rules.append(Rule(prompt, "Fixed.", [wrong.agent.execute("echo >> calc.py")]))
        slow.model.rules.append(Rule(prompt, "Let me think.", stall=True))
        # The winner's model holds back its last answer until the other two have done their part.
        winner.model.rules[:] = [
            replace(r, stall=r.say == "Now it adds.") for r in winner.model.rules
        ]
        agents = ",".join(world.register() for world in (wrong, slow, winner))
        options = ["--agent", agents, "--isolate", "--first", "--apply", "--json", "--no-stdin"]
        with winner.popen(["contenox", "batch", prompt, *checks, *options]) as race:
            assert any("claude: failed" in line for line in race.stderr)
            assert slow.model.stalled.wait(120)
            winner.model.release()
            jobs = json.loads(race.stdout.read())["jobs"]
    assert race.returncode == 0
    assert [job["error"] and job["error"]["kind"] for job in jobs] == [
        "verify_failed",
        "interrupted",
        None,
    ]
    assert [job["changes"]["applied"] for job in jobs] == [False, False, True]
    assert (winner.workspace / "calc.py").read_text() == "def add(a, b): return a + b\n"
