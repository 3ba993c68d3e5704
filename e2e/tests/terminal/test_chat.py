import json
import os
import shutil
import signal
import stat
from pathlib import Path

import pytest

from contenox_e2e.peers import SAMPLES
from contenox_e2e.processes import argv_of
from contenox_e2e.scripts import update
from contenox_e2e.terminal import CTRL_C, CTRL_D, ENTER, TAB, UP

pytestmark = pytest.mark.slow

ECHO = [{"say": "heard <${prompt}>"}]
UNTIL_CANCEL = [{"say": "working"}, {"wait_for": "cancel"}]
ESCAPE = "\x1b]0;title\x07[blink]x[/blink]"
SPELLED = r"\x1b]0;title\x07[blink]x[/blink]"
HISTORY_SAMPLE = SAMPLES / "chat-history-v1"


def commands(**described):
    listed = [{"name": name, "description": about} for name, about in described.items()]
    return update("available_commands_update", availableCommands=listed)


def modes(*ids):
    return {"currentModeId": ids[0], "availableModes": [{"id": i, "name": i} for i in ids]}


def history_file():
    return Path(os.environ["CONTENOX_HOME"]) / "chat-history-v1"


@pytest.fixture
def chat(declare_mock, terminal):
    def start(script, arguments=""):
        declare_mock(script)
        return terminal(f"exec contenox chat mock {arguments}")

    return start


def test_turns_share_one_agent_and_ctrl_d_leaves_no_process(chat, processes):
    screen = chat({"turn": [[{"say": "first ${prompt}"}], [{"say": "second ${prompt}"}]]})
    screen.press("é one", ENTER)
    screen.see("first é one")
    screen.press("two", ENTER)
    screen.see("second two")
    screen.press(CTRL_D)
    assert screen.exit_code() == 0
    assert "Ctrl-D" not in screen.text
    processes.assert_none_left()


def test_a_message_may_have_several_lines_typed_or_pasted(chat):
    screen = chat({"turn": [{"say": "heard ${prompt|json}"}]})
    screen.see("/help")
    screen.press("a\x1b\r", "b\\\r", "\x1b[200~c\r\nd\r\x1b[201~", "e", ENTER)
    screen.see(r'heard "a\nb\nc\nd\ne"')


def test_history_is_private_and_outlives_the_chat(chat, terminal):
    screen = chat({"turn": ECHO})
    screen.press("kept", ENTER, " secret", ENTER, "/exit", ENTER)
    assert screen.exit_code() == 0
    assert stat.S_IMODE(history_file().stat().st_mode) == 0o600
    assert "+kept" in history_file().read_text()
    assert "secret" not in history_file().read_text()

    shutil.copy(HISTORY_SAMPLE, history_file())
    screen = terminal("exec contenox chat mock")
    screen.see("/help")
    screen.press(UP, ENTER)
    screen.see("heard <two\nlines>")


def test_a_history_file_that_cannot_be_used_is_only_a_warning(chat):
    history_file().mkdir()
    screen = chat({"turn": ECHO})
    screen.press("hi", ENTER)
    screen.see("heard <hi>")
    assert screen.text.count("typed messages are not saved") == 1


def test_the_agents_commands_are_completed_and_win_over_ours(chat):
    opening = [commands(review="Look at the code", exit="Leave plan mode")]
    screen = chat({"on": {"session/new": opening}, "turn": ECHO})
    screen.see("(mockpeer")
    screen.press("/rev")
    screen.see("Look at the code")
    screen.press(TAB, ENTER)
    screen.see("heard </review>")
    screen.press("/exit", ENTER, "/etc/hosts", ENTER, "/help", ENTER, "//exit", ENTER)
    assert screen.exit_code() == 0
    assert "heard </exit>" in screen.text
    assert "heard </etc/hosts>" in screen.text
    assert "//exit   End the chat" in screen.text


