"""What differs between two snapshots: as a list of files, and as a patch."""

import filecmp
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from agenthost.patches.git import PrivateGit, fields
from agenthost.patches.snapshots import Snapshot
from agenthost.state.changes import FileChange

_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}
_MOST_IGNORED = 1000
_COMPARE = ("diff-tree", "-r", "--find-renames")


@dataclass(frozen=True)
class Comparison:
    """The files that differ between two snapshots, which `git` can write as a patch."""

    git: PrivateGit
    before: Snapshot
    after: Snapshot
    files: Sequence[FileChange]

    def write_patch(self, file: Path) -> None:
        """Write a self-contained patch: with full object ids, and binary data both ways."""
        file.write_bytes(b"")
        file.chmod(0o600)
        if (trees := (self.before.tree, self.after.tree))[0] != trees[1]:
            self.git(*_COMPARE, "--binary", "--full-index", f"--output={file}", *trees)

    @property
    def vanished(self) -> list[str]:
        """The ignored files and folders that are gone. An undo cannot restore them."""
        unseen = sorted(self.before.ignored, key=len)[:_MOST_IGNORED]
        return [path for path in unseen if not os.path.lexists(self.git.work_tree / path)]

    @property
    def newly_ignored(self) -> list[FileChange]:
        """The new ignored files, if a changed `.gitignore` may be what hides them."""
        if not any(Path(file.path).name == ".gitignore" for file in self.files):
            return []
        listing = self.git(
            "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        )
        new = sorted(set(fields(listing)).difference(self.before.ignored))
        return [FileChange(path, "added", kept=False) for path in new if not path.endswith("/")]


def compare(git: PrivateGit, before: Snapshot, after: Snapshot) -> Comparison:
    files = [*_unkept(git, before, after), *_in_trees(git, before.tree, after.tree)]
    by_path = {file.path: file for file in files}
    return Comparison(git, before, after, [by_path[path] for path in sorted(by_path)])


def _in_trees(git: PrivateGit, before: str, after: str) -> list[FileChange]:
    if before == after:
        return []
    files: list[FileChange] = []
    counted: list[FileChange] = []
    output = iter(fields(git(*_COMPARE, "-z", "--raw", "--numstat", before, after)))
    for entry in output:
        if entry.startswith(":"):  # `:MODE MODE ID ID STATUS`, and then one path or two.
            _, mode, _, content, letters = entry.split()
            old_path = next(output) if letters[0] == "R" else None
            status = _STATUSES.get(letters[0], "modified")
            files.append(FileChange(next(output), status, old_path, _content_id=mode + content))
        else:  # `ADDED REMOVED PATH`, for the same files in the same order. Binary ones have `-`.
            added, removed, path = entry.split("\t", 2)
            if not path:
                next(output), next(output)
            lines = [int(count.replace("-", "0")) for count in (added, removed)]
            file = files[len(counted)]
            counted.append(replace(file, lines_added=lines[0], lines_removed=lines[1]))
    return counted


def _unkept(git: PrivateGit, before: Snapshot, after: Snapshot) -> Iterator[FileChange]:
    """Yield changes to the files that no tree holds, judging by their size and time."""
    for path in before.unkept.keys() - after.unkept.keys():
        yield FileChange(path, "deleted", kept=False)
    if changed := [path for path in after.unkept if after.unkept[path] != before.unkept.get(path)]:
        earlier = {*before.unkept, *fields(git("ls-tree", "-r", "-z", "--name-only", before.tree))}
        for path in changed:
            with suppress(OSError):
                # A large file in a copy may only have been touched, so compare it with the
                # original.
                if git.copy and filecmp.cmp(git.copy / path, git.root / path, shallow=False):
                    continue
            yield FileChange(
                path, "modified" if path in earlier or path.endswith("/") else "added", kept=False
            )
