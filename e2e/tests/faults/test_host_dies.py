"""Nothing outlives the host, however it dies, and Ctrl-Z suspends all that it started."""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from contenox_e2e.processes import wait_until
from contenox_e2e.scripts import call, does
from contenox_e2e.terminal import ENTER

pytestmark = pytest.mark.slow

ESCAPE = "(env -i setsid sleep 300 >/dev/null 2>&1 & echo $! >> pids)"
LINGER = f"{ESCAPE}; echo $$ >> pids; touch ready; exec sleep 300"
HANG = {"hang": True}
IN_A_TERMINAL = call("terminal/create", {"command": "sh", "args": ["-c", LINGER]})
CTRL_Z = "\x1a"
needs_linux = pytest.mark.skipif(not psutil.LINUX, reason="only there is such a process found")


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture
def lingering(shell):
    """Waits for LINGER, and gives its processes. One has lost the marker that `processes` needs."""
    found = []

    def wait():
        wait_until((shell.workspace / "ready").exists)
        found.extend(map(psutil.Process, map(int, (shell.workspace / "pids").read_text().split())))
        return found

    yield wait
    for process in filter(is_alive, found):
        process.kill()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def all_end(found):
    wait_until(lambda: not any(map(is_alive, found)))


@needs_linux
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGQUIT, signal.SIGTERM], ids=str)
@pytest.mark.parametrize(
    ("turn", "options"),
    [
        ([does(LINGER)], []),
        ([IN_A_TERMINAL, HANG], ["--allow", "all"]),
        ([{"say": "A"}], ["--verify", LINGER]),
    ],
    ids=["agent", "terminal", "verify"],
)
def test_a_job_leaves_nothing(number, turn, options, declare, shell, repo, lingering, temporary):
    declare(turn)

    with shell.popen(
        ["contenox", "run", "mock", "go", "--no-stdin", "--no-history", *options]
    ) as host:
        found = lingering()
        assert list(temporary.iterdir())
        host.send_signal(number)

    all_end(found)
    wait_until(lambda: not list(temporary.iterdir()))


@needs_linux
def test_what_escapes_a_command_that_ends_well_is_ended_too(declare, contenox, shell):
    declare([does(ESCAPE), {"say": "A"}])

    contenox("run", "mock", "go", "--verify", ESCAPE)

    pids = map(int, (shell.workspace / "pids").read_text().split())
    assert not [pid for pid in pids if psutil.pid_exists(pid) and is_alive(psutil.Process(pid))]


@needs_linux
def test_a_host_inside_a_host_is_tidied_up_after(declare, shell, repo, lingering, temporary):
    declare([does(LINGER)], name="inner")
    declare([does("contenox run inner go --no-stdin --no-history >/dev/null")])

    with shell.popen(["contenox", "run", "mock", "go", "--no-stdin"]) as host:
        found = lingering()
        host.kill()

    all_end(found)
    wait_until(lambda: not list(temporary.iterdir()))


def test_the_graders_folder_goes(shell, temporary):
    with shell.popen(["contenox", "agent", "conform", "--", "sleep", "300"]) as host:
        wait_until(lambda: list(temporary.glob("acp-conform-*")))
        host.kill()

    wait_until(lambda: not list(temporary.iterdir()))


def test_the_editors_draft_goes(declare, shell):
    declare()
    state = Path(os.environ["CONTENOX_HOME"])

    shell.contenox("agent", "edit", "mock", env={"VISUAL": "kill -KILL $PPID; true"}, expect=-9)

    wait_until(lambda: not list(state.glob("edit-*")))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=str)
def test_a_login_command_ends(number, declare, shell, processes):
    command = {"command": "sh", "args": ["-c", "setsid sleep 300 & echo started; wait"]}
    method = {"id": "m", "name": "M", "_meta": {"terminal-auth": command}}
    declare(on={"initialize": [{"reply": {"authMethods": [method]}}]})

    with shell.popen(["contenox", "agent", "login", "mock"]) as host:
        assert host.stdout.readline() == "started\n"
        host.send_signal(number)

    processes.assert_none_left(30)


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_a_chains_mcp_server_ends(ending, shell, processes):
    program = (
        "from libacp import schema as s\n"
        "from contenoxcli.chains.acp.mcp_servers import open_server\n"
        "from contenoxcli.commands.acp import _until_a_signal\n"
        "args = ['-c', 'setsid sleep 300 & touch ready; exec sleep 300']\n"
        "server = s.McpServerStdio(name='m', command='sh', args=args, env=[])\n"
        "async def main():\n"
        "    async with open_server(server, '.'): pass\n"
        "_until_a_signal(main)"
    )

    with shell.popen([sys.executable, "-c", program]) as host:
        wait_until((shell.workspace / "ready").exists)
        getattr(host, ending)()

    processes.assert_none_left(30)


@needs_linux
@pytest.mark.parametrize("command", ["run", "chat"])
def test_ctrl_z_stops_the_agent_and_its_terminals(command, declare, terminal, lingering, processes):
    declare([IN_A_TERMINAL, HANG])
    screen = terminal("exec bash --norc -i", PS1="$ ")
    screen.press(f"contenox {command} mock go --allow all", ENTER)
    found = lingering()
    found += [each for each in processes.working() if each.name() == "mockpeer"]
    assert len(found) == 3

    def stopped():
        return {each.status() == psutil.STATUS_STOPPED for each in found}

    for times in (1, 2):
        screen.press(CTRL_Z)
        screen.read_until(lambda n=times: screen.raw.count("Stopped") == n, "the shell")
        wait_until(lambda: stopped() == {True})
        drawn = len(screen.raw)
        screen.press("fg", ENTER)
        wait_until(lambda: stopped() == {False})
        screen.read_until(lambda at=drawn: "Waiting for" in screen.raw[at:], "the status line")

    # One that is killed while it is suspended leaves nothing either.
    screen.press(CTRL_Z)
    screen.read_until(lambda: screen.raw.count("Stopped") == 3, "the shell")
    screen.press("kill -KILL %1", ENTER)
    all_end(found)


def test_a_question_is_asked_on_the_terminal_by_its_own_name(terminal):
    """macOS cannot wait for /dev/tty."""
    program = "from contenoxcli.terminal.person import TerminalPerson as P; print(P.device())"
    screen = terminal(f"tty; : | {sys.executable} -c {json.dumps(program)}")

    assert screen.exit_code() == 0
    assert screen.lines[0] == screen.lines[1] != "/dev/tty"
