"""Connections, sessions, turns and streams. The agent is a real process, unless `in_memory`."""

import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from runpy import run_path

import anyio
import pytest

from agenthost import (
    AgentError,
    AgentFailed,
    BadRequest,
    Harness,
    Policy,
    ScriptedHarness,
    connect,
    named_session,
)
from agenthost.harness import Folders, OutsideFolders, Terminals, read_text, write_text
from agenthost.launch.running import RunningAgent
from agenthost.session import connecting, stream
from agentregistry import ConflictError, Registry
from libacp import RpcError, UnimplementedClient, background_tasks, memory_pair, serve

TINY = [sys.executable, str(Path(__file__).parent / "samples" / "tiny_agent.py")]

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
def in_memory(monkeypatch):
    """Serves the same agent over a stream in memory, for a test that is not about its process."""

    @asynccontextmanager
    async def start_agent(launch):
        ours, theirs = memory_pair()
        async with background_tasks() as tasks:
            tasks.start_soon(serve, theirs, run_path(TINY[1])["Tiny"])
            yield RunningAgent(launch, ours)

    monkeypatch.setattr(connecting, "start_agent", start_agent)


def counted(last):
    return "".join(f"{number} " for number in range(last))


async def facts(conn):
    return await conn.remote.conn.request("_facts", {})


def assert_gone(pid):
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


class Watcher(Harness):
    def __init__(self):
        super().__init__()
        self.seen = 0
        self.spoke = anyio.Event()

    async def on_update(self, session, update):
        self.seen += 1
        self.spoke.set()


async def test_a_conversation_from_connect_to_closed(tmp_path):
    async with connect(TINY) as conn:
        assert (conn.info.name, conn.closed) == ("tiny", False)
        pid = (await facts(conn))["pid"]
        session = await conn.new_session(tmp_path)
        first, second = await session.prompt("say é"), await session.prompt(["count 3"])
        assert (first.text, first.stop_reason, second.text) == ("é", "end_turn", "0 1 2 ")
        assert (session.cwd, session.mode, session.modes) == (tmp_path, "calm", ["calm", "bold"])
        await session.set_mode("bold")
        assert session.mode == "bold"

        await session.close()
        assert (await facts(conn))["open"] == []
        with pytest.raises(BadRequest, match="closed"):
            await session.prompt("say more")
        left_open = await conn.new_session(tmp_path)
    assert conn.closed
    assert_gone(pid)
    for late in (conn.new_session, lambda: left_open.prompt("say more")):
        with pytest.raises(BadRequest, match="closed"):
            await late()


async def test_close_ends_a_running_turn_and_the_process():
    watcher = Watcher()
    async with connect(TINY, watcher) as conn, anyio.create_task_group() as tasks:
        pid = (await facts(conn))["pid"]
        session = await conn.new_session()
        tasks.start_soon(session.prompt, "wait")
        await watcher.spoke.wait()
        await conn.close()
        assert conn.closed
        assert_gone(pid)
    assert session.turn.stop_reason == "cancelled"


async def test_the_blocks_own_error_comes_out_plain_and_leaves_no_process():
    with pytest.raises(KeyError):
        async with connect(TINY) as conn:
            pid = (await facts(conn))["pid"]
            raise KeyError
    assert conn.closed
    assert_gone(pid)


async def test_failures_keep_the_text_and_tell_the_facts():
    async with connect(TINY) as conn:
        session = await conn.new_session()
        with pytest.raises(AgentError) as answered:
            await session.prompt("fail A")
        assert (answered.value.code, answered.value.data) == (-32603, {"why": "asked to"})
        assert (session.turn.text, session.turn.stop_reason) == ("A", None)

        seen = []
        with pytest.raises(AgentFailed) as died:
            async with session.stream("die B") as updates:
                async for update in updates:
                    seen.append(update.content.text)
        assert (seen, died.value.exit_code, died.value.stderr) == (["B"], 7, "last words")
        assert conn.closed


async def test_wrong_requests_are_refused_by_name(tmp_path):
    for command, error in [("a string", BadRequest), ([str(tmp_path / "missing")], AgentFailed)]:
        with pytest.raises(error):
            async with connect(command):
                pass
    async with connect(TINY, folders=[tmp_path]) as conn:
        for cwd, problem in [(tmp_path / "no", "not a folder"), (tmp_path.parent, "outside")]:
            with pytest.raises(BadRequest, match=problem):
                await conn.new_session(cwd)


async def test_prompts_on_one_session_take_turns(in_memory):
    texts = []
    async with connect(TINY) as conn:
        session = await conn.new_session()

        async def count_to(last):
            texts.append((await session.prompt(f"count {last}")).text)

        async with anyio.create_task_group() as tasks:
            for last in (100, 200, 300):
                tasks.start_soon(count_to, last)
    assert sorted(texts, key=len) == [counted(100), counted(200), counted(300)]


async def test_each_way_to_cancel_leaves_the_session_usable():
    watcher = Watcher()
    async with connect(TINY, watcher) as conn:
        session = await conn.new_session()
        async with background_tasks() as tasks:
            tasks.start_soon(session.prompt, "wait")
            await watcher.spoke.wait()
        abandoned = session.turn

        async with session.stream("wait") as cancelled:
            async for _ in cancelled:
                await session.cancel()

        async with session.stream("count 5000") as left:
            await anext(left)
        async with session.stream("wait") as left:
            await anext(left)

        assert (await session.prompt("say again")).text == "again"
    assert [t.stop_reason for t in (abandoned, cancelled.turn, left.turn)] == ["cancelled"] * 3


