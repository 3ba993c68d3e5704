"""Our own agent and our own host, each under the grader of its role."""

import json
import re
import signal
import sys
from xml.etree import ElementTree

import pytest

from contenox_e2e import peers
from contenox_e2e.model_server import ModelServer, Rule, ToolCall

pytestmark = pytest.mark.slow


def having(report, *statuses):
    return {check["id"]: check for check in report["checks"] if check["status"] in statuses}


@pytest.mark.conformance
def test_our_agent_with_no_model_has_no_failure_or_warning(contenox, use_peer, tmp_path):
    contenox("agent", "add", "self", "--", *use_peer(peers.LOOPBACK))
    junit = tmp_path / "acp.xml"
    report = json.loads(contenox("agent", "conform", "self", "--json", "--junit", junit).stdout)
    assert having(report, "fail", "warn") == {}
    assert len(having(report, "pass")) >= 40
    cases = ElementTree.parse(junit).iter("testcase")
    assert [case.get("name") for case in cases] == [check["id"] for check in report["checks"]]


@pytest.mark.conformance
def test_our_agent_with_a_model_and_tools_has_none_either(contenox, shell, use_peer):
    def writes(name):
        return Rule(name, calls=[ToolCall("write_file", {"path": name, "content": "hello\n"})])

    rules = [
        Rule("Count from 1", "1\n2\n3\n", stall=True),
        writes("denied.txt"),
        writes("cancelled.txt"),
        Rule("ran.txt", calls=[ToolCall("run_command", {"command": "echo conform > ran.txt"})]),
        Rule("", "pong"),
    ]
    with ModelServer(rules) as model:
        env = {
            "CONTENOX_MODEL": "openai-chat:scripted",
            "OPENAI_BASE_URL": f"{model.url}/v1",
            "OPENAI_API_KEY": "none",
        }
        result = contenox("agent", "conform", "--json", "--", *use_peer(peers.LOOPBACK), env=env)
    report = json.loads(result.stdout)
    assert having(report, "fail", "warn") == {}
    provoked = {"cancel.turn", "cancel.permission", "permission.denied", "session.mcp"}
    assert provoked <= set(having(report, "pass"))
    assert list(shell.workspace.iterdir()) == []


@pytest.mark.conformance
def test_our_agent_behind_our_gateway_has_none_either(contenox, shell, use_peer):
    token = "a-token-that-is-long-enough-for-a-test"
    contenox("agent", "add", "self", "--", *use_peer(peers.LOOPBACK))
    serve = ["contenox", "agent", "serve", "self", "--listen", "0"]
    with shell.popen(serve, env={"CONTENOX_TOKEN": token}) as server:
        try:
            url = next(
                found[0] for line in server.stderr if (found := re.search(r"ws://\S+/acp", line))
            )
            contenox("agent", "add", "far", "--url", url, "--env", f"CONTENOX_TOKEN={token}")
            report = json.loads(contenox("agent", "conform", "far", "--json", expect=None).stdout)
        finally:
            server.terminate()
    assert having(report, "fail", "warn") == {}
    assert {"turn.text", "load.replay"} <= set(having(report, "pass"))
    assert list(shell.workspace.iterdir()) == []


@pytest.fixture
def report_path(contenox, use_peer, tmp_path):
    path = tmp_path / "report.json"
    setting = f"ACP_MOCK_CONFORM={path}"
    contenox("agent", "add", "grader", "--env", setting, "--", *use_peer(peers.MOCKPEER))
    return path


@pytest.mark.client_e2e
@pytest.mark.parametrize(("options", "gated"), [(["--allow", "all"], "pass"), ([], "skip")])
def test_our_host_has_no_failure_or_warning(options, gated, report_path, contenox, shell):
    reply = contenox("run", "grader", "go", *options).stdout
    report = json.loads(report_path.read_text())
    assert having(report, "fail", "warn") == {}
    assert len(having(report, "pass")) >= 35
    assert {"files.create", "terminal.kill", "cancel.request"} <= set(having(report, gated))
    assert "files.read" in having(report, "pass")
    assert "0 fail, 0 warn" in reply
    assert list(shell.workspace.iterdir()) == []


