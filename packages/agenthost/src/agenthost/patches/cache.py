"""A cache of git objects and an index for one folder, so that a snapshot need not read every file.

All jobs in the folder share it. It borrows the repository's objects as alternates, and so holds
only what is not committed. It can be removed: a finished job's patch does not depend on it.
"""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from hashlib import sha256
from pathlib import Path

from agenthost.patches.git import PrivateGit, borrow_objects
from agenthost.patches.repository import Repository
from agentregistry import ConflictError
from agentregistry.toolkit import exclusive, remove_tree, shared

MAX_AGE_SECONDS = 7 * 24 * 3600


def key_of(root: Path) -> str:
    """Return a short name for a path, to use as a file name."""
    return sha256(os.fsencode(root)).hexdigest()[:24]


class SnapshotCache:
    """The cache of the folder whose `key_of` is `key`. Hold `in_use` while you use it."""

    def __init__(self, state: Path, key: str) -> None:
        self._folder = state / "snapshots" / key
        self._lock = state / "locks" / f"snapshots-{key}"
        self.objects = self._folder / "objects"

    @classmethod
    def of(cls, state: Path, root: Path) -> "SnapshotCache":
        return cls(state, key_of(root))

    @classmethod
    def expired(cls, state: Path) -> Iterator["SnapshotCache"]:
        """Yield the caches that are old enough to drop. Nothing else ever shrinks one."""
        for born in state.glob("snapshots/*/born"):
            with suppress(OSError):
                if time.time() - born.stat().st_mtime > MAX_AGE_SECONDS:
                    yield cls(state, born.parent.name)

    def in_use(self) -> AbstractContextManager[None]:
        return shared(self._lock)

    def drop(self) -> None:
        """Remove it, unless a job is using it."""
        with suppress(ConflictError), exclusive(self._lock, "in use"):
            # Remove the indexes first. If we are killed here, none may name a missing object.
            remove_tree(self._folder / "indexes")
            remove_tree(self._folder)

    def lend_index(self, git: PrivateGit, repository: Repository | None) -> Path:
        """Give `git` the last job's index, if there is one. Return the path for `keep_index`."""
        index = self._folder / "indexes" / _generation(repository)
        try:
            # A hard link is safe: git replaces an index, and never writes into one.
            os.link(index, git.folder / "index")
        except OSError:
            remove_tree(index.parent)
            index.parent.mkdir(parents=True, exist_ok=True)
            borrow_objects(self.objects, [repository.objects] if repository else [])
            with suppress(FileExistsError):
                (self._folder / "born").touch(exist_ok=False)
        return index

    def keep_index(self, git: PrivateGit, index: Path) -> None:
        with suppress(OSError):
            os.link(git.folder / "index", draft := git.folder / "index.draft")
            draft.replace(index)


def _generation(repository: Repository | None) -> str:
    """Return a name for the cached index that changes when the index has likely become invalid.

    An index names borrowed objects, which `git gc` or a new `git init` may remove. Both change the
    modification time of `objects/info`. `git prune` does not, so `Baseline.take` checks as well.
    """
    with suppress(OSError):
        if repository:
            return str((repository.objects / "info").stat().st_mtime_ns)
    return "plain"
