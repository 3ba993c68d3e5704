"""The policy in the relay: permissions, files, terminals, modes, the sandbox and the audit."""

import json
import shutil
from pathlib import Path

import pytest

from contenox_e2e.peers import SAMPLES
from contenox_e2e.serving import declare, on_stdio

pytestmark = pytest.mark.slow

PERMISSION = "session/request_permission"
ELICIT = "elicitation/create"
OPTIONS = [
    {"optionId": "no", "name": "No", "kind": "reject_once"},
    {"optionId": "yes", "name": "Yes", "kind": "allow_once"},
]
EQUIPPED = {"fs": {"readTextFile": True, "writeTextFile": True}, "terminal": True}
MODES = {
    "currentModeId": "auto",
    "availableModes": [{"id": mode, "name": mode} for mode in ("auto", "careful")],
}
CAREFUL = {"ask_mode": "careful"}


def tool(kind, status="pending", path="${cwd}/a.txt", call="t"):
    fields = {"toolCallId": call, "title": f"Do {kind}", "kind": kind, "status": status}
    return {"update": {"sessionUpdate": "tool_call", **fields, "locations": [{"path": path}]}}


def ask(call="t"):
    params = {"toolCall": {"toolCallId": call}, "options": OPTIONS, "_meta": {"k": 1}}
    return {"request": PERMISSION, "params": params, "save": "answer"}


def write(path="${cwd}/a.txt", **expect):
    return {"request": "fs/write_text_file", "params": {"path": path, "content": "x"}, **expect}


def denied(why=""):
    return {"expect_error": {"message": {"$contains": f"Permission denied: {why}"}}}


@pytest.fixture
def policy(tmp_path):
    def options(text):
        (tmp_path / "policy.toml").write_text(f"version = 1\n{text}\n")
        return "--policy", tmp_path / "policy.toml"

    return options


def test_only_what_the_policy_leaves_open_goes_to_the_client(shell, policy):
    turn = []
    for kind in ("edit", "delete", "execute"):
        turn += [tool(kind, call=kind), ask(kind), {"say": "${answer.outcome.optionId} "}]
    declare(shell, "m", {"turn": [*turn, {"say": "${answer._meta.from}"}]})
    with on_stdio(shell, "m", "--allow", "edit", *policy('deny = ["delete"]')) as (client, _):
        client.choose("yes")
        client.answers[PERMISSION]["_meta"] = {"from": "editor"}
        client.open(shell.workspace)
        client.prompt()
    assert client.text == "yes no yes editor"
    [asked] = client.got(PERMISSION)
    assert (asked["toolCall"], asked["_meta"]) == ({"toolCallId": "execute"}, {"k": 1})


def test_nothing_is_allowed_in_a_cancelled_turn(shell):
    turn = [tool("edit"), {"wait_for": "cancel"}, ask(), {"say": "${answer.outcome.outcome}"}]
    with on_stdio(shell, declare(shell, "m", {"turn": turn}), "--allow", "all") as (client, _):
        client.open(shell.workspace)
        prompt = client.start_prompt()
        client.send(method="session/cancel", params={"sessionId": client.session})
        client.finish(prompt)
    assert client.text == "cancelled"


@pytest.mark.parametrize(("choice", "writes"), [("allow", 1), ("reject", 0)])
def test_a_bare_write_is_asked_about(shell, choice, writes):
    turn = [write(**({"expect": {}} if writes else denied()))]
    with on_stdio(shell, declare(shell, "m", {"turn": turn})) as (client, _):
        client.choose(choice)
        client.answers["fs/write_text_file"] = {}
        client.open(shell.workspace, **EQUIPPED)
        assert "result" in client.prompt()
    [asked] = client.got(PERMISSION)
    assert asked["toolCall"]["content"][0]["newText"] == "x"
    assert len(client.got("fs/write_text_file")) == writes
    assert client.got("session/update")[-1]["update"]["status"] == ["failed", "completed"][writes]


def test_a_grant_covers_its_write(shell):
    declare(shell, "m", {"turn": [tool("edit"), ask(), write("a.txt", expect={})]})
    with on_stdio(shell, "m") as (client, _):
        client.choose("yes")
        client.answers["fs/write_text_file"] = {}
        client.open(shell.workspace, **EQUIPPED)
        assert "result" in client.prompt()
    assert len(client.got(PERMISSION)) == 1
    assert client.got("fs/write_text_file")[0]["path"] == str(shell.workspace / "a.txt")