async def test_a_slow_reader_holds_the_agent_back_and_loses_nothing():
    watcher = Watcher()
    async with connect(TINY, watcher) as conn:
        session = await conn.new_session()
        texts = []
        async with session.stream("count 2000") as updates:
            async for update in updates:
                texts.append(update.content.text)
                await anyio.lowlevel.checkpoint()
                assert watcher.seen - len(texts) <= stream.BUFFERED_UPDATES
    assert ("".join(texts), updates.turn.stop_reason) == (counted(2000), "end_turn")
    with pytest.raises(BadRequest, match="collect=True"):
        _ = updates.turn.text


async def test_a_streams_body_may_call_the_agent_and_run_other_turns(in_memory):
    async with connect(TINY) as conn:
        session = await conn.new_session()
        async with session.stream("count 1000", collect=True) as updates:
            texts = [(await anext(updates)).content.text]
            await session.set_mode("bold")
            other = await conn.new_session()
            assert (await other.prompt("count 200")).text == counted(200)
            async with other.stream("count 200") as inner:
                assert "".join([u.content.text async for u in inner]) == counted(200)
            assert len((await conn.continue_session("earlier")).history) == 1
            assert (await session.prompt("say next")).text == "next"
            texts += [update.content.text async for update in updates]
    assert "".join(texts) == updates.turn.text == counted(1000)


async def test_a_stream_that_falls_too_far_behind_its_body_fails_by_name(in_memory, monkeypatch):
    monkeypatch.setattr(stream, "OVERTAKEN_UPDATES", 100)
    async with connect(TINY) as conn:
        session = await conn.new_session()
        async with session.stream("count 500") as updates:
            await session.prompt("say next")
            with pytest.raises(BadRequest, match="limit of 100 updates"):
                _ = [update async for update in updates]


async def test_a_scripted_harness_answers_from_its_list_and_records(in_memory):
    harness = ScriptedHarness(["allow_once", "allow_always"])
    async with connect(TINY, harness) as conn:
        session = await conn.new_session()
        answers = [(await session.prompt("ask edit")).text for _ in range(3)]
    assert answers == ["allow_once", "reject_once", "reject_once"]
    assert [update.content.text for update in harness.updates] == answers
    assert [request.tool_call.kind for request in harness.permission_requests] == ["edit"] * 3


async def test_an_unimplemented_client_refuses_callbacks(in_memory):
    async with connect(TINY, UnimplementedClient()) as conn:
        session = await conn.new_session()
        with pytest.raises(AgentError, match="Method not found"):
            await session.prompt("ask edit")


async def test_one_harness_serves_many_agents_and_sessions_at_once(in_memory, tmp_path):
    folders = [tmp_path / f"{agent}{session}" for agent in "abc" for session in "123"]
    asked, all_asked, turns = [], anyio.Event(), {}

    async def ask(question):
        asked.append(question)
        if len(asked) == len(folders):
            all_asked.set()
        await all_asked.wait()
        return True

    harness = Harness(Policy(), ask=ask)

    async def work_in(conn, folder):
        folder.mkdir()
        turns[folder] = await (await conn.new_session(folder)).prompt(f"write {folder.name}")

    async def drive(own):
        async with connect(TINY, harness) as conn, anyio.create_task_group() as tasks:
            for folder in own:
                tasks.start_soon(work_in, conn, folder)

    async with anyio.create_task_group() as tasks:
        for first in (0, 3, 6):
            tasks.start_soon(drive, folders[first : first + 3])
    for folder in folders:
        assert (folder / "note.txt").read_text() == folder.name
        assert [p.title for p in turns[folder].permissions] == [f"Write {folder}/note.txt"]


async def test_a_named_session_is_saved_locked_and_continued(in_memory, tmp_path):
    with Registry.open(tmp_path / "state") as registry:
        async with connect(TINY) as conn, named_session(conn, registry, "n", tmp_path) as first:
            await first.prompt("say one")
            with pytest.raises(ConflictError, match="in use"):
                async with named_session(conn, registry, "n"):
                    pass
        async with (
            connect(TINY) as conn,
            named_session(conn, registry, "n") as second,
            second.stream("say two") as updates,
        ):
            assert [update.content.text async for update in updates] == ["two"]
        assert (second.id, second.cwd, len(second.history)) == (first.id, tmp_path, 1)
        assert [turn.reply for turn in registry.sessions.transcript("n")] == ["one", "two"]


async def test_the_parts_work_without_a_connection(tmp_path):
    folders = Folders(tmp_path)
    write_text(folders.confine("new/a.txt"), "one\ntwo\n")
    assert read_text(folders.confine("new/a.txt"), line=2) == "two\n"
    with pytest.raises(OutsideFolders):
        folders.confine("../a.txt")
    async with background_tasks() as tasks:
        terminals = Terminals(tasks)
        name = await terminals.create(["cat", "new/a.txt"], folders.cwd, os.environ)
        assert (await terminals.get(name).wait()).exit_code == 0
        assert terminals.get(name).output().output == "one\ntwo\n"
        await terminals.release(name)
        with pytest.raises(RpcError, match="No terminal"):
            terminals.get(name)
