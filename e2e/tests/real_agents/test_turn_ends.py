"""What a job reports of a real agent's turn is true, where the agent's own answer is not."""

import json
from dataclasses import replace

import pytest

from contenox_e2e.model_server import INPUT_TOKENS, Rule
from contenox_e2e.real_agents import REAL_AGENTS

PROMPT = "Say anything."
# These end their turn normally when their model fails. Each has its words for HTTP 400.
WORDING = {
    "copilot": "Error: 400 Scripted failure: Bad Request",
    "hermes": "HTTP 400: Scripted failure: Bad Request",
    "pi": "Retry finished, resuming.",
}
exhaustive = pytest.mark.exhaustive


def run(world, *options, expect):
    done = world.contenox("run", world.register(), PROMPT, "--json", *options, expect=expect)
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("claude", "codex", *WORDING) else exhaustive)
        for name in REAL_AGENTS
    ],
)
def test_a_failing_model_is_exit_1(world_of, name):
    world = world_of(name)
    world.model.rules.append(Rule(PROMPT, status=400))
    result = run(world, expect=1)
    assert any(PROMPT in "".join(each.texts("user")) for each in world.model.requests)
    assert name not in WORDING or "Scripted failure" in result["text"] + result["error"]["message"]


@exhaustive
@pytest.mark.parametrize("name", WORDING)
@pytest.mark.parametrize("fault", [401, 500, "unreachable", "after a command, isolated"])
def test_so_is_any_other_failure(world_of, name, fault):
    world, options = world_of(name), ["--allow", "all"]
    if fault == "unreachable":
        with world.listen() as closed:
            url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        world.model.url = url
        world.set_up(world.agent.env, world.agent.files)
    elif isinstance(fault, int):
        world.model.rules.append(Rule(PROMPT, status=fault))
    else:
        world.model.rules.append(Rule(PROMPT, calls=[world.agent.execute("true")], status=400))
        options = ["--isolate"]
    result = run(world, *options, expect=1)
    assert "says that its model failed" in result["error"]["message"]
    assert len(result["tool_calls"]) == ("--isolate" in options)


@exhaustive
@pytest.mark.parametrize("name", WORDING)
def test_a_model_may_quote_its_agents_words_for_a_failure(world_of, name):
    world = world_of(name)
    command = world.agent.execute("true")
    world.model.rules.append(Rule(PROMPT, WORDING[name], [command], in_one_piece=True))
    assert run(world, "--isolate", expect=0)["text"].strip() == WORDING[name]


@exhaustive
@pytest.mark.parametrize("name", ["hermes", "copilot"])
def test_the_tokens_of_two_turns_add_up(world_of, tmp_path, name):
    world = world_of(name)
    first = Rule(PROMPT, "No JSON.", [world.agent.execute("true")])
    world.model.rules += [first, replace(first, when="JSON", say="{}", calls=())]
    (schema := tmp_path / "schema.json").write_text("{}")
    result = run(world, "--allow", "all", "--schema", schema, "--retries", "1", expect=0)
    assert sum(bool(request.tools) for request in world.model.requests) == 3
    assert result["tokens"]["input"] == 3 * INPUT_TOKENS


@exhaustive
@pytest.mark.parametrize("name", ["hermes", "copilot"])
def test_a_follow_up_reports_its_own_tokens(world_of, name):
    world = world_of(name)
    for agent in (world.register(), name):
        options = ["--session", "s", "--allow", "all", "--json"]
        done = world.contenox("run", agent, world.script(), *options)
        assert json.loads(done.stdout)["tokens"]["input"] == INPUT_TOKENS


@pytest.mark.parametrize(
    "options", [["--allow", "all"], pytest.param(["--isolate"], marks=exhaustive)], ids=str
)
def test_claudes_background_command_is_named_while_it_runs(world_of, options):
    world = world_of("claude")
    slow, quick = (world.agent.execute(line) for line in ("sleep 300 && echo 'a b'", "echo quick"))
    calls = [replace(c, arguments=c.arguments | {"run_in_background": True}) for c in (quick, slow)]
    done = world.contenox("run", world.register(), world.script(*calls), *options)
    [notice] = [line for line in done.stderr.splitlines() if "still running" in line]
    assert notice.endswith(": sleep 300 && echo 'a b'")
