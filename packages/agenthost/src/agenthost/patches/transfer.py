"""Applies a patch to the user's folder, or undoes it, either completely or not at all.

`git apply` on the folder itself could be killed half way, or leave conflict markers. So a transfer
has three steps:

- git merges the patch with the current files in a private index, away from the folder.
- The results are saved in `new/`, the files they replace in `old/`, and a `Plan` is written.
- Only then does the folder change, by one rename for each file, and the plan is removed.

Whenever we are killed, each file is therefore whole. A plan that is still there marks an
interrupted transfer, which `put_back` rolls back from `old/`.
"""

import filecmp
import json
import os
import re
import shutil
import stat
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from agenthost.errors import PatchError
from agenthost.patches.cache import SnapshotCache, key_of
from agenthost.patches.git import GitFailed, PrivateGit, borrow_objects, fields, unusable
from agenthost.patches.repository import Repository
from agenthost.patches.snapshots import parents_of
from agenthost.state.changes import FileChange, some_of
from agentregistry.toolkit import exclusive, is_held, remove_tree, write_json

_DRAFT = ".contenox-draft-5d1f0c7e"
_REFUSED_PATH = re.compile(r"(?m)^(?:U (.+)|error: (?!patch failed)(.+): [^:\n]+)$")


@dataclass(frozen=True)
class Patch:
    """A job's stored patch.

    `objects` is an object store that may hold the files as they were before the job. git needs
    those for a three-way merge, if the user has edited the files since.
    """

    job_id: str
    file: Path
    changes: Sequence[FileChange]
    applied: bool
    object_format: str
    objects: Path | None


@dataclass(frozen=True)
class Plan:
    """The journal of a transfer: the paths in `root` that it is about to change."""

    job_id: str
    root: str
    reverse: bool
    paths: list[str]
    version: int = 1


class Transfer:
    """Moves patches into and out of the folder `root`. Hold `lock` while you use it."""

    def __init__(self, state: Path, root: Path) -> None:
        self._root, self._state = root, state
        self._folder = state / "transfers" / key_of(root)
        self._old, self._new = self._folder / "old", self._folder / "new"

    def lock(self) -> AbstractContextManager[None]:
        return exclusive(_lock_of(self._folder))

    @property
    def plan(self) -> Plan | None:
        return _read_plan(self._folder)

    def carry_out(self, patch: Patch, *, reverse: bool, on_done: Callable[[], None]) -> bool:
        """Apply the patch, or undo it if `reverse`. Return whether any file changed.

        `on_done` runs as the last step, to record the outcome. If it or anything else fails, the
        folder is restored.
        """
        remove_tree(self._folder)
        try:
            paths = [path for file in patch.changes if file.kept for path in file.paths]
            found = self._files_among(paths)
            changed = self._merge(patch, found, reverse)
            self._lay_out(changed, found, patch.changes)
            if self._files_among(paths) != found:
                raise PatchError("a file changed while the patch was being prepared; try again")
            plan = Plan(patch.job_id, str(self._root), reverse, changed)
            write_json(self._folder / "plan.json", asdict(plan))
            self._bring(changed, self._new)
            on_done()
        except BaseException as error:
            self.put_back()
            if isinstance(error, OSError):
                raise unusable(error) from error
            raise
        self._forget()
        return bool(changed)

    def put_back(self, on_done: Callable[[], None] = lambda: None) -> list[str]:
        """Roll back an unfinished transfer. Return the files left alone, being edited since."""
        edited = []
        if plan := self.plan:
            found = self._files_among(plan.paths)
            untouched = {path for path in found if _same(self._root / path, self._old / path)}
            others = [path for path in plan.paths if path not in untouched]
            edited = [p for p in others if p in found and not _same(self._root / p, self._new / p)]
            try:
                for folder in {(self._root / path).parent for path in plan.paths}:
                    with suppress(OSError):
                        (folder / _DRAFT).unlink()
                self._bring(sorted(set(others).difference(edited)), self._old)
            except OSError as error:
                problem = f"{unusable(error)}. The files that were replaced are in {self._old}"
                raise PatchError(problem) from error
            on_done()
        self._forget()
        return edited

    def _forget(self) -> None:
        (self._folder / "plan.json").unlink(missing_ok=True)
        remove_tree(self._folder)

    def _files_among(self, paths: Sequence[str]) -> dict[str, tuple[int, ...]]:
        """Return the paths that are files or symlinks, and not behind a symlink.

        Each comes with enough of its `lstat` to notice a later change.
        """
        found: dict[str, tuple[int, ...]] = {}
        for path in paths:
            with suppress(FileNotFoundError, NotADirectoryError):
                now = (self._root / path).lstat()
                if (stat.S_ISREG(now.st_mode) or stat.S_ISLNK(now.st_mode)) and self._is_direct(
                    path
                ):
                    found[path] = now.st_mode, now.st_ino, now.st_size, now.st_ctime_ns
        return found

    def _is_direct(self, path: str) -> bool:
        return not any((self._root / parent).is_symlink() for parent in parents_of(path))

    def _merge(self, patch: Patch, found: Collection[str], reverse: bool) -> list[str]:
        """Write the patched files to `new/`. Return the paths that differ from the folder's."""
        git = PrivateGit(self._folder / "git", self._root).create(patch.object_format, b"")
        repository = Repository.at(self._root)
        cache = SnapshotCache(self._state, key_of(self._root))
        lenders = [patch.objects, cache.objects, repository.objects if repository else None]
        borrow_objects(git.folder / "objects", filter(Path.is_dir, filter(None, lenders)))
        git.for_paths("update-index", "--add", paths=found)
        before = git.write_tree()
        if patch.applied != reverse:
            # This was done before. If the files still show it, stop: a second merge could insert
            # the same lines twice.
            with suppress(GitFailed):
                git("apply", "--cached", "--check", *["--reverse"] * (not reverse), patch.file)
                return []
        try:
            git("apply", "--cached", "--3way", *["--reverse"] * reverse, patch.file)
        except GitFailed as error:
            named = (one or other for one, other in _REFUSED_PATH.findall(error.stderr))
            if paths := list(dict.fromkeys(named)):
                raise PatchError(
                    f"the patch does not fit what is now in {some_of(paths)}"
                ) from error
            raise
        git("checkout-index", "--all", f"--prefix={self._new}/")
        return fields(git("diff-index", "--cached", "-z", "--name-only", before))

    def _lay_out(
        self, changed: Sequence[str], found: Collection[str], changes: Sequence[FileChange]
    ) -> None:
        """Save what will be replaced, and make sure that nothing else is in the way."""
        going = set(changed).intersection(found)
        for path in going:
            (self._old / path).parent.mkdir(parents=True, exist_ok=True)
            _copy(self._root / path, self._old / path)
        other_name = {a: b for file in changes for a in file.paths for b in file.paths if a != b}
        for path in changed:
            if not _is_file(self._new / path):
                continue
            if blocking := [other for other in self._in_the_way(path) if other not in going]:
                raise PatchError(f"the patch does not fit: {some_of(blocking)} is in the way")
            _inherit_access(self._new / path, self._old / other_name.get(path, path))
            # A rollback removes emptied folders, except those in `old/`. Note the ones that exist.
            for parent in parents_of(path):
                if (self._root / parent).is_dir() and self._is_direct(parent):
                    (self._old / parent).mkdir(parents=True, exist_ok=True)

    def _in_the_way(self, path: str) -> Iterator[str]:
        """Yield the files that block writing `path`: at it, below it, or in place of a parent
        folder.
        """
        for parent in parents_of(path):
            if _is_file(self._root / parent):
                yield parent.rstrip("/")
                return
        if _is_file(place := self._root / path):
            yield path
        else:
            below = filter(_is_file, place.rglob("*"))
            yield from (str(file.relative_to(self._root)) for file in below)

    def _bring(self, paths: Sequence[str], source: Path) -> None:
        """Make the folder like `source` at these paths. Removals go first, to make room."""
        coming = [path for path in paths if _is_file(source / path)]
        for path in set(paths).difference(coming):
            if _is_file(self._root / path) and self._is_direct(path):
                (self._root / path).unlink()
            for parent in reversed(list(parents_of(path))):
                with suppress(OSError):
                    if not (source / parent).is_dir() and not (self._root / parent).samefile("."):
                        (self._root / parent).rmdir()
        for path in coming:
            target = self._root / path
            if not self._is_direct(path):
                raise PatchError(f"{path!r} is behind a symlink")
            if target.is_dir() and not target.is_symlink():
                for folder, _, _ in os.walk(target, topdown=False):
                    Path(folder).rmdir()
            target.parent.mkdir(parents=True, exist_ok=True)
            _copy(source / path, draft := target.with_name(_DRAFT))
            draft.replace(target)


