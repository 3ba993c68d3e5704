"""What a person sees before answering."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import anyio
import pytest

from agenthost import Action, Question
from agenthost.toolkit import Secrets, events
from contenoxcli.terminal.person import Person, TerminalPerson
from contenoxcli.terminal.progress import question_lines
from contenoxcli.terminal.sinks import TextSink
from libacp import schema as s

SQL = Question("s", "query", Action("other"), arguments={"sql": "DROP TABLE users", "dry": False})
RUN = Question("s", "Bash", Action("execute", command="ls"), arguments={"command": "ls"})


@pytest.mark.parametrize(
    ("question", "details"),
    [
        (SQL, ["  sql: DROP TABLE users", "  dry: false"]),
        (replace(RUN, texts=['{"command": "ls"}']), ["  $ ls"]),
        (Question("s", "Bash", Action("execute"), texts=["Run: ls\npwd"]), ["  Run: ls", "  pwd"]),
        (
            replace(SQL, arguments={"plan": "One\nTwo"}, texts=["One\nTwo"]),
            ["  plan: One", "    Two"],
        ),
        (
            replace(
                RUN,
                others=[RUN, replace(RUN, action=Action("read", (Path("/a"),)), arguments=None)],
            ),
            ["  $ ls", "And to read: Bash", "  /a"],
        ),
    ],
)
def test_all_that_is_known_is_shown_once(question, details):
    assert question_lines(question)[1:] == details


class Typist(Person):
    def __init__(self, *lines):
        super().__init__()
        self.lines, self.shown = list(lines), ""

    def show(self, text):
        self.shown += text

    async def read_line(self, prompt):
        return self.lines.pop(0)


def offering(*kinds):
    return [s.PermissionOption(option_id=str(n), name="N", kind=k) for n, k in enumerate(kinds, 1)]


def test_a_choice_is_picked_by_number_and_not_by_yes():
    question = replace(SQL, options=offering("allow_once", "allow_once"), is_choice=True)
    assert anyio.run(Typist("y", "2").ask, question).option_id == "2"


@pytest.mark.parametrize("kind", ["allow_once", "allow_always"])
def test_the_question_says_that_always_outlasts_the_chat(kind):
    anyio.run((person := Typist("n")).ask, replace(SQL, options=offering(kind)))
    assert ("outlasts this job" in person.shown) == (kind == "allow_always")


def test_a_question_hides_keys_and_shows_settings(monkeypatch):
    key, shown = "sk-test-0123456789", []

    async def say_no(prompt):
        return "n"

    monkeypatch.setattr(TerminalPerson, "device", lambda: "/dev/null")
    monkeypatch.setattr(TerminalPerson, "attention", lambda self: nullcontext())
    monkeypatch.setattr(TerminalPerson, "show", lambda self, text: shown.append(text))
    monkeypatch.setattr(TerminalPerson, "read_line", staticmethod(say_no))
    command = f"deploy production {key}"
    question = Question("s", "x" * 185 + key, Action("execute", command=command))

    async def ask():
        sink = TextSink()
        secrets = Secrets(frozenset({key, "production"}), frozenset({"production"}))
        sink.note(events.Starting(secrets))
        return await sink.ask(question)

    assert anyio.run(ask) is False
    assert "$ deploy production ***" in shown[0]
    assert "sk-" not in shown[0]
