import subprocess
import sys
from dataclasses import fields

import pytest

from libacp import decode
from libacp.schema import methods
from mockpeer.variables import Settings

PERMISSION = "session/request_permission"


@pytest.mark.parametrize(
    "answer",
    [
        {"result": {"outcome": {"outcome": "selected", "optionId": "allow"}}},
        {"result": {"outcome": {"outcome": "cancelled"}}},
        {"result": "nonsense"},
        {"error": {"code": -32603, "message": "no"}},
    ],
)
def test_the_turn_ends_the_same_whatever_the_answer(mockpeer, answer):
    client = mockpeer(elicit=0, script="", exit_code="").open()
    client.answers[PERMISSION] = answer
    assert client.prompt()["result"] == {"stopReason": "end_turn"}
    updates = [params["update"] for params in client.params("session/update")]
    assert [update["sessionUpdate"] for update in updates] == [
        "agent_message_chunk",
        "agent_thought_chunk",
        "tool_call",
        "tool_call_update",
        "plan",
    ]
    assert updates[2]["kind"] == "read"
    assert [m["method"] for m in client.seen if "method" in m and "id" in m] == [PERMISSION]
    assert (client.leave(), client.stderr) == (0, "")


@pytest.mark.parametrize("script", ["", "null-results", "history-on-load"])
def test_initialize_is_valid(mockpeer, script):
    result = mockpeer(script=script).call("initialize", protocolVersion=7)["result"]
    handshake = decode(methods.INITIALIZE.result, result, strict=True)
    assert (handshake.protocol_version, handshake.agent_info.name) == (1, "mockpeer")


def test_elicit_adds_one_valid_elicitation(mockpeer):
    client = mockpeer(elicit=1).open()
    assert client.prompt()["result"] == {"stopReason": "end_turn"}
    assert len(client.params("elicitation/create")) == 1
    for message in client.seen:
        if "method" in message:
            decode(methods.BY_NAME[message["method"]].params, message["params"], strict=True)


@pytest.mark.parametrize("with_script", [False, True])
def test_a_cancel_ends_only_its_own_turn(mockpeer, scripted, with_script):
    client = (scripted() if with_script else mockpeer()).open()
    client.answers[PERMISSION] = None
    client.begin_prompt()
    client.read_until(PERMISSION)
    client.cancel()
    assert client.read_until()["result"] == {"stopReason": "cancelled"}
    del client.answers[PERMISSION]
    assert client.prompt()["result"] == {"stopReason": "end_turn"}
    assert len({params["toolCall"]["toolCallId"] for params in client.params(PERMISSION)}) == 2


def test_bad_requests_get_errors(mockpeer):
    client = mockpeer()
    assert client.call("session/new", cwd="/", mcpServers=[])["error"]["code"] == -32600
    client.open()
    assert client.call("session/new", cwd="here", mcpServers=[])["error"]["code"] == -32602
    assert client.call("session/prompt", sessionId="other", prompt=[])["error"]["code"] == -32002
    assert client.call("_unknown")["error"]["code"] == -32601


@pytest.mark.parametrize("code", [0, 3, 255])
def test_exit_code(mockpeer, code):
    client = mockpeer(exit_code=code, malformed_output=1)
    assert (client.process.wait(), client.line()) == (code, b"")


def test_malformed_output(mockpeer):
    client = mockpeer(malformed_output=1)
    assert client.line() == b"mockpeer: this line is not JSON\n"
    assert client.open().prompt()["result"] == {"stopReason": "end_turn"}


@pytest.mark.parametrize("script", ["", "crlf"])
def test_die_after_init(mockpeer, script):
    client = mockpeer(die_after_init=1, script=script)
    assert client.call("initialize", protocolVersion=1)["result"]["protocolVersion"] == 1
    assert client.process.wait() == 91


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"elicit": "true"}, "ACP_MOCK_ELICIT"),
        ({"die_after_init": "1\n"}, "ACP_MOCK_DIE_AFTER_INIT"),
        ({"exit_code": 256}, "0 to 255"),
        ({"exit_code": -1}, "0 to 255"),
        ({"exit_code": "٣"}, "0 to 255"),
        ({"elict": "", "exit_code": 0}, "ACP_MOCK_ELICT"),
        ({"script": "flood", "replay": "x"}, "do not work together"),
        ({"strict": 1}, "also set ACP_MOCK_CONFORM"),
        ({"script": "flod"}, 'did you mean "flood"'),
        ({"replay": "absent.jsonl"}, "absent.jsonl: cannot read it"),
    ],
)
def test_a_bad_setting_exits_78_with_one_line(mockpeer, settings, named):
    client = mockpeer(malformed_output=1, **settings)
    assert (client.process.wait(), client.line()) == (78, b"")
    assert named in client.stderr
    assert client.stderr.count("\n") == 1


def run_in_a_shell(rest):
    """Its stdin stays open unless `rest` closes it, so a mockpeer that serves would not end."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = ["sh", "-c", f'exec "$0" -m mockpeer {rest}', sys.executable]
    with subprocess.Popen(command, text=True, **pipes) as process:
        return process.stdout.read(), process.stderr.read(), process.wait()


def test_help_names_every_variable():
    output, errors, code = run_in_a_shell("--help")
    assert (errors, code) == ("", 0)
    assert [f.name for f in fields(Settings) if f"ACP_MOCK_{f.name.upper()}=" not in output] == []


@pytest.mark.parametrize(
    ("closing", "named"), [("<&-", "stdin"), (">&-", "stdout"), ("<&- 2>&-", None)]
)
def test_a_closed_stream_is_an_error(closing, named):
    problem = f"mockpeer: {named} is closed; have a client start mockpeer with pipes\n"
    assert run_in_a_shell(closing) == ("", problem if named else "", 78)


def test_a_script_has_usual_results_for_the_login_and_the_title(scripted):
    pushed = {"notify": "auth/status_update", "params": {"state": "unknown"}}
    client = scripted(on={"auth/status": [pushed], "session/set_title": []}).open()
    assert client.call("auth/status")["result"] == {"state": "not_required"}
    assert client.params("auth/status_update") == [{"state": "unknown"}]
    titled = client.call("session/set_title", sessionId=client.session, title="Mine")
    assert titled["result"] == {"title": "Mine"}
