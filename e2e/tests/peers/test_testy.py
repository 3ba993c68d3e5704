"""Every scenario of testy, the Rust SDK's test agent, through the registry and the host.

A scenario ends with a report, which has a line `step: outcome` for each thing that testy did.
"""

import json
import shlex
from contextlib import asynccontextmanager

import anyio
import pytest

from agenthost import Harness, Policy, connect
from agentregistry import Registry
from contenox_e2e import peers
from libacp import schema as s

pytestmark = pytest.mark.anyio

SCENARIOS = [
    "session_updates",
    "content",
    "tool_calls",
    "callbacks",
    "elicitations",
    "cancel_status",
    "wait_for_cancel",
    "full",
]
# testy expects these answers from a client, and names them in the first word of each question.
ANSWERS = {
    "Accept": s.ElicitationAccepted(),
    "Decline": s.ElicitationDeclined(),
    "Cancel": s.ElicitationCancelled(),
}
FORM = {"name": "Ada", "confidence": 0.5, "age": 36, "confirmed": True, "tags": ["rust", "acp"]}
ELICITED = {
    "elicitation/form_session_accept": "ok accept content_fields=5",
    "elicitation/form_session_decline": "ok decline",
    "elicitation/form_request_cancel": "ok cancel",
    "elicitation/url_session_accept": "ok accept content_fields=0",
    "elicitation/complete_session_url": "sent",
    "elicitation/url_request_decline": "ok decline",
    "elicitations": "completed",
}
# A part of each outcome, which testy prints in Rust's debug format.
SERVED = {
    "session/request_permission": 'PermissionOptionId("allow_once")',
    "fs/write_text_file": "ok Write",
    "fs/read_text_file": r'content: "written by testy\n"',
    "terminal/create": "ok Create",
    "terminal/output": "ok TerminalOutput",
    "terminal/wait_for_exit": "exit_code: Some(0)",
    "terminal/kill": "ok Kill",
    "terminal/release": "ok Release",
}


class Watcher(Harness):
    """Keeps each update, and answers each question as testy expects."""

    def __init__(self, policy=None, ask=None):
        super().__init__(policy, ask=ask, elicit=self.answer)
        self.updates = []

    async def on_update(self, session, update):
        self.updates.append(update)

    def answer(self, question):
        wanted = question.message.split()[0]
        if wanted == "Accept" and isinstance(question, s.FormElicitation):
            return s.ElicitationAccepted(content=FORM)
        return ANSWERS[wanted]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def folder(shell):
    """The folder that testy works in."""
    return shell.workspace


@pytest.fixture
def declare_testy(use_peer, contenox, folder, wire):
    """Declares testy behind the spy. Afterwards, our frames are valid."""
    # testy names fixed paths in /tmp. They are rewritten, so that it keeps to the test's folder.
    rewrite = f's|/tmp/testy-|{folder}/testy-|g; s|"/tmp"|"{folder}"|'
    line = f"{shlex.join(use_peer(peers.TESTY))} | sed -u {shlex.quote(rewrite)}"

    def declare(*options):
        contenox("agent", "add", "testy", *options, "--", *wire.spy_on(["sh", "-c", line]))

    yield declare
    wire.assert_valid("client")


@pytest.fixture
def testy_session(declare_testy, folder):
    """Opens a session of testy under a harness. The options go to `contenox agent add`."""

    @asynccontextmanager
    async def open_session(harness=None, *options, cwd=folder):
        declare_testy(*options)
        with Registry.open() as registry:
            agent = registry.resolve("testy")
        async with connect(agent, harness) as conn:
            yield await conn.new_session(cwd)

    return open_session


def allowing_all():
    return Watcher(Policy(allow={"all"}))


def report_of(turn):
    assert turn.stop_reason == "end_turn"
    return dict(line.split(": ", 1) for line in turn.messages[-1].splitlines())


def assert_served(report, folder):
    assert all(part in report[step] for step, part in SERVED.items()), report
    assert report.items() >= ELICITED.items()
    assert (folder / "testy-write.txt").read_text() == "written by testy\n"


async def test_these_are_all_of_its_scenarios(testy_session):
    async with testy_session() as session:
        turn = await session.prompt("help")

    assert f"echo <message>, {', '.join(SCENARIOS)}. " in turn.text


async def test_session_updates_are_all_typed_and_reach_the_session(testy_session, wire):
    watcher = allowing_all()
    async with testy_session(watcher) as session:
        await session.set_mode("plan")
        await session.set_option("verbosity", "brief")
        turn = await session.prompt("session_updates")

    assert report_of(turn)["session_updates"] == "sent"
    sent = [frame["params"]["update"] for frame in wire.frames("agent", "session/update")]
    assert [update.session_update for update in watcher.updates] == [
        update["sessionUpdate"] for update in sent
    ]
    assert not any(isinstance(update, s.UnknownSessionUpdate) for update in watcher.updates)
    assert len({type(update) for update in watcher.updates}) == 11
    assert (session.mode, session.options[0].current_value) == ("plan", "brief")
    assert [command.name for command in session.commands] == ["full", "callbacks", "elicitations"]
    assert (turn.usage.used, turn.usage.size) == (128, 4096)


