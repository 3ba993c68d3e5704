"""The rules of a chat that need no terminal and no agent."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from agenthost import ToolCall
from agenthost.toolkit import NEW_CONVERSATION
from agentregistry import SavedTurn
from contenoxcli.chat.denials import explanation
from contenoxcli.chat.edits import in_context
from contenoxcli.chat.mentions import best_matches, links_in, unfinished_mention
from contenoxcli.chat.recap import recap
from contenoxcli.chat.view import _output
from contenoxcli.terminal.diffs import diff_lines
from libacp import schema as s

TEXT = "".join(f"{letter} = 1\n" for letter in "abcdefghij")
AROUND_E = "@@ -2,7 +2,7 @@| b = 1| c = 1| d = 1|-e = 1|+e = 2| f = 1| g = 1| h = 1"
AS_SENT = "@@ -1 +1 @@|-e = 1|+e = 2"


@pytest.mark.parametrize(
    ("text", "old", "new", "applied", "shown"),
    [
        (TEXT, "e = 1", "e = 2", False, AROUND_E),
        (TEXT, "e = 1\n", "e = 2\n", False, AROUND_E),
        (TEXT, "1\nf", "2\nf", False, AROUND_E),
        (TEXT.replace("\n", "\r\n"), "1\nf", "2\nf", False, AROUND_E),
        (TEXT.replace("e = 1", "e = 2"), "e = 1", "e = 2", True, AROUND_E),
        (TEXT, "a =", "z =", False, "@@ -1,4 +1,4 @@|-a = 1|+z = 1| b = 1| c = 1| d = 1"),
        (TEXT, "j = 1\n", "", False, "@@ -7,4 +7,3 @@| g = 1| h = 1| i = 1|-j = 1"),
        ("a\nb\nc\n", "a\n", "a\nb\n", True, "@@ -1,2 +1,3 @@| a|+b| c"),
        (TEXT * 2, "e = 1", "e = 2", False, AS_SENT),
        (TEXT, "e = 1", "e = 2", True, AS_SENT),
        ("", "e = 1", "e = 2", False, AS_SENT),
        ("a\nb\n", None, "b\n", True, "@@ -0,0 +1 @@|+b"),
    ],
)
def test_an_edit_gets_context_only_where_its_place_is_certain(text, old, new, applied, shown):
    diff = s.Diff(path="/a", old_text=old, new_text=new)
    lines = diff_lines([diff], widen=lambda diff: in_context(diff, text, applied=applied))
    assert "|".join(list(lines)[2:]) == shown


@pytest.mark.parametrize(
    ("message", "linked"),
    [
        ("see @a.py, and (@src/b.py).", ["a.py", "b.py"]),
        ('@"my notes" @a.py @a.py', ["my notes", "a.py"]),
        ("me@a.py @missing @ @. @?", []),
    ],
)
def test_only_a_mention_of_what_exists_is_linked(message, linked):
    files = {name: Path("/w", name) for name in ("a.py", "src/b.py", "my notes", "")}
    assert [link.name for link in links_in(message, files.get)] == linked


@pytest.mark.parametrize(
    ("text", "typed"),
    [("@", ""), ("see @sr", "sr"), ('@"my n', '"my n'), ("me@x", None), ("@a b", None)],
)
def test_where_a_file_is_completed(text, typed):
    assert unfinished_mention(text) == typed


def test_names_that_start_as_typed_come_first():
    names = ["recalc.py", "other", "a/b/calc.py", "a/Calc.py"]
    assert list(best_matches(names, "cal")) == ["a/Calc.py", "a/b/calc.py", "recalc.py"]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [("n use B", "use B"), (" No, too risky ", "too risky"), ("n: x", "x")]
    + [(answer, None) for answer in ("n", "no ", "no,", "nope", "y but", "")],
)
def test_a_reason_follows_a_no(answer, reason):
    assert explanation("Edit", answer) == (reason and f'I denied "Edit": {reason}')


def turn(prompt, reply="", stop_reason="end_turn", calls=()):
    return SavedTurn(prompt, reply, stop_reason, calls, datetime.now(UTC))


@pytest.mark.parametrize(
    ("transcript", "shown"),
    [
        ([], ""),
        ([turn(prompt) for prompt in "abcd"], "|> b||> c||> d"),
        ([turn("a"), turn(NEW_CONVERSATION), turn("b\n\n[file:///x]")], "|> b"),
        ([turn("a"), turn(NEW_CONVERSATION)], ""),
        ([turn("a", "1\n2\n\n3\n4\n5")], "|> a|  …|  2|  3|  4|  5"),
        ([turn("a", "", None, ("x",))], "|> a|  (1 tool call, failed)"),
    ],
)
def test_a_recap_is_the_end_of_the_current_conversation(transcript, shown):
    assert "|".join(recap(transcript)[1:]) == shown


def test_a_commands_output_is_shown_also_if_the_agent_sends_it_raw():
    call = ToolCall("c", "ls", raw_output={"aggregated_output": "a\nsecret\n", "cwd": "/x"})
    assert _output(call, lambda text: text.replace("secret", "***")) == ["a", "***"]
