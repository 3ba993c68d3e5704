"""Permission questions at a terminal, in `run` and in `chat`."""

import os
import termios
import threading
import time

import anyio
import pytest

from contenox_e2e.terminal import CTRL_C, CTRL_D, ENTER
from contenoxcli.chat.editor import DRAFT_PAUSE_SECONDS
from contenoxcli.terminal.person import PAUSE_SECONDS, TerminalPerson

pytestmark = pytest.mark.slow

PROMPT = "Allow? [y/N/1-3]"
DIFF = {"type": "diff", "path": "${cwd}/a", "oldText": "old\n", "newText": "new\x1b[5m\n"}
KINDS = {"never": "reject_once", "always": "allow_always", "once": "allow_once"}
ASK = [
    {
        "request": "session/request_permission",
        "params": {
            "toolCall": {"toolCallId": "1", "title": "Edit a", "kind": "edit", "content": [DIFF]},
            "options": [{"optionId": i, "name": "Yes", "kind": kind} for i, kind in KINDS.items()],
        },
        "save": "answer",
    },
    {"say": "got ${answer.outcome|json}\n"},
]
# The test makes this file when it has typed what must come before the question.
GATE = [{"say": "ready\n"}, {"spawn": ["sh", "-c", "read _ < $0", "${cwd}/gate"], "wait": True}]
MEANWHILE = [
    ASK[0] | {"wait": False},
    GATE[1],
    {"say": "meanwhile\n"},
    {
        "update": {
            "sessionUpdate": "tool_call",
            "toolCallId": "2",
            "title": "Read b",
            "status": "in_progress",
            "kind": "read",
        }
    },
    {"wait_for": "cancel"},
]
both = pytest.mark.parametrize("command", ["run", "chat"])


@pytest.fixture
def asked(declare_mock, terminal):
    def start(command, turn=ASK):
        declare_mock({"turn": turn})
        return terminal(f"exec contenox {command} mock go")

    return start


@pytest.fixture
def open_gate(shell):
    shell.run(["mkfifo", "gate"])
    return lambda: (shell.workspace / "gate").write_text("\n")


@both
@pytest.mark.parametrize(
    ("typed", "option"), [("y", "once"), ("n", "never"), ("", "never"), ("2", "always")]
)
def test_the_diff_is_shown_and_the_answer_picks_an_option(asked, command, typed, option):
    screen = asked(command)
    screen.see(PROMPT)
    assert "  -old\n  +new\\x1b[5m\n  1. reject_once: Yes" in screen.text
    screen.press(typed, ENTER)
    screen.see(f'"{option}"')


def test_a_chat_colours_the_diff_and_shows_it_once(asked):
    call = {"sessionUpdate": "tool_call", **ASK[0]["params"]["toolCall"]}
    done = {"sessionUpdate": "tool_call_update", "toolCallId": "1", "status": "completed"}
    screen = asked("chat", [{"update": call}, *ASK, {"update": done}, {"say": "finished"}])
    screen.see(PROMPT)
    assert screen.colour_of("  -old") == "red"
    screen.answer(PROMPT, "y")
    screen.see("finished")
    assert screen.lines.count("  -old") == 1


@both
def test_other_words_are_asked_again_and_ctrl_d_is_no(asked, command):
    screen = asked(command)
    screen.answer(PROMPT, "yesterday")
    screen.answer(PROMPT, "4")
    screen.press(CTRL_D)
    screen.see('"never"')


def test_run_asks_on_the_terminal_when_stdin_and_stdout_are_not_one(shell, declare_mock, terminal):
    declare_mock({"turn": ASK})
    screen = terminal("echo y | contenox run mock go > reply")
    screen.answer(PROMPT, "n")
    assert screen.exit_code() == 0
    assert "  -old" in screen.text
    assert '"never"' in (shell.workspace / "reply").read_text()


def test_ctrl_c_at_the_question_ends_run(asked, processes):
    screen = asked("run")
    screen.see(PROMPT)
    screen.press(CTRL_C)
    assert screen.exit_code() == 130
    assert '"cancelled"' in screen.text
    processes.assert_none_left()


