"""Finds the tests of one run in another, although their ids may differ."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from agenthost.checks.runs import Run, Status

Tests = Mapping[str, Status]

# An address, a time or a random number.
_VARYING = re.compile(r"(?i)(?<![a-z\d])(?:0x)?[a-f\d]{4,}+(?![a-z\d])|\d++")
_SEPARATOR = re.compile(r"::| > |[#./ ](?=\w++\Z)")


def counterparts(earlier: Tests, later: Tests, *, may_have_moved: bool = False) -> dict[str, str]:
    """Return the id in `later` of each test of `earlier` that is there.

    Tests are paired by their ids, and those that are left by their ids without any parameters. If
    they `may_have_moved` to another file or class, the rest are then paired by their own names.
    """
    pairs = {test: test for test in earlier if test in later}
    keys: list[Callable[[str], str]] = [_without_parameters]
    if may_have_moved:
        keys.append(_own_name)
    for key in keys:
        taken, free = set(pairs.values()), defaultdict[str, deque[str]](deque)
        # Both sides are sorted by status, so that among equal keys a failure pairs with a failure.
        for test in sorted((each for each in later if each not in taken), key=later.__getitem__):
            free[key(test)].append(test)
        for test in sorted((e for e in earlier if e not in pairs), key=earlier.__getitem__):
            if group := free[key(test)]:
                pairs[test] = group.popleft()
    return pairs


def fewer_passing(earlier: Tests, later: Tests) -> set[str]:
    """Return the tests of `earlier` of which fewer cases pass in `later`, whatever their ids."""
    before, after = (
        Counter(_without_parameters(test) for test in tests if tests[test] == "passed")
        for tests in (earlier, later)
    )
    fewer = before - after
    return {test for test in earlier if _without_parameters(test) in fewer} if fewer else set()


def steady(runs: Sequence[Run]) -> tuple[Run | None, list[str]]:
    """Reduce one or two runs on the same files to what both agree on. Also return the flaky tests.

    A test whose id is in only one of them is left out, since it could never be found again.
    """
    if len(runs) < 2:
        return next(iter(runs), None), []
    first, second = reversed(runs) if runs[1].passed else runs
    if not (first.report and second.report):
        return first, []
    ours, theirs = first.report.tests, second.report.tests
    pairs = counterparts(ours, theirs)
    flaky = {t for t in pairs if (ours[t] == "failed") != (theirs[pairs[t]] == "failed")}
    saw_all = second.report.ending == "complete"
    tests = {t: s for t, s in ours.items() if t not in flaky and (t in pairs or not saw_all)}
    repeated = set(second.report.errors)
    errors = [error for error in first.report.errors if error in repeated]
    return replace(first, report=replace(first.report, tests=tests, errors=errors)), sorted(flaky)


def _without_parameters(test: str) -> str:
    """Blank an id's parameters. pytest puts them in brackets, and others anywhere in the title."""
    return test.partition("[")[0] + "[" if test.endswith("]") else _VARYING.sub("#", test)


def _own_name(test: str) -> str:
    path, bracket, parameters = test.partition("[")
    return _SEPARATOR.split(path)[-1] + bracket + parameters