def interrupted(state: Path) -> list[Plan]:
    """Return the plans of the transfers whose process died before it finished."""
    folders = (folder for folder in state.glob("transfers/*") if not is_held(_lock_of(folder)))
    return list(filter(None, map(_read_plan, folders)))


def _lock_of(folder: Path) -> Path:
    return folder.parent.parent / "locks" / f"transfer-{folder.name}"


def _read_plan(folder: Path) -> Plan | None:
    with suppress(OSError, ValueError, TypeError):
        return Plan(**json.loads((folder / "plan.json").read_bytes()))
    return None


def _is_file(path: Path) -> bool:
    """Whether something other than a real folder is there."""
    return path.is_symlink() or (path.exists() and not path.is_dir())


def _same(a: Path, b: Path) -> bool:
    if a.is_symlink() or b.is_symlink():
        return a.is_symlink() and b.is_symlink() and a.readlink() == b.readlink()
    same_mode = b.is_file() and a.stat().st_mode == b.stat().st_mode
    return same_mode and filecmp.cmp(a, b, shallow=False)


def _copy(source: Path, target: Path) -> None:
    """Copy a file with its mode and owner but not its time, so that build tools see a change."""
    target.unlink(missing_ok=True)
    if not source.is_symlink():
        target.touch(mode=0o600)
    shutil.copy(source, target, follow_symlinks=False)
    _give_owner(target, source.lstat())


def _inherit_access(new: Path, old: Path) -> None:
    """Give `new` the owner and mode of `old`, except for the executable bit, which is all git
    stores.
    """
    if old.is_file() and not (old.is_symlink() or new.is_symlink()):
        was, executable = old.stat(), new.stat().st_mode & 0o100
        mode = stat.S_IMODE(was.st_mode)
        if executable != mode & 0o100:
            mode = mode | (mode & 0o444) >> 2 if executable else mode & ~0o111
        _give_owner(new, was)
        new.chmod(mode)


def _give_owner(path: Path, status: os.stat_result) -> None:
    with suppress(OSError):  # Only root may give a file away.
        os.chown(path, status.st_uid, status.st_gid, follow_symlinks=False)