def test_mode_and_options_are_set_and_a_wrong_value_lists_the_right_ones(chat):
    def options(current):
        values = [{"value": value, "name": value} for value in ("small", "large")]
        model = {"id": "llm", "name": "Model", "category": "model", "type": "select"}
        return {"configOptions": [model | {"currentValue": current, "options": values}]}

    on = {
        "session/new": [{"reply": {"modes": modes("ask", "code")} | options("small")}],
        "session/set_mode": [{"result": {}}],
        "session/set_config_option": [{"result": options("${params.value}")}],
    }
    screen = chat({"on": on})
    screen.see("mock · ask · small")
    screen.press("/mode x", ENTER, "/set", ENTER, "/mode code", ENTER)
    screen.see("mock · code · small")
    assert "its modes are: ask, code" in screen.text
    assert "llm=small  small, large" in screen.text
    screen.press("/set llm=l")
    screen.see(" llm=large")
    screen.press(TAB, ENTER)
    screen.see("mock · code · large")


def test_tools_diffs_plan_and_usage_are_shown(chat):
    diff = {"type": "diff", "path": "${cwd}/a", "oldText": "old\n", "newText": "new\n"}
    output = {"type": "content", "content": {"type": "text", "text": "no such target"}}
    turn = [
        update("plan", entries=[{"content": "mend", "status": "in_progress", "priority": "low"}]),
        update("tool_call", toolCallId="1", title="Edit a", kind="edit", content=[diff]),
        update("tool_call_update", toolCallId="1", status="completed"),
        update("tool_call", toolCallId="2", title="make", status="failed", content=[output]),
        update("tool_call", toolCallId="3", title="Look", kind="read"),
        update("usage_update", used=250, size=1000),
    ]
    screen = chat({"turn": turn}, "--allow all go")
    screen.see("context: 250 of 1,000 tokens")
    screen.see("25% of context")
    for line in ("  [>] mend", "✓ [edit] Edit a (completed)", "  no such target", "· [read] Look"):
        assert screen.lines.count(line) == 1
    assert (screen.colour_of("  -old"), screen.colour_of("  +new")) == ("red", "green")


def test_the_agents_text_acts_nowhere(chat):
    opening = [{"reply": {"modes": modes(ESCAPE)}}, commands(ok=ESCAPE, **{ESCAPE: "odd"})]
    turn = [
        {"say": f"said {ESCAPE} &#27;[5m [a](https://example.com)\n"},
        update("tool_call", toolCallId="1", title=ESCAPE, kind="read"),
        {"think": ESCAPE},
        {"wait_for": "cancel"},
        {"error": {"code": -32603, "message": ESCAPE}},
    ]
    screen = chat({"on": {"session/new": opening}, "turn": turn}, "go")
    for place in ("said ", "[read] ", "s) · ", "mock · "):
        screen.see(place + SPELLED)
    screen.press("/")
    screen.see(f"/ok      {SPELLED}")
    screen.press(CTRL_C, "help", ENTER, "/mode", ENTER, "/exit", ENTER)
    assert screen.exit_code() == 0
    assert "&#27;[5m [a](https://example.com)" in screen.text
    assert "\x1b]" not in screen.raw
    assert "\x1b[5m" not in screen.raw


@pytest.mark.parametrize("by", ["key", "signal"])
def test_ctrl_c_cancels_the_turn_and_the_queue_goes_on(chat, by):
    screen = chat({"turn": [UNTIL_CANCEL, ECHO]}, "go")
    screen.see("working")
    screen.see("Waiting for mock to answer")
    screen.press("one", ENTER, "two", ENTER)
    screen.see("queued: one\nqueued: two")
    screen.press(CTRL_C) if by == "key" else screen.child.kill(signal.SIGINT)
    screen.see("heard <two>")
    assert screen.text.index("Cancelled.") < screen.text.index("heard <one>")


