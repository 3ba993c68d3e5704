"""`agenthost.run`: the job of `contenox run`, from Python."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from agenthost import Policy, connect, run, run_sync
from agenthost.gateway import Gateway, Listener, listen
from contenox_e2e.scripts import able, ask, call, tool, tool_ends, update

WRITE = {"request": "fs/write_text_file", "params": {"path": "${cwd}/a", "content": "${prompt}"}}
ECHO = {"say": "${prompt}"}


@pytest.fixture(autouse=True)
def in_workspace(shell, monkeypatch):
    monkeypatch.chdir(shell.workspace)


@pytest.mark.parametrize("stop", ["end_turn", "refusal"])
def test_the_result_and_the_events_are_what_the_command_prints(stop, declare, contenox):
    steps = [ECHO, tool("edit"), ask("reject_once"), tool("fetch", "f"), tool_ends("f")]
    declare([*steps, update("usage_update", used=1, size=2), {"stop": stop}])
    events = []
    result = run_sync("mock", "go", on_event=lambda event: events.append(event.as_json()))
    printed = contenox("run", "mock", "go", "--ndjson", expect=None).stdout.splitlines()
    *printed, last = map(json.loads, printed)
    printed[0]["job_id"] = result.job_id
    own = {"job_id": result.job_id, "seconds": result.seconds}
    assert [*events, {"type": "result", **result.as_json()}] == [*printed, last | own]
    assert (result.ok, result.text) == (stop == "end_turn", "go")


def test_its_keywords_are_the_options_of_run(declare, shell, tmp_path):
    modes = {"currentModeId": "a", "availableModes": [{"id": m, "name": m} for m in "ab"]}
    fast = [{"id": "fast", "name": "Fast", "type": "boolean", "currentValue": False}]
    on = able(loadSession=True) | {
        "session/new": [{"reply": {"modes": modes, "configOptions": fast}}],
        "session/set_mode": [{"say": "${params.modeId} "}],
        "session/set_config_option": [
            *({"say": "${params.value|json} "}, {"reply": {"configOptions": fast}})
        ],
    }
    for folder in ("app", "more"):
        (shell.workspace / folder).mkdir()
    (shell.workspace / "note").write_text("attached")
    more = call("fs/write_text_file", {"path": str(shell.workspace / "more/b"), "content": ""})
    declare([WRITE, more, {"say": "${params.prompt.1.text}"}], on)
    options = {"cwd": "app", "add_dir": "more", "file": "note", "session": "s", "record": "frames"}
    result = run_sync("mock", "go", allow="edit", mode="b", set={"fast": True}, **options)
    assert (result.error, result.text) == (None, "The file note:\n\nattached")
    assert all(said in (shell.workspace / "frames").read_text() for said in ('"b "', '"true "'))
    assert all((shell.workspace / name).exists() for name in ("app/a", "more/b", "frames"))


@pytest.mark.parametrize(
    ("agent", "options", "kind", "cause"),
    [
        ("nobody", {}, "usage", "nobody"),
        ([], {}, "usage", "list of words"),
        ("mock", {"prompt": " "}, "usage", "no prompt"),
        ("mock", {"allow": "edits"}, "usage", "edits"),
        ("mock", {"allow": "edit", "policy": Policy()}, "usage", "cannot add"),
        ("mock", {"policy": "missing.toml"}, "usage", "missing.toml"),
        ("mock", {"cwd": "missing"}, "usage", "not a folder"),
        ("mock", {"timeout": 0}, "usage", "above 0"),
        (["no-such-agent"], {}, "agent_failed", "not found"),
        (["sleep", "300"], {"timeout": 0.1}, "timeout", "to start"),
    ],
    ids=str,
)
def test_a_job_that_fails_is_a_result(agent, options, kind, cause, declare):
    declare([ECHO])
    result = run_sync(agent, **{"prompt": "go", **options})
    assert (result.ok, result.error.kind) == (False, kind)
    assert cause in result.error.message and "contenox " not in result.error.message


@pytest.mark.slow
@pytest.mark.anyio
async def test_many_jobs_run_at_once_and_one_failure_stops_no_other(declare, tmp_path):
    declare([WRITE, ECHO])
    declare([{"exit": 7}], name="broken")
    asked, all_asked, results = [], anyio.Event(), {}

    async def wait_for_the_others(question):
        asked.append(question)
        if len(asked) == 3:
            all_asked.set()
        await all_asked.wait()
        return True

    async def work(agent, name):
        (tmp_path / name).mkdir()
        results[name] = await run(agent, name, cwd=tmp_path / name, ask=wait_for_the_others)

    async with anyio.create_task_group() as tasks:
        for agent, name in zip(["mock"] * 3 + ["broken"], "wxyz", strict=True):
            tasks.start_soon(work, agent, name)
    assert results.pop("z").error.agent_exit_code == 7
    for name, result in results.items():
        assert (result.ok, result.text, (tmp_path / name / "a").read_text()) == (True, name, name)


@pytest.mark.slow
def test_run_sync_works_from_many_threads(declare):
    declare([ECHO])
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda text: run_sync("mock", text).text, "abc")) == list("abc")


@pytest.mark.anyio
async def test_a_cancelled_job_raises_the_cancellation_and_leaves_nothing(declare, processes):
    declare([{"say": "A"}, {"wait_for": "cancel"}])
    with anyio.CancelScope() as scope:
        await run("mock", "go", on_event=lambda event: event.type == "update" and scope.cancel())
    assert scope.cancelled_caught
    processes.assert_none_left()


def test_a_connection_and_a_server_can_be_closed_by_another_task(declare, processes):
    async def main():
        agent = declare([ECHO])
        managers = connect(agent), listen(Gateway(agent), Listener(token="t"))
        conn, _ = [await asyncio.create_task(manager.__aenter__()) for manager in managers]
        turn = await (await conn.new_session()).prompt("go")
        for manager in managers:
            await asyncio.create_task(manager.__aexit__(None, None, None))
        return turn.stop_reason, conn.closed

    assert asyncio.run(main()) == ("end_turn", True)
    processes.assert_none_left()


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_env_reaches_the_agent_and_its_terminals_only(declare, shell):
    terminal = call("terminal/create", {"command": "echo $GIVEN > terminal"}, save="t")
    wait = call("terminal/wait_for_exit", {"terminalId": "${t.terminalId}"})
    agent = declare([{"spawn": ["sh", "-c", "echo $GIVEN > agent"], "wait": True}, terminal, wait])
    async with connect(agent, policy=Policy("execute"), env={"GIVEN": "yes"}) as conn:
        await (await conn.new_session()).prompt("go")
    assert [(shell.workspace / name).read_text() for name in ("agent", "terminal")] == ["yes\n"] * 2
    assert "GIVEN" not in os.environ
