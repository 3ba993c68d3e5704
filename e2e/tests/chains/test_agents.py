"""The `agent` handler: chains that delegate to registered agents."""

import json
import os

import pytest

from contenox_e2e import peers
from contenox_e2e.editor import PERMISSION, choose, open_editor
from contenox_e2e.model_server import Rule

pytestmark = pytest.mark.slow

THEN_REPORT = {"branches": [{"operator": "default", "goto": "report"}]}
DELEGATE = [{"id": "work", "handler": "agent", "execute_config": {"agent": "worker"}}]
IMPLEMENT = peers.ROOT / "examples/chains/implement.yaml"
CHAIN_CLIENT = peers.Peer(
    "TypeScript SDK chain client", (peers.SOURCES / "node_chain_client.js",), "ACP_NODE_BIN"
)


@pytest.fixture
def add_worker(contenox, tmp_path):
    """Registers mockpeer, with a shipped script's name or the steps of each turn."""

    def add(script=None, name="worker"):
        if isinstance(script, list):
            (tmp_path / "script.json").write_text(json.dumps({"version": 1, "turn": script}))
            script = tmp_path / "script.json"
        options = ["--env", f"ACP_MOCK_SCRIPT={script}"] if script else []
        contenox("agent", "add", name, *options, "--", "mockpeer")

    return add


def fake_make(folder, script):
    """An environment in which `make test` runs a shell script."""
    (folder / "make").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "make").chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def test_updates_and_questions_are_relayed_by_one_worker_until_the_close(
    shell, add_worker, processes
):
    add_worker()
    tasks = [{**DELEGATE[0], "transition": THEN_REPORT}, {"id": "report", "handler": "noop"}]
    with open_editor(shell, tasks, "--auto") as editor:
        call_ids, running = set(), []
        for _ in range(2):
            assert (editor.prompt("hi"), editor.reply) == ("end_turn", "Hello from mockpeer.")
            assert editor.updates("agent_thought_chunk")
            plans = [[entry["content"] for entry in u["entries"]] for u in editor.updates("plan")]
            assert ["work", "Read the greeting", "report"] in plans
            [asked] = editor.asked(PERMISSION)
            assert asked["sessionId"] == editor.session
            assert asked["toolCall"]["toolCallId"] == editor.updates("tool_call")[1]["toolCallId"]
            assert editor.updates("tool_call")[1]["kind"] == "read"
            assert editor.calls == [("work", "completed"), ("Read the greeting", "pending")]
            call_ids.add(asked["toolCall"]["toolCallId"])
            running.append({process.pid for process in processes.working()})
        assert len(call_ids) == len(running[0]) == 2
        assert running[0] == running[1]
        editor.call("session/close", sessionId=editor.session)
        assert [process.pid for process in processes.working()] == [editor.process.pid]


@pytest.mark.parametrize(
    ("can", "of_a_form"), [({}, -32601), ({"elicitation": {"url": {}}}, -32602)]
)
def test_a_call_that_the_client_did_not_offer_is_not_found(shell, add_worker, can, of_a_form):
    form = {"mode": "form", "message": "Name?", "requestedSchema": {"type": "object"}}
    calls = [
        ("fs/read_text_file", {"path": "${cwd}/a.txt"}, -32601),
        ("fs/write_text_file", {"path": "${cwd}/a.txt", "content": "x"}, -32601),
        ("terminal/create", {"command": "ls"}, -32601),
        ("terminal/output", {"terminalId": "t"}, -32601),
        ("elicitation/create", form, of_a_form),
    ]
    steps = [{"request": m, "params": p, "expect_error": {"code": code}} for m, p, code in calls]
    add_worker([*steps, {"say": "All refused."}])
    with open_editor(shell, DELEGATE, "--auto", can=can) as editor:
        assert (editor.prompt("hi"), editor.reply) == ("end_turn", "All refused.")


