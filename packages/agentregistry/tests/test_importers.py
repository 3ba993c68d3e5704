import json
from pathlib import Path

import pytest

from agentregistry import AgentConfig, InvalidError
from agentregistry.importers import import_agents, read_config, usual_settings

ZED = (Path(__file__).parent / "samples/zed-settings.json").read_text(encoding="utf-8")
SAVED_AS = [{"encoding": "utf-8"}, {"encoding": "utf-8-sig", "newline": "\r\n"}]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "settings.json"


@pytest.fixture
def run(registry, file):
    def run(settings=None):
        if settings:
            file.write_text(json.dumps(settings))
        return {each.name: each.reason or each.status for each in import_agents(registry, file)}

    return run


@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_zed_settings_are_imported_once(registry, file, run, saved_as):
    file.write_text(ZED, **saved_as)
    outcomes = run()
    assert outcomes["café-agent"] == "added"
    assert "no command" in outcomes["gemini"]
    [agent] = registry.agents.list()
    assert agent.config == AgentConfig(
        command=str(Path.home() / "My Tools/agent"),
        args=["--docs", "https://example.com/a//b", str(Path.home() / "notes")],
        env={"GREETING": "¡hola! 😀"},
    )
    assert run()["café-agent"] == "unchanged"
    assert registry.agents.list() == [agent]


def test_acpx_commands_are_split_and_its_secrets_left_alone(registry, state, file, run):
    (file.parent / "local").touch()
    agents = {
        "argv": {"argv": ["a b", "c"]},
        "line": {"command": "node 'my agent.js'", "args": ["--x y"]},
        "local": {"command": "./local"},
    }
    run({"agents": agents, "auth": {"key": "hunter2"}})
    assert [[agent.config.command, *agent.config.args] for agent in registry.agents.list()] == [
        ["a b", "c"],
        ["node", "my agent.js", "--x y"],
        [str(file.parent / "local")],
    ]
    assert b"hunter2" not in (state / "contenox.db").read_bytes()


@pytest.mark.parametrize(
    ("label", "entry", "reason"),
    [
        ("taken", {"command": "other"}, "a different agent"),
        ("taken", {"type": "registry"}, "a different agent"),
        ("a", "agent", "should be an object"),
        ("a", {"command": ["a"]}, "should be a string"),
        ("a", {"command": "a 'b"}, "cannot be split"),
        ("a", {"command": "a", "args": "b"}, "list of strings"),
        ("a", {"command": "a", "env": {"N": 1}}, "env.N"),
        ("a", {"command": "./nowhere"}, "is relative"),
        ("", {"command": "a"}, "cannot be a name"),
    ],
)
def test_a_skipped_entry_has_a_reason_and_costs_no_other(registry, site, run, label, entry, reason):
    taken = registry.agents.create("taken", AgentConfig(command="mine"))
    outcomes = run({"agents": {label: entry, "good": {"command": "good"}}})
    assert reason in outcomes[label]
    assert registry.agents.list() == [registry.agents.get("good"), taken]


def test_a_registry_entry_comes_from_the_catalog(registry, site, launchers, run):
    site.publish({"id": "coder", "version": "1.0.0", "distribution": {"npx": {"package": "c"}}})
    servers = {"coder": {"type": "registry", "env": {"K": "v"}}, "gone": {"type": "extension"}}
    outcomes = run({"agent_servers": servers})
    assert "no catalog agent named 'gone'" in outcomes["gone"]
    expected = AgentConfig(command="npx", args=["-y", "c@1.0.0"], env={"K": "v"})
    assert registry.resolve("coder").config == expected
    assert run()["coder"] == "unchanged"


def test_an_absent_catalog_is_asked_once(site, run):
    site.put("registry.json", None)
    servers = {"a": {"type": "registry"}, "b": {"type": "registry"}, "c": {"command": "c"}}
    outcomes = run({"agent_servers": servers})
    assert "404" in outcomes["b"]
    assert (outcomes["c"], len(site.requests)) == ("added", 1)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b'{\n  "a": 1\n  "b": 2\n}', "line 3 .* column 3"),
        (b'{"caf\xe9": 1}', "byte 5 is not UTF-8"),
        (b"\n", "is empty"),
        (b"[]", "JSON object"),
        (b'{"agent_servers": []}', "`agent_servers` should be an object"),
        (b'{"agents": {"a": {"command": "a"}}, "agents": {}}', "`agents` stands twice"),
        (b"[" * 100_000, "nested too deeply"),
        (b" " * 300_000, "limit"),
    ],
    ids=["syntax", "latin-1", "empty", "array", "section", "twice", "deep", "large"],
)
def test_a_bad_file_is_named_with_the_cause(file, run, content, complaint):
    file.write_bytes(content)
    with pytest.raises(InvalidError, match=complaint) as caught:
        run()
    assert str(file) in str(caught.value)


@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_a_config_file_reads_alike_however_it_was_saved(file, saved_as):
    file.write_text('{\n// Mine.\n"command": "é",\n}\n', **saved_as)
    assert read_config(file) == AgentConfig(command="é")


def test_a_config_with_a_repeated_key_is_refused(file):
    file.write_text('{"command": "a", "sandbox": true, "sandbox": false}')
    with pytest.raises(InvalidError, match="sandbox"):
        read_config(file)


def test_masks_in_a_config_stand_for_the_stored_values(file):
    old = AgentConfig(command="a", args=["pg://me:pw@db"], env={"KEPT": "k", "SET": "old"})
    file.write_text('{command: "a", args: ["-v", "pg://***@db"], env: {KEPT: "***", SET: "new"}}')
    new = read_config(file, unmasking=old)
    assert (new.args, new.env) == (["-v", *old.args], {"KEPT": "k", "SET": "new"})


KEYS = AgentConfig(command="a", args=["--key", "one", "--token", "two", "--token", "three"])


def test_a_masked_argument_stays_with_its_option(file):
    file.write_text('{command: "a", args: ["--token", "new", "--key", "***", "*"]}')
    assert read_config(file, unmasking=KEYS).args == ["--token", "new", "--key", "one", "*"]


@pytest.mark.parametrize(
    ("members", "place"),
    [
        ('command: "a", args: ["--token", "***"]', "args.1"),
        ('command: "a", args: ["--secret", "***"]', "args.1"),
        ('command: "a", env: {NEW: "***"}', "env.NEW"),
        ('command: "a", profile: {ask_env: {NEW: "***"}}', "profile.ask_env.NEW"),
        ('url: "wss://***@example.com"', "url"),
    ],
)
def test_a_mask_is_never_stored_or_guessed_at(file, members, place):
    file.write_text(f"{{{members}}}")
    with pytest.raises(InvalidError, match=f"json: {place}: .* Write the real one"):
        read_config(file, unmasking=KEYS)


def test_a_stored_value_that_looks_masked_survives_an_edit(file):
    old = AgentConfig(command="a", args=["--key", "a***", "***"], env={"K": "a***"})
    file.write_text(json.dumps(old.model_dump() | {"command": "b"}))
    assert read_config(file, unmasking=old) == old.model_copy(update={"command": "b"})


def test_a_repeated_setting_that_is_not_ours_does_no_harm(file, run):
    file.write_text('{"theme": 1, "theme": 2, "agents": {"a": {"command": "a"}}}')
    assert run() == {"a": "added"}


def test_zed_follows_xdg_config_home_unless_it_is_relative(monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", "/conf")
    assert usual_settings()[0] == Path("/conf/zed/settings.json")
    monkeypatch.setenv("XDG_CONFIG_HOME", ".")
    assert usual_settings()[0] == Path.home() / ".config/zed/settings.json"
