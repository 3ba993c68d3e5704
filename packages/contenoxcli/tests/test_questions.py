"""What a person sees before answering."""

from dataclasses import replace
from pathlib import Path

import anyio
import pytest

from agenthost import Action, Question
from contenoxcli.terminal.person import Person
from contenoxcli.terminal.progress import question_lines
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
