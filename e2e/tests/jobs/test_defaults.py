"""`agent set`, and the other options that save typing."""

import json

import pytest

from agenthost import run_sync
from contenox_e2e.scripts import able, ask, does, tool, tool_ends, update

DONE = {"say": "Done."}
EDITS, IS_DENIED = ([tool("edit"), ask(chosen), DONE] for chosen in ("allow_once", "reject_once"))


def defaults_of(contenox, name="mock"):
    return json.loads(contenox("agent", "show", name, "--json").stdout)["defaults"]


@pytest.mark.slow
def test_defaults_are_for_run_and_chat_alone(declare, contenox, shell):
    declare(EDITS)
    contenox("agent", "set", "mock", "--allow", "edit", "--retries", "2", "--timeout", "1m")
    assert "defaults: --allow edit --timeout 1m\n" in contenox("run", "mock", "go").stderr
    assert "Done." in contenox("chat", "mock", input="go\n").stdout
    declare(IS_DENIED)
    assert defaults_of(contenox)["--allow"] == ["edit"]
    contenox("run", "mock", "go", "--no-defaults")
    contenox("run", "mock", "go", "--allow", "execute")
    contenox("agent", "check", "mock")
    assert run_sync("mock", "go", cwd=shell.workspace).ok


def test_defaults_are_added_to_shown_and_forgotten(declare, contenox, shell):
    declare()
    contenox("agent", "set", "mock", "--hide", "secret", "--model", "a", "--copy")
    contenox("agent", "set", "mock", "--set", "model=b")
    hidden = str(shell.workspace / "secret")
    assert defaults_of(contenox) == {"--hide": [hidden], "--model": ["b"], "--copy": []}
    assert f"--hide {hidden} --model b --copy" in contenox("agent", "show", "mock").stdout
    shown = contenox("agent", "set", "mock", "--clear", "--verify", "TOKEN=hunter2222 make").stdout
    assert "hunter" not in shown and list(defaults_of(contenox)) == ["--verify"]
    contenox("agent", "remove", "mock")
    declare()
    assert contenox("agent", "set", "mock").stdout == "mock has no defaults.\n"


def test_a_follow_up_gets_the_defaults_that_its_copy_calls_for(repo, declare, contenox):
    declare([does("echo ${prompt} > a"), DONE], able(loadSession=True) | {"session/load": []})
    contenox("run", "mock", "one", "--session", "s", "--copy")
    contenox("agent", "set", "mock", "--apply", "--allow", "edit")
    assert "defaults: --apply --allow edit\n" in contenox("run", "mock", "two", "--continue").stderr
    assert (repo / "a").read_text() == "two\n"
    assert "defaults: --allow edit\n" in contenox("run", "mock", "three").stderr


@pytest.mark.parametrize(
    "words",
    [
        "mock hello",
        "mock --session s",
        "mock --continue",
        "mock --json",
        "mock --allow nonsense",
        "mock --policy missing.toml",
        "mock --set nothing",
        "mock --timeout soon",
        "mock --retries -1",
        "other --copy",
    ],
)
def test_what_cannot_be_a_default(words, declare, contenox):
    declare()
    contenox("agent", "set", *words.split(), expect=2)
    assert defaults_of(contenox) == {}


def test_an_import_keeps_the_model_and_says_what_it_left_out(contenox, tmp_path):
    entry = {"command": "claude-agent-acp", "default_model": "opus", "default_mode": "acceptEdits"}
    (file := tmp_path / "zed.json").write_text(json.dumps({"agent_servers": {"c": entry}}))
    assert "left out: the mode 'acceptEdits'" in contenox("agent", "import", file).stdout
    assert defaults_of(contenox, "c") == {"--model": ["opus"]}
    contenox("agent", "set", "c", "--clear")
    contenox("agent", "import", file)
    assert defaults_of(contenox, "c") == {}


def test_quiet_leaves_only_what_went_wrong(repo, declare, contenox):
    steps = [update("usage_update", used=1, size=2), tool("edit"), tool_ends(), DONE]
    declare(steps, profile={})
    contenox("agent", "set", "mock", "--quiet", "--allow", "edit")
    done = contenox("run", "mock", "go", "--verify", "true")
    assert (done.stdout, done.stderr) == ("Done.\n", "")
    assert "42" in contenox("run", "mock", "go", "--verify", "expr 6 \\* 7; false", expect=7).stderr
    declare(IS_DENIED, profile={})
    assert contenox("run", "mock", "go", "--allow", "read").stderr.startswith("denied: [edit]")


@pytest.mark.parametrize("command", ["", "run", "chat", "job", "job list", "agent set"])
def test_h_is_help(command, contenox):
    shown = contenox(*command.split(), "-h").stdout
    assert shown == contenox(*command.split(), "--help").stdout
    assert ("\nIsolation:\n" in shown) == (command in ("run", "chat", "agent set"))
