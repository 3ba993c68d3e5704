"""What a job changed on disk, and what its verification said."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class FileChange:
    """One file that was `added`, `modified`, `deleted` or `renamed`, from the repository's root."""

    path: str
    status: str
    old_path: str | None = None
    kept: bool = True
    """False for a file that is too large for the patch, or cannot be read."""
    lines_added: int = 0
    lines_removed: int = 0
    _content_id: str = field(default="", repr=False)

    @property
    def paths(self) -> tuple[str, ...]:
        """A rename changes two."""
        return (self.old_path, self.path) if self.old_path else (self.path,)

    def as_json(self) -> dict[str, Any]:
        renamed = {"old_path": self.old_path} if self.old_path else {}
        left_out = {} if self.kept else {"kept": False}
        return {"path": self.path, "status": self.status, **renamed, **left_out}


@dataclass(frozen=True)
class Changes:
    """The files that a job changed. They are `applied` if the user's own folder has them."""

    files: Sequence[FileChange]
    patch: Path | None
    """None if the job has no record to keep it in."""
    applied: bool

    def as_json(self) -> dict[str, Any]:
        return {
            "files": [file.as_json() for file in self.files],
            "patch": self.patch and str(self.patch),
            "applied": self.applied,
        }


@dataclass(frozen=True)
class Verification:
    """The last of `attempts` runs of a job's verifying command. `output` is the end of it."""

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
