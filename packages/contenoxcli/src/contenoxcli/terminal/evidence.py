"""The evidence for a verdict, in a few lines for a terminal or as Markdown."""

import re
from collections.abc import Iterator, Mapping

from agenthost import CheckResult, TestChanges
from agenthost.toolkit import Evidence
from contenoxcli.terminal.text import one_line

LISTED_TESTS = 5
_COMMAND_WIDTH = 40
_OUTPUT_LINES = 20
_WORST_FIRST = ("broken", "weakened", "changed", "fixed", "added", "flaky")
_COUNTED = {
    "errors": "not loaded",
    "failed": "failed",
    "passed": "passed",
    "skipped": "skipped",
    "xfailed": "expected to fail",
}


def evidence_lines(evidence: Evidence) -> Iterator[str]:
    """A line for each check, with a few of the tests that the patch has made a difference to."""
    commands = [one_line(check.command, _COMMAND_WIDTH) for check in evidence.checks]
    width = max(map(len, commands), default=0)
    for command, check in zip(commands, evidence.checks, strict=True):
        yield f"  {command:{width}}   {_before_and_after(check)}"
        for change, ids, more in _listed(check.tests):
            yield from (f"    {change:9}{one_line(test)}" for test in ids)
            if more > 0:
                yield f"    {change:9}… and {more:,} more"
    # The reasons for the other verdicts are in the job's error.
    if evidence.verdict in ("passed", "tests_changed"):
        yield from (f"  Not verified: {one_line(reason, 300)}." for reason in evidence.reasons)


def evidence_markdown(evidence: Evidence) -> Iterator[str]:
    """The same for a pull request. Whatever a project or an agent has named is set as code."""
    yield f"**Verdict: {evidence.verdict}**"
    yield ""
    for check in evidence.checks:
        yield f"- {as_code(check.command)}: {_before_and_after(check)}"
        for change, ids, more in _listed(check.tests):
            yield from (f"  - {change}: {as_code(test)}" for test in ids)
            if more > 0:
                yield f"  - {change}: {more:,} more"
    if evidence.reasons:
        yield from ("", "Why:", "", *as_block("\n".join(map(one_line, evidence.reasons))))
    for check in (check for check in evidence.checks if not check.ok and check.output.strip()):
        yield from ("", f"The end of the output of {as_code(check.command)}:", "")
        yield from as_block("\n".join(check.output.rstrip().splitlines()[-_OUTPUT_LINES:]))


def as_code(text: str) -> str:
    """A code span, in which Markdown takes nothing for a link, a mention or a tag."""
    ticks = "`" * (_longest_ticks(text := one_line(text)) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def as_block(text: str) -> list[str]:
    """A code block, whose fence is longer than any that the text could close it with."""
    fence = "`" * max(_longest_ticks(text) + 1, 3)
    return [f"{fence}text", text, fence]


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _before_and_after(check: CheckResult) -> str:
    after = outcome_of(check.exit_code, check.counts)
    if check.before is None:
        return after
    before = outcome_of(check.before, check.counts_before)
    return f"{after} before and after" if before == after else f"{before} before; {after} after"


def outcome_of(exit_code: int, counts: Mapping[str, int]) -> str:
    """One run in a few words, such as "1 failed, 3 passed"."""
    told = [f"{counts[name]:,} {words}" for name, words in _COUNTED.items() if counts.get(name)]
    if exit_code and not (counts.get("failed") or counts.get("errors")):
        told.append(f"status {exit_code}" if told else f"failed with status {exit_code}")
    return ", ".join(told) or "passed"


def _listed(tests: TestChanges | None) -> Iterator[tuple[str, list[str], int]]:
    """Yield each kind of change, the first few ids, and how many more there are."""
    for change in _WORST_FIRST if tests else ():
        if ids := getattr(tests, change):
            yield change, ids[:LISTED_TESTS], len(ids) - LISTED_TESTS
