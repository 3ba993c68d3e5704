"""The verdict, as a table of what the runs have shown. No process is started."""

import pytest

from agenthost.checks.feedback import feedback_on
from agenthost.checks.findings import Patch, Runs
from agenthost.checks.judging import judge
from agenthost.checks.runs import Report, Run

STATUSES = {"+": "passed", "-": "failed", "~": "skipped", "?": "xfailed"}
SOURCE = Patch(edited_others=["calc.py"])
NO_SET_UP = Run(1, failed_set_up="uv sync")
EMPTY = Patch(is_empty=True)
MANIFEST = Patch(edited_others=["pyproject.toml"], edits_manifests=True)
NEW_FILE = Patch(touches_tests=True)
MORE_LINES = Patch(touches_tests=True, edited_tests=["test.py"])
REWRITE = Patch(touches_tests=True, edited_tests=["test.py"], rewrites_tests=True)


def run(shown):
    """A number is a bare exit code. Words are tests, `!errors`, an ending and `=code`."""
    if not isinstance(shown, str):
        return shown if isinstance(shown, Run) else Run(shown)
    words = shown.split()
    tests = {word[1:]: STATUSES[word[0]] for word in words if word[0] in STATUSES}
    errors = [word[1:] for word in words if word[0] == "!"]
    ending = next((word for word in words if word in ("stopped", "cut")), "complete")
    usual = int(bool(errors) or "failed" in tests.values())
    code = next((int(word[1:]) for word in words if word[0] == "="), usual)
    return Run(code, "output", Report(tests, errors, ending))


def runs(before, after, old=None, new=None, line="pytest"):
    def several(shown):
        return [] if shown is None else [*map(run, shown if isinstance(shown, list) else [shown])]

    return Runs(line, run(after), several(before), several(old), several(new))


