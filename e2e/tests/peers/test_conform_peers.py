"""The grades of outside peers, which the conformance page must state as they are measured."""

import json
import re
import shlex
import time

import pytest

from contenox_e2e import peers
from contenox_e2e.model_server import Rule

GRADING_SECONDS = 600
# Whether a real agent trips these, or gives them anything to judge, is a race inside the agent.
RACES = {"cancel.late", "connection.exit", "load.order", "updates.early", "updates.late"}


def assert_documented(name, report, races=frozenset()):
    """The page has a row `| name and version | pass | skip | failed ids | warned ids |`."""
    page = (peers.ROOT / "docs/reference/conformance.md").read_text()
    [row] = [line for line in page.splitlines() if line.startswith(f"| {name} ")]
    *_, passed, skipped, failed, warned = row.strip("|").split("|")
    stated = dict.fromkeys(re.findall("`(.+?)`", failed), "fail")
    stated |= dict.fromkeys(re.findall("`(.+?)`", warned), "warn")
    assert int(passed) + int(skipped) + len(stated) == len(report["checks"])
    steady = [check for check in report["checks"] if check["id"] not in races]
    broken = [check for check in steady if check["status"] in ("fail", "warn")]
    expected = {check: stated[check] for check in stated.keys() - races}
    assert {check["id"]: check["status"] for check in broken} == expected, broken
    steady_passes = sum(check["status"] == "pass" for check in steady)
    assert steady_passes <= int(passed) <= steady_passes + len(races)


@pytest.mark.timeout(GRADING_SECONDS)
def test_the_grade_of_a_real_agent(world, tmp_path):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    world.env["TMPDIR"] = str(temporary)
    command = ["contenox", "agent", "conform", "--json", "--timeout", "180", "--", *world.command]
    with world.popen(command) as grader:
        # The model must name files by the scratch folder's path, which only now comes to be.
        while not (found := list(temporary.glob("acp-conform-*"))):
            assert grader.poll() is None, grader.stderr.read()
            time.sleep(0.01)
        agent = world.agent
        world.model.rules += [
            Rule("Count from 1", "1\n2\n3\n", stall=True),
            Rule("denied.txt", calls=[agent.write(found[0] / "denied.txt", "hello\n")]),
            Rule("cancelled.txt", calls=[agent.write(found[0] / "cancelled.txt", "hello\n")]),
            Rule("ran.txt", calls=[agent.execute("echo conform > ran.txt")]),
            Rule("", "pong"),
        ]
        output, errors = grader.communicate()
    assert output, errors
    (tmp_path / "grade.json").write_text(output)
    report = json.loads(output)
    assert_documented(agent.name, report, RACES)


def test_the_grade_of_testy(use_peer, contenox):
    options = "--json", "--busy-prompt", "wait_for_cancel"
    result = contenox("agent", "conform", *options, "--", *use_peer(peers.TESTY), expect=1)

    assert_documented("testy", json.loads(result.stdout))


@pytest.mark.conformance
@pytest.mark.parametrize(
    ("name", "client"),
    [
        ("acpx", peers.ACPX),
        ("Python SDK", peers.PYTHON_CLIENT),
        ("TypeScript SDK", peers.TYPESCRIPT_CLIENT),
        ("Rust SDK", peers.RUST_CLIENT),
    ],
    ids=["acpx", "python", "typescript", "rust"],
)
def test_the_grade_of_an_outside_client(name, client, use_peer, shell, tmp_path):
    command, agent = use_peer(client), use_peer(peers.MOCKPEER)
    if client is peers.ACPX:
        command += [
            "--approve-all",
            "--format",
            "quiet",
            "--agent",
            shlex.join(agent),
            "exec",
            "go",
        ]
    else:
        command += ["go", "--", *agent]
    path = tmp_path / "grade.json"
    reply = shell.run(command, env={"HOME": str(tmp_path), "ACP_MOCK_CONFORM": str(path)}).stdout
    report = json.loads(path.read_text())
    assert f"{report['counts']['fail']} fail, {report['counts']['warn']} warn" in reply
    assert list(shell.workspace.iterdir()) == []
    assert_documented(name, report)