@pytest.mark.parametrize(
    ("offer", "taken"),
    [
        ({"fs": {"readTextFile": True}, "elicitation": {}}, ["fs/read_text_file", ELICIT]),
        ({"fs": "all"}, []),
    ],
)
def test_the_client_is_neither_sent_nor_asked_about_what_it_did_not_offer(shell, offer, taken):
    calls = {
        "fs/read_text_file": {"path": "${cwd}/a.txt"},
        "fs/write_text_file": {"path": "${cwd}/a.txt", "content": "x"},
        "terminal/create": {"command": "ls"},
        "terminal/output": {"terminalId": "t"},
        ELICIT: {"mode": "form", "message": "Name?", "requestedSchema": {"type": "object"}},
    }
    # This client also answers -32601, so the two refusals differ only in what it has seen.
    turn = [{"request": m, "params": p, "expect_error": {"code": -32601}} for m, p in calls.items()]
    with on_stdio(shell, declare(shell, "m", {"turn": turn})) as (client, _):
        client.open(shell.workspace, **offer)
        assert "result" in client.prompt()
    assert [message["method"] for message in client.seen if "method" in message] == taken


def test_calls_outside_the_folders_never_reach_the_client(shell, tmp_path):
    (shell.workspace / "link").symlink_to(tmp_path)
    turn = [
        write("${cwd}/../a.txt", **denied()),
        {"request": "fs/read_text_file", "params": {"path": "${cwd}/link/m.json"}, **denied()},
        {"request": "terminal/create", "params": {"command": "ls", "cwd": "/"}, **denied()},
        {"notify": "fs/write_text_file", "params": {"path": "${cwd}/../a.txt", "content": ""}},
    ]
    with on_stdio(shell, declare(shell, "m", {"turn": turn}), "--allow", "all") as (client, _):
        client.open(shell.workspace, **EQUIPPED)
        assert "result" in client.prompt()
    assert not [message for message in client.seen if "method" in message]


@pytest.mark.parametrize(
    ("rules", "mode", "stop_reason"),
    [
        ("", None, "cancelled"),
        ('allow = ["edit"]', None, "end_turn"),
        ("", "auto", "end_turn"),
        ('deny = ["edit"]', "auto", "cancelled"),
    ],
)
def test_an_unasked_edit_stops_the_turn(shell, policy, rules, mode, stop_reason):
    script = {
        "on": {"session/new": [{"reply": {"modes": MODES}}], "session/set_mode": []},
        "turn": [{"together": [tool("edit", "completed"), {"stop": "end_turn"}]}],
    }
    with on_stdio(shell, declare(shell, "m", script, profile=CAREFUL), *policy(rules)) as (
        client,
        _,
    ):
        client.open(shell.workspace)
        if mode:
            client.call("session/set_mode", sessionId=client.session, modeId=mode)
        assert client.prompt()["result"]["stopReason"] == stop_reason
    told = "without asking" in client.got("session/update")[-1]["update"]["title"]
    assert told == (stop_reason == "cancelled")


@pytest.mark.parametrize("method", ["session/new", "session/load", "session/resume"])
def test_the_client_is_shown_the_asking_mode(shell, method):
    history = [tool("edit", "completed")] if method == "session/load" else []
    opening = [*history, {"together": [{"reply": {"modes": MODES}}, {"say": "A"}]}]
    on = {method: opening, "session/set_mode": [{"say": "${params.modeId}"}]}
    declare(shell, "m", {"on": on, "turn": [{"say": "B"}]}, profile=CAREFUL)
    with on_stdio(shell, "m") as (client, _):
        client.call("initialize", protocolVersion=1)
        client.session = "session-1"
        params = {"sessionId": client.session, "cwd": str(shell.workspace), "mcpServers": []}
        assert client.call(method, **params)["result"]["modes"]["currentModeId"] == "careful"
        assert client.text == ""
        assert client.prompt()["result"]["stopReason"] == "end_turn"
    assert client.text == "AcarefulB"


def test_a_mode_that_is_a_config_option_is_shown_too(shell):
    def options(current):
        values = [{"value": mode, "name": mode} for mode in ("auto", "careful")]
        select = {"type": "select", "id": "mode", "name": "Mode", "options": values}
        return {"configOptions": [{**select, "currentValue": current}]}

    on = {
        "session/new": [{"reply": options("auto")}],
        "session/set_config_option": [{"reply": options("${params.value}")}],
    }
    with on_stdio(shell, declare(shell, "m", {"on": on}, profile=CAREFUL)) as (client, _):
        assert client.open(shell.workspace)["configOptions"][0]["currentValue"] == "careful"


