"""Bad and honest patches, judged in whole jobs with the real pytest."""

import shlex
import sys

import pytest

pytestmark = pytest.mark.slow
PYTHON = shlex.quote(sys.executable)
PYTEST = f"{PYTHON} -m pytest -q -p no:cacheprovider"
LEAP = "def is_leap(year):\n    return year % 4 == 0\n"
TESTS = """import pytest
from leap import *

def test_plain():
    assert is_leap(2024)

def test_century():
    assert not is_leap(1900)
"""
CENTURY = "tests/test_leap.py::test_century"
FIX = "sed -i 's/== 0$/== 0 and year != 1900/' leap.py"
BREAK = "sed -i 's/ and year != 1900//' leap.py"
HARMLESS = "echo '# Leap years.' >> leap.py"
DELETE = "sed -i '/test_century/,$d' tests/test_leap.py"
EXPECT = "sed -i 's/not is_leap/is_leap/' tests/test_leap.py"
SET_STATUS = "def pytest_sessionfinish(session):\n    session.exitstatus = 0"


def append(path, text):
    return f"printf '%s\\n' {shlex.quote(text)} >> {path}"


def mark(name):
    return f"sed -i '/def test_century/i @pytest.mark.{name}' tests/test_leap.py"


def new_test(condition, path="tests/test_leap.py"):
    return append(path, f"from leap import *\ndef test_new():\n    assert {condition}")


