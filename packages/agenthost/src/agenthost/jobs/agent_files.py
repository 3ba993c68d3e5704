"""A job's files as its agent sees them: the copy's in a copy, and none that a sandbox hides."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from agenthost.errors import FileRefused, OutsideFolders, PatchError
from agenthost.local.files import read_under
from agenthost.patches.git import fields
from agenthost.session.connection import Connection, launch_of
from agenthost.session.session import Session, driver_of
from agenthost.workplaces.workplace import Workplace

MAX_NAMES = 200_000
MAX_WALKED_NAMES = 20_000
_CLUTTER = ("node_modules", "__pycache__")


class AgentFiles:
    """Finds, reads and lists files as the agent would see them.

    A relative path starts at the session's working folder. Every method blocks. A remote agent's
    files are on another machine, so none of them is ever found.
    """

    def __init__(self, conn: Connection, session: Session, workplace: Workplace | None) -> None:
        driver = driver_of(session)
        self._folders, self._sandbox = driver.guard.state.folders, driver.callbacks.sandbox
        self._root = self._sandbox.root if self._sandbox else None
        self._remote = launch_of(conn).is_remote
        self._workplace = workplace

    def find(self, path: str) -> Path | None:
        """The agent's full path for a file or folder, if it exists in the session's folders."""
        if self._remote:
            return None
        try:
            place = self._folders.confine(path)
            mode = os.lstat(place if self._root is None else f".{place}", dir_fd=self._root).st_mode
        except (OutsideFolders, OSError):
            return None
        # In a copy, an empty file stands in for a hidden one.
        if self._sandbox and self._sandbox.mounts.hides(place):
            return None
        return place if stat.S_ISREG(mode) or stat.S_ISDIR(mode) else None

    def read(self, path: str) -> str | None:
        """A file's text. None if it is not found, is too large, or is not UTF-8."""
        with suppress(OSError, FileRefused):
            if place := self.find(path):
                return read_under(self._root, place)
        return None

    def names(self) -> list[str]:
        """The files under the working folder, less those that git ignores.

        Some may be deleted or hidden, so `find` a name before it is shown.
        """
        cwd, workplace = self._folders.cwd, self._workplace
        if self._remote:
            return []
        if workplace is None:
            return list(islice(_walk(cwd), MAX_WALKED_NAMES))
        # The agent can write to the copy's own `.git`, whose config could name a program to run.
        # The private git folder has no such config.
        top = workplace.path_for_agent(workplace.terms.root)
        folder = "".join(f"{part}/" for part in cwd.relative_to(top).parts)
        listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        try:
            listed = fields(
                workplace.baseline.git("--literal-pathspecs", *listing, "--", folder or ".")
            )
        except PatchError:
            return []
        return [name.removeprefix(folder) for name in listed[:MAX_NAMES]]


def _walk(top: Path) -> Iterator[str]:
    """With no repository there are no ignore rules, so pass over the usual clutter."""
    for folder, inner, files in os.walk(top):
        inner[:] = sorted(n for n in inner if n[0] != "." and n not in _CLUTTER)
        below = Path(folder).relative_to(top)
        yield from (str(below / name) for name in files)