@pytest.mark.parametrize(
    ("keys", "outcomes"), [(CTRL_C, ['"cancelled"']), (CTRL_C + ENTER, ['"cancelled"', '"never"'])]
)
def test_ctrl_c_at_the_question_cancels_only_the_turn_of_a_chat(asked, keys, outcomes):
    screen = asked("chat", [ASK, [{"say": "heard <${prompt}>"}]])
    screen.see(PROMPT)
    screen.press("y", keys)
    screen.see("Cancelled.")
    assert any(outcome in screen.text for outcome in outcomes)
    screen.press("next", ENTER)
    screen.see("heard <next>")


@pytest.mark.anyio
async def test_a_line_that_ctrl_c_took_back_does_not_block_the_reader(monkeypatch):
    keyboard, device = os.openpty()
    wait_readable = anyio.wait_readable

    async def then_ctrl_c(descriptor):
        await wait_readable(descriptor)
        termios.tcflush(descriptor, termios.TCIFLUSH)
        reading.cancel()

    monkeypatch.setattr(anyio, "wait_readable", then_ctrl_c)
    person = TerminalPerson(os.ttyname(device))
    rescue = threading.Timer(10, os.write, (keyboard, b"blocked\n"))
    async with person.attention():
        os.write(keyboard, b"y\n")
        rescue.start()
        with anyio.CancelScope() as reading:
            await person.read_line(PROMPT)
    rescue.cancel()
    os.close(keyboard)
    os.close(device)
    assert reading.cancelled_caught


def test_run_takes_no_type_ahead_for_an_answer(asked, open_gate):
    screen = asked("run", GATE + ASK)
    screen.see("ready")
    screen.press("y", ENTER, "y")
    open_gate()
    screen.answer(PROMPT, "")
    screen.see('"never"')


def test_a_chat_keeps_type_ahead_and_the_draft_for_messages(asked, open_gate):
    screen = asked("chat", [GATE + ASK, [{"say": "heard <${prompt}>"}]])
    screen.see("ready")
    typed = time.monotonic()
    screen.press("y", ENTER, "okay")
    screen.see("queued: y\n> okay")
    open_gate()
    screen.see(PROMPT)
    assert time.monotonic() - typed >= DRAFT_PAUSE_SECONDS
    screen.answer(PROMPT, "")
    screen.see("heard <y>")
    assert '"never"' in screen.text
    screen.press(ENTER)
    screen.see("heard <okay>")


@both
def test_one_answer_serves_one_question(asked, command):
    screen = asked(command, ASK + ASK)
    screen.see(PROMPT)
    screen.press("y", ENTER, "y", ENTER)
    screen.see('"once"')
    screen.answer(PROMPT, "n")
    screen.see('"never"')


@both
def test_a_question_does_not_come_on_the_heels_of_an_answer(asked, command):
    screen = asked(command, ASK + ASK)
    screen.see(PROMPT)
    typed = time.monotonic()
    screen.press("y", ENTER)
    screen.see('"once"')
    screen.answer(PROMPT, "n")
    assert time.monotonic() - typed >= PAUSE_SECONDS


def test_run_prints_nothing_between_a_question_and_its_answer(asked, open_gate, shell):
    screen = asked("run --record frames", MEANWHILE)
    screen.see(PROMPT)
    open_gate()
    screen.read_until(lambda: "Read b" in (shell.workspace / "frames").read_text(), "the call")
    screen.answer(PROMPT, "y")
    screen.see(f"{PROMPT} y\nmeanwhile\n[read] Read b")


def test_a_chat_names_the_open_question_below_what_came_since(asked, open_gate):
    screen = asked("chat", MEANWHILE)
    screen.see(PROMPT)
    assert "Still open" not in screen.text
    open_gate()
    screen.see(f"meanwhile\n\nStill open, from above: The agent asks to edit: Edit a\n{PROMPT}")


def test_run_says_what_is_awaited_and_takes_that_line_back(declare_mock, terminal):
    declare_mock("slow-start")
    screen = terminal("exec contenox run mock go")
    screen.see("Waiting for mock to start")
    screen.press(CTRL_C)
    assert screen.exit_code() == 130
    assert "Waiting" not in screen.text
