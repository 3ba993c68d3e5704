"""Tells the user's uncommitted work from what git has, so that a patch does not discard it."""

import stat
from collections import Counter
from dataclasses import dataclass
from functools import cache, lru_cache
from hashlib import sha256
from pathlib import Path

from agenthost.patches.merging import Merger
from agenthost.patches.repository import SUBMODULE, Repository
from agenthost.patches.snapshots import parents_of
from agenthost.patches.versions import Version


class Head:
    """A `commit` of `root`, by default the one checked out, with those of its submodules.

    In a folder that is no repository, it has no files.
    """

    def __init__(self, root: Path, commit: str | None = None) -> None:
        self.repository = Repository.at(root)
        self._entries = cache(
            lambda: self.repository.committed(commit or "HEAD") if self.repository else {}
        )
        self._blob = lru_cache(1)(lambda id: self.repository.blob(id) if self.repository else None)
        self._submodule = cache(lambda path: Head(root / path))

    def file(self, path: str) -> tuple[int, bytes | None] | None:
        """A committed file's mode and content. The latter is None if a partial clone lacks it."""
        for folder in parents_of(path):
            if self._entries().get(folder[:-1], (0, ""))[0] == SUBMODULE:
                return self._submodule(folder).file(path.removeprefix(folder))
        entry = self._entries().get(path)
        return entry and (entry[0], self._blob(entry[1]))

    def has(self, path: str, version: Version | None, content: bytes) -> bool:
        """Whether a checkout would give this version, or with None no file at all.

        We run none of the repository's filters, but allow for CRLF line ends and for LFS.
        """
        if version and self._entries().get(path) == (_git_mode(version.mode), version.id):
            return True
        if (committed := self.file(path)) is None or version is None:
            return committed is None and version is None
        mode, blob = committed
        pointer = b"\noid sha256:%b\n" % sha256(content).hexdigest().encode()
        is_same = (
            blob in (content, content.replace(b"\r\n", b"\n")) or pointer in (blob or b"")[:200]
        )
        return mode == _git_mode(version.mode) and is_same


@dataclass(frozen=True)
class Uncommitted:
    """The user's work that was not in the commit `then`, when a job began, and is not in `now`.

    `was_reset` says that the agent ran `git stash` or `git reset` in its copy.
    """

    then: Head
    now: Head
    merger: Merger
    was_reset: bool

    def is_discarded(self, path: str, users: Version | None, wanted: Version | None) -> bool:
        """Whether going from the `users` version to `wanted` takes back all that work in a file.

        An agent that runs `git stash` or `git clean` leaves such a patch. It may then edit the file
        too, so a reset need not be exact.
        """
        content = self.merger.content

        def has(head: Head, version: Version | None) -> bool:
            return head.has(path, version, content(version) if version and version.id else b"")

        if not self.now.repository or wanted == users:
            return False
        if has(self.then, users) or has(self.now, self.merger.found(path)):
            return False
        if has(self.then, wanted):
            return True
        if not (users and wanted):
            return False
        blob, theirs = (self.then.file(path) or (0, None))[1] or b"", content(users)
        blob = blob.replace(b"\n", b"\r\n") if b"\r\n" in theirs and b"\r" not in blob else blob
        if blob == theirs:
            return False
        if blob and self.merger.merged_text(theirs, content(wanted), blob) == content(wanted):
            return True
        # A new line in place of the user's may be a fix of it. After a reset, it cannot be.
        return self.was_reset and _no_edit_is_left(blob, theirs, content(wanted))


def _no_edit_is_left(*texts: bytes) -> bool:
    """Given a file as committed, as edited and as patched, whether the last lacks every edit."""
    committed, edited, patched = (Counter(filter(bytes.strip, t.splitlines())) for t in texts)
    if added := edited - committed:
        return not added & (patched - committed)
    return bool(removed := committed - edited) and not removed & (committed - patched)


def _git_mode(mode: int) -> int:
    return stat.S_IFLNK if stat.S_ISLNK(mode) else 0o100755 if mode & 0o100 else 0o100644