def test_ctrl_c_between_turns_clears_the_line(chat):
    screen = chat({"turn": ECHO})
    screen.see("(mockpeer")
    screen.press("wrong", CTRL_C, CTRL_C, "right", ENTER)
    screen.see("heard <right>")


def test_ctrl_c_is_read_during_a_flood(chat):
    flood = [{"say": "line ${i}\n", "repeat": "until_cancel"}]
    screen = chat({"turn": [flood, ECHO]}, "go")
    screen.child.expect("line 100")
    screen.press(CTRL_C, "next", ENTER)
    assert screen.child.expect("heard <next>", timeout=90, searchwindowsize=4000) == 0


def test_ctrl_d_during_a_turn_ends_the_chat_and_names_what_was_not_sent(chat, processes):
    screen = chat("long-turn", "go")
    screen.see("Waiting for mock to answer")
    screen.press("later", ENTER, CTRL_D)
    assert screen.exit_code() == 0
    assert "not sent: later" in screen.text
    processes.assert_none_left()


@pytest.mark.parametrize(("key", "code"), [(CTRL_C, 130), (CTRL_D, 0)])
def test_a_slow_start_is_shown_and_can_be_left(chat, processes, key, code):
    screen = chat("slow-start")
    screen.see("Waiting for mock to start")
    screen.press(key)
    assert screen.exit_code() == code
    processes.assert_none_left()


def test_a_timeout_ends_a_start(chat):
    screen = chat("slow-start", "--timeout 0.5")
    assert screen.exit_code() == 124
    assert "waiting for mock to start" in screen.text


def test_a_timeout_ends_only_the_turn(declare_mock, terminal):
    declare_mock({"turn": [UNTIL_CANCEL, ECHO]})
    # The limit is that of start-up too, so it grows until the machine has met it.
    line = "for s in 2 8 32; do contenox chat mock --timeout $s go && break; done"
    screen = terminal(line)
    screen.see("s, waiting for mock to answer")
    screen.press("next", ENTER)
    screen.see("heard <next>")


@pytest.mark.parametrize(
    ("step", "shown"),
    [
        ({"error": {"code": -32603, "message": "out of credit"}}, "out of credit"),
        ({"stop": "max_tokens"}, "stopped early (max_tokens)"),
    ],
)
def test_a_failed_turn_does_not_end_the_chat(chat, step, shown):
    screen = chat({"turn": [[{"say": "so far"}, step], ECHO]}, "go")
    screen.press("again", ENTER, "/exit", ENTER)
    assert screen.exit_code() == 0
    assert screen.text.index("so far") < screen.text.index(shown) < screen.text.index("heard <ag")


@pytest.mark.parametrize(
    "before", [[], [{"stop": "end_turn"}, {"sleep": 0.3}]], ids=["busy", "idle"]
)
def test_the_agents_death_ends_the_chat_with_the_facts(chat, before):
    dying = [{"say": "last words"}, {"stderr": "out of memory\n"}, {"exit": 7}]
    screen = chat({"turn": before + dying}, "go")
    assert screen.exit_code() == 3
    for fact in ("last words", "status 7", "out of memory"):
        assert fact in screen.text


def test_a_half_written_message_outlives_the_chat(chat):
    screen = chat({"turn": ECHO})
    screen.see("/help")
    screen.press("half a thought")
    screen.see("> half a thought")
    screen.child.kill(signal.SIGTERM)
    assert screen.exit_code() == 143
    assert "not sent: half a thought" in screen.text


def test_a_missing_login_is_exit_4(chat):
    screen = chat("needs-login")
    assert screen.exit_code() == 4
    assert "contenox agent login mock" in screen.text


def test_an_unasked_change_is_shown_and_cancels_that_turn(chat):
    where = [{"path": "${cwd}/a"}]
    edit = update(
        "tool_call",
        toolCallId="1",
        title="Edit a",
        kind="edit",
        status="completed",
        locations=where,
    )
    screen = chat({"turn": [[edit, {"wait_for": "cancel"}], ECHO]}, "go")
    screen.press("next", ENTER)
    screen.see("heard <next>")
    assert "unasked: [edit] Edit a" in screen.text
    assert "changed files without asking" in screen.text


