"""What an agent is told when its work has not passed."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from agenthost.checks.findings import Findings, Runs
from agenthost.checks.judging import OUTPUT_CHARACTERS, Judgement

_LISTED_TESTS = 20
# An agent that sees no honest way to pass is more likely to game the check.
_WAY_OUT = (
    "If you cannot do that without weakening a test, or you think that a test is wrong, "
    "stop and explain why."
)


def feedback_on(judgement: Judgement, mask: Callable[[str], str]) -> str:
    """Return the prompt of a retry."""
    paragraphs: list[str] = []
    for runs, found in judgement.checks:
        if not found.passes and runs.after.exit_code:
            paragraphs += _on_failure(runs, found, mask(runs.after.output)[-OUTPUT_CHARACTERS:])
        elif not found.passes or found.moved_gate or found.weakened:
            failing = dict.fromkeys(found.broken + found.still_failing, "fails")
            paragraphs += _on_false_pass(runs, found.moved_gate, found.weakened or failing)
        elif judgement.verdict == "tests_changed" and (found.changed or found.doubt):
            paragraphs += _on_false_pass(runs, None, found.changed)
            if found.doubt:
                paragraphs.append(f"That is because {found.doubt}.")
    if judgement.verdict == "failed":
        advice = "Find the cause, and fix it."
    else:
        advice = "Put the tests and their settings back as they were, and fix the code instead."
    # If the set-up has failed, every check reports that same failure.
    return mask("\n\n".join([*dict.fromkeys(paragraphs), f"{advice} {_WAY_OUT}"]))


def _on_failure(runs: Runs, found: Findings, output: str) -> Iterator[str]:
    after = runs.after
    yield (
        "Your work does not pass its check yet. This command exited with status "
        f"{after.exit_code}:\n\n{after.failed_set_up or runs.line}"
    )
    if any(run.report for run in runs.before):
        yield from _listed("These tests did not fail before your change:", found.broken)
        yield from _listed("These were failing already, and still fail:", found.still_failing)
    elif runs.before and not after.failed_set_up:
        ended = "passed" if runs.before[0].passed else "was failing already"
        yield f"Before your change, `{runs.line}` {ended}."
    yield f"The end of its output:\n\n{output.rstrip() or '(none)'}"


def _on_false_pass(runs: Runs, moved_gate: str | None, tests: Mapping[str, str]) -> Iterator[str]:
    yield f"This command passes, but that does not count:\n\n{runs.line}"
    if moved_gate:
        yield f"It {moved_gate}."
    yield from _listed("These tests must pass unchanged:", [f"{t} {w}" for t, w in tests.items()])


def _listed(heading: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        more = [f"and {len(items) - _LISTED_TESTS:,} more"] * (len(items) > _LISTED_TESTS)
        yield "\n".join([heading, *(f"- {item}" for item in (*items[:_LISTED_TESTS], *more))])
