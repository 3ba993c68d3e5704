"""What a job changed on disk, and the outcome of its verification."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agenthost.state.roles import Role


@dataclass(frozen=True)
class FileChange:
    """One file that a job changed.

    `status` is `added`, `modified`, `deleted` or `renamed`. `path`, and the `old_path` of a renamed
    file, are relative to the repository's root. `role` is `test`, `harness`, `dependencies` or
    `automation`, or None for any other file.
    """

    path: str
    status: str
    old_path: str | None = None
    kept: bool = True
    """Whether the patch includes the file. It does not if the file is too large or unreadable."""
    lines_added: int = 0
    lines_removed: int = 0
    role: Role | None = None
    _content_id: str = field(default="", repr=False)

    @property
    def paths(self) -> tuple[str, ...]:
        """The paths that the change affects: the old and the new one for a rename."""
        return (self.old_path, self.path) if self.old_path else (self.path,)

    def as_json(self) -> dict[str, Any]:
        renamed = {"old_path": self.old_path} if self.old_path else {}
        left_out = {} if self.kept else {"kept": False}
        return {"path": self.path, "status": self.status, "role": self.role, **renamed, **left_out}


@dataclass(frozen=True)
class Changes:
    """The files that a job changed. `applied` is true if the user's own folder has the changes."""

    files: Sequence[FileChange]
    patch: Path | None
    """The patch file. None if the job has no record in the history to keep it in."""
    applied: bool
    branch: str | None = None
    """The branch to which the patch was committed, if it was."""

    def as_json(self) -> dict[str, Any]:
        return {
            "files": [file.as_json() for file in self.files],
            "patch": self.patch and str(self.patch),
            "applied": self.applied,
            "branch": self.branch,
        }


@dataclass(frozen=True)
class Verification:
    """The outcome of one of a job's `verify` lines, on the agent's latest work.

    `output` is the end of what it printed, and `attempts` is how many turns have been checked.
    """

    command: str
    exit_code: int
    output: str
    attempts: int


def some_of(paths: Sequence[str]) -> str:
    """A list of paths that is short enough for a message."""
    more = f" and {len(paths) - 3} more" if len(paths) > 3 else ""
    return ", ".join(f"{path!r:.200}" for path in paths[:3]) + more


def without_approval(paths: Sequence[str]) -> str:
    return f"{some_of(paths)} changed, which needed an approval that nobody gave"
