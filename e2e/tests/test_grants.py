"""How far a yes reaches: over which action, and for how long."""

import anyio
import pytest

from agenthost import Harness, Policy, Rule, connect
from contenox_e2e.scripts import ask, call, tool, tool_ends, update

pytestmark = pytest.mark.anyio

DENIED = {"expect_error": {"message": {"$contains": "Permission denied"}}}
YES = ask("allow_once")
ENDS = tool_ends()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def play(declare, shell):
    async def play(steps, policy=None, answer=lambda question: True):
        async with connect(declare(steps), Harness(policy, ask=answer)) as conn:
            return await (await conn.new_session(shell.workspace)).prompt("go")

    return play


def at(*names):
    return [{"path": f"${{cwd}}/{name}"} for name in names]


def edit(*names, call_id="c"):
    return tool("edit", call_id, locations=at(*names))


def run(command, call_id="c"):
    return tool("execute", call_id, rawInput={"command": command})


def becomes(**fields):
    return update("tool_call_update", toolCallId="c", **fields)


def write(name, **expected):
    return call("fs/write_text_file", {"path": f"${{cwd}}/{name}", "content": "x"}, **expected)


def terminal(command, **expected):
    return call("terminal/create", {"command": command}, **expected)


def only_tool_calls(question):
    return question.tool_call is not None


UNASKED_CHANGES = {
    "a read becomes an edit": [tool("read", locations=at("a")), YES, becomes(kind="edit"), ENDS],
    "an allowed kind becomes an edit": [
        *(tool("other"), YES, becomes(kind="edit", locations=at("a")), ENDS)
    ],
    "an edit becomes a denied kind": [edit("a"), YES, becomes(kind="delete"), ENDS],
    "another path": [edit("a"), YES, becomes(locations=at("a", "b")), ENDS],
    "a denied path, named late": [edit(), YES, becomes(locations=at(".env")), ENDS],
    "a path named after the end": [edit(), ENDS, becomes(locations=at("a"))],
    "an id used again": [edit("a"), YES, ENDS, edit("a"), ENDS],
    "a second change of a served file": [
        *(edit("a"), YES, write("a"), ENDS, edit("a", call_id="d"), tool_ends("d"))
    ],
}
ASKED_FOR = {
    "the path comes late": [edit(), YES, becomes(locations=at("a")), ENDS],
    "all comes late": [YES, edit("a"), ENDS],
    "a draft's path is dropped": [edit("draft"), becomes(locations=at("a")), YES, ENDS],
    "a yes for each path": [edit("a"), YES, becomes(locations=at("b")), YES, ENDS],
    "the end is told twice": [edit("a"), YES, ENDS, ENDS, becomes(title="Edited")],
    "an id used again": [tool("read", locations=at("b")), ENDS, edit("a"), YES, ENDS],
    "each write was asked about": [edit("a"), write("a"), ENDS, ENDS] * 2,
    "the terminal was asked about": [tool("execute"), terminal("true"), ENDS],
}
STRICT = {"deny": "delete", "rules": [Rule("deny", paths=[".env"], kinds=["edit"])]}


@pytest.mark.parametrize("case", UNASKED_CHANGES)
async def test_a_change_beyond_the_yes_stops_the_turn(play, case):
    steps = [*UNASKED_CHANGES[case], {"wait_for": "cancel", "at_most": 5}]
    turn = await play(steps, Policy("other", **STRICT))
    assert (turn.stop_reason, len(turn.unasked)) == ("cancelled", 1)


@pytest.mark.parametrize("case", ASKED_FOR)
async def test_what_was_asked_for_is_not_held_against_the_agent(play, case):
    turn = await play(ASKED_FOR[case], Policy(**STRICT))
    assert (turn.stop_reason, turn.unasked) == ("end_turn", [])


async def test_a_command_that_changes_after_its_yes_is_listed(play):
    steps = [run("ls"), YES, becomes(rawInput={"command": "ls; touch a"}), ENDS]
    steps += [run("ls", "d"), ask("allow_once", "d"), tool_ends("d")]
    assert [call.id for call in (await play(steps)).unasked] == ["c"]


async def test_a_yes_to_another_kind_opens_no_file(play, shell):
    (shell.workspace / "a").write_text("secret")
    read = call("fs/read_text_file", {"path": "${cwd}/a"}, **DENIED)
    policy = Policy(rules=[Rule("ask", kinds=["read"], paths=["a"])])
    turn = await play([tool("think", locations=at("a")), YES, read], policy, only_tool_calls)
    assert [permission.outcome for permission in turn.permissions] == ["allowed", "denied"]


async def test_a_path_in_the_home_folder_is_not_taken_for_one_in_the_session(play):
    steps = [tool("edit", rawInput={"file_path": "~/notes.md"}), ask("reject_once"), ENDS]
    turn = await play(steps, Policy(rules=[Rule("allow", paths=["*.md"])]), None)
    assert (len(turn.unasked), turn.changed_files_unasked) == (1, False)


async def test_source_code_is_not_taken_for_a_path(play):
    steps = [tool("edit", rawInput={"path": "src/a", "source": "print()"}), YES, ENDS]
    turn = await play(steps, Policy(rules=[Rule("allow", paths=["src"])]), None)
    assert turn.unasked == []


async def test_a_cancelled_turn_changes_nothing_more(declare, shell):
    refused = [write("a", **DENIED), terminal("touch a", **DENIED), ask(None)]
    first = [edit("a"), YES, {"say": "Busy"}, {"wait_for": "cancel"}, *refused]
    first += [{"stop": "cancelled"}, *refused, update("usage_update", used=1, size=1)]
    heard_out = anyio.Event()

    class Cancelling(Harness):
        async def on_update(self, session, update):
            if update.session_update == "agent_message_chunk":
                await session.cancel()
            elif update.session_update == "usage_update":
                heard_out.set()

    async with connect(declare([first, [write("b")]]), Cancelling(Policy("all"))) as conn:
        session = await conn.new_session(shell.workspace)
        await session.prompt("go")
        with anyio.fail_after(20):
            await heard_out.wait()
        await session.prompt("again")
    assert [path.name for path in shell.workspace.iterdir()] == ["b"]


async def test_a_yes_covers_no_file_call_after_its_turn(declare, shell):
    asked_again = anyio.Event()

    def answer(question):
        if question.tool_call is None:
            asked_again.set()
        return only_tool_calls(question)

    turn_over = {"spawn": ["sh", "-c", "until [ -e '${cwd}/over' ]; do sleep 0.02; done"]}
    steps = [edit("a"), YES, {"stop": "end_turn"}, turn_over | {"wait": True}, write("a", **DENIED)]
    async with connect(declare(steps), Harness(ask=answer)) as conn:
        await (await conn.new_session(shell.workspace)).prompt("go")
        (shell.workspace / "over").touch()
        with anyio.fail_after(20):
            await asked_again.wait()
    assert not (shell.workspace / "a").exists()
