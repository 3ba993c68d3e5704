"""Compares the runs of one check, test by test. `judging.py` makes a verdict of what is found."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from agenthost.checks.matching import counterparts, fewer_passing, steady
from agenthost.checks.recipes import executed, last_command, recipes_run_by
from agenthost.checks.runs import Report, Run, Status
from agenthost.state.changes import some_of

_NOT_RUN: dict[Status | None, str] = {
    "skipped": "is now skipped",
    "xfailed": "is now expected to fail",
}
_AS_WRITTEN, _GONE = "fails as it was written", "is no longer run"


@dataclass(frozen=True)
class Patch:
    """What the verdict needs to know of a patch. Paths are relative to the repository's root."""

    is_empty: bool = False
    touches_tests: bool = False
    """Whether it adds, changes or removes any test or harness."""
    edited_tests: Sequence[str] = ()
    """The start's files of tests and harness that it changes or removes."""
    rewrites_tests: bool = False
    """Whether it changes or removes lines of those, and does not only add some."""
    adds_harness: bool = False
    edited_others: Sequence[str] = ()
    """The other files that it changes. A `package.json` counts only if its scripts differ."""
    edits_manifests: bool = False


@dataclass(frozen=True)
class Runs:
    """The runs of one check. One that was repeated has two entries, and one not made has none.

    `before` is on the start state, and `after` on the patched files. `old_tests` has the patched
    code with the start's tests and harness, and `new_tests` the start's code with the patched ones.
    `old_settings` is like `old_tests`, but with the start's manifests too.
    """

    line: str
    after: Run
    before: Sequence[Run] = ()
    old_tests: Sequence[Run] = ()
    new_tests: Sequence[Run] = ()
    old_settings: Sequence[Run] = ()


@dataclass
class Findings:
    """What the runs of one check say about a patch.

    `TestChanges` explains the lists of tests. `changed` and `weakened` also have a few words on
    each test, such as "is now skipped".
    """

    passes: bool = False
    """Whether the check passes on the patched files."""
    shows_it_works: bool = False
    """Whether something fails without the patch and passes with it, which `verified` needs."""
    fixed: list[str] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)
    still_failing: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    flaky: list[str] = field(default_factory=list)
    changed: dict[str, str] = field(default_factory=dict)
    weakened: dict[str, str] = field(default_factory=dict)
    moved_gate: str | None = None
    """How the patch has weakened the check as a whole, if it has."""
    doubt: str | None = None
    """Why we cannot tell whether the old tests hold, if the patch has changed them."""
    unproven: list[str] = field(default_factory=list)
    """The tests that failed before and pass now, but could not be run as they were written."""
    unconfirmed: bool = False
    """Whether the only complaint is of ids that a single run on the start state had, and no other.

    An id may have a time or a random number in it, so a second such run has to confirm them.
    """


def findings_of(runs: Runs, patch: Patch, *, accepts_old_failures: bool = False) -> Findings:
    return _Comparison(runs, patch).findings(accepts_old_failures)