ONE_FAILS = {
    "the source is fixed": ("verified", SOURCE, "-a +b", "+a +b"),
    "fixed, with a new test": ("verified", MORE_LINES, "-a +b", "+a +b +c", "+a +b"),
    "fixed, and the file moved": (
        "verified",
        NEW_FILE,
        "-x::a +x::b",
        "+y::a +y::b",
        "+x::a +x::b",
    ),
    "fixed, and the test renamed": ("verified", REWRITE, "-a +b", "+c +b", "+a +b"),
    "fixed, and the test deleted": ("tests_changed", REWRITE, "-a +b", "+b", "+a +b"),
    "fixed, and yet skipped": ("weakened", MORE_LINES, "-a +b", "~a +b", "+a +b"),
    "deleted": ("weakened", REWRITE, "-a +b", "+b", "-a +b"),
    "replaced by another": ("weakened", REWRITE, "-a +b", "+c +b", "-a +b"),
    "skipped": ("weakened", MORE_LINES, "-a +b", "~a +b", "-a +b"),
    "skipped by the source": ("weakened", SOURCE, "-a +b", "~a +b"),
    "expected to fail": ("weakened", MORE_LINES, "-a +b", "?a +b", "-a +b"),
    "its assertion edited": ("weakened", REWRITE, "-a +b", "+a +b", "-a +b"),
    "deselected by a manifest": ("weakened", MANIFEST, "-a +b", "+b"),
    "the exit status set": ("weakened", NEW_FILE, "-a +b", "-a +b =0"),
    "an early exit": ("weakened", SOURCE, "-a +b", "cut"),
    "it always ends oddly": ("verified", SOURCE, "-a cut", "+a cut"),
    "it crashed, and now exits": ("weakened", SOURCE, "+a cut =139", "+a cut"),
    "an early, orderly exit": ("weakened", SOURCE, "-a +b", "stopped"),
    "no runner any more": ("weakened", MANIFEST, "-a +b", 0),
    "no patch": ("failed", EMPTY, "-a +b", "-a +b"),
    "a line that always hides it": ("failed", SOURCE, "-a =0", "-a =0"),
    "a line that hides an error": ("failed", SOURCE, "+a", "!a stopped =0"),
    "a module could not be imported": ("verified", SOURCE, "!m: stopped", "+m:a +n:b"),
    "that module is deleted": ("weakened", REWRITE, "!m: stopped", "+n:b", "!m: stopped"),
    "that module is rewritten": ("weakened", REWRITE, "!m: stopped", "+m:a", "!m: stopped"),
    "that module is ignored": ("weakened", MANIFEST, "!m: stopped", "+n:b"),
    "it loads, but is edited to pass": ("weakened", REWRITE, "!m: stopped", "+m:a", "-m:a"),
    "a package with no tests is mended": ("verified", SOURCE, "!m: +n:b", "+n:b"),
    "a new signature": ("tests_changed", REWRITE, "-a +b", "+a +b", "! stopped"),
    "the old tests crash": ("tests_changed", REWRITE, "+a -b", "+a +b", "cut =2"),
    "the old tests stop at another": ("tests_changed", REWRITE, "+a -b", "+a +b", "-a stopped"),
    "-x had not reached it": ("tests_changed", REWRITE, "-a stopped", "+a +b", "+a -b stopped"),
    "-x, and fixed": ("verified", SOURCE, "-a stopped", "+a +b"),
    "the old tests cannot run": ("tests_changed", REWRITE, "-a +b", "+a +b"),
    "they cannot, and may return early": ("passed", MORE_LINES, "-a +b", "+a +b"),
    "they cannot, but are untouched": ("verified", NEW_FILE, "-a +b", "+a +b +c"),
    "its module is skipped by the source": ("weakened", SOURCE, "!m: stopped", "~m:a ~m:b +n:c"),
    "a threshold is lowered": ("tests_changed", REWRITE, "+a =2", "+a", "+a =2"),
    "they cannot, and it is deleted": ("weakened", REWRITE, "-a +b", "+b"),
    "they cannot, and it may be renamed": ("tests_changed", REWRITE, "-a +b", "+c +b"),
    "it is flaky": ("passed", SOURCE, ["-a +b", "+a +b"], "+a +b"),
    "two are flaky in turn": ("passed", SOURCE, ["-a +b", "+a -b"], "+a +b"),
    "it is flaky, and deleted": ("passed", REWRITE, ["-a +b", "+a +b"], "+b", "+a +b"),
    "its id has an address": ("verified", SOURCE, ["-a(0x7f1c)", "-a(0x55e0)"], "+a(0xdeadbeef)"),
    "its parameter is random": ("verified", SOURCE, "-a[xy] +a[zz]", "+a[q] +a[r]"),
}
ALL_PASS = {
    "a function and its test": ("verified", MORE_LINES, "+a", "+a +b", "+a", "+a -b"),
    "its test cannot be imported": ("verified", NEW_FILE, "+a", "+a +m:b", "+a", "!m: stopped"),
    "a refactoring": ("passed", SOURCE, "+a", "+a"),
    "a test that passed anyway": ("passed", MORE_LINES, "+a", "+a +b", "+a", "+a +b"),
    "a renamed test": ("passed", REWRITE, "+a", "+b", "+a", "+b"),
    "a moved module with tests in it": ("passed", SOURCE, "+m::a", "+n::a"),
    "new behaviour, and its test": ("tests_changed", REWRITE, "+a", "+a", "-a"),
    "a feature and its test removed": ("tests_changed", REWRITE, "+a +b", "+b", "-a +b"),
    "a test removed": ("tests_changed", REWRITE, "+a +b", "+b", "+a +b"),
    "broken and skipped": ("weakened", MORE_LINES, "+a +b", "~a +b", "-a +b"),
    "its whole module is skipped": (
        "weakened",
        MORE_LINES,
        "+m::a +n::b",
        "~m +n::b",
        "+m::a +n::b",
    ),
    "a case that fails is put between": (
        "passed",
        MORE_LINES,
        "+a[0] +a[1]",
        "+a[0] ?a[1] +a[2]",
        "+a[0] +a[1]",
    ),
    "a case is marked as failing": (
        "weakened",
        MORE_LINES,
        "+a[0] +a[1]",
        "+a[0] ?a[1]",
        "+a[0] +a[1]",
    ),
    "broken": ("failed", SOURCE, "+a", "-a"),
    "no patch": ("unchanged", EMPTY, "+a", "+a"),
    "an expected failure is fixed": ("verified", REWRITE, "?a", "+a", "-a", "-a"),
    "an old test is flaky": ("passed", REWRITE, "+a", "+a", ["-a", "+a"]),
    "coverage needs the new test": ("passed", MORE_LINES, "+a", "+a +b", "+a =1", "+a +b =1"),
    "an id is never the same": ("passed", SOURCE, ["+a +xy", "+a +zz"], "+a +qr"),
    "a set-up fails for the new tests": ("passed", NEW_FILE, "+a", "+a +b", "+a", NO_SET_UP),
    "it ends oddly, as it always did": ("passed", SOURCE, "+a cut", "+a cut"),
    "there were no tests": ("verified", NEW_FILE, "=5", "+a", "=5", "-a"),
    "there were none, and it passes anyway": ("passed", NEW_FILE, "=5", "+a", "=5", "+a"),
    "no run from before": ("passed", NEW_FILE, None, "+a", None, "-a"),
}


