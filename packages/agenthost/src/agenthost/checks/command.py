"""`--verify`: shell lines that must pass on the work, and the further runs that give a verdict."""

import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import anyio

from agenthost.checks.check import Attempt, Outcome
from agenthost.checks.feedback import feedback_on
from agenthost.checks.findings import Runs
from agenthost.checks.judging import OUTPUT_CHARACTERS, Judgement, judge
from agenthost.checks.runs import Run
from agenthost.checks.splitting import Split, split_patch
from agenthost.checks.start_state import Rounds, RunsBefore
from agenthost.checks.tree_runner import Rewritten, TreeRunner
from agenthost.errors import BadRequest, HostError
from agenthost.patches.git import on_disk
from agenthost.patches.snapshots import Snapshot
from agenthost.state.changes import Verification, some_of
from agenthost.state.events import Event, Notice, Verified, Waiting
from agenthost.state.result import Failure
from agenthost.state.roles import Roles
from agenthost.state.verdicts import Evidence
from agenthost.workplaces.review import Review

# The bug that a patch fixes may be an endless loop, so the runs without it need a time limit.
# Each gets one of these times, or a multiple of the slowest run so far if that is longer.
SECONDS_BEFORE = 600
SECONDS_OF_A_MIXED_RUN = 60
MULTIPLE = 4


