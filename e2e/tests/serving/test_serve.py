"""The relay on stdio: what passes, in which order, and how it ends."""

import json
import signal

import pytest

from contenox_e2e import peers
from contenox_e2e.marks import exhaustive
from contenox_e2e.serving import declare, on_stdio

pytestmark = pytest.mark.slow

ODD = {"future": [1, {"é": None}], "_meta": {"x/y": 1.5}}


def test_unknown_methods_fields_and_meta_pass_both_ways(shell):
    back = {"request": "_ask", "params": ODD, "expect": {"yes": ODD}}
    error = {"code": 7, "message": "No", "data": ODD}
    on = {
        "initialize": [{"reply": {"echo": "${params}"}}],
        "_echo": [{"notify": "_note", "params": ODD}, back, {"result": "${params}"}],
        "_fail": [{"error": error}],
    }
    update = {"sessionUpdate": "tool_call", "toolCallId": "t", "title": "T", "kind": "new", **ODD}
    declare(shell, "m", {"on": on, "turn": [{"update": update}, {"reply": ODD}]})
    with on_stdio(shell, "m") as (client, process):
        client.answers["_ask"] = {"yes": ODD}
        hello = {"protocolVersion": 1, "clientCapabilities": {"terminal": True, **ODD}, **ODD}
        assert client.call("initialize", **hello)["result"]["echo"] == hello
        assert client.call("_echo", **ODD)["result"] == ODD
        assert client.got("_note") == client.got("_ask") == [ODD]
        assert client.call("_fail")["error"] == error
        client.open(shell.workspace)
        assert client.prompt()["result"] == {"stopReason": "end_turn", **ODD}
        assert client.got("session/update")[-1]["update"] == update
    assert process.returncode == 0


@pytest.mark.parametrize("script", ["noise", "bom", "terminal-escapes", "deep-nesting", "odd-ids"])
def test_a_noisy_agent_gives_a_clean_wire(shell, script):
    with on_stdio(shell, declare(shell, "m", script)) as (client, _):
        client.choose("allow")
        client.open(shell.workspace)
        assert client.prompt()["result"]["stopReason"] == "end_turn"
    assert client.text == "AB"
    assert {message["jsonrpc"] for message in client.seen} == {"2.0"}


def test_updates_keep_their_side_of_a_response(shell):
    burst = [{"say": "${i} ", "repeat": 3000}, {"stop": "end_turn"}, {"say": "after"}]
    with on_stdio(shell, declare(shell, "m", {"turn": [{"together": burst}]})) as (client, _):
        client.open(shell.workspace)
        client.prompt()
        assert client.text.split() == [str(i) for i in range(3000)]
        client.read()
        assert client.text.endswith("after")


def test_last_words_arrive_after_the_end_of_input(shell, contenox):
    declare(shell, "m", "late-update")
    declare(shell, "relayed", command="contenox", args=["agent", "serve", "m"])
    assert contenox("run", "relayed", "go").stdout.strip() == "AB"


def test_a_request_before_the_end_of_input_is_answered(shell, contenox):
    request = {
        "jsonrpc": "2.0",
        "id": "a",
        "method": "initialize",
        "params": {"protocolVersion": 1},
    }
    result = contenox("agent", "serve", declare(shell, "m"), input=json.dumps(request) + "\n")
    assert json.loads(result.stdout)["result"]["protocolVersion"] == 1


def test_a_cancelled_request_reaches_the_agent_under_its_own_id(shell, wire):
    turn = [{"say": "A"}, {"wait_for": "cancel"}, {"reply": {"own": "answer"}}]
    command, *args = map(str, wire.spy_on(["mockpeer"]))
    declare(shell, "m", {"turn": turn}, command=command, args=args)
    with on_stdio(shell, "m") as (client, _):
        client.open(shell.workspace)
        params = {"sessionId": client.session, "prompt": []}
        client.send(id="mine", method="session/prompt", params=params)
        client.read()
        client.send(method="$/cancel_request", params={"requestId": "mine", **ODD})
        client.send(method="session/cancel", params={"sessionId": client.session})
        assert client.finish("mine")["result"] == {"stopReason": "cancelled", "own": "answer"}
    [prompt] = wire.frames("client", "session/prompt")
    [cancel] = wire.frames("client", "$/cancel_request")
    assert cancel["params"] == {"requestId": prompt["id"], **ODD}


def test_the_agent_can_cancel_its_request(shell):
    turn = [
        {"request": "_slow", "id": "theirs", "save": "slow", "wait": False},
        {"notify": "$/cancel_request", "params": {"requestId": "theirs"}},
        {"await": "slow"},
        {"say": "${slow.code}."},
    ]
    with on_stdio(shell, declare(shell, "m", {"turn": turn})) as (client, _):
        client.open(shell.workspace)
        prompt, asked = client.start_prompt(), client.read()
        assert client.read()["params"] == {"requestId": asked["id"]}
        client.send(id=asked["id"], error={"code": -32800, "message": "Cancelled"})
        client.finish(prompt)
    assert client.text == "-32800."


def test_a_death_fails_pending_calls_with_its_cause(shell):
    turn = [{"say": "A"}, {"stderr": "out of luck\n"}, {"exit": 7}]
    declare(shell, "m", {"turn": turn, "on": {"_wait": [{"hang": True}]}})
    with on_stdio(shell, "m") as (client, process):
        client.open(shell.workspace)
        pending = {client.start("_wait"), client.start_prompt()}
        assert process.wait() == 3
        assert "out of luck" in process.stderr.read()
        _, *answers = client.read(), client.read(), client.read()
    assert client.text == "A"
    assert {answer["id"] for answer in answers} == pending
    for answer in answers:
        assert "out of luck" in answer["error"]["message"]
        assert answer["error"]["data"]["contenox/agentFailed"]["exitCode"] == 7


