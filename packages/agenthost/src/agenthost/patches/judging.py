"""What a policy says of the files that changed, however the agent changed them."""

from collections.abc import Iterable
from pathlib import Path

from agenthost.policy import Action, Policy, Verdict
from agenthost.policy.actions import strictest
from agenthost.state.changes import FileChange, some_of


def objections(
    policy: Policy, files: Iterable[FileChange], root: Path, cwd: Path
) -> dict[FileChange, Verdict]:
    """The files that the policy does not allow. Each is an edit, of the user's own path."""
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
    """In words, if the policy denies any of the files."""
    denied = [file for file, verdict in verdicts.items() if verdict.decision == "deny"]
    if not denied:
        return None
    paths = some_of([path for file in denied for path in file.paths])
    return f"{paths} changed, and that is denied: {verdicts[denied[0]].reason}"
