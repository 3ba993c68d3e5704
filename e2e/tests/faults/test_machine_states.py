"""Whatever state the machine is in, a command works or says what is wrong, with no traceback."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

COMMANDS = [
    "run mock go --json",
    "run mock go --copy --verify true --session s",
    "agent check mock --json",
    "chat mock go",
    "agent login mock",
    "agent conform --timeout 5 -- true",
    "agent serve mock",
    "acp",
    "chain check chain.json",
    "job list",
    "job show last",
    "policy check policy.toml",
    "agent list --json",
    "agent add other -- ./agent",
    "agent import",
    "agent edit mock",
    "session list",
    "mcp add docs -- ./server",
    "--help",
]
AS_A_USER = "unshare --user --map-user=54321"
# A read-only /tmp would hide the test's own files, so Python is left no other place to try.
NO_TEMPORARY_FOLDER = shlex.quote(
    "import tempfile; tempfile._candidate_tempdir_list = lambda: ['/nowhere']; "
    "from contenoxcli.main import main; main()"
)
# Each is a line of `sh` that ends where the command's arguments begin, and what `run` then says.
STATES = {
    "deleted folder": ('mkdir gone; cd gone; rmdir "$PWD"; contenox', "current folder"),
    "full stdout": ("exec >/dev/full; contenox", "cannot write to stdout: No space left"),
    "full stderr": ("exec 2>/dev/full; contenox", None),
    "closed streams": ("exec <&- >&- 2>&-; contenox", None),
    "locked folder": (
        f"mkdir -p locked/in; cd locked/in; chmod 0 . ..; {AS_A_USER} contenox",
        "locked/in",
    ),
    "no home": (f"{AS_A_USER} env -u HOME -u XDG_DATA_HOME -u CONTENOX_HOME contenox", "HOME"),
    "no home but for state": (f"{AS_A_USER} env -u HOME contenox", None),
    "no descriptors": ("ulimit -n 5; contenox", "ulimit -n"),
    "few descriptors": ("ulimit -n 9; contenox", "ulimit -n"),
    "no temporary folder": (f"{sys.executable} -c {NO_TEMPORARY_FOLDER}", None),
}


@pytest.fixture
def run_in(shell, repo, declare):
    declare(start=False)
    (repo / "chain.json").write_text('{"id": "c", "tasks": [{"id": "a", "handler": "noop"}]}')
    (repo / "policy.toml").write_text("version = 2\n")

    def run(line):
        if AS_A_USER in line and not can_become_a_user():
            pytest.skip("needs user namespaces")
        return shell.run(["sh", "-c", line], expect=None, env={"VISUAL": "true"})

    yield run
    subprocess.run(["chmod", "-R", "u+rwx", repo], check=True)


def can_become_a_user():
    return shutil.which("unshare") and not subprocess.call([*AS_A_USER.split(), "true"])


def pairs():
    """CI runs a plain job in every state, and each other command in every third."""
    for row, state in enumerate(STATES):
        for column, command in enumerate(COMMANDS):
            in_ci = column == 0 or (row + column) % 3 == 0
            yield pytest.param(state, command, marks=() if in_ci else pytest.mark.exhaustive)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and unshare")
@pytest.mark.parametrize(("state", "command"), list(pairs()))
def test_no_state_gives_a_traceback(state, command, run_in):
    line, named = STATES[state]

    done = run_in(f"{line} {command}")

    assert "Traceback" not in done.stderr and "Exception ignored" not in done.stderr, done.stderr
    assert done.returncode in (0, 1, 2, 3)
    if command == COMMANDS[0]:
        assert bool(done.returncode) == bool(named) and (named or "") in done.stderr, done.stderr
    if (
        " mock" in command
        and "--json" in command
        and state not in ("full stdout", "closed streams")
    ):
        assert bool(json.loads(done.stdout)["error"]) == bool(done.returncode)


@pytest.mark.parametrize("limit", range(6, 24))
def test_descriptors_may_run_out_at_any_point(limit, run_in):
    done = run_in(f"ulimit -n {limit}; contenox run mock go --json --verify true")

    assert "Traceback" not in done.stderr, done.stderr
    assert json.loads(done.stdout)["error"] is None or "Too many open files" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("command", ["acp", "agent serve mock"])
def test_a_served_agent_names_a_full_stdout(command, run_in):
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}

    done = run_in(f"echo '{json.dumps(request)}' | contenox {command} >/dev/full")

    assert done.returncode == 2 and "cannot write to stdout: No space left" in done.stderr
