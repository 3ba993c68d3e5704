"""Decides the verdict from what the runs of the checks have shown. It starts no process."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from agenthost.checks.findings import Findings, Patch, Runs, findings_of
from agenthost.state.verdicts import CheckResult, Evidence, TestChanges, Word

OUTPUT_CHARACTERS = 8000
_NAMED_TESTS = 3


@dataclass(frozen=True)
class Judgement:
    """A verdict, with the runs of each check and what was found in them."""

    verdict: Word
    reasons: Sequence[str]
    checks: Sequence[tuple[Runs, Findings]]

    def as_evidence(self, mask: Callable[[str], str]) -> Evidence:
        results = [_result_of(runs, found, mask) for runs, found in self.checks]
        return Evidence(self.verdict, results, [f"{mask(text):.500}" for text in self.reasons])


def judge(checks: Sequence[Runs], patch: Patch | None, accept: Collection[str] = ()) -> Judgement:
    """Return the worst verdict that applies. `patch` is None if the folder is not compared."""
    lenient = "old-failures" in accept
    judged = [(r, findings_of(r, patch or Patch(), accepts_old_failures=lenient)) for r in checks]
    # A check that hides a failing test has moved the gate, but accepting that cannot make it pass.
    is_accepted = "changed-tests" in accept
    failed = [(r, f) for r, f in judged if not f.passes and (is_accepted or not f.moved_gate)]
    weakened = [text for runs, found in judged for text in _how_weakened(runs, found)]
    changed = [text for _, f in judged for text in (*_named(f.changed), f.doubt) if text]
    verdict: Word
    if failed:
        verdict, reasons = "failed", [_why_failed(runs, found) for runs, found in failed]
    elif weakened and not is_accepted:
        verdict, reasons = "weakened", weakened
    elif weakened or changed:
        verdict, reasons = "tests_changed", weakened + changed
    elif patch and patch.is_empty:
        verdict, reasons = "unchanged", []
    elif patch is None:
        verdict, reasons = "passed", ["the folder is not compared, so the tests may have changed"]
    elif not all(runs.before for runs in checks):
        verdict, reasons = "passed", ["the checks have no result from before the patch"]
    elif any(found.shows_it_works for _, found in judged):
        verdict, reasons = "verified", []
    elif unproven := [test for _, found in judged for test in found.unproven]:
        verdict, reasons = "passed", [f"{unproven[0]} passes, but was not run as it was written"]
    else:
        verdict, reasons = "passed", ["no test or check was seen to fail without the patch"]
    return Judgement(verdict, list(dict.fromkeys(reasons)), judged)


def _why_failed(runs: Runs, found: Findings) -> str:
    if runs.after.failed_set_up:
        return f"the set-up of the patched copy exited with status {runs.after.exit_code}"
    if runs.after.exit_code:
        return f"the verification exited with status {runs.after.exit_code}"
    return f"the verification exited with 0, but {(found.broken + found.still_failing)[0]} fails"


def _how_weakened(runs: Runs, found: Findings) -> list[str]:
    return [f"`{runs.line}` {found.moved_gate}"] if found.moved_gate else _named(found.weakened)


def _named(tests: Mapping[str, str]) -> list[str]:
    """A sentence on each of the first few tests."""
    return [f"{test} {what}" for test, what in islice(tests.items(), _NAMED_TESTS)]


def _result_of(runs: Runs, found: Findings, mask: Callable[[str], str]) -> CheckResult:
    after, before = runs.after, next((r for r in runs.before if not r.failed_set_up), None)
    has_ids = bool(after.report or (before and before.report))
    lists = found.fixed, found.broken, found.added, found.changed, found.weakened, found.flaky
    return CheckResult(
        mask(after.failed_set_up or runs.line),
        after.exit_code,
        # Mask the output before it is cut. Half of a secret would not be recognized.
        mask(after.output)[-OUTPUT_CHARACTERS:],
        before.exit_code if before else None,
        "tests" if has_ids else "exit_code",
        found.passes,
        TestChanges(*(list(map(mask, ids)) for ids in lists)) if has_ids else None,
        after.counts,
        before.counts if before else {},
    )