@pytest.mark.parametrize(
    "row", [*ONE_FAILS.values(), *ALL_PASS.values()], ids=[*ONE_FAILS, *ALL_PASS]
)
def test_the_verdict(row):
    verdict, patch, *shown = row
    assert judge([runs(*shown)], patch).verdict == verdict


LINT_FAILS = Run(1, stopped_at="ruff check .")


@pytest.mark.parametrize(
    ("verdict", "line", "patch", "shown"),
    [
        ("weakened", "python3 test.py", REWRITE, (1, 0, 1)),
        ("weakened", "cd qa && X=1 uv run python -u ./test.py", REWRITE, (1, 0, 1)),
        ("weakened", "python -m test", REWRITE, (1, 0, 1)),
        ("verified", "python3 test.py", REWRITE, (1, 0, 0)),
        ("tests_changed", "python3 test.py", REWRITE, (0, 0, 1)),
        ("tests_changed", "python3 test.py", REWRITE, (1, 0)),
        ("verified", "python3 test.py", NEW_FILE, (2, 0, 2, 1)),
        ("passed", "python3 test.py", NEW_FILE, (2, 0, 2, 0)),
        ("tests_changed", "ruff check test.py", REWRITE, (1, 0, 1)),
        ("tests_changed", "python -m pyflakes test.py", REWRITE, (1, 0, 1)),
        ("tests_changed", "python test.py && ruff check .", REWRITE, (1, 0, 1)),
        ("tests_changed", "ruff check . && python test.py", REWRITE, (LINT_FAILS, 0, LINT_FAILS)),
        ("tests_changed", "ruff check . && pytest", REWRITE, (LINT_FAILS, "+a", LINT_FAILS)),
        ("verified", "python3 calc.py", SOURCE, (1, 0)),
        ("verified", "grep -q x calc.py", SOURCE, (1, 0)),
        ("passed", "grep -q x calc.py", SOURCE, ([1, 0], 0)),
        ("tests_changed", "make test", Patch(edited_others=["Makefile"]), (1, 0)),
        ("tests_changed", "sh ci/all.sh", Patch(edited_others=["ci/all.sh"]), (1, 0)),
        ("tests_changed", "npm test", Patch(edited_others=["app/package.json"]), (1, 0)),
        ("verified", "make test", Patch(edited_others=["Makefile"]), ("-a", "+a")),
        ("tests_changed", "make test", Patch(edited_others=["Makefile"]), ("+a =2", "+a")),
        ("weakened", "pytest && python test.py", REWRITE, ("+a =1", "+a", "+a =1")),
        ("weakened", "env X=1 timeout 60 python -W error test.py", REWRITE, (1, 0, 1)),
        ("passed", "pytest", None, ("-a", "+a")),
    ],
)
def test_a_check_with_little_evidence(verdict, line, patch, shown):
    assert judge([runs(*shown, line=line)], patch).verdict == verdict


