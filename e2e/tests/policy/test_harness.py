"""The harness's answers to each callback. mockpeer checks them, and exits 70 at a wrong one."""

import os
from pathlib import Path

import anyio
import pytest

from agenthost import Harness, Policy, connect
from contenox_e2e.scripts import ask, call, tool, tool_ends
from libacp import schema as s

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

DENIED = {"message": {"$contains": "Permission denied"}}
T = {"terminalId": "${t.terminalId}"}
KINDS = ["read", "search", "think", "edit", "delete", "move", "execute", "fetch", "other"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def app(tmp_path):
    (tmp_path / "app").mkdir()
    return tmp_path / "app"


@pytest.fixture
def play(declare, app):
    async def play(steps, policy=None, **callbacks):
        async with connect(declare(steps), Harness(policy, **callbacks)) as conn:
            turn = await (await conn.new_session(app)).prompt("go")
        assert turn.stop_reason == "end_turn"
        return turn

    return play


def read(name, content=None, **params):
    expected = {"expect_error": DENIED} if content is None else {"expect": {"content": content}}
    return call("fs/read_text_file", {"path": f"${{cwd}}/{name}", **params}, **expected)


def write(name, content="new", **options):
    return call("fs/write_text_file", {"path": f"${{cwd}}/{name}", "content": content}, **options)


def start(command, **params):
    return call("terminal/create", {"command": command, **params}, save="t")


def refused(command, **params):
    return call("terminal/create", {"command": command, **params}, expect_error=DENIED)


def runs(command, output, *, truncated=False, code=0, **params):
    result = {"output": output, "truncated": truncated, "exitStatus": {"exitCode": code}}
    return {
        "steps": [
            start(command, **params),
            call("terminal/wait_for_exit", T, expect={"exitCode": code}),
            call("terminal/output", T, expect=result),
            call("terminal/release", T),
        ]
    }


def until(condition):
    return {"spawn": ["sh", "-c", f"until {condition}; do sleep 0.02; done"], "wait": True}


@pytest.mark.parametrize("allow", [[], ["edit", "execute"], ["all"]], ids=str)
async def test_permissions_go_by_kind(play, allow):
    allowed = KINDS if allow == ["all"] else [*KINDS[:3], *allow]
    steps = []
    for kind in KINDS:
        steps += [tool(kind, kind), ask("allow_once" if kind in allowed else "reject_once", kind)]
    turn = await play(steps, Policy(allow))
    assert [p.kind for p in turn.permissions if p.outcome == "allowed"] == allowed


async def test_an_option_is_chosen_by_its_kind_alone(play):
    assert '"allow"' in (await play("misleading-options")).text
    assert '"reject"' in (await play("misleading-options", Policy("delete"))).text
    steps = [
        tool("edit"),
        ask("reject_always", kinds=["allow_once", "reject_always"]),
        ask(None, kinds=["allow_once"]),
        tool("read"),
        ask("allow_always", kinds=["reject_once", "allow_always"]),
    ]
    outcomes = [permission.outcome for permission in (await play(steps)).permissions]
    assert outcomes == ["denied", "denied", "allowed"]


async def test_a_permission_that_is_open_at_a_cancel_is_answered_cancelled(declare):
    harness = Harness(ask=lambda question: anyio.sleep_forever())
    async with connect(declare("permission-open-at-cancel"), harness) as conn:
        session = await conn.new_session()
        async with session.stream("go", collect=True) as updates:
            async for _ in updates:
                await session.cancel()
    turn = updates.turn
    assert (turn.text, turn.permissions[0].outcome) == ("Acancelled", "cancelled")


async def test_a_grant_covers_its_own_call_until_that_ends(play, app):
    asked = []

    def only_tool_calls(question):
        asked.append(question.title)
        return question.tool_call is not None

    steps = [
        tool("edit", locations=[{"path": "${cwd}/a"}]),
        ask("allow_once"),
        write("a"),
        write("b", expect_error=DENIED),
        tool_ends(),
        write("a", "again", expect_error=DENIED),
        tool("execute", "x", rawInput={"command": "echo hi"}),
        ask("allow_once", "x"),
        runs("echo hi", "hi\n"),
        refused("echo hi; touch b"),
        tool_ends("x"),
    ]
    turn = await play(steps, ask=only_tool_calls)
    writes = [f"Write {app}/b", f"Write {app}/a"]
    assert asked == ["Try edit", *writes, "Try execute", "Run echo hi; touch b"]
    assert ({p.name: p.read_text() for p in app.iterdir()}, turn.unasked) == ({"a": "new"}, [])


async def test_an_ask_function_that_fails_allows_nothing(play, app):
    await play([write("a", expect_error={"code": -32603})], ask=lambda question: 1 / 0)
    await play([write("a", expect_error=DENIED)], ask=lambda question: "no")
    assert not (app / "a").exists()


async def test_reads_and_writes(play, app):
    (app / "f").write_bytes(b"1\r\n2\n3")
    missing = {"code": -32002, "message": "Resource not found"}
    steps = [
        read("f", "1\r\n2\n3"),
        read("f", "2\n3", line=2),
        read("f", "1\r\n", limit=1),
        read("f", "2\n", line=2, limit=1),
        read("f", "1\r\n", line=0, limit=1),
        read("f", "", line=9),
        call("fs/read_text_file", {"path": "${cwd}/no/file"}, expect_error=missing),
        write("deep/er/é.txt", "é\r\n"),
        write("f/under-a-file", expect_error={"code": -32603}),
    ]
    await play(steps, Policy("edit"))
    assert (app / "deep/er/é.txt").read_bytes() == "é\r\n".encode()
    assert (app / "f").read_bytes() == b"1\r\n2\n3"


async def test_nothing_outside_the_folders_is_served(play, app, tmp_path):
    other = tmp_path / "app-other"
    other.mkdir()
    (other / "f").write_text("old")
    (app / "link").symlink_to(other)
    steps = [call("fs/read_text_file", {"path": str(other / "f")}, expect_error=DENIED)]
    for folder in ("../app-other", "link"):
        steps += [read(f"{folder}/f"), write(f"{folder}/f", expect_error=DENIED)]
        steps += [refused("touch g", cwd=f"${{cwd}}/{folder}")]
    await play(steps, Policy("all"))
    assert {path.name: path.read_text() for path in other.iterdir()} == {"f": "old"}


async def test_terminals(play, app):
    (app / "sub").mkdir()
    unknown = {"code": -32002}
    steps = [
        runs("echo a && echo b >&2; exit 3", "a\nb\n", code=3),
        runs("echo", "$HOME; x\n", args=["$HOME; x"]),
        runs("pwd", f"{app}/sub\n", cwd="${cwd}/sub"),
        runs("echo $V", "set\n", env=[{"name": "V", "value": "set"}]),
        runs("cat", ""),
        runs("printf aéé", "é", truncated=True, outputByteLimit=3),
        runs("printf abc", "", truncated=True, outputByteLimit=0),
        runs("yes | head -c 3000000", "${524288*y\n}", truncated=True),
        start("sleep", args=["300"]),
        call("terminal/output", T, expect={"output": "", "exitStatus": None}),
        call("terminal/kill", T),
        call("terminal/wait_for_exit", T, expect={"exitCode": None, "signal": "SIGTERM"}),
        call("terminal/release", T),
        call("terminal/output", T, expect_error=unknown),
        start("sleep 300"),
        call("terminal/wait_for_exit", T, wait=False, save="waiting"),
        call("terminal/release", T),
        {"await": "waiting"},
        call("terminal/create", {"command": "no-such-program"}, expect_error={"code": -32603}),
    ]
    await play(steps, Policy("execute"))


async def test_a_background_process_is_heard_after_its_command_exits(play, app):
    # More than a pipe holds, so it finishes only if it is read.
    later = "until [ -e go ]; do sleep 0.02; done; yes late | head -c 500000; touch done"
    steps = [
        start(f"({later}) & echo early"),
        call("terminal/wait_for_exit", T, expect={"exitCode": 0}),
        write("go"),
        until(f"[ -e '{app}/done' ]"),
        call("terminal/output", T, expect={"output": {"$contains": "early\nlate\n"}}),
    ]
    await play(steps, Policy("all"))


async def test_an_unreleased_terminal_ends_with_its_session(declare, app):
    steps = [start("sleep 300 & echo $! > new; mv new pid; wait"), until(f"[ -e '{app}/pid' ]")]
    async with connect(declare(steps), Harness(Policy("execute"))) as conn:
        session = await conn.new_session(app)
        await session.prompt("go")
        pid = int((app / "pid").read_text())
        os.kill(pid, 0)
        await session.close()
        status = Path(f"/proc/{pid}/status")
        assert not status.exists() or "zombie" in status.read_text()


async def test_the_policy_file_governs_files_and_commands(play, app, tmp_path):
    (app / ".env").write_text("secret")
    (tmp_path / "p.toml").write_text(
        'rules = [{decision = "allow", kinds = ["edit"], paths = ["src/**"]},\n'
        '  {decision = "deny", paths = [".env"]}, {decision = "allow", commands = ["echo ok"]}]'
    )
    steps = [
        write("src/a"),
        write("b", expect_error=DENIED),
        write("src/.env", expect_error=DENIED),
        read(".env"),
        runs("echo ok", "ok\n"),
        refused("echo ok; touch b"),
        refused("echo ok", env=[{"name": "PATH", "value": "."}]),
    ]
    await play(steps, Policy.load(tmp_path / "p.toml"))
    assert sorted(path.name for path in app.rglob("*")) == [".env", "a", "src"]


async def test_elicitations_are_declined_unless_someone_answers(play):
    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    form = {"mode": "form", "message": "Name?", "requestedSchema": schema}
    link = {"mode": "url", "message": "Go", "elicitationId": "e", "url": "https://example.com"}
    await play([call("elicitation/create", p, expect={"action": "decline"}) for p in (form, link)])
    accepted = {"action": "accept", "content": {"name": "Name?"}}
    await play(
        [call("elicitation/create", form, expect=accepted)],
        elicit=lambda request: s.ElicitationAccepted(content={"name": request.message}),
    )