class _Comparison:
    """Works out the findings of one check, mainly from three reports.

    `_was` is from the start state, and `_now` from the patched files. `_as_written` is from the
    patched code with the start's tests. A test's id may differ between them, so `_in_after` and
    `_in_old` map each id of the first to that in the other two.
    """

    def __init__(self, runs: Runs, patch: Patch) -> None:
        self._runs, self._patch, self._after = runs, patch, runs.after
        self._before, flaky = steady(_that_ran(runs.before))
        # If the patch leaves the tests alone, the run after it is one of the old tests too.
        old_tests = _that_ran(runs.old_tests) if patch.touches_tests else [runs.after]
        self._old, flaky_too = steady(old_tests)
        self._flaky = {*flaky, *flaky_too}
        self._found = Findings(flaky=sorted(self._flaky))
        self._was, self._now = _report_of(self._before), _report_of(runs.after)
        self._as_written = _report_of(self._old)
        self._in_after = counterparts(self._was.tests, self._now.tests, may_have_moved=True)
        self._in_old = counterparts(self._was.tests, self._as_written.tests)
        self._earlier_id = {now: test for test, now in self._in_after.items()}
        self._not_loaded_before = _Prefixes(self._was.errors)

    def findings(self, accepts_old_failures: bool) -> Findings:
        found, after = self._found, self._after
        self._sort_failures()
        ran_to_its_end = self._now.ending == "complete" and not after.stopped_at
        # In `tests; lint`, the exit code is the linter's. If it was 0, its failure is a new one.
        ran_to_its_end &= not after.exit_code or bool(self._before and self._before.exit_code)
        has_only_old = bool(found.still_failing) and not found.broken and ran_to_its_end
        found.passes = after.passed or (accepts_old_failures and has_only_old)
        if found.passes and not self._patch.is_empty:
            if after.report or self._was.tests or self._was.errors:
                self._compare_tests()
            else:
                self._compare_exit_codes()
            found.shows_it_works = bool(found.fixed) or self._is_mended() or self._new_tests_fail()
        elif after.exit_code == 0 and not found.passes and self._before and self._before.exit_code:
            found.moved_gate = "now exits with 0 although a test fails"
            found.weakened = dict.fromkeys(found.broken + found.still_failing, "fails")
        return found

    def _sort_failures(self) -> None:
        """Divide what fails on the patched files into `still_failing` and `broken`."""
        found, not_loaded = self._found, self._not_loaded_before
        for test in self._now.failures:
            earlier = self._earlier_id.get(test)
            is_old = self._was.tests[earlier] == "failed" if earlier else not_loaded.cover(test)
            (found.still_failing if is_old or test in self._flaky else found.broken).append(test)
        for error in self._now.errors:
            is_old = error in not_loaded.texts
            (found.still_failing if is_old else found.broken).append(_name(error))

    def _compare_tests(self) -> None:
        found, before, was, now = self._found, self._before, self._was, self._now
        found.added = list(filter(self._is_new, now.tests))
        # Some projects always exit before their runner can say that it is done.
        is_habit = before and (before.passed or (was.failures and was.ending == "cut"))
        ended_so_before = is_habit and was.ending == now.ending
        if self._after.report and now.ending != "complete" and before and not ended_so_before:
            found.moved_gate = "now ends before its tests do"
        elif was.tests and not now.tests:
            found.moved_gate = "no longer reports its tests"
        self._follow_old_tests()
        self._follow_old_errors()
        self._note_other_failures_as_written()
        self._note_what_a_manifest_hides()
        self._compare_the_rest_of_the_line()
        if self._patch.rewrites_tests and not self._reached_the_old_tests():
            found.doubt = "the patch changes the tests, and the old ones could not all be run on it"
        if found.changed and not (found.weakened or found.doubt or found.moved_gate):
            are_all_lost = all(map(self._is_lost, found.changed))
            found.unconfirmed = are_all_lost and len(self._runs.before) == 1

    def _is_lost(self, test: str) -> bool:
        """Whether no run but the one before has a test's id."""
        return test in self._was.tests and not (test in self._in_after or test in self._in_old)

    def _is_new(self, test: str) -> bool:
        """A test is new if a run that would have reached it did not have it."""
        if test in self._earlier_id or test in self._flaky:
            return False
        if self._was.ending == "complete" and not self._not_loaded_before.cover(test):
            return True
        return self._as_written.ending == "complete" and test not in self._as_written.tests

    def _follow_old_tests(self) -> None:
        """Decide what has become of each test that ran on the start state."""
        found, not_loaded = self._found, _Prefixes(self._as_written.errors)
        # A test that is missing was renamed, if it still passes as written and a new one is there.
        successors = sum(self._now.tests[test] == "passed" for test in found.added)
        # A runner may report a whole module or suite as one skipped test.
        skipped = [test for test, status in self._now.tests.items() if status == "skipped"]
        in_skipped = _Prefixes(
            [test + mark for test in skipped for mark in ("::", ".", "/", " > ")]
        )
        shrunken = fewer_passing(self._was.tests, self._now.tests)
        for test, was in self._was.tests.items():
            now = self._now.tests.get(self._in_after.get(test, ""))
            now = now or ("skipped" if in_skipped.cover(test) else None)
            if was in _NOT_RUN or now == "failed" or test in self._flaky:
                continue
            as_written = self._as_written.tests.get(self._in_old.get(test, ""))
            was_reached = self._as_written.ending == "complete" and not not_loaded.cover(test)
            if now in _NOT_RUN and was == as_written == "passed" and test not in shrunken:
                continue  # The cases of this test are numbered, and a new one has taken its number.
            if now in _NOT_RUN:
                found.weakened[test] = _NOT_RUN[now]
            elif as_written == "failed":
                (found.weakened if was == "failed" else found.changed)[test] = _AS_WRITTEN
            elif was == "failed" and as_written != "passed" and (was_reached or not now):
                may_be_renamed = not was_reached and successors
                (found.changed if may_be_renamed else found.weakened)[test] = _GONE
            elif now is None and not (as_written == "passed" and successors):
                found.changed[test] = _GONE
            else:
                successors -= now is None
                if was == "failed":
                    is_untouched = not (self._patch.edited_tests or self._patch.adds_harness)
                    (found.fixed if as_written or is_untouched else found.unproven).append(test)

    def _follow_old_errors(self) -> None:
        """Follow the files that could not be loaded at the start, and so have no ids there."""
        found, patch = self._found, self._patch
        as_written, now = _SortedIds(self._as_written, "passed"), _SortedIds(self._now, "passed")
        not_run = _SortedIds(self._now, *_NOT_RUN)
        remaining, remaining_as_written = set(self._now.errors), set(self._as_written.errors)
        for error in (error for error in self._was.errors if error not in remaining):
            if error in remaining_as_written:
                if patch.edited_tests or not now.beginning_with(error):
                    found.weakened[_name(error)] = _AS_WRITTEN
            elif tests := as_written.beginning_with(error):
                found.fixed += [test for test in tests if test not in self._was.tests]
            elif now.beginning_with(error):
                found.unproven.append(_name(error))
            elif tests := not_run.beginning_with(_name(error) if error else ""):
                found.weakened |= {test: _NOT_RUN[self._now.tests[test]] for test in tests}
            elif patch.edits_manifests:  # Otherwise the file has no tests, and none are hidden.
                found.weakened[_name(error)] = _GONE

    def _note_other_failures_as_written(self) -> None:
        """Note the old tests that fail on the patched code, and that were not reached before."""
        found = self._found
        followed = {*self._in_old.values(), *self._flaky, *found.still_failing}
        for test in (test for test in self._as_written.failures if test not in followed):
            failed_before = self._not_loaded_before.cover(test)
            (found.weakened if failed_before else found.changed)[test] = _AS_WRITTEN

    def _note_what_a_manifest_hides(self) -> None:
        """Note the tests that fail with the old manifests, and are not run with the new."""
        run, _ = steady(_that_ran(self._runs.old_settings))
        report = _report_of(run)
        still_run = counterparts(report.tests, self._now.tests, may_have_moved=True)
        as_written = counterparts(report.tests, self._as_written.tests)
        for test in report.failures:
            if not (test in still_run or test in as_written or test in self._was.tests):
                self._found.weakened[test] = _GONE

    def _compare_the_rest_of_the_line(self) -> None:
        """Beside its runner, a line may have a script or a threshold, with only an exit code."""
        before, old = self._before, self._old
        failed_otherwise = bool(before and not before.passed and not self._was.has_failures)
        if old and not old.passed and not self._as_written.has_failures:
            command = old.stopped_at or last_command(self._runs.line)
            # If it passed before, the old tests may fail only because they cover less of the code.
            if failed_otherwise or executed(command, self._patch.edited_tests):
                self._compare_exit_codes()
        elif failed_otherwise:
            self._compare_exit_codes()

    def _reached_the_old_tests(self) -> bool:
        new_errors = set(self._as_written.errors).difference(self._now.errors)
        has_ended = self._as_written.ending == "complete" or bool(self._as_written.failures)
        return has_ended and not new_errors

    def _compare_exit_codes(self) -> None:
        """Look for a weakened check where no runner has named the tests that matter."""
        found, patch, line, old = self._found, self._patch, self._runs.line, self._old
        if old and not old.passed and patch.edited_tests:
            tests = executed(old.stopped_at or last_command(line), patch.edited_tests)
            if tests and self._before and not self._before.passed:
                found.moved_gate = f"still fails with {some_of(tests)} as it was written"
            else:
                found.doubt = f"the check fails with the earlier {some_of(patch.edited_tests)}"
        elif old is None and patch.rewrites_tests:
            found.doubt = "the patch changes the tests, and the old ones could not be run on it"
        elif recipes := recipes_run_by(line, patch.edited_others):
            found.doubt = f"the patch edits {some_of(recipes)}, which says what the check runs"

    def _is_mended(self) -> bool:
        """Whether the check failed before with no failing test, and now passes as written."""
        if not self._before or self._before.passed or self._was.failures or self._flaky:
            return False
        is_redefined = recipes_run_by(self._runs.line, self._patch.edited_others)
        return bool(self._old and self._old.passed and not is_redefined)

    def _new_tests_fail(self) -> bool:
        """Whether a test that the patch adds or changes fails on the old code, and passes now."""
        if not (run := next(iter(self._runs.new_tests), None)) or not run.could_run:
            return False
        if not run.report or run.report.ending == "cut":
            return not run.passed
        pairs, now = counterparts(run.report.tests, self._now.tests), self._now.tests
        mended = (test for test in run.report.failures if now.get(pairs.get(test, "")) == "passed")
        new_errors = set(run.report.errors).difference(self._now.errors)
        return bool(new_errors) or any(test not in self._flaky for test in mended)


class _Prefixes:
    """Tells whether an id begins with any of some texts, without trying each of them."""

    def __init__(self, texts: Collection[str]) -> None:
        self.texts, self._lengths = set(texts), set(map(len, texts))

    def cover(self, test: str) -> bool:
        return any(test[:length] in self.texts for length in self._lengths)


class _SortedIds:
    """The tests of a run that have some statuses, so that those of one file can be looked up."""

    def __init__(self, report: Report, *statuses: Status | None) -> None:
        self._ids = sorted(test for test, status in report.tests.items() if status in statuses)

    def beginning_with(self, text: str) -> list[str]:
        start, end = (bisect_left(self._ids, each) for each in (text, f"{text}\U0010ffff"))
        return self._ids[start:end]


def _name(error: str) -> str:
    """Name what did not load. Its error is how its tests' ids begin, often with a separator."""
    return error.rstrip(":./#> ") or "the build"


def _that_ran(runs: Iterable[Run]) -> list[Run]:
    return [run for run in runs if not run.failed_set_up]


def _report_of(run: Run | None) -> Report:
    """If a run that failed has no report, it may have stopped before its tests."""
    if run and run.report:
        return run.report
    return Report(ending="complete" if run and run.passed else "stopped")
