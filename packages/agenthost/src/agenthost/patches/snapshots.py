"""Snapshots: a folder's files at one moment, stored as a git tree.

Taking one is much like `git add --all && git write-tree` with an index of our own. The index
remembers each file's size and times, so only changed files are read again. It differs from `git
add` in that submodules and other nested repositories count as plain folders. And what the tree
cannot hold is noted beside it: full modes, and a `Stamp` for each large or ignored file.
"""

import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Self

from pydantic import AliasChoices, Field

from agenthost.errors import PatchError
from agenthost.patches.folder import Folder, Spellings
from agenthost.patches.git import GitFailed, PrivateGit, fields
from agenthost.patches.repository import Repository

MAX_FILE_BYTES = 32 * 1024**2
MAX_UNTRACKED_FILES = 100_000
MAX_UNTRACKED_BYTES = 1024**3

_STATUS = ("status", "--porcelain", "-z", "-uall", "--ignored=matching", "--no-renames")
# The second letter of an entry compares the disk with the index. A space means no difference.
_DIFFERS = re.compile(r"\0.([^ ]) ([^\0]*)")
_KINDS = (stat.S_IFREG, stat.S_IFREG | 0o100, stat.S_IFDIR)
# Tools make these again by themselves, so nobody needs to hear that one came or went.
_CACHES = re.compile(
    r"__pycache__|node_modules|\.?venv|\.(tox|nox|gradle|next|turbo|hypothesis|coverage|DS_Store)"
    r"|\.[\w.-]*cache|.*\.(py[co]|egg-info|o|class|tsbuildinfo|sw[op])"
)

_UNREADABLE = re.compile(r"(?s)warning: could not open directory '(.*?/)': Permission denied")
_REFUSED_NAME = re.compile(r"(?i)(^|/)\.git(/|$)")

Stamp = list[int]
"""A file's size, time of modification and mode. A record of version 1 has only the first two."""
NO_STAMP: Stamp = []
# The second name is that of the first version of the job record.
_STORED_AS = Field(validation_alias=AliasChoices("left_out", "unkept"))


@dataclass
class Snapshot:
    """The id of a git tree, and a note of the files that are not in it."""

    tree: str = ""
    left_out: Annotated[dict[str, Stamp], _STORED_AS] = field(default_factory=dict)
    """The files that are too large, cannot be read, or have a name that git refuses."""
    ignored: list[str] = field(default_factory=list)
    """The paths that were skipped. A folder ends with a slash."""
    ignored_stamps: dict[str, Stamp] = field(default_factory=dict)
    """Those of them that a rule ignores and that are no caches. A folder has `NO_STAMP`."""
    umask: int | None = None
    """None for a snapshot from before modes were noted."""
    modes: dict[str, int] = field(default_factory=dict)
    """The permissions of the files and folders that do not have what `umask` would give them."""

    def without_ignored(self) -> Self:
        """This snapshot with no note of the ignored files, for a copy that lacks them."""
        return replace(self, ignored=[], ignored_stamps={})

    def mode_of(self, path: str, git_mode: int) -> int:
        """Return a path's full mode, as in `os.stat`, given its mode in the tree."""
        usual = _usual_permissions(git_mode, 0o022 if self.umask is None else self.umask)
        return stat.S_IFMT(git_mode) | (
            0o777 if stat.S_ISLNK(git_mode) else self.modes.get(path, usual)
        )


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
    with git.start(*_STATUS) as status:
        scan = _Scan(git, outputs, first, set(tracked or _in_the_agents_index(git)))
        scan.take_status(*status())
    return scan.finish()


def _in_the_agents_index(git: PrivateGit) -> list[str]:
    """The paths in the work tree's own index. They count even if a rule ignores them.

    The agent can write that repository, so only its index is read, and none of its settings.
    """
    repository = Repository.at(git.work_tree)
    if repository and (index := repository.git_folder / "index").is_file():
        with suppress(GitFailed):
            return fields(git("ls-files", "-z", index=index))
    return []


def our_umask(git: PrivateGit) -> int:
    """Read the umask off a folder that we made. `os.umask` would change it for all threads."""
    return ~(git.folder / "refs").stat().st_mode & 0o077


