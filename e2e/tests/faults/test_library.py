"""Each fault of the wire, of order and of the process, as a caller of agenthost meets it."""

import anyio
import psutil
import pytest

from agenthost import (
    AgentError,
    AgentFailed,
    BadRequest,
    Harness,
    LoginRequired,
    ScriptedHarness,
    connect,
)
from agenthost.session.stream import BUFFERED_UPDATES
from agentregistry import AgentConfig, ResolvedAgent
from contenox_e2e.faults import FATAL, LAUNCHER, SURVIVABLE, script_env
from libacp import Limits, encode

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
both_backends = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def playing(tmp_path, processes):
    """Gives a mockpeer with a script. Afterwards, not even a moment's grace finds a process."""

    def agent(script, launcher=()):
        command, *args = [*launcher, "mockpeer"]
        config = {"command": command, "args": args, "env": script_env(script, tmp_path)}
        return ResolvedAgent("mock", AgentConfig.parse(config, "the test"))

    yield agent
    processes.assert_none_left()


async def one_turn(agent, harness=None, prompt="Go", **options):
    async with connect(agent, harness, **options) as conn:
        session = await conn.new_session()
        return await session.prompt(prompt)


def said(harness):
    chunks = [u for u in harness.updates if u.session_update == "agent_message_chunk"]
    return "".join(chunk.content.text for chunk in chunks)


# `agent check` runs the same two tables on asyncio.
@pytest.mark.parametrize("anyio_backend", ["trio"])
@pytest.mark.parametrize("script", SURVIVABLE)
async def test_the_turn_survives(script, playing, caplog):
    right, harness = SURVIVABLE[script], ScriptedHarness()

    turn = await one_turn(playing(script), harness)

    assert (turn.stop_reason, turn.text) == ("end_turn", right.text)
    assert said(harness) == (right.chunks or right.text)
    assert len(caplog.messages) == len(right.warnings)
    assert all(warning in caplog.text for warning in right.warnings)


@both_backends
@pytest.mark.parametrize("script", FATAL)
async def test_the_failure_carries_its_facts(script, playing):
    right, harness = FATAL[script], ScriptedHarness()

    with pytest.raises(AgentFailed, match=right.says) as caught:
        await one_turn(playing(script), harness)

    error = caught.value
    assert (error.phase, error.stderr, said(harness)) == (right.phase, right.stderr, right.text)
    assert error.command.endswith("mockpeer")
    if right.exit_code or right.signal:
        assert (error.exit_code, error.signal) == (right.exit_code, right.signal)


async def test_a_stream_gives_what_came_before_the_failure_and_later_calls_fail_too(playing):
    async with connect(playing("exit-mid-turn")) as conn:
        session = await conn.new_session()
        async with session.stream("Go", collect=True) as updates:
            assert (await anext(updates)).content.text == "A"
            with pytest.raises(AgentFailed, match="status 7"):
                await anext(updates)
        assert (session.turn.text, session.turn.stop_reason, conn.closed) == ("A", None, True)
        with pytest.raises(AgentFailed, match="status 7"):
            await session.prompt("Again")
        with pytest.raises(AgentFailed, match="status 7"):
            await conn.new_session()


async def test_calls_after_our_own_close_are_the_callers_mistake(playing):
    async with connect(playing("null-results")) as conn:
        session = await conn.new_session()

    for call in (conn.new_session, lambda: session.prompt("Go"), lambda: session.set_mode("code")):
        with pytest.raises(BadRequest, match="closed"):
            await call()


async def test_a_burst_is_handled_before_prompt_returns(playing):
    async with connect(playing("burst-then-exit")) as conn:
        turn = await (await conn.new_session()).prompt("Go")
        assert turn.text == SURVIVABLE["burst-then-exit"].text


async def test_unknown_values_reach_the_caller(playing):
    harness = ScriptedHarness()

    turn = await one_turn(playing("unknown-values"), harness)

    _, weather, _, thought, _ = map(encode, harness.updates)
    assert weather == {"sessionUpdate": "weather", "sky": "clear"}
    assert thought["content"] == {"type": "hologram", "depth": 3}
    assert [(call.kind, call.status) for call in turn.tool_calls] == [("teleport", "paused")]


async def test_a_null_result_is_an_empty_one(playing):
    async with connect(playing("null-results")) as conn:
        await conn.login("key")
        await (await conn.new_session()).set_mode("code")
        session = await conn.continue_session("earlier")
        assert (await session.prompt("Go")).text == "AB"


@pytest.mark.parametrize("script", ["history-on-load", "history-after-load", "history-on-resume"])
async def test_history_is_no_part_of_the_next_reply(script, playing):
    async with connect(playing(script)) as conn:
        session = await conn.continue_session("earlier")
        turn = await session.prompt("Go")

    assert turn.text == "AB"
    assert [update.content.text for update in session.history] == ["old question", "old answer"]


