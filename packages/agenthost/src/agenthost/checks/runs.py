"""What one run of one check has shown. The verdict is decided from these values alone."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Status = Literal["passed", "failed", "skipped", "xfailed"]
"""How a test ended. `xfailed` is a test that is marked as expected to fail."""

Ending = Literal["complete", "stopped", "cut"]
"""How a test runner ended.

It is `complete` if it ran every test that it had selected. It has `stopped` if it gave up early and
said so, as after `pytest -x` or a compile error, so that some tests may not have been reached. It
was `cut` if it began and never reported an end, as when the code under test exits the process.
"""

NOT_STARTED = {126, 127}
"""The exit codes of a shell whose command is not executable, or not found."""


def worst(endings: Iterable[Ending]) -> Ending:
    """The ending of several runs that are taken as one."""
    found = set(endings)
    return "cut" if "cut" in found else "stopped" if "stopped" in found else "complete"


@dataclass(frozen=True)
class Report:
    """What the test runners in a check have reported."""

    tests: Mapping[str, Status] = field(default_factory=dict)
    """The last status of each test, by an id that is the same in every copy of the project."""
    errors: Sequence[str] = ()
    """What could not be loaded or compiled, such as a test module, so that its tests did not run.

    Each is the text with which the ids of those tests would begin. It is empty for a whole build.
    """
    ending: Ending = "complete"

    @property
    def failures(self) -> list[str]:
        return [test for test, status in self.tests.items() if status == "failed"]

    @property
    def has_failures(self) -> bool:
        return bool(self.errors or self.failures)


@dataclass(frozen=True)
class Run:
    """One check on one tree of files."""

    exit_code: int
    output: str = ""
    """The end of what it printed."""
    report: Report | None = None
    """None if no test runner reported anything, so that the exit code is the only evidence."""
    stopped_at: str | None = None
    """In a line such as `lint && tests`, the command that failed and kept later ones from running.
    """
    failed_set_up: str | None = None
    """The set-up line, if that failed on this tree. The check itself was then not run."""

    @property
    def passed(self) -> bool:
        """A reported failure counts whatever the exit code, which `|| true` or a hook can hide."""
        return self.exit_code == 0 and not (self.report and self.report.has_failures)

    @property
    def counts(self) -> dict[str, int]:
        """How many tests have each status, and how many `errors` there are. Zeros are left out."""
        if self.report is None:
            return {}
        statuses = Counter[str](self.report.tests.values())
        return dict(statuses + Counter(errors=len(self.report.errors)))

    @property
    def could_run(self) -> bool:
        if self.failed_set_up:
            return False
        return self.report is not None or self.exit_code not in NOT_STARTED