async def test_content_of_each_kind_arrives_and_only_text_is_the_reply(testy_session):
    watcher = Watcher()
    async with testy_session(watcher) as session:
        turn = await session.prompt("content")

    chunks = [update for update in watcher.updates if isinstance(update, s.AgentMessageChunk)]
    kinds = ["text", "image", "audio", "resource_link", "resource", "text"]
    assert [chunk.content.type for chunk in chunks] == kinds
    assert turn.messages == ["text content block", "scenario: content\ncontent_blocks: 1"]


async def test_tool_calls_are_merged_from_their_updates(testy_session, folder):
    async with testy_session(Harness(Policy(allow={"edit"}))) as session:
        turn = await session.prompt("tool_calls")

    read, edit = turn.tool_calls
    assert report_of(turn)["tool_calls"] == "sent"
    assert (read.kind, read.status, read.raw_output) == ("read", "completed", {"bytes": 12})
    assert [place.path for place in read.locations] == [f"{folder}/testy-input.txt"]
    assert [(diff.old_text, diff.new_text) for diff in edit.diffs] == [("before\n", "after\n")]
    assert [entry.status for entry in turn.plan] == ["completed", "in_progress", "pending"]
    assert turn.unasked == []


def test_its_unasked_edit_fails_a_job_under_the_default_policy(declare_testy, contenox):
    declare_testy()

    result = json.loads(contenox("run", "testy", "tool_calls", "--json", expect=6).stdout)

    assert [call["title"] for call in result["unasked"]] == ["Apply deterministic edit"]


async def test_callbacks_are_served(testy_session, folder):
    async with testy_session(allowing_all()) as session:
        assert_served(report_of(await session.prompt("callbacks")), folder)


async def test_callbacks_are_denied_by_the_default_policy(testy_session, folder):
    async with testy_session() as session:
        report = report_of(await session.prompt("callbacks"))

    assert 'PermissionOptionId("reject_once")' in report["session/request_permission"]
    assert "edit needs approval" in report["fs/write_text_file"]
    assert "-32002" in report["fs/read_text_file"]
    assert "execute needs approval" in report["terminal/create"]
    assert report["elicitation/form_session_accept"] == "ok decline"
    assert list(folder.iterdir()) == []


async def test_callbacks_are_confined_to_the_sessions_folder(testy_session, folder, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    async with testy_session(allowing_all(), cwd=elsewhere) as session:
        report = report_of(await session.prompt("callbacks"))

    for step in ("fs/write_text_file", "fs/read_text_file", "terminal/create"):
        assert report[step].startswith("error") and "outside" in report[step]
    assert list(folder.iterdir()) == []


async def test_callbacks_are_cancelled_while_a_permission_waits(testy_session, wire):
    async def cancel_instead(question):
        await session.cancel()
        await anyio.sleep_forever()

    async with testy_session(Watcher(ask=cancel_instead)) as session:
        turn = await session.prompt("callbacks")

    assert turn.stop_reason == "cancelled"
    assert {"outcome": {"outcome": "cancelled"}} in [f.get("result") for f in wire.frames("client")]
    assert wire.frames("agent", "fs/write_text_file") == []


async def test_elicitations_of_each_mode_and_scope_are_answered(testy_session):
    async with testy_session(Watcher()) as session:
        report = report_of(await session.prompt("elicitations"))

    assert report == {"scenario": "elicitations"} | ELICITED


async def test_wait_for_cancel_ends_and_no_cancel_is_left_for_the_next_turn(testy_session, wire):
    async with testy_session() as session:
        async with session.stream("wait_for_cancel") as updates:
            await session.cancel()
            assert [update async for update in updates] == []
        status = report_of(await session.prompt("cancel_status"))

    assert {"stopReason": "cancelled"} in [frame.get("result") for frame in wire.frames("agent")]
    assert status["cancel_status"] == "not_cancelled"


async def test_full_runs_to_its_end(testy_session, folder):
    async with testy_session(allowing_all()) as session:
        turn = await session.prompt("full")

    report = report_of(turn)
    assert_served(report, folder)
    assert report["terminal/create_for_tool_call"].startswith("ok")
    assert report["terminal/release_for_tool_call"].startswith("ok")
    assert report["cancel_status"] == "not_cancelled"
    completed = [call.kind for call in turn.tool_calls if call.status == "completed"]
    assert completed == ["read", "edit", "execute"]


async def test_it_lists_and_calls_the_tool_of_a_declared_mcp_server(
    testy_session, use_peer, contenox
):
    contenox("mcp", "add", "echo", "--", *use_peer(peers.RUST_MCP_ECHO))
    call = {"command": "call_tool", "server": "echo", "tool": "echo", "params": {"message": "hi"}}
    async with testy_session(None, "--mcp", "echo") as session:
        listed = await session.prompt(json.dumps({"command": "list_tools", "server": "echo"}))
        called = await session.prompt(json.dumps(call))

    assert listed.text == "Available tools:\n  - echo: Echoes back the input message"
    assert called.text.startswith("OK: ") and '"Echo: hi"' in called.text