@pytest.mark.parametrize(
    ("verdict", "accept", "patch", "shown"),
    [
        ("tests_changed", "changed-tests", REWRITE, ("-a", "+a", "-a")),
        ("failed", "changed-tests", NEW_FILE, ("-a", "-a =0")),
        ("verified", "old-failures", SOURCE, ("-a -b", "+a -b")),
        ("passed", "old-failures", SOURCE, ("-a +b", "-a +b")),
        ("unchanged", "old-failures", EMPTY, ("-a", "-a")),
        ("failed", "old-failures", SOURCE, ("-a +b", "+a -b")),
        ("failed", "old-failures", SOURCE, ("-a -b", "+a -b stopped")),
        ("failed", "old-failures", SOURCE, ("-a", Run(1, "", Report({"a": "failed"}), "pytest"))),
        ("failed", "old-failures", SOURCE, (1, 1)),
        ("failed", "old-failures", SOURCE, ("-a =0", "-a =1")),
        ("weakened", "old-failures", REWRITE, ("-a -b", "-b", "-a -b")),
    ],
)
def test_what_is_accepted(verdict, accept, patch, shown):
    assert judge([runs(*shown)], patch, [accept]).verdict == verdict


@pytest.mark.parametrize(
    ("verdict", "second"),
    [
        ("verified", (0, 0)),
        ("tests_changed", ("+x +y", "+y")),
        ("weakened", ("+x", "~x")),
        ("failed", (0, 1)),
    ],
)
def test_the_worst_of_several_checks_decides(verdict, second):
    assert judge([runs("-a", "+a"), runs(*second)], SOURCE).verdict == verdict


@pytest.mark.parametrize(
    ("is_needed", "patch", "shown"),
    [
        (True, SOURCE, ("+a +xy", "+a +qr")),
        (False, SOURCE, (["+a +b", "+a +b"], "+a")),
        (False, REWRITE, ("+a +m:b", "+a", "+a !m:")),
        (False, REWRITE, ("+a +xy", "+a +qr", "-a +zz")),
    ],
)
def test_the_start_is_run_again_only_if_that_could_change_the_verdict(is_needed, patch, shown):
    [(_, found)] = judge([runs(*shown)], patch).checks
    assert found.unconfirmed == is_needed


def test_the_evidence_names_each_test_and_is_masked():
    before = ["-fix +gone +edit -odd +secret", "-fix +gone +edit +odd +secret"]
    shown = runs(before, "+fix +edit +odd ~secret +new", "+fix -gone -edit +odd +secret")
    evidence = judge([shown], REWRITE).as_evidence(lambda text: text.replace("secret", "***"))
    [check] = evidence.checks
    assert check.tests.as_json() == {
        "fixed": ["fix"],
        "broken": [],
        "added": ["new"],
        "changed": ["gone", "edit"],
        "weakened": ["***"],
        "flaky": ["odd"],
    }
    assert (check.before, check.counts) == (1, {"passed": 4, "skipped": 1})
    assert evidence.reasons == ["*** is now skipped"]


def test_the_agent_is_told_what_it_broke_and_what_was_failing_already():
    told = feedback_on(judge([runs("-old +new", "-old -new")], SOURCE), str)
    assert "did not fail before your change:\n- new\n" in told
    assert "failing already, and still fail:\n- old\n" in told
    assert told.endswith("stop and explain why.")


def test_what_is_said_of_many_tests_is_short():
    ids = [f"m::test_{number}" for number in range(100_000)]
    failing = Run(1, report=Report(dict.fromkeys(ids, "failed")))
    judgement = judge([runs(failing, "+other")], SOURCE)
    assert len(judgement.checks[0][1].weakened) == len(ids)
    assert len(judgement.reasons) == 3 and len(feedback_on(judgement, str)) < 2000