@pytest.mark.client_e2e
def test_our_host_passes_servers_and_settings_as_the_rules_say(report_path, contenox):
    contenox("mcp", "add", "tools", "--", "cat")
    setting = f"ACP_MOCK_CONFORM={report_path}"
    contenox("agent", "add", "equipped", "--env", setting, "--mcp", "tools", "--", "mockpeer")
    contenox("run", "equipped", "go", "--mode", "brisk", "--set", "pace=brisk")
    report = json.loads(report_path.read_text())
    assert having(report, "fail", "warn") == {}
    provoked = {"capabilities.mcp", "session.mcp-command", "settings.mode", "settings.option"}
    assert provoked <= set(having(report, "pass"))


def test_a_failure_exits_1_and_shows_the_frame(contenox):
    env = {"ACP_MOCK_MALFORMED_OUTPUT": "1"}
    result = contenox("agent", "conform", "--", "mockpeer", env=env, expect=1)
    page = (peers.ROOT / "docs/reference/conformance.md").read_text()
    example = page.split("```text\n")[1].split("```")[0]
    assert example in result.stdout
    assert result.stderr == "error: the agent failed frames.json\n"


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"on": {"initialize": [{"reply": {"protocolVersion": 2}}]}}, "chose version 2"),
        ({"turn": [{"raw": "${65536*x}", "repeat": "forever"}]}, "past the message limit"),
        (
            {"turn": [{"error": {"code": -32603, "message": "Boom"}}]},
            "session/prompt got the error",
        ),
        (
            {"on": {"session/new": [{"error": {"code": -32603, "message": "No"}}]}},
            "session/new got",
        ),
    ],
)
def test_an_agent_that_cannot_be_graded_does_not_exit_0(sections, cause, contenox, tmp_path):
    script = tmp_path / "script.json"
    script.write_text(json.dumps({"version": 1} | sections))
    env = {"ACP_MOCK_SCRIPT": str(script)}
    assert cause in contenox("agent", "conform", "--", "mockpeer", env=env, expect=3).stderr


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ([], 2, "either the NAME"),
        (["mockpeer", "--", "mockpeer"], 2, "either the NAME"),
        (["mockpeer"], 2, "mockpeer"),
        (["--busy-prompt", " ", "--", "mockpeer"], 2, "--busy-prompt is empty"),
        (["--timeout", "0", "--", "mockpeer"], 2, "--timeout"),
        (["--junit", "no/such/folder.xml", "--", "mockpeer"], 2, "no/such/folder.xml"),
        (["--", "no-such-agent"], 3, "could not start"),
    ],
)
def test_bad_usage_is_named(words, code, message, contenox):
    result = contenox("agent", "conform", *words, expect=code)
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_strict_fails_on_a_warning_and_the_busy_prompt_is_sent(contenox, wire, tmp_path):
    script = tmp_path / "script.json"
    nameless = {"initialize": [{"reply": {"agentInfo": None}}]}
    script.write_text(json.dumps({"version": 1, "on": nameless}))
    options = "--strict", "--busy-prompt", "keep going", "--", *wire.spy_on(["mockpeer"])
    result = contenox("agent", "conform", *options, env={"ACP_MOCK_SCRIPT": str(script)}, expect=1)
    assert "init.info" in result.stderr
    assert " 0 fail" in result.stdout
    assert any(b'"text":"keep going"' in line for _, line in wire.lines())


def test_ctrl_c_leaves_no_process_and_no_folder(shell, processes, tmp_path):
    started, scratch = tmp_path / "started", tmp_path / "tmp"
    scratch.mkdir()
    shell.run(["mkfifo", started])
    agent = [
        sys.executable,
        "-c",
        f"import time; open({str(started)!r}, 'w').close(); time.sleep(99)",
    ]
    command = ["contenox", "agent", "conform", "--", *agent]
    with shell.popen(command, env={"TMPDIR": str(scratch)}) as grader:
        started.read_text()
        grader.send_signal(signal.SIGINT)
        assert grader.wait() == 130
    processes.assert_none_left()
    assert list(scratch.iterdir()) == []
