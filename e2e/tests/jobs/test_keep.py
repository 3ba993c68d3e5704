"""`--keep`: the next prompt finds its agent running, or else gives the same result without."""

import json
import os
import signal
import stat
import sys
from pathlib import Path

import psutil
import pytest

from agenthost import run_sync
from agentregistry import state_folder
from contenox_e2e.box import as_the_agent
from contenox_e2e.peers import ROOT
from contenox_e2e.processes import argv_of
from contenox_e2e.scripts import able, ask, call, does, tool
from contenoxcli.keeper_sockets import keepers_folder

pytestmark = pytest.mark.slow

ECHO = {"say": "${prompt}"}
LOADS = able(loadSession=True) | {"session/load": []}
KEEP = ["--session", "s", "--keep", "600"]


@pytest.fixture
def say(shell, contenox, tmp_path):
    """Sends a prompt. Gives the reply, and how often the agent has been started."""

    def say(text, *options, keep=KEEP, **how):
        done = shell.contenox("run", "mock", text, *keep, *options, **how)
        return done.stdout.strip(), (tmp_path / "starts").read_text().count("\n")

    yield say
    contenox("session", "stop", "s", expect=None)


@pytest.fixture
def find(processes):
    def find(program):
        return next(
            each
            for each in processes.working()
            if any(program in Path(script).name for script in argv_of(each)[1:2])
        )

    return find


def state(contenox):
    return json.loads(contenox("session", "list", "--json").stdout)[0]["state"]


def test_a_follow_up_finds_the_agent_running(declare, say, contenox, processes, repo):
    declare([does("echo ${prompt} | head -1 >> a"), tool("read"), ECHO], LOADS)
    assert say("one") == ("one", 1)
    assert state(contenox) == "kept"
    [socket] = Path(keepers_folder()).iterdir()
    assert (socket.parent.parent, stat.S_IMODE(socket.stat().st_mode)) == (state_folder(), 0o600)
    printed, starts = say("two", "--json", cwd=repo / "app", env={"SHLVL": "9", "TERM": "other"})
    result = json.loads(printed)
    assert (result["text"], len(result["tool_calls"]), starts) == ("two", 1, 1)
    assert "\n+two\n" in contenox("job", "diff", "last").stdout
    assert say("three", "--verify", "false", expect=7) == ("three", 1)
    assert "Stopped" in contenox("session", "stop", "s").stdout
    processes.assert_none_left(grace=20)
    turns = json.loads(contenox("session", "show", "s", "--json").stdout)["turns"]
    assert (state(contenox), [turn["reply"] for turn in turns]) == (None, ["one", "two", "three"])


def test_stdin_is_the_commands_own_and_the_last_prompt_ends_the_agent(declare, say, processes):
    declare([ECHO], LOADS)
    say("one")
    assert say("two", input="piped", keep=KEEP[:2]) == ("two\n\npiped", 1)
    processes.assert_none_left(grace=20)


def test_the_agent_goes_when_its_time_is_up(declare, say, processes):
    declare([ECHO], LOADS)
    say("one", "--keep", "0.1")
    processes.assert_none_left(grace=60)
    assert list(Path(keepers_folder()).iterdir()) == []


@pytest.mark.parametrize(
    "change",
    ["policy", "variable", "declaration", "used from Python", "keeper killed", "agent killed",
     "keeper stuck", "agent stuck", "umask", "folder", "closed stdin"],
)  # fmt: skip
def test_in_any_doubt_the_agent_is_started_anew(change, declare, say, find, shell, contenox):
    declare([ECHO], LOADS)
    say("one")
    options, how, keeper = [], {}, find("contenox")
    match change.split():
        case ["policy"]:
            options = ["--allow", "edit"]
        case ["variable"]:
            how = {"env": {"MATTERMOST_TOKEN": "another"}}
        case ["closed", "stdin"]:
            how = {"preexec_fn": lambda: os.close(0)}
        case ["folder"]:
            shell.workspace.rename(shell.workspace.with_name("old"))
            shell.workspace.mkdir()
        case ["umask"]:
            how = {"umask": 0o027}
        case ["declaration"]:
            declare([ECHO], LOADS, command=["mockpeer", "again"])
        case ["used", *_]:
            assert run_sync("mock", "between", session="s").ok
        case [who, what]:
            victim = keeper if who == "keeper" else find("mockpeer")
            victim.send_signal(signal.SIGKILL if what == "killed" else signal.SIGSTOP)
    assert say("two", *options, **how) == ("two", 2 + change.startswith("used"))
    if change == "keeper stuck":
        keeper.resume()
        psutil.wait_procs([keeper], timeout=10)
    turns = json.loads(contenox("session", "show", "s", "--json").stdout)["turns"]
    assert [turn["prompt"] for turn in turns if turn["prompt"] != "between"] == ["one", "two"]