def test_late_words_are_shown_between_turns_and_at_the_end(chat):
    turn = [{"stop": "end_turn"}, {"sleep": 0.2}, {"say": "afterthought"}]
    screen = chat({"turn": turn, "end": [{"say": " and goodbye"}]}, "go")
    screen.see("afterthought")
    screen.press(CTRL_D)
    assert screen.exit_code() == 0
    assert screen.text.index("afterthought") < screen.text.index("and goodbye")


def test_sigterm_reaps_the_agent_and_restores_the_terminal(chat, processes):
    screen = chat("long-turn", "go")
    screen.see("Waiting for mock to answer")
    assert not screen.child.getecho()
    screen.child.kill(signal.SIGTERM)
    assert screen.exit_code() == 143
    assert screen.child.getecho()
    processes.assert_none_left()


@pytest.mark.parametrize("before", ["", "trap '' HUP;"], ids=["hangup", "nohup"])
def test_a_closed_terminal_leaves_no_process(declare_mock, terminal, shell, processes, before):
    talking = {"say": "working\n", "repeat": "until_cancel"}
    declare_mock({"turn": [{"spawn": ["sleep", "300"]}, talking]})
    screen = terminal(f"{before} exec contenox chat mock --allow all go 2> errors")
    screen.see("working")
    assert ["sleep", "300"] in map(argv_of, processes.running())
    screen.hang_up()
    processes.assert_none_left(60)
    errors = (shell.workspace / "errors").read_text()
    assert errors in ("error: stopped by SIGHUP\n", "error: the terminal was closed\n")


def test_a_file_goes_with_the_first_message_and_a_named_session_is_saved(chat, shell):
    (shell.workspace / "note.txt").write_text("attached")
    screen = chat({"turn": ECHO}, "--file note.txt --session s one")
    screen.press("two", ENTER, "/exit", ENTER)
    assert screen.exit_code() == 0
    assert screen.text.count("attached") == 1
    assert "heard <two>" in shell.contenox("session", "show", "s").stdout


@pytest.mark.parametrize("text", ["é\ntwo\n", "\ufeffé\r\n\r\ntwo"])
def test_without_a_terminal_each_line_is_a_turn(shell, declare_mock, text):
    declare_mock({"turn": ECHO})
    assert shell.contenox("chat", "mock", input=text).stdout == "heard <é>\nheard <two>\n"


def test_without_a_terminal_a_failed_turn_sets_the_exit_code(shell, declare_mock):
    declare_mock({"turn": [[{"error": {"code": -32603, "message": "no credit"}}], ECHO]})
    result = shell.contenox("chat", "mock", input="one\ntwo\n/exit\nthree\n", expect=1)
    assert result.stdout == "heard <two>\n"
    assert "no credit" in result.stderr


def test_without_a_terminal_questions_are_denied_and_not_read_from_stdin(shell, declare_mock):
    write = {"request": "fs/write_text_file", "params": {"path": "${cwd}/a", "content": "x"}}
    declare_mock({"turn": [[write], ECHO]})
    result = shell.contenox("chat", "mock", "--record", "r.jsonl", input="go\ny\n")
    assert result.stdout == "heard <y>\n"
    assert not (shell.workspace / "a").exists()
    assert json.loads((shell.workspace / "r.jsonl").read_text().splitlines()[0])["version"] == 1


def test_a_dumb_terminal_gets_plain_lines(declare_mock, terminal):
    declare_mock({"turn": ECHO})
    screen = terminal("exec contenox chat mock", TERM="dumb")
    screen.press("hi", ENTER, CTRL_D)
    assert screen.exit_code() == 0
    assert "heard <hi>" in screen.text
    assert "\x1b" not in screen.raw
