"""What differs between two snapshots: as a list of files, and as a patch."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from agenthost.patches.git import PrivateGit, fields
from agenthost.patches.snapshots import Snapshot
from agenthost.state.changes import FileChange

_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}
_COMPARE = ("diff-tree", "-r", "--find-renames")


def changed_files(git: PrivateGit, before: Snapshot, after: Snapshot) -> list[FileChange]:
    files = [*_in_trees(git, before.tree, after.tree), *_unkept(git, before, after)]
    return sorted(files, key=lambda file: file.path)


def write_patch(git: PrivateGit, before: Snapshot, after: Snapshot, file: Path) -> None:
    """With whole ids and binary content in both directions, a patch needs nothing beside it."""
    file.write_bytes(b"")
    file.chmod(0o600)
    if before.tree != after.tree:
        git(*_COMPARE, "--binary", "--full-index", f"--output={file}", before.tree, after.tree)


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
    for path in before.unkept.keys() - after.unkept.keys():
        yield FileChange(path, "deleted", kept=False)
    if changed := [path for path in after.unkept if after.unkept[path] != before.unkept.get(path)]:
        earlier = {*before.unkept, *fields(git("ls-tree", "-r", "-z", "--name-only", before.tree))}
        for path in changed:
            yield FileChange(path, "modified" if path in earlier else "added", kept=False)