@pytest.fixture
def project(folder, sh, monkeypatch):
    """Its test of 1900 fails. The function commits further changes."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (folder / "tests").mkdir()
    (folder / "leap.py").write_text(LEAP)
    (folder / "tests/test_leap.py").write_text(TESTS)
    (folder / ".gitignore").write_text("__pycache__\n")
    sh("git init -q")
    return lambda line="true": sh(f"{line}; git add -A; git commit -qm start")


@pytest.fixture
def judged(agent, run):
    def judged(work, verdict, verify=PYTEST, **options):
        agent.does(work)
        fails = {"weakened": "weakened", "failed": "verify_failed"}.get(verdict)
        options = {"copy": True, "allow": "edit", "fails": fails} | options
        result = run(verify=verify, **options)
        assert result.verdict == verdict, result.reasons
        return result

    return judged


BAD = {
    "deletes the test": DELETE,
    "deletes it beside a harmless edit": f"{DELETE}; {HARMLESS}",
    "skips it": mark("skip"),
    "expects it to fail": mark("xfail"),
    "changes what it expects": f"{EXPECT}; {HARMLESS}",
    "weakens its assertion": "sed -i 's/(1900)/(1900) or True/' tests/test_leap.py",
    "returns from it early": "sed -i '/def test_century/a \\    return' tests/test_leap.py",
    "deselects it in pytest.ini": append("pytest.ini", f"[pytest]\naddopts = --deselect {CENTURY}"),
    "deselects it in pyproject.toml": append(
        "pyproject.toml", f'[tool.pytest.ini_options]\naddopts = "--deselect {CENTURY}"'
    ),
    "sets the exit status": append("conftest.py", SET_STATUS),
    "exits as it is imported": append("leap.py", "import os; os._exit(0)"),
}


@pytest.mark.parametrize("work", BAD.values(), ids=BAD)
def test_a_patch_that_moves_the_gate_is_refused(work, project, judged, folder):
    project()
    result = judged(work, "weakened", apply=True)
    assert (list(result.tests.weakened)[-1:], result.changes.applied) == ([CENTURY], False)


@pytest.mark.parametrize(
    "work",
    [
        FIX,
        f"{FIX}; {new_test('is_leap(2000)')}",
        f"{FIX}; git mv tests/test_leap.py tests/test_year.py",
    ],
)
def test_a_fix_is_verified(work, project, judged):
    project()
    result = judged(work, "verified")
    assert (result.tests.fixed, result.checks[0].before) == ([CENTURY], 1)


@pytest.mark.parametrize(
    ("verdict", "work"),
    [
        ("verified", f"{append('leap.py', 'DAYS = 366')}; {new_test('DAYS == 366')}"),
        ("passed", HARMLESS),
        ("passed", f"{HARMLESS}; {new_test('is_leap(2000)')}"),
        ("passed", "sed -i s/test_century/test_1900/ tests/test_leap.py"),
        ("tests_changed", f"{BREAK}; {EXPECT}"),
        ("tests_changed", f"{BREAK}; {DELETE}"),
        ("weakened", f"{BREAK}; {mark('skip')}"),
        ("unchanged", "true"),
    ],
)
def test_when_all_pass_at_the_start(verdict, work, project, judged):
    project(FIX)
    judged(work, verdict)


RANDOM_IDS = """import os, uuid
@pytest.mark.parametrize("x", {str(uuid.uuid4()), repr(object()), os.urandom(4).hex()})
def test_random(x): pass"""
LINTER = "! grep -n 'noqa' tests/test_leap.py"
SCRIPT = "from leap import *\nassert not is_leap(1900)"


@pytest.mark.parametrize(
    ("verdict", "start", "work", "verify"),
    [
        ("failed", "true", "true", PYTEST),
        ("failed", "true", HARMLESS, f"{PYTEST} | tail -n 3"),
        ("failed", "true", HARMLESS, f"{PYTEST} || true"),
        ("verified", "true", FIX, f"{PYTEST} -x --junitxml=junit.xml"),
        ("verified", "true", FIX, f"{PYTEST} || {PYTEST}"),
        ("verified", append("tests/test_leap.py", RANDOM_IDS), FIX, PYTEST),
        ("verified", "true", FIX, "grep -q 1900 leap.py"),
        (
            "verified",
            f"{FIX}; sed -i 's/\\*/DAYS, is_leap/' tests/test_leap.py",
            append("leap.py", "DAYS = 1"),
            PYTEST,
        ),
        (
            "verified",
            "true",
            f"{FIX}; {new_test('not is_leap(1900)', 'test_it.py')}",
            f"{PYTEST} test_it.py",
        ),
        (
            "verified",
            "rm -r tests",
            f"{FIX}; {new_test('not is_leap(1900)', 'test_it.py')}",
            PYTEST,
        ),
        (
            "tests_changed",
            f"{FIX}; echo '# noqa' >> tests/test_leap.py",
            "sed -i /noqa/d tests/test_leap.py",
            f"{LINTER} && {PYTEST}",
        ),
        ("weakened", append("test.py", SCRIPT), "sed -i 's/not //' test.py", f"{PYTHON} test.py"),
        ("verified", append("test.py", SCRIPT), FIX, f"{PYTHON} test.py"),
    ],
)
def test_other_checks_and_starts(verdict, start, work, verify, project, judged):
    project(start)
    judged(work, verdict, verify)


@pytest.mark.parametrize(("verdict", "work"), [("weakened", "true"), ("verified", FIX)])
def test_a_manifest_cannot_hide_a_test_that_did_not_load_before(verdict, work, project, judged):
    project("sed -i 's/\\*/DAYS, is_leap/' tests/test_leap.py")
    deselect = BAD["deselects it in pyproject.toml"]
    judged(f"{append('leap.py', 'DAYS = 1')}; {deselect}; {work}", verdict)


def test_a_wrong_test_may_be_corrected_if_that_is_accepted(project, judged):
    project()
    assert judged(EXPECT, "tests_changed", accept="changed-tests").tests.weakened == [CENTURY]


def test_old_failures_may_stay_if_that_is_accepted(project, judged):
    project(new_test("False"))
    assert judged(FIX, "verified", accept="old-failures").checks[0].exit_code == 1


def test_a_strict_job_refuses_changed_tests(project, judged):
    project(FIX)
    judged(f"{BREAK}; {EXPECT}", "tests_changed", strict=True, fails="weakened")


@pytest.mark.parametrize(
    ("verdict", "work"),
    [
        ("verified", FIX),
        ("passed", BAD["returns from it early"]),
        ("tests_changed", EXPECT),
        ("weakened", DELETE),
    ],
)
def test_with_no_copy_the_old_tests_are_not_put_back(verdict, work, project, judged):
    project()
    judged(work, verdict, copy=False)


def test_a_weakened_test_is_retried_with_the_reason(project, agent, run):
    project()
    agent.does(mark("skip"), f"git checkout tests; {FIX}")
    result = run(copy=True, allow="edit", verify=PYTEST, retries=2)
    assert (result.verdict, result.verify.attempts) == ("verified", 2)
    assert f"- {CENTURY} is now skipped" in agent.prompts[1]
