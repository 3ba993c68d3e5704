"""Tries a project's set-up and checks once in isolation, before they are written to its file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from agenthost.checks.runs import Run
from agenthost.errors import SetUpFailed
from agenthost.jobs.control import Control
from agenthost.jobs.options import Options
from agenthost.jobs.verify import Verifier
from agenthost.secrets import Secrets
from agenthost.state.events import Event


@dataclass(frozen=True)
class TriedCheck:
    """What one line showed. `counts` is empty if no runner reported its tests."""

    line: str
    exit_code: int
    output: str
    could_run: bool
    counts: Mapping[str, int]
    failures: Sequence[str]


@dataclass(frozen=True)
class Trial:
    """What one run of a project's lines has shown.

    If the set-up failed, `set_up_failure` has its error, and the `checks` ran without it.
    """

    checks: Sequence[TriedCheck]
    set_up_failure: str | None = None

    @property
    def is_usable(self) -> bool:
        """Whether jobs could be judged by these checks. A test that fails is no obstacle."""
        if self.set_up_failure:  # Then a check may be failing for want of its dependencies.
            return all(check.counts.get("passed") or not check.exit_code for check in self.checks)
        return bool(self.checks) and all(check.could_run for check in self.checks)


async def try_out(options: Options, control: Control, on_event: Callable[[Event], None]) -> Trial:
    """Run the lines on the folder as it is. If the set-up fails, see if the checks can do without.

    They often can, since an isolated copy has the dependencies that are installed in the folder.
    """
    try:
        runs = await Verifier(options, control, on_event).run_once()
        if not runs[0].failed_set_up:
            return Trial(list(map(_tried, options.verify, runs)))
        failure = f"the set-up fails when it runs again with the network closed:\n{runs[0].output}"
    except SetUpFailed as error:
        failure = f"the set-up exited with status {error.exit_code}:\n{error.output}"
    runs = await Verifier(replace(options, setup=None), control, on_event).run_once()
    return Trial(list(map(_tried, options.verify, runs)), Secrets().mask(failure))


def _tried(line: str, run: Run) -> TriedCheck:
    output, failures = Secrets().mask(run.output), run.report.failures if run.report else []
    return TriedCheck(line, run.exit_code, output, run.could_run, run.counts, failures)
