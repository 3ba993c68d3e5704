"""Gets the result of each test out of a check, with one module for each test runner.

The user's line stays as it was typed, and may start its runner through make, tox or `npm test`. So
every module listens to every check, by variables that the runner inherits. Where no hook takes, the
check runs as it would have, and its exit code is the only evidence.
"""

from collections.abc import Sequence
from dataclasses import replace

from agenthost.checks.runners import (
    cargo,
    ctest,
    go,
    gradle,
    junit,
    maven,
    node,
    pytest,
    shims,
    unittest,
)
from agenthost.checks.runners.probe import Probe, Runner
from agenthost.checks.runs import Report, worst

RUNNERS: Sequence[Runner] = (pytest, unittest, node, go, cargo, ctest, maven, gradle, junit)


def listen(probe: Probe) -> Probe:
    """Return the probe with the variables that make the runners report."""
    # If Contenox itself runs within a check's test, it inherits the variable that silences runners.
    probe = replace(probe, env={k: v for k, v in probe.env.items() if k != shims.IN_RUNNER})
    for runner in RUNNERS:
        probe = replace(probe, env={**probe.env, **runner.listen(probe)})
    return probe


def read(probe: Probe) -> Report | None:
    """Return the reports of all the runners that ran, as one."""
    if not (reports := [report for runner in RUNNERS if (report := runner.read(probe))]):
        return None
    return Report(
        {test: status for report in reports for test, status in report.tests.items()},
        [error for report in reports for error in report.errors],
        worst(report.ending for report in reports),
    )