def test_every_callback_is_relayed(shell, contenox):
    contenox("agent", "add", "worker", "--", *peers.PYTHON_AGENT.command())
    can = {
        "fs": {"readTextFile": True, "writeTextFile": True},
        "terminal": True,
        "elicitation": {"form": {}},
    }
    answers = {
        "fs/write_text_file": {},
        "fs/read_text_file": {"content": "héllo\n"},
        "terminal/create": {"terminalId": "t"},
        "terminal/wait_for_exit": {"exitCode": 0},
        "terminal/output": {"output": "hi\n", "truncated": False},
        "terminal/kill": {},
        "terminal/release": {},
        "elicitation/create": {"action": "decline"},
    }
    with open_editor(shell, DELEGATE, can=can) as editor:
        editor.callbacks |= {name: lambda _, a=answer: a for name, answer in answers.items()}
        assert editor.prompt("callbacks") == "end_turn"
        assert json.loads(editor.reply) == peers.GRANTED_CALLBACKS | {"elicit": "decline"}
        assert {editor.asked(name)[0]["sessionId"] for name in answers} == {editor.session}


def test_a_worker_is_given_the_sessions_mcp_servers_and_images(shell, contenox, wire):
    contenox("agent", "add", "worker", "--", *wire.spy_on(["contenox", "acp"]))
    server = {"name": "My server", "command": "/bin/sh", "args": ["-c", "exit"], "env": []}
    image = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    with open_editor(shell, [{**DELEGATE[0], "system_instruction": "Be brief."}]) as editor:
        editor.new_session(mcpServers=[server, {**server, "name": "gone", "command": "/missing"}])
        assert editor.prompt("look", image) == "end_turn"
    assert wire.frames("client", "session/new")[0]["params"]["mcpServers"] == [server]
    [sent] = wire.frames("client", "session/prompt")
    assert sent["params"]["prompt"] == [{"type": "text", "text": "Be brief.\n\nlook"}, image]
    wire.assert_valid("client")


def test_our_host_judges_a_workers_call_by_its_own_kind(shell, contenox, add_worker):
    add_worker()
    (shell.workspace / "chain.json").write_text(json.dumps({"id": "test", "tasks": DELEGATE}))
    contenox("agent", "add", "chain", "--chain", "chain.json")
    direct, relayed = (
        json.loads(contenox("run", name, "go", "--json").stdout) for name in ("worker", "chain")
    )
    for key in ("tool_calls", "permissions"):
        assert [entry["kind"] for entry in relayed[key]] == [entry["kind"] for entry in direct[key]]
    assert [entry["kind"] for entry in relayed["permissions"]] == ["read"]


def test_a_workers_file_call_stays_inside_the_folders(shell, add_worker, tmp_path):
    params = {"sessionId": "any", "path": str(tmp_path / "outside"), "content": ""}
    write = {"request": "fs/write_text_file", "params": params, "expect_error": {"code": -32602}}
    add_worker([write, {"say": "refused"}])
    with open_editor(shell, DELEGATE, can={"fs": {"writeTextFile": True}}) as editor:
        assert (editor.prompt("go"), editor.reply) == ("end_turn", "refused")


def test_a_workers_departures_from_the_protocol_are_not_passed_on(shell, add_worker):
    odd = {
        "sessionUpdate": "tool_call_update",
        "toolCallId": "never announced",
        "kind": "teleport",
        "status": "dozing",
        "custom": 1,
        "locations": [{"path": "a.txt", "custom": 1}],
        "content": [{"type": "terminal", "terminalId": "unknown"}, {"type": "hologram"}],
    }
    entry = {"content": "Work", "priority": "low", "status": "pending"}
    plan = {"sessionUpdate": "plan", "entries": [entry, entry | {"status": "dozing"}]}
    add_worker([{"update": odd}, {"update": {"sessionUpdate": "novel"}}, {"update": plan}])
    with open_editor(shell, DELEGATE) as editor:
        assert editor.prompt("go") == "end_turn"
        assert editor.updates("novel") == []
        assert [update["entries"] for update in editor.updates("plan")] == [[entry]]
        assert editor.updates("tool_call")[0] | {"toolCallId": ""} == {
            "sessionUpdate": "tool_call",
            "toolCallId": "",
            "title": "Tool call",
            "kind": "other",
            "locations": [{"path": str(shell.workspace / "a.txt")}],
            "content": [],
        }