def test_between_prompts_nothing_is_granted(declare, say, shell, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    write = call("fs/write_text_file", {"path": "${cwd}/a", "content": ""}, expect_error={})
    late = [does(f"cat {gate}"), tool("edit"), ask("reject_once"), write, does(f"echo > {gate}")]
    declare([[ECHO, {"stop": "end_turn"}, *late], [tool("edit"), ask("allow_once"), ECHO]], LOADS)
    say("one", "--allow", "all")
    gate.write_text("")
    gate.read_text()
    assert say("two", "--allow", "all") == ("two", 1)
    assert not (shell.workspace / "a").exists()


def test_a_question_and_ctrl_c_are_those_of_the_prompts_terminal(declare, say, terminal, tmp_path):
    asks = [tool("edit"), ask("allow_once"), {"say": "Allowed."}]
    declare([[ECHO], asks, [{"say": "Working"}, {"wait_for": "cancel"}], [ECHO]], LOADS)
    line = "exec contenox run mock go --session s --keep 600"
    assert terminal(line).exit_code() == 0
    screen = terminal(line)
    screen.answer("[y/N/1-4]", "y")
    screen.see("Allowed.")
    assert screen.exit_code() == 0
    screen = terminal(line)
    screen.see("Working")
    screen.press("\x03")
    assert screen.exit_code() == 130
    assert terminal(line).exit_code() == 0
    assert (tmp_path / "starts").read_text() == "\n"


@pytest.mark.parametrize("victim", ["keeper", "agent", "client"])
def test_a_death_after_the_prompt_is_never_a_second_try(
    victim, declare, say, find, shell, processes, tmp_path
):
    declare([[ECHO], [{"say": "Half"}, {"hang": True}]], LOADS)
    say("one")
    kept = {"keeper": find("contenox"), "agent": find("mockpeer")}
    with shell.popen(["contenox", "run", "mock", "two", "--no-stdin", *KEEP]) as client:
        assert client.stdout.read(4) == "Half"
        assert "in use by the job" in shell.contenox("run", "mock", "x", *KEEP, expect=2).stderr
        kept.get(victim, client).kill()
        client.communicate()
    assert client.returncode == (-signal.SIGKILL if victim == "client" else 3)
    processes.assert_none_left(grace=20)
    assert (tmp_path / "starts").read_text() == "\n"


def test_a_detached_job_of_a_kept_conversation_runs_once(declare, say, contenox):
    declare([ECHO], LOADS)
    say("one")
    job_id, _ = say("two", "--detach")
    assert contenox("job", "watch", job_id).stdout == "two\n"
    assert len(json.loads(contenox("job", "list", "--json").stdout)) == 2


def test_a_short_soak_accounts_for_every_prompt(shell):
    soaked = shell.run([sys.executable, ROOT / "e2e/soak_keep.py", "--prompts", "40"])
    assert "nothing is left" in soaked.stdout


def test_keep_needs_a_conversation(declare, shell):
    declare([ECHO])
    assert "--session" in shell.contenox("run", "mock", "go", "--keep", "60", expect=2).stderr


@pytest.mark.parametrize("box", ["new bwrap, root"], indirect=True)
def test_an_isolated_agent_is_kept_too_and_sees_no_socket(box):
    look = "echo x >> /tmp/turns; cat /tmp/turns; ls $CONTENOX_HOME/keepers"
    box.declare(as_the_agent(look))
    options = [*KEEP, "--isolate", "--pass-env", "CONTENOX_HOME"]
    replies = [box.contenox("run", "mock", "go", *options).stdout.split() for _ in range(2)]
    box.contenox("session", "remove", "s")
    assert replies == [["x"], ["x", "x"]]
