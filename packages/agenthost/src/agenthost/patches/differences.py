"""What differs between two snapshots: as a list of files, and as a patch."""

import filecmp
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from agenthost.patches.folder import Folder
from agenthost.patches.git import PrivateGit, fields
from agenthost.patches.snapshots import Snapshot, no_wider, parents_of
from agenthost.state.changes import FileChange

_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}
_CLOCK_STEP_NS = 20_000_000  # The times of files come from a coarser clock than ours.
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


def compare(git: PrivateGit, before: Snapshot, after: Snapshot) -> Comparison:
    modes = [
        FileChange(path, "modified", _content_id=f"{after.modes.get(path)}")
        for path in changed_modes(before, after)
    ]
    ignored = [] if git.copy else _ignored(before, after)
    files = [
        *modes,
        *ignored,
        *_left_out(git, before, after),
        *_in_trees(git, before.tree, after.tree),
    ]
    moved = {file.old_path for file in files}
    by_path = {file.path: file for file in files if file.path not in moved}
    return Comparison(git, before, after, [by_path[path] for path in sorted(by_path)])


def changed_modes(before: Snapshot, after: Snapshot) -> list[str]:
    """The files whose permissions differ in more than git sees. Some may be new, or gone."""
    paths = before.modes.keys() | after.modes.keys()
    return [p for p in paths if before.modes.get(p) != after.modes.get(p) and not p.endswith("/")]


def newly_ignored(before: Snapshot, after: Snapshot) -> list[str]:
    """The files and folders that are new and that git ignores, but for caches."""
    known = {*before.ignored, *before.ignored_stamps}
    return sorted(p for p in after.ignored_stamps if known.isdisjoint((p, *parents_of(p))))


def moved_in(found: Comparison, began: int) -> list[str]:
    """The files of a patch that the agent may have moved there from an ignored or large file.

    No snapshot holds such a file, so an undo could delete its only copy. There are two signs: the
    file has the size that a changed one of those had, or is new but older than the job.
    """
    stamps = found.before.ignored_stamps | found.before.left_out
    sizes = {stamps[file.path][0] for file in found.files if stamps.get(file.path)} - {0}
    paths = []
    for file in (file for file in found.files if file.kept and file.status != "renamed"):
        if status := Folder(found.git.work_tree).status(file.path):
            is_old = file.status == "added" and status.st_mtime_ns < began - _CLOCK_STEP_NS
            if status.st_size in sizes or (is_old and stamps):
                paths.append(file.path)
    return paths


def _ignored(before: Snapshot, after: Snapshot) -> Iterator[FileChange]:
    """Yield the changes to ignored files. Of an ignored folder, we see only that it is gone."""
    new = {path for path in newly_ignored(before, after) if not path.endswith("/")}
    for path in (*before.ignored_stamps, *new):
        if (stamp := after.ignored_stamps.get(path)) != before.ignored_stamps.get(path):
            status = "deleted" if stamp is None else "added" if path in new else "modified"
            yield FileChange(path, status, kept=False, _content_id=f"{stamp}")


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


def _left_out(git: PrivateGit, before: Snapshot, after: Snapshot) -> Iterator[FileChange]:
    """Yield changes to the files that no tree holds, judging by their stamps."""
    for path in before.left_out.keys() - after.left_out.keys():
        yield FileChange(path, "deleted", kept=False)
    # A stamp from a record of version 1 has only two parts.
    stamps = after.left_out.items()
    changed = [path for path, now in stamps if before.left_out.get(path) not in (now, now[:2])]
    earlier = {*before.left_out, *git.paths_in(before.tree)} if changed else set()
    for path in changed:
        with suppress(OSError):
            if git.copy and _was_only_touched(git.copy / path, git.root / path):
                continue
        is_new = path not in earlier and not path.endswith("/")
        yield FileChange(path, "added" if is_new else "modified", kept=False)


def _was_only_touched(copied: Path, original: Path) -> bool:
    mode = original.stat().st_mode
    is_same_mode = no_wider(copied.stat().st_mode, mode & 0o777, 0) == mode & ~0o7000
    return is_same_mode and filecmp.cmp(copied, original, shallow=False)