class CommandCheck:
    """Runs the checks of `runner.terms`, and judges the work by what they show.

    `review_again` compares the files anew, after a check has rewritten some. Without it, there is
    no patch for those to join. `deadline` is the job's, by `time.monotonic`. With `strict`, a patch
    that changes the tests fails.
    """

    name, instructions, reads_files = "the verification", "", True

    def __init__(
        self,
        runner: TreeRunner,
        review_again: Callable[[], Awaitable[Review | None]] | None = None,
        *,
        deadline: float = math.inf,
        strict: bool = False,
        runs_before: RunsBefore | None = None,
    ) -> None:
        assert runner.terms.checks is not None
        self._runner, self._checks, self._review_again = runner, runner.terms.checks, review_again
        self._deadline, self._strict, self._mask = deadline, strict, runner.secrets.mask
        self._runs_before = runs_before or RunsBefore()
        self._start = runner.workplace.baseline.base if runner.workplace else None
        self._before: Rounds = []
        self._has_given_up = False
        """Whether a run on the start state has run out of time. It is not tried again."""
        self._slowest = 0.0
        self._last_tree: str | None = None
        """The files of the last attempt that failed."""

    async def run_before_the_agent(self) -> None:
        """With no copy, the start state is gone once the agent begins. So call this before that."""
        if self._runner.terms.in_place and not self._checks.once:
            self._runner.tell(Waiting("the checks to run before the agent"))
            with self._in_time(SECONDS_BEFORE, share=1 / 3):
                await self._runs_before.make(self._runner, self._start)
            self._before = self._runs_before.made(self._runner, self._start)

    async def run_beside_the_agent(self) -> None:
        """Run the checks on the start state now, if they and the agent cannot meet."""
        workplace, checks = self._runner.workplace, self._checks
        if workplace and not checks.once and workplace.shares_nothing(self._runner.planned, checks):
            with suppress(HostError):
                await self._runs_before.make(self._runner, self._start)

    async def __call__(self, attempt: Attempt) -> Outcome:
        try:
            after, review, rewritten = await self._run_after(attempt)
        except BadRequest as error:
            raise BadRequest(self._mask(f"cannot verify: {error}")) from None
        judgement = await self._gather_evidence(after, review)
        evidence = judgement.as_evidence(self._mask)
        if rewritten and evidence.verdict != "failed":
            reason = self._mask(f"the checks rewrote {some_of(rewritten)}, but only in a copy")
            verdict = "passed" if evidence.verdict == "verified" else evidence.verdict
            evidence = replace(evidence, verdict=verdict, reasons=[*evidence.reasons, reason])
        shown = next((check for check in evidence.checks if not check.ok), evidence.checks[-1])
        verification = Verification(shown.command, shown.exit_code, shown.output, attempt.number)
        outcome = Outcome(
            verification=verification, evidence=evidence, review=review, rewritten=rewritten
        )
        if (failure := self._failure_of(evidence)) is None:
            return outcome
        # The agent was told that it may stop and explain. If it changed nothing, it has done so.
        tree = review.found.after.tree if review else None
        has_stopped, self._last_tree = tree is not None and tree == self._last_tree, tree
        can_retry = not (has_stopped or any(_cannot_run(runs) for runs, _ in judgement.checks))
        feedback = feedback_on(judgement, self._mask)
        return replace(outcome, failure=failure, feedback=feedback, can_retry=can_retry)

    async def _run_after(self, attempt: Attempt) -> tuple[list[Run], Review | None, list[str]]:
        """Run the checks on the patched files, and report each as an event.

        A check may rewrite files. So besides the runs, this returns the patch as it then is, and
        the rewritten files that could not become a part of it.
        """
        began, review = time.monotonic(), attempt.review
        # A notice explains a check's failure, so it must come after that.
        notices: list[Event] = []
        runner = replace(self._runner, tell=notices.append)
        runs, rewritten = await runner.run_on_work(review, may_mend=True)
        self._slowest = max(self._slowest, time.monotonic() - began)
        if rewritten and self._review_again:
            runs, review = await self._run_on_rewritten(rewritten, self._review_again)
        for line, run in zip(self._checks.lines, runs, strict=True):
            command, output = self._mask(run.failed_set_up or line), self._mask(run.output)
            told = Verification(command, run.exit_code, output[-OUTPUT_CHARACTERS:], attempt.number)
            self._runner.tell(Verified(told, hides_failure=not (run.passed or run.exit_code)))
            if run.failed_set_up:
                break
        for notice in notices:
            self._runner.tell(notice)
        return runs, review, [] if self._review_again else list(rewritten)

    async def _run_on_rewritten(
        self, rewritten: Rewritten, review_again: Callable[[], Awaitable[Review | None]]
    ) -> tuple[list[Run], Review | None]:
        """Let what a check has rewritten join the patch, but only if the checks then pass."""
        await self._runner.write({path: new for path, (_, new) in rewritten.items()})
        has_passed = False
        try:
            self._runner.tell(Waiting("the verification of what it has rewritten"))
            review = await review_again()
            runs, _ = await self._runner.run_on_work(review, may_mend=False)
            has_passed = all(run.passed for run in runs)
        finally:
            with anyio.CancelScope(shield=True):
                if not has_passed:
                    await self._runner.write({path: old for path, (old, _) in rewritten.items()})
        if not has_passed:
            return runs, await review_again()
        files = some_of(list(rewritten))
        self._runner.tell(Notice(f"the checks rewrote {files}, and that is now part of the patch"))
        return runs, review

    async def _gather_evidence(self, after: list[Run], review: Review | None) -> Judgement:
        """Make the further runs, but each only if it could still change the verdict."""
        checks = self._checks
        old_tests, new_tests, old_settings = Rounds(), Rounds(), Rounds()
        split = await on_disk(partial(split_patch, review, Roles(checks.tests))) if review else None

        def judged() -> Judgement:
            """The verdict on the runs that have been made so far."""
            further = self._before, old_tests, new_tests, old_settings
            runs = [
                Runs(line, after[n], *(_runs_of_check(n, rounds) for rounds in further))
                for n, line in enumerate(checks.lines)
            ]
            return judge(runs, split.patch if split else None, checks.accept)

        if checks.once or self._runner.terms.in_place or not split:
            return judged()
        await self._run_before()
        if not all(found.passes for _, found in judged().checks):
            return judged()
        old_tests += await self._run_old_tests(split)
        # One failure may be a flaky test's, so see a second before the patch is blamed for it.
        has_failed_once = len(old_tests) == 1 and not all(run.passed for run in old_tests[0])
        if has_failed_once and judged().verdict in ("tests_changed", "weakened"):
            old_tests += await self._run_old_tests(split)
        if any(found.unconfirmed for _, found in judged().checks):
            await self._run_before(twice=True)
        # A changed manifest can deselect a test. Usually we see its id go missing, but not if the
        # run on the start state never reached that test.
        if split.old_settings and self._has_unseen_tests() and judged().verdict != "weakened":
            what = "the old manifests on the new code"
            old_settings += await self._run_mixed(split.old_settings, what)
        if split.new_tests and self._before and judged().verdict == "passed":
            new_tests += await self._run_mixed(split.new_tests, "the new tests on the old code")
        return judged()

    async def _run_before(self, *, twice: bool = False) -> None:
        """Get the runs on the start state. If time runs out, go on with those that have ended."""
        if not self._has_given_up:
            self._runner.tell(Waiting("the checks on the start state"))
            began, self._has_given_up = time.monotonic(), True
            with self._in_time(max(SECONDS_BEFORE, 2 * MULTIPLE * self._slowest)):
                await self._runs_before.make(self._runner, self._start, twice=twice)
                self._slowest = max(self._slowest, time.monotonic() - began)
                self._has_given_up = False
        self._before = self._runs_before.made(self._runner, self._start)

    def _has_unseen_tests(self) -> bool:
        reports = (run.report for one in self._before[:1] for run in one)
        return any(each and (each.errors or each.ending != "complete") for each in reports)

    async def _run_old_tests(self, split: Split) -> Rounds:
        if split.old_tests is None:
            return []
        # If the patch changes nothing but tests, this would be the start state again.
        if self._start and split.old_tests.tree == self._start.tree:
            return self._before
        return await self._run_mixed(split.old_tests, "the old tests on the new code")

    async def _run_mixed(self, snapshot: Snapshot, what: str) -> Rounds:
        self._runner.tell(Waiting(what))
        with self._in_time(max(SECONDS_OF_A_MIXED_RUN, MULTIPLE * self._slowest)):
            return [await self._runner.run(snapshot)]
        return []

    @contextmanager
    def _in_time(self, seconds: float, share: float = 0.8) -> Iterator[None]:
        """Limit a run that only adds evidence, so that it cannot fail the job.

        It is given up after `seconds`, or after that `share` of the time that the job has left. An
        error in it is ignored.
        """
        left = self._deadline - time.monotonic()
        with anyio.move_on_after(min(seconds, share * left)), suppress(HostError):
            yield

    def _failure_of(self, evidence: Evidence) -> Failure | None:
        reasons = "; ".join(evidence.reasons)
        if evidence.verdict == "failed":
            return Failure("verify_failed", evidence.reasons[0])
        if evidence.verdict == "weakened":
            return Failure("weakened", f"the checks were weakened: {reasons}", hint=("wrong_test",))
        is_refused = self._strict and "changed-tests" not in self._checks.accept
        if evidence.verdict == "tests_changed" and is_refused:
            return Failure("weakened", f"the tests were changed: {reasons}", hint=("wrong_test",))
        return None


def _runs_of_check(index: int, rounds: Rounds) -> list[Run]:
    return [runs[index] for runs in rounds]


def _cannot_run(runs: Runs) -> bool:
    """A check that could start neither before the patch nor after it is probably mistyped."""
    tried = [*runs.before[:1], runs.after]
    return len(tried) == 2 and not any(run.could_run or run.failed_set_up for run in tried)
