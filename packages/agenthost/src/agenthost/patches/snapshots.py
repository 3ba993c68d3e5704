"""Snapshots: a folder's files at one moment, stored as a git tree.

Taking one is much like `git add --all && git write-tree` with an index of our own. The index
remembers each file's size and times, so only changed files are read again. It differs from `git
add` in that submodules and other nested repositories count as plain folders, and that a file which
the tree cannot hold is noted by its size and time instead.
"""

import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agenthost.errors import PatchError
from agenthost.patches.git import GitFailed, PrivateGit, fields
from agenthost.patches.repository import Repository

MAX_FILE_BYTES = 32 * 1024**2
MAX_UNTRACKED_FILES = 100_000
MAX_UNTRACKED_BYTES = 1024**3

_STATUS = ("status", "--porcelain", "-z", "-uall", "--ignored=matching", "--no-renames")
# The second letter of an entry compares the disk with the index. A space means no difference.
_DIFFERS = re.compile(r"\0.([^ ]) ([^\0]*)")

_UNREADABLE = re.compile(r"(?s)warning: could not open directory '(.*?/)': Permission denied")
_REFUSED_NAME = re.compile(r"(?i)(^|/)\.git(/|$)")

Stamp = list[int]
"""A file's size and time of modification."""
NO_STAMP: Stamp = []


@dataclass
class Snapshot:
    """The id of a git tree, and a note of the files that are not in it."""

    tree: str = ""
    unkept: dict[str, Stamp] = field(default_factory=dict)
    """The files that are too large, cannot be read, or have a name that git refuses."""
    ignored: list[str] = field(default_factory=list)
    """The paths that were skipped, complete only in a first snapshot. A folder ends with a slash.
    """


def first_snapshot(
    git: PrivateGit, repository: Repository | None, outputs: Collection[Path]
) -> Snapshot:
    """Snapshot all tracked files, and all others that are neither ignored nor among our `outputs`.

    The index may come from an earlier job, so files that have been ignored since are removed from
    it.
    """
    with git.start(*_STATUS) as status:
        tracked = repository.tracked() if repository else set()
        scan = _Scan(git, outputs, None, tracked)
        scan.take_status(*status())
    with suppress(GitFailed):  # It exits 1 if none is ignored.
        # Without `./`, git would read a leading colon as pathspec magic.
        named = (f"./{path}" for path in scan.indexed - tracked)
        if ignored := fields(git.for_paths("check-ignore", "--no-index", paths=named)):
            scan.remove(path.removeprefix("./") for path in ignored)
            scan.read_status()
    return scan.finish()


def later_snapshot(
    git: PrivateGit, first: Snapshot, outputs: Collection[Path], tracked: Collection[str] = ()
) -> Snapshot:
    """Snapshot the folder again, skipping what `first` skipped even if the ignore rules changed.

    Otherwise an agent that deletes `.gitignore` would seem to have added the user's `.env`, and an
    undo would remove that file.
    """
    scan = _Scan(git, outputs, first, set(tracked))
    if tracked:
        scan.read_status()
    else:
        scan.read_differences()
    return scan.finish()


def stamp_of(status: os.stat_result) -> Stamp:
    return [status.st_size, status.st_mtime_ns]


def parents_of(path: str) -> Iterator[str]:
    """`a/` and `a/b/` for `a/b/c`."""
    return (path[: slash.end()] for slash in re.finditer("/", path))


