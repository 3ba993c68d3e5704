"""A job's patch as it is stored in its record: the text, the whole files, and a description."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from agenthost.patches.cache import SnapshotCache
from agenthost.patches.repository import Repository
from agenthost.patches.snapshots import Snapshot
from agenthost.state.changes import FileChange, some_of
from agenthost.workplaces.terms import Terms

# The names of a patch's files in its record.
TEXT = "patch"
VERSIONS = "versions.zip"
LANDED = "landed.zip"
"""The files as the last apply found them and as it left them. An undo gives back exactly those."""
LEFT_OUT = "left-out"
"""A folder with what the agent made in a copy, and the patch cannot hold."""
COMMITS = "commits.git"
"""A bare repository with the commits that the agent made in a copy."""


@dataclass(frozen=True)
class SavedChanges:
    """The description of a patch."""

    files: Sequence[FileChange]
    applied: bool
    denial: str | None
    """Why the policy forbids a copy's patch, if it does."""
    object_format: str
    end: Snapshot
    """The snapshot of the folder or copy when the job ended."""
    vanished: Sequence[str] = ()
    """Ignored files that a job in place removed, in version 1. Later, `files` has them."""
    late: bool = False
    """Whether the patch was made long after the job died, so that it may hold later edits."""
    unapproved: Sequence[str] = ()
    """Files whose change needed an approval that nobody gave."""
    ignored: Sequence[str] = ()
    """What the agent wrote in a copy and git ignores, but for caches."""
    is_in_place: bool = False
    """Whether the changes were made in the user's own folder."""
    head: str | None = None
    """The commit that was checked out when the job ended. In a copy, only if the agent made it."""
    moved_in: Sequence[str] = ()
    """For a job in place, the files whose content seems to be an ignored or large file's."""
    was_reset: bool = False
    """Whether the agent ran `git stash` or `git reset` in its copy."""
    set_aside: Sequence[str] = ()
    """The agent's branches, tags and stash in a copy, if they have commits that its HEAD lacks."""
    start_tree: str | None = None
    """The id of the tree that the patch starts from, to tell if the folder has changed since."""
    applied_paths: Sequence[str] = ()
    """The paths that have been applied, if that is only a part of the patch."""
    branch: str | None = None
    """The branch to which it was last committed."""
    is_unchecked: bool = False
    """Whether that was forced, although the branch differs from what passed the checks."""

    @property
    def left_out(self) -> list[str]:
        return [file.path for file in self.files if not file.kept]


@dataclass(frozen=True)
class SavedPatch:
    """A patch whose files are in `folder`, and which belongs in the user's folder `root`."""

    job_id: str
    folder: Path
    root: Path
    changes: SavedChanges
    workplace_folder: Path
    head: str | None = None
    """The commit that was checked out there when the work began."""

    def as_unapplied(self) -> Self:
        """This patch for a folder that lacks it, whatever its record says."""
        return replace(self, changes=replace(self.changes, applied=False))

    def versions_file(self, state: Path, root: Path, scratch: Path) -> Path | None:
        """Return the archive of the patch's whole files, or None if the patch is empty.

        A record of version 1 has none. It is then made in `scratch`, from the files in `root`.
        """
        if (file := self.folder / VERSIONS).exists():
            return file
        if not any(each.kept for each in self.changes.files):
            return None
        from agenthost.patches.text_patches import recover_versions

        repository = Repository.at(self.root)
        stores = [
            self.workplace_folder / "git/objects",
            SnapshotCache.of(state, self.root).objects,
        ]
        stores += [repository.objects] if repository else []
        text, files = self.folder / TEXT, self.changes.files
        return recover_versions(text, files, self.changes.object_format, root, stores, scratch)


def copy_into(source: Path, target: Path) -> None:
    """Copy a file, a symlink or a folder that an agent made, over what `target` has.

    A hard link would be quicker, but a session's next job could then change the earlier one's file.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_symlink() or target.is_file():
        target.unlink()
    if not source.is_symlink():  # The agent may have made it unreadable.
        mode = source.stat().st_mode
        source.chmod(mode | (0o700 if source.is_dir() else 0o400))
    if source.is_dir() and not source.is_symlink():
        for entry in source.iterdir():
            copy_into(entry, target / entry.name)
    elif (source.is_symlink() or source.is_file()) and not os.path.lexists(target):
        shutil.copy2(source, target, follow_symlinks=False)


def lacking(patch: SavedPatch) -> str:
    """Say which of a copy's changes its patch lacks, and where those files are."""
    where = f", now in {folder}" if (folder := patch.folder / LEFT_OUT).exists() else ""
    why = "too large, unreadable, in an ignored folder, or with a name that git refuses"
    return f"it lacks {some_of(patch.changes.left_out)} ({why}){where}"


def moved_head(terms: Terms, saved: SavedChanges) -> str | None:
    """Say that a job in place left another commit checked out than it found, if it did."""
    if not (terms.head and saved.head) or saved.head == terms.head:
        return None
    moved = f"HEAD moved from {terms.head:.12} to {saved.head:.12} during the job"
    return f"{moved}. An undo restores the files, and leaves the commits and branches as they are"