def test_a_missing_agent_is_named_to_the_client(shell):
    with on_stdio(shell, declare(shell, "m", command="no-such-agent")) as (client, process):
        answer = client.call("initialize", protocolVersion=1)
        assert "no-such-agent" in answer["error"]["message"]
        assert process.wait() == 3


def test_sigterm_cancels_the_turn_and_reaps_the_agent(shell, processes):
    turn = [{"say": "A"}, {"wait_for": "cancel"}, {"say": "B"}]
    with on_stdio(shell, declare(shell, "m", {"turn": turn})) as (client, process):
        client.open(shell.workspace)
        prompt = client.start_prompt()
        client.read()
        process.send_signal(signal.SIGTERM)
        assert client.finish(prompt)["result"]["stopReason"] == "cancelled"
        assert process.wait() == 143
    assert client.text == "AB"
    processes.assert_none_left()


def test_an_agent_that_stops_reading_is_reaped_when_the_client_leaves(shell, processes):
    on = {"_deafen": [{"reading": False}, {"result": {}}]}
    with on_stdio(shell, declare(shell, "m", {"on": on})) as (client, process):
        client.open(shell.workspace)
        client.call("_deafen")
        client.start_prompt("x" * 2_000_000)
        client.send(method="session/cancel", params={"sessionId": client.session})
    assert process.returncode == 0
    processes.assert_none_left()


def test_a_cancel_stays_behind_its_prompt_while_held_updates_are_sent(shell, wire):
    modes = [{"id": mode, "name": mode} for mode in ("auto", "careful")]
    opened = {"reply": {"modes": {"currentModeId": "auto", "availableModes": modes}}}
    on = {"session/new": [opened], "session/set_mode": [{"say": "${999*x}", "repeat": 999}]}
    command, *args = map(str, wire.spy_on(["mockpeer"]))
    declare(shell, "m", {"on": on, "turn": []}, command=command, args=args)
    with on_stdio(shell, "m", "--mode", "careful") as (client, _):
        client.open(shell.workspace)
        prompt = client.start_prompt()
        client.send(method="session/cancel", params={"sessionId": client.session})
        client.finish(prompt)
    assert client.text == "x" * 999 * 999
    methods = [frame["method"] for frame in wire.frames("client")]
    assert methods[-2:] == ["session/prompt", "session/cancel"]


def test_declared_mcp_servers_join_the_clients(shell, contenox):
    contenox("mcp", "add", "ours", "--", "mockpeer")
    script = {"on": {"session/new": [{"reply": {"got": "${params.mcpServers}"}}]}}
    theirs = {"name": "theirs", "command": "/bin/true", "args": [], "env": []}
    with on_stdio(shell, declare(shell, "m", script, mcp_servers=["ours"])) as (client, _):
        client.open(shell.workspace)
        got = client.call("session/new", cwd="/", mcpServers=[theirs])["result"]["got"]
    assert [server["name"] for server in got] == ["theirs", "ours"]


@pytest.mark.client_e2e
@pytest.mark.parametrize(
    "peer", [peers.MOCKPEER, exhaustive(peers.PYTHON_AGENT), peers.LOOPBACK], ids=str
)
def test_grades_are_the_same_through_the_relay(shell, contenox, use_peer, tmp_path, peer):
    policy = tmp_path / "ask.toml"
    policy.write_text('version = 1\nask = ["all"]\n')
    contenox("agent", "add", "direct", "--", *use_peer(peer))

    def grades(*agent):
        report = json.loads(contenox("agent", "conform", "--json", *agent, expect=None).stdout)
        return {check["id"]: check["status"] for check in report["checks"]}

    direct = grades("direct")
    assert list(direct.values()).count("pass") > 20
    serve = "--", "contenox", "agent", "serve", "direct"
    assert grades(*serve, "--policy", policy) == direct
    for options in ([], ["--allow", "all"]):
        relayed = grades(*serve, *options)
        changed = {check: grade for check, grade in relayed.items() if grade != direct[check]}
        # mockpeer asks only about a read. These policies answer that, out of the grader's sight.
        assert set(changed.values()) == ({"skip"} if peer is peers.MOCKPEER else set()), changed


def test_a_real_agent_uses_tools_through_the_relay(world, tmp_path):
    audit = tmp_path / "audit.jsonl"
    serve = ["contenox", "agent", "serve", world.register(), "--audit", audit]
    world.contenox("agent", "add", "relayed", "--", *serve)
    prompt = world.script(
        world.agent.write(world.workspace / "a.txt", "hi\n"),
        world.agent.execute("echo ran > b.txt"),
        say="All done.",
    )
    assert "All done." in world.contenox("run", "relayed", prompt, "--allow", "all").stdout
    assert (world.workspace / "a.txt").read_text().strip() == "hi"
    assert (world.workspace / "b.txt").read_text() == "ran\n"
    entries = [json.loads(line) for line in audit.read_text().splitlines()]
    assert {entry["type"] for entry in entries} == {"prompt", "tool_call", "decision"}
    assert any(entry.get("by") == "client" for entry in entries)
