"""Rules by the name of a tool, with each call in the shape that a real agent gives it."""

from pathlib import Path

import pytest

from agenthost import Action, Policy, Question, Rule
from agenthost.guard.guard import Guard
from agenthost.local.folders import Folders
from agenthost.policy import may_allow
from agenthost.state.session_state import SessionState
from libacp import decode
from libacp import schema as s

CWD = Path("/no/such/project")
NAME, INPUT = "mcp__my_db__query", {"sql": "select 1"}
ENVELOPE = {"server": "my_db", "tool": "query", "arguments": INPUT}
ALLOWING = Policy(rules=[Rule("allow", tools="mcp__my_db__*"), Rule("deny", paths=".env")])
DENYING = Policy("all", rules=[Rule("deny", tools=["mcp__my_db__*", "mcp__own__*"])])


def judge(policy, call, *, can_ask=True, kinds=("allow_once", "reject_once")):
    guard = Guard(SessionState("s", Folders(CWD), ["my_db", "web", "web_admin"]), policy)
    guard.begin_turn(collect=False)
    guard.take(decode(s.ToolCall, {"toolCallId": "c", "title": ""} | call))
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
    request = {"sessionId": "s", "toolCall": {"toolCallId": "c"}, "options": options}
    return guard.judge_request(decode(s.RequestPermissionRequest, request), can_ask=can_ask)


def outcome(policy, call):
    ruling = judge(policy, call)
    return "asked" if isinstance(ruling, Question) else ruling.permission.outcome


NAMED = {
    "claude": {"name": NAME, "rawInput": INPUT},
    "an older claude": {"_meta": {"claudeCode": {"toolName": NAME}}},
    "codex": {"kind": "execute", "title": "my_db: query", "rawInput": ENVELOPE},
    "opencode": {"title": "my_db_query", "rawInput": {}},
    "qwen": {"title": '{"sql": "select 1"}', "_meta": {"toolName": NAME}},
    "gemini": {"_meta": {"gemini-cli": {"mcp": {"server_name": "my_db", "tool_name": "query"}}}},
    "vibe": {"_meta": {"tool_name": "mcp_my_db.query"}},
    "fast-agent": {"title": "my_db/query", "rawInput": INPUT},
    "with a kind": {"title": "my_db/query", "kind": "edit", "rawInput": {"path": "a"}},
    "kimi": {"title": NAME},
    "a chain": {"title": "my_db: query", "rawInput": INPUT},
}


@pytest.mark.parametrize("agent", NAMED)
def test_an_mcp_tool_has_one_name(agent):
    call = NAMED[agent]
    assert judge(Policy(), call).action.tool == NAME
    assert (outcome(ALLOWING, call), outcome(DENYING, call)) == ("allowed", "denied")
    advice = judge(Policy(), call, can_ask=False).permission.allowing_rules
    assert advice.endswith(f'tools = ["{NAME}"]')


UNSURE = {
    "no name": {"title": "Query the database", "rawInput": INPUT},
    "no name, and a kind": {"kind": "delete", "rawInput": INPUT},
    "a server of the agent's own": {"title": "own_query"},
    "the same, as its name": {"name": "own_query"},
    "two servers fit": {"title": "web_admin_query"},
    "a script that calls tools": {"name": "execute", "rawInput": {"code": "my_db.query()"}},
    "a command as the title": {"kind": "execute", "title": "my_db/query"},
    "a path as the title": {"kind": "edit", "title": "my_db/a", "rawInput": {"path": "my_db/a"}},
    "a description as the title": {"title": NAME, "rawInput": {"description": NAME}},
    "arguments that name another": {"title": "drop", "rawInput": ENVELOPE},
}


@pytest.mark.parametrize("case", UNSURE)
def test_an_unknown_name_is_neither_allowed_nor_let_past(case):
    assert outcome(ALLOWING, UNSURE[case]) == outcome(DENYING, UNSURE[case]) == "asked"


@pytest.mark.parametrize(
    ("call", "under_bash_rule"),
    [
        ({"name": "Bash", "kind": "execute"}, "denied"),
        ({"name": "bash", "kind": "execute"}, "denied"),
        ({"kind": "execute", "rawInput": {"command": "ls"}}, "asked"),
        ({"kind": "edit", "locations": [{"path": "/a"}]}, "asked"),
        ({"name": "mcp__web__get"}, "allowed"),
        ({"name": "Skill"}, "allowed"),
    ],
)
def test_other_tools_pass_a_rule_against_a_server(call, under_bash_rule):
    assert outcome(DENYING, call) == "allowed"
    assert outcome(Policy("all", rules=[Rule("deny", tools="Bash")]), call) == under_bash_rule


@pytest.mark.parametrize(
    ("tool", "more", "expected"),
    [
        ("apply_patch", {}, "allowed"),
        ("apply_patch", {"repo": "elsewhere"}, "asked"),
        ("hub__apply_patch", {}, "asked"),
    ],
)
def test_clines_own_patch_tool_is_no_mcp_tool(tool, more, expected):
    patch = "*** Begin Patch\n*** Add File: a\n+new\n*** End Patch"
    call = {"kind": "other", "title": f'{tool}: {{"input":', "rawInput": {"input": patch} | more}
    assert outcome(Policy("all", rules=[Rule("deny", tools="mcp__*")]), call) == expected


def test_a_name_restricts_widely_and_allows_narrowly():
    call = {"name": "mcp__My-DB__query"}
    assert (outcome(ALLOWING, call), outcome(DENYING, call)) == ("asked", "denied")


def test_a_rule_against_an_argument_holds_for_an_allowed_tool():
    assert outcome(ALLOWING, {"name": NAME, "rawInput": {"file": ".env"}}) == "asked"


def test_what_the_host_does_itself_is_no_tool():
    policy = Policy("all", rules=[Rule("deny", tools="*")])
    assert policy.judge(Action("edit", (CWD / "a",)), CWD).decision == "allow"
    assert policy.judge(Action("other"), CWD).decision == "ask"


def test_the_agent_is_not_told_always_while_a_tool_is_denied():
    call = {"kind": "execute", "rawInput": {"command": "ls"}}
    assert judge(DENYING, call, kinds=["allow_always"]).permission.outcome == "denied"


def test_a_name_alone_does_not_make_a_sandbox_writable():
    assert not may_allow(ALLOWING, "edit")
    assert may_allow(Policy(rules=[Rule("allow", "edit", tools="Write")]), "edit")
