"""Checks the files that changed against the policy, whether or not the agent asked about them."""

from collections.abc import Iterable
from pathlib import Path

from agenthost.policy import Action, Policy, Verdict
from agenthost.policy.actions import strictest
from agenthost.state.changes import FileChange, some_of


def objections(
    policy: Policy, files: Iterable[FileChange], root: Path, cwd: Path
) -> dict[FileChange, Verdict]:
    """Return the verdict on each changed file that the policy does not simply allow.

    Each counts as an edit of its path under `root`, the user's real folder, even if it was made in
    a copy. A deleted file is also denied if the policy denies deleting it.
    """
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