class _Scan:
    """Brings the private index up to date with the disk, for one snapshot.

    Call `read_status` or `read_differences` to learn what differs, and then `finish`. `first` is
    None when this is the first snapshot.
    """

    def __init__(
        self, git: PrivateGit, outputs: Collection[Path], first: Snapshot | None, tracked: set[str]
    ) -> None:
        self._git, self._first, self._tracked = git, first, tracked
        self._root = f"{git.work_tree}/"
        inside = [str(path)[len(self._root) :] for path in outputs if git.work_tree in path.parents]
        self._outputs = {*inside, *(f"{path}/" for path in inside)}
        self._ignored_before = set(first.ignored if first else ())
        self._streams = _open_streams()
        self._snapshot = Snapshot()
        self._entered: set[str] = set()
        self.indexed: set[str] = set()
        self._differing: list[tuple[str, str]] = []
        """The status letter and path of each file that differs from the index. `?` means untracked,
        `!` ignored, `D` deleted, and `T` changed in type.
        """

    def read_status(self) -> None:
        with self._git.start(*_STATUS) as status:
            self.take_status(*status())

    def take_status(self, output: bytes, complaints: str) -> None:
        status = "\0" + os.fsdecode(output)
        self.indexed = set(re.findall(r"\0A. ([^\0]*)", status))
        self._take(_DIFFERS.findall(status), complaints)

    def read_differences(self) -> None:
        """Like `read_status` without ignored files, but quicker, as two commands run at once."""
        with (
            self._git.start("diff-files", "-z", "--name-status") as changed,
            self._git.start("ls-files", "-z", "--others", "--exclude-standard") as others,
        ):
            entries, (new, complaints) = fields(changed()[0]), others()
        differing = [*zip(entries[::2], entries[1::2], strict=True)]
        self._take(differing + [("?", path) for path in fields(new)], complaints)

    def _take(self, differing: list[tuple[str, str]], complaints: str) -> None:
        self._differing = differing
        for folder in _UNREADABLE.findall(complaints):
            self._pass_over(folder)

    def remove(self, paths: Iterable[str]) -> None:
        self._git.for_paths("update-index", "--force-remove", paths=paths)

    def finish(self) -> Snapshot:
        while self._uncover():
            self.read_status()
        differing = self._differing
        self._snapshot.ignored += [path for letter, path in differing if letter == "!"]
        self._update([pair for pair in differing if pair[0] != "!" and self._counts(*pair)])
        self._snapshot.tree = self._git.write_tree()
        return self._snapshot

    def _uncover(self) -> bool:
        """Make git look at the places that it skipped. Return whether there were any.

        git does not look into a nested repository, or at a file that the user tracks but a rule
        ignores, unless our index has an entry there. So we add an empty entry, which the next
        status reports as changed or deleted, and `_update` then corrects.
        """
        differing = self._differing
        ignored = {path for letter, path in differing if letter == "!"}
        hidden = [
            f"{path.rstrip('/')}/.contenox-entry"
            for letter, path in differing
            if (path.endswith("/") if letter == "?" else letter in "DT" and self._is_folder(path))
            and self._counts(letter, path)
        ]
        if ignored and self._tracked:
            hidden += [
                path
                for path in self._tracked - self.indexed
                if not ignored.isdisjoint((path, *parents_of(path)))
            ]
        if not (hidden := [path for path in hidden if path not in self._entered]):
            return False
        self._entered.update(hidden)
        empty = self._git("hash-object", "-w", "--stdin").decode().strip()
        self._git.set_entries(("100644", empty, path) for path in hidden)
        return True

    def _update(self, differing: list[tuple[str, str]]) -> None:
        gone, changed, untracked_sizes = [], [], []
        for letter, path in differing:
            try:
                status = None if letter == "D" else self._file(path)
            except PermissionError:
                self._pass_over(path)
                continue
            if status and self._is_kept(path, status):
                changed.append(path)
                untracked_sizes += [status.st_size] * (letter == "?" and path not in self._tracked)
            # If a file has only grown too large, keep its old entry, or the patch would delete it.
            elif letter != "?" and not (status and self._first):
                gone.append(path)
        if len(untracked_sizes) > MAX_UNTRACKED_FILES or sum(untracked_sizes) > MAX_UNTRACKED_BYTES:
            raise PatchError(
                f"{self._git.work_tree} is past the limit of {MAX_UNTRACKED_FILES:,} files or "
                f"{MAX_UNTRACKED_BYTES // 1024**3} GiB that git neither tracks nor ignores; "
                "name some of them in a .gitignore"
            )
        self.remove(gone)
        self._git.for_paths("update-index", "--add", "--remove", "--replace", paths=changed)

    def _is_kept(self, path: str, status: os.stat_result) -> bool:
        """Whether the tree can hold this file. If not, note it in the snapshot."""
        if (status.st_dev, status.st_ino) in self._streams:
            self._snapshot.ignored.append(path)
            return False
        readable = stat.S_ISLNK(status.st_mode) or os.access(self._root + path, os.R_OK)
        unkept_before = self._first is not None and path in self._first.unkept
        refused = _REFUSED_NAME.search(path) or (
            stat.S_ISLNK(status.st_mode) and path.lower().endswith(".gitmodules")
        )
        if status.st_size > MAX_FILE_BYTES or not readable or unkept_before or refused:
            self._snapshot.unkept[path] = stamp_of(status)
            return False
        return True

    def _pass_over(self, path: str) -> None:
        """Note a path that cannot be read. That is a change, unless it was so from the start."""
        if self._first is None:
            self._snapshot.ignored.append(path)
        elif self._counts("?", path):
            self._snapshot.unkept[path] = NO_STAMP

    def _counts(self, letter: str, path: str) -> bool:
        """Whether a path counts: it is none of our outputs, and was not ignored at the start."""
        if self._outputs and not self._outputs.isdisjoint((path, *parents_of(path))):
            return False
        is_new = letter == "?" and bool(self._ignored_before)
        return not is_new or self._ignored_before.isdisjoint((path, *parents_of(path)))

    def _file(self, path: str) -> os.stat_result | None:
        """Return the status of a regular file or symlink, or None for anything that git cannot
        hold.
        """
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(self._root + path)
            return status if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode) else None
        return None

    def _is_folder(self, path: str) -> bool:
        return os.path.isdir(self._root + path) and not os.path.islink(self._root + path)  # noqa: PTH112, PTH114


def _open_streams() -> set[tuple[int, int]]:
    """Return the device and inode of our stdout and stderr, which may be redirected into the
    folder.
    """
    found = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            status = os.fstat(descriptor)
            found.add((status.st_dev, status.st_ino))
    return found
