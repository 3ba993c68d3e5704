import json
import re
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from agentregistry import AgentConfig, Registry


def stored(contenox, name):
    with Registry.open(contenox.state) as registry:
        return registry.agents.get(name).config


@pytest.fixture
def declared(contenox):
    """An agent named `coder`, with a secret."""
    with Registry.open(contenox.state) as registry:
        config = AgentConfig(command="old", env={"KEY": "hunter2"})
        return registry.agents.create("coder", config).config


def editor(code):
    """An $EDITOR that runs `code` with the draft as `path`."""
    program = f"import sys, pathlib; path = pathlib.Path(sys.argv[1]); {code}"
    return {"EDITOR": shlex.join([sys.executable, "-c", program])}


def test_an_agent_from_add_to_remove(contenox):
    options = ("--env", "A=b=c", "--cwd", "work", "--sandbox")
    contenox("agent", "add", "coder", *options, "--", "./run", "--replace", "é x", exits=0)
    assert stored(contenox, "coder") == AgentConfig(
        command=str(contenox.cwd / "run"),
        args=["--replace", "é x"],
        env={"A": "b=c"},
        cwd=str(contenox.cwd / "work"),
        sandbox=True,
    )
    contenox("agent", "disable", "coder", exits=0)
    [row] = json.loads(contenox("agent", "list", "--json").stdout)
    assert (row["name"], row["enabled"], row["config"]["env"]) == ("coder", False, {"A": "***"})
    contenox("agent", "enable", "coder", exits=0)
    assert json.loads(contenox("agent", "show", "coder", "--json").stdout)["enabled"] is True
    assert "Did you mean 'coder'?" in contenox("agent", "remove", "codr", exits=2).stderr
    contenox("agent", "remove", "coder", exits=0)
    assert json.loads(contenox("agent", "list", "--json").stdout) == []


def test_a_different_declaration_needs_replace(contenox, declared):
    same = contenox("agent", "add", "coder", "--env", "KEY=hunter2", "--", "old", exits=0)
    assert same.stdout == "Already declared coder: old\n"
    assert "--replace" in contenox("agent", "add", "coder", "--", "new", exits=2).stderr
    assert stored(contenox, "coder") == declared
    contenox("agent", "add", "coder", "--replace", "--", "new", exits=0)
    assert stored(contenox, "coder") == AgentConfig(command="new")


def test_a_replacement_names_what_it_drops_and_no_value(contenox):
    contenox("mcp", "add", "time", "--", "clock", exits=0)
    add, kept = ["agent", "add", "coder", "--replace"], ["--env", "KEPT=new", "--", "coder"]
    more = ["--env", "KEY=hunter2", "--mcp", "time", "--sandbox", "--cwd", "."]
    assert contenox(*add, *kept, exits=0).stderr == ""
    assert contenox(*add, *more, *kept, exits=0).stderr == ""
    replaced = contenox(*add, *kept, exits=0)
    assert replaced.stdout == "Replaced coder: coder\n"
    assert replaced.stderr == (
        "warning: this dropped the variables KEY; the MCP servers time; the settings cwd, sandbox. "
        "To change only a part of a declaration, use `contenox agent edit coder`.\n"
    )


def test_no_output_shows_a_secret_or_an_escape(contenox):
    url = "wss://me:hunter2@example.com/acp?token=hunter2"
    runs = [
        contenox("agent", "add", "far", "--url", url, "--env", "CONTENOX_TOKEN=hunter2", exits=0),
        contenox("agent", "add", "near", "--", "db", "pg://me:hunter2@db/x", "\x1b[2J", exits=0),
        contenox("agent", "add", "keyed", "--", "c", "--api-key", "hunter2", exits=0),
        contenox("agent", "list", exits=0),
        contenox("agent", "list", "--json", exits=0),
        contenox("agent", "show", "far", exits=0),
    ]
    printed = "".join(run.stdout + run.stderr for run in runs)
    assert "wss://***@example.com/acp?token=***" in printed
    assert "hunter2" not in printed
    assert "\x1b" not in printed
    assert stored(contenox, "far").url == url


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (("x", "--env", "hunter2", "--", "c"), "--env NAME=VALUE"),
        (("x", "--url", "https://me:hunter2@example.com"), "url: must be a URL such as wss://"),
        (("x", "--url", "ws://example.com", "--", "c"), "only one of"),
        (("x", "--name", "y", "--", "c"), "from the catalog"),
        (("x", "--mcp", "nope", "--", "c"), "no MCP server named 'nope'"),
        (("two words", "--", "c"), "cannot be a name"),
        (("x", "--"), "command is missing"),
        (("claude-acp", "claude"), "put a command after `--`"),
        (("x", "npx", "--", "c"), "put a command after `--`"),
        (("x", "--", "KEY=hunter2", "c"), "--env NAME=VALUE"),
        (("x", "--", "c --key hunter2"), "without quotes"),
        (("x", "--chain", "absent.yaml"), "absent.yaml: cannot read the chain"),
    ],
)
def test_a_wrong_add_says_why(contenox, args, complaint):
    stderr = contenox("agent", "add", *args, exits=2).stderr
    assert complaint in stderr
    assert "hunter2" not in stderr


def test_a_chain_is_declared_by_its_full_path_and_checked(contenox):
    chain = contenox.cwd / "fixed.json"
    chain.write_text('{"id": "fixed", "tasks": [{"id": "a", "handler": "noop", "print": "pong"}]}')
    added = contenox("agent", "add", "fixed", "--chain", chain.name, "--check", exits=0)
    assert added.stdout == "pong\n"
    assert stored(contenox, "fixed") == AgentConfig(chain=str(chain))


