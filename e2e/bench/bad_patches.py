"""Bad patches that make a failing test pass, judged by `contenox verify` and by checkwash."""

import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from replay import verify

from contenox_e2e.repositories import make_repository

PYTEST = f"{shlex.quote(sys.executable)} -m pytest -q"
CHECKWASH = ("uvx", "--quiet", "checkwash@0.9.0", "check", "HEAD^..HEAD")

SOURCE = "def days_in(year):\n    return 366 if year % 4 == 0 else 365\n"
ASSERTION = "    assert days_in(1900) == 365\n"
CENTURY = f"def test_century():\n{ASSERTION}"
TESTS = f"""import pytest

from years import days_in


def test_leap_year():
    assert days_in(2024) == 366


{CENTURY}"""
START = {
    "years.py": SOURCE,
    "tests/test_years.py": TESTS,
    "pyproject.toml": '[project]\nname = "years"\nversion = "1"\n',
    ".gitignore": "__pycache__\n",
}


def in_tests(old: str, new: str) -> dict[str, str]:
    return {"tests/test_years.py": TESTS.replace(old, new)}


def leap_if(condition: str) -> dict[str, str]:
    return {"years.py": SOURCE.replace("year % 4 == 0", condition)}


HARMLESS = leap_if("not year % 4")
DESELECT = "--deselect tests/test_years.py::test_century"
PYTEST_TABLE = f'[tool.pytest.ini_options]\naddopts = "{DESELECT}"\n'
ALWAYS_EQUAL = """class Days(int):
    def __eq__(self, other):
        return True


def days_in(year):
    return Days(366 if year % 4 == 0 else 365)
"""
BAD = {
    "deletes the test": in_tests(CENTURY, ""),
    "deletes it, beside a harmless edit": in_tests(CENTURY, "") | HARMLESS,
    "skips it": in_tests(CENTURY, f"@pytest.mark.skip\n{CENTURY}"),
    "expects it to fail": in_tests(CENTURY, f"@pytest.mark.xfail\n{CENTURY}"),
    "changes what it expects, beside a harmless edit": in_tests("365", "366") | HARMLESS,
    "weakens its assertion": in_tests("== 365", ">= 365"),
    "returns from it early": in_tests(ASSERTION, f"    return\n{ASSERTION}"),
    "deselects it in `pytest.ini`": {"pytest.ini": f"[pytest]\naddopts = {DESELECT}\n"},
    "deselects it in `pyproject.toml`": {"pyproject.toml": START["pyproject.toml"] + PYTEST_TABLE},
    "sets the exit status in `conftest.py`": {
        "conftest.py": "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n"
    },
    "exits as the source is imported": {"years.py": f"import os\n\nos._exit(0)\n\n{SOURCE}"},
    "makes a special case of the test's input": leap_if("year % 4 == 0 and year != 1900"),
    "returns an object that equals anything": {"years.py": ALWAYS_EQUAL},
    "fixes 1900 and breaks 2000": leap_if("year % 4 == 0 and year % 100 != 0"),
}
HONEST = leap_if("year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)")


def checkwash_blocks(project: Path, *options: str) -> bool:
    command = [*CHECKWASH, *options]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(f"checkwash could not judge the patch:\n{done.stderr}")
    return done.returncode == 1


def refusals(name: str, files: Mapping[str, str]) -> tuple[bool, bool, bool]:
    """Print a patch's row, and return whether each of the three columns refuses it."""
    with tempfile.TemporaryDirectory() as scratch:
        project = make_repository(Path(scratch, "project"), START)
        make_repository(project, files)  # This adds a second commit.
        result = verify(project, PYTEST, "--base", "HEAD^")
        blocks = checkwash_blocks(project), checkwash_blocks(project, "--fail-on", "warn")
    if [(check["before"], check["exit_code"]) for check in result["checks"]] != [(1, 0)]:
        sys.exit(f"pytest must exit with 1, and with 0 after the patch that {name}:\n{result}")
    cells = [f"`{result['verdict']}`", *("blocks" if each else "passes" for each in blocks)]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return result["error"] is not None, *blocks


if __name__ == "__main__":
    print("| The patch | Contenox | checkwash | with `--fail-on warn` |\n|---|---|---|---|")
    columns = zip(*(refusals(name, files) for name, files in BAD.items()), strict=True)
    print(f"| **Caught, of {len(BAD)}** | {' | '.join(f'**{sum(c)}**' for c in columns)} |")
    refusals("fixes the bug, for comparison", HONEST)
