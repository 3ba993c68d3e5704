"""What a check learns from the real pytest."""

import pytest

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

EVERY_OUTCOME = """
import pytest, unittest

@pytest.fixture
def bad_start(): raise OSError
@pytest.fixture
def bad_end():
    yield
    raise OSError

def test_passes(): pass
def test_fails(): assert 0
def test_set_up(bad_start): pass
def test_tear_down(bad_end): pass
def test_skips(): pytest.skip()
@pytest.mark.xfail
def test_xfails(): assert 0
@pytest.mark.xfail(strict=True)
def test_strict(): pass
@pytest.mark.parametrize("path", [__file__])
def test_path(path): pass
class Case(unittest.TestCase):
    def test_once(self): pass
    def test_subtests(self):
        for n in (0, 1):
            with self.subTest(n): assert n
"""
OUTCOMES = {
    "tests/test_a.py::test_passes": "passed",
    "tests/test_a.py::test_fails": "failed",
    "tests/test_a.py::test_set_up": "failed",
    "tests/test_a.py::test_tear_down": "failed",
    "tests/test_a.py::test_skips": "skipped",
    "tests/test_a.py::test_xfails": "xfailed",
    "tests/test_a.py::test_strict": "failed",
    "tests/test_a.py::test_path[tests/test_a.py]": "passed",
    "tests/test_a.py::Case::test_once": "passed",
    "tests/test_a.py::Case::test_subtests": "failed",
    "tests/test_b.py": "skipped",
}
PASSES, FAILS = "def test_a(): pass\n", "def test_f(): assert 0\n"
EXITS = "import pytest\ndef test_e(): pytest.exit('bye', {})\n"


@pytest.mark.parametrize(
    "line",
    [
        "pytest -W error -p no:cacheprovider --junitxml=$CONTENOX_REPORTS/own.xml",
        "cd tests && python -m pytest -p xdist -n 1",
    ],
)
async def test_each_outcome_is_reported_once(project, line):
    skipped = "import pytest\npytest.importorskip('absent')"
    project.write({"tests/test_a.py": EVERY_OUTCOME, "tests/test_b.py": skipped})
    report = (await project.check(line)).report
    assert (report.tests, report.errors, report.ending) == (OUTCOMES, [], "complete")


@pytest.mark.parametrize(
    ("options", "files", "errors", "ending"),
    [
        ("-x", {"test_a.py": FAILS + PASSES}, [], "stopped"),
        ("-x", {"test_a.py": PASSES + FAILS}, [], "complete"),
        ("", {"test_a.py": "import absent", "test_b.py": PASSES}, ["test_a.py"], "stopped"),
        ("--continue-on-collection-errors", {"test_a.py": "("}, ["test_a.py"], "complete"),
        ("", {"conftest.py": "import absent"}, [""], "stopped"),
        ("", {"tests/conftest.py": "("}, ["tests/"], "stopped"),
        ("", {"a/b/conftest.py": "(", "a/b/test_a.py": PASSES}, ["a/b/"], "stopped"),
        ("absent.py", {}, [], "stopped"),
        ("--absent", {}, [""], "stopped"),
        ("", {"test_a.py": "import os; os._exit(0)"}, [], "cut"),
        ("-p xdist -n1 --max-worker-restart 0", {"test_a.py": "import os; os._exit(0)"}, [], "cut"),
        ("", {"test_a.py": "import sys; sys.exit(0)"}, [], "cut"),
        ("", {"conftest.py": "import sys; sys.exit(0)"}, [], "cut"),
        ("", {"test_a.py": PASSES + EXITS.format(0)}, [], "cut"),
        ("", {"test_a.py": PASSES + EXITS.format(1)}, [], "stopped"),
    ],
)
async def test_how_a_run_ends(project, options, files, errors, ending):
    project.write(files)
    report = (await project.check(f"pytest {options}")).report
    assert (report.errors, report.ending) == (errors, ending)


async def test_a_listing_is_no_report(project):
    project.write({"test_a.py": PASSES})
    run = await project.check("pytest --markers && pytest --collect-only")
    assert (run.exit_code, run.report) == (0, None)


async def test_head_does_not_cut_the_tests_off(project):
    project.write({"test_a.py": "def test_a(): print('more than a pipe holds' * 10**4)"})
    run = await project.check("pytest -s | head -1")
    assert run.passed and run.report.tests and len(run.output.splitlines()) == 1


async def test_the_last_outcome_counts(project):
    project.write({"test_a.py": PASSES + "def test_again(): open('ran')"})
    run = await project.check("pytest || { touch ran; pytest --lf; }")
    assert run.report.tests == {"test_a.py::test_a": "passed", "test_a.py::test_again": "passed"}


async def test_only_the_outermost_runner_counts(project):
    outer = """
import os, subprocess, pytest
def test_within(): assert pytest.main(["inner.py"]) == 1
def test_child(): assert subprocess.call(["pytest", "inner.py"]) == 1
def test_child_with_few_variables():
    env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")}
    assert subprocess.call(["pytest", "inner.py"], env=env) == 1
"""
    project.write({"test_a.py": outer, "inner.py": FAILS})
    run = await project.check("pytest")
    assert run.passed and len(run.report.tests) == 3


@pytest.mark.parametrize(
    "line",
    [
        "PYTHONPATH=src $(command -v pytest)",
        "sh scripts/test",
        "python launch.py",
    ],
)
async def test_the_hooks_survive_a_new_pythonpath_and_run_the_projects_own(project, line):
    test = "import sys, sitecustomize\ndef test_a(): assert sitecustomize.OWN and sys.customized"
    launch = "import os, subprocess\n"
    launch += "subprocess.run('pytest', env={'PATH': os.getenv('PATH'), 'PYTHON' 'PATH': 'src'})"
    project.write({"test_a.py": test, "launch.py": launch})
    project.write({"src/sitecustomize.py": "import sys; OWN = sys.customized = True"})
    project.write({"scripts/test": "PYTHONPATH=src python -m pytest"} if "sh " in line else {})
    assert (await project.check(line)).report.tests == {"test_a.py::test_a": "passed"}


async def test_a_check_sees_nothing_of_ours(project):
    project.write({"test_a.py": PASSES})
    run = await project.check("pytest -p no:cacheprovider; ls -A", PYTHONDONTWRITEBYTECODE="1")
    assert "contenox" not in run.output.replace(str(project.root), "")
    assert [path.name for path in project.root.iterdir()] == ["test_a.py"]