def _usual_permissions(mode: int, umask: int) -> int:
    return (0o777 if stat.S_ISDIR(mode) or mode & 0o100 else 0o666) & ~umask


def no_wider(mode: int, before: int | None, umask: int) -> int:
    """Take from a mode in a copy what the user's file, or a new one of theirs, would not allow.

    Many tools write a new file in place of the old, and so widen its access without meaning to.
    """
    allowed = 0o777 & ~umask if before is None else before | (before & 0o444) >> 2
    return stat.S_IFMT(mode) | mode & (allowed | 0o700)


def is_cache(path: Path) -> bool:
    markers = (path / "CACHEDIR.TAG", path / "pyvenv.cfg")
    return bool(_CACHES.fullmatch(path.name)) or any(map(os.path.exists, markers))


def lies_in_cache(root: Path, path: str) -> bool:
    # Most are told by a name, such as `__pycache__`, which saves looking at each folder above.
    if any(map(_CACHES.fullmatch, path.split("/"))):
        return True
    return any(is_cache(root / each) for each in (*parents_of(path), path))


def with_whole_caches(root: Path, ignored: Collection[str]) -> list[str]:
    """git lists each entry of a cache that ignores itself, as `.venv` does. List just the cache."""
    rules = (path for path in ignored if path.endswith("/.gitignore"))
    whole = {path.removesuffix(".gitignore") for path in rules if is_cache((root / path).parent)}
    paths = {*ignored, *whole}
    return sorted(p for p in paths if whole.isdisjoint(parents_of(p.rstrip("/"))))


def stamp_of(status: os.stat_result) -> Stamp:
    return [status.st_size, status.st_mtime_ns, status.st_mode]


def parents_of(path: str) -> Iterator[str]:
    """`a/` and `a/b/` for `a/b/c`."""
    return (path[: slash.end()] for slash in re.finditer("/", path))


