"""Failure, retry and pass, as a table. No process is started."""

import pytest

from agenthost import Failure
from agenthost.checks.check import Attempt, Outcome
from agenthost.jobs.attempts import attempts, with_late_reply
from agenthost.state import events

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Wants:
    """A check that passes if its letter is in the reply."""

    def __init__(self, letter, *, reads_files=False, instructions="", can_retry=True):
        self._can_retry = can_retry
        self.name, self.reads_files, self.instructions = letter, reads_files, instructions

    async def __call__(self, attempt):
        if self.name in attempt.reply:
            return Outcome()
        return Outcome(
            Failure(self.name, f"no {self.name}:\ndetails"), f"add {self.name}", self._can_retry
        )


async def play(replies, checks, retries):
    """Gives the reports, the prompts and the events. A reply of None is a turn that failed."""
    prompts, told = [], []

    async def take_turn(text, number):
        prompts.append(text)
        return None if (reply := replies[number - 1]) is None else Attempt(number, reply)

    reports = [each async for each in attempts("go", take_turn, checks, retries, told.append)]
    return reports, prompts, told


@pytest.mark.parametrize(
    ("replies", "retries", "failures", "prompts", "is_last"),
    [
        (["ab"], 0, [None], ["go"], True),
        (["ab"], 3, [None], ["go"], True),
        (["b"], 0, ["a"], ["go"], True),
        (["b", "ab"], 3, ["a", None], ["go", "add a"], True),
        (["", "a", "ab"], 2, ["a", "b", None], ["go", "add a\n\nadd b", "add b"], True),
        (["a", "b"], 1, ["b", "a"], ["go", "add b"], True),
        (["a", None], 5, ["b"], ["go", "add b"], False),
    ],
)
async def test_what_becomes_of_each_attempt(replies, retries, failures, prompts, is_last):
    reports, sent, _ = await play(replies, [Wants("a"), Wants("b")], retries)
    assert [report.failure and report.failure.kind for report in reports] == failures
    assert [report.is_last for report in reports] == [False] * (len(reports) - 1) + [is_last]
    assert sent == prompts


async def test_a_first_turn_that_fails_is_not_checked():
    assert await play([None], [Wants("a")], 1) == ([], ["go"], [])


async def test_instructions_go_with_every_prompt():
    _, sent, _ = await play(["", "a"], [Wants("a", instructions="Say a.")], 1)
    assert sent == ["go\n\nSay a.", "add a\n\nSay a."]


async def test_a_failure_that_no_turn_could_mend_is_not_retried():
    reports, sent, _ = await play(["", "a"], [Wants("a", can_retry=False)], 3)
    assert ([report.is_last for report in reports], sent) == ([True], ["go"])


async def test_the_user_is_told_of_each_retry():
    _, _, told = await play(["", "a"], [Wants("a")], 2)
    assert told == [events.Waiting("a"), events.Notice("no a; retry 1 of 2"), events.Waiting("a")]


@pytest.mark.parametrize(
    ("reads_files", "late", "passes"),
    [(False, "xa", True), (False, "xy", False), (True, "xa", False)],
)
async def test_late_words_can_mend_only_the_reply(reads_files, late, passes):
    checks = [Wants("a", reads_files=reads_files)]
    [report], _, _ = await play(["x"], checks, 0)
    assert ((await with_late_reply(report, late)).failure is None) == passes
