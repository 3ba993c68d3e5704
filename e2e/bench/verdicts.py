"""What a verdict costs: the wait after the agent's turn, and the reading of large reports."""

import os
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import agenthost
from agenthost.checks import runners
from agenthost.checks.findings import Patch, Runs
from agenthost.checks.judging import judge
from agenthost.checks.runners import journals
from agenthost.checks.runners.probe import Probe
from agenthost.checks.runs import Run
from agenthost.state.events import Updated
from contenox_e2e.repositories import make_repository
from contenox_e2e.scripts import declare, does
from contenoxcli.terminal.evidence import evidence_lines

# The check mostly sleeps, so that the machine's load matters little. One that fails at the start is
# run twice beside the turn.
TEST_SECONDS, TURN_SECONDS = 30, 75
CHECK = f"sleep {TEST_SECONDS}; {shlex.quote(sys.executable)} -B -m unittest"
SIZES, ROUNDS = (25_000, 50_000, 100_000), 3


def module(name: str, value: int) -> dict[str, str]:
    return {f"{name}.py": f"VALUE = {value}\n"}


def test_of(name: str, value: int) -> dict[str, str]:
    head = f"import unittest, {name}\nclass Test(unittest.TestCase):\n"
    return {f"test_{name}.py": f"{head}    def test(self): assert {name}.VALUE == {value}\n"}


def write(files: Mapping[str, str]) -> str:
    return "; ".join(f"printf %s {shlex.quote(text)} > {name}" for name, text in files.items())


PASSING = module("a", 1) | test_of("a", 1) | module("b", 1) | test_of("b", 1)
PATCHES = {
    "fixes a failing test in the source": (PASSING | module("a", 0), write(module("a", 1))),
    "refactors": (PASSING, "echo >> a.py"),
    "adds a feature and its test": (PASSING, write(module("c", 1) | test_of("c", 1))),
    "changes behaviour and its test": (PASSING, write(module("a", 2) | test_of("a", 2))),
    "removes a module and its tests": (PASSING, "rm a.py test_a.py"),
}


def wait_after_turn(start: Mapping[str, str], work: str) -> tuple[str | None, float]:
    """The verdict of an isolated job, and the time from its turn's end to its own, in test runs."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CONTENOX_HOME"] = f"{scratch}/state"
        project = make_repository(Path(scratch, "project"), start)
        declare(
            Path(scratch), [does(f"sleep {TURN_SECONDS}; {work}"), {"say": "Done."}], start=False
        )
        # The reply is the first update, and ends the turn.
        seen: dict[type, float] = {}
        result = agenthost.run_sync(
            "mock",
            "go",
            cwd=project,
            isolate=True,
            verify=CHECK,
            on_event=lambda event: seen.setdefault(type(event), time.monotonic()),
        )
        if result.error:
            sys.exit(result.error.message)
        return result.verdict, (time.monotonic() - seen[Updated]) / TEST_SECONDS


Tests = Mapping[str, str]


def as_journal(tests: Tests, probe: Probe) -> None:
    """Write what our hook in pytest would."""
    lines = [f"{status} {probe.root}/{test}\n" for test, status in tests.items()]
    (journals.folder_of(probe, "pytest") / "run").write_text("".join(lines) + "end complete\n")


def as_junit(tests: Tests, probe: Probe) -> None:
    cases = "".join(
        f'<testcase name="{test}">{"<failure/>" * (status == "failed")}</testcase>'
        for test, status in tests.items()
    )
    Path(probe.env["CONTENOX_REPORTS"], "run.xml").write_text(f"<testsuite>{cases}</testsuite>")


def three_runs(size: int) -> list[Tests]:
    """Before, after and the old tests. A tenth each is fixed, moved, removed and added."""
    ids = [f"tests/test_{n // 100}.py::test_{n % 100}[case {n}]" for n in range(size)]
    fixed, moved, removed = ids[0::10], ids[1::10], ids[2::10]
    as_written = dict.fromkeys(ids, "passed")
    gone = {*moved, *removed}
    after = [test for test in ids if test not in gone] + [f"moved/{test}" for test in moved]
    after += [f"tests/test_new.py::test_new[{n}]" for n in range(size // 10)]
    before, old = (as_written | dict.fromkeys(failed, "failed") for failed in (fixed, removed))
    return [before, dict.fromkeys(after, "passed"), old]


def read_and_judge(size: int, report: Callable[[Tests, Probe], None]) -> tuple[float, list[str]]:
    """The CPU seconds from three runs' report files to the summary, and the summary's lines."""
    with tempfile.TemporaryDirectory() as scratch:
        root, probes = Path(scratch).resolve(), []
        for number, tests in enumerate(three_runs(size)):
            (folder := root / str(number)).mkdir()
            probes.append(runners.listen(Probe("pytest", {}, folder, root, root, root, True)))
            report(tests, probes[-1])
        began = time.process_time()
        before, after, old = (Run(0, report=runners.read(probe)) for probe in probes)
        patch = Patch(touches_tests=True, edited_tests=["tests"], rewrites_tests=True)
        evidence = judge([Runs("pytest", after, [before], [old])], patch).as_evidence(str)
        summary = list(evidence_lines(evidence))
        seconds = time.process_time() - began
    if evidence.checks[0].counts != {"passed": size}:
        sys.exit(f"{size} tests were reported, but these were read: {evidence.checks[0].counts}")
    return seconds, summary


if __name__ == "__main__":
    print(
        "| Tests | pytest, CPU ms | JUnit XML, CPU ms | Lines of summary |\n|---:|---:|---:|---:|"
    )
    for size in SIZES:
        best = [min(read_and_judge(size, f) for _ in range(ROUNDS)) for f in (as_journal, as_junit)]
        times = " | ".join(f"{seconds * 1000:,.0f}" for seconds, _ in best)
        print(f"| {size:,} | {times} | {max(len(lines) for _, lines in best)} |", flush=True)
    print("\n| The patch | Verdict | Wait, in test runs |\n|---|---|---:|")
    for name, (start, work) in PATCHES.items():
        verdict, runs = wait_after_turn(start, work)
        print(f"| {name} | `{verdict}` | {runs:.1f} |", flush=True)