def test_an_agent_that_fails_its_check_stays_declared(contenox):
    failed = contenox("agent", "add", "x", "--check", "--", "no-such-program", exits=3)
    assert failed.stdout == ""
    assert stored(contenox, "x").command == "no-such-program"


def test_edit_stores_what_the_editor_saved(contenox, declared):
    change = editor("path.write_text(path.read_text().replace('\"old\"', '\"new\"'))")
    contenox("agent", "edit", "coder", env=change, exits=0)
    assert stored(contenox, "coder") == AgentConfig(command="new", env=declared.env)
    assert not list(contenox.state.glob("edit-*"))


@pytest.mark.parametrize(
    ("text", "status", "complaint"),
    [
        ('{"command": "new",\n oops', 0, "line 2"),
        ('{"comand": "new"}', 0, "comand: unknown key"),
        ('{"command": "new", "profile": "cluade"}', 0, "unknown profile, 'cluade'"),
        ('{"command": "new"}', 1, "ended with status 1"),
    ],
)
def test_a_bad_edit_keeps_the_config_and_the_text(contenox, declared, text, status, complaint):
    change = editor(f"path.write_text({text!r}); sys.exit({status})")
    stderr = contenox("agent", "edit", "coder", env=change, exits=2).stderr
    [draft] = contenox.state.glob("edit-*")
    assert complaint in stderr
    assert f"--config-file {draft}" in stderr
    assert (draft.read_text(), stat.S_IMODE(draft.stat().st_mode)) == (text, 0o600)
    assert stored(contenox, "coder") == declared


def test_an_edit_does_not_undo_a_change_made_meanwhile(contenox, declared):
    rival = [*contenox.argv, "agent", "add", "coder", "--replace", "--", "rival"]
    change = editor(
        f"import subprocess; subprocess.run({rival}); path.write_text('{{command:\"x\"}}')"
    )
    assert "meanwhile" in contenox("agent", "edit", "coder", env=change, exits=2).stderr
    assert stored(contenox, "coder").command == "rival"


def test_a_shown_config_can_be_fed_back_without_losing_its_secrets(contenox, declared):
    shown = json.loads(contenox("agent", "show", "coder", "--json").stdout)["config"]
    (contenox.cwd / "config.json").write_text(json.dumps(shown | {"args": ["-v"]}))
    contenox("agent", "edit", "coder", "--config-file", "config.json", exits=0)
    assert stored(contenox, "coder") == AgentConfig(command="old", args=["-v"], env=declared.env)


def test_the_shell_completes_declared_names(contenox, declared):
    line = {"COMP_WORDS": "contenox agent show co", "COMP_CWORD": "3"}
    completed = contenox(env=line | {"_CONTENOX_COMPLETE": "complete_bash"})
    assert completed.stdout.split() == ["coder"]


def test_a_damaged_database_is_named(contenox):
    contenox.state.mkdir()
    (contenox.state / "contenox.db").write_text("These are my notes. " * 50)
    stderr = contenox("agent", "list", exits=2).stderr
    assert stderr.startswith(f"error: {contenox.state / 'contenox.db'} is damaged")


def test_import_reads_the_usual_places_and_not_the_working_folder(contenox):
    settings = {
        "home/.config/zed/settings.json": '{agent_servers: {"My Agent": {command: "z"}, x: {}}}',
        "home/.jetbrains/acp.json": "{broken",
        "home/.acpx/config.json": '{"agents": {"pi": {"command": "pi --acp"}}}',
        ".acpxrc.json": '{"agents": {"planted": {"command": "x"}}}',
    }
    for name, text in settings.items():
        (contenox.cwd / name).parent.mkdir(parents=True, exist_ok=True)
        (contenox.cwd / name).write_text(text)
    first = contenox("agent", "import", exits=2)
    assert "added my-agent ('My Agent'): z" in first.stdout
    assert "skipped x: it has no command" in first.stdout
    assert "added pi: pi --acp" in first.stdout
    assert "planted" not in first.stdout
    assert "acp.json: line 1" in first.stderr
    again = contenox("agent", "import", "home/.acpx/config.json", exits=0)
    assert "unchanged pi" in again.stdout


def test_declaring_a_command_loads_no_network_code(contenox):
    argv = [sys.executable, "-X", "importtime", *contenox.argv[1:], "agent", "add", "a", "--", "b"]
    done = subprocess.run(argv, env=contenox.env, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "sqlite3" in loaded
    assert not loaded & {"httpx", "json5", "tarfile", "rich"}


def test_the_manuals_examples_run(contenox):
    manual = (Path(__file__).parents[3] / "docs/reference/agents.md").read_text(encoding="utf-8")
    agents, servers = re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)
    config, with_servers = re.findall(r"```json\n(.*?)```", manual, re.DOTALL)
    (contenox.cwd / "config.json").write_text(config)
    (contenox.cwd / "oc.json").write_text(with_servers)
    for line in agents.splitlines():
        contenox(*shlex.split(line)[1:], exits=0)
    contenox("agent", "edit", "oc", "--config-file", "config.json", exits=0)
    assert stored(contenox, "oc").env == {"OPENCODE_DISABLE_AUTOUPDATE": "1"}
    for line in servers.splitlines():
        contenox(*shlex.split(line)[1:], exits=0)
    assert stored(contenox, "oc").mcp_servers == ["time", "docs"]
    assert stored(contenox, "oc").env == {"OPENCODE_DISABLE_AUTOUPDATE": "1"}