async def test_an_update_between_turns_stays_with_the_turn_before(playing):
    late = anyio.Event()

    class Watching(Harness):
        async def on_update(self, session, update):
            if update.content.text == "B":
                late.set()

    async with connect(playing("late-update"), Watching()) as conn:
        session = await conn.new_session()
        first = await session.prompt("One")
        await late.wait()
        second = await session.prompt("Two")

    assert (first.text, second.text) == ("AB", "AB")


async def test_a_huge_message_is_read(playing):
    assert len((await one_turn(playing("huge-message"))).text) == 40 * 1024**2


async def test_only_a_tools_latest_output_is_held(playing):
    [call] = (await one_turn(playing("repeated-tool-output"))).tool_calls

    assert [item.content.text for item in call.content] == ["x" * 65536 + "799"]


@both_backends
async def test_a_slow_consumer_slows_the_agent_and_loses_nothing(playing):
    received, numbers, most_ahead = [], [], 0
    agent = playing({"turn": [{"say": "${i} ${1000*x}", "repeat": 3000}]})

    async with connect(agent, tap=lambda *frame: received.append(None)) as conn:
        session = await conn.new_session()
        async with session.stream("Go") as updates:
            async for update in updates:
                numbers.append(int(update.content.text.split()[0]))
                # The reader gets every chance to run ahead.
                if len(numbers) % 100 == 0:
                    await anyio.wait_all_tasks_blocked()
                most_ahead = max(most_ahead, len(received) - len(numbers))

    assert BUFFERED_UPDATES / 2 < most_ahead < 500
    assert numbers == list(range(3000))


async def test_an_error_answer_is_typed_and_the_agent_lives_on(playing):
    async with connect(playing("internal-error")) as conn:
        session = await conn.new_session()
        for _ in range(2):
            with pytest.raises(AgentError, match="the quota is used up") as caught:
                await session.prompt("Go")

    error = caught.value
    assert (error.phase, error.code) == ("session/prompt", -32603)
    assert error.data == {"details": "the quota is used up"}


async def test_no_login_is_started_unasked(playing):
    frames = []

    with pytest.raises(LoginRequired, match=r"(?s)Log in with a browser.*Use an API key"):
        await one_turn(playing("needs-login"), tap=lambda _, line: frames.append(line))

    assert not any(b"authenticate" in frame for frame in frames)


@pytest.mark.parametrize("script", ["cancel-as-end-turn", "long-turn", "silent"])
async def test_a_turn_that_we_cancel_is_cancelled_whatever_the_agent_does(script, playing):
    async with connect(playing(script)) as conn:
        session = await conn.new_session()
        async with session.stream("Go", collect=True) as updates:
            async for _ in updates:
                await session.cancel()

    assert (updates.turn.stop_reason, updates.turn.text) == ("cancelled", "A")


@both_backends
async def test_no_child_outlives_an_agent_under_a_launcher(playing):
    async with connect(playing("children", LAUNCHER)) as conn:
        turn = await (await conn.new_session()).prompt("Go")
        children = [psutil.Process(int(pid)) for pid in turn.text.split()]

    assert len(children) == 3
    assert not any(child.is_running() and child.status() != "zombie" for child in children)


async def test_a_prompt_past_the_limit_is_refused_and_the_session_goes_on(playing):
    async with connect(playing("crlf"), limits=Limits(message_bytes=2048)) as conn:
        session = await conn.new_session()
        with pytest.raises(BadRequest, match=r"limit of 2048 bytes.*Limits\.message_bytes"):
            await session.prompt("x" * 2048)
        assert (await session.prompt("Go")).text == "AB"


async def test_a_harness_that_raises_fails_only_its_own_request(playing):
    class Broken(ScriptedHarness):
        async def session_update(self, notification):
            raise RuntimeError("a bug")

        async def request_permission(self, request):
            raise RuntimeError("a bug")

    question = {"toolCall": {"toolCallId": "1"}, "options": []}
    ask = {"request": "session/request_permission", "params": question}
    turn = [{"say": "A"}, ask | {"expect_error": {"code": -32603}}, {"say": "B"}]

    assert (await one_turn(playing({"turn": turn}), Broken())).messages == ["A", "B"]


@both_backends
async def test_the_callers_own_error_comes_out_as_itself(playing):
    with pytest.raises(KeyError, match="mine"):
        async with connect(playing("silent")) as conn:
            session = await conn.new_session()
            async with session.stream("Go") as updates:
                await anext(updates)
                raise KeyError("mine")
