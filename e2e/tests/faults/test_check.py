"""Each fault of the wire, of order and of the process, as a user of `agent check` meets it."""

import json

import pytest

from contenox_e2e.faults import FATAL, SURVIVABLE

pytestmark = pytest.mark.slow

RESULT_KEYS = {"agent", "session_id", "stop_reason", "text", "tool_calls", "permissions"} | {
    *("unasked", "usage", "error")
}


@pytest.fixture
def check(contenox, processes):
    def run(*args, **options):
        result = contenox("agent", "check", "mock", *args, **options)
        processes.assert_none_left()
        assert "Traceback" not in result.stderr
        return result

    return run


@pytest.mark.parametrize("script", SURVIVABLE)
def test_the_turn_survives(script, declare_mock, check):
    right = SURVIVABLE[script]
    declare_mock(script)

    result = check()

    warnings = [line for line in result.stderr.splitlines() if line.startswith("warning:")]
    assert result.stdout == right.text + "\n"
    assert len(warnings) == len(right.warnings)
    assert all(warning in line for warning, line in zip(right.warnings, warnings, strict=True))


@pytest.mark.parametrize("script", FATAL)
def test_the_failure_says_what_happened(script, declare_mock, check):
    right = FATAL[script]
    declare_mock(script)

    result = check("--json", expect=3)

    report = json.loads(result.stdout)
    error = report["error"]
    assert report.keys() >= RESULT_KEYS
    assert (report["text"], report["stop_reason"]) == (right.text, None)
    assert (error["kind"], error["stderr"]) == ("agent_failed", right.stderr)
    assert right.exit_code in (None, error["agent_exit_code"])
    assert error["message"] in result.stderr
    for fact in (right.says, right.phase, right.stderr, "bin/mockpeer", "CONTENOX_LOG=debug"):
        assert fact in error["message"]


def test_the_words_before_a_death_are_printed(declare_mock, check):
    declare_mock("exit-mid-turn")

    assert check(expect=3).stdout == "A\n"


@pytest.mark.parametrize(
    ("script", "code", "kind", "facts"),
    [
        ("internal-error", 1, "agent_error", ["Internal error", "the quota is used up"]),
        ("needs-login", 4, "login_required", ["Log in with a browser", "Use an API key"]),
        ({"turn": [{"say": "A"}, {"stop": "max_tokens"}]}, 5, "stopped", ["max_tokens"]),
        ({"turn": [{"say": "A"}, {"stop": "bored"}]}, 5, "stopped", ["bored"]),
        ({"turn": [{"stop": "end_turn"}]}, 1, "check_failed", ["nothing to show"]),
        ({"turn": [{"say": " \n"}]}, 1, "check_failed", ["nothing to show"]),
        ({"turn": [{"result": None}]}, 3, "agent_failed", ["stopReason"]),
        ({"turn": [{"say": "A"}, {"exit": 0}]}, 3, "agent_failed", ["status 0"]),
        ({"turn": [{"raw": '{"jsonrpc":"2.0","me'}, {"exit": 1}]}, 3, "agent_failed", ["status 1"]),
        ({"on": {"session/new": [{"result": {}}]}}, 3, "agent_failed", ["sessionId"]),
    ],
)
def test_each_ending_has_its_exit_code(script, code, kind, facts, declare_mock, check):
    declare_mock(script)

    error = json.loads(check("--json", expect=code).stdout)["error"]

    assert error["kind"] == kind
    assert all(fact in error["message"] for fact in facts), error


@pytest.mark.parametrize(
    ("config", "fact"),
    [
        ({"command": "no-such-agent"}, "no-such-agent was not found"),
        ({"command": __file__}, "is not executable"),
        ({"command": "mockpeer", "cwd": "/no/such/folder"}, "/no/such/folder does not exist"),
    ],
)
def test_an_agent_that_cannot_start_says_why(config, fact, declare_mock, check):
    declare_mock(**config)

    assert fact in check(expect=3).stderr


@pytest.mark.parametrize(
    ("setting", "code", "fact"),
    [
        ("ACP_MOCK_EXIT_CODE=9", 3, "exited with status 9 during initialize"),
        ("ACP_MOCK_EXIT_CODE=0", 3, "exited with status 0 during initialize"),
        ("ACP_MOCK_DIE_AFTER_INIT=1", 3, "exited with status 91 during session/new"),
        ("ACP_MOCK_MALFORMED_OUTPUT=1", 0, "it is not JSON"),
    ],
)
def test_a_fault_switch(setting, code, fact, contenox, check):
    contenox("agent", "add", "mock", "--env", setting, "--", "mockpeer")

    result = check(expect=code)

    assert fact in result.stderr
    assert result.stdout == ("" if code else "Hello from mockpeer.\n")


def test_everything_is_denied_and_a_form_is_declined(contenox, check, wire):
    contenox("agent", "add", "mock", "--env", "ACP_MOCK_ELICIT=1", "--", *wire.spy_on(["mockpeer"]))

    report = json.loads(check("--json").stdout)

    assert {"action": "decline"} in [frame.get("result") for frame in wire.frames("client")]
    assert [permission["outcome"] for permission in report["permissions"]] == ["denied"]
    assert [call["kind"] for call in report["tool_calls"]] == ["read"]
    assert (report["text"], report["error"]) == ("Hello from mockpeer.", None)


def test_the_report_names_the_agent_and_what_it_offers(declare_mock, check):
    info = {"name": "Mocky", "version": "1.2\x1b[2J"}
    can = {"loadSession": True, "promptCapabilities": {"image": True, "audio": False}}
    commands = [{"name": "review", "description": "Review"}]
    update = {"sessionUpdate": "available_commands_update", "availableCommands": commands}
    on = {
        "initialize": [{"reply": {"agentInfo": info, "agentCapabilities": can}}],
        "session/new": [{"reply": {}}, {"update": update}],
    }
    declare_mock({"on": on, "turn": [{"say": "${prompt}"}]})

    result, report = check("--", "say", "--this"), json.loads(check("--json").stdout)

    assert result.stdout == "say --this\n"
    assert result.stderr.splitlines()[-7:] == [
        "agent:        Mocky 1.2\\x1b[2J",
        "profile:      none",
        "model:        not told",
        "asks first:   unknown: it has no profile",
        "capabilities: loadSession, prompt.image",
        "commands:     /review",
        "stop reason:  end_turn",
    ]
    assert (report["agent_info"], report["capabilities"]) == (info, can)
    assert (report["commands"], report["session_id"]) == (["review"], "session-1")


def test_a_turn_of_bookkeeping_alone_has_nothing_to_show(declare_mock, check):
    updates = [
        {"sessionUpdate": "available_commands_update", "availableCommands": []},
        {"sessionUpdate": "current_mode_update", "currentModeId": "ask"},
        {"sessionUpdate": "session_info_update", "title": "A check"},
        {"sessionUpdate": "usage_update", "used": 1, "size": 2},
        {"sessionUpdate": "user_message_chunk", "content": {"type": "text", "text": "hi"}},
    ]
    declare_mock({"turn": [{"update": update} for update in updates]})

    assert "nothing to show" in check(expect=1).stderr


def test_an_agent_that_talks_on_after_its_answer_is_ended(declare_mock, check):
    chatter = {"steps": [{"say": "B"}, {"sleep": 0.01}], "repeat": "forever"}
    declare_mock({"turn": [{"say": "A"}, {"stop": "end_turn"}, chatter]})

    assert check().stdout.startswith("AB")
