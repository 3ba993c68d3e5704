"""What a check learns from the real unittest."""

import pytest

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

EVERY_OUTCOME = """
import subprocess, sys, unittest

class A(unittest.TestCase):
    def test_passes(self): pass
    def test_fails(self): self.fail()
    def test_clean_up(self): self.addCleanup(open, "absent")
    def test_skips(self): self.skipTest("")
    @unittest.expectedFailure
    def test_xfails(self): self.fail()
    @unittest.expectedFailure
    def test_unexpected(self): pass
    def test_subtests(self):
        for n in (0, 1):
            with self.subTest(n): assert n
    def test_starts_runners(self):
        assert not unittest.main("inner", argv=["x"], exit=False).result.wasSuccessful()
        assert subprocess.call([sys.executable, "-m", "unittest", "inner"]) == 1

class B(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError
    def test_class(self): pass

if __name__ == "__main__":
    unittest.main()
"""
OUTCOMES = {
    "test_a.A.test_passes": "passed",
    "test_a.A.test_fails": "failed",
    "test_a.A.test_clean_up": "failed",
    "test_a.A.test_skips": "skipped",
    "test_a.A.test_xfails": "xfailed",
    "test_a.A.test_unexpected": "failed",
    "test_a.A.test_subtests": "failed",
    "test_a.A.test_starts_runners": "passed",
    "test_a.B.test_class": "failed",
}
FAILS = "import unittest\nclass T(unittest.TestCase):\n def test_1(self): self.fail()\n"


@pytest.mark.parametrize("line", ["python -W error -m unittest -b", "python test_a.py"])
async def test_each_outcome_is_reported(project, line):
    project.write({"test_a.py": EVERY_OUTCOME, "inner.py": FAILS})
    run = await project.check(line)
    assert (run.report.tests, run.report.errors, run.report.ending) == (OUTCOMES, [], "complete")
    assert "_contenox" not in run.output


@pytest.mark.parametrize(
    ("options", "text", "errors", "ending"),
    [
        ("-f", FAILS + " def test_2(self): pass", [], "stopped"),
        ("-f", FAILS, [], "complete"),
        ("", "import absent", ["tests.test_a"], "complete"),
        ("tests.test_a.T", "import absent", ["tests.test_a"], "complete"),
        ("tests.test_a", "(", [""], "stopped"),
        ("", "import os; os._exit(0)", [], "cut"),
        ("tests.test_a", "import sys; sys.exit(0)", [], "cut"),
        ("", FAILS + " def test_2(self): import os; os._exit(0)", [], "cut"),
    ],
)
async def test_how_a_run_ends(project, options, text, errors, ending):
    project.write({"tests/__init__.py": "", "tests/test_a.py": text})
    report = (await project.check(f"python -m unittest {options}")).report
    assert (report.errors, report.ending) == (errors, ending)


async def test_a_skipped_module_is_named(project):
    project.write({"test_a.py": "import unittest; raise unittest.SkipTest"})
    assert (await project.check("python -m unittest")).report.tests == {"test_a": "skipped"}