class _Scan:
    """Brings the private index up to date with the disk, for one snapshot.

    Call `read_status` or `take_status` to learn what differs, and then `finish`. `first` is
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
        self._differing = _DIFFERS.findall(status)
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
        with self._git.start("write-tree") as tree:
            self._note_ignored(path for letter, path in differing if letter == "!")
            self._note_modes()
            self._note_unreachable()
            self._snapshot.tree = tree()[0].decode().strip()
        return self._snapshot

    def _note_ignored(self, paths: Iterable[str]) -> None:
        for path in {*paths, *(self._first.ignored_stamps if self._first else ())}:
            with suppress(OSError):
                status = os.lstat(self._root + path)
                if not self._counts("!", path) or (status.st_dev, status.st_ino) in self._streams:
                    continue  # Contenox itself writes it.
                if path not in self.indexed and not lies_in_cache(self._git.work_tree, path):
                    stamp = NO_STAMP if path.endswith("/") else stamp_of(status)
                    self._snapshot.ignored_stamps[path] = stamp

    def _note_unreachable(self) -> None:
        """Note what the agent added to git at a path that was ignored at the start.

        A patch that added such a file would have no earlier version to give back.
        """
        if self._ignored_before:
            added = {path for path in self._tracked - self.indexed if not self._counts("?", path)}
            if not self._git.copy:
                below = (p for p in added if not self._ignored_before.isdisjoint(parents_of(p)))
                added = set(filter(self._file, below))
            elif added and (repository := Repository.at(self._git.root)):
                added -= repository.tracked()
            self._snapshot.left_out |= dict.fromkeys(added, NO_STAMP)

    def _note_modes(self) -> None:
        first, snapshot = self._first, self._snapshot
        if (umask := first.umask if first else our_umask(self._git)) is None:
            return
        snapshot.umask, folders = umask, {path[: path.rfind("/") + 1] for path in self.indexed}
        usual = {kind | _usual_permissions(kind, umask) for kind in _KINDS} | {stat.S_IFLNK | 0o777}
        for path in (*self.indexed, *{each for folder in folders for each in parents_of(folder)}):
            try:
                mode = os.lstat(self._root + path).st_mode
            except OSError:
                continue
            if first and self._git.copy:
                # When git writes a file again, it forgets the rights that the umask does not give.
                mode |= first.modes.get(path, 0) & 0o066 * (mode in usual)
                mode = no_wider(mode, first.modes.get(path), umask)
            if mode not in usual and not stat.S_ISLNK(mode):
                snapshot.modes[path] = stat.S_IMODE(mode)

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
        for path in self._tracked - self.indexed if ignored else ():
            if not ignored.isdisjoint((path, *parents_of(path))) and self._counts("?", path):
                hidden.append(path)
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
            if status and self._can_hold(path, status):
                changed.append(path)
                untracked_sizes += [status.st_size] * (letter == "?" and path not in self._tracked)
            # If a file has only grown too large, keep its old entry, or the patch would delete it.
            elif letter != "?" and (path in self._entered or not (status and self._first)):
                gone.append(path)
        if len(untracked_sizes) > MAX_UNTRACKED_FILES or sum(untracked_sizes) > MAX_UNTRACKED_BYTES:
            raise PatchError(
                f"{self._git.work_tree} is past the limit of {MAX_UNTRACKED_FILES:,} files or "
                f"{MAX_UNTRACKED_BYTES // 1024**3} GiB that git neither tracks nor ignores; "
                "name some of them in a .gitignore"
            )
        gone += self._respelled(changed)
        self.remove(gone)
        self._git.for_paths("update-index", "--add", "--remove", "--replace", paths=changed)
        self.indexed = self.indexed.difference(gone).union(changed)

    def _respelled(self, changed: list[str]) -> list[str]:
        """Return the indexed paths whose files were renamed to differ only in case.

        On a disk that ignores case, git still finds such a file by its old name.
        """
        if not (new := {path.casefold() for path in changed if path not in self.indexed}):
            return []
        spellings = Spellings(Folder(self._git.work_tree))
        twins = [path for path in self.indexed if path.casefold() in new]
        stale = [path for path in twins if spellings.of(path) != path]
        changed[:] = set(changed).difference(stale)
        return stale

    def _can_hold(self, path: str, status: os.stat_result) -> bool:
        """Whether the tree can hold this file. If not, note it in the snapshot."""
        if (status.st_dev, status.st_ino) in self._streams:
            self._snapshot.ignored.append(path)
            return False
        readable = stat.S_ISLNK(status.st_mode) or os.access(self._root + path, os.R_OK)
        left_out_before = self._first is not None and path in self._first.left_out
        refused = _REFUSED_NAME.search(path) or (
            stat.S_ISLNK(status.st_mode) and path.lower().endswith(".gitmodules")
        )
        if status.st_size > MAX_FILE_BYTES or not readable or left_out_before or refused:
            self._snapshot.left_out[path] = stamp_of(status)
            return False
        return True

    def _pass_over(self, path: str) -> None:
        """Note a path that cannot be read. That is a change, unless it was so from the start."""
        if self._first is None:
            self._snapshot.ignored.append(path)
        elif self._counts("?", path):
            self._snapshot.left_out[path] = NO_STAMP

    def _counts(self, letter: str, path: str) -> bool:
        """Whether a path counts: it is none of our outputs, and was not ignored at the start."""
        if self._outputs and not self._outputs.isdisjoint((path, *parents_of(path))):
            return False
        is_new = letter == "?" and bool(self._ignored_before)
        if not is_new or self._ignored_before.isdisjoint((path, *parents_of(path))):
            return True
        # In a copy, `git add --force` can make a file count, unless the user has one of that name.
        is_forced = self._git.copy is not None and path in self._tracked
        return is_forced and not os.path.lexists(self._git.root / path)

    def _file(self, path: str) -> os.stat_result | None:
        """The status of a regular file or a symlink. None for anything that git cannot hold."""
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(self._root + path)
            return status if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode) else None
        return None

    def _is_folder(self, path: str) -> bool:
        return os.path.isdir(self._root + path) and not os.path.islink(self._root + path)  # noqa: PTH112, PTH114


def _open_streams() -> set[tuple[int, int]]:
    """The device and inode of our stdout and stderr, which may be redirected into the folder."""
    found = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            status = os.fstat(descriptor)
            found.add((status.st_dev, status.st_ino))
    return found