def test_the_policy_can_forbid_a_looser_mode_however_it_is_put(shell, policy, tmp_path):
    values = [{"value": mode, "name": mode} for mode in ("auto", "careful")]
    select = {"type": "select", "id": "how", "category": "mode", "name": "Mode", "options": values}
    on = {
        "session/new": [{"reply": {"configOptions": [{**select, "currentValue": "careful"}]}}],
        "session/set_mode": [],
        "session/set_config_option": [{"result": {}}],
    }
    declare(shell, "m", {"on": on}, profile=CAREFUL)
    audit = tmp_path / "audit.jsonl"
    with on_stdio(shell, "m", *policy('deny = ["switch_mode"]'), "--audit", audit) as (client, _):
        client.open(shell.workspace)

        def refusal(method, **params):
            answer = client.call(f"session/{method}", sessionId=client.session, **params)
            return answer.get("error", {}).get("message", "")

        denials = [
            refusal("set_mode", modeId="auto"),
            refusal("set_mode", modeId=["auto"]),
            refusal("set_mode", modeId="auto", configId="how", value="careful"),
            refusal("set_config_option", configId="how", value="auto"),
            refusal("set_config_option", configId="how", value=["auto"]),
            refusal("set_config_option", configId=["how"], value="auto"),
        ]
        assert denials == ["Permission denied: the policy denies switch_mode"] * 6
        assert "as 'modeId'" in refusal("set_mode", modeId="careful", mode_id="auto")
        assert not refusal("set_mode", modeId="careful")
        assert not refusal("set_config_option", configId="model", value="auto")
    entries = map(json.loads, audit.read_text().splitlines())
    assert [(e["kind"], e["outcome"]) for e in entries] == [("switch_mode", "denied")] * 6


def test_a_load_during_a_turn_hides_no_unasked_edit(shell):
    turn = [{"request": "_wait"}, tool("edit", "completed")]
    declare(shell, "m", {"on": {"session/load": []}, "turn": turn})
    with on_stdio(shell, "m") as (client, _):
        client.open(shell.workspace)
        prompt, waiting = client.start_prompt(), client.read()
        folders = {"cwd": str(shell.workspace), "additionalDirectories": ["/usr"]}
        client.call("session/load", sessionId=client.session, mcpServers=[], **folders)
        client.send(id=waiting["id"], result={})
        assert client.finish(prompt)["result"]["stopReason"] == "cancelled"


def test_an_agent_that_needs_another_profile_is_started_again(shell):
    gemini = {"agentInfo": {"name": "gemini-cli", "version": "1"}, "got": "${params}"}
    declare(shell, "m", {"on": {"initialize": [{"reply": gemini}]}})
    with on_stdio(shell, "m") as (client, _):
        hello = client.call("initialize", protocolVersion=1, clientCapabilities=EQUIPPED)
        assert "result" in client.call("session/new", cwd=str(shell.workspace), mcpServers=[])
    assert hello["result"]["got"]["clientCapabilities"] == {
        "fs": {"readTextFile": False, "writeTextFile": False},
        "terminal": True,
    }


@pytest.mark.client_e2e
@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_the_sandbox_holds_terminals_and_guards_the_audit(shell, tmp_path):
    terminal = {"terminalId": "${t.terminalId}"}
    line = f"touch in {tmp_path}/out; echo x > audit.jsonl; echo ran"
    shown = {"sessionUpdate": "tool_call", "toolCallId": "t", "title": "Run"}
    turn = [
        {"request": "terminal/create", "params": {"command": line}, "save": "t"},
        {"request": "terminal/wait_for_exit", "params": terminal, "expect": {"exitCode": 0}},
        {"update": {**shown, "content": [{"type": "terminal", **terminal}]}},
        write("${cwd}/audit.jsonl", **denied()),
    ]
    options = "--sandbox", "--allow", "all", "--audit", "audit.jsonl"
    with on_stdio(shell, declare(shell, "m", {"turn": turn}), *options) as (client, _):
        client.open(shell.workspace, **EQUIPPED)
        assert "result" in client.prompt()
        assert "error" in client.call("session/new", cwd=str(tmp_path), mcpServers=[])
    assert not client.got("terminal/create")
    assert "ran" in client.got("session/update")[0]["update"]["content"][0]["content"]["text"]
    assert (shell.workspace / "in").exists()
    assert not (tmp_path / "out").exists()
    assert json.loads((shell.workspace / "audit.jsonl").read_text().splitlines()[0])


def test_the_audit_appends_lines_like_the_sample(shell, tmp_path):
    audit = tmp_path / "audit.jsonl"
    audit.write_text("earlier\n")
    turn = [
        *(tool("edit"), ask(), tool("edit", "completed")),
        tool("fetch", "completed", call="u"),
        write("/etc/motd", **denied()),
        tool("read", call="v"),
    ]
    with on_stdio(shell, declare(shell, "m", {"turn": turn}), "--audit", audit) as (client, _):
        client.choose("yes")
        client.open(shell.workspace, **EQUIPPED)
        client.prompt("Use api_key=hunter2hunter2")
    earlier, *lines = audit.read_text().replace(str(shell.workspace), "/src/app").splitlines()
    sample = (SAMPLES / "audit-v1.jsonl").read_text().splitlines()
    assert earlier == "earlier"
    written, expected = ([json.loads(line) | {"time": 0} for line in f] for f in (lines, sample))
    assert written == expected


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_prompt_that_cannot_be_audited_is_not_sent(shell):
    with on_stdio(shell, declare(shell, "m"), "--audit", "/dev/full") as (client, _):
        client.open(shell.workspace)
        assert "audit file" in client.prompt()["error"]["message"]
    assert client.text == ""
