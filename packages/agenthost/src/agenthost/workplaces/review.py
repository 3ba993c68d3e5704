"""Judges the files that changed by the policy, whether or not the agent asked about them.

The guard sees only what the agent reports. A review goes by what really changed on disk.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from agenthost.patches.differences import Comparison
from agenthost.policy import Action, Policy, Verdict, anywhere
from agenthost.policy.actions import strictest
from agenthost.state.changes import FileChange, some_of, without_approval
from agenthost.state.result import Failure


@dataclass(frozen=True)
class Review:
    """The changes at one moment, and what the policy says of them."""

    found: Comparison
    in_place: bool
    """Whether they are in the user's own folder, where the user may have made them."""
    denial: str | None = None
    """Why the policy denies one of the changes, if it does."""
    unapproved: Sequence[str] = ()
    """The files whose change needed an approval that nobody gave."""
    by_checks: Collection[str] = ()
    """In place, the files that only a check has written, such as a report. They are no work."""

    def denied(self, *, strict: bool) -> Failure | None:
        """A denied change always fails a job in a copy. In place, it fails only a strict one."""
        fails = strict or not self.in_place
        return Failure("denied", self.denial) if self.denial and fails else None

    def unasked(self) -> Failure | None:
        problem = without_approval(self.unapproved)
        return Failure("unasked", problem, hint=("allow_edit",)) if self.unapproved else None

    def warning(self) -> str | None:
        """What to tell the user about changes in place that did not fail the job."""
        if not (self.in_place and (self.denial or self.unapproved)):
            return None
        what = self.denial or f"{some_of(self.unapproved)} changed without approval"
        return f"{what}. If that was not you, it was the agent."


def objections(
    policy: Policy, files: Iterable[FileChange], root: Path, cwd: Path
) -> dict[FileChange, Verdict]:
    """Return the verdict on each changed file that the policy does not simply allow.

    Each counts as an edit of its path under `root`, the user's real folder, even if it was made in
    a copy. A deleted file is also denied if the policy denies deleting it.
    """
    # A changed symlink is in the repository, wherever it points.
    policy = anywhere(policy)
    found: dict[FileChange, Verdict] = {}
    for file in () if policy.allows_everything else files:
        verdicts = [policy.judge(Action("edit", (root / path,)), cwd) for path in file.paths]
        if file.status == "deleted":
            deleting = policy.judge(Action("delete", (root / file.path,)), cwd)
            verdicts += [deleting] if deleting.decision == "deny" else []
        if (verdict := strictest(verdicts)).decision != "allow":
            found[file] = verdict
    return found


def denial_of(verdicts: dict[FileChange, Verdict]) -> str | None:
    """Return a message about the files that the policy denies, or None if there are none."""
    denied = [file for file, verdict in verdicts.items() if verdict.decision == "deny"]
    if not denied:
        return None
    paths = some_of([path for file in denied for path in file.paths])
    return f"{paths} changed, and that is denied: {verdicts[denied[0]].reason}"
