"""A timeout, a signal or a reader that goes ends the command, and all that it started."""

import json
import os
import pty
import select
import signal
import subprocess
import time

import pytest

from contenox_e2e.faults import LAUNCHER

pytestmark = pytest.mark.slow

CHECK = ["contenox", "agent", "check", "mock"]
SLEEP = ["sleep", "300"]
LINE = {"say": "${200*A}\n"}
_RUNNING = {"toolCallId": "call-${i}", "title": "${150*t}", "status": "in_progress"}
CALL = {"update": {"sessionUpdate": "tool_call", **_RUNNING}}
STUBBORN = {
    "start": [{"ignore": "SIGTERM"}],
    "turn": [
        {"spawn": SLEEP},
        {"spawn": SLEEP, "new_session": True, "orphan": True},
        {"say": "A\n"},
        {"hang": True},
    ],
    "end": [{"hang": True}],
}
# Long enough for an agent to start on a busy machine, where a test needs it to have started.
TIMEOUT = "8"


def finish(process, processes, code):
    """Waits with the pipes unread, as a stalled reader leaves them."""
    assert process.wait(60) == code
    processes.assert_none_left()


def read_until(read, wanted):
    seen = b""
    while wanted not in seen:
        seen += (data := read())
        assert data, seen


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=str)
@pytest.mark.parametrize("launcher", [(), LAUNCHER], ids=["alone", "under a launcher"])
def test_a_signal_ends_a_stubborn_agent(number, launcher, declare_mock, shell, processes):
    command, *args = [*launcher, "mockpeer"]
    declare_mock(STUBBORN, command=command, args=args)

    with shell.started(CHECK) as process:
        assert process.stdout.readline() == "A\n"
        process.send_signal(number)
        finish(process, processes, 128 + number)
        assert f"stopped by {number.name}" in process.stderr.read()


def test_impatient_signals_do_not_cut_the_reaping_short(declare_mock, shell, processes):
    declare_mock(STUBBORN)

    with shell.started(CHECK, env={"CONTENOX_LOG": "debug"}) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        next(line for line in process.stderr if "session/cancel" in line)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGINT):
            process.send_signal(number)
        finish(process, processes, 130)


@pytest.mark.parametrize("script", [STUBBORN, "cancel-as-end-turn"], ids=["stubborn", "end_turn"])
def test_a_timeout_cancels_and_keeps_the_words(script, declare_mock, contenox, processes):
    declare_mock(script, command=LAUNCHER[0], args=[*LAUNCHER[1:], "mockpeer"])

    result = contenox(*CHECK[1:], "--timeout", TIMEOUT, "--json", expect=124)

    processes.assert_none_left()
    report = json.loads(result.stdout)
    assert (report["text"].strip(), report["stop_reason"]) == ("A", "cancelled")
    assert report["error"]["kind"] == "timeout"
    assert "waiting for mock to answer" in result.stderr


def test_a_timeout_covers_the_start(declare_mock, contenox, processes):
    declare_mock("slow-start")

    result = contenox(*CHECK[1:], "--timeout", "0.5", expect=124)

    processes.assert_none_left()
    assert "waiting for mock to start" in result.stderr


def test_a_terminal_shows_what_is_awaited(declare_mock, shell, processes):
    declare_mock("slow-start")
    screen, terminal = pty.openpty()

    with shell.started(CHECK, stderr=terminal, env={"TERM": "xterm"}) as process:
        os.close(terminal)
        read_until(lambda: os.read(screen, 4096), b"Waiting for mock to start")
        # The window is closed: the message about the hangup has nowhere to go.
        os.close(screen)
        process.send_signal(signal.SIGHUP)
        finish(process, processes, 129)


def test_ctrl_c_works_while_a_large_prompt_is_not_read(declare_mock, shell, processes):
    declare_mock("stop-reading")

    with shell.started([*CHECK, *["x" * 100_000] * 10], env={"CONTENOX_LOG": "debug"}) as process:
        next(line for line in process.stderr if "session/prompt" in line)
        process.send_signal(signal.SIGINT)
        finish(process, processes, 130)


def test_a_timeout_works_while_a_large_prompt_is_not_read(declare_mock, contenox, processes):
    declare_mock("stop-reading")

    result = contenox(*CHECK[1:], *["x" * 100_000] * 10, "--timeout", TIMEOUT, expect=124)

    processes.assert_none_left()
    assert "waiting for mock to answer" in result.stderr


@pytest.mark.parametrize(
    ("steps", "stalled", "stderr"),
    [
        ([LINE], "stdout", subprocess.PIPE),
        ([CALL], "stderr", subprocess.PIPE),
        ([LINE, CALL], "stdout", subprocess.STDOUT),
    ],
    ids=["stdout", "stderr", "both in one pipe"],
)
def test_a_signal_works_while_the_output_is_not_read(
    steps, stalled, stderr, declare_mock, shell, processes
):
    declare_mock({"turn": [{"steps": steps, "repeat": "until_cancel"}]})
    unread, pipe = os.pipe()

    with shell.started(CHECK, **{"stderr": stderr, stalled: pipe}) as process:
        # No event tells that a pipe is full.
        while select.select([], [pipe], [], 0)[1] and process.poll() is None:
            time.sleep(0.05)
        process.terminate()
        finish(process, processes, 143)
    os.close(unread)
    os.close(pipe)


@pytest.mark.parametrize("stderr", [subprocess.DEVNULL, subprocess.STDOUT], ids=["apart", "merged"])
def test_a_reader_that_goes_ends_the_agent(stderr, declare_mock, shell, processes):
    declare_mock({"turn": [{"steps": [LINE, CALL], "repeat": "until_cancel"}]})

    with shell.started(CHECK, stderr=stderr) as process:
        next(line for line in process.stdout if line.startswith("AAA"))
        process.stdout.close()
        finish(process, processes, 141)


def test_the_reply_and_the_exit_code_survive_the_loss_of_stderr(declare_mock, shell):
    declare_mock("noise")
    gone, stderr = os.pipe()
    os.close(gone)

    result = shell.run(CHECK, stderr=stderr)

    os.close(stderr)
    assert result.stdout == "AB\n"