def test_a_worker_that_ignores_a_cancel_is_replaced(shell, add_worker, processes):
    add_worker([{"say": "working"}, {"hang": True}])
    with open_editor(shell, DELEGATE) as editor:
        seen = []
        for _ in range(2):
            turn = editor.start_prompt("go")
            editor.until_said("working")
            [worker] = {process.pid for process in processes.working()} - {editor.process.pid}
            seen.append(worker)
            assert editor.cancel(turn) == "cancelled"
        assert seen[0] != seen[1]
    processes.assert_none_left()


def test_a_worker_that_dies_fails_its_task_and_keeps_its_words(shell, add_worker):
    add_worker([{"say": "so far"}, {"exit": 7}])
    recover = {"id": "recover", "handler": "noop", "print": " [{{ work }}]"}
    tasks = [{**DELEGATE[0], "transition": {"on_failure": "recover"}}, recover]
    with open_editor(shell, tasks) as editor:
        for _ in range(2):
            assert (editor.prompt("go"), editor.reply) == ("end_turn", "so far [so far]")
            assert "exited with status 7" in json.dumps(editor.updates("tool_call_update"))


def test_a_workers_stop_reason_is_the_turns(shell, add_worker):
    with open_editor(shell, DELEGATE) as editor:
        assert "'worker'" in editor.prompt("it is not registered yet")
        add_worker([{"stop": "max_tokens"}])
        assert editor.prompt("go") == "max_tokens"


def test_a_chain_that_names_itself_is_stopped(shell, contenox, tmp_path, processes):
    with open_editor(shell, DELEGATE) as editor:
        contenox("agent", "add", "worker", "--chain", tmp_path / "chain.json")
        assert "stopped at the limit of 4 nested delegations" in editor.prompt("go")
        assert len(processes.working()) == 5
    processes.assert_none_left()


def test_the_implement_example_gives_up_after_three_attempts(shell, add_worker, tmp_path):
    add_worker([{"say": "Tried."}])
    with open_editor(shell, IMPLEMENT, env=fake_make(tmp_path, "echo 1 failed; exit 2")) as editor:
        assert editor.prompt("go").endswith("still fail after three attempts:\n1 failed")
        assert editor.reply == "Tried.\n\nTried.\n\nTried."
        editor.callbacks[PERMISSION] = choose("reject_once")
        assert editor.prompt("go") == "refusal"


@pytest.mark.conformance
@pytest.mark.parametrize("name", ["claude", "opencode"])
def test_an_outside_client_drives_a_real_worker(name, world_of, use_peer, tmp_path):
    client, world = use_peer(CHAIN_CLIENT), world_of(name)
    world.contenox("agent", "add", "worker", "--", *world.command)
    world.contenox("agent", "add", "reviewer", "--", "mockpeer")
    files, write = world.workspace, world.agent.write
    first = world.script(write(files / "first.txt", "wrong\n"), say="First try.")
    fix = write(files / "fixed.txt", "right\n")
    world.model.rules.append(Rule("fixed.txt is missing", "Second try.", [fix]))
    cancelled = world.script(write(files / "never.txt", "no\n"))
    last = world.script(say="Welcome back.")
    env = fake_make(tmp_path, "test -f fixed.txt || { echo fixed.txt is missing; exit 1; }")

    agent = ["contenox", "acp", "--chain", IMPLEMENT]
    seen = json.loads(world.run([*client, first, cancelled, last, "--", *agent], env=env).stdout)

    finished = seen["finished"]
    assert finished["stopReason"] == "end_turn"
    assert finished["reply"] == "First try.\n\nSecond try.\n\nHello from mockpeer."
    assert [title == "make test" for title in finished["asked"]] == [False, True] * 2 + [False]
    assert finished["plan"].count("Run the tests") == 2
    assert seen["cancelled"]["stopReason"] == "cancelled"
    assert {path.name for path in files.glob("*.txt")} == {"first.txt", "fixed.txt"}
    assert seen["loaded"]["user"] == [first, cancelled]
    assert seen["loaded"]["reply"].startswith(finished["reply"])
    assert seen["continued"]["stopReason"] == "end_turn"
    assert seen["continued"]["reply"].startswith("Welcome back.")
    remembered = [request for request in world.model.requests if request.tools][-1].texts("user")
    assert first in "".join(remembered)
