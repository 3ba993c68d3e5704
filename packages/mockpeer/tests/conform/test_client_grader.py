"""Each check of a client catches a client that breaks just its rule."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from libacp.acpexec import spawn
from libacp.report.toolkit import FRAME_AUDITS, RPC_PROBES
from mockpeer.conform.grader import AUDITS, PROBES, grade_client

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

CLIENT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("raw_client.py"))]

# Each fault of raw_client.py is named after the check that must catch it.
FAILS = """
    init.first session.cwd session.known
    capabilities.methods capabilities.content capabilities.mcp capabilities.folders
    capabilities.served settings.category files.create terminal.boundary
    elicitation.consent elicitation.complete cancel.request cancel.permission auth.state
""".split()  # noqa: SIM905
WARNS = """
    init.capabilities init.info auth.method session.mcp-command
    settings.mode settings.option settings.type turn.one-at-a-time updates.kinds
    permission.answered permission.option permission.bare errors.invalid-params
    files.read files.read-line files.read-limit files.read-window files.read-missing
    files.replace files.exact files.folders
    terminal.create terminal.running terminal.arguments terminal.env terminal.exit
    terminal.limit terminal.kill terminal.release terminal.released
    elicitation.form elicitation.content elicitation.mode
""".split()  # noqa: SIM905
FAULTS = dict.fromkeys(FAILS, "fail") | dict.fromkeys(WARNS, "warn")
# These show only by a wait that runs out.
SLOW = ("terminal.create", "terminal.kill", "terminal.release")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "wörk space"
    folder.mkdir()
    yield folder
    assert list(folder.iterdir()) == []


@pytest.fixture
def grade(workspace, tmp_path):
    async def statuses(fault, patience=60):
        path = tmp_path / "report.json"
        async with spawn([*CLIENT, fault], cwd=workspace) as stream:
            await grade_client(stream, path, patience=patience)
        return read_statuses(path)

    return statuses


def read_statuses(path):
    return {check["id"]: check["status"] for check in json.loads(path.read_text())["checks"]}


def having(statuses, *wanted):
    return {check: status for check, status in statuses.items() if status in wanted}


def test_no_check_lacks_a_fault():
    # libacp's own tests break the rules that both roles share.
    shared = [check.id for check in (*FRAME_AUDITS, *RPC_PROBES)]
    assert sorted(check.id for check in (*PROBES, *AUDITS)) == sorted([*FAULTS, *shared])


async def test_a_good_client_passes(grade):
    statuses = await grade("none")
    assert having(statuses, "fail", "warn", "skip") == {
        "elicitation.mode": "skip",
        "extensions.trace": "skip",
    }
    statuses = await grade("form-only")
    assert (statuses["elicitation.mode"], statuses["turn.one-at-a-time"]) == ("pass", "skip")


async def test_a_user_who_is_slow_to_allow_a_write_fails_nothing(grade):
    statuses = await grade("asks-a-person", patience=0.5)
    assert having(statuses, "fail") == {}
    assert statuses["files.create"] == "warn"


async def test_what_is_refused_once_the_turn_is_stopped_is_skipped(grade):
    statuses = await grade("stops")
    assert having(statuses, "fail", "warn") == {}
    assert (statuses["terminal.create"], statuses["terminal.running"]) == ("pass", "skip")


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_check_catches_its_fault(fault, grade):
    statuses = await grade(fault, patience=1.5 if fault in SLOW else 60)
    assert having(statuses, "fail", "warn") == {fault: FAULTS[fault]}


async def test_a_title_may_be_set_only_where_that_is_advertised(grade):
    assert having(await grade("sets-a-title"), "fail", "warn") == {"capabilities.methods": "fail"}


@pytest.mark.parametrize("policy", ["rejects", "refuses"])
async def test_what_a_policy_refuses_is_skipped(policy, grade):
    statuses = await grade(policy)
    assert having(statuses, "fail", "warn") == {}
    gated = {
        status for check, status in statuses.items() if check.startswith(("files", "terminal"))
    }
    assert gated == {"skip"}


async def test_a_client_that_leaves_early_is_graded_on_what_it_sent(grade):
    statuses = await grade("leaves")
    assert having(statuses, "fail", "warn") == {}
    assert (statuses["session.cwd"], statuses["files.read"]) == ("pass", "skip")


async def test_a_mute_client_cannot_hang_the_run(grade):
    statuses = await grade("mute", patience=0.1)
    assert {statuses[check.id] for check in PROBES} == {"skip", "warn"}
    assert having(statuses, "warn") == {"errors.invalid-params": "warn"}


def start_mockpeer(report):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = os.environ | {"ACP_MOCK_CONFORM": str(report)}
    return subprocess.Popen([sys.executable, "-m", "mockpeer"], env=env, text=True, **pipes)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_a_signal_leaves_the_report_so_far(ending, workspace, tmp_path):
    requests = {
        "initialize": {"protocolVersion": 1, "clientCapabilities": {"terminal": True}},
        "session/new": {"cwd": str(workspace), "mcpServers": []},
        "session/prompt": {"sessionId": "conform-1", "prompt": []},
    }
    with start_mockpeer(tmp_path / "report.json") as mockpeer:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=mockpeer.stdin, flush=True)

        for method, params in requests.items():
            send(id=method, method=method, params=params)
            mockpeer.stdout.readline()
        asked = json.loads(mockpeer.stdout.readline())
        send(id=asked["id"], result={"outcome": {"outcome": "selected", "optionId": "go-ahead"}})
        assert "execute" in mockpeer.stdout.readline()
        [scratch] = workspace.iterdir()
        mockpeer.send_signal(ending)
        mockpeer.wait()
        if ending == signal.SIGKILL:
            scratch.rmdir()
        assert mockpeer.stderr.read() == ""
    statuses = read_statuses(tmp_path / "report.json")
    assert (statuses["permission.answered"], statuses["terminal.create"]) == ("pass", "skip")


def test_a_report_that_cannot_be_written_is_a_bad_setting(tmp_path):
    mockpeer = start_mockpeer(tmp_path / "missing" / "report.json")
    output, errors = mockpeer.communicate()
    assert (mockpeer.returncode, output, errors.count("\n")) == (78, "", 1)
    assert "missing/report.json" in errors


REFUSAL = {"result": {"outcome": {"outcome": "selected", "optionId": "leave-out"}}}
CRASH = {"error": {"code": -32603, "message": "Internal error"}}


@pytest.mark.parametrize(
    ("permission", "strict", "code", "ungraded"),
    [
        (REFUSAL, 0, 0, None),
        (REFUSAL, 1, 1, None),
        (CRASH, 0, 3, "session/request_permission got an error"),
        (None, 0, 3, "no prompt arrived"),
    ],
)
def test_the_exit_code_is_the_grade(permission, strict, code, ungraded, mockpeer, tmp_path):
    # This client gives no name, which is a warning.
    client = mockpeer(conform=tmp_path / "report.json", strict=strict).open(str(tmp_path))
    if permission:
        client.answers["session/request_permission"] = permission
        client.prompt()
        assert ("could not be graded" in client.text) == bool(ungraded)
    assert client.leave() == code
    assert json.loads((tmp_path / "report.json").read_text()).get("ungraded") == ungraded
