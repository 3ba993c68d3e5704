"""What a runner's module is given, and what it must provide."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from agenthost.checks.runs import Report


@dataclass(frozen=True)
class Probe:
    """One run of a check that we want to listen to."""

    line: str
    env: Mapping[str, str]
    """The check's variables, with what other runners' modules have added so far."""
    scratch: Path
    """An empty folder for hooks and reports, which has the same path for us and for the check."""
    root: Path
    """The project's root, as the check sees it. Ids must not depend on it."""
    cwd: Path
    """The folder in which the line starts, as the check sees it."""
    files: Path
    """Where we find the files that the check sees at `root`. A sandbox may show them elsewhere."""
    is_disposable: bool
    """Whether `files` is a tree made for this run. If not, it is the user's own folder."""


class Runner(Protocol):
    """A module that knows one test runner. Both functions block."""

    def listen(self, probe: Probe) -> Mapping[str, str]:
        """Put hooks in place before the run, and return the variables to set for it."""

    def read(self, probe: Probe) -> Report | None:
        """Return what the runner has reported, or None if it did not run."""
