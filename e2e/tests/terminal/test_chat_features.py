"""New conversations, mentions, Esc, reasons and the context of edits, in a running chat."""

import json
from contextlib import closing

import pytest

from contenox_e2e.repositories import make_repository
from contenox_e2e.scripts import update
from contenox_e2e.terminal import CTRL_D, ENTER, TAB, PseudoTerminal

pytestmark = pytest.mark.slow

ESC = "\x1b"
ECHO = [{"say": "heard ${prompt|json}"}]


def ask_to_edit(path):
    diff = {"type": "diff", "path": f"${{cwd}}/{path}", "oldText": "old", "newText": "new"}
    call = {"toolCallId": path, "title": f"Edit {path}", "kind": "edit", "content": [diff]}
    options = [{"optionId": k, "name": k, "kind": k} for k in ("allow_once", "reject_once")]
    params = {"toolCall": call, "options": options}
    return {"request": "session/request_permission", "params": params}


def test_esc_cancels_a_turn_and_alt_enter_does_not(declare_mock, terminal):
    declare_mock({"turn": [[{"say": "working"}, {"wait_for": "cancel"}], ECHO]})
    screen = terminal("exec contenox chat mock go")
    screen.see("working")
    screen.press("a", ESC, ENTER, "b")
    screen.see("> a\n  b")
    assert "Esc cancels" in screen.text
    screen.press(ESC)
    screen.see("Cancelled.")
    screen.press(ENTER)
    screen.see(r'heard "a\nb"')


def test_a_reason_is_sent_ahead_of_the_queue(declare_mock, terminal):
    declare_mock({"turn": [[ask_to_edit("a"), {"wait_for": "cancel"}], ECHO, ECHO]})
    screen = terminal("exec contenox chat mock go")
    screen.press("later", ENTER)
    screen.answer("Allow? [y/N/1-2]", "n use b")
    screen.see('heard "later"')
    assert screen.text.index(r'heard "I denied \"Edit a\": use b"') < screen.text.index('d "later')


def test_a_mention_is_completed_and_links_to_the_copy(declare_mock, terminal, shell):
    make_repository(shell.workspace, {"src/calc.py": "", ".gitignore": "*.log\n"})
    (shell.workspace / "calc.log").touch()
    declare_mock({"turn": [{"say": "in <${cwd}>"}]})
    screen = terminal("exec contenox chat mock --copy --record ../wire.jsonl")
    screen.see(") in /")
    screen.press("see @cal")
    screen.see("src/calc.py")
    assert "calc.log" not in screen.text
    screen.press(TAB, ENTER, "/exit", ENTER)
    assert screen.exit_code() == 0
    copy = screen.raw.partition("in <")[2].partition(">")[0]
    assert copy != str(shell.workspace)
    assert f"file://{copy}/src/calc.py" in (shell.workspace / "../wire.jsonl").read_text()


@pytest.mark.parametrize("box", ["new bwrap, user"], indirect=True)
def test_an_isolated_chat_shows_the_copy_and_nothing_hidden(box):
    make_repository(box.workspace, {"a.txt": "original\nold\n", "key.txt": "s3cret\nold\n"})
    rewrite = {"spawn": ["sh", "-c", "printf 'copied\\nold\\n' > a.txt; : > b.txt"], "wait": True}
    box.declare([rewrite, ask_to_edit("key.txt"), ask_to_edit("a.txt"), {"say": "done"}])
    line = "exec contenox chat mock --isolate --allow read --hide key.txt go"
    with closing(PseudoTerminal(box, line)) as screen:
        screen.answer("Allow? [y/N/1-2]", "n")
        screen.see("   copied")
        screen.answer("Allow? [y/N/1-2]", "n")
        screen.see("done")
        screen.press("@txt")
        screen.see("@txt\n a.txt\n b.txt")
        assert "key.txt" not in screen.text.partition("@txt")[2]
        assert "s3cret" not in screen.raw


def test_a_new_conversation_that_fails_leaves_the_old_one(declare_mock, shell):
    opening = [[{"reply": {}}], [{"error": {"code": -32603, "message": "too many"}}]]
    declare_mock({"on": {"session/new": opening}, "turn": ECHO})
    result = shell.contenox("chat", "mock", "--session", "s", input="a\n/new\nb\n", expect=1)
    assert (result.stdout, "too many" in result.stderr) == ('heard "a"\nheard "b"\n', True)
    assert "[new conversation]" not in shell.contenox("session", "show", "s").stdout


def test_a_limit_on_cost_spans_conversations(declare_mock, shell):
    spend = update("usage_update", used=1, size=9, cost={"amount": 2, "currency": "USD"})
    declare_mock({"turn": [{"say": "hi"}, spend]})
    result = shell.contenox("chat", "mock", "--max-cost", "3", input="a\n/new\nb\n", expect=None)
    assert "a cost of 4 USD" in result.stderr


@pytest.mark.parametrize("after", [["second"], []], ids=["spoken to", "left at once"])
def test_claude_resumes_from_after_a_clear(world_of, after):
    world = world_of("claude")
    name, last = world.register(), world.script(say="Resumed.")
    lines = "".join(f"{line}\n" for line in ["quince", "/clear", *after])
    world.contenox("chat", name, "--session", "s", input=lines)
    with closing(PseudoTerminal(world, f"exec contenox chat {name} --session s {last}")) as screen:
        screen.see("Resumed.")
        assert ("> second" if after else "This is a new session") in screen.text
        screen.press(CTRL_D)
        assert screen.exit_code() == 0
    heard = json.dumps(
        [r.entries for r in world.model.requests if r.tools and last in str(r.entries)]
    )
    assert ("quince" in heard, '"second"' in heard) == (False, bool(after))
    assert "quince" in world.contenox("session", "show", "s").stdout
