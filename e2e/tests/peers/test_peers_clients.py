"""Outside clients drive `contenox acp`."""

import json
import shlex

import pytest

from contenox_e2e import peers
from contenox_e2e.model_server import ModelServer, Rule, ToolCall

pytestmark = pytest.mark.conformance

each_sdk_client = pytest.mark.parametrize("client", peers.SDK_CLIENTS, ids=str)


@pytest.fixture
def serving(tmp_path):
    """The command that serves a chain of the given tasks."""

    def command(*tasks):
        chain = tmp_path / "chain.json"
        chain.write_text(json.dumps({"id": "test", "tasks": tasks}))
        return ["contenox", "acp", "--chain", str(chain)]

    return command


@pytest.fixture
def echo_agent(serving):
    return serving({"id": "reply", "handler": "noop", "print": "You said {{ input }}"})


@each_sdk_client
def test_an_sdk_client_gets_the_exact_reply(client, use_peer, echo_agent, shell, wire):
    result = shell.run([*use_peer(client), "héllo 🙂", "--", *wire.spy_on(echo_agent)])

    assert result.stdout == "You said héllo 🙂\n"
    wire.assert_valid("agent")


@each_sdk_client
def test_an_sdk_client_gets_an_answer_from_the_default_chain(client, use_peer, shell, wire):
    result = shell.run([*use_peer(client), "hi", "--", *wire.spy_on(["contenox", "acp"])])

    assert "CONTENOX_MODEL" in result.stdout
    wire.assert_valid("agent")


@each_sdk_client
def test_an_sdk_client_allows_a_command(client, use_peer, serving, shell, wire):
    run = {"id": "run", "handler": "command", "execute_config": {"argv": ["touch", "{{ input }}"]}}
    agent = serving(run | {"print": "done"})

    result = shell.run([*use_peer(client), "made", "--", *wire.spy_on(agent)])

    assert result.stdout == "done\n"
    assert (shell.workspace / "made").exists()
    assert len(wire.frames("agent", "session/request_permission")) == 1
    wire.assert_valid("agent")


@each_sdk_client
def test_an_sdk_client_is_told_why_a_turn_failed(client, use_peer, serving, shell, wire):
    agent = serving({"id": "fail", "handler": "raise_error", "prompt_template": "out of luck"})

    result = shell.run([*use_peer(client), "hi", "--", *wire.spy_on(agent)], expect=1)

    assert "out of luck" in result.stderr
    wire.assert_valid("agent")


def test_acplint_faults_only_what_the_schema_requires(use_peer, echo_agent, shell, wire):
    # Its other categories send prompts with `content` in place of `prompt`, which are refused.
    categories = ["initialization", "authentication", "session_lifecycle", "schema_validation"]
    program, *args = wire.spy_on(echo_agent)
    options = ["--agent", program, f"--agent-args={' '.join(args)}", "--cwd", shell.workspace]
    options += ["--timeout", "120", "--output", "json", "--categories", *categories]

    result = shell.run([*use_peer(peers.ACPLINT), *options], expect=None)

    checks = {check["name"]: check for check in json.loads(result.stdout)["results"]}
    failed = {name: check["message"] for name, check in checks.items() if check["status"] != "PASS"}
    # It wants the version as the string "1", where the schema has a number.
    assert failed.keys() == {"initialize_v1", "protocol_version_returned", "schema_initialize"}
    assert all("protocolVersion" in message for message in failed.values())
    assert checks.keys() >= {"new_session", "load_session", "resume_session", "delete_session"}
    wire.assert_valid("agent")


def test_the_rust_validator_passes_the_default_chain(use_peer, shell, tmp_path):
    # Its checks of permissions, files and cancellation need a turn that asks, and then waits.
    options = ["--agent", shlex.join(["contenox", "acp"]), "--json", "--timeout", "120"]
    options += ["--permission-trigger", "write a note", "--streaming-trigger", "hi"]
    note = ToolCall("write_file", {"path": "note.txt", "content": "hi\n"})
    with ModelServer() as model:
        model.rules += [Rule("write a note", calls=[note]), Rule("", "Hello.")]
        env = {"CONTENOX_MODEL": "openai-chat:fake", "OPENAI_BASE_URL": f"{model.url}/v1"}
        env |= {"OPENAI_API_KEY": "none", "TMPDIR": str(tmp_path)}
        result = shell.run([*use_peer(peers.VALIDATOR), *options], env=env)

    checks = json.loads(result.stdout)
    others = {check["name"]: check["status"] for check in checks if check["status"] != "pass"}
    # A chain has no modes and no login.
    assert (len(checks), others) == (12, {"set_mode": "skip", "auth": "skip"}), result.stdout


def test_yopo_ends_its_turn_though_a_served_agent_makes_calls_that_it_lacks(
    use_peer, contenox, shell
):
    # yopo never answers a request that it has no handler for.
    contenox("agent", "add", "eager", "--", *use_peer(peers.PYTHON_AGENT))

    served = ["contenox", "agent", "serve", "eager"]
    outcomes = json.loads(shell.run([*use_peer(peers.YOPO), "callbacks", "--", *served]).stdout)

    assert {outcomes[name] for name in ("write", "read", "create", "elicit")} == {"error -32601"}


def test_yopo_gets_the_reply_though_its_folder_is_relative(use_peer, echo_agent, shell, wire):
    result = shell.run([*use_peer(peers.YOPO), "hi", "--", *wire.spy_on(echo_agent)])

    assert result.stdout == "You said hi\n"
    assert wire.frames("client", "session/new")[0]["params"]["cwd"] == "."
    wire.assert_valid("agent")
